//! `rehearse`. It never uses stand-ins, so all but the refusals of its arguments need Kueue.

use queueproof_model::object::{Object, put};
use rstest::rstest;
use serde_json::{Value, json};

use crate::user::{Kept, User, assert_hides, assert_says, from_repository};

#[rstest]
#[case("--from 0.12.2", 2, "--to")]
#[case("--from 9 --to 0.18.1", 2, "the release table has no \"9\"")]
#[case("--from 0.18.1 --to 0.12.2", 2, "0.12.2 is older than 0.18.1")]
#[case("--from 0.12.2 --to kubeflow-2.5.1", 2, "is not a release of Kueue")]
#[case("--from 0.18.1 --to 0.19.2 --platform 5.1", 2, "platform 5.1 bundles Kueue 0.12.2")]
#[case("--from 0.12.2 --script absent", 2, "the script absent is not a file")]
#[case("--from 0.12.2 --to 0.18.1 --values list", 2, "--values: the file is not a map")]
#[case("--from 0.12.2 --to 0.18.1 --config list", 2, "must be a Configuration")]
#[case("--from 0.12.2 --script list --allow-host https://a.example", 2, "it must be one host")]
#[case(
    "--from 0.12.2 --script list --provider existing --kubeconfig list --context a",
    2,
    "only in a sandbox"
)]
#[case("--from 0.12.2 --to 0.18.1 --stand-ins", 2, "unexpected argument")]
#[case("--from 0.12.2 --to 0.18.1", 3, "INCONCLUSIVE rehearsal")]
fn what_cannot_be_rehearsed_is_no_pass(
    #[case] flags: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = User::with_file("queues.yaml", from_repository("examples/queues.yaml"));
    user.write("list", "[]");
    assert_says(&user.run(&format!("rehearse queues.yaml --offline {flags}"), code), words);
}

#[test]
#[ignore = "needs Kueue"]
fn the_readmes_walk_through_works_on_real_kueue() {
    let readme = from_repository("README.md");
    let section = readme.split("\n## ").find(|it| it.starts_with("Rehearse")).unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|it| it.split("```").next().unwrap());
    let Kept(user) = &Kept(User::new());
    let printed = user.run_shell(&String::from_iter(blocks), 0);
    assert_says(&printed, "PASS watch");
    assert_says(&printed, "PASS: 7 objects compared");
    assert_says(&printed, "Cohort/research  spec.parent -> spec.parentName");
}

const REHEARSE: &str = "queueproof rehearse examples/queues.yaml --out run";

#[rstest]
#[case::forgets_the_parent(
    "s/.spec.parentName = .spec.parent | //",
    "ClusterQueue/vision: admitted 6 cpu before and nothing now"
)]
#[case::prunes_and_does_not_rewrite(
    "s/kubectl patch --filename/:/",
    "pruned from its CRD's status.storedVersions before the rewrite"
)]
#[case::drains_a_queue(r#"s/^saved=.*/&; for it in HoldAndDrain None; do kubectl patch clusterqueue vision --type merge -p "spec: {stopPolicy: $it}"; test $it = None || kubectl wait pod --all -n vision --for delete; done/"#, "lost its quota before its work had ended")]
#[case::upgrades_nothing("3,$d", "FAIL rehearsal\n  The upgrade did not happen")]
#[ignore = "needs Kueue and jq"]
fn a_script_that_succeeds_with_one_mistake_fails_on_real_kueue(
    #[case] edit: &str,
    #[case] words: &str,
) {
    let flags = "--from 0.12.2 --to 0.18.1 --split-crds --script own.sh";
    let lines = format!("sed '{edit}' examples/upgrade.sh >own.sh; {REHEARSE} {flags}");
    let printed = User::new().run_shell(&lines, 1);
    assert_says(&printed, words);
    assert!(!printed.contains("the script ended"), "{printed}");
}

#[rstest]
#[case("exit 7", "the script ended with exit status: 7")]
#[case("kubectl get pods --watch", "the script did not end in 5 s")]
#[ignore = "needs Kueue"]
fn a_script_that_fails_is_no_pass_on_real_kueue(#[case] last: &str, #[case] words: &str) {
    let user = User::with_file("own.sh", format!("helm list --namespace hopsworks\n{last}"));
    let flags = "--from 0.12.2 --platform 5.1 --script own.sh --timeout 5";
    assert_says(&user.run_shell(&format!("{REHEARSE} {flags}"), 1), words);
    assert_says(&user.read("run/rehearsal/logs/script.log"), "deployed");
}

#[test]
#[ignore = "needs Kueue"]
fn an_image_under_a_mirrors_name_is_the_stored_release_on_real_kueue() {
    let user = User::new();
    let queue = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: main}}";
    user.write("queue.yaml", queue);
    user.write("own.sh", r#"helm upgrade kueue "$QUEUEPROOF_CHARTS/0.19.2/kueue" -n kueue-system --set-json 'controllerManager.featureGates=[{"name": "DisableWaitForPodsReady", "enabled": true}]' \
        --set controllerManager.manager.image.repository=mirror.test/k8s/kueue,controllerManager.manager.image.tag=v0.19.2"#);
    let printed = user.run_shell("queueproof rehearse queue.yaml --from 0.18.1 --script own.sh", 0);
    assert_says(&printed, "ran Kueue 0.19.2");
    assert_says(&printed, "no probe job was added");
}

#[test]
#[ignore = "needs Kueue"]
fn an_object_that_the_release_refuses_is_named_on_real_kueue() {
    let lines = "sed /cohort:.company/d examples/queues.yaml | queueproof rehearse - --from 0.12.2 --to 0.18.1";
    let printed = User::new().run_shell(lines, 2);
    assert_says(&printed, "Kueue 0.12.2 refuses:\n  ClusterQueue/reports: ");
    assert_says(&printed, "borrowingLimit must be nil when cohort is empty");
}

fn application(name: &str, changes: Value) -> Value {
    let pod = json!({"cores": 1, "coreRequest": "1", "memory": "512m", "env": [{"name": "DB", "value": "hunter2"}]});
    let mut spec = json!({
        "type": "Scala", "mode": "cluster", "sparkVersion": "4.1.1", "image": "spark:4.1.1",
        "mainClass": "Job", "mainApplicationFile": "local:///job.jar",
        "sparkConf": {"spark.jdbc.url": "jdbc://me:hunter2@db"},
        "driver": pod, "executor": pod,
    });
    spec["executor"]["instances"] = json!(1);
    for (path, value) in changes.as_object().unwrap() {
        put(&mut spec, path, value.clone());
    }
    let metadata = json!({"namespace": "reports", "name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}});
    json!({"apiVersion": "sparkoperator.k8s.io/v1beta2", "kind": "SparkApplication", "metadata": metadata, "spec": spec})
}

#[test]
#[ignore = "needs Kueue and Kubeflow's operator"]
fn each_spark_application_is_told_its_fate_on_real_kueue() {
    let user = User::new();
    let mut nightly = application("nightly", json!({}));
    nightly["kind"] = json!("ScheduledSparkApplication");
    nightly["spec"] = json!({"schedule": "@daily", "template": nightly["spec"]});
    let applications = json!([
        nightly,
        application("large", json!({"executor.instances": 8})),
        application("mebibytes", json!({"driver.memory": "512Mi"})),
        application("four-parts", json!({"sparkVersion": "4.1.1.0"})),
        application("elastic", json!({"dynamicAllocation": {"enabled": true, "maxExecutors": 2}})),
    ]);
    user.write("spark.json", applications.to_string());
    let values =
        "hw-kueue: {kueue: {controllerManager: {replicas: 1, nodeSelector: {pool: system}}}}";
    user.write("values.yaml", values);
    user.write("config.yaml", "{apiVersion: config.kueue.x-k8s.io/v1beta1, kind: Configuration, health: {healthProbeBindAddress: ':8081'}, leaderElection: {leaderElect: true}, integrations: {frameworks: [batch/job]}, fairSharing: {enable: true}}");
    let flags = "spark.json --from 0.12.2 --to 0.20.3 --platform 5.1 --values values.yaml --config config.yaml";
    let printed = user.run_shell(&format!("{REHEARSE} {flags}"), 1);
    assert_hides("hunter2", &user.file("run"), &printed);
    assert_says(
        &printed,
        "Left out, as they need your own cluster: controllerManager.nodeSelector",
    );

    let report = user.read_json("run/report.json");
    let trials = report["scenarios"][0].list("trials").iter().filter(|it| it["of"] == "spark");
    let fates = trials.map(|it| json!([it["object"], it["before"]["fate"], it["after"]["fate"]]));
    assert_eq!(
        Value::from_iter(fates),
        json!([
            ["ScheduledSparkApplication/reports/nightly", "starts", "starts"],
            ["SparkApplication/reports/elastic", "starts", "refused"],
            ["SparkApplication/reports/four-parts", "starts", "hangs"],
            ["SparkApplication/reports/large", "starts", "does-not-fit"],
            ["SparkApplication/reports/mebibytes", "fails", "fails"],
        ]),
        "{printed}"
    );
    assert_says(
        &printed,
        "violation spark-restart-when-queued [work-undisturbed] ScheduledSparkApplication/reports/nightly",
    );
    assert_says(&printed, "nightly: its pods ask for 2 cpu and 1792Mi memory; it WILL RESTART");
}
