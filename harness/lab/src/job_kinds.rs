//! The work of a batch Job, as a job of each other kind.

use queueproof_model::{
    jobs::{self, JobKind, POD_GROUP, pods},
    object::{Object, put},
};
use serde_json::{Value, json};

use crate::job::Job;

/// The label by which a Deployment or a StatefulSet selects its pods.
const APP_LABEL: &str = "app.kubernetes.io/instance";
/// The mode in which KubeRay runs a RayJob's driver from a batch Job.
const BY_SUBMITTER: &str = "K8sJobMode";

impl Job {
    /// The same work as a job of another kind: a batch Job's name, labels, pod template and number
    /// of pods. A Pod is always one pod. There is none for Spark's kinds, for a RayService, which
    /// needs a real Ray, and for the kinds whose operator is no subject.
    pub fn as_kind(&self, kind: &JobKind) -> Option<Self> {
        let (template, count) = (self.0.at("spec.template"), jobs::pod_count(&self.0));
        let mut job = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": self.0["metadata"]});
        job["spec"] = match kind.title {
            "Job" => self.0["spec"].clone(),
            "CronJob" => {
                // The controller makes up for the last run that it has missed, and does so at once.
                job["status"] = json!({"lastScheduleTime": "2020-01-01T00:00:00Z"});
                let made = json!({"metadata": {"labels": job["metadata"]["labels"].take()}, "spec": self.0["spec"]});
                json!({"schedule": "@yearly", "concurrencyPolicy": "Forbid", "jobTemplate": made})
            }
            "Pod" | "PodGroup" => {
                json_patch::merge(&mut job["metadata"], &metadata_of(template));
                if *kind == POD_GROUP {
                    job["metadata"]["annotations"][pods::GROUP_SIZE] = json!(count.to_string());
                }
                template["spec"].clone()
            }
            "Deployment" => serving_workload(self.0.name(), template, count),
            "StatefulSet" => {
                let mut spec = serving_workload(self.0.name(), template, count);
                spec["podManagementPolicy"] = json!("Parallel");
                spec
            }
            "JobSet" => {
                let spec = json!({"backoffLimit": 0, "parallelism": 1, "completions": 1, "template": template});
                json!({"replicatedJobs": [{"name": "work", "replicas": count, "template": {"spec": spec}}]})
            }
            "RayCluster" => ray_cluster(template, count),
            "RayJob" => ray_job(template, count),
            "PyTorchJob" => training("pytorch", "pytorch", Some("Master"), template, count),
            "TFJob" => training("tf", "tensorflow", Some("Chief"), template, count),
            "XGBoostJob" => training("xgb", "xgboost", Some("Master"), template, count),
            "PaddleJob" => training("paddle", "paddle", Some("Master"), template, count),
            "JAXJob" => training("jax", "jax", None, template, count),
            _ => return None,
        };
        Some(Self(job))
    }

    /// What is created to submit it. A pod group is nothing but its pods.
    pub fn objects(&self) -> Vec<Value> {
        if !POD_GROUP.is_kind_of(&self.0) {
            return vec![self.0.clone()];
        }
        let member = |index| {
            let mut pod = self.0.clone();
            pod["kind"] = json!("Pod");
            pod["metadata"]["name"] = json!(format!("{}-{index}", self.0.name()));
            pod["metadata"]["labels"][pods::GROUP_NAME] = json!(self.0.name());
            pod
        };
        (0..self.pod_count()).map(member).collect()
    }

    /// How many of its pods run once it has started.
    pub fn pod_count(&self) -> usize {
        let has_submitter = jobs::RAY_JOB.is_kind_of(&self.0)
            && matches!(self.0.text("spec.submissionMode"), "" | BY_SUBMITTER);
        jobs::pod_count(&self.0) + usize::from(has_submitter)
    }
}

fn metadata_of(template: &Value) -> Value {
    template.get("metadata").cloned().unwrap_or(json!({}))
}

fn serving_workload(name: &str, template: &Value, count: usize) -> Value {
    let mut template = template.clone();
    template["metadata"]["labels"][APP_LABEL] = json!(name);
    put(&mut template, "spec.restartPolicy", json!("Always"));
    json!({"replicas": count, "selector": {"matchLabels": {APP_LABEL: name}}, "template": template})
}

fn ray_cluster(template: &Value, count: usize) -> Value {
    let mut spec = json!({"headGroupSpec": {"rayStartParams": {}, "template": template}});
    if let workers @ 1.. = count.saturating_sub(1) {
        spec["workerGroupSpecs"] = json!([{
            "groupName": "workers",
            "replicas": workers,
            "minReplicas": workers,
            "maxReplicas": workers,
            "rayStartParams": {},
            "template": template,
        }]);
    }
    spec
}

/// Of several pods, one is the submitter.
fn ray_job(template: &Value, count: usize) -> Value {
    let mut spec = json!({
        "entrypoint": "true",
        "shutdownAfterJobFinishes": true,
        "submissionMode": if count > 1 { BY_SUBMITTER } else { "HTTPMode" },
        "rayClusterSpec": ray_cluster(template, count.saturating_sub(1)),
    });
    if count > 1 {
        spec["submitterPodTemplate"] = template.clone();
        spec["submitterConfig"] = json!({"backoffLimit": 0});
    }
    spec
}

/// The operator knows each framework's container by its name.
fn training(
    prefix: &str,
    container: &str,
    leader: Option<&str>,
    template: &Value,
    count: usize,
) -> Value {
    let mut template = template.clone();
    template["spec"]["containers"][0]["name"] = json!(container);
    let workers = count.saturating_sub(leader.iter().count());
    let roles = leader.map(|it| (it, 1)).into_iter().chain([("Worker", workers)]);
    let role = |(name, replicas)| {
        (name, json!({"replicas": replicas, "restartPolicy": "Never", "template": template}))
    };
    json!({format!("{prefix}ReplicaSpecs"): Value::from_iter(roles.filter(|it| it.1 > 0).map(role))})
}

#[cfg(test)]
mod tests {
    use queueproof_model::jobs::{Controller, JOB_KINDS, POD, RAY_SERVICE};

    use super::*;

    #[test]
    fn each_kind_that_can_run_keeps_the_queue_and_the_number_of_pods() {
        for (kind, count) in JOB_KINDS.into_iter().flat_map(|it| [(it, 1), (it, 3)]) {
            let job = Job::new("team", "work", "main", "1").pods(count).as_kind(kind);
            let can_run = kind.controller != Controller::Unavailable
                && !kind.is_spark
                && *kind != RAY_SERVICE;
            assert_eq!(job.is_some(), can_run, "{}", kind.title);
            let Some(job) = job else { continue };
            assert_eq!(JobKind::of(&job.0), Some(kind));
            assert!(job.objects().iter().all(jobs::is_handed_to_kueue), "{}", kind.title);
            let wanted = if *kind == POD { 1 } else { count as usize };
            assert_eq!(job.pod_count(), wanted, "{}", kind.title);
        }
    }
}
