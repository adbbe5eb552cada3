//! Whether it is a waiting Workload's turn. Whatever is in doubt counts as no, so that a missed
//! deadline is never a false alarm.

use std::{cell::OnceCell, collections::BTreeSet};

use queueproof_model::{
    config::blocks_admission,
    object::Object,
    queues::{admission_checks, is_stopped},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use super::{
    demand::{Demand, Size},
    order, policies,
};
use crate::{cluster::Cluster, ledger::Ledger, moment::Moment, recent_use};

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

/// The Workloads that wait, and what stands in their way beside the quota.
pub(crate) struct Waiting<'a> {
    now: Moment<'a>,
    ledger: &'a Ledger,
    /// Each with its ClusterQueue.
    all: Vec<(&'a Value, &'a Value)>,
    /// The trees in which an evicted Workload still holds quota.
    evicting: OnceCell<BTreeSet<String>>,
    claimants: OnceCell<Vec<Claimant<'a>>>,
}

/// A Workload for which the scheduler may keep quota free.
struct Claimant<'a> {
    workload: &'a Value,
    root: String,
    demand: Demand,
    /// Whether it may be waiting for its victims, at the head of its queue.
    is_preempting: bool,
}

impl<'a> Waiting<'a> {
    /// There are none while `blockAdmission` holds them all back.
    pub(crate) fn of(now: Moment<'a>, ledger: &'a Ledger) -> Self {
        let workloads = || now.cluster.unfinished_workloads();
        let is_blocked = blocks_admission(now.config()) && workloads().any(recent_use::blocks);
        let all = workloads()
            .filter(|_| !is_blocked)
            .filter_map(|it| Some((it, queue_of(now, it)?)))
            .collect();
        Self { now, ledger, all, evicting: OnceCell::new(), claimants: OnceCell::new() }
    }

    /// Those of the chosen queues that the scheduler may take, each with its queue and its demand.
    pub(crate) fn candidates(
        &self,
        is_chosen: impl Fn(&Value) -> bool,
    ) -> impl Iterator<Item = (&'a Value, &'a Value, Demand)> {
        let chosen = self
            .all
            .iter()
            .filter(move |(workload, queue)| is_chosen(queue) && !work::is_held(workload));
        chosen.filter(|it| is_open(self.now.cluster, it.1)).filter_map(|&(workload, queue)| {
            Some((workload, queue, Demand::of(self.now, workload, queue, Size::Least)?))
        })
    }

    pub(crate) fn is_evicting(&self, root: &str) -> bool {
        let evicted = self
            .now
            .cluster
            .unfinished_workloads()
            .filter(|it| it.is("Evicted") && work::holds_quota(it));
        self.evicting
            .get_or_init(|| {
                evicted.map(|it| self.ledger.root_of(work::cluster_queue(it))).collect()
            })
            .contains(root)
    }

    /// Whether StrictFIFO may keep a Workload behind one that does not fit.
    fn is_held_up(&self, workload: &Value, queue: &Value) -> bool {
        let fits = |other| {
            Demand::of(self.now, other, queue, Size::Least)
                .is_some_and(|it| !it.is_on_nodes && it.fits(self.ledger))
        };
        order::is_strict(queue)
            && self.all.iter().any(|&(other, its)| {
                its.name() == queue.name()
                    && other.uid() != workload.uid()
                    && !order::is_ahead(self.now, queue, workload, other)
                    && !fits(other)
            })
    }

    /// The quota in use, with what the scheduler may keep free for others. There is none if the
    /// scheduler need not come to this Workload at all.
    pub(crate) fn ledger_for(&self, workload: &Value, queue: &Value) -> Option<Ledger> {
        if self.is_held_up(workload, queue) {
            return None;
        }
        let (root, mut ledger) = (self.ledger.root_of(queue.name()), self.ledger.clone());
        for other in self
            .claimants()
            .iter()
            .filter(|it| it.root == root && it.workload.uid() != workload.uid())
        {
            if other.demand.queue != queue.name() {
                ledger.take(&other.demand.queue, other.demand.on_every_flavor());
            } else if other.is_preempting {
                return None;
            }
        }
        Some(ledger)
    }

    /// A head of a StrictFIFO queue, or a preemptor, that does not fit now and would in an empty tree.
    fn claimants(&self) -> &[Claimant<'a>] {
        self.claimants.get_or_init(|| {
            let (empty, may_claim) = (self.ledger.emptied(), |it: &Value| {
                order::is_strict(it) || policies::may_preempt(it)
            });
            let claimant = |(workload, queue, demand): (&'a Value, &'a Value, Demand)| {
                let root = self.ledger.root_of(queue.name());
                let is_preempting = policies::may_preempt(queue) && self.is_evicting(&root);
                let claims = (is_preempting || order::is_strict(queue))
                    && (demand.is_on_nodes || !demand.fits(self.ledger))
                    && demand.fits(&empty);
                claims.then_some(Claimant { workload, root, demand, is_preempting })
            };
            self.candidates(may_claim).filter_map(claimant).collect()
        })
    }
}
