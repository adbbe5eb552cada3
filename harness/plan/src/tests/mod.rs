mod fleet;
mod managers;
mod notes;

use queueproof_model::{
    object::{MANAGER_CONFIG_KEY, Object},
    release::Release,
    yaml,
};
use queueproof_store::Table;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{
    ClusterDescription, Given, Level, Plan, Route, SavedPlan, Step, Stop,
    route::{bridges, faults_of, refuse_downgrade},
    warnings::{KNOWN_DIFFERENCE, KNOWN_FAULT},
};

const QUEUE: &str =
    "{apiVersion: kueue.x-k8s.io/VERSION, kind: ClusterQueue, metadata: {name: main}}";
const LABELLED: &str = "metadata: {namespace: a, name: j, labels: {kueue.x-k8s.io/queue-name: q}";

fn release(name: &str) -> Release {
    Table::built_in().unwrap().kueue(name).unwrap()
}

/// As upstream's charts have it: later ones queue fewer kinds.
fn stop(release: Release) -> Stop {
    let kinds = ["batch/job", "kubeflow.org/pytorchjob"];
    let frameworks = &kinds[..if release.version.minor < 19 { 2 } else { 1 }];
    let version = format!("config.kueue.x-k8s.io/{}", release.api.config);
    let default_config = json!({"apiVersion": version, "integrations": {"frameworks": frameworks}});
    Stop { default_config, ..Stop::by_table(release) }
}

/// `path` is two releases, and `objects` YAML documents beside one ClusterQueue.
fn plan_with(path: &str, objects: &str, given: Given) -> Plan {
    plan_among(path, objects, given, stop)
}

fn plan_among(path: &str, objects: &str, given: Given, stop: impl Fn(Release) -> Stop) -> Plan {
    let (from, to) = path.split_once(' ').unwrap();
    let (from, to) = (release(from), release(to));
    let text = format!("{QUEUE}\n---\n{objects}")
        .replace("VERSION", &from.api.stored)
        .replace("LABELLED", LABELLED);
    let mut objects: Vec<Value> = yaml::parse_all(&text).unwrap();
    objects.retain(Value::is_object);
    let faults = faults_of(&to, &Table::built_in().unwrap());
    let hops = bridges(&from, &to, &[release("0.18.1")]).unwrap().into_iter().chain([to]);
    let route = Route {
        hops: hops.map(&stop).collect(),
        from: stop(from),
        missing: Vec::new(),
        faults,
        is_in_fleet: false,
    };
    let cluster = ClusterDescription::new(objects.iter().map(Into::into).collect(), given).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(Plan::new(&cluster, route)).unwrap()
}

fn configured(path: &str, settings: &str) -> Given {
    let mut config: Value = yaml::parse(settings).unwrap();
    let version = release(path.split(' ').next().unwrap()).api.config;
    (config["apiVersion"], config["kind"]) =
        (json!(format!("config.kueue.x-k8s.io/{version}")), json!("Configuration"));
    Given { config: Some(config), ..Given::default() }
}

/// A job of this kind that names a queue.
fn job(version: &str, kind: &str) -> String {
    format!("{{apiVersion: {version}, kind: {kind}, LABELLED}}}}")
}

fn workload_asking(topology_request: &str) -> String {
    let spec = format!("{{podSets: [{{topologyRequest: {{{topology_request}}}}}]}}");
    format!("{{KUEUE, kind: Workload, LABELLED}}, spec: {spec}}}")
}

fn document(plan: &Plan, name: &str) -> Value {
    yaml::parse(&file(plan, name)).unwrap()
}

fn file(plan: &Plan, name: &str) -> String {
    plan.files().unwrap().into_iter().find(|it| it.0 == name).unwrap().1
}

#[rstest]
#[case("0.12.2", "0.20.3", &["0.18.1"])]
#[case("v0.14.4", "0.20.5", &["0.18.1"])]
#[case("0.15.3", "0.20-pre", &["0.18.1"])]
#[case("0.12.2", "0.16.2", &[])]
#[case("0.16.2", "0.20.3", &[])]
fn a_bridge_is_needed_only_where_the_stored_version_is_not_read(
    #[case] from: &str,
    #[case] to: &str,
    #[case] wanted: &[&str],
) {
    let candidates = ["0.15.3", "0.18.1", "0.19.2"].map(release);
    let found = bridges(&release(from), &release(to), &candidates).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.name.as_str())), wanted);
}

#[test]
fn a_path_that_does_not_exist_names_the_nearest_that_does() {
    let none = bridges(&release("0.12.2"), &release("0.20.3"), &[release("0.15.3")]).unwrap_err();
    assert!(none.0.ends_with("the nearest that would work is --to 0.15.3"), "{none}");
    let down = refuse_downgrade(&release("0.18.2"), &release("0.16.2")).unwrap_err();
    assert!(down.0.ends_with("--to 0.18.2"), "{down}");
}

#[test]
fn nothing_is_said_of_what_a_cluster_does_not_have() {
    let plan = plan_with("0.16.2 0.17.3", "", Given::default());
    assert!(
        plan.warnings.iter().all(|it| [KNOWN_FAULT, KNOWN_DIFFERENCE].contains(&it.id))
            && !plan.needs_a_decision()
    );
    let text = plan.as_text();
    assert!(text.contains("Time without a manager: None"), "{text}");
    assert!(text.contains("Point of no return: None"), "{text}");
}

const KUEUE: &str = "apiVersion: kueue.x-k8s.io/VERSION";
const SPARK: &str = "{apiVersion: sparkoperator.k8s.io/v1beta2, kind: SparkApplication, LABELLED}, spec: {driver: {cores: 1, memory: 512m}, executor: {instances: 1, cores: 1, memory: 512m}}}";
const STALE_FLAVOR: &str = "{KUEUE, kind: ResourceFlavor, metadata: {name: f, uid: u, managedFields: [{manager: flux, apiVersion: kueue.x-k8s.io/v1beta1}]}}";
const QUEUES_SPARK: &str = "{featureGates: {SparkApplicationIntegration: true}, integrations: {frameworks: [sparkoperator.k8s.io/sparkapplication]}}";

#[rstest]
#[case(
    "0.12.2 0.18.1",
    "{apiVersion: kueue.x-k8s.io/v1alpha1, kind: Cohort, metadata: {name: c}}",
    "{}",
    "HANDLED alpha-objects: Cohort/c"
)]
#[case(
    "0.14.4 0.20.3",
    "",
    "{}",
    "HANDLED stored-version: CustomResourceDefinition/admissionchecks"
)]
#[case("0.18.1 0.20.3", STALE_FLAVOR, "{}", "HANDLED stale-managed-fields: ResourceFlavor/f")]
#[case("0.18.1 0.20.3", STALE_FLAVOR, "{}", "does not serve, by flux")]
#[case(
    "0.13.2 0.14.4",
    "{KUEUE, kind: ResourceFlavor, metadata: {name: f}, spec: {topologyName: t}}",
    "{}",
    "DECIDE topology-name: ResourceFlavor/f"
)]
#[case(
    "0.18.1 0.20.3",
    "{KUEUE, kind: WorkloadPriorityClass, metadata: {name: default}, value: 9}\n---\n{KUEUE, kind: WorkloadPriorityClass, metadata: {name: rush}, value: 5}",
    "{}",
    "no longer wait behind WorkloadPriorityClass/rush"
)]
#[case(
    "0.18.1 0.19.2",
    &job("kubeflow.org/v1", "PyTorchJob"),
    "{integrations: {frameworks: [kubeflow.org/pytorchjob]}}",
    "HANDLED kind-not-queued: PyTorchJob/a/j"
)]
#[case(
    "0.18.1 0.19.2",
    "",
    "{integrations: {externalFrameworks: [Build.v1.example.com]}}",
    "HANDLED setting-kept: Build.v1.example.com, Configuration"
)]
#[case("0.16.2 0.18.1", SPARK, "{}", "DECIDE spark-restarts: SparkApplication/a/j")]
#[case(
    "0.18.1 0.20.3",
    SPARK,
    QUEUES_SPARK,
    "SparkApplication/a/j (cpu 0, memory 1Gi becomes cpu 2, memory 1792Mi)"
)]
#[case("0.18.1 0.20.3", &SPARK.replace("512m", "512Mi"), QUEUES_SPARK, "DECIDE spark-size-refused")]
#[case(
    "0.18.1 0.19.2",
    "{apiVersion: ray.io/v1, kind: RayCluster, LABELLED}, spec: {enableInTreeAutoscaling: true}}",
    "{}",
    "DECIDE ray-costs-more: RayCluster/a/j"
)]
#[case("0.18.1 0.19.2", &workload_asking("podSetSliceSize: 0"), "{}", "DECIDE slice-size-refused")]
#[case(
    "0.12.2 0.20.3",
    &job("apps/v1", "StatefulSet"),
    "{}",
    "HANDLED statefulset-pods-stuck: StatefulSet/a/j"
)]
#[case(
    "0.17.3 0.18.1",
    "{apiVersion: batch/v1, kind: Job, LABELLED, deletionTimestamp: t}}",
    "{}",
    "DECIDE job-being-deleted: Job/a/j"
)]
#[case(
    "0.17.3 0.18.1",
    "{KUEUE, kind: ResourceFlavor, metadata: {name: f, deletionTimestamp: t}}",
    "{}",
    "DECIDE flavor-terminating"
)]
#[case(
    "0.17.3 0.18.1",
    "{apiVersion: batch/v1, kind: Job, LABELLED, annotations: {kueue.x-k8s.io/elastic-job: 'true'}}}",
    "{}",
    "ElasticJobsViaWorkloadSlices=false"
)]
#[case(
    "0.14.4 0.20.3",
    "{KUEUE, kind: LocalQueue, metadata: {namespace: kube-system, name: q}}",
    "{}",
    "Kueue 0.20.3 cannot turn that off"
)]
#[case(
    "0.12.2 0.16.2",
    "",
    "{objectRetentionPolicies: {workloads: {afterFinished: 1h}}}",
    "DECIDE field-wakes-up: Configuration"
)]
#[case(
    "0.14.4 0.16.2",
    "",
    "{featureGates: {ConfigurableResourceTransformations: true}}",
    "HANDLED gate-refused"
)]
#[case("0.16.2 0.20.3", "", "{featureGates: {HierarchicalCohorts: false}}", "DECIDE gate-refused")]
#[case(
    "0.17.3 0.19.2",
    "",
    "{featureGates: {DynamicResourceAllocation: true}}",
    "sets KueueDRAIntegration in its place"
)]
#[case(
    "0.12.2 0.18.1",
    "",
    "{featureGates: {TopologyAwareScheduling: false}}",
    "HANDLED gate-needs-another"
)]
#[case("0.14.4 0.16.2", "", "{fairSharing: {enable: true}}", "HANDLED setting-refused")]
#[case(
    "0.18.1 0.19.2",
    "",
    "{resources: {quotaCheckStrategy: IgnoreUndeclared, excludeResourcePrefixes: [a]}}",
    "BLOCKS setting-refused"
)]
#[case(
    "0.19.2 0.20.3",
    "",
    "{resources: {transformations: [{input: a, outputs: {pods: 1}}]}}",
    "BLOCKS setting-refused"
)]
#[case("0.19.2 0.21.0", "", "{}", "Assumed: Kueue 0.21.0 is newer than the release table")]
fn each_harm_is_told_only_where_the_upgrade_brings_it(
    #[case] path: &str,
    #[case] objects: &str,
    #[case] settings: &str,
    #[case] words: &str,
) {
    let objects = objects.replace("KUEUE", KUEUE);
    let text = plan_with(path, &objects, configured(path, settings)).as_text();
    assert!(text.contains(words), "{text}");
    let from = path.split(' ').next().unwrap();
    let stays = format!("{from} {from}");
    let text = plan_with(&stays, &objects, configured(path, settings)).as_text();
    assert_eq!(text.contains(words), words.contains("flavor-terminating"), "{text}");
}

#[test]
fn a_row_with_deviations_of_its_own_keeps_the_step_and_the_warning_for_stateful_pods() {
    let without_deviations = |row| stop(Release { known_deviations: Vec::new(), ..row });
    let set = &job("apps/v1", "StatefulSet");
    let plan = plan_among("0.12.2 0.20.3", set, Given::default(), without_deviations);
    assert!(plan.hops[1].forward.before.contains(&Step::FreeStatefulPods));
    assert!(plan.warnings.iter().any(|it| it.id.to_string() == "statefulset-pods-stuck"));
}

#[test]
fn the_worst_comes_first_and_only_a_decision_is_exit_1() {
    let handled = plan_with("0.12.2 0.20.3", "", Given::default());
    assert!(!handled.warnings.is_empty() && !handled.needs_a_decision());
    let plan = plan_with("0.12.2 0.20.3", SPARK, Given::default());
    assert!(plan.needs_a_decision() && plan.warnings[0].level == Level::Decide);
}

#[test]
fn the_patches_turn_the_running_configuration_into_one_that_behaves_alike() {
    let path = "0.12.2 0.20.3";
    let settings = "{featureGates: {TopologyAwareScheduling: false, ExposeFlavorsInLocalQueue: true}, waitForPodsReady: {enable: true}, \
        queueVisibility: {}, clientConnection: {qps: 7}, integrations: {frameworks: [pod], labelKeysToCopy: [a], podOptions: {}}}";
    let given = configured(path, settings);
    let (mut config, plan) = (given.config.clone().unwrap(), plan_with(path, "", given));
    for hop in ["0.18.1", "0.20.3"] {
        json_patch::merge(&mut config, &document(&plan, &format!("config-{hop}.yaml")));
    }
    let gates = config.as_object_mut().unwrap().remove("featureGates").unwrap();
    assert_eq!(gates["TASProfileMixed"], false);
    assert!(!gates.has("ExposeFlavorsInLocalQueue"), "{gates}");
    let wanted = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "clientConnection": {"qps": 7},
        "waitForPodsReady": {"timeout": "5m", "blockAdmission": true}, "integrations": {"frameworks": ["pod"], "labelKeysToCopy": ["a"]},
    });
    assert_eq!(config, wanted);
    let mut steps = plan.hops.iter().flat_map(|it| it.forward.all());
    assert!(!steps.any(|it| *it == Step::MarkReady), "it waited for pods already");
}

fn snapshot(installation: Value, settings: &str) -> String {
    let snapshot = json!({"apiVersion": "queueproof.dev/v1", "kind": "Snapshot", "status": {"installation": installation}});
    let settings = format!("apiVersion: config.kueue.x-k8s.io/v1beta2\n{settings}");
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {MANAGER_CONFIG_KEY: settings}});
    format!("{snapshot}\n---\n{map}")
}

#[test]
fn the_plan_is_for_the_snapshots_cluster_and_holds_no_mask_or_code_of_the_users() {
    let mask = "masked:0000.0000000000000000";
    let installation = json!({
        "release": "0.18.1", "namespace": "queues", "deployment": "batch-kueue-controller-manager", "helmRelease": "batch",
        "context": "it's $(reboot)", "cluster": "1-2", "gateFlags": {"LendingLimit": true}, "helmValues": {"token": mask},
    });
    let settings = format!(
        "featureGates: {{LendingLimit: true}}\nresources: {{excludeResourcePrefixes: ['https://{mask}@a']}}"
    );
    let plan = plan_with("0.18.1 0.19.2", &snapshot(installation, &settings), Given::default());
    let folder = tempfile::tempdir().unwrap();
    plan.write(folder.path()).unwrap();
    let SavedPlan { installation: own, stops, .. } = SavedPlan::read(folder.path()).unwrap();
    assert_eq!(
        [Some(own.namespace), own.helm_release, own.cluster, own.context],
        ["queues", "batch", "1-2", "it's $(reboot)"].map(|it| Some(it.into()))
    );
    let script = std::fs::read_to_string(folder.path().join("upgrade.sh")).unwrap();
    assert!(stops[0].gate_flags["LendingLimit"] && !script.contains("reboot"));
    assert!(plan.files().unwrap().iter().all(|it| !it.1.contains("masked:")));
}

#[rstest]
#[case(json!({"installedBy": "flux"}))]
#[case(json!({"installedBy": "helm", "managedBy": "your cloud"}))]
#[case(json!({"installedBy": "helm", "chart": "kueue-platform-5.1"}))]
#[case(json!({"installedBy": "argo-cd", "reconciled": {"obstacle": "it has several sources"}}))]
#[case(json!({"installedBy": "manifests", "namespace": "own"}))]
fn the_upgrade_does_not_begin_under_an_installer_that_it_would_fight(#[case] installation: Value) {
    let plan = plan_with("0.18.1 0.19.2", &snapshot(installation, ""), Given::default());
    assert_eq!(plan.warnings[0].id.to_string(), "other-installer");
    assert!(plan.warnings[0].level == Level::Blocks && plan.needs_a_decision());
    assert_eq!(plan.saved().unwrap().blocks.len(), 1);
}

#[test]
fn under_flux_the_plan_is_commits_that_pause_and_never_roll_back() {
    let reconciled = json!({"namespace": "flux-system", "name": "queue", "rollsBack": true});
    let installation = json!({"installedBy": "flux", "splitsCrds": true, "reconciled": reconciled});
    let objects = snapshot(installation, "").replace("v1beta2", "v1beta1");
    let plan = plan_with("0.14.4 0.20.3", &objects, Given::default());
    let switches = Vec::from_iter(plan.hops.iter().map(|it| &it.forward.switch[..]));
    assert_eq!(switches, [&[Step::Pause, Step::Stop, Step::Start][..], &[Step::Start]]);
    assert!(plan.as_text().contains("rollback-past-no-return"));
    let [pause, bridge] =
        ["pause", "0.18.1"].map(|it| document(&plan, &format!("commit-{it}.yaml")));
    assert_eq!(pause.id().to_string(), "HelmRelease/flux-system/queue");

    let pinned =
        json!({"controllerManager": {"replicas": 2, "manager": {"image": {"tag": "v0.14.4"}}}});
    let mut own = json!({"spec": {"values": pinned, "upgrade": {"remediation": {"retries": 3}}}});
    json_patch::merge(&mut own, &pause);
    assert_eq!(own["spec"]["suspend"], true);
    json_patch::merge(&mut own, &bridge);
    let spec = &own["spec"];
    assert_eq!(spec["suspend"], false);
    assert_eq!(spec.at("upgrade.remediation.retries"), 0);
    assert!(spec.has("postRenderers"));
    assert_eq!(
        spec.at("values.controllerManager"),
        &json!({"featureGates": [], "replicas": 2, "manager": {"image": {}}})
    );
    assert_eq!(spec.text("chart.spec.version"), "0.18.1");
}

#[test]
fn a_chart_from_an_oci_repository_is_moved_in_the_version_that_flux_serves() {
    let reconciled = json!({"namespace": "a", "name": "b", "chartSource": ["a", "chart"]});
    let objects = snapshot(json!({"installedBy": "flux", "reconciled": reconciled}), "");
    let plan = plan_with("0.18.1 0.20.3", &objects, Given::default());
    let commit = document(&plan, "commit-0.20.3-source.yaml");
    assert_eq!([commit.version(), commit.name()], ["v1", "chart"]);
    assert_eq!(commit.text("spec.ref.tag"), "0.20.3");
}

#[test]
fn queues_that_git_has_in_an_old_form_need_a_decision() {
    let flavor = |version| {
        let entries =
            format!("[{{manager: kustomize-controller, apiVersion: kueue.x-k8s.io/{version}}}]");
        format!(
            "{{{KUEUE}, kind: ResourceFlavor, metadata: {{name: f, labels: {{kustomize.toolkit.fluxcd.io/name: q}}, managedFields: {entries}}}}}"
        )
    };
    let needs =
        |version| plan_with("0.18.1 0.20.3", &flavor(version), Given::default()).needs_a_decision();
    assert_eq!(["v1beta1", "v1beta2"].map(needs), [true, false]);
}

#[test]
fn from_is_the_snapshots_and_may_not_contradict_it() {
    let objects: Vec<Value> = yaml::parse_all(&snapshot(json!({"release": "0.16.2"}), "")).unwrap();
    let from = |from: Option<&str>| {
        let given = Given { from: from.map(Into::into), ..Given::default() };
        let cluster = ClusterDescription::new(objects.iter().map(Into::into).collect(), given);
        cluster.unwrap().release(&Table::built_in().unwrap()).map(|it| it.name).map_err(|it| it.0)
    };
    assert_eq!([from(None), from(Some("v0.16.2"))], [Ok("0.16.2".into()), Ok("0.16.2".into())]);
    assert!(from(Some("0.12.2")).unwrap_err().contains("the input shows Kueue 0.16.2"));
}

#[rstest]
#[case("plan.json", |it: String| it.replace("\"format\": 1", "\"format\": 2"), "reads up to format 1")]
#[case("plan.json", |it: String| it.replace("guard-quota", "skip-checks"), "skip-checks")]
#[case("plan.json", |it: String| it[..it.len() / 2].into(), "plan.json")]
#[case("config-0.20.3.yaml", |_| "[a]".into(), "config-0.20.3.yaml: it must be a map")]
#[case("expect.yaml", |_| "a: b".into(), "expect.yaml")]
fn a_plan_that_was_damaged_is_refused_with_its_file(
    #[case] name: &str,
    #[case] damage: fn(String) -> String,
    #[case] words: &str,
) {
    let (plan, folder) =
        (plan_with("0.12.2 0.20.3", "", Given::default()), tempfile::tempdir().unwrap());
    plan.write(folder.path()).unwrap();
    assert_eq!(SavedPlan::read(folder.path()).unwrap().id(), plan.saved().unwrap().id());
    std::fs::write(folder.path().join(name), damage(file(&plan, name))).unwrap();
    let error = SavedPlan::read(folder.path()).err().unwrap().0;
    assert!(error.contains(words), "{error}");
}

#[test]
fn the_text_lists_the_writes_of_each_step_and_of_the_way_back() {
    let plan = plan_with("0.12.2 0.20.3", "", Given::default());
    let page = file(&plan, "plan.md");
    for step in plan.hops.iter().flat_map(|it| it.forward.all().chain(it.back.all())) {
        let writes = step.writes("");
        assert!(page.contains(writes.trim()), "{writes}");
    }
}

/// `.ci/run` puts shellcheck on `PATH`.
#[test]
#[ignore = "needs shellcheck"]
fn shellcheck_finds_nothing() {
    let folder = tempfile::tempdir().unwrap();
    plan_with("0.12.2 0.20.3", "", Given::default()).write(folder.path()).unwrap();
    let mut shellcheck = std::process::Command::new("shellcheck");
    let output =
        shellcheck.current_dir(&folder).args(["upgrade.sh", "rollback.sh"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[test]
fn the_gates_of_the_flags_leave_no_empty_map_in_the_configuration() {
    let installation = json!(queueproof_model::installation::Installation {
        gate_flags: [("A".into(), true)].into(),
        ..Default::default()
    });
    let snapshot = json!({"apiVersion": format!("{}/v1", queueproof_model::health::SNAPSHOT_GROUP), "kind": "Snapshot", "status": {"installation": installation}});
    let config =
        "{apiVersion: config.kueue.x-k8s.io/v1beta1, kind: Configuration, featureGates: {A: true}}";
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {MANAGER_CONFIG_KEY: config}});
    let cluster =
        ClusterDescription::new(vec![(&snapshot).into(), (&map).into()], Given::default()).unwrap();
    assert_eq!(cluster.config.unwrap().get("featureGates"), None);
}
