//! Do pods run only under an admission?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::{Cause, Circumstance},
    check::Check,
    object::Object,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker},
    findings::Findings,
    moment::{Moment, Write},
};

#[derive(Default)]
pub(super) struct AdmittedBeforePods {
    /// When each job, by UID, last lost its admission.
    unadmitted_ms: BTreeMap<String, u64>,
}

impl Checker for AdmittedBeforePods {
    fn about(&self) -> About {
        About {
            check: Check::AdmittedBeforePods,
            holds_when: "No pod of a job with a queue label is made before its Workload is admitted.",
            what_to_do: "Kueue's webhook suspends each new job, so a job that is submitted while Kueue is \
                uninstalled starts outside quota. Stop submissions for that time, or keep the \
                webhook in place.",
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let is_admitted = |it: &Value| it.is("Admitted");
        let unadmitted = write
            .former_holder
            .filter(|it| is_admitted(it) && !write.holder.is_some_and(is_admitted));
        if let Some(job) = unadmitted.and_then(Object::controller) {
            self.unadmitted_ms.insert(job.text("uid").into(), now.ms);
        }
        let pod = write.new.filter(|_| write.is_to("Pod") && write.old.is_none());
        let Some(job) = pod.and_then(|it| now.cluster.job_of(it)).filter(|it| now.is_queued(it))
        else {
            return;
        };
        out.exercise(Check::AdmittedBeforePods);
        let has_just_lost_it =
            self.unadmitted_ms.get(job.uid()).is_some_and(|ms| now.is_recent(*ms));
        let workloads = || now.cluster.parts(job.uid(), "Workload");
        if has_just_lost_it || now.is_early || workloads().any(work::is_admitted) {
            return;
        }
        // Only these words of the operator's tell a failed submission from a failed run.
        let mut endings = workloads().filter_map(|it| it.condition("Finished"));
        let has_failed = endings.any(|it| it.text("message").contains("spark-submit"));
        let circumstance = match now.leader() {
            None => Some(Circumstance::NoLeader),
            Some(_) => has_failed.then_some(Circumstance::FailedSubmission),
        };
        out.violation(
            job.id(),
            Cause::PodBeforeAdmission { pod: write.id.name.clone(), circumstance },
        );
    }
}
