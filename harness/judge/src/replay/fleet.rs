//! Judges a MultiKueue manager with its workers. Each cluster has a judge of its own, and the checks
//! of the fleet look at all their states after each write.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    history::{Event, Record},
    manifest::{Manifest, Policy},
};

use super::{
    deadlines::Deadlines,
    dispatch::Checks,
    duty_cache::{News, Source},
    judge::{Judge, too_soon_for},
    reading::Line,
};
use crate::{
    checks::checker::Scope,
    report::{Report, findings::Findings},
    state::{
        context::Context,
        fleet::{Dispatched, Link, Remote, Worker, is_copy},
    },
    view::{Id, Name, Object, Workload},
};

/// A timeout can be up with no write to show it, so the jobs that last are looked at this often.
const TICK_MS: u64 = 1_000;

struct WorkerJudge {
    name: String,
    judge: Judge,
    /// There is none until the manager has been told of this worker.
    link: Option<Link>,
    /// When the link was cut, and when mended.
    cuts: Vec<(u64, Option<u64>)>,
}

/// The names under which a job's parts have been seen. They may outlast the job itself.
#[derive(Default)]
struct Traces {
    workloads: BTreeSet<Id>,
    /// The UIDs of its copies, each with the place of its worker.
    runs: BTreeSet<(usize, Name)>,
}

/// Takes the records of all the clusters of a fleet, in the order of their times.
pub struct Fleet {
    manager: Judge,
    workers: Vec<WorkerJudge>,
    checks: Checks,
    deadlines: Deadlines,
    out: Findings,
    traces: BTreeMap<Id, Traces>,
    /// By a Workload of the manager's, its job. A copy has no owner until that job has been copied too.
    jobs: BTreeMap<Id, Id>,
    /// The jobs for which something may yet be owed.
    open: BTreeSet<Id>,
    ms: u64,
    ticked_ms: u64,
}

impl Fleet {
    /// `workers` are the manifests of those that the manager's names, in that order.
    pub fn new(manager: Manifest, workers: Vec<Manifest>) -> Self {
        let worker = |(name, manifest): (&String, _)| WorkerJudge {
            name: name.clone(),
            judge: Judge::new(manifest).noting_work(),
            link: None,
            cuts: Vec::new(),
        };
        let workers = manager.workers.iter().zip(workers).map(worker).collect();
        let (deadlines, manager) =
            (Deadlines::new(manager.bounds), Judge::new(manager).noting_work());
        Self {
            out: Findings::new(manager.now().mode),
            manager,
            workers,
            checks: Checks::all(),
            deadlines,
            traces: BTreeMap::new(),
            jobs: BTreeMap::new(),
            open: BTreeSet::new(),
            ms: 0,
            ticked_ms: 0,
        }
    }

    /// The manager is cluster 0, and the workers follow.
    pub fn observe(&mut self, cluster: usize, record: Record) {
        self.observe_line(cluster, Line::Other(record.into()));
    }

    pub(super) fn judge_of(&mut self, cluster: usize) -> &mut Judge {
        cluster.checked_sub(1).map_or(&mut self.manager, |it| &mut self.workers[it].judge)
    }

    pub(super) fn observe_line(&mut self, cluster: usize, line: Line) {
        // Where writes are missing, anything found from here on could be false.
        if self.manager.is_broken() || self.workers.iter().any(|it| it.judge.is_broken()) {
            return self.judge_of(cluster).observe_line(line);
        }
        self.ms = self.ms.max(line.ms());
        self.pass_time(line.event().filter(|_| cluster == 0));
        self.judge_of(cluster).observe_line(line);
        self.deadlines.has_leader = self.manager.now().leader().is_some();
        self.manager.place_of_next_finding(&mut self.out);

        let mut is_tick = self.ms >= self.ticked_ms + TICK_MS;
        for WorkerJudge { judge, link, .. } in &mut self.workers {
            let has_leader = judge.now().leader().is_some();
            is_tick |= link.as_mut().is_some_and(|it| it.follow(has_leader, self.ms));
        }
        let mut jobs = self.written_jobs(cluster);
        if is_tick {
            self.ticked_ms = self.ms;
            jobs.extend(self.open.iter().cloned());
            self.look_at_workers();
        }
        jobs.iter().for_each(|it| self.look_at(it));
    }

    /// All the clusters are on one machine, so what the manager's recorder says of that holds for all.
    fn pass_time(&mut self, of_manager: Option<&Event>) {
        let stalled_ms = if let Some(Event::Stall(for_ms)) = of_manager { *for_ms } else { 0 };
        self.deadlines.advance(self.ms, stalled_ms);
        match of_manager {
            Some(Event::CpuWait(wait)) => self.deadlines.allow_for(wait),
            Some(Event::Link { worker, is_cut }) => {
                let named = self.workers.iter_mut().filter(|it| it.name == *worker);
                named.for_each(|it| it.follow_link(*is_cut, self.ms));
            }
            _ => {}
        }
        self.out.ms = self.ms;
        self.deadlines.expire(&mut self.out);
    }

    fn written_jobs(&mut self, cluster: usize) -> BTreeSet<Id> {
        let mut jobs = BTreeSet::new();
        for (object, job) in self.judge_of(cluster).take_work() {
            if let Some(job) = job.as_ref().filter(|_| cluster == 0 && object.kind == "Workload") {
                self.traces.entry(job.clone()).or_default().workloads.insert(object.clone());
                self.jobs.insert(object.clone(), job.clone());
            }
            jobs.extend(job.into_iter().chain(self.jobs.get(&object).cloned()));
        }
        jobs
    }

    fn look_at_workers(&mut self) {
        for worker in self.workers.iter().filter(|it| it.link.is_some()) {
            let scope = Scope::Worker(worker.seen_at(self.ms));
            let duties = self.checks.owed(self.manager.now(), scope);
            let source = Source::Worker(worker.name.as_str().into());
            self.deadlines.set(News { source, duties, unseen_ms: 0 }, &mut self.out);
        }
    }

    fn look_at(&mut self, id: &Id) {
        let (manager, traces) = (self.manager.now(), self.traces.entry(id.clone()).or_default());
        for (place, worker) in self.workers.iter().enumerate() {
            let job = worker.judge.now().cluster.get(id).filter(|it| is_copy(manager, it));
            traces.runs.extend(job.map(|it| (place, it.uid.clone())));
        }
        let remotes = self.workers.iter().enumerate();
        let remotes =
            remotes.map(|(place, it)| traces.on(manager, id, place, it.seen_at(self.ms))).collect();
        let job = manager.cluster.get(id).and_then(Object::as_job);
        let workloads = job.into_iter().flat_map(|it| manager.cluster.workloads_of(&it.uid));
        let workloads = workloads.filter(|it| manager.runs_elsewhere(it)).collect();
        let job = Dispatched { id, ms: self.ms, manager, job, workloads, remotes };
        let duties = self.checks.across(&job, &mut self.out);
        match job.holder().is_some() || job.copies().next().is_some() || !duties.is_empty() {
            true => self.open.insert(id.clone()),
            // What is left on a worker that cannot be reached is owed once it can.
            false => !self.workers.iter().any(WorkerJudge::is_down) && self.open.remove(id),
        };
        let news = News { source: Source::Object(id.clone()), duties, unseen_ms: 0 };
        self.deadlines.set(news, &mut self.out);
    }

    /// What the fleet owed at `ms` beyond the duties within each cluster, and still had time for.
    pub fn undecided(&self, ms: u64) -> Vec<String> {
        self.deadlines.running_at(ms).collect()
    }

    pub fn conclude(mut self, policy: &Policy) -> Report {
        let is_whole = self.manager.has_ended_well();
        let undecided = self.deadlines.undecided(false).filter(|_| is_whole);
        self.out.doubts.extend(undecided.map(|it| too_soon_for(&it.1)));
        self.out.doubts.extend(self.checks.doubts());
        self.manager.take_in(self.out);
        let mut all = self.manager.close();
        for WorkerJudge { name, judge, cuts, .. } in self.workers {
            let mut worker = judge.close();
            worker.timeline.cuts = cuts;
            all.add_worker(&name, worker);
        }
        all.report(policy)
    }
}

impl WorkerJudge {
    fn follow_link(&mut self, is_cut: bool, ms: u64) {
        let was_cut = std::mem::replace(&mut self.link.get_or_insert_default().is_cut, is_cut);
        match self.cuts.last_mut() {
            Some((_, end)) if was_cut && !is_cut => *end = Some(ms),
            _ if is_cut && !was_cut => self.cuts.push((ms, None)),
            _ => {}
        }
    }

    fn is_down(&self) -> bool {
        self.link.is_some_and(|it| it.is_down)
    }

    fn seen_at(&self, ms: u64) -> Worker<'_> {
        Worker { name: &self.name, now: self.judge.now(), link: self.link.unwrap_or_default(), ms }
    }
}

impl Traces {
    fn on<'a>(&'a self, manager: Context, id: &Id, place: usize, worker: Worker<'a>) -> Remote<'a> {
        let cluster = worker.now.cluster;
        let named = cluster.get(id).and_then(Object::as_job);
        let job = named.filter(|it| is_copy(manager, it));
        let copies = self.workloads.iter().filter_map(|it| cluster.get(it)?.as_a::<Workload>());
        let owned = job.into_iter().flat_map(|it| cluster.workloads_of(&it.uid));
        let others = owned.filter(|it| !self.workloads.contains(&it.id));
        Remote {
            worker,
            job,
            foreign: named.filter(|_| job.is_none()),
            workloads: copies.filter(|it| is_copy(manager, it)).chain(others).collect(),
            runs: self.runs.iter().filter(|it| it.0 == place).map(|it| &it.1).collect(),
        }
    }
}
