//! `plan`, and its rehearsal on real Kueue.

use queueproof_model::{
    config::ADMISSION_SETTINGS, difference::differences, effective::Effective, object::Object, yaml,
};
use queueproof_store::{Needs, Sources, Store};
use rstest::rstest;
use serde_json::Value;

use crate::user::{Kept, User, assert_says, block_on, from_repository};

/// One with `queues.yaml`, in the API of the release that they are on.
pub(crate) fn user_on(release: &str) -> User {
    let (user, mut text) = (User::new(), from_repository("fixtures/queues/planned.yaml"));
    if release >= "0.14" {
        text = text.replace("v1alpha1", "v1beta1").replace("{parent:", "{parentName:");
    }
    if release >= "0.16" {
        text = text.replace("v1beta1", "v1beta2").replace(" cohort:", " cohortName:");
    }
    user.write("queues.yaml", text);
    user
}

#[rstest]
#[case("--to 0.18.1", 2, "give --from")]
#[case("--from 0.12.2 --to 0.15.99", 2, "the nearest is 0.15.8")]
#[case("--from 0.18.2 --to v0.16.2", 2, "the nearest that would work is --to 0.18.2")]
#[case("--from 0.12.2 --to 0.18.1 --namespace $HOME", 2, "is no name that Kubernetes takes")]
#[case("--from 0.12.2 --to 0.18.1 --kustomization absent", 2, "--kustomization absent")]
#[case("--from v0.14.4 --to 0.20.5", 3, "`queueproof artifacts fetch 0.14.4`")]
#[case("--from v0.14.4 --to 0.20.5", 3, "`queueproof artifacts fetch 0.18.1`")]
fn what_cannot_be_planned_writes_nothing(
    #[case] flags: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = user_on("0.12.2");
    assert_says(&user.run(&format!("plan queues.yaml --offline --out plan {flags}"), code), words);
    assert!(!user.file("plan").exists());
}

/// A user whose store has what passes for 0.12.2 and 0.16.2.
pub(crate) fn with_two_releases() -> User {
    let user = user_on("0.12.2");
    for (release, config) in [("0.12.2", "v1beta1"), ("0.16.2", "v1beta2")] {
        user.write_build("#!/bin/sh\n");
        let chart =
            format!("{{apiVersion: v2, name: kueue, version: 0.1.0, appVersion: v{release}}}");
        user.write("chart/Chart.yaml", chart);
        user.write("chart/values.yaml", format!("managerConfig: {{controllerManagerConfigYaml: 'apiVersion: config.kueue.x-k8s.io/{config}'}}"));
        user.run(&format!("artifacts add {release} --binary manager --chart chart"), 0);
    }
    user
}

#[test]
fn a_plan_is_written_once_and_says_whether_to_decide() {
    let user = with_two_releases();
    let line = "plan queues.yaml --offline --from 0.12.2 --to 0.16.2 --out plan --json";
    let report: Value = serde_json::from_str(&user.run(line, 1)).unwrap();
    assert_eq!(report["warnings"][0]["id"], "topology-name");
    assert_eq!(report["folder"], "plan");
    assert_says(&user.read("plan/plan.md"), "- ResourceFlavor/racked");
    assert_says(&user.run(line, 2), "it is not empty");
    user.run("plan queues.yaml --offline --from 0.12.2 --to 0.12.2", 0);
    // What it declares is what `--expect` reads.
    user.run("diff queues.yaml queues.yaml --expect plan/expect.yaml", 0);
}

#[rstest]
#[case("0.12.2", "--to 0.20.3")]
#[case("0.14.4", "--to 0.20.3")]
#[case("0.16.2", "--to 0.20.3")]
#[case("0.17.3", "--to 0.20.3")]
#[case("0.18.1", "--to 0.20.3")]
#[case("0.12.2", "--to 0.16.2")]
#[case("0.12.2", "--to 0.20.3 --installer manifests")]
#[case("0.12.2", "--to 0.20.3 --split-crds")]
#[case("0.14.4", "--to 0.20.3 --release-name batch --namespace queues")]
#[case("0.16.2", "--to 0.20.3 --kustomization own")]
#[case("0.12.2", "--to 0.20.3 --installer flux")]
#[case("0.18.1", "--to 0.20.3 --installer flux --split-crds")]
#[case("0.12.2", "--to 0.20.3 --installer argocd")]
#[ignore = "needs Kueue, helm-controller and Argo CD"]
fn a_plan_passes_its_own_rehearsal_there_and_back_on_real_kueue(
    #[case] from: &str,
    #[case] flags: &str,
) {
    let user = user_on(from);
    let address = format!(
        "https://github.com/kubernetes-sigs/kueue/releases/download/v{from}/manifests.yaml"
    );
    let own = format!("resources:\n  - {address}\ncommonAnnotations: {{team: platform}}\n");
    user.write("own/kustomization.yaml", own);
    let printed = user
        .run_shell(&format!("queueproof rehearse queues.yaml --from {from} {flags} --and-back"), 0);
    assert_says(&printed, "Not probed, so what they admit is not judged: ClusterQueue/retired.");
    assert_says(&printed, "trials of preemption and priority: 10; that end the same now: 10");
}

const ALWAYS: &str =
    "health: {healthProbeBindAddress: ':8081'}, leaderElection: {leaderElect: true}";
const TRAINING: &str = "{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {namespace: vision, name: net, labels: {kueue.x-k8s.io/queue-name: main}}}";

#[rstest]
#[case::default_priority_class(
    "0.18.1",
    "0.20.3",
    "",
    "echo {} >values-0.20.3.yaml",
    "and now \"no class = WorkloadPriorityClass/default > "
)]
#[case::stored_version(
    "0.14.4",
    "0.20.3",
    "",
    "jq 'del(.hops[].forward[][] | select(.step == \"rewrite\"))' plan.json >new; mv new plan.json",
    "storedVersions"
)]
#[case::gate_refused(
    "0.14.4",
    "0.16.2",
    "featureGates: {ExposeFlavorsInLocalQueue: true}",
    "sed -i '/featureGates\\|Expose/d' config-*",
    "keeps crashing"
)]
#[case::gate_needs_another(
    "0.12.2",
    "0.18.1",
    "featureGates: {TopologyAwareScheduling: false}",
    "sed -i '/featureGates\\|TAS/d' config-*",
    "keeps crashing"
)]
#[case::setting_refused(
    "0.14.4",
    "0.16.2",
    "queueVisibility: {updateIntervalSeconds: 5}",
    "sed -i /queueVisibility/d config-*",
    "keeps crashing"
)]
#[case::kind_not_queued(
    "0.18.1",
    "0.20.3",
    "",
    "echo 'integrations: {frameworks: [batch/job]}' >config-0.20.3.yaml",
    "PyTorchJob/vision/net"
)]
#[ignore = "needs Kueue"]
fn a_fix_that_is_left_out_does_harm_on_real_kueue(
    #[case] from: &str,
    #[case] to: &str,
    #[case] setting: &str,
    #[case] edit: &str,
    #[case] harm: &str,
) {
    let (user, mut flags) =
        (user_on(from), format!("queues.yaml job.yaml --from {from} --to {to}"));
    user.write("job.yaml", TRAINING);
    if !setting.is_empty() {
        user.write("config.yaml", format!("{{apiVersion: config.kueue.x-k8s.io/v1beta1, kind: Configuration, {ALWAYS}, integrations: {{frameworks: [batch/job]}}, {setting}}}"));
        flags += " --config config.yaml";
    }
    let lines = format!(
        "queueproof plan {flags} --out plan >/dev/null || true; (cd plan; {edit})
         queueproof rehearse {flags} --script plan/upgrade.sh --out run | grep -v '^  plan:' || (cat run/rehearsal/logs/script.log; exit 1)"
    );
    let printed = user.run_shell(&lines, 1);
    assert_says(&printed, "FAIL rehearsal");
    assert_says(&printed, harm);
}

#[rstest]
#[case("flux", "HelmRelease kueue-system/kueue")]
#[case("argocd", "Application argocd/kueue")]
#[ignore = "needs Kueue, helm-controller and Argo CD"]
fn a_snapshot_shows_its_reconciler_on_real_kueue(#[case] installer: &str, #[case] words: &str) {
    let Kept(user) = &Kept(user_on("0.18.1"));
    let lines = format!(
        "queueproof rehearse queues.yaml --from 0.18.1 --installer {installer} --script /bin/true --keep --out run
         . run/rehearsal/logs/environment.sh
         queueproof snapshot --out before.json
         queueproof plan before.json --to 0.20.3 --out plan"
    );
    let printed = user.run_shell(&lines, 1);
    assert_says(&printed, words);
    assert_says(&printed, "commit kueue-0.20.3.yaml, to start Kueue 0.20.3");
    assert!(!printed.contains("BLOCKS"), "{printed}");
}

/// Parts of a configuration in its first version, and in its second.
const PARTS: [[&str; 2]; 7] = [
    ["waitForPodsReady: {enable: true}", "waitForPodsReady: {timeout: 7m}"],
    ["fairSharing: {enable: true}", "fairSharing: {preemptionStrategies: [LessThanInitialShare]}"],
    ["manageJobsWithoutQueueName: true"; 2],
    ["resources: {excludeResourcePrefixes: [example.com]}"; 2],
    ["integrations: {frameworks: [batch/job, pod]}"; 2],
    ["multiKueue: {workerLostTimeout: 1m}"; 2],
    ["featureGates: {PartialAdmission: false}"; 2],
];

/// What a manager of the store logs as its settings, with its gates.
fn logged(user: &User, release: &str, config: &Value, gates: &Value) -> Effective {
    let (store, sources) = (Store::open().unwrap(), Sources::from_environment());
    let build = block_on(store.resolve(release, &sources, Needs::RealSubjects)).unwrap();
    user.write("asked.json", config.to_string());
    let flags =
        Vec::from_iter(gates.as_object().unwrap().iter().map(|(name, it)| format!("{name}={it}")));
    let mut manager = std::process::Command::new(build.manager);
    manager.env_clear().args(["--zap-log-level=2", "--kubeconfig=absent"]);
    manager.arg("--config").arg(user.file("asked.json"));
    let log = manager.arg(format!("--feature-gates={}", flags.join(","))).output().unwrap().stderr;
    let lines =
        Vec::from_iter(serde_json::Deserializer::from_slice(&log).into_iter::<Value>().flatten());
    let field =
        |name| lines.iter().find_map(|it| it.get(name)).unwrap_or_else(|| panic!("{lines:#?}"));
    let config: Value = yaml::parse(field("config").as_str().unwrap()).unwrap();
    let gates = serde_json::from_value(field("featureGates").clone()).unwrap();
    Effective::of(&config, gates, config.version())
}

#[rstest]
#[case("0.12.2", "0.18.1")]
#[case("0.12.2", "0.20.3")]
#[case("0.18.1", "0.20.3")]
#[case("0.19.2", "0.20.3")]
#[ignore = "needs Kueue"]
fn a_plan_changes_no_setting_that_it_does_not_name_on_real_kueue(
    #[case] from: &str,
    #[case] to: &str,
) {
    let (user, version) = (user_on(from), usize::from(from != "0.12.2"));
    // Each bit chooses a part, and the step is odd, so every part is both chosen and left out.
    for bits in (0..1 << PARTS.len()).step_by(21) {
        let parts =
            PARTS.iter().enumerate().filter(|it| bits >> it.0 & 1 == 1).map(|it| it.1[version]);
        let head = format!("apiVersion: config.kueue.x-k8s.io/v1beta{}", version + 1);
        let text = format!("{head}\nkind: Configuration\n{}", Vec::from_iter(parts).join("\n"));
        user.write("config.yaml", &text);
        let line = format!(
            "queueproof plan queues.yaml --config config.yaml --from {from} --to {to} --out {bits} || [ $? = 1 ]"
        );
        let printed = user.run_shell(&line, 0);
        assert!(
            !printed.contains("BLOCKS") && !printed.contains("not checked"),
            "{text}\n{printed}"
        );
        let read =
            |name: &str| -> Value { yaml::parse(&user.read(&format!("{bits}/{name}"))).unwrap() };
        let (mut config, plan) = (yaml::parse::<Value>(&text).unwrap(), read("plan.json"));
        let before = logged(&user, from, &config, &plan["stops"][0]["gateFlags"]);
        for stop in &plan.list("stops")[1..] {
            json_patch::merge(&mut config, &read(&format!("config-{}.yaml", stop.text("version"))));
            let after = logged(&user, stop.text("name"), &config, &stop["gateFlags"]);
            for change in differences(&before.settings, &after.settings) {
                let is_under = |all: &[&str]| all.iter().any(|it| change.path.starts_with(it));
                let is_new_tuning = is_under(&["metrics.", "webhook.", "visibilityServer."]);
                let section = change.path.split('.').next().filter(|it| !after.settings.has(it));
                let is_named =
                    printed.contains(&format!("{} goes from", section.unwrap_or(&change.path)));
                assert!(is_new_tuning || is_named, "{change:?}\n{printed}");
                assert!(!is_under(&ADMISSION_SETTINGS), "{change:?}\n{text}");
            }
        }
    }
}
