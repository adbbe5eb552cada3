//! Was each preemption allowed, and needed?

use std::collections::BTreeMap;

use queueproof_model::cause::Injustice;

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Size},
        entitlement::Claimant,
        policies,
        suspicions::Suspicion,
    },
    state::{cluster::Cluster, quota::Ledger},
    view::{Charge, Id, Name, Preemptor, Queue, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Evicted, Topic::Reserved],
    holds_when: "Each preempted Workload made way for one that was waiting. That one's policies \
        allow it: `withinClusterQueue`, `reclaimWithinCohort` from a queue that borrows, \
        `borrowWithinCohort`, and the shares of fair sharing. And it would not have fitted without \
        that quota.",
    what_to_do: KUEUES_FAULT,
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

/// Past this many victims of one preemptor, each is judged by itself.
const MOST_VICTIMS: usize = 64;

#[derive(Clone)]
struct Victim {
    id: Id,
    queue: Name,
    charge: Charge,
    ms: u64,
}

#[derive(Default)]
pub(super) struct PreemptionIsJust {
    /// By the preemptor's UID, the victims that it has chosen together.
    victims: BTreeMap<Name, Vec<Victim>>,
}

impl Checker for PreemptionIsJust {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            // Whoever is preempted from now on is chosen anew.
            Change::Reserved(..) => self.victims.clear(),
            Change::Evicted(evicted, Some(victim))
                if victim.holds_quota() && now.has_real_scheduler() && !now.is_early() =>
            {
                match evicted.preemptor() {
                    Some(Preemptor::Uid(uid)) if !now.recent.has_gone(uid) => {
                        self.judge(now, uid, victim, out)
                    }
                    Some(Preemptor::Unnamed) => judge_unnamed(now, victim, out),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

impl PreemptionIsJust {
    fn judge(&mut self, now: Context, uid: &str, victim: &Workload, out: &mut Findings) {
        out.exercise(Check::PreemptionIsJust);
        let preemptor = now.cluster.workload_by_uid(uid);
        let awaits_nodes =
            |it: &Workload| it.assignments().iter().any(|it| it.delayed_topology_request.is_some());
        if preemptor.is_none_or(|it| {
            !it.is_waiting()
                && now.has_stood(it)
                && !awaits_nodes(it)
                && it.status.unhealthy_nodes.is_none()
        }) {
            return out.violation(&victim.id, Cause::NoPreemptor { uid: uid.into() });
        }
        let is_plain = |it: &&Workload| {
            it.is_waiting() && !now.is_just_edited(it) && !now.is_just_edited(victim)
        };
        let Some((preemptor, queue)) =
            preemptor.filter(is_plain).and_then(|it| Some((it, now.cluster.queue_named_by(it)?)))
        else {
            return;
        };

        let victims = self.victims.entry(uid.into()).or_default();
        victims.retain(|it| now.is_recent(it.ms) && it.id != victim.id);
        if victims.len() >= MOST_VICTIMS {
            victims.clear();
        }
        let (id, charge) = (victim.id.clone(), victim.charge().clone());
        victims.push(Victim { id, queue: victim.cluster_queue().clone(), charge, ms: now.ms });
        let judged = |view: Context, queue: &Queue| {
            let case = Case::of(view, preemptor, queue, victims)?;
            // A manager that has just started knows a queue's policies, and may not yet know its Cohort.
            let is_informed = now.has_informed_scheduler();
            let forbidden = case
                .against_policy(victim)
                .or_else(|| is_informed.then(|| case.against_quota(victim))?);
            forbidden
                .map(|it| (victim.id.clone(), it))
                .or_else(|| is_informed.then(|| case.needless())?)
        };
        if let Some((victim, suspicion)) = now.suspect(queue.name(), judged) {
            out.suspicions.raise(now, &victim, suspicion);
        }
    }
}

/// With no preemptor to go by, a preemption is wrong only if nobody could have been one.
fn judge_unnamed(now: Context, victim: &Workload, out: &mut Findings) {
    let is_unexplained = |view: &Cluster| {
        let (now, ledger) = (Context { cluster: view, ..now }, view.ledger());
        let may_preempt = |queue: &Queue| {
            let is_own = queue.name() == victim.cluster_queue();
            let policy = if is_own { queue.within_queue() } else { queue.reclaim() };
            let mut waiting = view
                .lines_in(queue.name(), u64::MAX)
                .filter_map(|(_, line)| view.get(&line.first()?.1)?.as_a());
            policy != "Never"
                && (now.recent.has_lost_waiting_work()
                    || waiting.any(|it| policies::allows(now, policy, it, victim) != Some(false)))
        };
        let queues = ledger.queues_under(ledger.root_of(victim.cluster_queue()));
        (!queues.filter_map(|it| view.cluster_queue(it)).any(may_preempt)).then_some(())
    };
    if now.in_every_view(is_unexplained).is_some() && !now.is_just_edited(victim) {
        out.violation(&victim.id, Cause::PreemptedByNobody);
    } else {
        out.doubt(format!(
            "{} was preempted with a message that names no preemptor in words that queueproof knows, so that preemption is not judged",
            victim.id
        ));
    }
}

/// One preemptor, and its victims so far. The last is the one that has just been evicted.
struct Case<'a> {
    now: Context<'a>,
    preemptor: &'a Workload,
    queue: &'a Queue,
    victims: &'a [Victim],
    ledger: Ledger,
    most: Ledger,
}

fn without<'a>(ledger: &Ledger, victims: impl Iterator<Item = &'a Victim>) -> Ledger {
    let mut ledger = ledger.clone();
    victims.for_each(|it| ledger.give_back(&it.queue, &it.charge));
    ledger
}

impl<'a> Case<'a> {
    fn of(
        now: Context<'a>,
        preemptor: &'a Workload,
        queue: &'a Queue,
        victims: &'a [Victim],
    ) -> Option<Self> {
        // In a view in which it leads elsewhere, other policies hold.
        now.cluster
            .queue_named_by(preemptor)
            .is_none_or(|it| it.name() == queue.name())
            .then_some(())?;
        let ledger = now.cluster.ledger();
        Some(Self { now, preemptor, queue, victims, most: now.recent.most(ledger.clone()), ledger })
    }

    fn suspect(
        &self,
        why: Injustice,
        is_wrong: impl Fn(&Ledger) -> bool + Send + 'static,
    ) -> Option<Suspicion> {
        let cause = Cause::PreemptionForbidden { preemptor: self.preemptor.id.to_string(), why };
        Suspicion::if_wrong(cause, self.preemptor, self.most.clone(), is_wrong)
    }

    fn against_policy(&self, victim: &Workload) -> Option<Suspicion> {
        let (field, policy) = match self.queue.name() == victim.cluster_queue() {
            true => ("withinClusterQueue", self.queue.within_queue()),
            false => ("reclaimWithinCohort", self.queue.reclaim()),
        };
        let (own, other) =
            (self.ledger.root_of(self.queue.name()), self.ledger.root_of(victim.cluster_queue()));
        let why = match policies::allows(self.now, policy, self.preemptor, victim) {
            _ if own != other => Injustice::OtherCohort,
            Some(false) => Injustice::Policy { field, policy: policy.into() },
            _ => return None,
        };
        self.suspect(why, |_| true)
    }

    fn against_quota(&self, victim: &Workload) -> Option<Suspicion> {
        let other = Some(victim.cluster_queue()).filter(|it| *it != self.queue.name())?;
        self.taken_from_nominal(other).or_else(|| self.taken_while_borrowing(victim))
    }

    /// Whichever of a queue's victims was chosen last, the queue must still have been borrowing.
    fn taken_from_nominal(&self, other: &str) -> Option<Suspicion> {
        let victims = Vec::from_iter(self.victims.iter().filter(|it| it.queue == other).cloned());
        let demand = Demand::of(self.now, self.preemptor, self.queue, Size::Full);
        // With fair sharing, to borrow anything at all is enough.
        let pools = match demand.filter(|_| !self.now.config().shares_fairly()) {
            Some(demand) => Vec::from_iter(demand.on_every_flavor().into_keys()),
            None => Vec::from_iter(self.ledger.usage(other).map(|it| it.0.clone())),
        };
        let (own, other) = (self.queue.name().to_owned(), other.to_owned());
        self.suspect(Injustice::WithinNominal, move |ledger| {
            let mut with_last = victims
                .iter()
                .map(|last| without(ledger, victims.iter().filter(|it| it.id != last.id)));
            !with_last.any(|it| it.borrows_from(&other, &own, &pools))
        })
    }

    /// In a deeper tree a queue may borrow from its own Cohort and still reclaim, so only a flat one
    /// is judged.
    fn taken_while_borrowing(&self, victim: &Workload) -> Option<Suspicion> {
        let (now, own) = (self.now, self.queue.name());
        let demand = Demand::of(now, self.preemptor, self.queue, Size::Least)
            .filter(|_| self.ledger.is_in_flat_cohort(own))?;
        let mut least = now.least_for(self.preemptor, self.ledger.clone());
        least.give_back(
            own,
            &Claimant { now, workload: self.preemptor, queue: self.queue, is_known: &|_| true }
                .own_victims(true),
        );
        let assignments = demand.assignments().filter(|it| !it.is_empty())?;
        if !now.config().shares_fairly() {
            let is_spared =
                policies::allows_while_borrowing(now, self.queue, self.preemptor, victim)
                    == Some(false);
            let borrows = assignments.iter().all(|it| least.borrows_with(own, it));
            return self.suspect(Injustice::WhileBorrowing, move |_| is_spared && borrows);
        }
        // What is within the nominal quota of one pool may be reclaimed whatever the shares.
        let borrows_all = |charge: &Charge| {
            charge
                .iter()
                .filter(|it| victim.charge().contains_key(it.0))
                .all(|(pool, amount)| least.borrows_with(own, &[(pool.clone(), *amount)].into()))
        };
        let share_with = |charge: &Charge| {
            let mut ledger = least.clone();
            ledger.take(own, charge);
            if borrows_all(charge) {
                policies::weighted_share(&ledger, own, self.queue.weight()).0
            } else {
                0.0
            }
        };
        let own_share = assignments.iter().map(share_with).fold(f64::INFINITY, f64::min);
        let (last, weight) =
            (self.victims.last()?.clone(), now.cluster.cluster_queue_of(victim)?.weight());
        let is_initial = now.config().compares_initial_share();
        self.suspect(Injustice::FairShare, move |ledger| {
            let share = |ledger: &Ledger| policies::weighted_share(ledger, &last.queue, weight).1;
            own_share > share(&without(ledger, [&last].into_iter()))
                && !(is_initial && own_share < share(ledger))
        })
    }

    fn needless(&self) -> Option<(Id, Suspicion)> {
        let demand = Demand::of(self.now, self.preemptor, self.queue, Size::Full)
            .filter(|it| !it.is_on_nodes)?;
        // Kueue counts an elastic job's old slice among the victims of its new one.
        self.preemptor.slice_to_replace().is_none().then_some(())?;
        let assignments = demand.assignments()?;
        let looks_further = !self.queue.preempts_first();
        let elsewhere =
            demand.clone().undisputed().filter(|it| looks_further && it.parts.len() == 1);
        self.victims.iter().find_map(|victim| {
            let cause = Cause::PreemptionNeedless { preemptor: self.preemptor.id.to_string() };
            let touches = |it: &&Charge| it.keys().any(|pool| victim.charge.contains_key(pool));
            let (touching, elsewhere) =
                (Vec::from_iter(assignments.iter().filter(touches).cloned()), elsewhere.clone());
            let (victims, id, queue) =
                (self.victims.to_vec(), victim.id.clone(), demand.queue.clone());
            let is_needless = move |ledger: &Ledger| {
                let kept = without(ledger, victims.iter().filter(|it| it.id != id));
                // Kueue may preempt more at home so as not to borrow.
                let is_at_home = victims.iter().any(|it| it.id == id && it.queue == queue);
                let fits_as_well = |it: &Charge| {
                    kept.has_room(&queue, it) && !(is_at_home && kept.borrows_with(&queue, it))
                };
                let fits_anyway = |demand: &Demand| {
                    demand.choose(ledger).is_some_and(|it| {
                        !demand.avoids_borrowing || !ledger.borrows_with(&queue, &it)
                    })
                };
                touching.iter().all(fits_as_well) || elsewhere.as_ref().is_some_and(fits_anyway)
            };
            Some((
                victim.id.clone(),
                Suspicion::if_wrong(cause, self.preemptor, self.most.clone(), is_needless)?,
            ))
        })
    }
}
