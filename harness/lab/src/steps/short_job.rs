//! The short form of a job, for a scenario to which most of a manifest does not matter.

use queueproof_model::object::{Object, PRIORITY_LABEL, QUEUE_LABEL};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json};

use super::name::JOB_KINDS;
use crate::Job;

/// A job's manifest, which has `metadata`, or its short form.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "Job")]
#[expect(dead_code, reason = "it only describes what `read` takes")]
pub(super) enum Either {
    Short(ShortJob),
    Manifest { kind: String, metadata: Map<String, Value> },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ShortJob {
    name: String,
    /// Job, CronJob, Pod, PodGroup, Deployment or StatefulSet. The default is Job.
    kind: Option<String>,
    /// A LocalQueue.
    queue: Option<String>,
    /// A WorkloadPriorityClass.
    priority: Option<String>,
    /// How many pods run at once. The default is 1.
    pods: Option<u32>,
    /// What each pod requests.
    #[serde(default)]
    requests: Map<String, Value>,
    /// A patch to the manifest of the batch Job, from which a job of any other kind is then made.
    #[serde(default)]
    patch: Map<String, Value>,
}

pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Job, D::Error> {
    let fields = Map::deserialize(from)?;
    if fields.contains_key("metadata") {
        return Ok(Job(fields.into()));
    }
    let short = ShortJob::deserialize(fields).map_err(Error::custom)?;
    let mut job = Job::new("", &short.name, "", "").with("metadata.namespace", ());
    job.container()["resources"]["requests"] = short.requests.into();
    job = short.pods.into_iter().fold(job, Job::pods);
    let labels = json!({QUEUE_LABEL: short.queue, PRIORITY_LABEL: short.priority});
    json_patch::merge(&mut job.0["metadata"]["labels"], &labels);
    json_patch::merge(&mut job.0, &short.patch.into());
    // A job of another kind is made by writing into these.
    let own = ["metadata", "metadata.annotations", "metadata.labels"];
    let of_pods = ["spec.template", "spec.template.metadata", "spec.template.metadata.labels"];
    for path in own.into_iter().chain(of_pods) {
        if job.0.has(path) && !job.0.at(path).is_object() {
            return Err(Error::custom(format!("`{path}` in the patch must be a map")));
        }
    }
    let kind = short.kind.as_deref().unwrap_or("Job");
    let converted = JOB_KINDS.iter().find(|it| it.kind == kind).and_then(|it| job.as_kind(it));
    converted.ok_or_else(|| Error::custom(format!("a job of kind {kind} cannot be submitted")))
}
