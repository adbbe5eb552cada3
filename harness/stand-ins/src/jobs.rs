//! Gives each queued job a Workload, starts it once that is admitted, and finishes that after it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    cluster::{
        Cluster, View, entries, is, is_owned_by, is_suspended, items, label, name, namespace,
        reference_to, set_condition, text,
    },
    convert::{PRIORITY_SOURCES, convert},
    generation::{GROUP, Generation, NEW, OLD},
    kubeflow, spark,
};

pub(crate) const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

pub(crate) async fn reconcile(cluster: &Cluster, view: &View) {
    let jobs = view.all("Job").chain(view.all("SparkApplication"));
    for job in jobs.filter(|job| !label(job, QUEUE_LABEL).is_empty()) {
        if let Err(error) = follow(cluster, view, job).await {
            eprintln!("{} {}: {error:#}", job["kind"], name(job));
        }
    }
}

async fn follow(cluster: &Cluster, view: &View, job: &Value) -> Result<()> {
    let state = kubeflow::state(job);
    let ended =
        is(job, "Complete") || is(job, "Failed") || ["COMPLETED", "FAILED"].contains(&state);
    let suspended = is_suspended(job);
    let may_resume = suspended && ["", "SUSPENDED"].contains(&state);
    match view.all("Workload").find(|it| is_owned_by(it, job)) {
        None if ended => {}
        None if !suspended => cluster.patch(job, json!({"spec": {"suspend": true}})).await?,
        // What began outside the queue must stop before it gets in line.
        None if state == "RUNNING" => {}
        None => drop(cluster.create(workload_for(cluster.generation, view, job)?).await?),
        Some(workload) if ended && !is(workload, "Finished") => {
            let mut status = workload["status"].clone();
            set_condition(&mut status, "Finished", true, "the job has ended");
            cluster.write_status(workload, status).await;
        }
        Some(workload) if is(workload, "Admitted") && may_resume => {
            let labels = node_labels(view, workload);
            let spec = match text(&job["kind"]) {
                "Job" => json!({"suspend": false, "template": {"spec": {"nodeSelector": labels}}}),
                _ => json!({"suspend": false, "nodeSelector": labels}),
            };
            cluster.patch(job, json!({"spec": spec})).await?;
        }
        _ => {}
    }
    Ok(())
}

/// The node labels of the flavors that a Workload has been given.
pub(crate) fn node_labels(view: &View, workload: &Value) -> Value {
    items(&workload["status"]["admission"]["podSetAssignments"])
        .flat_map(|assigned| entries(&assigned["flavors"]))
        .filter_map(|(_, it)| view.find("ResourceFlavor", "", it))
        .flat_map(|it| entries(&it["spec"]["nodeLabels"]))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

fn pod_sets(generation: Generation, job: &Value) -> Result<Value> {
    if job["kind"] == "Job" {
        let template = json!({"metadata": {}, "spec": job["spec"]["template"]["spec"]});
        return Ok(json!([{"count": job["spec"]["parallelism"], "template": template}]));
    }
    let set = |role: &str, count: &Value| {
        let fields = &job["spec"][role];
        let requests = match generation {
            Generation::New => kubeflow::conf(job).requests(role)?,
            _ => {
                let memory = format!("{}Mi", spark::mebibytes(text(&fields["memory"]))?);
                json!({"cpu": fields["coreRequest"].as_str().unwrap_or("0"), "memory": memory})
            }
        };
        anyhow::Ok(spark::pod_set(role, count.as_u64().unwrap_or(0), requests))
    };
    Ok(json!([set("driver", &json!(1))?, set("executor", &job["spec"]["executor"]["instances"])?]))
}

fn workload_for(generation: Generation, view: &View, job: &Value) -> Result<Value> {
    let (uid, labels, pod) =
        (&job["metadata"]["uid"], &job["metadata"]["labels"], &job["spec"]["template"]["spec"]);
    let mut workload = json!({
        "apiVersion": format!("{GROUP}/{OLD}"),
        "kind": "Workload",
        "metadata": {
            "namespace": namespace(job),
            "name": format!("{}-{}-{:.5}", text(&job["kind"]).to_lowercase(), name(job), text(uid)),
            "labels": {"kueue.x-k8s.io/job-uid": uid},
            "ownerReferences": [reference_to(job, true)],
        },
        "spec": {
            "queueName": labels[QUEUE_LABEL],
            "priority": 0,
            "podSets": pod_sets(generation, job)?,
        },
    });
    let names = [&labels["kueue.x-k8s.io/priority-class"], &pod["priorityClassName"]];
    let mut sources = PRIORITY_SOURCES.into_iter().zip(names);
    let class =
        sources.find_map(|((source, _, kind), it)| Some((source, view.find(kind, "", it)?)));
    if let Some((source, class)) = class {
        workload["spec"]["priority"] = class["value"].clone();
        workload["spec"]["priorityClassName"] = json!(name(class));
        workload["spec"]["priorityClassSource"] = json!(source);
    }
    if generation == Generation::Old {
        return Ok(workload);
    }
    if job["kind"] == "Job" {
        let pod_set = &mut workload["spec"]["podSets"][0];
        pod_set["template"]["metadata"]["labels"] =
            json!({"batch.kubernetes.io/job-name": name(job)});
        pod_set["topologyRequest"] =
            json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index"});
    }
    Ok(convert(workload, &format!("{GROUP}/{NEW}")))
}
