//! Does the scheduler come to rest while the demand stays the same?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::{Cause, Restart},
    check::Check,
    jobs::{self, Hold, JobRef, pods},
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    ledger::{Ledger, Root},
    moment::{Moment, Write},
    scheduler::{
        demand::{Demand, Size},
        policies,
        suspicions::{Suspicion, Suspicions},
        turn::{self, Alike, Waiting},
    },
};

/// A race can make a preemptor try twice.
const PREEMPTIONS_IN_A_LOOP: usize = 3;
const RESTARTS_IN_A_LOOP: usize = 5;

/// What has happened in one tree since its demand last changed.
#[derive(Default)]
struct Stretch {
    began_ms: u64,
    /// By the victim's owner and the preemptor's UID: how often, and whether it is out of quota since.
    preemptions: BTreeMap<(ObjectId, String), (usize, bool)>,
    /// By the owner and the way: how often in a row, and when last.
    restarts: BTreeMap<(ObjectId, String), (usize, u64)>,
    /// When the demand last changed in another way than by new work.
    changed_ms: Option<u64>,
    /// By the UID of each preemptor since whose preemption nothing but its victims got quota: the
    /// last of them, once all are back. The scheduler then faces what made it preempt.
    undone: BTreeMap<String, Option<ObjectId>>,
}

#[derive(Default)]
pub(super) struct MakesProgress {
    /// By the root of their tree.
    stretches: BTreeMap<Root, Stretch>,
    rules_changed_ms: Option<u64>,
    suspicions: Suspicions,
}

impl Checker for MakesProgress {
    fn about(&self) -> About {
        About {
            check: Check::MakesProgress,
            holds_when: "While no work comes, goes or changes in a Cohort tree, no Workload is \
                preempted three times for the same other one, no job starts over five times in \
                a row, and no victim gets back the quota that its preemptor is waiting for.",
            what_to_do: "Work loses its progress again and again. Deactivate one of the Workloads to \
                end the loop. Unless another controller undoes what Kueue writes to the job, \
                this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::Act),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        self.suspicions.on_write(now, write);
        let Some(object) = write.new.or(write.old).filter(|_| now.has_real_scheduler()) else {
            return;
        };
        if changes_rules(write) {
            if write.is_to("ResourceFlavor") {
                self.stretches.clear();
            } else {
                for root in now.cluster.trees_of(write.old.into_iter().chain(write.new)) {
                    self.stretches.remove(&root);
                }
            }
            self.rules_changed_ms = write.old.map(|_| now.ms).or(self.rules_changed_ms);
        }
        let (restart, is_workload) = (restart(now, write), write.is_to("Workload"));
        if !is_workload && restart.is_none() {
            return;
        }
        let workload = match is_workload {
            true => Some(object),
            false => now
                .cluster
                .job_ref(object)
                .and_then(|it| now.cluster.parts(&it.uid, "Workload").next()),
        };
        let queue = workload.and_then(|it| now.cluster.queue_named_by(it)).map_or("", Object::name);
        let stretch = self.stretches.entry(now.cluster.ledger().root_of(queue)).or_default();
        let owner = owner(now, object);
        let name = owner.map_or(write.id, |it| &it.id);
        if let Some(how) = restart {
            let (times, last_ms) =
                stretch.restarts.entry((name.clone(), how.to_string())).or_default();
            let is_in_a_row =
                now.ms <= std::mem::replace(last_ms, now.ms) + now.manifest.bounds.act_ms;
            *times = if is_in_a_row { *times + 1 } else { 1 };
            // Each of a server's pods, and each of its groups, starts over once for one change.
            let server =
                owner.filter(|it| !it.kind.has_workload()).and_then(|it| now.cluster.job(it));
            if *times >= RESTARTS_IN_A_LOOP.saturating_mul(server.map_or(1, jobs::pod_count).max(1))
            {
                out.violation(name, Cause::RestartLoop { how });
            }
        } else if changes_demand(now, write) {
            let changed_ms = write.old.map(|_| now.ms).or(stretch.changed_ms);
            *stretch = Stretch { began_ms: now.ms, changed_ms, ..Stretch::default() };
        } else if let Some(uid) =
            write.became(|it| it.is("Evicted")).and_then(policies::preemptor_uid)
        {
            out.exercise(Check::MakesProgress);
            let changed_ms = stretch.changed_ms.max(self.rules_changed_ms);
            if now.has_informed_scheduler() && !changed_ms.is_some_and(|ms| now.is_recent(ms)) {
                stretch.undone.insert(uid.into(), None);
            } else {
                stretch.undone.remove(uid);
            }
            let (times, is_out) =
                stretch.preemptions.entry((name.clone(), uid.into())).or_default();
            *times += usize::from(!std::mem::replace(is_out, true));
            if *times >= PREEMPTIONS_IN_A_LOOP {
                let preemptor = find(now, uid).map_or(uid.into(), |it| it.id().to_string());
                out.violation(name, Cause::PreemptionLoop { preemptor });
            }
        } else if let Some(victim) = write.reserves() {
            let is_calm = !now.is_recent(stretch.began_ms) && now.has_informed_scheduler();
            stretch.undone.retain(|uid, last| {
                let is_out = |it: &(&(_, String), &(_, bool))| it.0.1 == *uid && it.1.1;
                let out: Vec<_> = stretch.preemptions.iter().filter(is_out).collect();
                *last = (out.len() == 1).then(|| write.id.clone());
                out.iter().any(|it| it.0.0 == *name)
            });
            for ((_, uid), (_, is_out)) in
                stretch.preemptions.iter_mut().filter(|it| it.0.0 == *name)
            {
                let is_back = std::mem::take(is_out) && is_calm;
                if let Some(suspicion) =
                    is_back.then(|| passed_over(now, find(now, uid)?, victim)).flatten()
                {
                    self.suspicions.raise(now, write.id.clone(), suspicion);
                }
            }
        }
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        self.suspicions.owed(now, duties);
    }

    fn owed_by_quota(&self, now: Moment, ledger: &Ledger, queue: &Value, duties: &mut Vec<Duty>) {
        let Some(stretch) = self.stretches.get(&ledger.root_of(queue.name())) else { return };
        let undone = stretch.undone.iter().filter(|_| policies::may_preempt(queue));
        for (preemptor, victim) in
            undone.filter_map(|(uid, last)| Some((find(now, uid)?, last.as_ref()?)))
        {
            let line = now.cluster.line_of(&preemptor.id());
            let is_its = |it: &(Alike, Demand)| now.cluster.line_of(&it.0.oldest.id()) == line;
            if let Some((_, demand)) = turn::candidates(now, queue).find(is_its)
                && !demand.fits(ledger)
                && demand.undisputed().is_some_and(|it| it.fits(&ledger.emptied()))
                && Waiting::of(now, ledger, queue).ledger_for(preemptor).is_some()
            {
                let preemptor = preemptor.id().to_string();
                duties.push(Duty::new(victim.clone(), Cause::PreemptorPassedOver { preemptor }));
            }
        }
    }
}

fn find<'a>(now: Moment<'a>, uid: &str) -> Option<&'a Value> {
    now.cluster.workload_by_uid(uid).filter(|it| !it.is("Finished"))
}

/// A Deployment or the like, whose pods come and go while it asks for the same.
fn server<'a>(now: Moment<'a>, object: &Value) -> Option<&'a JobRef> {
    let is_steady = |it: &&JobRef| {
        matches!(it.kind.hold, Hold::Children("Pod" | "PodGroup")) && !now.parent_moves(object)
    };
    now.cluster.parent_ref(object).filter(is_steady)
}

fn owner<'a>(now: Moment<'a>, object: &Value) -> Option<&'a JobRef> {
    server(now, object).or_else(|| now.cluster.job_ref(object))
}

fn changes_rules(write: Write) -> bool {
    let is_rule = ["ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"]
        .contains(&write.id.kind.as_str());
    is_rule && write.old.map(|it| &it["spec"]) != write.new.map(|it| &it["spec"])
}

/// Whether a server has more pods than it keeps, as in a rollout.
fn surges(now: Moment, workload: &Value) -> bool {
    server(now, workload).and_then(|it| now.cluster.job(it)).is_some_and(|server| {
        now.cluster.parts_below(server, "Pod").iter().filter(|it| work::pod_goes_on(it)).count()
            > jobs::pod_count(server)
    })
}

fn changes_demand(now: Moment, write: Write) -> bool {
    let is_of_a_server = write.new.or(write.old).is_some_and(|it| server(now, it).is_some());
    let has_job = write
        .old
        .and_then(|it| now.cluster.job_of(it))
        .is_some_and(|it| !it.is_terminating() && !jobs::has_ended(it));

    match (write.old, write.new) {
        (None, new) => !is_of_a_server || new.is_some_and(|it| surges(now, it)),
        (Some(_), None) => !is_of_a_server && !has_job,
        // An eviction for another reason, such as a timeout, lets a preemptor rightly try again.
        (Some(old), Some(new)) => {
            let is_evicted = !old.is("Evicted")
                && work::reason(new, "Evicted").is_some_and(|it| it != "Preempted");
            let has_ended =
                !old.is("Finished") && new.is("Finished") && !is_of_a_server && !has_job;
            is_evicted
                || has_ended
                || work::is_edited(old, new)
                || old.at("status.reclaimablePods") != new.at("status.reclaimablePods")
        }
    }
}

/// How a write shows that a job starts over, with no eviction to explain it.
fn restart(now: Moment, write: Write) -> Option<Restart> {
    let (new, job) = (write.new?, now.cluster.job_ref(write.new?)?);
    let history = now.cluster.job(job).and_then(|it| now.cluster.history_of(it));
    if job.kind.makes_own_workloads()
        || history.and_then(|it| it.resized_ms).is_some_and(|ms| now.is_recent(ms))
    {
        return None;
    }
    if write.is_to("Workload") {
        // A job's first Workload is new demand, and so is that of each new pod.
        let is_first = history.is_none_or(|it| it.workloads <= 1);
        let is_remade = match job.kind.hold {
            Hold::Gate => *job.kind == jobs::POD_GROUP && server(now, new).is_some(),
            _ => !is_first && work::slice_to_replace(new).is_none(),
        };
        (write.old.is_none() && is_remade).then_some(Restart::WorkloadRemade)
    } else if write.is_to("Pod") {
        let is_stopped =
            |it: &Value| it.is_terminating() && (it.is("TerminationTarget") || pods::is_gated(it));
        (write.became(is_stopped).is_some() && server(now, new).is_some())
            .then_some(Restart::PodsRemade)
    } else {
        let is_admitted = || {
            now.cluster
                .parts(&job.uid, "Workload")
                .any(|it| work::is_admitted(it) && !it.is("Evicted"))
        };
        let is_suspended = write.old.is_some()
            && *write.id == job.id
            && write.became(jobs::is_suspended).is_some();
        (is_suspended && is_admitted()).then_some(Restart::Suspended)
    }
}

/// With fair sharing, or where the victim comes first in the Cohort's order, it may have the quota back.
fn passed_over(now: Moment, preemptor: &Value, victim: &Value) -> Option<Suspicion> {
    let queue = now.cluster.queue_named_by(preemptor).filter(|_| work::is_waiting(preemptor))?;
    let demand = Demand::of(now, preemptor, queue, Size::Least)?.undisputed()?;
    let ledger = now.cluster.ledger_without(victim);
    let borrows = ledger.borrows_with(queue.name(), &demand.choose(&ledger)?);
    let victim_borrows = ledger.borrows_with(work::cluster_queue(victim), &work::charge(victim));
    let is_first =
        (borrows, -work::priority(preemptor)) < (victim_borrows, -work::priority(victim));
    if policies::shares_fairly(now.config()) && borrows
        || !is_first
        || demand.fits(&now.cluster.ledger())
    {
        return None;
    }
    let cause = Cause::PreemptorPassedOver { preemptor: preemptor.id().to_string() };
    Some(
        Suspicion::if_wrong(cause, victim.uid(), ledger, move |it| demand.fits(it))?
            .passing(preemptor.uid()),
    )
}
