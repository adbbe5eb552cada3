//! Do pods run only under an admission?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::{Cause, Circumstance, some_of},
    check::Check,
    jobs::{self, pods},
    object::{Object, ObjectId},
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
    /// The Workloads that have held quota and whose pods cannot be found, with their owner's kind.
    without_job: BTreeMap<ObjectId, String>,
}

impl Checker for AdmittedBeforePods {
    fn about(&self) -> About {
        About {
            check: Check::AdmittedBeforePods,
            holds_when: "No pod of a job with a queue label is made, or loses its gate, before its Workload is admitted.",
            what_to_do: "Kueue's webhook suspends each new job, so a job that is submitted while Kueue is \
                uninstalled starts outside quota. Stop submissions for that time, or keep the \
                webhook in place.",
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_found(&mut self, now: Moment, found: &Value) {
        if found.kind() == "Workload" && work::holds_quota(found) {
            match jobs::owners(found).first().filter(|_| !now.cluster.belongs_to(found, |_| true)) {
                Some(owner) => self.without_job.insert(found.id(), owner.kind().into()),
                None => self.without_job.remove(&found.id()),
            };
        }
    }

    fn conclude(&mut self, now: Moment, out: &mut Findings) {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (workload, kind) in &self.without_job {
            by_kind.entry(kind).or_default().push(workload.to_string());
        }
        for (kind, workloads) in by_kind {
            let why = match now.cluster.is_unwatched(kind) {
                true => "That kind may not be read",
                false => "The history holds no such job",
            };
            out.remarks.push(format!(
                "Not judged: whether the pods of kind {kind} run only under their quota, for {}. {why}.",
                some_of(&workloads)
            ));
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let is_admitted = |it: &Value| it.is("Admitted");
        let unadmitted = write
            .former_holder
            .filter(|it| is_admitted(it) && !write.holder.is_some_and(is_admitted));
        if let Some(job) = unadmitted.and_then(|it| now.cluster.job_ref(it)) {
            self.unadmitted_ms.insert(job.uid.clone(), now.ms);
        }
        write.holder.into_iter().for_each(|it| self.on_found(now, it));
        let pod = write.became(|it| write.is_to("Pod") && !pods::is_gated(it));
        // Kueue takes its gate off the pods that a StatefulSet is about to delete.
        let pod = pod.filter(|it| {
            write.old.is_none()
                || work::pod_goes_on(it) && !(pods::is_serving(it) && now.parent_moves(it))
        });
        let Some(job) = pod.and_then(|it| now.cluster.job_of(it)).filter(|it| now.is_queued(it))
        else {
            return;
        };
        out.exercise(Check::AdmittedBeforePods);
        let has_just_lost_it =
            self.unadmitted_ms.get(job.uid()).is_some_and(|ms| now.is_recent(*ms));
        let workloads = || now.cluster.parts(job.uid(), "Workload");
        // The scheduler may admit a Workload of which it has yet to learn that it is deactivated.
        let is_admitted = |it: &Value| {
            let inactive_ms = now.cluster.history_of(it).and_then(|it| it.inactive_ms);
            work::is_admitted(it)
                || it.is("Admitted")
                    && !it.is("Finished")
                    && inactive_ms.is_some_and(|ms| now.is_recent(ms))
        };
        if has_just_lost_it || now.is_early || workloads().any(is_admitted) {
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
