//! Was each preemption allowed, and needed?

use std::collections::BTreeMap;

use queueproof_model::cause::Injustice;

use super::checker::*;
use crate::{
    scheduler::{
        demand::{Demand, Size},
        entitlement::Claimant,
        gaps::{self, Gap},
        policies,
        suspicions::Suspicion,
    },
    state::{
        cluster::Cluster,
        quota::{Branch, Ledger},
    },
    view::{Charge, ConditionType::Evicted, Id, Name, Preemptor, Queue, Workload},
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

/// Past this many queues that borrow in a tree, no Cohort's share is worked out.
const MOST_BORROWERS: usize = 64;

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
        match gap(now, preemptor, queue, victim) {
            Some(gap) => out.leave_unjudged("a preemption was needed and fair", queue.name(), gap),
            None => out.exercise(Check::PreemptionIsJust),
        }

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

/// Why the model can judge a preemption only in part, if that is so.
fn gap(now: Context, preemptor: &Workload, queue: &Queue, victim: &Workload) -> Option<Gap> {
    let ledger = now.cluster.ledger();
    let branch = ledger.branch_of(queue.name(), victim.cluster_queue());
    let is_crowded = now.config().shares_fairly()
        && branch.is_some_and(|it| borrowers_beside(&ledger, queue, it).is_none());
    gaps::in_preempting(now, preemptor, queue)
        .or(victim.is_boosted().then_some(gaps::BOOSTED))
        .or(preemptor.slice_to_replace().map(|_| gaps::GROWING))
        .or(is_crowded.then_some(gaps::CROWDED))
}

/// The other ClusterQueues of a queue's branch that borrow, unless there are too many to look at.
fn borrowers_beside<'a>(ledger: &'a Ledger, queue: &Queue, branch: Branch) -> Option<Vec<&'a str>> {
    let root = ledger.root_of(queue.name()).filter(|_| ledger.is_cohort(branch));
    let mut all = Vec::from_iter(ledger.borrowers(root).take(MOST_BORROWERS + 1));
    (all.len() <= MOST_BORROWERS).then_some(())?;
    all.retain(|it| *it != queue.name() && ledger.is_in(it, branch));
    Some(all)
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
                && (now.recent.lost_waiting_work().next().is_some()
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

    /// A preemptor borrows from the victim's side only if neither its queue's own quota covers it,
    /// nor that of a Cohort in which the victim is not.
    fn taken_while_borrowing(&self, victim: &Workload) -> Option<Suspicion> {
        let (now, own, other) = (self.now, self.queue.name(), victim.cluster_queue());
        let demand = Demand::of(now, self.preemptor, self.queue, Size::Least)?;
        let assignments = demand.assignments().filter(|it| !it.is_empty())?;
        let mut least = self.least();
        let is_covered = |ledger: &Ledger, charge: &Charge| {
            ledger.covering(own, charge).is_some_and(|it| !ledger.is_in(other, it))
        };
        if !now.config().shares_fairly() {
            let is_spared =
                policies::allows_while_borrowing(now, self.queue, self.preemptor, victim)
                    == Some(false);
            let borrows = !assignments.iter().any(|it| is_covered(&least, it));
            return self.suspect(Injustice::WhileBorrowing, move |_| is_spared && borrows);
        }
        // Kueue may have tried victims in the preemptor's own branch first, and spared them in the end.
        let (branch, other_branch) = (least.branch_of(own, other)?, least.branch_of(other, own)?);
        for queue in borrowers_beside(&self.most, self.queue, branch)? {
            let holders = now.cluster.holders_in(queue, i64::MAX);
            let policy = self.queue.reclaim();
            for it in holders
                .filter(|it| policies::allows(now, policy, self.preemptor, it) != Some(false))
            {
                least.give_back(queue, it.charge());
            }
        }
        // What is covered in one pool may be reclaimed whatever the shares.
        let reclaims = |charge: &Charge| {
            let mut contested = charge.iter().filter(|it| victim.charge().contains_key(it.0));
            contested.any(|(pool, amount)| is_covered(&least, &[(pool.clone(), *amount)].into()))
        };
        if assignments.iter().any(reclaims) {
            return None;
        }
        let shares = Vec::from_iter(assignments.iter().map(|it| least.with(own, it).share(branch)));
        let (last, is_initial) =
            (self.victims.last()?.clone(), now.config().compares_initial_share());
        self.suspect(Injustice::FairShare, move |ledger| {
            let before = ledger.share(other_branch);
            let after = without(ledger, [&last].into_iter()).share(other_branch);
            shares
                .iter()
                .all(|own| after.is_below(*own) && !(is_initial && own.may_be_below(before)))
        })
    }

    /// At most what was in use when the victims were chosen. Those in the preemptor's own queue are
    /// gone, and so are those of other preemptors, on which the scheduler may count.
    fn least(&self) -> Ledger {
        let Self { now, preemptor: workload, queue, .. } = *self;
        let mut least = now.least_for(workload, self.ledger.clone());
        let is_known = &|it: &Workload| !it.is(Evicted);
        least.give_back(
            queue.name(),
            &Claimant { now, workload, queue, is_known }.own_victims(true),
        );
        now.cluster
            .evicted_holders()
            .for_each(|it| least.give_back(it.cluster_queue(), it.charge()));
        least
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
