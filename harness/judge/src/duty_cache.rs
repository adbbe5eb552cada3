//! Works out again only those duties that a write can have changed.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    config::blocks_admission,
    jobs::{JobKind, JobRef},
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use crate::{
    checker::{Checker, Checkers, Duty, Source},
    ledger::Root,
    moment::{Moment, Write},
    recent_use,
    scheduler::order,
};

type Question<'a> = dyn Fn(&dyn Checker, &Value, &mut Vec<Duty>) + 'a;

/// With more, a debug build would fall behind a live cluster, and so tests only a sample of moments.
const MOST_QUEUES_RECHECKED: usize = 12;

#[derive(Default)]
pub(crate) struct DutyCache {
    /// Its settings bear on all the rest.
    leader: Option<ObjectId>,
    /// The Workloads whose backoff is over, which changes with time alone.
    ended_backoffs: BTreeSet<ObjectId>,
    /// Only the sources that owe something are here.
    open: BTreeMap<Source, Vec<Duty>>,
    /// What has changed since, if anything is known.
    changed: Option<Changed>,
}

#[derive(Default)]
struct Changed {
    sources: BTreeSet<Source>,
    /// Those in which the quota or the claims on it have changed.
    trees: BTreeSet<Root>,
    /// Those in which any job may be affected.
    namespaces: BTreeSet<String>,
    /// Something on which all waiting work depends, and something on which any job does.
    has_all_quota: bool,
    has_all_work: bool,
}

impl DutyCache {
    pub(crate) fn forget(&mut self) {
        self.changed = None;
    }

    /// `was_in_line` is the line in which a Workload waited before.
    pub(crate) fn on_write(
        &mut self,
        now: Moment,
        write: Write,
        was_in_line: Option<(ObjectId, u64)>,
    ) {
        if self.leader.as_ref() == Some(write.id) {
            self.forget();
        }
        let Some(changed) = &mut self.changed else { return };
        let both = || write.old.into_iter().chain(write.new);
        let mut is_of_a_job = false;
        for job in both().filter_map(|it| now.cluster.job_ref(it)) {
            changed.touch(now, job);
            is_of_a_job = true;
        }
        let stays = write.old.zip(write.new).is_some_and(|(old, new)| {
            old.is_terminating() == new.is_terminating()
                && (write.is_to("Pod") || old["spec"] == new["spec"])
        });
        match write.id.kind.as_str() {
            "Workload" => changed.follow_workload(now, write, was_in_line),
            "ClusterQueue" | "LocalQueue" | "Cohort" => {
                changed
                    .sources
                    .extend((!write.is_to("Cohort")).then(|| Source::Queue(write.id.clone())));
                if !stays {
                    changed.follow_queue(now, write);
                }
            }
            // A change of leader is noticed when the duties are asked for. The rest is read only by
            // `Checker::owed`, or not at all.
            "Lease"
            | "Pod"
            | "Node"
            | "CustomResourceDefinition"
            | "WorkloadPriorityClass"
            | "PriorityClass" => {}
            // Only whether there is one matters, and its status changes with every pod.
            "ResourceQuota" if both().count() == 2 => {}
            "Namespace" => drop(changed.namespaces.insert(write.id.name.clone())),
            "ResourceQuota" | "LimitRange" => {
                changed.namespaces.insert(write.id.namespace.clone());
            }
            "ResourceFlavor" | "Topology" => changed.has_all_quota = true,
            _ if JobKind::named_in(write.id).is_some_and(|it| !it.has_workload()) && !stays => {
                changed.namespaces.insert(write.id.namespace.clone());
            }
            _ if is_of_a_job => {}
            _ => (changed.has_all_quota, changed.has_all_work) = (true, true),
        }
    }

    /// Returns each source whose duties are no longer the same, with those that it has now.
    pub(crate) fn update(&mut self, now: Moment, checkers: &Checkers) -> Vec<(Source, Vec<Duty>)> {
        let news = self.work_out(now, checkers);
        // So each test of a check, and each recording, also tests what is remembered here.
        if cfg!(debug_assertions)
            && (now.cluster.all("ClusterQueue").nth(MOST_QUEUES_RECHECKED).is_none()
                || now.ms.is_multiple_of(32))
        {
            assert_eq!(self.open, BTreeMap::from_iter(Self::default().work_out(now, checkers)));
        }
        news
    }

    fn work_out(&mut self, now: Moment, checkers: &Checkers) -> Vec<(Source, Vec<Duty>)> {
        let (mut news, ledger) = (Vec::new(), now.cluster.ledger());
        for source in self.changed_sources(now) {
            let mut duties = Vec::new();
            let mut ask = |object: Option<&Value>, question: &Question| {
                object.into_iter().for_each(|object| {
                    checkers.iter().for_each(|it| question(&**it, object, &mut duties))
                });
            };
            match &source {
                Source::Quota(queue) => {
                    let queue = now.cluster.find("ClusterQueue", "", queue);
                    ask(queue, &|check, it, duties| check.owed_by_quota(now, &ledger, it, duties));
                }
                Source::Work(id) => {
                    ask(now.cluster.get(id), &|check, it, duties| check.owed_for(now, it, duties))
                }
                Source::Queue(id) => ask(now.cluster.get(id), &|check, it, duties| {
                    check.owed_by_queue(now, it, duties)
                }),
                Source::Checks => {}
            }
            if self.open.get(&source).map_or(&[][..], Vec::as_slice) != duties {
                match duties.is_empty() {
                    true => self.open.remove(&source),
                    false => self.open.insert(source.clone(), duties.clone()),
                };
                news.push((source, duties));
            }
        }
        news
    }

    fn changed_sources(&mut self, now: Moment) -> BTreeSet<Source> {
        let leader = now.leader().map(Object::id);
        let known = self.changed.replace(Changed::default()).filter(|_| leader == self.leader);
        self.leader = leader;
        let mut changed = known.unwrap_or_else(|| {
            let mut all = Changed::everything(now);
            all.sources.extend(self.open.keys().cloned());
            all
        });
        let ended =
            now.cluster.backoffs().take_while(|it| it.1 <= now.ms).map(|it| it.0.clone()).collect();
        for id in std::mem::replace(&mut self.ended_backoffs, ended)
            .symmetric_difference(&self.ended_backoffs)
        {
            changed.sources.insert(Source::Work(id.clone()));
            now.cluster.get(id).into_iter().for_each(|it| changed.touch_trees(now, it));
        }
        // The Apache operator's duties begin with time alone.
        for job in now.cluster.timed_jobs().filter_map(|it| now.cluster.job_ref(it)) {
            changed.touch(now, job);
        }
        let Changed { mut sources, mut trees, namespaces, has_all_quota, has_all_work } = changed;
        if has_all_work {
            let work = now.cluster.unfinished_workloads().chain(now.cluster.open_jobs());
            sources.extend(work.map(|it| Source::Work(it.id())));
        }
        for namespace in &namespaces {
            sources.extend(now.cluster.open_work_in(namespace).cloned().map(Source::Work));
            trees.extend(now.cluster.trees_of(now.cluster.in_namespace("LocalQueue", namespace)));
        }
        let busy = match has_all_quota {
            true => Vec::from_iter(now.cluster.busy_queues()),
            false => trees.iter().flat_map(|it| now.cluster.busy_queues_under(*it)).collect(),
        };
        // Work that comes to wait may take from what is owed to the other queues, and adds nothing to it.
        if has_all_quota
            || !trees.is_empty()
            || sources.iter().any(|it| matches!(it, Source::Quota(_)))
        {
            let owing = self.open.keys().take_while(|it| matches!(it, Source::Quota(_)));
            sources
                .extend(owing.cloned().chain(busy.into_iter().map(|it| Source::Quota(it.into()))));
        }
        sources
    }
}

impl Changed {
    fn everything(now: Moment) -> Self {
        let in_use = now.cluster.unfinished_workloads().flat_map(|it| now.cluster.queues_of(it));
        let sources =
            now.cluster.queues_with_claims().cloned().chain(in_use).map(Source::Queue).collect();
        Self { sources, has_all_quota: true, has_all_work: true, ..Self::default() }
    }

    fn touch(&mut self, now: Moment, job: &JobRef) {
        self.sources.insert(Source::Work(job.id.clone()));
        self.sources
            .extend(now.cluster.parts(&job.uid, "Workload").map(|it| Source::Work(it.id())));
    }

    fn touch_trees(&mut self, now: Moment, workload: &Value) {
        let queues = now.cluster.queues_of(workload).filter(|it| it.kind == "ClusterQueue");
        let ledger = now.cluster.ledger();
        self.trees.extend(queues.map(|it| ledger.root_of(&it.name)));
    }

    fn follow_workload(&mut self, now: Moment, write: Write, was_in_line: Option<(ObjectId, u64)>) {
        let both = || write.old.into_iter().chain(write.new);
        self.sources.insert(Source::Work(write.id.clone()));
        self.sources.extend(both().flat_map(|it| now.cluster.queues_of(it)).map(Source::Queue));
        // All that a holder's say in the admission of others depends on.
        let say = |it: &Value| {
            let standing = (
                it.is("Evicted"),
                work::priority(it),
                work::is_boosted(it),
                order::timestamps(now, it),
            );
            (work::cluster_queue(it).to_owned(), work::charge(it), standing)
        };
        let line = now.cluster.line_of(write.id);
        let has_left_its_line = was_in_line.is_some_and(|(local, key)| line != Some((&local, key)));
        if has_left_its_line || write.former_holder.map(say) != write.holder.map(say) {
            both().for_each(|it| self.touch_trees(now, it));
        }
        // What is owed to other queues may be judged by a stretch that this write has ended.
        let queue = write.new.or(write.old).and_then(|it| now.cluster.queue_named_by(it));
        let is_owed = line.is_some()
            || write.old.zip(write.new).is_none_or(|(old, new)| work::is_edited(old, new));
        self.sources.extend(queue.filter(|_| is_owed).map(|it| Source::Quota(it.name().into())));
        let [blocked, blocks] = [write.old, write.new].map(|it| it.is_some_and(recent_use::blocks));
        self.has_all_quota |= blocked != blocks && blocks_admission(now.config());
    }

    fn follow_queue(&mut self, now: Moment, write: Write) {
        let both = || write.old.into_iter().chain(write.new);
        self.trees.extend(now.cluster.trees_of(both()));
        if write.is_to("LocalQueue") {
            let queue = |it: &Value| {
                Source::Queue(ObjectId::new("ClusterQueue", "", it.text("spec.clusterQueue")))
            };
            self.sources.extend(both().map(queue));
        } else if write.is_to("ClusterQueue") {
            for holder in now.cluster.holders_in(&write.id.name, i64::MAX) {
                self.sources.insert(Source::Work(holder.id()));
                now.cluster.job_ref(holder).into_iter().for_each(|it| self.touch(now, it));
            }
        }
    }
}
