use queueproof_judge::{Check::*, Severity};
use queueproof_model::{
    history::{Event, Intent},
    object::{Object, PRIORITY_LABEL},
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn old(object: Value) -> Value {
    object.with("apiVersion", json!("kueue.x-k8s.io/v1beta1"))
}

/// A story whose release still reads v1beta1, in which `before` becomes `after`.
fn converted(before: Value, after: Value) -> Story {
    let mut story = Story::new();
    story.manifest.subjects[0].release.api.converts = vec!["v1beta1".into()];
    let name = queueproof_model::object::crd_name(before.kind()).unwrap();
    let crd = crd(&name).with("status.storedVersions", json!(["v1beta1", "v1beta2"]));
    story.put([crd, old(before)]).checkpoint().put([after]).checkpoint()
}

fn spec(kind: &str, spec: Value) -> Value {
    object(kind, "", "x").with("spec", spec).marked("Active")
}

fn drops_topology() -> Event {
    Event::Intent(Intent::Drops {
        kind: "ResourceFlavor".into(),
        field: "spec.topologyName".into(),
    })
}

fn flavor_with_topology() -> Value {
    spec("ResourceFlavor", json!({"topologyName": "racks"}))
}

#[test]
fn only_a_way_back_may_restore_a_dropped_field_and_only_as_it_was() {
    let restores = |name: &str, intent: Option<Intent>| {
        let story =
            Story::busy().put([flavor_with_topology()]).checkpoint().event(drops_topology());
        let story = story.put([spec("ResourceFlavor", json!({}))]).checkpoint();
        let story = intent.into_iter().fold(story, |story, it| story.event(Event::Intent(it)));
        story.put([spec("ResourceFlavor", json!({"topologyName": name}))]).checkpoint()
    };
    restores("racks", Some(Intent::RollsBack)).passes();
    restores("rows", Some(Intent::RollsBack)).fails(MeaningKept, "ResourceFlavor/x", "rows");
    restores("racks", None).fails(MeaningKept, "ResourceFlavor/x", "racks");
}

#[test]
fn putting_queues_in_git_excuses_only_the_labels_of_flux() {
    let gains = |label: &str| {
        let flavor = || spec("ResourceFlavor", json!({}));
        let story =
            Story::busy().put([flavor()]).checkpoint().event(Event::Intent(Intent::PutsInGit));
        story.put([flavor().with("metadata.labels", json!({label: "queues"}))]).checkpoint()
    };
    gains("kustomize.toolkit.fluxcd.io/name").passes();
    gains("team").fails(MeaningKept, "ResourceFlavor/x", "metadata.labels.team");
}

#[test]
fn an_untouched_cluster_passes() {
    Story::busy().wait(60).checkpoint().passes();
}

#[test]
fn a_lost_object_fails() {
    Story::new().delete(local_queue("main")).checkpoint().fails(
        ObjectsKept,
        "LocalQueue/team/main",
        "is gone",
    );
}

#[test]
fn an_object_lost_after_the_last_checkpoint_fails() {
    Story::new().delete(local_queue("main")).fails(ObjectsKept, "LocalQueue/team/main", "is gone");
}

#[test]
fn a_terminating_object_fails() {
    let terminating =
        main_queue().with("metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z"));
    Story::new().put([terminating]).checkpoint().fails(
        ObjectsKept,
        "ClusterQueue/main",
        "is terminating",
    );
}

#[test]
fn a_kind_that_cannot_be_read_fails_once() {
    let story = Story::new().checkpoint_with(|it| {
        it.objects.retain(|object| object.kind() != "ClusterQueue");
        it.unreadable.insert("ClusterQueue".into(), "conversion webhook failed".into());
    });
    story.fails(
        ObjectsKept,
        "CustomResourceDefinition/clusterqueues.kueue.x-k8s.io",
        "conversion webhook failed",
    );
}

#[test]
fn an_object_that_the_server_hides_fails() {
    let story = Story::new()
        .put([object("Cohort", "", "x")])
        .checkpoint_with(|it| it.objects.retain(|it| it.kind() != "Cohort"));
    story.fails(ObjectsKept, "Cohort/x", "does not return it");
}

#[test]
fn a_recreated_queue_is_a_note() {
    let report =
        Story::new().put([main_queue().with("metadata.uid", json!("new"))]).checkpoint().judge();
    assert_eq!(Vec::from_iter(report.findings.iter().map(|it| it.severity)), [Severity::Note]);
}

#[test]
fn a_replaced_workload_fails() {
    let replaced = admitted("a", "main", 3).with("metadata.uid", json!("new"));
    Story::busy().put([replaced]).checkpoint().fails(
        ObjectsKept,
        "Workload/team/a",
        "was replaced",
    );
}

#[test]
fn a_job_deleted_on_purpose_takes_its_workload_and_pod() {
    let story = Story::busy().event(Event::Intent(Intent::Deletes(job("a").id())));
    story
        .delete(job("a"))
        .delete(pod("a", 3))
        .delete(admitted("a", "main", 3))
        .checkpoint()
        .passes();
}

#[rstest]
#[case("Cohort", json!({"parentName": "p"}), json!({"parentName": "p"}))]
#[case("ClusterQueue", json!({"cohort": "c"}), json!({"cohortName": "c"}))]
#[case("ClusterQueue", json!({"admissionChecks": ["a"]}), json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]}}))]
#[case("ClusterQueue", json!({"flavorFungibility": {"whenCanPreempt": "Preempt"}}), json!({"flavorFungibility": {"whenCanPreempt": "MayStopSearch"}}))]
#[case("MultiKueueCluster", json!({"kubeConfig": {"location": "l"}}), json!({"clusterSource": {"kubeConfig": {"location": "l"}}}))]
#[case(
    "Workload",
    json!({"priorityClassName": "p", "priorityClassSource": "scheduling.k8s.io/priorityclass"}),
    json!({"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "p"}})
)]
fn a_converted_field_passes_and_a_lost_one_fails(
    #[case] kind: &str,
    #[case] before: Value,
    #[case] after: Value,
) {
    converted(spec(kind, before.clone()), spec(kind, after)).passes();
    let lost = converted(spec(kind, before), spec(kind, json!({}))).judge();
    assert!(
        lost.findings.iter().any(|it| it.check == MeaningKept && it.message.ends_with("is unset")),
        "{lost:#?}"
    );
}

#[rstest]
#[case::edited(Some("high"), Some("high"), 0)]
#[case::taken_off(None, None, 0)]
#[case::not_edited(Some("low"), Some("high"), 1)]
#[case::kind_and_name_lost(Some("low"), None, 2)]
#[case::edited_to_another(Some("middle"), Some("high"), 1)]
fn a_users_workload_changes_its_priority_class_only_after_its_job(
    #[case] label: Option<&str>,
    #[case] class: Option<&str>,
    #[case] violations: usize,
) {
    let both = |label: Option<&str>, class: Option<&str>| {
        let mut job = job("a");
        job["metadata"]["labels"][PRIORITY_LABEL] = json!(label);
        let class = class.map(|name| json!({"kind": "WorkloadPriorityClass", "name": name}));
        [job, admitted("a", "main", 3).with("spec.priorityClassRef", json!(class))]
    };
    let story = Story::new().unscripted().put(both(Some("low"), Some("low"))).checkpoint();
    let found = story.put(both(label, class)).checkpoint().findings(MeaningKept);
    assert_eq!(found.len(), violations, "{found:?}");
}

#[test]
fn a_topology_assignment_is_compared_whatever_its_encoding() {
    let placed = |assignment: Value| {
        let admission =
            json!({"podSetAssignments": [{"name": "main", "topologyAssignment": assignment}]});
        object("Workload", "", "x").with("status.admission", admission).marked("Finished")
    };
    let domains = placed(
        json!({"domains": [{"values": ["z", "r-1"], "count": 2}, {"values": ["z", "r-2"], "count": 1}]}),
    );
    let slices = |counts: [u32; 2]| {
        let levels =
            json!([{"universal": "z"}, {"individual": {"prefix": "r-", "roots": ["2", "1"]}}]);
        placed(
            json!({"slices": [{"domainCount": 2, "valuesPerLevel": levels, "podCounts": {"individual": counts}}]}),
        )
    };
    converted(domains.clone(), slices([1, 2])).passes();
    converted(domains, slices([2, 1])).fails(
        MeaningKept,
        "Workload/x",
        "topologyAssignment.domains",
    );
}

#[rstest]
#[case("metadata.labels", json!({"new": "label"}), "metadata.labels.new was unset")]
#[case("novelty", json!(1), "novelty was unset and is 1")]
#[case("spec.namespaceSelector", Value::Null, "spec.namespaceSelector was {} and is unset")]
fn a_change_that_no_rule_explains_fails(
    #[case] path: &str,
    #[case] value: Value,
    #[case] words: &str,
) {
    Story::new().put([main_queue().with(path, value)]).checkpoint().fails(
        MeaningKept,
        "ClusterQueue/main",
        words,
    );
}

#[test]
fn a_field_may_be_dropped_only_on_purpose_and_only_in_that_hop() {
    let start = || Story::new().put([flavor_with_topology()]).checkpoint();
    let dropped = || [spec("ResourceFlavor", json!({}))];
    start().event(drops_topology()).put(dropped()).checkpoint().passes();
    start().put(dropped()).checkpoint().fails(
        MeaningKept,
        "ResourceFlavor/x",
        "spec.topologyName was \"racks\"",
    );
    let earlier = Story::new().event(drops_topology()).put([flavor_with_topology()]).checkpoint();
    earlier.put(dropped()).checkpoint().fails(MeaningKept, "ResourceFlavor/x", "is unset");
}

#[test]
fn a_field_that_was_to_be_dropped_must_go() {
    let story = Story::new()
        .put([flavor_with_topology()])
        .checkpoint()
        .event(drops_topology())
        .checkpoint();
    story.fails(MeaningKept, "ResourceFlavor/x", "was to be dropped");
}

#[test]
fn a_queue_that_turns_inactive_fails_with_the_reason() {
    let condition = json!([{"type": "Active", "status": "False", "message": "no such flavor"}]);
    let story = Story::new().put([main_queue().with("status.conditions", condition)]).checkpoint();
    story.fails(QueuesStayActive, "ClusterQueue/main", "no such flavor");
}

#[test]
fn an_eviction_fails_even_if_it_heals_before_the_checkpoint() {
    let story = Story::busy()
        .put([waiting("a", "main", 3).marked("Evicted"), admitted("a", "main", 3)])
        .checkpoint();
    story.fails(
        WorkUndisturbed,
        "Workload/team/a",
        "lost its quota before its work had ended: Why, how",
    );
}

#[test]
fn a_waiting_workload_that_is_finished_or_deleted_fails() {
    let story = || Story::busy().put([job("b"), waiting("b", "main", 3)]);
    story().put([waiting("b", "main", 3).marked("Finished")]).fails(
        WorkUndisturbed,
        "Workload/team/b",
        "was finished before",
    );
    story().delete(waiting("b", "main", 3)).fails(
        WorkUndisturbed,
        "Workload/team/b",
        "was deleted before",
    );
}

#[test]
fn a_stopped_or_restarted_pod_fails() {
    let restarts =
        |count: u32| pod("a", 3).with("status.containerStatuses", json!([{"restartCount": count}]));
    Story::busy().delete(pod("a", 3)).fails(WorkUndisturbed, "Pod/team/a", "was stopped");
    Story::busy().put([restarts(0), restarts(1)]).fails(
        WorkUndisturbed,
        "Pod/team/a",
        "was restarted",
    );
}

#[test]
fn work_may_end_by_itself() {
    let ended = pod("a", 3).with("status.phase", json!("Succeeded"));
    let story = Story::busy().put([
        ended.clone(),
        job("a").marked("Complete"),
        admitted("a", "main", 3).marked("Finished"),
    ]);
    story.delete(ended).checkpoint().passes();
}

#[test]
fn bytes_that_the_release_cannot_read_fail() {
    Story::new().put([old(main_queue())]).checkpoint().fails(
        StoredVersions,
        "ClusterQueue/main",
        "as v1beta1, which Kueue 1.0 cannot read",
    );
}

#[test]
fn stored_versions_pruned_before_the_rewrite_fail() {
    let mut story = Story::new().put([old(main_queue())]).checkpoint();
    story.manifest.subjects[0].release.api.converts = vec!["v1beta1".into()];
    story.fails(StoredVersions, "ClusterQueue/main", "before the rewrite");
}

#[rstest]
#[case("status.storedVersions", json!(["v1beta1", "v1beta2"]), "lists v1beta1")]
#[case("spec.versions", json!([{"name": "v1beta1", "storage": true}]), "stores v1beta1")]
#[case("spec.versions", json!([{"name": "v1beta1", "served": true}, {"name": "v1beta2", "storage": true}]), "serves v1beta1")]
fn a_crd_at_an_old_version_fails(#[case] path: &str, #[case] value: Value, #[case] words: &str) {
    let story = Story::new().put([crd("cohorts.kueue.x-k8s.io").with(path, value)]).checkpoint();
    story.fails(StoredVersions, "CustomResourceDefinition/cohorts.kueue.x-k8s.io", words);
}

#[test]
fn an_old_managed_fields_entry_fails_only_where_a_webhook_must_convert_it() {
    let entries = json!([{"manager": "helm", "apiVersion": "kueue.x-k8s.io/v1beta1"}]);
    let story = || Story::new().put([main_queue().with("metadata.managedFields", entries.clone())]);
    let no_webhook =
        crd("clusterqueues.kueue.x-k8s.io").with("spec.conversion.strategy", json!("None"));
    story().checkpoint().fails(ManagedFields, "ClusterQueue/main", "\"helm\" is at v1beta1");
    story().put([no_webhook]).checkpoint().passes();
}

#[test]
fn the_wrong_manager_or_none_fails() {
    Story::new().put([manager("kueue:v0.9.0")]).checkpoint().fails(
        ManagerLeads,
        "Pod/kueue-system/manager",
        "is not Kueue 1.0",
    );
    Story::new().put([lease("")]).checkpoint().fails(ManagerLeads, "Lease", "no manager leads");
    Story::new().wait(3601).checkpoint().fails(ManagerLeads, "Lease", "no manager leads");
}

#[test]
fn a_manager_that_crashes_or_is_not_ready_fails() {
    let leading =
        |path, value| Story::new().put([manager("kueue:v1.0.0").with(path, value)]).checkpoint();
    leading("status.containerStatuses", json!([{"restartCount": 1}])).passes();
    leading("status.containerStatuses", json!([{"restartCount": 3}])).fails(
        ManagerLeads,
        "Pod/kueue-system/manager",
        "crashed 3 times",
    );
    leading("status.conditions", json!([])).fails(
        ManagerLeads,
        "Pod/kueue-system/manager",
        "is not ready",
    );
}

#[test]
fn a_lease_does_not_run_out_while_the_machine_is_stalled() {
    Story::new().wait(3601).event(Event::Stall(3_600_000)).checkpoint().passes();
}

#[rstest]
#[case("resources.excludeResourcePrefixes", json!(["disk", "memory"]), "is [\"memory\"]")]
#[case("managedJobsNamespaceSelector.matchLabels.a", json!("b"), "managedJobsNamespaceSelector")]
#[case("waitForPodsReady.blockAdmission", json!(true), "was false and is true")]
fn a_setting_that_would_excuse_its_own_damage_fails(
    #[case] path: &str,
    #[case] value: Value,
    #[case] words: &str,
) {
    let configured = |path: &str, value| {
        let config = object("ConfigMap", "kueue-system", "config")
            .with(&format!("managerConfig.{path}"), value);
        Story::new()
            .event(Event::Intent(Intent::Excludes("disk".into())))
            .put([config])
            .checkpoint()
    };
    configured("resources.excludeResourcePrefixes", json!(["disk"])).passes();
    configured(path, value).fails(SettingsKept, "Configuration", words);
}

#[test]
fn a_new_queue_object_is_a_note() {
    let report = Story::new().put([object("Cohort", "", "x")]).checkpoint().judge();
    assert_eq!(
        Vec::from_iter(report.findings.iter().map(|it| (it.severity, &it.object[..]))),
        [(Severity::Note, "Cohort/x")]
    );
}

#[test]
fn a_pod_that_fails_under_the_upgrade_fails() {
    Story::busy().put([pod("a", 3).with("status.phase", json!("Failed"))]).fails(
        WorkUndisturbed,
        "Pod/team/a",
        "failed while it ran",
    );
}

#[test]
fn an_admission_check_that_was_passed_must_stay_so() {
    let at = |state: &str| {
        admitted("a", "main", 3)
            .with("status.admissionChecks", json!([{"name": "budget", "state": state}]))
    };
    Story::busy().put([at("Pending"), at("Ready")]).passes();
    Story::busy().put([at("Ready"), at("Pending")]).fails(
        WorkUndisturbed,
        "Workload/team/a",
        "had passed admission check budget",
    );
}

#[test]
fn a_workload_with_no_job_must_not_be_finished_before_it_has_run() {
    let alone = object("Workload", "team", "x");
    Story::new().put([alone.clone(), alone.marked("Finished")]).fails(
        WorkUndisturbed,
        "Workload/team/x",
        "was finished before",
    );
}

#[test]
fn an_eviction_that_leaves_the_admission_behind_is_seen() {
    let revoked = json!([{"type": "QuotaReserved", "status": "False"}]);
    let story = Story::busy().put([admitted("a", "main", 3).with("status.conditions", revoked)]);
    story.fails(WorkUndisturbed, "Workload/team/a", "lost its quota");
}
