//! Every planted value begins with PW, and none is under a name that gives it away.

use queueproof_model::{masking::Masker, object::Object};
use rstest::rstest;
use serde_json::{Value, json};

fn masker() -> Masker {
    Masker::new([7; 32])
}

fn pod() -> Value {
    let container = json!({
        "name": "main",
        "resources": {"requests": {"cpu": "2"}},
        "command": ["PW1"],
        "env": [{"name": "A", "value": "PW2"}],
        "workingDir": "/PW3",
        "livenessProbe": {"httpGet": {"path": "/?a=PW4"}},
        "lifecycle": {"preStop": {"exec": {"command": ["PW5"]}}},
    });
    json!({
        "metadata": {"labels": {"a": "PW6", "spark-role": "driver"}, "annotations": {"name": "PW7"}},
        "spec": {
            "containers": [container],
            "nodeSelector": {"pool": "gpu"},
            "volumes": [{"name": "v", "csi": {"volumeAttributes": {"image": "PW8", "pin": 918273645546u64}}}],
            "novel": {"resources": "PW9"},
        },
    })
}

fn application() -> Value {
    json!({
        "apiVersion": "sparkoperator.k8s.io/v1beta2",
        "kind": "SparkApplication",
        "spec": {
            "mainApplicationFile": "s3a://me:PW1@bucket/a.jar",
            "deps": {"jars": ["https://host/a.jar?sig=PW2"]},
            "sparkConf": {"spark.executor.memory": "4g", "spark.driver.memory.key": "PW3", "spark.executorEnv.cores": "PW4"},
            "driver": {"cores": 2, "serviceAnnotations": {"a": "PW5"}, "template": pod()},
        },
        "status": {"applicationState": {"state": "FAILED", "errorMessage": "PW6"}},
    })
}

#[rstest]
#[case::deployment(json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": pod()}, "status": {"conditions": [{"message": "PW"}]}}))]
#[case::ray_job(json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "status": {"message": "PW"}, "spec": {
    "entrypoint": "PW", "runtimeEnvYAML": "PW", "metadata": {"owner": "PW"},
    "rayClusterSpec": {"headGroupSpec": {"rayStartParams": {"name": "PW"}, "template": pod()}},
}}))]
#[case::pytorch_job(json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": {"Master": {"template": pod()}}}}))]
#[case::train_job(json!({"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "spec": {"trainer": {"args": ["PW"]}, "initializer": {"name": "PW"}}}))]
#[case::app_wrapper(json!({"apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper", "spec": {"components": [
    {"template": {"kind": "Secret", "stringData": {"name": "PW"}, "data": {"size": "PW"}}},
]}}))]
#[case::job(json!({"kind": "Job", "spec": {"template": pod()}, "status": {"conditions": [{"message": "PW"}]}}))]
#[case::workload(json!({"kind": "Workload", "spec": {"podSets": [{"template": pod()}]}, "status": {
    "conditions": [{"type": "Finished", "reason": "Failed", "message": "spark-submit PW"}],
    "admissionChecks": [{"message": "PW", "podSetUpdates": [{"annotations": {"a": "PW"}}]}],
}}))]
#[case::ending(json!({"kind": "Workload", "status": {"conditions": [{"type": "Finished", "reason": "FailedToStart", "message": "PW"}]}}))]
#[case::check(json!({"kind": "Workload", "status": {"conditions": [{"type": "Evicted", "message": "AdmissionCheck in Retry state: a (PW)"}]}}))]
#[case::application(application())]
#[case::scheduled(json!({"apiVersion": "sparkoperator.k8s.io/v1beta2", "spec": {"template": application()["spec"]}}))]
#[case::apache(json!({"apiVersion": "spark.apache.org/v1", "spec": {"driverArgs": ["PW"], "driverSpec": {"podTemplateSpec": pod()}}}))]
#[case::queue(json!({"kind": "LocalQueue", "metadata": {"annotations": {"a": "PW", "b": "masked:PW"}, "labels": {"api-token": "PW"}}}))]
#[case::parameters(json!({"kind": "ProvisioningRequestConfig", "spec": {"parameters": {"a": "PW"}}}))]
#[case::url(json!({"kind": "ClusterQueue", "status": {"conditions": [{"message": "Get \"https://me:PW@host/PW?PW\": no"}]}}))]
#[case::refusal(json!({"kind": "Workload", "status": {"conditions": [{"message": "env: Invalid value: \"PW\": no"}]}}))]
#[case::settings(json!({"kind": "ConfigMap", "data": {"a": "PW", "controller_manager_config.yaml": "multiKueue: {origin: PW}"}}))]
fn no_planted_value_stays_and_each_change_shows(#[case] object: Value) {
    let masked = |text: &str| {
        let mut object = serde_json::from_str(text).unwrap();
        masker().object(&mut object);
        object.to_string()
    };
    let text = object.to_string();
    let once = masked(&text);
    assert!(!once.contains("PW") && !once.contains("918273645546"), "{once}");
    assert_eq!(masked(&once), once);
    for (at, _) in text.match_indices("PW") {
        assert_ne!(masked(&format!("{}X{}", &text[..at], &text[at..])), once, "{}", &text[at..]);
    }
}

#[test]
fn what_decides_quota_and_nodes_stays_readable() {
    let mut masked = application();
    masker().object(&mut masked);
    let pod = masked.at("spec.driver.template");
    assert_eq!(masked.at("spec.sparkConf")["spark.executor.memory"], "4g");
    assert_eq!(masked.at("spec.driver.cores"), 2);
    assert_eq!(pod.at("spec.containers")[0].at("resources.requests.cpu"), "2");
    assert_eq!(
        (pod.text("spec.nodeSelector.pool"), pod.label("spark-role")),
        ("gpu", Some("driver"))
    );
}

#[rstest]
#[case("tokenizer-team", true)]
#[case("secrets-store/enabled", true)]
#[case("example.com/api-token", false)]
fn a_label_that_a_selector_may_need_stays(#[case] key: &str, #[case] stays: bool) {
    let mut namespace = json!({"kind": "Namespace", "metadata": {"labels": {key: "yes"}}});
    masker().object(&mut namespace);
    assert_eq!(namespace.label(key) == Some("yes"), stays);
}

#[test]
fn a_manifest_for_seeding_has_no_mask_where_the_server_would_refuse_one() {
    let mut seeded = application();
    masker().manifest(&mut seeded);
    let pod = seeded.at("spec.driver.template");
    assert_eq!(pod["metadata"]["labels"], json!({"spark-role": "driver"}));
    assert!(
        !pod.has("spec.volumes") && !seeded.has("spec.deps") && !seeded.to_string().contains("PW")
    );
}

fn values() -> Value {
    json!({
        "controllerManager": {"replicas": 2, "manager": {"podAnnotations": {"a": "PW111"}}},
        "cache": {"pin": 918273645546u64},
        "image": {"tag": "PW222"},
        "tls": {"key": "PW333\nPW\"444"},
        "managerConfig": {"controllerManagerConfigYaml": "{fairSharing: {enable: true}, metrics: {a: PW555}}"},
    })
}

#[rstest]
fn a_releases_values_are_masked_but_for_what_bears_on_admission(
    #[values("", "/hw-kueue/kueue")] place: &str,
) {
    let mut all =
        if place.is_empty() { values() } else { json!({"hw-kueue": {"kueue": values()}}) };
    masker().values(&mut all);
    assert!(!all.to_string().contains("PW") && !all.to_string().contains("918273645546"), "{all}");
    let own = all.pointer(place).unwrap();
    assert_eq!(own.at("controllerManager.replicas"), 2);
    assert_eq!(own.at("managerConfig.controllerManagerConfigYaml.fairSharing.enable"), true);
}

#[rstest]
#[case("cannot use PW111 or PW555 here", "cannot use ")]
#[case("bad number 9.18273645546e+11", "bad number ")]
#[case(r#"{"config":"PW333\nPW\"444"}"#, "config")]
#[case(r#"spec.a: Invalid value: {"b":"c: PW"}: must be set"#, ": must be set")]
#[case(
    r#"Invalid value: "a\": PW": too long, and Invalid value: "v1alpha1": gone"#,
    r#""v1alpha1": gone"#
)]
#[case("dial postgres://app:PW@db:5432/x failed", "postgres://db:5432/masked:")]
#[case("jdbc:sqlserver://db:1433;user=a;password=PW failed", "sqlserver://db:1433/masked:")]
#[case("dial redis://PW/PW@db failed", " failed")]
fn what_a_tool_or_the_server_quotes_is_masked(#[case] text: &str, #[case] kept: &str) {
    let mut masker = masker();
    masker.learn_values(&values());
    let masked = masker.text(text);
    assert!(
        !masked.contains("PW") && !masked.contains("18273645546") && masked.contains(kept),
        "{masked}"
    );
    assert_eq!(masker.text(&masked), masked);
}
