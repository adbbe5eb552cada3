//! Do pods run only under an admission?

use std::collections::BTreeMap;

use queueproof_model::cause::{Circumstance, some_of};

use super::checker::*;
use crate::view::{ConditionType::*, Id, Name, Object, Pod, Workload};

pub(super) const ABOUT: About = About {
    follows: &[
        Topic::Found,
        Topic::WorkloadWritten,
        Topic::PodStarted,
        Topic::Forgotten,
        Topic::End,
    ],
    holds_when: "No pod of a job with a queue label is made, or loses its gate, before its \
        Workload is admitted.",
    what_to_do: "Kueue's webhook suspends each new job, so a job that is submitted while Kueue is \
        uninstalled starts outside quota. Stop submissions for that time, or keep the webhook in \
        place.",
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct AdmittedBeforePods {
    /// When each job, by UID, last lost its admission.
    unadmitted_ms: BTreeMap<Name, u64>,
    /// The Workloads that have held quota and whose pods cannot be found, with their owner's kind.
    without_job: BTreeMap<Id, Name>,
}

impl Checker for AdmittedBeforePods {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Found(Object::Workload(found)) => self.look_for_job(now, found),
            Change::WorkloadWritten(write) => {
                let unadmitted = write.old.filter(|_| write.ceased(Workload::is_admitted));
                if let Some(job) = unadmitted.and_then(|it| now.cluster.job_ref(it)) {
                    self.unadmitted_ms.insert(job.uid.clone(), now.ms);
                }
                write.new.into_iter().for_each(|it| self.look_for_job(now, it));
            }
            // Kueue takes its gate off the pods that a StatefulSet is about to delete.
            Change::PodStarted(pod, Some(_))
                if !pod.goes_on() || pod.is_serving() && now.parent_moves(pod) => {}
            Change::PodStarted(pod, _) => self.judge(now, pod, out),
            Change::Forgotten(uid) => drop(self.unadmitted_ms.remove(uid)),
            Change::End => self.conclude(now, out),
            _ => {}
        }
    }
}

impl AdmittedBeforePods {
    fn look_for_job(&mut self, now: Context, workload: &Workload) {
        if workload.holds_quota() {
            match workload
                .job_owners()
                .first()
                .filter(|_| !now.cluster.belongs_to(workload, |_| true))
            {
                Some(owner) => self.without_job.insert(workload.id.clone(), owner.kind.clone()),
                None => self.without_job.remove(&workload.id),
            };
        }
    }

    fn conclude(&self, now: Context, out: &mut Findings) {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (workload, kind) in &self.without_job {
            by_kind.entry(kind).or_default().push(workload.to_string());
        }
        for (kind, workloads) in by_kind {
            let why = match now.cluster.unwatched.contains(kind.as_str()) {
                true => "That kind may not be read",
                false => "The history holds no such job",
            };
            out.remarks.push(format!(
                "Not judged: whether the pods of kind {kind} run only under their quota, for {}. {why}.",
                some_of(&workloads)
            ));
        }
    }

    fn judge(&self, now: Context, pod: &Pod, out: &mut Findings) {
        let Some(job) = now.cluster.job_of(pod).filter(|it| now.is_queued(it)) else { return };
        out.exercise(Check::AdmittedBeforePods);
        let has_just_lost_it =
            self.unadmitted_ms.get(&job.uid).is_some_and(|ms| now.is_recent(*ms));
        let workloads = || now.cluster.workloads_of(&job.uid);
        // The scheduler may admit a Workload of which it has yet to learn that it is deactivated.
        let is_admitted = |it: &Workload| {
            let inactive_ms = now.cluster.history_of(it).and_then(|it| it.inactive_ms);
            it.is_admitted()
                || it.is(Admitted)
                    && !it.is(Finished)
                    && inactive_ms.is_some_and(|ms| now.is_recent(ms))
        };
        if has_just_lost_it || now.is_early() || workloads().any(is_admitted) {
            return;
        }
        let has_failed = workloads().any(Workload::failed_in_submission);
        let circumstance = match now.leader() {
            None => Some(Circumstance::NoLeader),
            Some(_) => has_failed.then_some(Circumstance::FailedSubmission),
        };
        out.violation(&job.id, Cause::PodBeforeAdmission { pod: pod.name().into(), circumstance });
    }
}
