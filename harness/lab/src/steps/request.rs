//! What a step asks of the API server. The executor sends these requests, and the write-up of a
//! finding turns them into kubectl commands.

use itertools::Itertools;
use queueproof_cluster::job_pod::IMAGES;
use queueproof_model::{
    jobs::POD_GROUP,
    object::{GROUP, Object, add_item, kueue_kinds, put, take},
    release::Release,
};
use serde_json::{Map, Value, json};

use super::{
    history::History,
    name::Name,
    scope::Scope,
    step::{CheckState, Step, manifest},
};
use crate::{Job, autoscaler::Answer, fleet};

const CHECKS: &str = "spec.admissionChecksStrategy.admissionChecks";

pub enum Request {
    Create(Vec<Value>),
    /// With the least that names the object.
    Patch(Value, Value),
    Delete(Value),
    /// To this many of a job's running pods, the last by name, or to all of them.
    ToPods(Option<usize>, ToPod),
    ToWorkloads(ToWorkload),
    /// With the details that go with the answer.
    ToProvisioningRequests(Answer, Map<String, Value>),
}

/// What a cluster is to a MultiKueue fleet.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Part {
    #[default]
    Alone,
    /// Its ClusterQueues send their work to the workers.
    Manager,
    /// Its ClusterQueues have no admission checks, as the manager has seen to those.
    Worker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ToPod {
    Exit(u8),
    Hold,
    LetGo,
    Delete,
}

#[derive(Clone, Copy)]
pub enum ToWorkload {
    Activate(bool),
    Answer(CheckState),
    Delete,
}

/// Makes the requests of a history, for one release.
pub struct RequestBuilder<'a> {
    history: &'a History,
    pub scope: &'a Scope,
    pub release: &'a Release,
    /// The fields that make each container run.
    pub container: Value,
    pub part: Part,
}

impl<'a> RequestBuilder<'a> {
    pub fn new(history: &'a History, scope: &'a Scope, release: &'a Release) -> Self {
        Self { history, scope, release, container: json!({"image": IMAGES[0]}), part: Part::Alone }
    }

    /// The history's objects and its namespace, as they are to be created and in that order.
    pub fn objects(&self) -> Vec<Value> {
        let (own, home) = (&self.history.objects, Name::new("Namespace", self.scope.namespace()));
        let is_listed = own.iter().any(|object| Name::of(object) == home);
        let home = (!is_listed).then(|| Scope::Whole.handle(&home, self.release));
        let all = home.into_iter().chain(own.iter().flat_map(|object| self.manifests(object)));
        all.sorted_by_key(|it| kueue_kinds().position(|kind| kind == it.kind())).collect()
    }

    fn manifests(&self, object: &Value) -> Vec<Value> {
        let mut own = self.scope.object(object, self.release, self.history.has_nodes());
        match (own.kind(), self.part) {
            ("ClusterQueue", Part::Manager) => {
                add_item(&mut own, CHECKS, json!({"name": fleet::CHECK}))
            }
            ("ClusterQueue", Part::Worker) => drop(take(&mut own, "spec.admissionChecksStrategy")),
            _ => {}
        }
        // Kueue itself says whether its own checks are active.
        if own.kind() == "AdmissionCheck" && !own.text("spec.controllerName").starts_with(GROUP) {
            let active = json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            put(&mut own, "status.conditions", json!([active]));
        }
        for list in ["containers", "initContainers"] {
            edit_containers(&mut own, list, |it| json_patch::merge(it, &self.container));
        }
        Job(own).objects()
    }

    /// There is a request only for a step that writes to an object.
    pub fn of(&self, step: &Step) -> Option<Request> {
        let handle = |name| self.scope.handle(name, self.release);
        let stop =
            |queue, policy| Request::Patch(handle(queue), json!({"spec": {"stopPolicy": policy}}));
        Some(match step {
            Step::Submit(job) => Request::Create(self.manifests(&job.0)),
            Step::Create { object, fields } => {
                Request::Create(self.manifests(&manifest(object, fields)))
            }
            Step::End { pods, .. } => Request::ToPods(*pods, ToPod::Exit(0)),
            Step::Fail(_) => Request::ToPods(Some(1), ToPod::Exit(1)),
            Step::DeletePod(_) => Request::ToPods(Some(1), ToPod::Delete),
            Step::Hold(_) => Request::ToPods(None, ToPod::Hold),
            Step::LetGo(_) => Request::ToPods(None, ToPod::LetGo),
            Step::Resize { job, pods } => Request::Patch(handle(job), self.resized(job, *pods)),
            Step::Deactivate(_) => Request::ToWorkloads(ToWorkload::Activate(false)),
            Step::Activate(_) => Request::ToWorkloads(ToWorkload::Activate(true)),
            Step::Answer { state, .. } => Request::ToWorkloads(ToWorkload::Answer(*state)),
            Step::Autoscale { says, details, .. } => {
                Request::ToProvisioningRequests(*says, details.clone())
            }
            Step::Edit { object, patch } => {
                Request::Patch(handle(object), self.scope.patch(object, patch, self.release))
            }
            // Kueue documents this way to stop a group.
            Step::Delete(job) if job.kind == POD_GROUP.kind => {
                Request::ToWorkloads(ToWorkload::Delete)
            }
            Step::Delete(object) => Request::Delete(handle(object)),
            Step::Stop { queue, drain } => {
                stop(queue, if *drain { "HoldAndDrain" } else { "Hold" })
            }
            Step::Resume(queue) => stop(queue, "None"),
            _ => return None,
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

/// Edits each of a job's `containers` or `initContainers`.
pub fn edit_containers(job: &mut Value, list: &str, edit: impl Fn(&mut Value)) {
    for pod in ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        let containers = job.pointer_mut(&format!("{pod}/{list}")).and_then(Value::as_array_mut);
        containers.into_iter().flatten().for_each(&edit);
    }
}
