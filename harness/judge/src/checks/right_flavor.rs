//! Does a Workload get the flavors, and as many pods, as its queue's settings call for?

use queueproof_model::cause::{Entitlement, Preference};

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Part, Size, sum},
        entitlement::Claimant,
        gaps,
        suspicions::Suspicion,
    },
    state::quota::Ledger,
    view::{Charge, ConditionType::*, Name, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Reserved],
    holds_when: "A pod set gets the first flavor that suits it and has room, unless \
        `flavorFungibility` says to look further before borrowing, or to preempt first. One that \
        is partly admitted gets its minimum, and as many pods as there is room for.",
    what_to_do: KUEUES_FAULT,
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct RightFlavor;

impl Checker for RightFlavor {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::Reserved(workload, before) = change else { return };
        let is_judged = now.has_informed_scheduler() && !now.is_just_edited(workload);
        let Some(queue) = now.cluster.cluster_queue_of(workload).filter(|_| is_judged) else {
            return;
        };
        let has_choice = queue.chooses_flavors()
            || workload.spec.pod_sets.iter().any(|it| it.min_count.is_some());
        // An elastic job is tied to its flavor, and a blocked scheduler may have chosen long ago.
        if !has_choice || workload.slice_to_replace().is_some() || now.was_blocked() {
            return;
        }
        // From 0.19, one that had to give way within a cycle goes on with the next flavor.
        let gave_way = before.is_some_and(Workload::gave_way);
        // For several parts, the scheduler takes up its search where its last try ended.
        let has_tried = before.is_some_and(|it| it.condition(QuotaReserved).is_some())
            || now.cluster.history_of(workload).is_some_and(|it| !now.is_recent(it.first_ms));
        let parts = Demand::of(now, workload, queue, Size::Full).map(|it| it.parts.len());
        let gap = gaps::in_fitting(now, workload, queue)
            .or(queue.spec.concurrent_admission_policy.map(|_| gaps::CONCURRENT))
            .or((gave_way || parts > Some(1) && has_tried).then_some(gaps::LONG_SEARCH));
        if let Some(gap) = gap {
            return out.leave_unjudged("work got the right flavor and size", queue.name(), gap);
        }
        if parts.is_none() {
            return;
        }
        out.exercise(Check::RightFlavor);
        let judge = |view: Context, queue: &Queue| {
            let choice = Choice::of(view, workload, queue)?;
            (0..choice.given.len())
                .find_map(|it| choice.wrong_flavor(view, queue, it).or_else(|| choice.too_few(it)))
        };
        if let Some(suspicion) = now.suspect(queue.name(), judge) {
            out.suspicions.raise(now, &workload.id, suspicion);
        }
    }
}

struct Choice<'a> {
    workload: &'a Workload,
    demand: Demand,
    /// Each part of the demand with the count that it got, and its flavor.
    given: Vec<(Part, &'a str)>,
    /// The most and the least that others had in use.
    most: Ledger,
    least: Ledger,
}

impl<'a> Choice<'a> {
    fn of(now: Context, workload: &'a Workload, queue: &Queue) -> Option<Self> {
        let demand = Demand::of(now, workload, queue, Size::Full)?.undisputed()?;
        let given = |part: &Part| {
            let assigned = workload.assignment(&part.pod_set)?;
            let flavor = assigned.flavors.get(part.each.keys().next()?.as_str())?;
            Some((part.with_count(assigned.count.unwrap_or(part.count)), flavor.as_str()))
        };
        let given = demand.parts.iter().map(given).collect::<Option<_>>()?;
        let most = now.recent.most(now.cluster.ledger_without(workload));
        Some(Self {
            workload,
            demand,
            given,
            most,
            least: now.least_for(workload, now.cluster.ledger()),
        })
    }

    /// A part on a flavor, with what the earlier parts have taken of the same pools.
    fn charge(&self, index: usize, part: &Part, flavor: &str) -> Charge {
        let own = part.on(flavor);
        let earlier = self.given[..index].iter().flat_map(|(part, flavor)| part.on(flavor));
        earlier
            .filter(|it| own.contains_key(&it.0))
            .map(|it| Charge::from([it]))
            .fold(own.clone(), |all, it| sum(all, &it))
    }

    fn suspect(
        &self,
        cause: Cause,
        ledger: Ledger,
        charge: Charge,
        may_borrow: bool,
    ) -> Option<Suspicion> {
        let queue = self.demand.queue.clone();
        Suspicion::if_wrong(cause, self.workload, ledger, move |it| {
            it.has_room(&queue, &charge) && (may_borrow || !it.borrows_with(&queue, &charge))
        })
    }

    fn wrong_flavor(&self, now: Context, queue: &Queue, index: usize) -> Option<Suspicion> {
        let ((part, flavor), name) = (&self.given[index], queue.name());
        let place = part.flavors.iter().position(|it| it == flavor)?;
        let suspect = |wanted: &Name, why, ledger, may_borrow| {
            let cause = Cause::WrongFlavor {
                pod_set: part.pod_set.to_string(),
                flavor: (*flavor).into(),
                wanted: wanted.to_string(),
                why,
            };
            self.suspect(cause, ledger, self.charge(index, part, wanted), may_borrow)
        };
        let (earlier, later) = (&part.flavors[..place], &part.flavors[place + 1..]);
        let avoids_borrowing = self.demand.avoids_borrowing;
        let in_order = earlier.iter().find_map(|it| {
            suspect(it, Preference::ComesFirst, self.most.clone(), !avoids_borrowing)
        });
        let without_borrowing = || {
            let has_borrowed = avoids_borrowing
                && self.least.borrows_with(name, &self.charge(index, part, flavor));
            later
                .iter()
                .filter(|_| has_borrowed)
                .find_map(|it| suspect(it, Preference::NeedsNoBorrowing, self.most.clone(), false))
        };
        let by_preemption = || {
            let preempts_first = queue.preempts_first()
                && now.gate("FlavorFungibility") != Some(false)
                // Kueue looks further if the Workload would still borrow after its fewest victims.
                && !(avoids_borrowing && queue.parent().is_some())
                && self.given.len() == 1
                && part.count == self.demand.parts[0].count;
            preempts_first.then_some(())?;
            let is_known =
                &|it: &Workload| it.uid != self.workload.uid && now.stood_before(it, self.workload);
            let (preemptor, mut freed) =
                (Claimant { now, workload: self.workload, queue, is_known }, self.most.clone());
            freed.give_back(name, &preemptor.own_victims(false));
            let may = |it: &&Name| {
                preemptor.right_to(&part.on(it), &self.most) == Some(Entitlement::WithinQueue)
            };
            earlier
                .iter()
                .filter(may)
                .find_map(|it| suspect(it, Preference::ByPreemption, freed.clone(), false))
        };
        in_order.or_else(without_borrowing).or_else(by_preemption)
    }

    fn too_few(&self, index: usize) -> Option<Suspicion> {
        let (part, flavor) = &self.given[index];
        let set = self.workload.pod_set(&part.pod_set)?;
        let full = self.demand.parts[index].count;
        let least = set.min_count.filter(|_| part.count < full)?.min(full);
        let wanted = least.max(part.count + 1);
        let cause =
            Cause::TooFewPods { pod_set: part.pod_set.to_string(), count: part.count, wanted };
        let charge = match part.count < least {
            true => Charge::new(),
            // Several parts shrink together.
            false => (self.given.len() == 1).then(|| part.with_count(wanted).on(flavor))?,
        };
        self.suspect(cause, self.most.clone(), charge, true)
    }
}
