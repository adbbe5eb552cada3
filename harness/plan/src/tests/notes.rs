//! Upstream's upgrade notes, and the warnings that follow from them.

use super::*;
use crate::{Answer, rules};

const CHECK: &str = "{KUEUE, kind: AdmissionCheck, metadata: {name: c}, spec: {controllerName: kueue.x-k8s.io/provisioning-request}}";
const LIMIT_RANGE: &str = "{apiVersion: v1, kind: LimitRange}";
const WORKER: &str = "{KUEUE, kind: MultiKueueCluster, metadata: {name: east}}";

/// A snapshot of a Helm release in a cluster that has all that a release may need, but for `changes`.
fn seen(path: &str, changes: &str, objects: &str) -> Plan {
    let mut own = json!({
        "kubernetes": "v1.34.3", "servedApis": ["autoscaling.x-k8s.io/v1", "resource.k8s.io/v1"], "flags": [], "helmValues": {},
    });
    json_patch::merge(&mut own, &yaml::parse(changes).unwrap());
    let settings = own.as_object_mut().unwrap().remove("config").unwrap_or(json!({}));
    let status = json!({"takenAt": "2030-01-01T00:00:00Z", "installation": own});
    let snapshot = json!({"apiVersion": "queueproof.dev/v1", "kind": "Snapshot", "status": status});
    let objects = format!("{snapshot}\n---\n{}", objects.replace("KUEUE", KUEUE));
    plan_with(path, &objects, configured(path, &settings.to_string()))
}

#[rstest]
#[case("{servedApis: []}", CHECK, "BLOCKS autoscaler-too-old: AdmissionCheck/c")]
#[case("{servedApis: null}", CHECK, "DECIDE autoscaler-too-old")]
#[case("{}", CHECK, "NOTE autoscaler-too-old")]
#[case("{kubernetes: v1.33.2-gke.1}", "", "DECIDE kubernetes-too-old")]
#[case("{kubernetes: v1.28.2}", "", "needs Kubernetes 1.29")]
#[case(
    "{kubernetes: v1.33.2, config: {featureGates: {DynamicResourceAllocation: true}}}",
    "",
    "BLOCKS kubernetes-too-old"
)]
#[case("{flags: [visibility-server-port]}", "", "BLOCKS flag-refused")]
#[case("{helmValues: {enablePrometheus: true}}", "", "NOTE metrics-change")]
#[case("{helmValues: {enableKueueViz: true}}", "", "NOTE rights-change: KueueViz")]
#[case(
    "{config: {integrations: {externalFrameworks: [A.v1.b]}}}",
    "",
    "NOTE clients-break: A.v1.b"
)]
#[case("{config: {resources: {deviceClassMappings: [{name: a}]}}}", "", "DECIDE devices-cost-more")]
#[case(
    "{config: {metrics: {localQueueMetrics: {localQueueSelector: {}}}}}",
    "",
    "NOTE setting-refused"
)]
#[case("{config: {integrations: {frameworks: [pod]}}}", "", "All new pods are refused too")]
#[case("{installedBy: manifests}", "", "All new pods, Deployments, StatefulSets are refused too")]
#[case("{}", WORKER, "its token and its CA inline")]
#[case(
    "{}",
    "{apiVersion: kueue.openshift.io/v1, kind: Kueue, metadata: {name: c}}",
    "managed by OpenShift's operator"
)]
#[case(
    "{}",
    "{KUEUE, kind: LocalQueue, metadata: {namespace: kube-system, name: q}}",
    "DECIDE jobs-bypass-quota"
)]
#[case(
    "{}",
    "{KUEUE, kind: Workload, LABELLED}, status: {admission: {podSetAssignments: [{topologyAssignment: {}}]}}}",
    "DECIDE old-topology-work"
)]
#[case("{}", &workload_asking("podSetGroupName: '7'"), "DECIDE job-refused")]
#[case("{}", &workload_asking("subGroupCount: -1"), "DECIDE job-refused")]
#[case("{}", &workload_asking("podSetSliceRequiredTopology: a"), "DECIDE slice-size-refused")]
#[case("{}", &job("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), "NOTE job-refused")]
#[case("{}", &job("trainer.kubeflow.org/v1alpha1", "TrainJob"), "Kubeflow Trainer 2.3")]
#[case("{}", &job("ray.io/v1", "RayService"), "RayServiceValidateUpgradeStrategy=false")]
#[case(
    "{}",
    "{KUEUE, kind: ClusterQueue, metadata: {name: q}, spec: {admissionChecksStrategy: {admissionChecks: [{onFlavors: [a]}]}}}",
    "RejectUpdatesToCQWithInvalidOnFlavors=false"
)]
fn a_note_warns_only_the_cluster_that_it_affects(
    #[case] changes: &str,
    #[case] objects: &str,
    #[case] words: &str,
) {
    let text = seen("0.12.2 0.20.3", changes, objects).as_text();
    assert!(text.contains(words), "{text}");
    assert!(!seen("0.12.2 0.20.3", "{}", "").as_text().contains(words));
    let of_a_patch = seen("0.12.2 0.12.3", changes, objects).as_text();
    assert!(!of_a_patch.contains(words) || words.contains("managed by"));
}

#[test]
fn only_the_release_that_crashes_without_dra_blocks() {
    let blocks = |path, changes| !seen(path, changes, "").saved().unwrap().blocks.is_empty();
    assert!(blocks("0.18.1 0.19.0", "{servedApis: []}"));
    assert!(!blocks("0.18.1 0.19.0", "{}") && !blocks("0.18.1 0.19.1", "{servedApis: []}"));
}

#[test]
fn what_manifests_cannot_tell_a_snapshot_can() {
    let answer = |plan: Plan| {
        plan.notes.into_iter().find(|it| it.says.contains("subGroupCount")).unwrap().answer
    };
    let from_manifests = plan_with("0.19.2 0.20.3", "", Given::default());
    assert!(!from_manifests.as_text().contains("Nothing that the input shows"));
    assert!(
        matches!(answer(from_manifests), Answer::CannotTell { command } if command.contains("snapshot"))
    );
    assert_eq!(answer(seen("0.19.2 0.20.3", "{}", "")), Answer::DoesNotAffect);
}

#[test]
fn every_note_is_answered_on_the_whole_path_and_a_backport_is_not_crossed_again() {
    let plan = seen("0.12.2 0.20.3", "{}", "");
    assert_eq!(plan.notes.len(), rules().flat_map(|it| it.notes).count());
    assert_eq!(file(&plan, "plan.md").matches("\n- **0.").count(), plan.notes.len());
    let crosses =
        |path| seen(path, "{}", "").notes.iter().any(|it| it.says.contains("LeaderWorkerSet"));
    let paths = ["0.18.4 0.18.5", "0.18.5 0.19.1", "0.18.4 0.19.0", "0.19.0 0.20.3"];
    assert_eq!(paths.map(crosses), [true, false, false, true]);
}

#[test]
fn a_value_that_a_later_chart_lacks_or_has_reshaped_is_named() {
    let with_values = |release: Release| {
        let default_values = match release.version.minor {
            12 => json!({"viz": {"image": "a"}, "gone": 1, "unused": 1, "labels": {}}),
            _ => json!({"viz": {"image": {"tag": "a"}}, "labels": {}}),
        };
        Stop { default_values, ..stop(release) }
    };
    let values = Some(json!({"viz": {"image": "b"}, "gone": 2, "labels": {"own": "c"}}));
    let given = Given { values, ..Given::default() };
    let text = plan_among("0.12.2 0.14.4", "", given, with_values).as_text();
    assert!(text.contains("DECIDE values-unknown: gone, viz.image\n"), "{text}");
}

#[rstest]
#[case("0.18.1 0.19.2", "{}", LIMIT_RANGE, "limit-range-undercharge", "Kueue 0.19.3 mends it.")]
#[case("0.17.3 0.18.1", "{}", LIMIT_RANGE, "limit-range-undercharge", "Kueue 0.18.7 mends it.")]
#[case("0.17.3 0.18.1", &format!("{{config: {QUEUES_SPARK}}}"), "", "spark-label-removal", "Kueue 0.18.6 mends it.")]
#[case(
    "0.18.1 0.20.3",
    "{config: {integrations: {frameworks: [statefulset]}}}",
    "",
    "statefulset-pods-stuck",
    "No release is known to mend it."
)]
#[case(
    "0.18.1 0.19.2",
    "{config: {integrations: {frameworks: [ray.io/rayjob]}}}",
    "",
    "release-on-end",
    "No release is known to mend them."
)]
fn a_known_fault_is_listed_with_its_patch_only_for_those_who_can_meet_it(
    #[case] path: &str,
    #[case] changes: &str,
    #[case] objects: &str,
    #[case] id: &str,
    #[case] fix: &str,
) {
    let said = |plan: Plan| {
        let mut faults = plan.warnings.into_iter().filter(|it| it.id == KNOWN_FAULT);
        faults.find(|it| it.harm.contains(id)).map(|it| it.fix)
    };
    assert!(said(seen(path, changes, objects)).unwrap().starts_with(fix));
    assert_eq!(said(seen(path, "{}", "")), None);
}

#[test]
fn a_known_difference_is_named_only_on_a_path_that_crosses_it_and_to_those_who_can_meet_it() {
    let flavor = |name: &str| {
        format!(
            "---\n{{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {{name: {name}}}, spec: {{nodeLabels: {{{name}: x}}}}}}\n"
        )
    };
    let is_named = |path: &str, objects: &str| {
        let mut named =
            seen(path, "{}", objects).warnings.into_iter().filter(|it| it.id == KNOWN_DIFFERENCE);
        named.any(|it| it.harm.contains("label-of-other-flavor") && it.fix.contains("#12449"))
    };
    let both = flavor("a") + &flavor("b");
    assert!(is_named("0.18.1 0.19.2", &both));
    assert!(!is_named("0.18.1 0.19.2", &flavor("a")));
    assert!(!is_named("0.18.2 0.19.2", &both));
}
