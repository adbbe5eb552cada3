//! Rehearsed scripts on real Kueue: what they can reach, and what earns them a pass.

use std::{fs, net::TcpListener, process::Stdio};

use rstest::rstest;

use crate::user::{User, assert_hides, assert_private, assert_says, until};

const REHEARSE: &str =
    "queueproof rehearse examples/queues.yaml --from 0.18.1 --script own.sh --out run";
const UPGRADE: &str =
    r#"helm upgrade kueue "$QUEUEPROOF_CHARTS/0.19.2/kueue" -n kueue-system --wait --timeout 40s"#;

fn rehearse(user: &User, script: &str, flags: &str, code: i32) -> String {
    user.write("own.sh", format!("set -e\n{script}"));
    user.run_shell(&format!("{REHEARSE} {flags}"), code)
}

#[test]
fn where_there_is_no_sandbox_the_script_is_not_run() {
    let user = User::new();
    user.write("bin/bwrap", "#!/bin/sh\ntest \"$1\" = --version && echo bubblewrap 0.11.0");
    user.write("bin/kubectl", "#!/bin/sh\necho Client Version: v1.34.3");
    user.write("own.sh", "touch ran");
    let lines = format!("PATH=$PWD/bin:$PATH QUEUEPROOF_HOME=store {REHEARSE} --offline");
    let printed = user.run_shell(&lines, 3);
    assert_says(&printed, "the script is not run, as it cannot be given a sandbox");
    assert!(!user.file("ran").exists());
}

#[test]
#[ignore = "needs Kueue"]
fn a_script_reaches_only_its_cluster_and_a_blocked_host_is_named_on_real_kueue() {
    let (user, other) = (User::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    other.set_nonblocking(true).unwrap();
    let script = format!(
        "(unset KUBECONFIG; kubectl get clusterqueue vision -o name >seen)
        kubectl --server http://{} delete namespace a || true
        helm repo add charts https://charts.invalid",
        other.local_addr().unwrap()
    );
    assert_says(&rehearse(&user, &script, "", 3), "`--allow-host charts.invalid`");
    assert_says(&user.read("seen"), "vision");
    assert!(other.accept().is_err());
}

#[rstest]
#[case::stored("0.18.1", 0, "PASS rehearsal")]
#[case::absent("0.18.99", 3, "`queueproof artifacts fetch 0.18.99` adds another")]
#[ignore = "needs Kueue"]
fn upstreams_chart_comes_from_the_store_on_real_kueue(
    #[case] version: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let chart = format!("oci://registry.k8s.io/kueue/charts/kueue --version {version}");
    let script = format!("helm upgrade kueue {chart} -n kueue-system --wait");
    assert_says(&rehearse(&User::new(), &script, "", code), words);
}

#[rstest]
#[case::runs("echo v4.own", "v4.own")]
#[case::does_not_run("exit 1", "v3.")]
#[ignore = "needs Kueue"]
fn the_users_helm_is_preferred_if_it_runs_on_real_kueue(#[case] helm: &str, #[case] version: &str) {
    let user = User::with_file("bin/helm", format!("#!/bin/sh\n{helm}"));
    user.write("own.sh", "helm version --short >seen");
    user.run_shell(&format!("PATH=$PWD/bin:$PATH {REHEARSE}"), 0);
    assert_says(&user.read("seen"), version);
}

#[test]
#[ignore = "needs Kueue"]
fn a_home_that_is_the_working_folder_does_not_show_its_credentials_on_real_kueue() {
    let user = User::with_file(".kube/config", "hunter2");
    user.write("own.sh", "ls -A .kube >seen");
    let store = "QUEUEPROOF_HOME=${QUEUEPROOF_HOME:-${XDG_CACHE_HOME:-~/.cache}/queueproof}";
    user.run_shell(&format!("{store} HOME=$PWD {REHEARSE}"), 0);
    assert_eq!(user.read("seen"), "");
}

#[test]
#[ignore = "needs Kueue"]
fn a_manager_that_keeps_no_finished_workload_passes_on_real_kueue() {
    let user = User::new();
    user.write(
        "config.yaml",
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration
integrations: {frameworks: [batch/job]}
objectRetentionPolicies: {workloads: {afterFinished: 0s}}",
    );
    assert_says(&rehearse(&user, "true", "--config config.yaml", 0), "PASS rehearsal");
}

#[test]
#[ignore = "needs Kueue"]
fn a_script_dies_with_a_killed_harness_on_real_kueue() {
    let user = User::new();
    user.write("own.sh", "setsid flock held sh -c 'touch started; exec sleep 600' & wait");
    let mut harness =
        user.shell(&format!("exec {REHEARSE}")).stderr(Stdio::null()).spawn().unwrap();
    until("the script to start", || user.file("started").exists());
    harness.kill().unwrap();
    harness.wait().unwrap();
    until("its lock to be free", || fs::File::open(user.file("held")).unwrap().try_lock().is_ok());
}

#[rstest]
#[case::dead_webhook(
    r#"kubectl -n kueue-system patch service kueue-webhook-service -p '{"spec": {"selector": {"a": "b"}}}'"#,
    "violation [webhooks-reachable]"
)]
#[case::no_leave_to_admit(
    r#"kubectl patch clusterrole kueue-manager-role --type json -p "[{op: replace, path: /rules, value: $(
        kubectl get clusterrole kueue-manager-role -o json | jq -c '.rules | map(.resources -= ["workloads/status"] | select(.resources != []))')}]""#,
    "violation [new-job-runs]"
)]
#[case::no_kueue("helm uninstall kueue -n kueue-system --wait || true", "No manager")]
#[ignore = "needs Kueue and jq"]
fn a_kueue_that_cannot_run_a_new_job_fails_on_real_kueue(
    #[case] script: &str,
    #[case] words: &str,
) {
    assert_says(&rehearse(&User::new(), script, "--split-crds", 1), words);
}

#[rstest]
#[case::exposed("", "--to 0.19.2", 1, "was left exposed")]
#[case::exposed_with_no_probe("", "", 1, "leaves old work exposed")]
#[case::guarded(
    r#"--set-json 'controllerManager.featureGates=[{"name": "DisableWaitForPodsReady", "enabled": true}]'"#,
    "--to 0.19.2",
    0,
    "ran Kueue 0.19.2"
)]
#[ignore = "needs Kueue"]
fn a_plain_helm_upgrade_works_and_must_guard_old_jobs_on_real_kueue(
    #[case] values: &str,
    #[case] flags: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let printed = rehearse(&User::new(), &format!("{UPGRADE} {values}"), flags, code);
    assert_says(&printed, words);
    assert!(!printed.contains("[manager-leads]"), "{printed}");
}

#[test]
#[ignore = "needs Kueue and jq"]
fn the_example_guards_old_jobs_on_real_kueue() {
    rehearse(&User::new(), &format!("examples/mark-ready.sh\n{UPGRADE}"), "--to 0.19.2", 0);
}

#[rstest]
#[case::by_the_plan("", 3, "inconclusive: none of your queues took a probe")]
#[case::by_a_script("--script own.sh", 1, "job-queueproof-old-job")]
#[ignore = "needs Kueue"]
fn where_no_probe_can_run_the_old_job_has_a_queue_of_its_own_on_real_kueue(
    #[case] flags: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = User::new();
    let queue = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: main}}";
    user.write("queue.yaml", queue);
    user.write("own.sh", UPGRADE);
    let line = format!("queueproof rehearse queue.yaml --from 0.18.1 --to 0.19.2 {flags}");
    assert_says(&user.run_shell(&line, code), words);
}

#[test]
#[ignore = "needs Kueue"]
fn a_crash_is_said_first_with_a_log_that_holds_no_secret_on_real_kueue() {
    let user = User::with_file("values.yaml", "unused: hunter2");
    let script = format!(
        "{UPGRADE} --reset-then-reuse-values --set-json 'controllerManager.featureGates=[{{\"name\": \"hunter2\", \"enabled\": true}}]'"
    );
    let printed = rehearse(&user, &script, "--to 0.19.2 --values values.yaml", 1);
    assert_says(&printed, "FAIL rehearsal\n  The manager crashes: Pod/kueue-system/");
    assert_says(&printed, "unrecognized feature gate: masked:");
    assert_private(&user.file("run"));
    assert_hides("hunter2", &user.file("run/report.md"), &printed);
    assert_hides("hunter2", &user.file("run/rehearsal/logs"), "");
}
