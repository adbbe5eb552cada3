//! Does the scheduler come to rest while the demand stays the same?

use std::collections::BTreeMap;

use queueproof_model::{
    cause::Restart,
    jobs::{Hold, POD_GROUP},
};

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Size},
        suspicions::Suspicion,
        waiting::Waiting,
    },
    state::{
        cluster::{JobRef, line_of},
        quota::Root,
    },
    view::{ConditionType::*, Id, Job, Meta, Name, Pod, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::QueueEdited, Topic::JobWritten, Topic::PodWritten, Topic::WorkloadWritten],
    holds_when: "While no work comes, goes or changes in a Cohort tree, no Workload is preempted \
        three times for the same other one, no job starts over five times in a row, and no victim \
        gets back the quota that its preemptor is waiting for.",
    what_to_do: "Work loses its progress again and again. Deactivate one of the Workloads to end \
        the loop. Unless another controller undoes what Kueue writes to the job, this is a fault \
        of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: false,
};

/// A race can make a preemptor try twice.
const PREEMPTIONS_IN_A_LOOP: usize = 3;
const RESTARTS_IN_A_LOOP: usize = 5;

/// What has happened in one tree since its demand last changed.
#[derive(Default)]
struct StableWindow {
    began_ms: u64,
    /// By the victim's owner and the preemptor's UID.
    preemptions: BTreeMap<(Id, Name), Preemptions>,
    /// By the owner and the way in which it starts over: how often in a row, and when last.
    restarts: BTreeMap<(Id, String), (usize, u64)>,
    /// When the demand last changed in another way than by new work.
    changed_ms: Option<u64>,
    /// The UIDs of the preemptors since whose preemption only their own victims have got quota. Once
    /// all the victims are back, the entry names the last. The queues are then as they were when
    /// the scheduler chose to preempt, so it must preempt again or admit the preemptor.
    undone: BTreeMap<Name, Option<Id>>,
}

#[derive(Default)]
struct Preemptions {
    count: usize,
    /// Whether the victim has had no quota since the last of them.
    is_out: bool,
}

#[derive(Default)]
pub(super) struct MakesProgress {
    /// By the root of their tree.
    windows: BTreeMap<Root, StableWindow>,
    rules_changed_ms: Option<u64>,
}

impl Checker for MakesProgress {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            _ if !now.has_real_scheduler() => {}
            Change::QueueEdited(write) => {
                match write.of::<Queue>() {
                    Some(queue) => now
                        .cluster
                        .trees_of(queue.both())
                        .iter()
                        .for_each(|it| drop(self.windows.remove(it))),
                    None => self.windows.clear(),
                }
                self.rules_changed_ms = write.old.map(|_| now.ms).or(self.rules_changed_ms);
            }
            Change::JobWritten(write @ Write { new: Some(job), .. })
                if is_suspended_again(now, write) =>
            {
                self.restart(now, job, Restart::Suspended, out);
            }
            Change::PodWritten(write @ Write { new: Some(pod), .. }) if is_remade(now, write) => {
                self.restart(now, pod, Restart::PodsRemade, out);
            }
            Change::WorkloadWritten(Write { old: None, new: Some(new), .. })
                if replaces_another(now, new) =>
            {
                self.restart(now, new, Restart::WorkloadRemade, out);
            }
            Change::WorkloadWritten(write) => self.on_workload(now, write, out),
            _ => {}
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        let Scope::Waiting(waiting) = scope else { return };
        let window = self.windows.get(&waiting.root).filter(|_| waiting.queue.may_preempt());
        for (uid, last) in window.iter().flat_map(|it| &it.undone) {
            if let Some((preemptor, victim)) = find(now, uid).zip(last.as_ref())
                && must_preempt_again(waiting, preemptor)
            {
                let preemptor = preemptor.id.to_string();
                duties.push(Duty::new(victim, Cause::PreemptorPassedOver { preemptor }));
            }
        }
    }
}

impl MakesProgress {
    fn restart(&mut self, now: Context, object: &Meta, how: Restart, out: &mut Findings) {
        let own = now.cluster.get(&object.id).and_then(|it| it.as_a());
        let workload =
            own.or_else(|| now.cluster.workloads_of(&now.cluster.job_ref(object)?.uid).next());
        let (window, owner) =
            (self.windows.entry(tree_of(now, workload)).or_default(), owner(now, object));
        let name = owner.map_or(&object.id, |it| &it.id);
        let (times, last_ms) = window.restarts.entry((name.clone(), how.to_string())).or_default();
        *times =
            if now.is_within_bound(std::mem::replace(last_ms, now.ms)) { *times + 1 } else { 1 };
        // Each of a server's pods, and each of its groups, starts over once for one change.
        let server = owner.filter(|it| !it.kind.has_workload()).and_then(|it| now.cluster.job(it));
        if *times
            >= RESTARTS_IN_A_LOOP.saturating_mul(server.map_or(1, |it| it.status.pod_count).max(1))
        {
            out.violation(name, Cause::RestartLoop { how });
        }
    }

    fn on_workload(&mut self, now: Context, write: Write<Workload>, out: &mut Findings) {
        let Some(workload) = write.last() else { return };
        let window = self.windows.entry(tree_of(now, Some(workload))).or_default();
        let name = || owner(now, workload).map_or(write.id, |it| &it.id);
        if changes_demand(now, write) {
            let changed_ms = write.old.map(|_| now.ms).or(window.changed_ms);
            *window = StableWindow { began_ms: now.ms, changed_ms, ..StableWindow::default() };
        } else if let Some(uid) =
            write.became(|it| it.is(Evicted)).and_then(Workload::preemptor_uid)
        {
            out.exercise(Check::MakesProgress);
            let changed_ms = window.changed_ms.max(self.rules_changed_ms);
            if now.has_informed_scheduler() && !changed_ms.is_some_and(|ms| now.is_recent(ms)) {
                window.undone.insert(uid.into(), None);
            } else {
                window.undone.remove(uid);
            }
            let so_far = window.preemptions.entry((name().clone(), uid.into())).or_default();
            so_far.count += usize::from(!std::mem::replace(&mut so_far.is_out, true));
            if so_far.count >= PREEMPTIONS_IN_A_LOOP {
                let preemptor = find(now, uid).map_or(uid.into(), |it| it.id.to_string());
                out.violation(name(), Cause::PreemptionLoop { preemptor });
            }
        } else if let Some(victim) = write.reserves() {
            let (name, is_calm) =
                (name(), !now.is_recent(window.began_ms) && now.has_informed_scheduler());
            window.undone.retain(|uid, last| {
                let own = window
                    .preemptions
                    .iter()
                    .filter(|((_, preemptor), it)| preemptor == uid && it.is_out);
                let still_out = Vec::from_iter(own.map(|((owner, _), _)| owner));
                *last = (still_out.len() == 1).then(|| write.id.clone());
                still_out.contains(&name)
            });
            for ((_, uid), so_far) in
                window.preemptions.iter_mut().filter(|((owner, _), _)| owner == name)
            {
                let is_back = std::mem::take(&mut so_far.is_out) && is_calm;
                if let Some(suspicion) =
                    is_back.then(|| passed_over(now, find(now, uid)?, victim)).flatten()
                {
                    out.suspicions.raise(now, write.id, suspicion);
                }
            }
        }
    }
}

fn must_preempt_again(waiting: &Waiting, preemptor: &Workload) -> bool {
    let Waiting { candidates, ledger, .. } = waiting;
    let own = candidates.iter().find(|(alike, _)| line_of(alike.oldest) == line_of(preemptor));
    own.is_some_and(|(_, demand)| {
        !demand.fits(ledger)
            && demand.clone().undisputed().is_some_and(|it| it.fits(&ledger.emptied()))
            && waiting.ledger_for(preemptor).is_some()
    })
}

fn tree_of(now: Context, workload: Option<&Workload>) -> Root {
    now.cluster.ledger().root_of(now.cluster.queue_named_by(workload?)?.name())
}

fn find<'a>(now: Context<'a>, uid: &str) -> Option<&'a Workload> {
    now.cluster.workload_by_uid(uid).filter(|it| !it.is(Finished))
}

/// A Deployment or the like, whose pods come and go while it asks for the same.
fn server<'a>(now: Context<'a>, object: &Meta) -> Option<&'a JobRef> {
    let is_steady = |it: &&JobRef| {
        matches!(it.kind.hold, Hold::Children("Pod" | "PodGroup")) && !now.parent_moves(object)
    };
    now.cluster.parent_ref(object).filter(is_steady)
}

fn owner<'a>(now: Context<'a>, object: &Meta) -> Option<&'a JobRef> {
    server(now, object).or_else(|| now.cluster.job_ref(object))
}

/// Whether a server has more pods than it keeps, as in a rollout.
fn surges(now: Context, workload: &Workload) -> bool {
    server(now, workload).and_then(|it| now.cluster.job(it)).is_some_and(|server| {
        let (pods, _) = now.cluster.parts_below(server);
        pods.iter().filter(|it| it.goes_on()).count() > server.status.pod_count
    })
}

fn changes_demand(now: Context, write: Write<Workload>) -> bool {
    let is_of_a_server = || write.last().is_some_and(|it| server(now, it).is_some());
    let has_job =
        |old| now.cluster.job_of(old).is_some_and(|it| !it.is_terminating() && !it.has_ended());
    match (write.old, write.new) {
        (None, new) => !is_of_a_server() || new.is_some_and(|it| surges(now, it)),
        (Some(old), None) => !is_of_a_server() && !has_job(old),
        // An eviction for another reason, such as a timeout, lets a preemptor rightly try again.
        (Some(old), Some(new)) => {
            !old.is(Evicted) && new.reason(Evicted).is_some_and(|it| it != "Preempted")
                || !old.is(Finished) && new.is(Finished) && !is_of_a_server() && !has_job(old)
                || new.is_edit_of(old)
                || old.status.reclaimable_pods != new.status.reclaimable_pods
        }
    }
}

/// An object's job, unless its own operator or a resize would explain that it starts over.
fn steady_job<'a>(now: Context<'a>, object: &Meta) -> Option<&'a JobRef> {
    let job = now.cluster.job_ref(object).filter(|it| !it.kind.makes_own_workloads())?;
    let resized_ms = now.cluster.job(job).and_then(|it| now.cluster.resized_ms(it));
    resized_ms.is_none_or(|ms| !now.is_recent(ms)).then_some(job)
}

/// A job's first Workload is new demand, and so is that of each new pod.
fn replaces_another(now: Context, workload: &Workload) -> bool {
    steady_job(now, workload).is_some_and(|job| match job.kind.hold {
        Hold::Gate => *job.kind == POD_GROUP && server(now, workload).is_some(),
        _ => {
            let history = now.cluster.job(job).and_then(|it| now.cluster.history_of(it));
            history.is_some_and(|it| it.workloads > 1) && workload.slice_to_replace().is_none()
        }
    })
}

fn is_remade(now: Context, write: Write<Pod>) -> bool {
    let stopped =
        write.became(|it| it.is_terminating() && (it.is(TerminationTarget) || it.is_gated()));
    stopped.is_some_and(|it| steady_job(now, it).is_some() && server(now, it).is_some())
}

fn is_suspended_again(now: Context, write: Write<Job>) -> bool {
    let suspended = write.old.and(write.became(Job::is_suspended)).filter(|_| !write.is_to("Pod"));
    suspended
        .and_then(|it| steady_job(now, it))
        .is_some_and(|job| now.cluster.workloads_of(&job.uid).any(Workload::may_run))
}

/// With fair sharing, or where the victim comes first in the Cohort's order, it may have the quota back.
fn passed_over(now: Context, preemptor: &Workload, victim: &Workload) -> Option<Suspicion> {
    let queue = now.cluster.queue_named_by(preemptor).filter(|_| preemptor.is_waiting())?;
    let demand = Demand::of(now, preemptor, queue, Size::Least)?.undisputed()?;
    let ledger = now.cluster.ledger_without(victim);
    let borrows = ledger.borrows_with(queue.name(), &demand.choose(&ledger)?);
    let victim_borrows = ledger.borrows_with(victim.cluster_queue(), victim.charge());
    let is_first = (borrows, -preemptor.priority()) < (victim_borrows, -victim.priority());
    if now.config().shares_fairly() && borrows || !is_first || demand.fits(&now.cluster.ledger()) {
        return None;
    }
    let cause = Cause::PreemptorPassedOver { preemptor: preemptor.id.to_string() };
    Some(Suspicion::if_wrong(cause, victim, ledger, move |it| demand.fits(it))?.passing(preemptor))
}
