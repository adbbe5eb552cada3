//! The size of an early release: how much ran with no quota, and over the quota, for how long.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Overlap},
    check::Check,
    finding::Milestone,
    jobs::JobRef,
    object::Object,
    work::{self, Charge, Requests},
};
use serde_json::Value;

use crate::{findings::Findings, moment::Moment};

/// What the running pods of the Workloads with quota ask for. It is brought up to date only while an
/// overlap is open.
#[derive(Default)]
pub(crate) struct RunningUse {
    /// By the job's UID, for each of its ClusterQueues.
    by_job: BTreeMap<String, Vec<(String, Charge)>>,
    by_queue: BTreeMap<String, Charge>,
    changed_jobs: BTreeSet<String>,
}

impl RunningUse {
    pub(crate) fn touch(&mut self, now: Moment, job_uid: &str) {
        let matters = self.by_job.contains_key(job_uid)
            || now.cluster.parts(job_uid, "Workload").any(work::holds_quota);
        if !matters {
            self.changed_jobs.remove(job_uid);
        } else if !self.changed_jobs.contains(job_uid) {
            self.changed_jobs.insert(job_uid.into());
        }
    }

    fn update(&mut self, now: Moment, overlaps: &[OpenOverlap]) {
        let is_left_over = |pod: &Value| overlaps.iter().any(|it| it.pod_uids.contains(pod.uid()));
        let runs = |pod: &&Value| pod.text("status.phase") == "Running" && !is_left_over(pod);
        for uid in std::mem::take(&mut self.changed_jobs) {
            let holders = now.cluster.parts(&uid, "Workload").filter(|it| work::holds_quota(it));
            let used = |it| {
                (
                    work::cluster_queue(it).into(),
                    use_of(now, it, now.cluster.parts(&uid, "Pod").filter(runs)),
                )
            };
            let (old, new) =
                (self.by_job.remove(&uid).unwrap_or_default(), Vec::from_iter(holders.map(used)));
            for ((queue, charge), factor) in
                old.iter().map(|it| (it, -1)).chain(new.iter().map(|it| (it, 1)))
            {
                let total = self.by_queue.entry(queue.clone()).or_default();
                charge.iter().for_each(|(pool, it)| {
                    *total.entry(pool.clone()).or_default() += it.scaled(factor, 1)
                });
            }
            self.by_job.extend((!new.is_empty()).then_some((uid, new)));
        }
    }
}

/// Pods that outlive their quota.
pub(crate) struct OpenOverlap {
    job_uid: String,
    /// As it was when it last held quota.
    workload: Value,
    pod_uids: BTreeSet<String>,
    finding: usize,
    /// Whether the check has been counted as exercised for this release.
    counted: bool,
    began_ms: u64,
    measured_ms: u64,
    uncharged: Requests,
    most_over: Requests,
    is_over: bool,
    over_ms: u64,
}

impl OpenOverlap {
    pub(crate) fn begin(
        now: Moment,
        job: &JobRef,
        workload: &Value,
        pods: &[&Value],
        finding: usize,
        counted: bool,
    ) -> Self {
        Self {
            job_uid: job.uid.clone(),
            workload: workload.clone(),
            pod_uids: pods.iter().map(|it| it.uid().to_owned()).collect(),
            finding,
            counted,
            began_ms: now.ms,
            measured_ms: now.ms,
            uncharged: work::by_resource(use_of(now, workload, pods.iter().copied())),
            most_over: Requests::new(),
            is_over: false,
            over_ms: 0,
        }
    }

    fn queue(&self) -> &str {
        work::cluster_queue(&self.workload)
    }

    fn pods<'a>(&'a self, now: Moment<'a>) -> impl Iterator<Item = &'a Value> {
        let pods = now.cluster.parts(&self.job_uid, "Pod");
        pods.filter(|it| self.pod_uids.contains(it.uid()) && !work::pod_has_ended(it))
    }

    /// Adds to the finding what happens to its job, and to those that now hold quota in its queue.
    pub(crate) fn add_milestone(
        &self,
        now: Moment,
        job: &JobRef,
        milestone: Option<&Milestone>,
        out: &mut Findings,
    ) {
        let holds_here =
            |it: &Value| work::holds_quota(it) && work::cluster_queue(it) == self.queue();
        if job.uid == self.job_uid || now.cluster.parts(&job.uid, "Workload").any(holds_here) {
            out.all[self.finding].events.extend(milestone.cloned());
        }
    }

    /// Measures each overlap, and closes those whose last pod has gone.
    pub(crate) fn measure_all(
        overlaps: &mut Vec<Self>,
        running: &mut RunningUse,
        now: Moment,
        out: &mut Findings,
    ) {
        if overlaps.is_empty() {
            return;
        }
        // This ledger counts what pods ask for, and not what Workloads are charged.
        let (books, mut ledger) = (now.cluster.ledger(), now.cluster.ledger().emptied());
        running.update(now, overlaps);
        let trees = BTreeSet::from_iter(overlaps.iter().map(|it| books.root_of(it.queue())));
        for queue in trees.into_iter().flat_map(|it| books.queues_under(it)) {
            running.by_queue.get(queue).into_iter().for_each(|it| ledger.take(queue, it.clone()));
        }
        for overlap in overlaps.iter() {
            ledger.take(overlap.queue(), use_of(now, &overlap.workload, overlap.pods(now)));
        }
        overlaps.retain_mut(|overlap| {
            overlap.pass_time(now.ms);
            let goes_on = overlap.pods(now).next().is_some();
            if !goes_on {
                overlap.write_size(false, out);
                return false;
            }
            let over = work::by_resource(ledger.excess(overlap.queue()));
            overlap.is_over = !over.is_empty();
            work::raise(&mut overlap.most_over, over);
            if !overlap.counted && overlap.pods(now).any(Object::is_terminating) {
                overlap.counted = true;
                out.exercise(Check::ReleasedAfterPods);
            }
            true
        });
    }

    fn pass_time(&mut self, ms: u64) {
        let passed = ms - std::mem::replace(&mut self.measured_ms, ms);
        self.over_ms += if self.is_over { passed } else { 0 };
    }

    pub(crate) fn cut_short(mut self, ms: u64, out: &mut Findings) {
        self.pass_time(ms);
        self.write_size(true, out);
    }

    fn write_size(&self, goes_on: bool, out: &mut Findings) {
        if let Cause::EarlyRelease { overlap, .. } = &mut out.all[self.finding].cause {
            *overlap = Some(Overlap {
                queue: self.queue().into(),
                uncharged: self.uncharged.clone(),
                uncharged_ms: self.measured_ms - self.began_ms,
                excess: self.most_over.clone(),
                excess_ms: self.over_ms,
                goes_on,
            });
        }
    }
}

/// What pods ask for, in the flavors of their Workload, or else in their queue's first.
fn use_of<'a>(now: Moment, workload: &Value, pods: impl Iterator<Item = &'a Value>) -> Charge {
    let queue = now.cluster.cluster_queue_of(workload).unwrap_or(&Value::Null);
    let config = now.config();
    let flavor = |resource: &str| {
        let assigned = workload.list("status.admission.podSetAssignments").iter();
        let groups =
            queue.list("spec.resourceGroups").iter().filter(|it| work::covers(it, resource));
        let declared = groups.map(|it| &it["flavors"][0]["name"]);
        assigned.map(|it| &it["flavors"][resource]).chain(declared).find_map(Value::as_str)
    };
    let mut used = Charge::new();
    for (resource, amount) in pods.flat_map(|pod| work::pod_requests(&pod["spec"])) {
        if !work::is_uncounted(config, queue, &resource) {
            *used.entry((flavor(&resource).unwrap_or_default().into(), resource)).or_default() +=
                amount;
        }
    }
    used
}
