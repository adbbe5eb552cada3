//! Does a queue admit its Workloads in their order?

use std::collections::BTreeSet;

use queueproof_model::{
    cause::Cause,
    check::Check,
    config::blocks_admission,
    object::Object,
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty, KUEUES_FAULT},
    findings::Findings,
    moment::{Moment, Write},
    placement,
    scheduler::{
        demand::{self, Demand, Size},
        order, policies,
        suspicions::{Suspicion, Suspicions},
        turn::{Alike, FRONT},
    },
};

/// The scheduler looks at one Workload of a queue at a time. In a longer queue than this, quota may
/// be freed while it is still on its way through, and then goes to whichever comes next.
const SHORT_QUEUE: usize = FRONT - 1;

#[derive(Default)]
pub(super) struct AdmittedInOrder {
    /// The UIDs of the waiting Workloads for which others have been preempted.
    preemptors: BTreeSet<String>,
    suspicions: Suspicions,
}

impl Checker for AdmittedInOrder {
    fn about(&self) -> About {
        About {
            check: Check::AdmittedInOrder,
            holds_when: "No Workload gets quota ahead of one that its ClusterQueue puts first, by \
                priority and then by time, and that would have fitted. Under StrictFIFO none \
                does, whether or not the first fits.",
            what_to_do: KUEUES_FAULT,
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        self.suspicions.on_write(now, write);
        let evicted = write.became(|it| write.is_to("Workload") && it.is("Evicted"));
        self.preemptors.extend(evicted.and_then(policies::preemptor_uid).map(String::from));
        let leaves = write
            .old
            .filter(|_| write.is_to("Workload") && !write.new.is_some_and(work::is_waiting));
        let is_preemptor = leaves.is_some_and(|it| self.preemptors.remove(it.uid()));
        let Some((admitted, before)) = write.reserves().zip(write.old) else { return };
        // The scheduler may have chosen long ago, and waited for other pods since.
        let has_waited = blocks_admission(now.config())
            && now.recent.usage.unblocked_ms.is_some_and(|ms| now.is_recent(ms));
        let name = work::cluster_queue(admitted);
        if !now.has_informed_scheduler()
            || has_waited
            || now.is_just_edited(admitted)
            || rivals(now, name, admitted).next().is_none()
        {
            return;
        }
        out.exercise(Check::AdmittedInOrder);
        if let Some(suspicion) = now
            .suspect(name, |view, queue| out_of_turn(view, queue, (before, admitted), is_preemptor))
        {
            self.suspicions.raise(now, write.id.clone(), suspicion);
        }
    }

    fn owed(&mut self, now: Moment, duties: &mut Vec<Duty>) {
        self.suspicions.owed(now, duties);
    }
}

/// The Workloads that were surely in a ClusterQueue when the scheduler chose this one.
fn rivals<'a>(
    now: Moment<'a>,
    queue: &'a str,
    admitted: &'a Value,
) -> impl Iterator<Item = &'a Value> {
    let its = now.cluster.find("ClusterQueue", "", queue);
    let is_in_queue = move |Alike { oldest, .. }: &Alike| {
        its.is_some_and(|it| placement::takes_namespace(now.cluster, it, oldest.namespace()))
            && !work::is_held(oldest)
            && !oldest.has(REQUEUE_AT)
            && oldest.condition("Requeued").is_none_or(|it| it["status"] != "False")
    };
    let all = Alike::all_in(now, queue).filter(is_in_queue).flat_map(Alike::front);
    all.filter(move |it| now.stood_before(it, admitted))
}

fn out_of_turn(
    now: Moment,
    queue: &Value,
    (before, admitted): (&Value, &Value),
    is_preemptor: bool,
) -> Option<Suspicion> {
    let mut rivals = Vec::from_iter(rivals(now, queue.name(), admitted));
    rivals.sort_by_key(|it| (it.namespace(), it.name()));
    let mut ahead = rivals.iter().filter(|it| order::is_ahead(now, queue, it, before)).peekable();
    ahead.peek()?;
    let (ledger, strict) = (now.cluster.ledger_without(admitted), order::is_strict(queue));
    let most = now.recent.usage.most(ledger.clone());
    // Those that have all been found not to fit are taken up again together, when quota is freed.
    let has_stood =
        now.cluster.history_of(admitted).is_some_and(|it| !now.is_recent(it.earlier_standing_ms));
    let are_woken_together = has_stood
        && rivals.len() <= SHORT_QUEUE
        && now.recent.usage.releases(&ledger, queue.name()) == 1;

    ahead.take(SHORT_QUEUE).find_map(|rival| {
        let cause = Cause::AdmittedOutOfTurn {
            queue: queue.id().to_string(),
            passed: rival.id().to_string(),
            strict,
        };

        let suspicion = if strict {
            // One whose devices Kueue cannot count is never queued.
            demand::unmodelled(now, rival, queue)
                .is_none()
                .then(|| Suspicion::if_wrong(cause, admitted.uid(), ledger.clone(), |_| true))?
        } else {
            let demand = Demand::of(now, rival, queue, Size::Least)?.undisputed()?;
            // A preemptor keeps what it has freed, unless the rival could have freed as much.
            let is_no_larger = || {
                let own = work::charge(admitted);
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
            Suspicion::if_wrong(cause, admitted.uid(), view.clone(), move |it| demand.fits(it))
        };
        Some(suspicion?.passing(rival.uid()))
    })
}
