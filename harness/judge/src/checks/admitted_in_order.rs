//! Does a queue admit its Workloads in their order?

use std::collections::BTreeSet;

use super::checker::*;
use crate::{
    scheduler::{
        demand::{self, Demand, Size},
        order, placement,
        suspicions::Suspicion,
        turn::{Alike, FRONT},
    },
    view::{Name, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten, Topic::Evicted, Topic::Reserved, Topic::Forgotten],
    holds_when: "No Workload gets quota ahead of one that its ClusterQueue puts first, by priority \
        and then by time, and that would have fitted. Under StrictFIFO none does, whether or not \
        the first fits.",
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
    }
}

impl AdmittedInOrder {
    fn judge(&mut self, now: Context, before: &Workload, admitted: &Workload, out: &mut Findings) {
        let (name, is_preemptor) = (admitted.cluster_queue(), self.preemptors.remove(&before.uid));
        if !now.has_informed_scheduler()
            || now.was_blocked()
            || now.is_just_edited(admitted)
            || rivals(now, name, admitted).next().is_none()
        {
            return;
        }
        out.exercise(Check::AdmittedInOrder);
        let judge = |view: Context, queue: &Queue| {
            out_of_turn(view, queue, (before, admitted), is_preemptor)
        };
        now.suspect(name, judge)
            .into_iter()
            .for_each(|it| out.suspicions.raise(now, &admitted.id, it));
    }
}

/// The Workloads that were surely in a ClusterQueue when the scheduler chose this one.
fn rivals<'a>(
    now: Context<'a>,
    queue: &'a str,
    admitted: &'a Workload,
) -> impl Iterator<Item = &'a Workload> {
    let its = now.cluster.cluster_queue(queue);
    let is_in_queue = move |Alike { oldest, .. }: &Alike| {
        its.is_some_and(|it| placement::takes_namespace(now.cluster, it, oldest.namespace()))
            && !oldest.is_held()
            && oldest.requeue_at().is_none()
            && !oldest.is_out_of_queue()
    };
    let all = Alike::all_in(now, queue).filter(is_in_queue).flat_map(Alike::front);
    all.filter(move |it| now.stood_before(it, admitted))
}

fn out_of_turn(
    now: Context,
    queue: &Queue,
    (before, admitted): (&Workload, &Workload),
    is_preemptor: bool,
) -> Option<Suspicion> {
    let mut rivals = Vec::from_iter(rivals(now, queue.name(), admitted));
    rivals.sort_by_key(|it| (it.namespace(), it.name()));
    let mut ahead = rivals.iter().filter(|it| order::is_ahead(now, queue, it, before)).peekable();
    ahead.peek()?;
    let (ledger, strict) = (now.cluster.ledger_without(admitted), queue.is_strict());
    let most = now.recent.most(ledger.clone());
    // Workloads that have all been found not to fit are taken up again together, when quota is freed.
    let are_woken_together = now.had_stood(admitted)
        && rivals.len() <= SHORT_QUEUE
        && now.recent.releases(&ledger, queue.name()) == 1;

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
        Some(suspicion?.passing(rival))
    })
}
