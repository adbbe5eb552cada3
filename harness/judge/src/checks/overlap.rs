//! The size of an early release: how much ran with no quota, and over the quota, for how long.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Moment, Tally, reservation::queue_of};
use crate::{
    Check, Milestone,
    jobs::JobRef,
    ledger::Ledger,
    object::Object,
    work::{self, Charge, Requests},
};

/// Pods that outlive their quota.
pub(super) struct Overlap {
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

impl Overlap {
    pub(super) fn begin(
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
        let pods = now.world.parts(&self.job_uid, "Pod");
        pods.filter(|it| self.pod_uids.contains(it.uid()) && !work::pod_has_ended(it))
    }

    /// Adds to the finding what happens to its job, and to those that now hold quota in its queue.
    pub(super) fn tell(
        &self,
        now: Moment,
        job: &JobRef,
        milestone: Option<&Milestone>,
        tally: &mut Tally,
    ) {
        let holds_here =
            |it: &Value| work::holds_quota(it) && work::cluster_queue(it) == self.queue();
        if job.uid == self.job_uid || now.world.parts(&job.uid, "Workload").any(holds_here) {
            tally.findings[self.finding].events.extend(milestone.cloned());
        }
    }

    /// Measures each overlap, and closes those whose last pod has gone.
    pub(super) fn measure_all(overlaps: &mut Vec<Self>, now: Moment, tally: &mut Tally) {
        if overlaps.is_empty() {
            return;
        }
        // This ledger counts what pods ask for, and not what Workloads are charged.
        let mut ledger = Ledger::new(now.world, std::iter::empty());
        let left_over: BTreeSet<_> =
            overlaps.iter().flat_map(|it| &it.pod_uids).map(String::as_str).collect();
        for workload in now.world.unfinished_workloads().filter(|it| work::holds_quota(it)) {
            let Some(job) = now.world.job_ref(workload) else { continue };
            let runs = |pod: &&Value| {
                pod.text("status.phase") == "Running" && !left_over.contains(pod.uid())
            };
            let pods = now.world.parts(&job.uid, "Pod").filter(runs);
            ledger.take(work::cluster_queue(workload), use_of(now, workload, pods));
        }
        for overlap in overlaps.iter() {
            ledger.take(overlap.queue(), use_of(now, &overlap.workload, overlap.pods(now)));
        }
        overlaps.retain_mut(|overlap| {
            overlap.pass_time(now.ms);
            let goes_on = overlap.pods(now).next().is_some();
            if !goes_on {
                overlap.write_size("", tally);
                return false;
            }
            let over = work::by_resource(ledger.excess(overlap.queue()));
            overlap.is_over = !over.is_empty();
            work::raise(&mut overlap.most_over, over);
            if !overlap.counted && overlap.pods(now).any(Object::is_terminating) {
                overlap.counted = true;
                tally.exercise(Check::ReleasedAfterPods);
            }
            true
        });
    }

    fn pass_time(&mut self, ms: u64) {
        let passed = ms - std::mem::replace(&mut self.measured_ms, ms);
        self.over_ms += if self.is_over { passed } else { 0 };
    }

    pub(super) fn cut_short(mut self, ms: u64, tally: &mut Tally) {
        self.pass_time(ms);
        self.write_size("at least ", tally);
    }

    fn write_size(&self, at_least: &str, tally: &mut Tally) {
        let seconds = |ms: u64| format!("{at_least}{:.1} s", ms as f64 / 1000.0);
        let over = match self.most_over.is_empty() {
            true => "stayed within its quota".into(),
            false => format!(
                "ran up to {} over its quota for {}",
                work::in_words(&self.most_over),
                seconds(self.over_ms)
            ),
        };
        tally.findings[self.finding].message += &format!(
            ": up to {} ran with no quota for {}, and ClusterQueue/{} {over}",
            work::in_words(&self.uncharged),
            seconds(self.measured_ms - self.began_ms),
            self.queue(),
        );
    }
}

/// What pods ask for, in the flavors of their Workload, or else in their queue's first.
fn use_of<'a>(now: Moment, workload: &Value, pods: impl Iterator<Item = &'a Value>) -> Charge {
    let queue = queue_of(now.world, workload).unwrap_or(&Value::Null);
    let config = now.world.manager_config(now.ms);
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
