//! Do Workloads get quota in their order, within a queue and between the queues of a Cohort tree?

use std::collections::{BTreeMap, BTreeSet};

use super::checker::*;
use crate::{
    scheduler::{
        contest::Contest,
        demand::{self, Demand, Size},
        gaps::{self, Gap},
        order::{self, Ordering},
        past_use::PastUse,
        suspicions::Suspicion,
        turn::{self, Alike, FRONT},
    },
    state::cluster::Cluster,
    view::{Name, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[
        Topic::Written,
        Topic::WorkloadWritten,
        Topic::Evicted,
        Topic::Reserved,
        Topic::Admitted,
        Topic::Forgotten,
    ],
    holds_when: "No Workload gets quota ahead of one that its ClusterQueue puts first, and that \
        would have fitted. The order is by past use under admission fair sharing, then by priority \
        and then by time. Under StrictFIFO none does, whether or not the first fits. Quota that is \
        freed in a Cohort goes first to the queue that borrows less, or has the smaller share.",
    what_to_do: KUEUES_FAULT,
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

/// The scheduler looks at one Workload of a queue at a time. In a longer queue than this, quota may
/// be freed while it is still on its way through, and then goes to whichever comes next.
const SHORT_QUEUE: usize = FRONT - 1;

#[derive(Default)]
pub(super) struct AdmittedInOrder {
    /// The UIDs of the waiting Workloads for which others have been preempted.
    preemptors: BTreeSet<Name>,
    /// By ClusterQueue, when such a Workload last got quota.
    preemptor_admitted_ms: BTreeMap<Name, u64>,
    past_use: PastUse,
}

impl Checker for AdmittedInOrder {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Evicted(victim, _) => {
                self.preemptors.extend(victim.preemptor_uid().map(Name::from))
            }
            Change::WorkloadWritten(write)
                if !write.new.is_some_and(Workload::is_waiting) && write.reserves().is_none() =>
            {
                write.old.map(|it| self.preemptors.remove(&it.uid));
            }
            Change::Forgotten(uid) => drop(self.preemptors.remove(uid)),
            Change::Reserved(admitted, Some(before)) => self.judge(now, before, admitted, out),
            _ => {}
        }
        // A reservation is judged by the use that was there before it.
        self.past_use.follow(now, change);
    }
}

impl AdmittedInOrder {
    fn judge(&mut self, now: Context, before: &Workload, admitted: &Workload, out: &mut Findings) {
        let is_preemptor = self.preemptors.remove(&before.uid);
        if is_preemptor {
            self.preemptor_admitted_ms.insert(admitted.cluster_queue().clone(), now.ms);
        }
        if !now.has_informed_scheduler() || now.was_blocked() || now.is_just_edited(admitted) {
            return;
        }
        self.within_queue(now, (before, admitted), is_preemptor, out);
        // A preemptor, and whatever waited behind it, is tried before the other queues are woken.
        let preemptor_ms = self.preemptor_admitted_ms.get(admitted.cluster_queue());
        if !preemptor_ms.is_some_and(|ms| now.is_recent(*ms)) {
            self.between_queues(now, before, admitted, out);
        }
    }

    fn within_queue(
        &self,
        now: Context,
        (before, admitted): (&Workload, &Workload),
        is_preemptor: bool,
        out: &mut Findings,
    ) {
        let Some(queue) = now.cluster.cluster_queue_of(admitted) else { return };
        let oldest = lines(now, queue).map(|it| it.oldest);
        let oldest = oldest.filter(|it| now.stood_before(it, admitted)).take(SHORT_QUEUE);
        let gaps = Vec::from_iter(oldest.map(|it| self.gap(now, queue, before, it)));
        for gap in gaps.iter().flatten() {
            out.leave_unjudged("work is admitted in order", queue.name(), gap);
        }
        if gaps.contains(&None) {
            out.exercise(Check::AdmittedInOrder);
        }
        let judge = |view: Context, queue: &Queue| {
            out_of_turn(view, queue, &self.past_use, (before, admitted), is_preemptor)
        };
        now.suspect(queue.name(), judge)
            .into_iter()
            .for_each(|it| out.suspicions.raise(now, &admitted.id, it));
    }

    /// Why the model cannot tell which of two Workloads of a queue should get quota, if it cannot.
    fn gap(&self, now: Context, queue: &Queue, one: &Workload, other: &Workload) -> Option<Gap> {
        let is_ahead = |first, second| self.past_use.is_ahead(now, queue, first, second);
        let is_by_use = order::ordering(now, queue, one, other) != Ordering::ByPriority;
        // Under StrictFIFO it does not matter whether the first has room on the nodes.
        let of = |it| {
            gaps::in_ranking(now, it, queue)
                .filter(|it| *it != gaps::ON_NODES || !queue.is_strict())
        };
        of(one).or_else(|| of(other)).or_else(|| {
            (is_by_use && !is_ahead(one, other) && !is_ahead(other, one))
                .then_some(gaps::UNKNOWN_USE)
        })
    }

    fn between_queues(
        &self,
        now: Context,
        before: &Workload,
        admitted: &Workload,
        out: &mut Findings,
    ) {
        let (question, name) =
            ("work rightly came before that of other queues", admitted.cluster_queue());
        let contest = match Contest::of(now, before, admitted) {
            Ok(Some(contest)) => contest,
            Ok(None) => return,
            Err(gap) => return out.leave_unjudged(question, name, gap),
        };
        // A preemptor may stay at the head of its queue, and have quota kept for it.
        if contest.waiting().any(|it| self.preemptors.contains(&it.uid)) {
            return;
        }
        for (queue, head) in contest.displaced(&self.past_use) {
            if let Some(gap) = contest.gap(queue, head) {
                out.leave_unjudged(question, name, gap);
                continue;
            }
            out.exercise(Check::AdmittedInOrder);
            let judge = |cluster: &Cluster| {
                let contest = Contest::of(Context { cluster, ..now }, before, admitted).ok()??;
                let (queue, head) =
                    contest.displaced(&self.past_use).find(|it| it.1.uid == head.uid)?;
                contest.passed_over(queue, head)
            };
            if let Some(suspicion) = now.in_every_view(judge) {
                out.suspicions.raise(now, &admitted.id, suspicion);
            }
        }
    }
}

/// The lines that a ClusterQueue surely offers to the scheduler.
fn lines<'a>(now: Context<'a>, queue: &'a Queue) -> impl Iterator<Item = Alike<'a>> {
    Alike::all_in(now, queue.name()).filter(move |it| turn::is_in_queue(now, queue, it.oldest))
}

fn out_of_turn(
    now: Context,
    queue: &Queue,
    past_use: &PastUse,
    (before, admitted): (&Workload, &Workload),
    is_preemptor: bool,
) -> Option<Suspicion> {
    // These were surely in the queue when the scheduler chose.
    let all = lines(now, queue).flat_map(Alike::front);
    let mut rivals = Vec::from_iter(all.filter(|it| now.stood_before(it, admitted)));
    rivals.sort_by_key(|it| (it.namespace(), it.name()));
    let mut ahead = rivals.iter().filter(|it| past_use.is_ahead(now, queue, it, before)).peekable();
    ahead.peek()?;
    let (ledger, strict) = (now.cluster.ledger_without(admitted), queue.is_strict());
    let most = now.recent.most(ledger.clone());
    // Workloads that have all been found not to fit are taken up again together, when quota is freed.
    let are_woken_together = now.had_stood(admitted)
        && rivals.len() <= SHORT_QUEUE
        && now.recent.has_one_release(&ledger, queue.name());

    ahead.take(SHORT_QUEUE).find_map(|rival| {
        let cause = Cause::AdmittedOutOfTurn {
            queue: queue.id.to_string(),
            passed: rival.id.to_string(),
            strict,
        };

        let suspicion = if strict {
            // One whose devices Kueue cannot count is never queued.
            demand::unmodelled(now, rival, queue)
                .is_none()
                .then(|| Suspicion::if_wrong(cause, admitted, ledger.clone(), |_| true))?
        } else {
            let demand = Demand::of(now, rival, queue, Size::Least)?.undisputed()?;
            // A preemptor keeps what it has freed, unless the rival could have freed as much.
            let is_no_larger = || {
                let own = admitted.charge();
                demand
                    .assignments()
                    .into_iter()
                    .flatten()
                    .any(|it| it.iter().all(|(pool, amount)| own.get(pool) >= Some(amount)))
            };
            let view = if are_woken_together
                && now.has_stood(rival)
                && (!is_preemptor || is_no_larger())
            {
                &ledger
            } else {
                &most
            };
            Suspicion::if_wrong(cause, admitted, view.clone(), move |it| demand.fits(it))
        };
        if order::ordering(now, queue, rival, before) == Ordering::ByPriority {
            return Some(suspicion?.passing(rival));
        }
        // A reservation adds to its LocalQueue's use before it is written.
        let rival = Workload::clone(rival);
        Some(suspicion?.unless(move |it| it.shares_local_queue_with(&rival)))
    })
}
