//! Gives each queued Job a Workload, starts it once that is admitted, and finishes that after it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, View, is, name, namespace, set_condition, text},
    convert::convert,
    generation::{GROUP, Generation, NEW, OLD},
};

pub(crate) const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

pub(crate) async fn reconcile(cluster: &Cluster, view: &View) {
    for job in view.all("Job").filter(|job| !job["metadata"]["labels"][QUEUE_LABEL].is_null()) {
        if let Err(error) = follow(cluster, view, job).await {
            eprintln!("Job {}: {error:#}", name(job));
        }
    }
}

async fn follow(cluster: &Cluster, view: &View, job: &Value) -> Result<()> {
    let ended = is(job, "Complete") || is(job, "Failed");
    let is_owned =
        |it: &&Value| it["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"];
    match view.all("Workload").find(is_owned) {
        None if !ended => cluster.create(workload_for(cluster.generation, view, job)).await?,
        Some(workload) if ended && !is(workload, "Finished") => {
            let mut status = workload["status"].clone();
            set_condition(&mut status, "Finished", true, "the Job has ended");
            cluster.write_status(workload, status).await;
        }
        Some(workload) if is(workload, "Admitted") && job["spec"]["suspend"] == true => {
            let assigned = &workload["status"]["admission"]["podSetAssignments"][0]["flavors"];
            let flavors = assigned
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(_, it)| view.find("ResourceFlavor", "", it));
            let labels: Value = flavors
                .filter_map(|it| it["spec"]["nodeLabels"].as_object().cloned())
                .flatten()
                .collect();
            cluster.patch(job, json!({"spec": {"suspend": false, "template": {"spec": {"nodeSelector": labels}}}})).await?;
        }
        _ => {}
    }
    Ok(())
}

fn workload_for(generation: Generation, view: &View, job: &Value) -> Value {
    let (uid, labels, pod) =
        (&job["metadata"]["uid"], &job["metadata"]["labels"], &job["spec"]["template"]["spec"]);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": uid, "controller": true, "blockOwnerDeletion": true});
    let mut workload = json!({
        "apiVersion": format!("{GROUP}/{OLD}"),
        "kind": "Workload",
        "metadata": {
            "namespace": namespace(job),
            "name": format!("job-{}-{:.5}", name(job), text(uid)),
            "labels": {"kueue.x-k8s.io/job-uid": uid},
            "ownerReferences": [owner],
        },
        "spec": {
            "queueName": labels[QUEUE_LABEL],
            "priority": 0,
            "podSets": [{"count": job["spec"]["parallelism"], "template": {"metadata": {}, "spec": pod}}],
        },
    });
    let classes = [
        (
            "kueue.x-k8s.io/workloadpriorityclass",
            view.find("WorkloadPriorityClass", "", &labels["kueue.x-k8s.io/priority-class"]),
        ),
        (
            "scheduling.k8s.io/priorityclass",
            view.find("PriorityClass", "", &pod["priorityClassName"]),
        ),
    ];
    if let Some((source, class)) =
        classes.into_iter().find_map(|(source, class)| Some((source, class?)))
    {
        workload["spec"]["priority"] = class["value"].clone();
        workload["spec"]["priorityClassName"] = json!(name(class));
        workload["spec"]["priorityClassSource"] = json!(source);
    }
    if generation == Generation::Old {
        return workload;
    }
    let pod_set = &mut workload["spec"]["podSets"][0];
    pod_set["template"]["metadata"]["labels"] = json!({"batch.kubernetes.io/job-name": name(job)});
    pod_set["topologyRequest"] =
        json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    convert(workload, &format!("{GROUP}/{NEW}"))
}
