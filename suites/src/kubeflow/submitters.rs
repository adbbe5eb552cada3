//! The harness's quick `spark-submit` against Spark's own.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Needs, Scenario,
    rules::{Case, REAL_SUBMIT},
};
use queueproof_model::object::{Object, pick};
use serde_json::{Value, json};

use super::{admission::examples, queueing_spark};
use crate::releases::*;

/// Their values name one application or one submission, so only that they are set must agree.
const OWN_LABELS: [&str; 3] =
    ["sparkoperator.k8s.io/app-name", "sparkoperator.k8s.io/submission-id", "spark-app-selector"];
const QUICK: &str = "queueproof/quick-submit";

pub(super) fn scenario() -> Scenario {
    let about = "Spark's spark-submit makes the same driver pod as the harness's quick one";
    Scenario::new("spark-kubeflow-submitters", about, &[BRIDGE, KUBEFLOW, SPARK], async |lab| {
        let bench = queueing_spark(lab, BRIDGE).await?;
        bench.case("A5", "the pods are those that Spark itself makes", twins).await
    })
    .needs(Needs::RealSubjects)
    .requires(&[AdmissionRules, SparkArithmetic])
}

async fn twins(case: &Case<'_>) -> Result<()> {
    case.set_cpu_quota("40").await?;
    for (number, quick) in examples(&case.namespace).into_iter().enumerate() {
        let real = quick
            .clone()
            .with("metadata.name", format!("real-{number}"))
            .conf(REAL_SUBMIT.0, REAL_SUBMIT.1);
        let (quick, real) = (case.run(quick).await?, case.run(real).await?);
        let driver = |job: &Job, is_quick: Option<&str>| {
            job.role("driver").with("metadata.annotations", json!({QUICK: is_quick}))
        };
        let model = case.see(driver(&quick, Some("true"))).await?;
        let twin = case.see(driver(&real, None)).await?;
        // A pattern allows extra fields, so each must be like the other.
        for (job, other) in [(&real, &model), (&quick, &twin)] {
            for (path, pattern) in judged_fields(other) {
                case.expect([job.role("driver").with(path, pattern)]).await?;
            }
        }
    }
    Ok(())
}

/// What the checks, the operator and Kueue read of a driver.
fn judged_fields(pod: &Value) -> Vec<(&'static str, Value)> {
    let each =
        |list, fields: &[&str]| pod.list(list).iter().map(|it| pick(it, fields)).collect::<Value>();
    let is_read = |key: &str| {
        key == "spark-role"
            || OWN_LABELS.contains(&key)
            || key.contains(".k8s.io/")
            || key.contains(".x-k8s.io/")
    };
    let labels = pod.entries("metadata.labels").filter(|(key, _)| is_read(key));
    let labels = labels.map(|(key, value)| {
        (key, if OWN_LABELS.contains(&key.as_str()) { json!("*") } else { value.clone() })
    });
    let of_owner = ["apiVersion", "kind", "controller", "blockOwnerDeletion"];
    let mut fields = vec![
        ("metadata.labels", labels.collect()),
        ("metadata.ownerReferences", each("metadata.ownerReferences", &of_owner)),
        ("spec.containers", each("spec.containers", &["name", "image", "resources"])),
    ];
    let whole = [
        "spec.initContainers",
        "spec.overhead",
        "spec.resources",
        "spec.nodeSelector",
        "spec.tolerations",
        "spec.schedulingGates",
    ];
    fields.extend(whole.map(|path| (path, pod.at(path).clone())));
    fields
}
