//! Keeps the open duties, and works out again only those that a write can have changed.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    jobs::{JobKind, JobRef},
    object::{Object, ObjectId},
    work::{self, REQUEUE_AT},
};
use serde_json::Value;

use crate::{
    checker::{Checker, Checkers, Duty},
    ledger::Ledger,
    moment::{Moment, Write},
    recent_use,
    scheduler::order,
};

/// With more, a debug build would fall behind a live cluster, and so tests only a sample of moments.
const MOST_QUEUES_RECHECKED: usize = 12;

/// An empty one works out everything.
#[derive(Default)]
pub(crate) struct DutyCache {
    /// Its settings bear on all the rest.
    leader: Option<ObjectId>,
    /// How many backoffs are over, which changes with time alone.
    ended_backoffs: usize,
    /// With what it means for the Workloads that wait.
    quota: Option<(Ledger, Vec<Duty>)>,
    /// By job or Workload. Only those that owe something are here.
    by_job: BTreeMap<ObjectId, Vec<Duty>>,
    statuses: BTreeMap<ObjectId, Duty>,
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

impl DutyCache {
    pub(crate) fn on_write(&mut self, now: Moment, write: Write) {
        let Some(changed) = &mut self.changed else { return };
        let both = || write.old.into_iter().chain(write.new);
        let mut is_of_a_job = false;
        for job in both().filter_map(|it| now.cluster.job_ref(it)) {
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
                changed
                    .queues
                    .extend(both().flat_map(|it| now.cluster.queues_of(it).into_iter().flatten()));
                let [old, new] =
                    [write.old, write.new].map(|it| it.map(work::charge).unwrap_or_default());
                let has_moved =
                    write.old.map(work::cluster_queue) != write.new.map(work::cluster_queue);
                // All that a holder's say in the admission of others depends on, beside its charge.
                let say = |it: &Value| {
                    (
                        it.is("Evicted"),
                        recent_use::blocks(it),
                        work::priority(it),
                        order::timestamps(now, it),
                        order::is_boosted(it),
                    )
                };
                let has_other_say = write.old.map(say) != write.new.map(say);
                if old != new
                    || has_other_say
                    || has_moved && !new.is_empty()
                    || both().any(work::is_waiting)
                {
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
            _ if JobKind::named_in(write.id).is_some_and(|it| !it.has_workload())
                && !write.old.zip(write.new).is_some_and(|(old, new)| stays(old, new)) =>
            {
                changed.has_setting = true
            }
            _ if is_of_a_job => {}
            _ => {
                (self.quota, changed.has_setting) = (None, true);
                changed.queues.extend(both().flat_map(queues_affected_by));
            }
        }
    }

    pub(crate) fn open(&mut self, now: Moment, checkers: &Checkers) -> Vec<Duty> {
        let leader = now.cluster.leaders(now.ms).next().map(Object::id);
        let ended_backoffs = now.cluster.backoff_ends_ms().filter(|it| *it <= now.ms).count();
        if leader != self.leader || ended_backoffs != self.ended_backoffs {
            *self = Self { leader, ended_backoffs, ..Self::default() };
        }
        let open = self.update(now, checkers);
        // So each test of a check, and each recording, also tests what is remembered here.
        if now.cluster.all("ClusterQueue").nth(MOST_QUEUES_RECHECKED).is_none()
            || now.ms.is_multiple_of(32)
        {
            debug_assert_eq!(open, Self::default().update(now, checkers));
        }
        open
    }

    fn update(&mut self, now: Moment, checkers: &Checkers) -> Vec<Duty> {
        let mut changed =
            self.changed.replace(Changed::default()).unwrap_or_else(|| Changed::everything(now));
        if changed.has_setting {
            self.by_job.clear();
            changed.work = all_work(now);
        }
        // The Apache operator's duties begin with time alone.
        for job in now.cluster.timed_jobs().filter_map(|it| now.cluster.job_ref(it)) {
            changed.touch(now, job);
        }
        let ask = |question: &dyn Fn(&dyn Checker, &mut Vec<Duty>)| {
            let mut duties = Vec::new();
            checkers.iter().for_each(|it| question(&**it, &mut duties));
            duties
        };
        let (ledger, waiting) = self.quota.get_or_insert_with(|| {
            let ledger = now.cluster.ledger(now.cluster.unfinished_workloads());
            let waiting = ask(&|check, duties| check.owed_by_quota(now, &ledger, duties));
            (ledger, waiting)
        });
        for id in changed.work {
            let duties = now
                .cluster
                .get(&id)
                .map(|it| ask(&|check, duties| check.owed_for(now, it, duties)));
            match duties.filter(|it| !it.is_empty()) {
                Some(duties) => self.by_job.insert(id, duties),
                None => self.by_job.remove(&id),
            };
        }
        self.statuses.retain(|id, _| !changed.queues.contains(id));
        let queues = Vec::from_iter(changed.queues);
        let statuses = ask(&|check, duties| check.owed_by_queues(now, ledger, &queues, duties));
        self.statuses.extend(statuses.into_iter().map(|it| (it.object.clone(), it)));
        waiting
            .iter()
            .chain(self.by_job.values().flatten())
            .chain(self.statuses.values())
            .cloned()
            .collect()
    }
}

/// Those whose status may have to change when an object other than a Workload does.
fn queues_affected_by(object: &Value) -> Vec<ObjectId> {
    match object.kind() {
        "ClusterQueue" => vec![object.id()],
        "LocalQueue" => {
            vec![object.id(), ObjectId::new("ClusterQueue", "", object.text("spec.clusterQueue"))]
        }
        _ => Vec::new(),
    }
}

fn all_work(now: Moment) -> BTreeSet<ObjectId> {
    now.cluster.unfinished_workloads().chain(now.cluster.open_jobs()).map(Object::id).collect()
}

impl Changed {
    fn everything(now: Moment) -> Self {
        let in_use = now
            .cluster
            .unfinished_workloads()
            .flat_map(|it| now.cluster.queues_of(it).into_iter().flatten());
        let queues = now.cluster.queues_with_claims().cloned().chain(in_use).collect();
        Self { has_setting: true, work: BTreeSet::new(), queues }
    }

    fn touch(&mut self, now: Moment, job: &JobRef) {
        self.work.insert(job.id.clone());
        self.work.extend(now.cluster.parts(&job.uid, "Workload").map(Object::id));
    }
}
