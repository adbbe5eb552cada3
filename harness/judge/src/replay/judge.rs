//! Replays a history through the checks.

use std::{collections::BTreeMap, sync::Arc};

use queueproof_model::{
    cause::CauseCode,
    claim::Predicate,
    finding::Severity,
    history::{Checkpoint, Event, Intent, Record},
    manifest::{Manifest, Policy},
    object::{Object as _, ObjectId, UPGRADE, kueue_kinds},
    pattern::Expectation,
    trial::{LeftOut, Trial},
};
use serde_json::Value;

use super::{
    closed::Closed,
    deadlines::Deadlines,
    dispatch::Checks,
    duty_cache::{DutyCache, News, Source},
    lapses::Lapses,
    reading::{Line, Place},
    relevance,
    starvation::Starvation,
};
use crate::{
    behaviour::BehaviourBuilder,
    report::{
        Report,
        findings::Findings,
        snapshot::{self, Snapshots},
        timeline::TimelineBuilder,
    },
    scheduler::grace,
    state::{
        change::{Change, Compared, Hop, Write},
        context::{Context, Mode, State},
    },
    view::{Id, Object, Workload},
};

/// Working out the open duties costs more than a write, so a burst of writes is taken as one.
const BURST_MS: u64 = 100;

/// The last checkpoint, which the next one is compared with.
struct Baseline {
    name: String,
    served: Vec<Arc<Value>>,
    had_leader: bool,
}

#[derive(PartialEq)]
enum Progress {
    Reading,
    Ended,
    /// Writes are missing, so anything found from here on could be false.
    Broken,
}

/// Takes a history one record at a time.
pub struct Judge {
    state: State,
    checks: Checks,
    out: Findings,
    progress: Progress,
    aborted: bool,
    next_seq: u64,
    leader: Option<Id>,
    baseline: Option<Baseline>,
    duties: DutyCache,
    deadlines: Deadlines,
    /// Whether the cluster has changed since the open duties were worked out, at `duties_ms`.
    changed: bool,
    duties_ms: u64,
    next_grace_ms: Option<u64>,
    lapses: Lapses,
    starvation: Starvation,
    trials: Vec<Trial>,
    left_out: Vec<LeftOut>,
    faults: Vec<String>,
    planned: Vec<String>,
    timeline: TimelineBuilder,
    snapshots: Snapshots,
    behaviour: Option<BehaviourBuilder>,
    /// In a fleet, the jobs, Workloads and pods that have been written since it last asked, each with its job.
    work: Option<Vec<(Id, Option<Id>)>>,
}

fn by_id(objects: &[Arc<Value>]) -> impl Iterator<Item = (ObjectId, &Value)> {
    objects.iter().map(|it| (it.id(), &**it))
}

pub(super) fn too_soon_for(duty: &str) -> String {
    format!("the history ends too soon to tell: {duty}")
}

impl Judge {
    pub fn new(manifest: Manifest) -> Self {
        let mode = Mode::of(&manifest);
        Self {
            checks: Checks::all(),
            out: Findings::new(mode),
            progress: Progress::Reading,
            aborted: false,
            next_seq: 0,
            leader: None,
            baseline: None,
            duties: DutyCache::default(),
            deadlines: Deadlines::new(manifest.bounds),
            changed: false,
            duties_ms: 0,
            next_grace_ms: None,
            lapses: Lapses::default(),
            starvation: Starvation::default(),
            trials: Vec::new(),
            left_out: Vec::new(),
            faults: Vec::new(),
            planned: Vec::new(),
            timeline: TimelineBuilder::default(),
            snapshots: Snapshots::default(),
            behaviour: None,
            work: None,
            state: State { manifest, mode, ..State::default() },
        }
    }

    /// Its report then has the history's behaviour, which two runs are compared by.
    pub fn noting_behaviour(self) -> Self {
        Self { behaviour: Some(BehaviourBuilder::new(&self.state.manifest)), ..self }
    }

    pub(super) fn noting_work(self) -> Self {
        Self { work: Some(Vec::new()), ..self }
    }

    pub(super) fn take_work(&mut self) -> Vec<(Id, Option<Id>)> {
        self.work.replace(Vec::new()).unwrap_or_default()
    }

    pub(super) fn now(&self) -> Context<'_> {
        self.state.now()
    }

    pub(super) fn is_broken(&self) -> bool {
        self.progress == Progress::Broken
    }

    pub(super) fn has_ended_well(&self) -> bool {
        self.progress == Progress::Ended && !self.aborted
    }

    /// What is found across a fleet has its place in the manager's history, and that release's deviations.
    pub(super) fn place_of_next_finding(&self, out: &mut Findings) {
        out.revision = self.out.revision;
        out.step.clone_from(&self.out.step);
        if out.known_deviations.iter().map(|it| &it.id).ne(self
            .out
            .known_deviations
            .iter()
            .map(|it| &it.id))
        {
            out.known_deviations.clone_from(&self.out.known_deviations);
        }
    }

    /// Stops judging. What was found before stands.
    pub fn stop_judging(&mut self, why: String) {
        if self.progress != Progress::Broken {
            self.progress = Progress::Broken;
            self.out.doubts.push(why);
        }
    }

    pub fn observe(&mut self, record: &Record) {
        let place = Place { seq: record.seq, ms: record.ms, rev: record.rev };
        self.step(place, Some(&record.event), |judge| judge.on_event(&record.event));
    }

    pub(super) fn observe_line(&mut self, line: Line) {
        match line {
            Line::Put(place, object) => self.step(place, None, |judge| judge.put(object)),
            Line::Found(place, object) => self.step(place, None, |judge| judge.add_found(&object)),
            Line::Other(record) => self.observe(&record),
        }
    }

    /// Takes one line of the history. A write that is decoded already comes with no event.
    fn step(&mut self, place: Place, event: Option<&Event>, take: impl FnOnce(&mut Self)) {
        if self.progress == Progress::Ended {
            self.stop_judging("the history goes on after its end marker".into());
        } else if place.seq != self.next_seq
            || place.rev < self.out.revision
            || place.ms < self.state.ms
        {
            self.stop_judging(format!(
                "the history has a gap: record {} is missing or out of order",
                self.next_seq
            ));
        } else if let Some(Event::Gap(why)) = event {
            self.stop_judging(format!("the history has a gap: {why}"));
        }
        if self.progress == Progress::Broken {
            return;
        }
        let event =
            event.filter(|it| !matches!(it, Event::Put(_) | Event::Delete(_) | Event::Found(_)));
        (self.next_seq, self.out.ms) = (self.next_seq + 1, place.ms);
        self.pass_time(place.ms, event);
        self.out.name_jobs(&self.state.cluster, None);
        (self.state.ms, self.out.revision) = (place.ms, place.rev);
        if let Some(event) = event {
            self.state.rest.follow_event(event, place.ms, self.state.manifest.bounds);
            self.tell(Change::Event(event));
        }
        if let Some((behaviour, event)) = self.behaviour.as_mut().zip(event) {
            let owes_nothing = self.deadlines.running_at(place.ms).next().is_none();
            behaviour.on_event(place.ms, event, owes_nothing);
        }
        take(self);
        self.follow_leader();
        self.out.name_jobs(&self.state.cluster, None);
        while let Some(uid) = self.state.cluster.forget_one(place.ms) {
            self.tell(Change::Forgotten(&uid));
        }
    }

    fn on_event(&mut self, event: &Event) {
        match event {
            Event::Put(object) | Event::Found(object) => {
                match (Object::decode(&object.to_string()), event) {
                    (Ok(object), Event::Put(_)) => self.put(object),
                    (Ok(object), _) => self.add_found(&object),
                    (Err(error), _) => {
                        self.lapses.note_undecoded(object.id(), &error, &mut self.out)
                    }
                }
            }
            Event::Delete(id) => self.write(&id.clone().into(), None),
            Event::Lapse(lapse) => self.lapses.note(lapse, &mut self.out),
            Event::Step(name) => {
                self.out.step.clone_from(name);
                self.timeline.timeline.steps.push((self.state.ms, name.clone()));
            }
            Event::Trial(trial) => self.trials.push(trial.clone()),
            Event::LeftOut(objects) => self.left_out.push(objects.clone()),
            Event::Planned(line) => self.planned.push(line.clone()),
            Event::Remark(remark) if self.out.remarks.contains(remark) => {}
            Event::Remark(remark) => self.out.remarks.push(remark.clone()),
            Event::Doubt(doubt) => self.out.doubts.push(doubt.clone()),
            Event::Unwatched(kind) => {
                self.state.cluster.unwatched.insert(kind.clone());
                self.forget_duties();
            }
            Event::CpuWait(wait) => self.starvation.note(wait, self.state.ms),
            Event::Intent(Intent::RestartsManager) => self.timeline.expects_outage = true,
            Event::Intent(intent) => {
                self.declare(intent);
                if matches!(intent, Intent::Bypasses(_)) {
                    self.forget_duties();
                }
                self.changed = true;
            }
            Event::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Event::Aborted(why) => {
                self.aborted = true;
                self.out.doubts.push(why.clone());
            }
            Event::End => self.end(),
            Event::Stall(for_ms) => self.state.cluster.stall(*for_ms),
            Event::Fault(what) => self.faults.push(what.clone()),
            Event::ApiServerDown(is_down) => self.deadlines.follow_outage(*is_down),
            _ => {}
        }
    }

    /// What is declared of a job holds for its Workloads, which it need not control.
    fn declare(&mut self, intent: &Intent) {
        let State { cluster, intents, .. } = &mut self.state;
        intents.declare(intent);
        let (job, same): (_, fn(_) -> _) = match intent {
            Intent::Deletes(job) => (job, Intent::Deletes),
            Intent::Stops(job) => (job, Intent::Stops),
            _ => return,
        };
        for workload in cluster.in_namespace::<Workload>("Workload", &job.namespace) {
            if workload.controller_id().as_ref() != Some(job)
                && cluster.belongs_to(workload, |it| it == job)
            {
                intents.declare(&same(ObjectId::clone(&workload.id)));
            }
        }
    }

    fn tell(&mut self, change: Change) {
        self.checks.tell(self.state.now(), &[change], &mut self.out);
    }

    /// What the controllers owed at `ms` and still had time for. A live run waits until this is
    /// empty, so that its history settles every duty one way or the other.
    pub fn undecided(&mut self, ms: u64) -> Vec<String> {
        self.changed |= self.duties.catch_up();
        self.update_duties();
        self.deadlines.running_at(ms).chain(self.checks.awaited(self.state.now(), ms)).collect()
    }

    /// Whether a manager leads that has looked at every object, and has had nothing to do for longer
    /// than a view can be stale. A restart is judged only if this holds before it and after it.
    pub fn is_at_rest(&self, ms: u64) -> bool {
        self.leader.is_some()
            && !self.deadlines.has_undecided()
            && ms > self.state.rest.begins_ms(self.state.manifest.bounds)
    }

    /// Whether the history so far holds a violation, or something that puts it in doubt.
    pub fn has_failed_or_doubts(&self) -> bool {
        let policy = &self.state.manifest.policy;
        !self.out.doubts.is_empty()
            || self.checks.doubts().next().is_some()
            || self.out.all.iter().any(|it| it.severity == Severity::Violation || policy.denies(it))
    }

    /// Whether the history so far shows this cause, even if only as a known deviation.
    pub fn has_found(&self, code: CauseCode) -> bool {
        self.out.all.iter().any(|it| it.cause.code() == code)
    }

    /// Whether the scenario expects violations, and the history so far holds them all.
    pub fn has_found_expected(&self) -> bool {
        let expects = &self.state.manifest.expects;
        let is_found = |it: &Expectation| self.out.all.iter().any(|found| it.is_met_by(found));
        !expects.is_empty() && expects.iter().all(is_found)
    }

    /// Whether a controller may still act on the queues as they were before their last change.
    pub fn may_be_stale(&self, ms: u64) -> bool {
        self.state
            .recent
            .edits
            .back()
            .is_some_and(|it| ms.saturating_sub(it.ms) <= self.state.manifest.bounds.stale_ms)
    }

    /// The objects that make a predicate true now, if it is.
    pub fn matching(&self, predicate: &Predicate) -> Option<Vec<Value>> {
        self.state.cluster.matching(predicate)
    }

    /// The cluster stayed as it was until `ms`, at which a write or this other event comes.
    fn pass_time(&mut self, ms: u64, event: Option<&Event>) {
        self.changed |= matches!(event, Some(Event::End)) && self.duties.catch_up();
        if event.is_some() || ms - self.duties_ms >= BURST_MS {
            self.update_duties();
        }
        self.pass_grace_periods(ms);
        self.deadlines
            .advance(ms, if let Some(Event::Stall(for_ms)) = event { *for_ms } else { 0 });
        if let Some(Event::CpuWait(wait)) = event {
            self.deadlines.allow_for(wait);
        }
        // A duty that a write of this burst has done must not be called late.
        if !self.changed {
            self.deadlines.expire(&mut self.out);
        }
    }

    /// A timer or an operator's time to wait can be up, and so a duty begin, with no write to show it.
    fn pass_grace_periods(&mut self, until_ms: u64) {
        while let Some(ms) = self.next_grace_ms.filter(|ms| *ms <= until_ms) {
            self.deadlines.advance(ms.max(self.state.ms), 0);
            (self.state.ms, self.changed) = (ms.max(self.state.ms), true);
            self.duties.pass_time();
            self.update_duties();
        }
    }

    fn forget_duties(&mut self) {
        self.duties.forget();
        self.changed = true;
    }

    fn update_duties(&mut self) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        let (now, duties) = (self.state.now(), self.out.suspicions.duties());
        let suspicions = News { source: Source::Suspicions, duties, unseen_ms: 0 };
        for news in self.duties.update(now, &mut self.checks).into_iter().chain([suspicions]) {
            self.deadlines.set(news, &mut self.out);
        }
        let due =
            [self.checks.next_due_ms(now), self.duties.next_due_ms(now), grace::next_end_ms(now)];
        (self.next_grace_ms, self.duties_ms) = (due.into_iter().flatten().min(), now.ms);
    }

    fn follow_leader(&mut self) {
        let State { cluster, subjects, manifest, ms, .. } = &mut self.state;
        let pod = cluster.leaders(*ms).next();
        if pod.map(|it| &it.id) == self.leader.as_ref() {
            return;
        }
        self.timeline.on_leader(pod, *ms);
        (self.leader, self.deadlines.has_leader) = (pod.map(|it| it.id.clone()), pod.is_some());
        if let Some(pod) = pod {
            subjects.leads(&manifest.subjects, cluster, pod, *ms);
            self.out.known_deviations = subjects.known_deviations(&manifest.subjects);
            self.tell(Change::NewLeader);
        }
        self.forget_duties();
    }

    fn put(&mut self, object: Object) {
        match self.state.intents.restored.remove(&object.id) {
            true => self.add_found(&object),
            false => self.write(&object.id, Some(&object)),
        }
    }

    /// Returns whether this is the lock of an upgrade, which no check may take for a manager's lease.
    fn follow_upgrade(&mut self, id: &ObjectId, lease: Option<&Object>) -> bool {
        let is_lock = id.kind == "Lease" && id.name == UPGRADE;
        if is_lock {
            self.timeline.on_upgrade_step(
                lease.and_then(|it| it.json()["step"].as_str().map(Into::into)),
                self.state.ms,
            );
        }
        is_lock
    }

    fn write(&mut self, id: &Id, new: Option<&Object>) {
        if self.follow_upgrade(id, new) {
            return;
        }
        self.lapses.note_write(id, self.out.revision);
        let State { cluster, subjects, manifest, recent, rest, ms, .. } = &mut self.state;
        let old = cluster.set(id, new.cloned(), *ms);
        let write = Write { id, old: old.as_ref(), new };
        recent.follow(write, *ms, ms.saturating_sub(manifest.bounds.stale_ms));
        rest.follow(write, *ms, manifest.bounds);
        if write.is_to("Lease") {
            rest.is_owing = self.deadlines.has_undecided();
        }
        if let Some(Object::Pod(pod)) = new {
            subjects.on_pod(&manifest.subjects, pod);
        }
        self.publish(&write.changes(&self.state.cluster));
        self.out.name_jobs(&self.state.cluster, write.old);
        // A lease tells the time, by which a backoff may turn out to be over.
        self.changed |=
            !write.is_to("Lease") || self.state.cluster.backoffs_after(None).next().is_some();
    }

    fn publish(&mut self, changes: &[Change]) {
        let now = self.state.now();
        changes.iter().for_each(|it| self.out.suspicions.follow(now, *it));
        self.checks.tell(now, changes, &mut self.out);
        for change in changes {
            self.duties.follow(now, *change);
            self.timeline.follow(now, *change);
            self.behaviour.iter_mut().for_each(|it| it.follow(now, *change));
            if let (Some(work), Change::Written(write)) = (&mut self.work, change) {
                let job = write.last().and_then(|it| now.cluster.job_ref(it));
                work.push((write.id.clone(), job.map(|it| it.id.clone())));
            }
        }
    }

    /// Nothing is judged of how it came to be. What it owes from now on is.
    fn add_found(&mut self, object: &Object) {
        if self.follow_upgrade(&object.id, Some(object)) {
            return;
        }
        let state = &mut self.state;
        state.cluster.add_found(object, state.ms);
        state.rest.stir(state.ms);
        (state.found_ms, self.changed) = (Some(state.ms), true);
        if let Object::Pod(pod) = object {
            state.subjects.on_pod(&state.manifest.subjects, pod);
        }
        self.publish(&[Change::Found(object)]);
    }

    /// Kueue's objects of some kinds, as etcd holds them.
    fn stored(&self, is_wanted: impl Fn(&&str) -> bool) -> Vec<Arc<Value>> {
        let objects =
            kueue_kinds().filter(is_wanted).flat_map(|it| self.state.cluster.all::<Object>(it));
        objects.map(|it| it.json().into()).collect()
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { name, release, objects, unreadable, .. } = checkpoint;
        let Some(subject) =
            self.state.manifest.subjects.iter().find(|it| it.wanted == *release).cloned()
        else {
            return self
                .stop_judging(format!("checkpoint {name:?} is on {release}, which did not run"));
        };
        // An unreadable kind is reported once. Its objects are compared as etcd holds them.
        let served = [objects.clone(), self.stored(|kind| unreadable.contains_key(*kind))].concat();
        let last = self.baseline.take();
        let before = last.as_ref().map(|it| &it.served[..]);
        before.into_iter().for_each(|it| self.compare(it, &served));
        self.tell(Change::Checkpoint(Hop { before, checkpoint, subject: &subject }));
        let changes = std::mem::take(&mut self.out.changes);
        self.snapshots
            .changes
            .extend(last.map(|it| changes.print(&format!("{} -> {name}", it.name), &served)));
        self.snapshots.preserved = snapshot::preserved(objects);
        let had_leader = self.state.now().leader().is_some();
        self.baseline = Some(Baseline { name: name.clone(), served, had_leader });
        self.state.intents.end_hop();
    }

    fn compare(&mut self, before: &[Arc<Value>], after: &[Arc<Value>]) {
        let mut after = BTreeMap::from_iter(by_id(after));
        let kept = Vec::from_iter(by_id(before).map(|(id, old)| [Some(old), after.remove(&id)]));
        for pair in kept.into_iter().chain(after.into_values().map(|new| [None, Some(new)])) {
            self.checks.compare(self.state.now(), pair, &mut self.out);
        }
    }

    /// This only guards the time since the last checkpoint's reads, and exercises nothing.
    fn compare_with_etcd(&mut self, before: &[Arc<Value>]) {
        let kept = (self.out.exercised.clone(), std::mem::take(&mut self.out.conversions));
        if self.aborted {
            for (id, old) in
                by_id(before).filter(|(id, _)| !self.state.intents.replaced.contains(id))
            {
                let new = self.state.cluster.get(&id).map(|it| it.json());
                let object = Compared { old: Some(old), new: new.as_ref(), is_halfway: true };
                self.checks.tell(self.state.now(), &[Change::Compared(object)], &mut self.out);
            }
        } else {
            self.compare(before, &self.stored(|_| true));
        }
        (self.out.exercised, self.out.conversions) = kept;
    }

    fn end(&mut self) {
        self.progress = Progress::Ended;
        let last = self.baseline.take();
        if let Some(last) = last.as_ref().filter(|_| self.state.mode != Mode::Exploration) {
            self.compare_with_etcd(&last.served);
        }
        // That was a violation at the last checkpoint.
        let lacks_manager = last.is_some_and(|it| !it.had_leader);
        let manifest = &self.state.manifest;
        let duties = self
            .deadlines
            .undecided(lacks_manager)
            .map(|(check, it)| (!manifest.known_checks.contains(check), it));
        let awaited = self.checks.awaited(self.state.now(), self.state.ms).map(|it| (true, it));
        let undecided = duties.chain(self.out.undecided.drain(..).map(|it| (false, it)));
        for (is_unawaited, duty) in undecided.chain(awaited).filter(|_| !self.aborted) {
            let doubt = too_soon_for(&duty);
            // A cluster that is only watched never comes to rest.
            match is_unawaited || self.state.mode == Mode::Watch {
                true => self.out.remarks.push(format!("Not judged, as {doubt}.")),
                false => self.out.doubts.push(doubt),
            }
        }
    }

    pub fn conclude(self, policy: &Policy) -> Report {
        self.close().report(policy)
    }

    /// Adds what was found across a fleet of which this is the manager.
    pub(super) fn take_in(&mut self, found: Findings) {
        self.out.take_in(found);
    }

    pub(super) fn close(mut self) -> Closed {
        if self.progress == Progress::Reading {
            self.stop_judging("the history is cut short: it has no end marker".into());
        }
        let damage = self.out.doubts.last().filter(|_| self.progress == Progress::Broken).cloned();
        let behaviour = self.behaviour.take().map(|it| it.finish(self.state.ms, damage));
        self.tell(Change::End);
        self.out.name_unjudged();
        self.out.doubts.extend(self.checks.doubts());
        self.out.name_jobs(&self.state.cluster, None);
        let relevant = relevance::checks(self.state.now());
        let State { manifest, subjects, ms, .. } = self.state;
        self.lapses.withdraw_findings(&mut self.out);
        self.starvation.withdraw_findings(manifest.bounds, &mut self.out);
        self.out.remarks.extend(subjects.assumptions);
        if self.out.mode.judges_upgrade() {
            self.out.remarks.extend(self.timeline.timeline.outages_in_words(ms));
        }
        Closed {
            out: self.out,
            manifest,
            relevant,
            planned: self.planned,
            subjects: subjects.ran,
            faults: self.faults,
            trials: self.trials,
            left_out: self.left_out,
            timeline: self.timeline.timeline,
            ms,
            snapshots: self.snapshots,
            behaviour,
        }
    }
}
