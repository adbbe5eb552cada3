//! `rehearse` with a user's own jobs of every kind, and under managers that queue only some kinds.

use rstest::rstest;
use serde_json::{Value, json};

use crate::user::{Kept, User, assert_hides, assert_says};

const REHEARSE: &str = "queueproof rehearse --out run";

fn user_with_inputs(user: User) -> User {
    user.write("queue.yaml", include_str!("inputs/queue.yaml"));
    user.write("built-in.yaml", include_str!("inputs/built-in-jobs.yaml"));
    user.write("operators.yaml", include_str!("inputs/operators-jobs.yaml"));
    user
}

fn config_with(frameworks: &str) -> String {
    format!(
        "{{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, integrations: {{frameworks: [{frameworks}]}}, \
         health: {{healthProbeBindAddress: ':8081'}}, leaderElection: {{leaderElect: true}}}}"
    )
}

fn report(user: &User) -> Value {
    user.read_json("run/report.json")["scenarios"][0].take()
}

/// Each job that was tried, with its fate and its charge. They must not have changed.
#[track_caller]
fn fates(user: &User) -> Value {
    let report = report(user);
    let trials = report["trials"].as_array().unwrap().iter().filter(|it| it["of"] == "job");
    let fate = |trial: &Value| {
        let [before, after] =
            ["before", "after"].map(|it| json!([trial[it]["fate"], trial[it]["charge"]]));
        assert_eq!(before, after, "{trial}");
        (trial["object"].as_str().unwrap().to_owned(), after)
    };
    trials.map(fate).collect()
}

fn built_in_fates() -> Value {
    json!({
        "CronJob/studio/dailies": ["starts", "1 cpu"],
        "Deployment/studio/viewer": ["starts", "1 cpu"],
        "Job/studio/feature": ["does-not-fit", "20 cpu"],
        "Pod/studio/preview": ["starts", "1 cpu"],
        "PodGroup/studio/tiles": ["starts", "2 cpu"],
        "StatefulSet/studio/cache": ["starts", "2 cpu"],
    })
}

#[test]
#[ignore = "needs Kueue, JobSet, KubeRay and the training operator"]
fn a_job_of_each_kind_is_tried_or_named_on_real_kueue() {
    let user = user_with_inputs(User::new());
    let flags = "queue.yaml built-in.yaml operators.yaml --from 0.18.1 --to 0.20.3";
    let printed = user.run_shell(&format!("{REHEARSE} {flags}"), 0);
    assert_hides("hunter2", &user.file("run"), &printed);
    let mut wanted = built_in_fates();
    wanted["JobSet/studio/simulate"] = json!(["starts", "2 cpu"]);
    wanted["PyTorchJob/studio/upscale"] = json!(["starts", "4 cpu"]);
    wanted["RayCluster/studio/notebook"] = json!(["starts", "3 cpu"]);
    wanted["RayJob/studio/denoise"] = json!(["starts", "3 cpu"]);
    assert_eq!(fates(&user), wanted, "{printed}");
    assert_says(&printed, "not tried: Shot/studio/opening (it names a queue");
    assert_says(&printed, "not tried: MPIJob/studio/fluids (the release table has no operator");
}

/// The cluster that a rehearsal has kept plays the user's. Its reader may not read the operators' kinds.
const LIVE: &str = r#"
echo true >nothing.sh
queueproof rehearse queue.yaml --from 0.18.1 --script nothing.sh --keep --out first >kept 2>&1
cp "$(sed -n 's/.*KUBECONFIG=//p' kept)" admin
export KUBECONFIG=admin
kubectl create -f built-in.yaml -f <(grep -v 'ray.io\|kubeflow.org' examples/read-only-role.yaml)
kubectl create serviceaccount reader
kubectl create clusterrolebinding reader --clusterrole queueproof-reader --serviceaccount default:reader
cp admin reader
kubectl --kubeconfig reader config set-credentials reader --token "$(kubectl create token reader)"
kubectl --kubeconfig reader config set-context --current --user reader
kubectl wait -n studio deployment/viewer statefulset/cache --for jsonpath=.status.readyReplicas=2 --timeout 2m
kubectl wait -n studio pod --all --for condition=Ready --timeout 2m
"#;

#[test]
#[ignore = "needs Kueue"]
fn the_jobs_of_a_snapshot_are_tried_without_their_parts_on_real_kueue() {
    let kept = Kept(user_with_inputs(User::with(&["kubectl"])));
    let first = &kept.0;
    first.run_shell(LIVE, 0);
    let printed = first.run_shell("queueproof snapshot --kubeconfig reader --out live.json", 0);
    assert_says(&printed, "may not be listed: jobs of kind TrainJob, RayJob");
    let printed = first.run_shell("queueproof watch --kubeconfig reader --duration 1", 0);
    assert_says(&printed, "Not watched, as they may not be read: TrainJob, RayJob");
    let user = &User::new();
    user.write("live.json", first.read("live.json"));
    drop(kept);

    let printed = user.run_shell(&format!("{REHEARSE} live.json --from 0.18.1 --to 0.20.3"), 0);
    let mut wanted = built_in_fates();
    wanted.as_object_mut().unwrap().remove("Job/studio/feature");
    assert_eq!(fates(user), wanted, "{printed}");
    assert_says(&printed, "not tried: Job/studio/feature (the input does not hold its spec");
    assert_says(&printed, "the snapshot did not read them: jobs of kind TrainJob, RayJob");
    assert_says(&report(user)["left_out"].to_string(), "Pod/studio/cache-1");
}

#[rstest]
#[case::only_pods("pod", "", 0, "The probe jobs were plain pods")]
#[case::neither("ray.io/raycluster", "", 3, "queues neither batch Jobs nor plain pods")]
#[case::neither_and_a_job(
    "deployment",
    "built-in.yaml",
    0,
    "Deployment/studio/viewer stood for the new job"
)]
#[ignore = "needs Kueue"]
fn a_manager_is_probed_only_with_what_it_queues_on_real_kueue(
    #[case] frameworks: &str,
    #[case] jobs: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = user_with_inputs(User::new());
    user.write("config.yaml", config_with(frameworks));
    let flags = format!("queue.yaml {jobs} --from 0.18.1 --to 0.20.3 --config config.yaml");
    assert_says(&user.run_shell(&format!("{REHEARSE} {flags}"), code), words);
}

#[rstest]
#[case::tried(
    "--to 0.18.1",
    "StatefulSet/studio/cache: before the change it starts, charged 2 cpu, and now it starts outside quota"
)]
#[case::not_tried("", "(jobs are tried only with --to or --apply)")]
#[ignore = "needs Kueue, JobSet, KubeRay and the training operator"]
fn a_script_that_drops_a_framework_in_use_fails_on_real_kueue(
    #[case] to: &str,
    #[case] words: &str,
) {
    let user = user_with_inputs(User::new());
    let frameworks = "batch/job, pod, deployment, ray.io/rayjob, ray.io/raycluster";
    user.write("config.yaml", config_with(frameworks));
    user.write("own.sh", r#"set -e
        helm upgrade kueue "$QUEUEPROOF_FROM_CHART" -n kueue-system --set-file managerConfig.controllerManagerConfigYaml=config.yaml
        kubectl rollout restart deployment kueue-controller-manager -n kueue-system"#);
    let flags =
        format!("queue.yaml built-in.yaml operators.yaml --from 0.18.1 {to} --script own.sh");
    let printed = user.run_shell(&format!("{REHEARSE} {flags}"), 1);
    for (framework, job) in [
        ("kubeflow.org/mpijob", "MPIJob/studio/fluids"),
        ("statefulset", "StatefulSet/studio/cache"),
    ] {
        assert_says(&printed, &format!("has lost {framework}, so Kueue no longer queues {job}\n"));
    }
    assert_says(&printed, words);
}

#[test]
#[ignore = "needs Kueue"]
fn a_script_that_deletes_the_workloads_of_running_pods_fails_on_real_kueue() {
    let user = user_with_inputs(User::new());
    user.write("own.sh", "set -e
        kubectl create -f built-in.yaml
        kubectl wait -n studio deployment/viewer statefulset/cache --for jsonpath=.status.readyReplicas=2 --timeout 2m
        kubectl wait -n studio pod --all --for condition=Ready --timeout 2m
        kubectl delete workloads --all -n studio --wait=false");
    user.run_shell(&format!("{REHEARSE} queue.yaml --from 0.18.1 --script own.sh"), 1);
    let report = report(&user);
    let findings = report["findings"].as_array().unwrap().iter();
    let deleted = findings
        .filter(|it| it["severity"] == "violation" && it["cause"]["code"] == "workload-deleted");
    let deleted = Value::from_iter(deleted.map(|it| it["object"].clone())).to_string();
    for workload in ["pod-preview-", "tiles", "pod-viewer-", "statefulset-cache-"] {
        assert_says(&deleted, &format!("Workload/studio/{workload}"));
    }
}
