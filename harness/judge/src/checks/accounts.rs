//! Keeps the open duties, and works out again only those that a write can have changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Moment, Write,
    duties::{self, Debt, Duties, Duty},
    status,
};
use crate::{
    Check,
    jobs::JobRef,
    ledger::Ledger,
    object::{Object, ObjectId},
    work,
    world::REQUEUE_AT,
};

/// An empty one works out everything.
#[derive(Default)]
pub(crate) struct Accounts {
    /// Its settings bear on all the rest.
    leader: Option<ObjectId>,
    /// How many backoffs are over, which changes with time alone.
    ended_backoffs: usize,
    /// With what it means for the Workloads that wait.
    quota: Option<(Ledger, Vec<Debt>)>,
    /// By job or Workload. Only those that owe something are here.
    debts: BTreeMap<ObjectId, Vec<Debt>>,
    statuses: BTreeMap<ObjectId, String>,
    /// What has changed since, if anything is known.
    changed: Option<Changed>,
}

#[derive(Default)]
struct Changed {
    /// Something that any job may depend on.
    has_setting: bool,
    work: BTreeSet<ObjectId>,
    queues: BTreeSet<ObjectId>,
}

impl Accounts {
    pub(crate) fn on_write(&mut self, now: Moment, write: Write) {
        let Some(changed) = &mut self.changed else { return };
        let both = || write.old.into_iter().chain(write.new);
        let mut is_of_a_job = false;
        for job in both().filter_map(|it| now.world.job_ref(it)) {
            changed.touch(now, job);
            is_of_a_job = true;
        }
        let stays = |old: &Value, new: &Value| {
            old["spec"] == new["spec"] && old.is_terminating() == new.is_terminating()
        };
        match write.id.kind.as_str() {
            "Workload" if both().any(|it| it.has(REQUEUE_AT)) => *self = Self::default(),
            "Workload" => {
                changed.work.insert(write.id.clone());
                changed.queues.extend(both().flat_map(|it| status::queues_of(now, it)));
                let [old, new] =
                    [write.old, write.new].map(|it| it.map(work::charge).unwrap_or_default());
                let has_moved =
                    write.old.map(work::cluster_queue) != write.new.map(work::cluster_queue);
                if old != new || has_moved && !new.is_empty() || both().any(work::is_waiting) {
                    self.quota = None;
                }
            }
            "ClusterQueue" | "LocalQueue"
                if write.old.zip(write.new).is_some_and(|(old, new)| stays(old, new)) =>
            {
                changed.queues.insert(write.id.clone());
            }
            _ if self.leader.as_ref() == Some(write.id) => *self = Self::default(),
            // A change of leader is noticed when the duties are asked for.
            "Lease" | "Pod" => {}
            // Only whether there is one matters, and its status changes with every pod.
            "ResourceQuota" if both().count() == 2 => {}
            _ if is_of_a_job => {}
            _ => {
                (self.quota, changed.has_setting) = (None, true);
                changed.queues.extend(both().flat_map(status::queues_affected_by));
            }
        }
    }

    pub(crate) fn open(&mut self, now: Moment) -> Duties {
        let leader = now.world.leaders(now.ms).next().map(Object::id);
        let ended_backoffs = now.world.backoff_ends_ms().filter(|it| *it <= now.ms).count();
        if leader != self.leader || ended_backoffs != self.ended_backoffs {
            *self = Self { leader, ended_backoffs, ..Self::default() };
        }
        let open = self.update(now);
        // So each test of a check, and each recording, also tests what is remembered here.
        debug_assert_eq!(open, Self::default().update(now));
        open
    }

    fn update(&mut self, now: Moment) -> Duties {
        let mut changed =
            self.changed.replace(Changed::default()).unwrap_or_else(|| Changed::everything(now));
        if changed.has_setting {
            self.debts.clear();
            changed.work = all_work(now);
        }
        // The Apache operator's duties begin with time alone.
        for job in now.world.timed_jobs().filter_map(|it| now.world.job_ref(it)) {
            changed.touch(now, job);
        }
        let (ledger, waiting) = self.quota.get_or_insert_with(|| {
            let ledger = Ledger::new(now.world, now.world.unfinished_workloads());
            let waiting = duties::of_waiting_workloads(now, &ledger);
            (ledger, waiting)
        });
        for id in changed.work {
            match now.world.get(&id).map(|it| duties::of_one(now, it)).filter(|it| !it.is_empty()) {
                Some(debts) => self.debts.insert(id, debts),
                None => self.debts.remove(&id),
            };
        }
        self.statuses.retain(|id, _| !changed.queues.contains(id));
        self.statuses.extend(status::wrong(now, ledger, changed.queues));

        let statuses =
            self.statuses.iter().map(|(id, it)| (Check::StatusIsTrue, id.clone(), it.clone()));
        let mut open = duties::of_the_scenario(now);
        for (check, id, problem) in
            waiting.iter().chain(self.debts.values().flatten()).cloned().chain(statuses)
        {
            open.entry((check, id)).or_insert(Duty { problem, needs_leader: true, round: 0 });
        }
        open
    }
}

fn all_work(now: Moment) -> BTreeSet<ObjectId> {
    now.world.unfinished_workloads().chain(now.world.open_jobs()).map(Object::id).collect()
}

impl Changed {
    fn everything(now: Moment) -> Self {
        let in_use = now.world.unfinished_workloads().flat_map(|it| status::queues_of(now, it));
        let queues = now.world.queues_with_claims().cloned().chain(in_use).collect();
        Self { has_setting: true, work: BTreeSet::new(), queues }
    }

    fn touch(&mut self, now: Moment, job: &JobRef) {
        self.work.insert(job.id.clone());
        self.work.extend(now.world.parts(&job.uid, "Workload").map(Object::id));
    }
}
