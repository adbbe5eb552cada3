//! The one vocabulary of steps. The doc comments here are the descriptions in the JSON schema.

use std::fmt;

use queueproof_model::{claim::Predicate, object::ObjectId};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{name::Name, short_job};
use crate::{Job, autoscaler::Answer};

/// One action of a scenario. Objects are written as in v1beta2, and converted for older releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Step {
    /// Creates a job, from its manifest or from the short form.
    #[serde(deserialize_with = "short_job::read")]
    #[schemars(with = "short_job::Either")]
    Submit(Job),
    /// Lets this many of a job's running pods succeed, or all of them.
    End {
        job: Name,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pods: Option<usize>,
    },
    /// Makes one of a job's running pods fail.
    Fail(Name),
    /// Deletes one of a job's running pods.
    DeletePod(Name),
    /// Makes a job's running pods outlast their deletion, until `let-go` or the end of their grace period.
    Hold(Name),
    /// Ends a `hold`.
    LetGo(Name),
    /// Sets a job's parallelism or its replicas.
    Resize { job: Name, pods: u32 },
    /// Sets `spec.active` of a job's Workloads to false.
    Deactivate(Name),
    /// Sets `spec.active` of a job's Workloads to true.
    Activate(Name),
    /// Sets the state of a job's admission checks, as their controllers would.
    Answer { job: Name, state: CheckState },
    /// Answers a job's ProvisioningRequest, as the cluster autoscaler would.
    Autoscale {
        job: Name,
        says: Answer,
        /// The request's `provisioningClassDetails`, from which Kueue may take a node selector.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        details: Map<String, Value>,
    },
    /// Makes the admission of a running job three hours old, in place of waiting that long.
    MakeOld(Name),
    /// Creates an object that is no job. A file gives its manifest.
    #[serde(serialize_with = "write_manifest", deserialize_with = "read_manifest")]
    #[schemars(with = "Map<String, Value>")]
    Create { object: Name, fields: Value },
    /// Merges a patch into an object. A `status` in the patch goes to that subresource.
    Edit { object: Name, patch: Value },
    /// Deletes an object, and does not wait for its finalizers.
    Delete(Name),
    /// Sets a queue's stop policy to `Hold`, or to `HoldAndDrain`.
    Stop {
        queue: Name,
        #[serde(default)]
        drain: bool,
    },
    /// Sets a queue's stop policy to `None`.
    Resume(Name),
    /// Waits for this many seconds.
    Wait(u16),
    /// Waits until something is true. If it never is, the scenario is inconclusive.
    WaitFor(WaitFor),
    /// Demands that a job starts within the bound.
    MustStart(Name),
    /// Demands that a job gets no quota from now on.
    MustWait(Name),
    /// Declares that the cluster is whole and on this release. The judge compares it with the last checkpoint.
    Checkpoint { name: String, release: String },
    /// Installs this release's chart with Helm. Over another release, that is a plain `helm upgrade`.
    Install(String),
    /// Plans the upgrade to this release and carries it out, between two checkpoints.
    Upgrade(String),
    /// Does harm to the whole cluster.
    Fault(Fault),
    /// Cuts the link from the MultiKueue manager to this worker.
    Cut(String),
    /// Mends that link.
    Mend(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Kills the manager, and waits until the next one leads.
    Restart,
    /// Waits until the cluster is at rest, replaces the manager, and waits for rest again. The new
    /// manager must then have changed nothing.
    RestartAtRest,
    /// Kills the manager just after it has made such a decision during the next step.
    KillAfter(Decision),
    /// At the same moment, cuts the manager off from the API server for 3 seconds.
    CutOffAfter(Decision),
}

/// A write by which the manager decides on a Workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Reservation,
    Eviction,
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckState {
    Ready,
    Retry,
    Rejected,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitFor {
    pub object: Name,
    /// Looks at the objects of this kind that belong to `object`, in place of `object` itself.
    pub kind: Option<OwnedKind>,
    /// The type of a condition that must be true.
    pub condition: Option<String>,
    /// Values by their dotted paths. `*` stands for any text, null for an unset field, and
    /// `{$not: …}` for anything else. Each item of a list must match some item.
    #[serde(default)]
    pub fields: Map<String, Value>,
    /// How many objects must match. The default is at least one.
    pub count: Option<usize>,
}

impl WaitFor {
    /// `id` is that of `object` in the cluster.
    pub(super) fn predicate(&self, id: ObjectId) -> Predicate {
        let kind = self.kind.map_or(self.object.kind.clone(), |kind| format!("{kind:?}"));
        let any = Predicate { count: self.count, ..Predicate::of(id, &kind) };
        let like = self.fields.iter().fold(any, |it, (path, value)| it.with(path, value.clone()));
        // The condition comes last, as a field `status.conditions` would replace it.
        self.condition.iter().fold(like, |it, condition| it.marked(condition, "*"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OwnedKind {
    Workload,
    Pod,
    ProvisioningRequest,
}

fn read_manifest<'de, D: Deserializer<'de>>(from: D) -> Result<(Name, Value), D::Error> {
    let manifest = Value::Object(Map::deserialize(from)?);
    Ok((Name::of(&manifest), manifest))
}

fn write_manifest<S: Serializer>(object: &Name, fields: &Value, to: S) -> Result<S::Ok, S::Error> {
    manifest(object, fields).serialize(to)
}

pub(super) fn manifest(object: &Name, fields: &Value) -> Value {
    let mut manifest = serde_json::json!({"kind": object.kind, "metadata": {"name": object.name}});
    if !object.namespace.is_empty() {
        manifest["metadata"]["namespace"] = object.namespace.as_str().into();
    }
    json_patch::merge(&mut manifest, fields);
    manifest
}

impl Step {
    /// The step that creates an object from its manifest.
    pub fn create(manifest: Value) -> Self {
        Self::Create { object: Name::of(&manifest), fields: manifest }
    }

    /// Its key in a file, or the name of its fault.
    pub fn verb(&self) -> String {
        let written = serde_json::json!(self);
        let named = written.get("fault").unwrap_or(&written);
        let key = named.as_object().and_then(|fields| fields.keys().next());
        named.as_str().or(key.map(String::as_str)).unwrap_or_default().into()
    }

    /// The object that it is about.
    pub fn target(&self) -> Option<Name> {
        match self {
            Self::Submit(job) => Some(Name::of(&job.0)),
            other => other.clone().target_mut().cloned(),
        }
    }

    /// Where it names the object that it is about. A job that it submits has its name in its manifest.
    pub fn target_mut(&mut self) -> Option<&mut Name> {
        match self {
            Self::End { job: name, .. }
            | Self::Fail(name)
            | Self::DeletePod(name)
            | Self::Hold(name)
            | Self::LetGo(name)
            | Self::Resize { job: name, .. }
            | Self::Deactivate(name)
            | Self::Activate(name)
            | Self::Answer { job: name, .. }
            | Self::Autoscale { job: name, .. }
            | Self::MakeOld(name)
            | Self::Create { object: name, .. }
            | Self::Edit { object: name, .. }
            | Self::Delete(name)
            | Self::Stop { queue: name, .. }
            | Self::Resume(name)
            | Self::WaitFor(WaitFor { object: name, .. })
            | Self::MustStart(name)
            | Self::MustWait(name) => Some(name),
            _ => None,
        }
    }

    /// The manifest or the patch that it sends.
    pub fn body(&mut self) -> Option<&mut Value> {
        match self {
            Self::Submit(Job(body))
            | Self::Create { fields: body, .. }
            | Self::Edit { patch: body, .. } => Some(body),
            _ => None,
        }
    }

    /// The release that it needs, if any.
    pub fn release(&self) -> Option<&str> {
        match self {
            Self::Install(release) | Self::Upgrade(release) | Self::Checkpoint { release, .. } => {
                Some(release)
            }
            _ => None,
        }
    }

    /// The worker whose link it cuts or mends.
    pub fn link(&self) -> Option<&str> {
        if let Self::Cut(worker) | Self::Mend(worker) = self { Some(worker) } else { None }
    }

    /// Whether it is about a job's pods, which in a MultiKueue fleet are on some worker.
    pub fn is_about_pods(&self) -> bool {
        use Step::*;
        matches!(self, End { .. } | Fail(_) | DeletePod(_) | Hold(_) | LetGo(_))
            || matches!(self, WaitFor(it) if it.kind == Some(OwnedKind::Pod))
    }

    /// Whether it only lets time pass.
    pub fn is_wait(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::WaitFor(_))
    }

    /// Whether it is a fault that waits for a write during the next step.
    pub fn strikes_later(&self) -> bool {
        matches!(self, Self::Fault(Fault::KillAfter(_) | Fault::CutOffAfter(_)))
    }

    /// Whether it replaces or harms the manager, and so befalls every history in the cluster.
    pub fn is_disruption(&self) -> bool {
        matches!(self, Self::Install(_) | Self::Upgrade(_) | Self::Fault(_))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.verb())?;
        let name = self.target().map(String::from).or(self.link().map(Into::into));
        name.map_or(Ok(()), |name| write!(f, " {name}"))
    }
}

#[test]
fn a_wait_needs_its_condition_beside_those_among_its_fields() {
    let evicted = serde_json::json!({"status": {"conditions": [{"type": "Evicted"}]}});
    let wait = serde_json::json!({"object": "Job/a", "condition": "Failed", "fields": evicted});
    let wanted = WaitFor::deserialize(wait).unwrap().predicate(ObjectId::new("Job", "team", "a"));
    assert!(!wanted.describes(&evicted));
}
