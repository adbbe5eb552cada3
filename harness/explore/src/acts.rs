//! What an act asks of the API server. A player sends these requests, and a write-up spells them
//! for kubectl.

use queueproof_lab::Job;
use queueproof_model::{
    jobs::POD_GROUP,
    object::{Object, put},
    release::Release,
};
use serde_json::{Value, json};

use crate::{
    history::{Act, History, Name},
    isolation::Isolation,
};

pub(crate) enum Request {
    Create(Vec<Value>),
    /// With the least that names the object.
    Patch(Value, Value),
    Delete(Value),
    /// To this many of a job's running pods, the last by name, or to all of them.
    ToPods(Option<usize>, ToPod),
    ToWorkloads(ToWorkload),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ToPod {
    Exit(u8),
    Hold,
    LetGo,
    Delete,
}

pub(crate) enum ToWorkload {
    Activate(bool),
    Answer(String),
    Delete,
}

/// A history as it is played on one release.
pub(crate) struct Script<'a> {
    pub(crate) history: &'a History,
    pub(crate) isolation: &'a Isolation,
    pub(crate) release: &'a Release,
    /// The fields that make each container run.
    pub(crate) container: &'a Value,
}

impl Script<'_> {
    pub(crate) fn objects(&self) -> Vec<Value> {
        let own = self.history.objects.iter().flat_map(|it| self.manifests(it));
        [self.isolation.namespace()].into_iter().chain(own).collect()
    }

    fn manifests(&self, object: &Value) -> Vec<Value> {
        let mut own = self.isolation.object(object, self.release);
        if own.kind() == "AdmissionCheck" {
            let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            put(&mut own, "status.conditions", json!([active]));
        }
        for pod in ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
            for list in ["containers", "initContainers"] {
                let containers =
                    own.pointer_mut(&format!("{pod}/{list}")).and_then(Value::as_array_mut);
                containers
                    .into_iter()
                    .flatten()
                    .for_each(|it| json_patch::merge(it, self.container));
            }
        }
        Job(own).objects()
    }

    /// There is none for a wait or a fault.
    pub(crate) fn request(&self, act: &Act) -> Option<Request> {
        let handle = |name| self.isolation.handle(name, self.release);
        let stop =
            |queue, policy| Request::Patch(handle(queue), json!({"spec": {"stopPolicy": policy}}));
        Some(match act {
            Act::Submit(object) | Act::Create(object) => Request::Create(self.manifests(object)),
            Act::End { pods, .. } => Request::ToPods(*pods, ToPod::Exit(0)),
            Act::Fail(_) => Request::ToPods(Some(1), ToPod::Exit(1)),
            Act::DeletePod(_) => Request::ToPods(Some(1), ToPod::Delete),
            Act::Hold(_) => Request::ToPods(None, ToPod::Hold),
            Act::LetGo(_) => Request::ToPods(None, ToPod::LetGo),
            Act::Resize { job, pods } => Request::Patch(handle(job), self.resized(job, *pods)),
            Act::Deactivate(_) => Request::ToWorkloads(ToWorkload::Activate(false)),
            Act::Activate(_) => Request::ToWorkloads(ToWorkload::Activate(true)),
            Act::Answer { state, .. } => Request::ToWorkloads(ToWorkload::Answer(state.clone())),
            Act::Edit { object, patch } => {
                Request::Patch(handle(object), self.isolation.patch(object, patch, self.release))
            }
            // Kueue documents this way to stop a group.
            Act::Delete(job) if job.kind == POD_GROUP.kind => {
                Request::ToWorkloads(ToWorkload::Delete)
            }
            Act::Delete(object) => Request::Delete(handle(object)),
            Act::Stop { queue, drain } => stop(queue, if *drain { "HoldAndDrain" } else { "Hold" }),
            Act::Resume(queue) => stop(queue, "None"),
            Act::Wait(_) | Act::Fault(_) => return None,
        })
    }

    fn resized(&self, job: &Name, pods: u32) -> Value {
        let submitted = self.history.submitted().find(|it| Name::of(it) == *job);
        let spec = match submitted.map_or("", |it| it.text("spec.completionMode")) {
            _ if job.kind != "Job" => json!({"replicas": pods}),
            // Kubernetes lets the completions of an indexed Job change, along with its parallelism.
            "Indexed" => json!({"parallelism": pods, "completions": pods}),
            _ => json!({"parallelism": pods}),
        };
        json!({"spec": spec})
    }
}
