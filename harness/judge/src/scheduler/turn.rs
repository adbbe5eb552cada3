//! Whether it is a waiting Workload's turn. Whatever is in doubt counts as no, so that a missed
//! deadline is never a false alarm.

use std::cell::OnceCell;

use queueproof_model::{
    cause::Cause,
    config::blocks_admission,
    object::Object,
    queues::{admission_checks, is_stopped},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use super::{
    demand::{Demand, Size},
    order,
    policies::{self, WITHIN_QUEUE},
};
use crate::{
    checker::Duty,
    cluster::{Cluster, Line},
    ledger::Ledger,
    moment::Moment,
};

/// So many of a line are looked at. The younger ones are behind them, and take their place in turn.
pub(crate) const FRONT: usize = 33;

/// Once its `requeueAt` has passed, the manager owes it the rest of the way back into its queue.
fn is_backing_off(cluster: &Cluster, workload: &Value, ms: u64) -> bool {
    let has_check = |state| work::check_in(workload, state).is_some();
    let is_out = workload.condition("Requeued").is_some_and(|it| {
        // The manager clears `requeueAt` before it says that the Workload is back.
        it["status"] == "False" && it["reason"] != "PodsReadyTimeout"
    });
    has_check("Rejected")
        || (workload.has(REQUEUE_AT) || is_out || has_check("Retry"))
            && !cluster.backoff_is_over(workload, ms)
}

/// The ClusterQueue in which a Workload waits its turn.
pub(crate) fn queue_of<'a>(now: Moment<'a>, workload: &Value) -> Option<&'a Value> {
    if !work::is_waiting(workload) || is_backing_off(now.cluster, workload, now.ms) {
        return None;
    }
    now.cluster.local_queue_of(workload).filter(|it| !is_stopped(it))?;
    now.cluster.queue_named_by(workload)
}

pub(crate) fn is_open(cluster: &Cluster, queue: &Value) -> bool {
    let is_whole = |named: &Value| {
        cluster.find("ResourceFlavor", "", named.text("name")).is_some_and(|flavor| {
            match flavor.text("spec.topologyName") {
                "" => true,
                topology => cluster.find("Topology", "", topology).is_some(),
            }
        })
    };
    let is_active =
        |name| cluster.find("AdmissionCheck", "", name).is_some_and(|it| it.is("Active"));
    !is_stopped(queue)
        && !queue.is_terminating()
        && queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors")).all(is_whole)
        && admission_checks(queue).all(|(name, _)| is_active(name))
}

/// Workloads that wait their turn in one ClusterQueue, and are alike but for their age.
#[derive(Clone, Copy)]
pub(crate) struct Alike<'a> {
    now: Moment<'a>,
    key: u64,
    line: &'a Line,
    pub(crate) oldest: &'a Value,
}

impl<'a> Alike<'a> {
    pub(crate) fn all_in(now: Moment<'a>, queue: &str) -> impl Iterator<Item = Self> + use<'a> {
        now.cluster.lines_in(queue, now.ms).filter_map(move |(key, line)| {
            let oldest = now.cluster.get(&line.first()?.1)?;
            queue_of(now, oldest).map(|_| Self { now, key, line, oldest })
        })
    }

    pub(crate) fn front(self) -> impl Iterator<Item = &'a Value> {
        self.line.iter().take(FRONT).filter_map(move |it| self.now.cluster.get(&it.1))
    }

    /// A duty to one of them. It was owed already while that one was further back, unless its
    /// queue's policies go by age.
    pub(crate) fn duty(self, workload: &Value, queue: &Value, cause: Cause) -> Duty {
        let goes_by_age = order::is_strict(queue)
            || policies::policy(queue, WITHIN_QUEUE) == "LowerOrNewerEqualPriority";
        let history = self
            .now
            .cluster
            .history_of(workload)
            .filter(|_| self.line.len() >= FRONT && !goes_by_age);
        Duty {
            line: history.map(|it| (self.key, it.standing_ms)),
            ..Duty::new(workload.id(), cause)
        }
    }
}

/// Those of a ClusterQueue that the scheduler may take, each with their demand. There are none while
/// `blockAdmission` holds them all back.
pub(crate) fn candidates<'a>(
    now: Moment<'a>,
    queue: &'a Value,
) -> impl Iterator<Item = (Alike<'a>, Demand)> {
    let is_blocked =
        now.cluster.unready_holders().next().is_some() && blocks_admission(now.config());
    let is_taken = !is_blocked && is_open(now.cluster, queue);
    let free = Alike::all_in(now, queue.name())
        .take_while(move |_| is_taken)
        .filter(|it| !work::is_held(it.oldest));
    free.filter_map(move |it| Some((it, Demand::of(now, it.oldest, queue, Size::Least)?)))
}

/// What stands in the way of one ClusterQueue's Workloads, beside the quota.
pub(crate) struct Waiting<'a> {
    now: Moment<'a>,
    ledger: &'a Ledger,
    queue: &'a Value,
    /// Under StrictFIFO, those that do not fit.
    stuck: OnceCell<Vec<Alike<'a>>>,
    claims: OnceCell<Claims<'a>>,
}

/// The scheduler may keep quota free for a head of a StrictFIFO queue, or for a preemptor, that does
/// not fit now and would in an empty tree.
struct Claims<'a> {
    /// With what those of other queues may take.
    ledger: Ledger,
    /// Those of this queue that may be waiting for their victims, at its head.
    preempting: Vec<Alike<'a>>,
}

impl<'a> Waiting<'a> {
    pub(crate) fn of(now: Moment<'a>, ledger: &'a Ledger, queue: &'a Value) -> Self {
        Self { now, ledger, queue, stuck: OnceCell::new(), claims: OnceCell::new() }
    }

    /// Whether an evicted Workload still holds quota in the tree.
    pub(crate) fn is_evicting(&self) -> bool {
        let root_of = |queue| self.ledger.root_of(queue);
        self.now
            .cluster
            .evicted_holders()
            .any(|it| root_of(work::cluster_queue(it)) == root_of(self.queue.name()))
    }

    /// Whether StrictFIFO may keep a Workload behind one that does not fit.
    fn is_held_up(&self, workload: &Value) -> bool {
        let Self { now, queue, .. } = *self;
        let fits = |it: &Alike| {
            Demand::of(now, it.oldest, queue, Size::Least)
                .is_some_and(|it| !it.is_on_nodes && it.fits(self.ledger))
        };
        let stuck = || Alike::all_in(now, queue.name()).filter(|it| !fits(it)).collect();
        let may_be_first = |it: &Alike| {
            let other = it.front().find(|it| it.uid() != workload.uid());
            other.is_some_and(|it| !order::is_ahead(now, queue, workload, it))
        };
        order::is_strict(queue) && self.stuck.get_or_init(stuck).iter().any(may_be_first)
    }

    /// The quota in use, with what the scheduler may keep free for others. There is none if the
    /// scheduler need not come to this Workload at all.
    pub(crate) fn ledger_for(&self, workload: &Value) -> Option<&Ledger> {
        if self.is_held_up(workload) {
            return None;
        }
        let Claims { ledger, preempting } = self.claims.get_or_init(|| self.claims());
        preempting
            .iter()
            .flat_map(|it| it.front())
            .all(|it| it.uid() == workload.uid())
            .then_some(ledger)
    }

    fn claims(&self) -> Claims<'a> {
        let (now, empty, is_evicting) = (self.now, self.ledger.emptied(), self.is_evicting());
        let mut claims = Claims { ledger: self.ledger.clone(), preempting: Vec::new() };
        let names = now.cluster.busy_queues_under(self.ledger.root_of(self.queue.name()));
        for queue in names.into_iter().filter_map(|it| now.cluster.find("ClusterQueue", "", it)) {
            let is_preempting = is_evicting && policies::may_preempt(queue);
            if !is_preempting && !order::is_strict(queue) {
                continue;
            }
            let claimants = candidates(now, queue)
                .filter(|(_, it)| (it.is_on_nodes || !it.fits(self.ledger)) && it.fits(&empty));
            for (alike, demand) in claimants {
                if queue.name() != self.queue.name() {
                    let mut all = demand.on_every_flavor();
                    all.values_mut().for_each(|it| *it = it.scaled(alike.line.len() as i64, 1));
                    claims.ledger.take(queue.name(), all);
                } else if is_preempting {
                    claims.preempting.push(alike);
                }
            }
        }
        claims
    }
}
