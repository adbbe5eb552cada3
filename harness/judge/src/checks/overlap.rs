//! The size of an early release: how much ran with no quota, and over the quota, for how long.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Overlap},
    check::Check,
    finding::Milestone,
    quantity::Quantity,
    work::{self, Requests},
};

use super::checker::{Context, Findings, Write};
use crate::{
    state::cluster::JobRef,
    view::{Charge, Name, Phase, Pod, Workload, by_resource},
};

/// What the running pods of the Workloads with quota ask for. It is brought up to date only while an
/// overlap is open.
#[derive(Default)]
pub(crate) struct RunningUse {
    /// By the job's UID, for each of its ClusterQueues.
    by_job: BTreeMap<Name, Vec<(Name, Charge)>>,
    by_queue: BTreeMap<Name, Charge>,
    changed_jobs: BTreeSet<Name>,
}

impl RunningUse {
    pub(crate) fn touch(&mut self, now: Context, job_uid: &str) {
        let matters = self.by_job.contains_key(job_uid)
            || now.cluster.workloads_of(job_uid).any(Workload::holds_quota);
        if !matters {
            self.changed_jobs.remove(job_uid);
        } else if !self.changed_jobs.contains(job_uid) {
            self.changed_jobs.insert(job_uid.into());
        }
    }

    fn update(&mut self, now: Context, overlaps: &[OpenOverlap]) {
        let is_left_over = |pod: &Pod| overlaps.iter().any(|it| it.pod_uids.contains(&pod.uid));
        let runs = |pod: &&Pod| pod.is_in(Phase::Running) && !is_left_over(pod);
        for uid in std::mem::take(&mut self.changed_jobs) {
            let holders = now.cluster.workloads_of(&uid).filter(|it| it.holds_quota());
            let requests = match overlaps.iter().any(|it| it.job_uid == uid) {
                true => requests_of(now.cluster.pods_of(&uid).filter(runs)),
                false => now.cluster.pod_totals(&uid).started.clone(),
            };
            let used = |it: &Workload| (it.cluster_queue().clone(), use_of(now, it, &requests));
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
    job_uid: Name,
    /// As it was when it last held quota.
    workload: Workload,
    /// The UIDs of its pods that have not ended, and the sum of their requests.
    pod_uids: BTreeSet<Name>,
    requests: Requests,
    /// Whether one of them has been told to stop.
    has_terminating: bool,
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
        now: Context,
        job: &JobRef,
        workload: &Workload,
        pods: &[&Pod],
        finding: usize,
        counted: bool,
    ) -> Self {
        let requests = requests_of(pods.iter().copied());
        Self {
            job_uid: job.uid.clone(),
            workload: workload.clone(),
            pod_uids: pods.iter().map(|it| it.uid.clone()).collect(),
            finding,
            counted,
            began_ms: now.ms,
            measured_ms: now.ms,
            uncharged: by_resource(&use_of(now, workload, &requests)),
            requests,
            has_terminating: pods.iter().any(|it| it.is_terminating()),
            most_over: Requests::new(),
            is_over: false,
            over_ms: 0,
        }
    }

    fn queue(&self) -> &str {
        self.workload.cluster_queue()
    }

    pub(crate) fn follow_pod(&mut self, write: Write<Pod>) {
        let Some(old) = write.old.filter(|it| self.pod_uids.contains(&it.uid)) else { return };
        let freed = old.spec.requests().iter().map(|(name, it)| (name.clone(), it.scaled(-1, 1)));
        work::add(&mut self.requests, freed.collect());
        match write.new.filter(|it| it.uid == old.uid && !it.has_ended()) {
            Some(new) => {
                work::add(&mut self.requests, new.spec.requests().clone());
                self.has_terminating |= new.is_terminating();
            }
            None => drop(self.pod_uids.remove(&old.uid)),
        }
    }

    /// Adds to the finding what happens to its job, and to those that now hold quota in its queue.
    pub(crate) fn add_milestone(
        &self,
        now: Context,
        job: &JobRef,
        milestone: Option<&Milestone>,
        out: &mut Findings,
    ) {
        let holds_here = |it: &Workload| it.holds_quota() && it.cluster_queue() == self.queue();
        if job.uid == self.job_uid || now.cluster.workloads_of(&job.uid).any(holds_here) {
            out.all[self.finding].events.extend(milestone.cloned());
        }
    }

    /// Measures each overlap, and closes those whose last pod has gone.
    pub(crate) fn measure_all(
        overlaps: &mut Vec<Self>,
        running: &mut RunningUse,
        now: Context,
        out: &mut Findings,
    ) {
        if overlaps.is_empty() {
            return;
        }
        // This ledger counts what pods ask for, and not what Workloads are charged.
        let (tree, mut ledger) = (now.cluster.ledger(), now.cluster.ledger().emptied());
        running.update(now, overlaps);
        let trees = BTreeSet::from_iter(overlaps.iter().map(|it| tree.root_of(it.queue())));
        for queue in trees.into_iter().flat_map(|it| tree.queues_under(it)) {
            running.by_queue.get(queue).into_iter().for_each(|it| ledger.take(queue, it));
        }
        for overlap in overlaps.iter() {
            ledger.take(overlap.queue(), &use_of(now, &overlap.workload, &overlap.requests));
        }
        overlaps.retain_mut(|overlap| {
            overlap.pass_time(now.ms);
            if overlap.pod_uids.is_empty() {
                overlap.write_size(false, out);
                return false;
            }
            let over = by_resource(&ledger.excess(overlap.queue()));
            overlap.is_over = !over.is_empty();
            work::raise(&mut overlap.most_over, over);
            if !overlap.counted && overlap.has_terminating {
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

fn requests_of<'a>(pods: impl Iterator<Item = &'a Pod>) -> Requests {
    let mut all = Requests::new();
    pods.for_each(|pod| work::add(&mut all, pod.spec.requests().clone()));
    all
}

/// What pods ask for, in the flavors of their Workload, or else in their queue's first.
fn use_of(now: Context, workload: &Workload, requests: &Requests) -> Charge {
    let (config, queue) = (now.config(), now.cluster.cluster_queue_of(workload));
    let flavor = |resource: &str| {
        let assigned = workload.assignments().iter().find_map(|it| it.flavors.get(resource));
        let mut groups = queue
            .into_iter()
            .flat_map(|it| it.spec.resource_groups.iter())
            .filter(|it| it.covers(resource));
        assigned.or_else(|| groups.find_map(|it| Some(&it.flavors.first()?.name))).cloned()
    };
    let mut used = Charge::new();
    for (resource, amount) in requests.iter().filter(|(_, amount)| **amount > Quantity::ZERO) {
        if !config.is_uncounted(queue, resource) {
            *used.entry((flavor(resource).unwrap_or_default(), resource.into())).or_default() +=
                *amount;
        }
    }
    used
}
