//! Works out again only those duties that a change can have altered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hashbrown::{HashMap, HashSet};
use queueproof_model::check::Check;

use super::dispatch::Checks;
use crate::{
    checks::checker::{Change, Context, Duty, Scope, Write},
    scheduler::{nodes, order, waiting::Round},
    state::{
        cluster::{JobRef, line_of},
        quota::Root,
    },
    view::{ConditionType::Evicted, Id, Name, Object, Pod, Queue, Workload},
};

/// With more, a debug build would fall behind a live cluster, and so tests only a sample of moments.
const MOST_QUEUES_RECHECKED: usize = 12;

/// A release in a large Cohort can make something due in each of its queues, and the next admission
/// ends all that again. So if a change elsewhere affects more queues than this, they are deferred.
const MOST_QUEUES_AT_ONCE: usize = 256;
/// So many deferred queues are looked at after each burst of writes.
const QUEUES_PER_BURST: usize = 32;

/// The duties that one source has now.
pub(super) struct News {
    pub(super) source: Source,
    pub(super) duties: Vec<Duty>,
    /// For how long they may have been open unseen, while their queue was deferred.
    pub(super) unseen_ms: u64,
}

/// What a duty was worked out from: the suspicions, or else a [`Scope`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Source {
    Cluster(Check),
    Suspicions,
    /// The name of a ClusterQueue.
    Waiting(Name),
    /// A job, a Workload or a queue.
    Object(Id),
    /// The name of a worker of a fleet.
    Worker(Name),
}

#[derive(Default)]
pub(super) struct DutyCache {
    /// Its settings bear on all the rest.
    leader: Option<Id>,
    /// Up to which time of the manager's the ends of backoffs have been followed.
    backoffs_until: Option<i64>,
    /// Only the sources that owe something are here.
    open: HashMap<Source, Vec<Duty>>,
    /// The ClusterQueues among them.
    owing: BTreeSet<Name>,
    /// By tree, the ClusterQueues to which something may be owed when another queue's use changes.
    sharing: BTreeMap<Root, BTreeSet<Name>>,
    /// The ClusterQueues in which work waits for room on the nodes of a topology.
    on_nodes: BTreeSet<Name>,
    /// The ClusterQueues that have yet to be looked at after a change elsewhere, each with its time.
    /// They owe nothing so far, so to look late can miss the start of a duty and never its end.
    deferred: VecDeque<(u64, Name)>,
    unseen_since: HashMap<Name, u64>,
    /// The ClusterQueues that have preempted. What is owed to them depends on their victims' queues.
    preempting: HashSet<Name>,
    /// What has changed since the duties were worked out, if that is known.
    changed: Option<Changed>,
}

#[derive(Default)]
struct Changed {
    objects: HashSet<Id>,
    /// The ClusterQueues whose own waiting or admitted work has changed.
    queues: BTreeSet<Name>,
    /// The trees in which the use of quota or the claims on it have changed.
    used_trees: BTreeSet<Root>,
    /// The trees in which a queue has been edited.
    edited_trees: BTreeSet<Root>,
    /// The namespaces in which any job may be affected.
    namespaces: BTreeSet<String>,
    /// Something on which all waiting work depends, and something on which any job does.
    has_all_quota: bool,
    has_all_work: bool,
    /// The room on some node.
    has_room: bool,
    /// The manager's clock has been read, or a timer is up.
    has_time: bool,
}

impl DutyCache {
    pub(super) fn forget(&mut self) {
        self.changed = None;
    }

    pub(super) fn pass_time(&mut self) {
        self.changed.iter_mut().for_each(|it| it.has_time = true);
    }

    /// Has the next update look at every deferred queue. Returns whether there is any.
    pub(super) fn catch_up(&mut self) -> bool {
        let queues = std::mem::take(&mut self.deferred).into_iter().map(|(_, name)| name);
        if let Some(changed) = &mut self.changed {
            changed.queues.extend(queues);
        }
        !self.unseen_since.is_empty()
    }

    /// When the first of the deferred queues must be looked at.
    pub(super) fn next_due_ms(&self, now: Context) -> Option<u64> {
        Some(self.deferred.front()?.0.saturating_add(now.manifest.bounds.act_ms / 4))
    }

    pub(super) fn follow(&mut self, now: Context, change: Change) {
        if let Change::Evicted(victim, _) = change
            && let Some(preemptor) =
                victim.preemptor_uid().and_then(|it| now.cluster.workload_by_uid(it))
            && let Some(queue) = now.cluster.queue_named_by(preemptor)
        {
            self.preempting.insert(queue.name().into());
            self.changed.iter_mut().for_each(|it| _ = it.queues.insert(queue.name().into()));
        }
        match (change, &mut self.changed) {
            (Change::Written(write), _) if self.leader.as_ref() == Some(write.id) => self.forget(),
            (Change::Found(_), _) => self.forget(),
            (Change::Written(write), Some(changed)) => changed.follow_write(now, write),
            (Change::PodWritten(write), Some(changed)) => changed.follow_pod(now, write),
            (Change::WorkloadWritten(write), Some(changed)) => changed.follow_workload(now, write),
            _ => {}
        }
    }

    /// Tells of each source whose duties are no longer the same.
    pub(super) fn update(&mut self, now: Context, checks: &mut Checks) -> Vec<News> {
        let news = self.work_out(now, checks);
        // So each test of a check, and each recording, also tests what is remembered here.
        if cfg!(debug_assertions)
            && self.deferred.is_empty()
            && (now.cluster.all::<Queue>("ClusterQueue").nth(MOST_QUEUES_RECHECKED).is_none()
                || now.ms.is_multiple_of(32))
        {
            let afresh = Self::default().work_out(now, checks).into_iter();
            assert_eq!(self.open, afresh.map(|it| (it.source, it.duties)).collect());
        }
        news
    }

    fn work_out(&mut self, now: Context, checks: &mut Checks) -> Vec<News> {
        let (Changed { objects, queues, has_time, .. }, mut news) =
            (self.take_changed(now), Vec::new());
        let mut set = |source: Source, duties: Vec<Duty>, unseen_ms| {
            if self.open.get(&source).map_or(&[][..], Vec::as_slice) != duties {
                match duties.is_empty() {
                    true => self.open.remove(&source),
                    false => self.open.insert(source.clone(), duties.clone()),
                };
                news.push(News { source, duties, unseen_ms });
            }
        };
        checks
            .owed_by_cluster(now, !has_time)
            .for_each(|(check, duties)| set(Source::Cluster(check), duties, 0));
        for id in objects {
            let scope = match now.cluster.get(&id) {
                Some(Object::Workload(workload)) => Some(Scope::Workload(workload)),
                Some(Object::Queue(queue)) => Some(Scope::Queue(queue)),
                other => other.and_then(Object::as_job).map(Scope::Job),
            };
            set(Source::Object(id), scope.map(|it| checks.owed(now, it)).unwrap_or_default(), 0);
        }
        let round = Round::new(now);
        for name in queues {
            let queue = now.cluster.cluster_queue(&name).filter(|_| now.cluster.is_busy(&name));
            let mut duties = Vec::new();
            if let Some(waiting) = &queue.map(|it| round.waiting_in(it)) {
                duties = checks.owed(now, Scope::Waiting(waiting));
                if self.preempting.contains(&name) || waiting.depends_on_tree() {
                    self.sharing.entry(waiting.root).or_default().insert(name.clone());
                    let needs_room = waiting.candidates.iter().any(|(_, it)| it.is_on_nodes);
                    self.on_nodes.extend(needs_room.then(|| name.clone()));
                }
            }
            self.owing.extend((!duties.is_empty()).then(|| name.clone()));
            let unseen_ms = self.unseen_since.remove(&name).map_or(0, |ms| now.ms - ms);
            set(Source::Waiting(name), duties, unseen_ms);
        }
        news
    }

    /// What has changed, with all the objects and queues that it bears on.
    fn take_changed(&mut self, now: Context) -> Changed {
        let leader = now.leader().map(|it| it.id.clone());
        let known = self.changed.replace(Changed::default()).filter(|_| leader == self.leader);
        self.leader = leader;
        let mut changed = known.unwrap_or_else(|| {
            let in_use =
                now.cluster.unfinished_workloads().flat_map(|it| now.cluster.queues_of(it));
            let queues = now.cluster.queues_with_claims().chain(in_use).map(|it| &it.id);
            let owing = self
                .open
                .keys()
                .filter_map(|it| if let Source::Object(id) = it { Some(id) } else { None });
            let objects = queues.chain(owing).cloned().collect();
            Changed {
                objects,
                has_all_quota: true,
                has_all_work: true,
                has_time: true,
                ..Changed::default()
            }
        });
        let followed = std::mem::replace(&mut self.backoffs_until, now.cluster.unix_ms(now.ms));
        for (id, _) in now.cluster.backoffs_after(followed).take_while(|(_, ms)| *ms <= now.ms) {
            changed.objects.insert(id.clone());
            let workload = now.cluster.get(id).and_then(Object::as_a);
            workload.into_iter().for_each(|it| changed.touch_queues(now, it));
        }
        // The Apache operator's duties begin with time alone.
        for job in now.cluster.timed_jobs().filter_map(|it| now.cluster.job_ref(it)) {
            changed.touch(now, job);
        }
        let Changed {
            objects,
            queues,
            used_trees,
            edited_trees,
            namespaces,
            has_all_quota,
            has_all_work,
            has_room,
            ..
        } = &mut changed;
        if *has_all_work {
            objects.extend(now.cluster.unfinished_workloads().map(|it| it.id.clone()));
            objects.extend(now.cluster.open_jobs().map(|it| it.id.clone()));
        }
        for namespace in &*namespaces {
            objects.extend(now.cluster.open_work_in(namespace).into_iter().cloned());
            edited_trees
                .extend(now.cluster.trees_of(now.cluster.in_namespace("LocalQueue", namespace)));
        }
        queues.extend(now.cluster.busy_queues().take_while(|_| *has_all_quota).map(Name::from));
        for queue in edited_trees.iter().flat_map(|it| now.cluster.busy_queues_under(*it)) {
            objects.extend(evicted_jobs_in(now, queue));
            queues.insert(queue.into());
        }
        let mut affected =
            Vec::from_iter(used_trees.iter().filter_map(|it| self.sharing.remove(it)));
        // A namespace's LimitRanges bear on how much its pods take.
        if *has_room || !namespaces.is_empty() {
            affected.push(std::mem::take(&mut self.on_nodes));
        }
        for name in affected.into_iter().flatten() {
            if self.unseen_since.try_insert(name.clone(), now.ms).is_ok() {
                self.deferred.push_back((now.ms, name));
            }
        }
        let is_crowded = self.unseen_since.len() > MOST_QUEUES_AT_ONCE;
        let most = if is_crowded { queues.len() + QUEUES_PER_BURST } else { usize::MAX };
        while self.next_due_ms(now).is_some_and(|ms| ms <= now.ms || queues.len() < most) {
            // A queue may have been looked at since it was deferred, for a change of its own.
            let is_unseen = |(ms, name): &(u64, Name)| self.unseen_since.get(name) == Some(ms);
            queues.extend(self.deferred.pop_front().filter(is_unseen).map(|(_, name)| name));
        }
        // Work that comes to wait may take from what is owed to the other queues, and adds nothing to it.
        if *has_all_quota || !queues.is_empty() || !edited_trees.is_empty() {
            queues.append(&mut self.owing);
        }
        changed
    }
}

/// Whether these must be back in their ClusterQueue depends on whether it is open.
fn evicted_jobs_in<'a>(now: Context<'a>, queue: &str) -> impl Iterator<Item = Id> + use<'a> {
    now.cluster.lines_in(queue, now.ms).flat_map(move |(_, line)| {
        let workloads =
            line.iter().filter_map(move |it| now.cluster.get(&it.1)?.as_a::<Workload>());
        let evicted = workloads.take_while(|it| it.is_out_of_queue());
        evicted.filter_map(move |it| Some(now.cluster.job_ref(it)?.id.clone()))
    })
}

impl Changed {
    fn touch(&mut self, now: Context, job: &JobRef) {
        self.objects.insert(job.id.clone());
        self.objects.extend(now.cluster.workloads_of(&job.uid).map(|it| it.id.clone()));
    }

    fn touch_queues(&mut self, now: Context, workload: &Workload) {
        for queue in now.cluster.queues_of(workload).filter(|it| it.kind() == "ClusterQueue") {
            self.queues.insert(queue.name().into());
            self.used_trees.insert(now.cluster.ledger().root_of(queue.name()));
        }
    }

    fn follow_write(&mut self, now: Context, write: Write<Object>) {
        let Some(object) = write.last() else { return };
        let replaced = write.old.filter(|it| it.uid != object.uid);
        let jobs = [replaced, Some(object)].map(|it| now.cluster.job_ref(it?));
        jobs.into_iter().flatten().for_each(|it| self.touch(now, it));
        let is_edited = || {
            write.edits_spec()
                || write.old.map(|it| it.is_terminating())
                    != write.new.map(|it| it.is_terminating())
        };
        match (object, &*write.id.kind) {
            (Object::Queue(_), kind) => {
                self.objects.extend((kind != "Cohort").then(|| write.id.clone()));
                write
                    .of()
                    .filter(|_| is_edited())
                    .into_iter()
                    .for_each(|it| self.follow_queue(now, it));
            }
            (Object::Lease(_), _) => self.has_time = true,
            (Object::Node(node), _) => {
                let edited_ms = now.cluster.history_of(node).and_then(|it| it.edited_ms);
                self.has_room |=
                    write.both().count() == 1 || replaced.is_some() || edited_ms == Some(now.ms);
            }
            // The first two are followed by themselves, and no duty reads a CRD.
            (Object::Workload(_) | Object::Pod(_) | Object::Crd(_), _) => {}
            // A job's label is followed only once the class that it names exists.
            (_, "WorkloadPriorityClass") => self.has_all_work |= write.both().count() == 1,
            (_, "PriorityClass") => {}
            // Only whether there is one matters, and its status changes with every pod.
            (_, "ResourceQuota") if write.both().count() == 2 => {}
            (_, "Namespace") => _ = self.namespaces.insert(write.id.name.clone()),
            (_, "ResourceQuota" | "LimitRange") => {
                _ = self.namespaces.insert(write.id.namespace.clone())
            }
            (Object::Flavor(_) | Object::Topology(_), _) => self.has_all_quota = true,
            (Object::Job(job), _) if !job.row().has_workload() && is_edited() => {
                self.namespaces.insert(write.id.namespace.clone());
            }
            _ if jobs.iter().any(Option::is_some) => {}
            _ => (self.has_all_quota, self.has_all_work) = (true, true),
        }
    }

    /// A pod that is placed in a topology is counted through its Workload.
    fn follow_pod(&mut self, now: Context, write: Write<Pod>) {
        let [took, takes] = [write.old, write.new].map(|it| it?.node().and(Some(&it?.spec)));
        self.has_room |= took != takes && write.both().any(|it| !nodes::is_placed(now.cluster, it));
    }

    fn follow_workload(&mut self, now: Context, write: Write<Workload>) {
        self.objects.insert(write.id.clone());
        self.objects
            .extend(write.both().flat_map(|it| now.cluster.queues_of(it)).map(|it| it.id.clone()));
        // These are the fields of an admitted Workload that can change whether another one fits.
        let [held, holds] = [write.former_holder(), write.holder()].map(|it| {
            it.map(|it| {
                (
                    it.cluster_queue(),
                    it.charge(),
                    it.is(Evicted),
                    it.priority(),
                    it.is_boosted(),
                    order::timestamps(now, it),
                )
            })
        });
        let [had_places, places] = [write.old, write.new]
            .map(|it| it.filter(|it| it.is_placed()).map(|it| (&it.spec, &it.status.admission)));
        self.has_room |= had_places != places;
        let [was_in_line, line] = [write.old, write.new].map(|it| line_of(it?));
        if held != holds || was_in_line.is_some() && was_in_line != line {
            write.both().for_each(|it| self.touch_queues(now, it));
        }
        // A Workload that comes, goes or is edited ends the stable window of `makes-progress`.
        if line.is_some() || write.old.zip(write.new).is_none_or(|(old, new)| new.is_edit_of(old)) {
            self.queues.extend(
                write
                    .last()
                    .and_then(|it| now.cluster.queue_named_by(it))
                    .map(|it| it.name().into()),
            );
        }
        let [blocked, blocks] = [write.old, write.new].map(|it| it.is_some_and(Workload::blocks));
        self.has_all_quota |= blocked != blocks && now.config().blocks_admission;
    }

    fn follow_queue(&mut self, now: Context, write: Write<Queue>) {
        self.edited_trees.extend(now.cluster.trees_of(write.both()));
        if write.is_to("LocalQueue") {
            // Its Workloads are now in no line of the ClusterQueue that it led to.
            if write.old.is_some_and(|old| write.new.is_none_or(|it| it.uid != old.uid)) {
                self.namespaces.insert(write.id.namespace.clone());
            }
            let queues =
                write.both().filter_map(|it| now.cluster.cluster_queue(&it.spec.cluster_queue));
            self.objects.extend(queues.map(|it| it.id.clone()));
        } else if write.is_to("ClusterQueue") {
            for holder in now.cluster.holders_in(&write.id.name, i64::MAX) {
                self.objects.insert(holder.id.clone());
                now.cluster.job_ref(holder).into_iter().for_each(|it| self.touch(now, it));
            }
        }
    }
}
