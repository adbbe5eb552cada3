//! Queues to start from, on any release.

use anyhow::Result;
pub(crate) use queueproof_lab::steps::nodes::{RACK, ZONE};
use queueproof_lab::{Job, Lab};
use serde_json::{Value, json};

pub(crate) const REGION: &str = "cloud.provider.com/region";
/// The name of the platform's default ClusterQueue, and of each project's LocalQueue for it.
pub(crate) const OTHER: &str = "other";
pub(crate) const PROJECTS: [&str; 6] =
    ["analytics", "billing", "search", "vision", "speech", "sandbox"];

/// A resource group with this much CPU in each flavor, and memory to spare.
pub(crate) fn quota(flavors: &[(&str, &str)]) -> Value {
    let flavor = |(name, cpu): &(&str, &str)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}]});
    json!([{"coveredResources": ["cpu", "memory"], "flavors": flavors.iter().map(flavor).collect::<Value>()}])
}

pub(crate) async fn add_flavor(lab: &Lab, name: &str, spec: Value) -> Result<()> {
    lab.create(&format!("ResourceFlavor/{name}"), json!({"spec": spec})).await
}

/// A ClusterQueue for every namespace, with this much CPU in each flavor, and a LocalQueue of the
/// same name in one.
pub(crate) async fn add_queue(
    lab: &Lab,
    home: &str,
    name: &str,
    cpu: &[(&str, &str)],
) -> Result<()> {
    add_queue_with(lab, home, name, json!({"resourceGroups": quota(cpu)})).await
}

pub(crate) async fn add_queue_with(
    lab: &Lab,
    home: &str,
    name: &str,
    mut spec: Value,
) -> Result<()> {
    spec["namespaceSelector"] = json!({});
    lab.create(&format!("ClusterQueue/{name}"), json!({"spec": spec})).await?;
    lab.create(&format!("LocalQueue/{home}/{name}"), json!({"spec": {"clusterQueue": name}})).await
}

/// What the platform would make, for a cluster that has none: all the quota is the Cohort's.
pub(crate) async fn add_defaults(lab: &Lab) -> Result<()> {
    lab.step("make the default queues").await?;
    add_flavor(lab, "default-flavor", json!({"nodeLabels": {REGION: "europe"}})).await?;
    let spec = json!({"resourceGroups": quota(&[("default-flavor", "8")])});
    lab.create("Cohort/cluster", json!({"spec": spec})).await?;
    let spec = json!({"cohortName": "cluster", "namespaceSelector": {}, "resourceGroups": quota(&[("default-flavor", "0")])});
    lab.create("ClusterQueue/other", json!({"spec": spec})).await
}

pub(crate) async fn add_project(lab: &Lab, name: &str) -> Result<()> {
    lab.create(&format!("Namespace/{name}"), json!({})).await?;
    lab.create(&format!("LocalQueue/{name}/{OTHER}"), json!({"spec": {"clusterQueue": OTHER}}))
        .await
}

/// One project with one running Job, for a story whose every finding is to be listed.
pub(crate) async fn one_busy_project(lab: &Lab) -> Result<Job> {
    lab.step("start a project and its job").await?;
    add_project(lab, "analytics").await?;
    lab.start_running(job("etl")).await
}

/// A Job of that project, of 1 CPU.
pub(crate) fn job(name: &str) -> Job {
    Job::new("analytics", name, OTHER, "1")
}

/// Marks an admission check as active, as its controller would.
pub(crate) async fn activate_check(lab: &Lab, name: &str) -> Result<()> {
    let active = json!({"type": "Active", "status": "True", "reason": "Seeded", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    lab.edit(&format!("AdmissionCheck/{name}"), json!({"status": {"conditions": [active]}})).await
}

/// A queue of that project whose work must pass the admission check `budget`.
pub(crate) async fn add_checked_queue(lab: &Lab) -> Result<()> {
    lab.create("AdmissionCheck/budget", json!({"spec": {"controllerName": "example.com/budget"}}))
        .await?;
    activate_check(lab, "budget").await?;
    let spec =
        json!({"admissionChecks": ["budget"], "resourceGroups": quota(&[("default-flavor", "4")])});
    add_queue_with(lab, "analytics", "invoicing", spec).await
}

/// A Workload with no job, in a queue that does not exist.
pub(crate) fn bare_workload(topology_request: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "work", "image": "work"}]});
    json!({"spec": {"queueName": "absent", "podSets": [{"template": {"spec": pod}, "topologyRequest": topology_request}]}})
}
