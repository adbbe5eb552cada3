//! Finds the mistakes in a history that would otherwise show only on a cluster, or never.

use std::collections::BTreeSet;

use queueproof_model::{jobs::POD_GROUP, object::kueue_kinds};
use serde_json::{Map, Value};

use super::{
    history::History,
    name::{JOB_KINDS, Name},
    scope::Scope,
    step::Step,
};

/// Of objects and steps together.
const MOST_PARTS: usize = 1000;

/// A mistake in a scenario file.
#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", String::from_iter(self.place().map(|place| place + ": ")))]
pub(super) struct Mistake {
    /// The keys and indexes that lead to it.
    pub(super) path: Vec<String>,
    pub(super) cause: String,
}

impl Mistake {
    /// `path` is dotted.
    pub(super) fn at(path: &str, cause: impl ToString) -> Self {
        let path = path.split_terminator('.').map(Into::into).collect();
        Self { path, cause: cause.to_string() }
    }

    fn place(&self) -> Option<String> {
        let (key, index) = (self.path.first()?, self.path.get(1));
        Some(match index.and_then(|index| index.parse::<usize>().ok()) {
            Some(index) if key == "steps" => format!("step {}", index + 1),
            _ => format!("`{key}`"),
        })
    }
}

pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it))
}

pub(super) fn check_settings(settings: &Map<String, Value>, path: &str) -> Result<(), Mistake> {
    let has_gates = settings.get("featureGates").is_none_or(|gates| {
        gates.as_object().is_some_and(|gates| gates.values().all(Value::is_boolean))
    });
    let wrong = || Mistake::at(&format!("{path}.featureGates"), "each gate must be true or false");
    has_gates.then_some(()).ok_or_else(wrong)
}

pub(super) fn check(history: &History, is_a_race: bool) -> Result<(), Mistake> {
    if history.objects.len() + history.steps.len() > MOST_PARTS {
        let cause = format!("there are more than the limit of {MOST_PARTS} objects and steps");
        return Err(Mistake::at("steps", cause));
    }
    let mut made = BTreeSet::new();
    for (index, name) in history.objects.iter().map(Name::of).enumerate() {
        let at = |cause| Mistake::at(&format!("objects.{index}"), cause);
        check_new(&name, false, is_a_race).map_err(at)?;
        if !made.insert(Scope::Whole.id(&name)) {
            return Err(at(format!("{name} is listed twice")));
        }
    }
    for (index, step) in history.steps.iter().map(|entry| &entry.step).enumerate() {
        let at = |cause| Mistake::at(&format!("steps.{index}"), cause);
        let Some(name) = step.target() else { continue };
        let is_queue = ["ClusterQueue", "LocalQueue"].contains(&name.kind.as_str());
        let cause = match step {
            Step::Submit(job) if name.kind == POD_GROUP.kind && job.pod_count() > MOST_PARTS => {
                &format!("has more than the limit of {MOST_PARTS} pods")
            }
            Step::Submit(_) | Step::Create { .. } => {
                check_new(&name, matches!(step, Step::Submit(_)), is_a_race).map_err(at)?;
                made.insert(Scope::Whole.id(&name));
                continue;
            }
            _ if name.kind.is_empty() => "is not of the form Kind/name",
            _ if !made.contains(&Scope::Whole.id(&name)) => "is made by nothing before this step",
            Step::Edit { patch, .. } if !patch.is_object() => "needs a map as its `patch`",
            Step::Autoscale { .. } if !history.has_autoscaler() => {
                "gets no ProvisioningRequest, as no AdmissionCheck has the controller kueue.x-k8s.io/provisioning-request"
            }
            Step::End { pods: Some(0), .. } => "needs at least 1 as its `pods`",
            Step::Stop { .. } | Step::Resume(_) if !is_queue => "is no queue",
            Step::Edit { .. } | Step::Delete(_) | Step::WaitFor(_) => continue,
            Step::Stop { .. } | Step::Resume(_) => continue,
            _ if name.job_kind().is_none() => "is no job",
            _ => continue,
        };
        return Err(at(format!("{name} {cause}")));
    }
    Ok(())
}

fn check_new(name: &Name, is_job: bool, is_a_race: bool) -> Result<(), String> {
    let queue_kinds = kueue_kinds().filter(|kind| *kind != "Workload").chain(["Node", "Namespace"]);
    let kinds =
        if is_job { JOB_KINDS.map(|it| it.kind).into() } else { Vec::from_iter(queue_kinds) };
    if !kinds.contains(&name.kind.as_str()) {
        Err(format!("the kind of {name} must be one of {}", kinds.join(", ")))
    } else if !is_plain(&name.name) {
        Err(format!("the name of {name} must be text of letters, digits, `.` and `-`"))
    } else if is_a_race && (name.kind == "Namespace" || !name.namespace.is_empty()) {
        Err(format!("{name} names a namespace, but each copy of a race has its own"))
    } else {
        Ok(())
    }
}
