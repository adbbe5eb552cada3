//! The writes that matter to the order of a release, in words.

use queueproof_model::{
    jobs::{self, JobRef},
    object::Object,
    work,
};
use serde_json::Value;

use crate::moment::Write;

/// What a write to a job, or to its pod or Workload, amounts to.
pub(crate) fn describe(write: Write, job: &JobRef) -> Option<String> {
    let became = |holds: &dyn Fn(&Value) -> bool| write.became(holds).is_some();
    let ceased = |holds: &dyn Fn(&Value) -> bool| {
        write.old.is_some_and(holds) && !write.new.is_some_and(holds)
    };
    let state = write.new.map_or("", jobs::state);
    let what = match write.id.kind.as_str() {
        "Workload" if became(&work::holds_quota) => "gets quota",
        "Workload" if ceased(&work::holds_quota) => "frees its quota",
        "Workload" if became(&|it| it.is("Evicted")) => "is evicted",
        "Pod" if ceased(&|it| !work::pod_has_ended(it)) => {
            if write.new.is_some() {
                "has ended"
            } else {
                "is gone"
            }
        }
        "Pod" if became(&|it| it.is_terminating() && !work::pod_has_ended(it)) => "is told to stop",
        "Pod" if became(&work::pod_is_running) => "runs",
        _ if write.is_to("Pod") || *write.id != job.id => return None,
        _ if write.new.is_none() => "is gone",
        _ if became(&Object::is_terminating) => "is being deleted",
        _ if !state.is_empty() && became(&|it| jobs::state(it) == state) => &format!("is {state}"),
        _ if became(&jobs::has_ended) => "has ended",
        _ if became(&jobs::is_suspended) => "is suspended",
        _ => return None,
    };
    Some(format!("{} {what}", write.id))
}
