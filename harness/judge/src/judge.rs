//! Replays a history through the checks.

use std::sync::Arc;

use queueproof_model::{
    claim::Predicate,
    finding::Severity,
    history::{Checkpoint, Event, Intent, Record},
    manifest::{Manifest, Policy},
    object::{Object, ObjectId, kueue_kinds},
    trial::{LeftOut, Trial},
};
use serde_json::Value;

use crate::{
    checker::{Checker, Compared, Hop, Source},
    checks,
    cluster::Cluster,
    deadlines::Deadlines,
    duty_cache::DutyCache,
    findings::Findings,
    grace,
    intents::Intents,
    lapses::Lapses,
    moment::{Moment, RecentChanges, Write},
    relevance,
    report::Report,
    snapshot::{self, Snapshots},
    starvation::Starvation,
    subjects::Subjects,
    timeline::TimelineBuilder,
    verdict,
};

/// Working out the open duties costs more than a write, so a burst of writes is taken as one.
const BURST_MS: u64 = 100;

/// All that a check may read.
#[derive(Default)]
struct State {
    manifest: Manifest,
    cluster: Cluster,
    recent: RecentChanges,
    intents: Intents,
    subjects: Subjects,
    ms: u64,
    /// When the objects that were there already were listed.
    found_ms: Option<u64>,
}

impl State {
    fn now(&self) -> Moment<'_> {
        let Self { manifest, cluster, recent, intents, subjects, ms, found_ms } = self;
        let is_early = manifest.through_api
            && manifest.unscripted
            && found_ms.is_some_and(|it| *ms <= it + manifest.bounds.stale_ms);
        Moment { cluster, recent, intents, subjects, manifest, ms: *ms, is_early }
    }

    /// What is declared of a job holds for its Workloads, which it need not control.
    fn declare(&mut self, intent: &Intent) {
        self.intents.declare(intent);
        let (job, same): (_, fn(_) -> _) = match intent {
            Intent::Deletes(job) => (job, Intent::Deletes),
            Intent::Stops(job) => (job, Intent::Stops),
            _ => return,
        };
        for workload in self.cluster.in_namespace("Workload", &job.namespace) {
            if workload.controller_id().as_ref() != Some(job)
                && self.cluster.belongs_to(workload, |it| it == job)
            {
                self.intents.declare(&same(workload.id()));
            }
        }
    }

    fn stored(&self) -> impl Iterator<Item = &Arc<Value>> {
        kueue_kinds().flat_map(|kind| self.cluster.shared(kind))
    }
}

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
    checkers: Vec<Box<dyn Checker>>,
    out: Findings,
    progress: Progress,
    aborted: bool,
    next_seq: u64,
    leader: Option<ObjectId>,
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
}

fn by_id(objects: &[Arc<Value>]) -> impl Iterator<Item = (ObjectId, &Value)> {
    objects.iter().map(|it| (it.id(), &**it))
}

impl Judge {
    pub fn new(manifest: Manifest) -> Self {
        let (are_unscripted, share_cluster) =
            (manifest.unscripted, manifest.through_api && !manifest.is_watched());
        Self {
            checkers: checks::all(),
            out: Findings::new(manifest.unscripted && !manifest.generated),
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
            state: State {
                manifest,
                intents: Intents { are_unscripted, share_cluster, ..Intents::default() },
                ..State::default()
            },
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
        if self.progress == Progress::Ended {
            self.stop_judging("the history goes on after its end marker".into());
        } else if record.seq != self.next_seq
            || record.rev < self.out.revision
            || record.ms < self.state.ms
        {
            self.stop_judging(format!(
                "the history has a gap: record {} is missing or out of order",
                self.next_seq
            ));
        } else if let Event::Gap(why) = &record.event {
            self.stop_judging(format!("the history has a gap: {why}"));
        }
        if self.progress == Progress::Broken {
            return;
        }
        self.next_seq += 1;
        self.out.ms = record.ms;
        self.pass_time(record);
        self.out.name_jobs(&self.state.cluster, None);
        (self.state.ms, self.out.revision) = (record.ms, record.rev);
        if !matches!(record.event, Event::Put(_) | Event::Delete(_) | Event::Found(_)) {
            self.call(|check, now, out| check.on_event(now, &record.event, out));
        }
        match &record.event {
            Event::Put(object) if self.state.intents.restored.remove(&object.id()) => {
                self.add_found(object)
            }
            Event::Put(object) => self.write(&object.id(), Some(object)),
            Event::Delete(id) => self.write(id, None),
            Event::Found(object) => self.add_found(object),
            Event::Lapse(lapse) => self.lapses.note(lapse, &mut self.out),
            Event::Step(name) => {
                self.out.step.clone_from(name);
                self.timeline.timeline.steps.push((record.ms, name.clone()));
            }
            Event::Trial(trial) => self.trials.push(trial.clone()),
            Event::LeftOut(objects) => self.left_out.push(objects.clone()),
            Event::Planned(line) => self.planned.push(line.clone()),
            Event::Remark(remark) => self.out.remarks.push(remark.clone()),
            Event::Unwatched(kind) => {
                self.state.cluster.leave_unwatched(kind);
                self.forget_duties();
            }
            Event::CpuWait(wait) => self.starvation.note(wait, record.ms),
            Event::Intent(intent) => {
                self.state.declare(intent);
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
        self.follow_leader();
        self.out.name_jobs(&self.state.cluster, None);
    }

    fn call(&mut self, method: impl Fn(&mut dyn Checker, Moment, &mut Findings)) {
        let now = self.state.now();
        self.checkers.iter_mut().for_each(|it| method(&mut **it, now, &mut self.out));
    }

    /// What the controllers owed at `ms` and still had time for. A live run waits until this is
    /// empty, so that its history settles every duty one way or the other.
    pub fn undecided(&mut self, ms: u64) -> Vec<String> {
        self.update_duties();
        self.deadlines.running_at(ms).collect()
    }

    /// Whether the history so far holds a violation, or something that puts it in doubt.
    pub fn has_failed_or_doubts(&self) -> bool {
        let policy = &self.state.manifest.policy;
        !self.out.doubts.is_empty()
            || self.out.all.iter().any(|it| it.severity == Severity::Violation || policy.denies(it))
    }

    /// Whether a controller may still act on the queues as they were before their last change.
    pub fn may_be_stale(&self, ms: u64) -> bool {
        self.state
            .recent
            .last_ms()
            .is_some_and(|it| ms.saturating_sub(it) <= self.state.manifest.bounds.stale_ms)
    }

    /// The objects that make a predicate true now, if it is.
    pub fn matching(&self, predicate: &Predicate) -> Option<Vec<Value>> {
        Some(self.state.cluster.matching(predicate)?.into_iter().cloned().collect())
    }

    /// The cluster stayed as it was until `record`.
    fn pass_time(&mut self, record: &Record) {
        let is_write = matches!(record.event, Event::Put(_) | Event::Delete(_) | Event::Found(_));
        if !is_write || record.ms - self.duties_ms >= BURST_MS {
            self.update_duties();
        }
        self.pass_grace_periods(record.ms);
        let stalled_ms = if let Event::Stall(for_ms) = record.event { for_ms } else { 0 };
        self.deadlines.advance(record.ms, stalled_ms);
        if let Event::CpuWait(wait) = &record.event {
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
        let (now, mut duties) = (self.state.now(), Vec::new());
        self.checkers.iter_mut().for_each(|it| it.owed(now, &mut duties));
        self.deadlines.set(Source::Checks, duties);
        for (source, duties) in self.duties.update(now, &self.checkers) {
            self.deadlines.set(source, duties);
        }
        let due = self.checkers.iter().filter_map(|it| it.next_due_ms(now));
        (self.next_grace_ms, self.duties_ms) = (due.chain(grace::next_end_ms(now)).min(), now.ms);
    }

    fn follow_leader(&mut self) {
        let State { cluster, subjects, manifest, ms, .. } = &mut self.state;
        let pod = cluster.leaders(*ms).next();
        if pod.map(Object::id) == self.leader {
            return;
        }
        self.timeline.on_leader(pod, *ms);
        (self.leader, self.deadlines.has_leader) = (pod.map(Object::id), pod.is_some());
        if let Some(pod) = pod {
            subjects.leads(&manifest.subjects, cluster, pod, *ms);
            self.out.known_deviations = subjects.known_deviations(&manifest.subjects);
            self.call(|check, now, out| check.on_new_leader(now, out));
        }
        self.forget_duties();
    }

    fn write(&mut self, id: &ObjectId, new: Option<&Arc<Value>>) {
        if self.timeline.follow_upgrade(id, new.map(Arc::as_ref), self.state.ms) {
            return;
        }
        let State { cluster, subjects, manifest, recent, ms, .. } = &mut self.state;
        let was_in_line = cluster.line_of(id).map(|(local, key)| (local.clone(), key));
        let old = cluster.set(id, new.cloned(), *ms);
        let write = Write::new(id, old.as_deref(), new.map(Arc::as_ref));
        recent.follow(write, *ms, ms.saturating_sub(manifest.bounds.stale_ms));
        if let Some(pod) = new.filter(|_| write.is_to("Pod")) {
            subjects.on_pod(&manifest.subjects, pod);
        }
        self.call(|check, now, out| check.on_write(now, write, out));
        self.out.name_jobs(&self.state.cluster, write.old);
        let now = self.state.now();
        self.duties.on_write(now, write, was_in_line);
        self.timeline.on_write(now, write);
        // A lease tells the time, by which a backoff may turn out to be over.
        self.changed |= !write.is_to("Lease") || now.cluster.backoffs().next().is_some();
    }

    /// Nothing is judged of how it came to be. What it owes from now on is.
    fn add_found(&mut self, object: &Arc<Value>) {
        let state = &mut self.state;
        if self.timeline.follow_upgrade(&object.id(), Some(object), state.ms) {
            return;
        }
        state.cluster.add_found(object, state.ms);
        state.found_ms = Some(state.ms);
        if object.kind() == "Pod" {
            state.subjects.on_pod(&state.manifest.subjects, object);
        }
        self.timeline.on_write(state.now(), Write::new(&object.id(), None, Some(object)));
        self.call(|check, now, _| check.on_found(now, object));
        self.forget_duties();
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
        let unread = self.state.stored().filter(|it| unreadable.contains_key(it.kind()));
        let served = Vec::from_iter(objects.iter().chain(unread).cloned());
        let last = self.baseline.take();
        let before = last.as_ref().map(|it| &it.served[..]);
        before.into_iter().for_each(|it| self.compare(it, &served));
        self.call(|check, now, out| {
            check.on_checkpoint(now, Hop { before, checkpoint, subject: &subject }, out)
        });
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
        for pair in checks::pair_up(by_id(before), by_id(after)) {
            checks::compare(&mut self.checkers, pair, &self.state.intents, &mut self.out);
        }
    }

    /// This only guards the time since the last checkpoint's reads, and exercises nothing.
    fn compare_with_etcd(&mut self, before: &[Arc<Value>]) {
        let kept = (self.out.exercised.clone(), std::mem::take(&mut self.out.conversions));
        if self.aborted {
            self.call(|check, Moment { cluster, intents, .. }, out| {
                for (id, old) in by_id(before).filter(|it| !intents.replaced.contains(&it.0)) {
                    check.on_object(
                        Compared {
                            intents,
                            old: Some(old),
                            new: cluster.get(&id),
                            is_halfway: true,
                        },
                        out,
                    );
                }
            });
        } else {
            self.compare(before, &Vec::from_iter(self.state.stored().cloned()));
        }
        (self.out.exercised, self.out.conversions) = kept;
    }

    fn end(&mut self) {
        self.progress = Progress::Ended;
        let last = self.baseline.take();
        if let Some(last) = last.as_ref().filter(|_| !self.state.manifest.generated) {
            self.compare_with_etcd(&last.served);
        }
        // That was a violation at the last checkpoint.
        let lacks_manager = last.is_some_and(|it| !it.had_leader);
        let manifest = &self.state.manifest;
        let duties = self
            .deadlines
            .undecided(lacks_manager)
            .map(|(check, it)| (!manifest.known_checks.contains(check), it));
        let undecided = duties.chain(self.out.undecided.drain(..).map(|it| (false, it)));
        for (is_unawaited, duty) in undecided.filter(|_| !self.aborted) {
            let doubt = format!("the history ends too soon to tell: {duty}");
            // A cluster that is only watched never comes to rest.
            match is_unawaited || manifest.unscripted && manifest.is_watched() {
                true => self.out.remarks.push(format!("Not judged, as {doubt}.")),
                false => self.out.doubts.push(doubt),
            }
        }
    }

    pub fn conclude(mut self, policy: &Policy) -> Report {
        if self.progress == Progress::Reading {
            self.stop_judging("the history is cut short: it has no end marker".into());
        }
        self.call(|check, now, out| check.conclude(now, out));
        self.out.name_jobs(&self.state.cluster, None);
        let relevant = relevance::checks(self.state.now());
        let State { manifest, subjects, ms, .. } = self.state;
        self.lapses.withdraw_findings(&mut self.out);
        self.starvation.withdraw_findings(manifest.bounds, &mut self.out);
        self.out.remarks.extend(subjects.assumptions);
        if self.out.judges_upgrade {
            self.out.remarks.extend(self.timeline.timeline.outages_in_words(ms));
        }
        let mut report = verdict::conclude(self.out, manifest, policy);
        report.checks.iter_mut().for_each(|it| it.relevant = relevant.contains(&it.check));
        Report {
            release_changes: self.planned,
            subjects: subjects.ran,
            faults: self.faults,
            trials: self.trials,
            left_out: self.left_out,
            timeline: self.timeline.timeline,
            seconds: ms as f64 / 1000.0,
            snapshots: self.snapshots,
            ..report
        }
    }
}
