//! The stand-in queue manager.

use anyhow::Result;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cluster::{Cluster, View, items, text},
    generation::Generation,
    jobs, lease, queues, schema, webhook,
};

const SPARK_CRD: &str = "sparkapplications.sparkoperator.k8s.io";
const READ: [&str; 10] = [
    "Job",
    "Workload",
    "LocalQueue",
    "ClusterQueue",
    "Cohort",
    "ResourceFlavor",
    "AdmissionCheck",
    "WorkloadPriorityClass",
    "PriorityClass",
    "Namespace",
];

/// Runs the queue manager, inside its pod, until SIGTERM.
pub async fn manage_queues(generation: u8) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let cluster = Cluster { generation: Generation::numbered(generation)?, ..Cluster::connect()? };
    // Like Kueue, it reads its configuration only when it starts.
    let config =
        cluster.get("ConfigMap", &cluster.home, "kueue-manager-config").await?.unwrap_or_default();
    let config: Value =
        serde_saphyr::from_str(text(&config["data"]["controller_manager_config.yaml"]))?;
    let mut frameworks = items(&config["integrations"]["frameworks"]);
    let spark_crd = cluster.get("CustomResourceDefinition", "", SPARK_CRD).await?;
    let queues_spark =
        frameworks.any(|it| it == "sparkoperator.k8s.io/sparkapplication") && spark_crd.is_some();
    let kinds = Vec::from_iter(READ.into_iter().chain(queues_spark.then_some("SparkApplication")));
    let pass = async |mut view: View| {
        jobs::reconcile(&cluster, &view).await;
        queues::admit(&cluster, &config, &mut view).await;
        queues::report(&cluster, &view).await;
    };
    let lead = async {
        let seconds = lease::seconds(&config);
        lease::acquire(&cluster, seconds).await;
        eprintln!("the stand-in of generation {generation} leads");
        tokio::select! {
            lost = lease::hold(&cluster, seconds) => lost,
            never = cluster.reconcile(&kinds, pass) => never,
        }
    };
    tokio::select! {
        failure = webhook::serve(&cluster, queues_spark) => failure,
        failure = lead => failure,
        _ = terminate.recv() => lease::release(&cluster).await,
    }
}

/// The files of the chart that differ by generation, as paths and contents.
pub fn generated_chart_files(generation: u8) -> Result<Vec<(String, String)>> {
    let generation = Generation::numbered(generation)?;
    let version = generation.version();
    let config = format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n");
    let values = json!({
        "controllerManager": {"manager": {"image": {}}},
        "managerConfig": {"controllerManagerConfigYaml": config},
    });
    let mut files = vec![("values.yaml".into(), values.to_string())];
    for (kind, crd) in schema::definitions(generation)? {
        let with_annotations = r#""metadata": {
    {{- if .Values.enableCertManager }}
    "annotations": {"cert-manager.io/inject-ca-from": "{{ .Release.Namespace }}/serving-cert"},
    {{- end }}"#;
        let template = format!("{crd:#}").replacen(r#""metadata": {"#, with_annotations, 1);
        files.push((format!("templates/crd/{kind}.yaml"), template));
    }
    Ok(files)
}
