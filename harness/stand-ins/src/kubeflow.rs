//! The stand-in for Kubeflow's Spark Operator: it runs, suspends and resumes applications. It has no
//! webhook and never retries.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, View, entries, is_suspended, name, namespace, reference_to, text},
    spark::{self, Conf},
};

/// Runs the operator, inside its pod.
pub async fn run_kubeflow_operator() -> Result<()> {
    let cluster = Cluster::connect()?;
    let pass = async |view: View| {
        for application in view.all("SparkApplication") {
            if let Err(error) = follow(&cluster, application).await {
                eprintln!("{}: {error:#}", name(application));
            }
        }
    };
    cluster.reconcile(&["SparkApplication", "Pod"], pass).await
}

pub(crate) fn state(application: &Value) -> &str {
    text(&application["status"]["applicationState"]["state"])
}

fn driver_name(application: &Value) -> String {
    format!("{}-driver", name(application))
}

async fn follow(cluster: &Cluster, application: &Value) -> Result<()> {
    let (home, driver_name) = (namespace(application), driver_name(application));
    let driver = cluster.get("Pod", home, &driver_name).await?;
    let phase = driver.as_ref().map(|it| text(&it["status"]["phase"]));
    let next = match (state(application), is_suspended(application), phase) {
        ("SUSPENDING", ..) => {
            cluster.delete("Pod", home, &driver_name, Default::default()).await?;
            "SUSPENDED"
        }
        ("SUCCEEDING", ..) => "COMPLETED",
        ("FAILING", ..) => "FAILED",
        ("" | "SUBMITTED" | "RUNNING", true, _) => "SUSPENDING",
        ("" | "SUSPENDED", false, None) => {
            let owned = |controller| json!({"metadata": {"ownerReferences": [reference_to(application, controller)]}});
            spark::launch(cluster, conf(application), owned(true), owned(false)).await?;
            "SUBMITTED"
        }
        ("" | "SUBMITTED", _, Some("Running")) => "RUNNING",
        ("SUBMITTED" | "RUNNING", _, Some("Succeeded")) => "SUCCEEDING",
        ("SUBMITTED" | "RUNNING", _, Some("Failed") | None) => "FAILING",
        _ => return Ok(()),
    };
    cluster.merge_status(application, json!({"applicationState": {"state": next}})).await
}

/// The settings that the real operator would give to `spark-submit`.
pub(crate) fn conf(application: &Value) -> Conf {
    let spec = &application["spec"];
    let mut conf = Conf::of(&spec["sparkConf"]);
    let mut pass = |key: String, value: &Value| match value {
        Value::Null => {}
        Value::String(text) => conf.set(key, text),
        other => conf.set(key, other.to_string()),
    };
    pass("spark.kubernetes.namespace".into(), &application["metadata"]["namespace"]);
    pass("spark.kubernetes.driver.pod.name".into(), &json!(driver_name(application)));
    pass("spark.kubernetes.container.image".into(), &spec["image"]);
    pass("spark.kubernetes.memoryOverheadFactor".into(), &spec["memoryOverheadFactor"]);
    let language = text(&spec["type"]).to_lowercase().replace("scala", "java");
    pass("spark.kubernetes.resource.type".into(), &json!(language));
    for role in ["driver", "executor"] {
        for field in ["instances", "cores", "memory", "memoryOverhead"] {
            pass(format!("spark.{role}.{field}"), &spec[role][field]);
        }
        pass(format!("spark.kubernetes.{role}.request.cores"), &spec[role]["coreRequest"]);
        // The real operator's webhook adds these to the pods.
        for (key, value) in entries(&spec[role]["nodeSelector"]) {
            pass(format!("spark.kubernetes.{role}.node.selector.{key}"), value);
        }
        let label = format!("spark.kubernetes.{role}.label.sparkoperator.k8s.io/app-name");
        pass(label, &json!(name(application)));
    }
    for (key, value) in entries(&spec["dynamicAllocation"]) {
        pass(format!("spark.dynamicAllocation.{key}"), value);
    }
    for (key, value) in entries(&spec["nodeSelector"]) {
        pass(format!("spark.kubernetes.node.selector.{key}"), value);
    }
    conf
}
