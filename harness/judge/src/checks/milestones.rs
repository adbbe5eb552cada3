//! The writes that matter to the order of a release, in words.

use crate::{
    state::{change::Write, cluster::JobRef},
    view::{ConditionType::Evicted, Job, Object, Pod, Workload},
};

/// What a write to a job, or to its pod or Workload, amounts to.
pub(super) fn describe(write: Write<Object>, job: &JobRef) -> Option<String> {
    let what = match write.last()? {
        Object::Workload(_) => of_workload(write.of()?)?,
        Object::Pod(_) => of_pod(write.of()?)?,
        Object::Job(_) if *write.id == job.id => &of_job(write.of()?)?,
        _ => return None,
    };
    Some(format!("{} {what}", write.id))
}

fn of_workload(write: Write<Workload>) -> Option<&'static str> {
    let gets = write.became(Workload::holds_quota).map(|_| "gets quota");
    gets.or(write.ceased(Workload::holds_quota).then_some("frees its quota"))
        .or(write.became(|it| it.is(Evicted)).map(|_| "is evicted"))
}

fn of_pod(write: Write<Pod>) -> Option<&'static str> {
    if write.ceased(|it| !it.has_ended()) {
        return Some(if write.new.is_some() { "has ended" } else { "is gone" });
    }
    let stops =
        write.became(|it| it.is_terminating() && !it.has_ended()).map(|_| "is told to stop");
    stops.or(write.became(Pod::is_running).map(|_| "runs"))
}

fn of_job(write: Write<Job>) -> Option<String> {
    let Some(state) = write.new.map(Job::state) else { return Some("is gone".into()) };
    let became = |holds: &dyn Fn(&Job) -> bool| write.became(holds).is_some();
    Some(match state {
        _ if became(&|it| it.is_terminating()) => "is being deleted".into(),
        _ if !state.is_empty() && became(&|it| it.state() == state) => format!("is {state}"),
        _ if became(&Job::has_ended) => "has ended".into(),
        _ if became(&Job::is_suspended) => "is suspended".into(),
        _ => return None,
    })
}
