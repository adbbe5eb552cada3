//! `plan`, and its script on real Kueue.

use std::fs;

use queueproof_model::{object::Object, yaml};
use rstest::rstest;
use serde_json::Value;

use crate::user::{Kept, User, assert_hides, assert_says, in_repository};

/// One with `queues.yaml`, in the API of the release that they are on.
fn user_on(release: &str) -> User {
    let (user, mut text) =
        (User::new(), fs::read_to_string(in_repository("fixtures/queues/planned.yaml")).unwrap());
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

#[test]
fn a_plan_is_written_once_and_says_whether_to_decide() {
    let user = user_on("0.12.2");
    for (release, config) in [("0.12.2", "v1beta1"), ("0.16.2", "v1beta2")] {
        user.write_build("#!/bin/sh\n");
        user.write(
            "chart/Chart.yaml",
            format!("{{apiVersion: v2, name: kueue, version: 0.1.0, appVersion: v{release}}}"),
        );
        user.write("chart/values.yaml", format!("managerConfig: {{controllerManagerConfigYaml: 'apiVersion: config.kueue.x-k8s.io/{config}'}}"));
        user.run(&format!("artifacts add {release} --binary manager --chart chart"), 0);
    }
    let line = "plan queues.yaml --offline --from 0.12.2 --to 0.16.2 --out plan --json";
    let report: Value = serde_json::from_str(&user.run(line, 1)).unwrap();
    assert_eq!(
        [report["warnings"][0].text("id"), report.text("folder")],
        ["topology-name", "plan"]
    );
    assert_says(&fs::read_to_string(user.file("plan/plan.md")).unwrap(), "- ResourceFlavor/racked");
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
fn the_script_passes_its_own_rehearsal_on_real_kueue(#[case] from: &str, #[case] flags: &str) {
    let user = user_on(from);
    let address = format!(
        "https://github.com/kubernetes-sigs/kueue/releases/download/v{from}/manifests.yaml"
    );
    user.write(
        "own/kustomization.yaml",
        format!("resources:\n  - {address}\ncommonAnnotations: {{team: platform}}\n"),
    );
    let printed =
        user.run_shell(&format!("queueproof rehearse queues.yaml --from {from} {flags}"), 0);
    assert_says(&printed, "Not probed, so what they admit is not judged: ClusterQueue/retired.");
    assert_says(&printed, "trials of preemption and priority: 5; that end the same now: 5");
}

/// Kills the script after each write that it has not made before, and so within each step too.
const KILLER: &str = r#"
mkdir ~/shims
for tool in kubectl helm; do
  cat >~/shims/$tool <<END
#!/bin/bash
$(printf %q "$(command -v $tool)") "\$@" || exit
words=\$(echo "\$*" | sed -E 's#/tmp\.[^/ ]*##g; s#[0-9T:-]{19}Z|backup-[^ ]*##g' | tr -d '\n')
[[ " \$words " =~ \ (patch|apply|create|delete|scale|upgrade)\  && ! \$words =~ --local|--dry-run ]] || exit 0
grep -qxF -- "\$words" ~/seen || { echo "\$words" >>~/seen; kill -KILL 0; }
END
  chmod +x ~/shims/$tool
done
touch ~/seen
until PATH=~/shims:$PATH setsid --wait bash "$(dirname "$0")/plan/upgrade.sh"; do
  status=$?; (( status == 9 || status == 137 )) || exit
done
echo "killed $(wc -l <~/seen) times"
"#;

#[rstest]
#[case("--installer helm")]
#[case("--installer manifests")]
#[ignore = "needs Kueue"]
fn the_script_survives_a_kill_after_each_write_on_real_kueue(#[case] installer: &str) {
    let (user, flags) =
        (user_on("0.12.2"), format!("queues.yaml --from 0.12.2 --to 0.20.3 {installer}"));
    user.write("killer.sh", KILLER);
    user.run_shell(&format!("queueproof plan {flags} --out plan"), 1);
    user.run_shell(&format!("queueproof rehearse {flags} --script killer.sh --out run"), 0);
    let log = fs::read_to_string(user.file("run/rehearsal/logs/script.log")).unwrap();
    let kills: usize = log.lines().last().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    assert!(kills > 25, "{log}");
}

const ALWAYS: &str =
    "health: {healthProbeBindAddress: ':8081'}, leaderElection: {leaderElect: true}";
const TRAINING: &str = "{apiVersion: kubeflow.org/v1, kind: PyTorchJob, metadata: {namespace: vision, name: net, labels: {kueue.x-k8s.io/queue-name: main}}}";

/// The other warnings have scenarios, which docs/plan.md names.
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
    "sed -i '/^step .*migrate_storage/d' upgrade.sh",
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
    "sed -i 's/--set-file \"[^\"]*\"//' upgrade.sh",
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
    assert_says(&printed, "commit commit-0.20.3.yaml, which starts Kueue 0.20.3");
    assert!(!printed.contains("BLOCKS"), "{printed}");
}

#[test]
#[ignore = "needs Kueue"]
fn the_script_changes_nothing_on_a_cluster_that_is_not_the_plans_on_real_kueue() {
    let Kept(user) = &Kept(user_on("0.18.1"));
    user.write("values.yaml", "controllerManager: {manager: {podAnnotations: {token: hunter2}}}");
    user.run_shell("queueproof rehearse queues.yaml --from 0.18.1 --values values.yaml --script /bin/true --keep --out run", 0);
    let shell = |lines: &str, code| {
        user.run_shell(
            &format!(". run/rehearsal/logs/environment.sh; export KUEUE_BACKUP=$PWD; {lines}"),
            code,
        )
    };
    let printed =
        shell("queueproof snapshot --out before.json; queueproof plan --to 0.20.3 --out plan", 1);
    assert_hides("hunter2", &user.file("plan"), &printed);
    assert_hides("hunter2", &user.file("before.json"), &printed);
    let snapshot: Value =
        yaml::parse(&fs::read_to_string(user.file("before.json")).unwrap()).unwrap();
    let own = snapshot.list("items").last().unwrap().at("status.installation");
    assert_eq!([own.text("release"), own.text("installedBy")], ["0.18.1", "helm"]);
    assert!(
        own.text("helmValues.controllerManager.manager.podAnnotations.token")
            .starts_with("masked:")
    );

    for (edit, words) in [
        (
            "sed -i 's/^cluster=.*/cluster=other/' upgrade.sh",
            "is not the cluster that this plan was made for",
        ),
        ("sed -i 's/runs v0.18.1/runs v0.17.3/' upgrade.sh", "the manager runs"),
        (
            "sed -i 's/^splits_crds=.*/splits_crds=yes/' upgrade.sh",
            "the CRDs are in the Helm release",
        ),
        ("echo 'manageJobsWithoutQueueName: true' >>settings.yaml", "are not those of the plan"),
    ] {
        assert_says(
            &shell(
                &format!("rm -rf edited; cp -r plan edited; cd edited; {edit}; ./upgrade.sh"),
                1,
            ),
            words,
        );
    }
    assert_says(
        &shell("kubectl get configmap kueue-upgrade --namespace kueue-system", 1),
        "NotFound",
    );
    let printed = shell(
        "plan/upgrade.sh; plan/upgrade.sh; helm get values kueue --namespace kueue-system",
        0,
    );
    assert_says(&printed, "Kueue is on 0.20.3 already.");
    assert_says(&printed, "token: hunter2");
}
