//! Replays a history through the checks.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Check, Policy, Report, Snapshots,
    cast::Cast,
    checks::{
        Intents, Moment, Tally, Write,
        accounts::Accounts,
        behaviour,
        deadlines::Deadlines,
        disturbance::{self, Disturbances},
        duties, grace,
        helm::{self, HelmReleases},
        manager,
        nodes::Nodes,
        old_work::OldWork,
        pods::Pods,
        preservation,
        release::Releases,
        reservation::{self, Reservations},
        rules::Rules,
        runbook::Runbook,
        settings::Settings,
        spark_charge, storage,
    },
    claim::Sign,
    folder::{Manifest, WATCHED},
    history::{Checkpoint, Event, Intent, Record},
    lapses::Lapses,
    object::{KINDS, Object, ObjectId},
    snapshot,
    starvation::Starvation,
    timeline::Drawing,
    trial::Trial,
    verdict, work,
    world::World,
};

/// Working out the open duties costs more than a write, so a burst of writes is taken as one.
const BURST_MS: u64 = 100;

/// A macro, because a method would borrow the tally and the checks as well.
macro_rules! now {
    ($judge:ident) => {
        Moment {
            world: &$judge.world,
            intents: &$judge.intents,
            ms: $judge.ms,
            spark_arithmetic: $judge.cast.spark_arithmetic(),
            queues_spark: $judge.cast.queues_spark,
            takeover_ms: $judge.takeover_ms,
            is_early: $judge.manifest.through_api
                && $judge.manifest.unscripted
                && $judge
                    .found_ms
                    .is_some_and(|it| $judge.ms <= it + $judge.manifest.bounds.stale_ms),
        }
    };
}

/// The last checkpoint, which the next one is compared with.
struct Baseline {
    name: String,
    served: Vec<Arc<Value>>,
    settings: Option<Settings>,
    helm: HelmReleases,
    running_pods: u64,
}

#[derive(PartialEq)]
enum State {
    Reading,
    Ended,
    /// Writes are missing, so anything found from here on could be false.
    Broken,
}

/// Takes a history one record at a time.
pub struct Judge {
    manifest: Manifest,
    world: World,
    intents: Intents,
    tally: Tally,
    reservations: Reservations,
    pods: Pods,
    disturbances: Disturbances,
    releases: Releases,
    rules: Rules,
    nodes: Nodes,
    runbook: Runbook,
    old_work: OldWork,
    lapses: Lapses,
    starvation: Starvation,
    trials: Vec<Trial>,
    drawing: Drawing,
    /// When the objects that were there already were listed.
    found_ms: Option<u64>,
    faults: Vec<String>,
    accounts: Accounts,
    deadlines: Deadlines,
    baseline: Option<Baseline>,
    snapshots: Snapshots,
    state: State,
    aborted: bool,
    next_seq: u64,
    ms: u64,
    leader: Option<ObjectId>,
    /// The last pod to have led, and when it took over from another.
    last_leader: Option<ObjectId>,
    takeover_ms: Option<u64>,
    cast: Cast,
    /// Whether the cluster has changed since the open duties were worked out, at `reckoned_ms`.
    changed: bool,
    reckoned_ms: u64,
    next_grace_ms: Option<u64>,
}

impl Judge {
    pub fn new(manifest: Manifest) -> Self {
        Self {
            world: World::default(),
            intents: Intents {
                are_unscripted: manifest.unscripted,
                are_a_guests: manifest.through_api && manifest.provider != WATCHED,
                ..Intents::default()
            },
            tally: Tally::new(manifest.unscripted),
            reservations: Reservations::new(manifest.bounds.stale_ms),
            pods: Pods::new(manifest.bounds.stale_ms),
            deadlines: Deadlines::new(manifest.bounds),
            disturbances: Disturbances::default(),
            releases: Releases::default(),
            rules: Rules::default(),
            nodes: Nodes::new(manifest.bounds.stale_ms),
            runbook: Runbook::new(manifest.bounds.act_ms),
            old_work: OldWork::default(),
            lapses: Lapses::default(),
            starvation: Starvation::default(),
            trials: Vec::new(),
            drawing: Drawing::default(),
            found_ms: None,
            faults: Vec::new(),
            accounts: Accounts::default(),
            baseline: None,
            snapshots: Snapshots::default(),
            state: State::Reading,
            aborted: false,
            next_seq: 0,
            ms: 0,
            leader: None,
            last_leader: None,
            takeover_ms: None,
            cast: Cast::default(),
            changed: false,
            reckoned_ms: 0,
            next_grace_ms: None,
            manifest,
        }
    }

    /// Stops judging. What was found before stands.
    pub fn distrust(&mut self, why: String) {
        if self.state != State::Broken {
            self.state = State::Broken;
            self.tally.doubts.push(why);
        }
    }

    pub fn observe(&mut self, record: &Record) {
        if self.state == State::Ended {
            self.distrust("the history goes on after its end marker".into());
        } else if record.seq != self.next_seq
            || record.rev < self.tally.revision
            || record.ms < self.ms
        {
            self.distrust(format!(
                "the history has a gap: record {} is missing or out of order",
                self.next_seq
            ));
        } else if let Event::Gap(why) = &record.event {
            self.distrust(format!("the history has a gap: {why}"));
        }
        if self.state == State::Broken {
            return;
        }
        self.next_seq += 1;
        self.tally.ms = record.ms;
        self.pass_time(record);
        (self.ms, self.tally.revision) = (record.ms, record.rev);
        self.runbook.on_event(&record.event, &mut self.tally);
        match &record.event {
            Event::Put(object) => self.write(&object.id(), Some(object)),
            Event::Delete(id) => self.write(id, None),
            Event::Found(object) => self.find(object),
            Event::Lapse(lapse) => self.lapses.note(lapse, &mut self.tally),
            Event::Step(name) => {
                self.tally.step.clone_from(name);
                self.drawing.timeline.steps.push((self.ms, name.clone()));
            }
            Event::Trial(trial) => {
                behaviour::weigh(trial, &mut self.tally);
                self.trials.push(trial.clone());
            }
            Event::NewJob { object, failure } => {
                behaviour::new_job(object, failure.as_deref(), &mut self.tally)
            }
            Event::Health(health) => manager::is_healthy(health, &mut self.tally),
            Event::Crash { pod, log } => manager::crashes(&pod.to_string(), log, &mut self.tally),
            Event::Remark(remark) => self.manifest.remarks.push(remark.clone()),
            Event::Unwatched(kind) => {
                self.world.leave_unwatched(kind);
                (self.accounts, self.changed) = (Accounts::default(), true);
            }
            Event::CpuWait(wait) => self.starvation.note(wait, self.ms),
            Event::Intent(intent) => {
                self.intents.declare(intent);
                self.rules.declare(now!(self), intent, &mut self.tally);
                if matches!(intent, Intent::Bypasses(_)) {
                    self.accounts = Accounts::default();
                }
                self.changed = true;
            }
            Event::Checkpoint(checkpoint) => self.checkpoint(checkpoint),
            Event::Aborted(why) => {
                self.aborted = true;
                self.tally.doubts.push(why.clone());
            }
            Event::End => self.end(),
            Event::Stall(for_ms) => self.world.stall(*for_ms),
            Event::Fault(what) => self.faults.push(what.clone()),
            Event::ApiServerDown(is_down) => self.deadlines.follow_outage(*is_down),
            Event::Gap(_) | Event::Setback { .. } | Event::Touch(_) => {}
        }
        self.follow_leader();
    }

    /// What the controllers owed at `ms` and still had time for. A live run waits until this is
    /// empty, so that its history settles every duty one way or the other.
    pub fn undecided(&mut self, ms: u64) -> Vec<String> {
        self.reckon();
        self.deadlines.running_at(ms).collect()
    }

    /// Whether a controller may still act on the queues as they were before their last change.
    pub fn may_be_stale(&self, ms: u64) -> bool {
        self.reservations.may_be_stale(ms)
    }

    /// The objects that make a sign true now, if it is.
    pub fn witnesses(&self, sign: &Sign) -> Option<Vec<Value>> {
        Some(sign.witnesses(&self.world)?.into_iter().cloned().collect())
    }

    /// The cluster stayed as it was until `record`.
    fn pass_time(&mut self, record: &Record) {
        let is_write = matches!(record.event, Event::Put(_) | Event::Delete(_));
        if !is_write || record.ms - self.reckoned_ms >= BURST_MS {
            self.reckon();
        }
        self.pass_grace_periods(record.ms);
        let stalled_ms = if let Event::Stall(for_ms) = record.event { for_ms } else { 0 };
        self.deadlines.advance(record.ms, stalled_ms);
        if let Event::CpuWait(wait) = &record.event {
            self.deadlines.allow_for(wait);
        }
        // A duty that a write of this burst has done must not be called late.
        if !self.changed {
            self.deadlines.expire(&mut self.tally);
        }
    }

    /// An operator's time to wait can be up, and so a duty begin, with no write to show it.
    fn pass_grace_periods(&mut self, until_ms: u64) {
        while let Some(ms) = self.next_grace_ms.filter(|ms| *ms <= until_ms) {
            self.deadlines.advance(ms.max(self.ms), 0);
            (self.ms, self.changed) = (ms.max(self.ms), true);
            self.reckon();
        }
    }

    fn reckon(&mut self) {
        if !std::mem::take(&mut self.changed) {
            return;
        }
        let now = now!(self);
        let waiting = self.intents.must_start.iter().filter(|job| !duties::has_started(now, job));
        self.intents.must_start = waiting.cloned().collect();
        let now = now!(self);
        let mut open = self.accounts.open(now);
        self.disturbances.owe(now, &mut open);
        self.releases.owe(now, &mut open);
        self.rules.owe(&mut open);
        self.deadlines.set(open);
        self.next_grace_ms = grace::next_end_ms(now);
        self.reckoned_ms = self.ms;
    }

    fn follow_leader(&mut self) {
        let pod = self.world.leaders(self.ms).next();
        if pod.map(Object::id) == self.leader {
            return;
        }
        self.leader = pod.map(Object::id);
        self.deadlines.has_leader = pod.is_some();
        (self.accounts, self.changed) = (Accounts::default(), true);
        if let Some(pod) = pod {
            self.cast.leads(&self.manifest.subjects, &self.world, pod);
            self.tally.known_deviations = self.cast.known_deviations(&self.manifest.subjects);
            if self.last_leader.replace(pod.id()).is_some_and(|last| last != pod.id()) {
                self.takeover_ms = Some(self.ms);
            }
            if let Some(subject) = self.cast.leader() {
                let is_watched = self.manifest.provider == WATCHED;
                self.old_work.on_new_leader(
                    now!(self),
                    &subject.release,
                    is_watched,
                    &mut self.tally,
                );
            }
        }
    }

    fn write(&mut self, id: &ObjectId, new: Option<&Arc<Value>>) {
        let old = self.world.set(id, new.cloned(), self.ms);
        if old.as_ref().zip(new).is_some_and(|(old, new)| old.group() != new.group()) {
            return self.distrust(format!("two API groups have a {id}, and cannot be told apart"));
        }
        if let Some(pod) = new.filter(|_| id.kind == "Pod") {
            self.cast.on_pod(&self.manifest.subjects, pod);
        }
        let now = now!(self);
        let write = Write { id, old: old.as_deref(), new: new.map(Arc::as_ref) };
        self.reservations.on_write(now, write, &mut self.tally);
        self.pods.on_write(now, write, &mut self.tally);
        self.disturbances.on_write(now, write, &mut self.tally);
        self.releases.on_write(now, write, &mut self.tally);
        self.rules.on_write(now, &mut self.tally);
        self.nodes.on_write(now, write, &mut self.tally);
        self.accounts.on_write(now, write);
        self.runbook.on_write(write);
        self.drawing.on_write(now, write);
        storage::on_write(now, write, &mut self.tally);
        spark_charge::on_write(now, write, &mut self.tally);
        duties::on_write(now, write, &mut self.tally);
        // A lease tells the time, by which a backoff may turn out to be over.
        if id.kind != "Lease" || self.world.backoff_ends_ms().next().is_some() {
            self.changed = true;
        }
    }

    /// Nothing is judged of how it came to be. What it owes from now on is.
    fn find(&mut self, object: &Arc<Value>) {
        self.world.find_there(object, self.ms);
        self.found_ms = Some(self.ms);
        self.drawing.on_write(now!(self), Write { id: &object.id(), old: None, new: Some(object) });
        if object.kind() == "Pod" {
            self.cast.on_pod(&self.manifest.subjects, object);
        }
        self.releases.adopt(now!(self), object);
        self.disturbances.adopt(now!(self), object);
        (self.accounts, self.changed) = (Accounts::default(), true);
    }

    fn stored(&self) -> Vec<Arc<Value>> {
        KINDS.iter().flat_map(|(kind, _)| self.world.shared(kind)).cloned().collect()
    }

    fn checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Checkpoint { name, release, objects, unreadable, helm } = checkpoint;
        let Some(subject) = self.manifest.subjects.iter().find(|it| it.wanted == *release) else {
            return self
                .distrust(format!("checkpoint {name:?} is on {release}, which did not run"));
        };
        let now = now!(self);
        manager::leads(now, subject, &mut self.tally);
        self.reservations.on_checkpoint(now, &mut self.tally);
        let settings = Settings::of(now, subject);
        if !subject.is_unlisted() {
            storage::check(now, checkpoint, subject, self.manifest.through_api, &mut self.tally);
        }
        let running_pods = disturbance::running_pods(now);
        // An unreadable kind is reported once. Its objects are compared as etcd holds them.
        let stored = self.stored();
        let unread = stored.iter().filter(|it| unreadable.contains_key(it.kind()));
        let served: Vec<_> = objects.iter().chain(unread).cloned().collect();
        if let Some(before) = &self.baseline {
            let mut changes =
                preservation::compare(&before.served, &served, &self.intents, &mut self.tally);
            if let Some((old, new)) = before.settings.as_ref().zip(settings.as_ref()) {
                old.kept_in(new, &self.intents, &mut self.tally);
                old.find_woken_fields(new, &before.served, now, &mut self.tally);
            }
            helm::kept(&before.helm, helm, &self.intents, &mut changes, &mut self.tally);
            self.tally.conversions.append(&mut changes.conversions);
            self.tally.exercise(Check::RunbookCompletes);
            self.snapshots.changes +=
                &changes.print(&format!("{} -> {name}", before.name), &served);
            *self.tally.exercised.entry(Check::WorkUndisturbed).or_default() += before.running_pods;
        }
        self.snapshots.preserved = snapshot::preserved(objects);
        self.baseline = Some(Baseline {
            name: name.clone(),
            served,
            settings,
            helm: helm.clone(),
            running_pods,
        });
        self.tally.causes.clear();
        self.intents.end_hop();
    }

    fn end(&mut self) {
        self.state = State::Ended;
        if let Some(last) = &self.baseline {
            // This only guards the time since the last checkpoint's reads, and exercises nothing.
            let (exercised, stored) = (self.tally.exercised.clone(), self.stored());
            if self.aborted {
                let now = now!(self);
                preservation::find_losses(&last.served, now, &mut self.tally);
            } else {
                preservation::compare(&last.served, &stored, &self.intents, &mut self.tally);
            }
            self.tally.exercised = exercised;
        }
        if self.manifest.unscripted {
            self.name_what_is_not_judged();
        }
        let unfinished = self.rules.unfinished().map(|rule| format!("the case of {rule} goes on"));
        // That was a violation at the last checkpoint.
        let lacks_manager = self.baseline.as_ref().is_some_and(|it| it.settings.is_none());
        let undecided =
            self.deadlines.undecided(lacks_manager).chain(unfinished).filter(|_| !self.aborted);
        for duty in undecided {
            let doubt = format!("the history ends too soon to tell: {duty}");
            // A cluster that is only watched never comes to rest.
            match self.manifest.unscripted && self.manifest.provider == WATCHED {
                true => self.manifest.remarks.push(format!("Not judged, as {doubt}.")),
                false => self.tally.doubts.push(doubt),
            }
        }
    }

    fn name_what_is_not_judged(&mut self) {
        let now = now!(self);
        for workload in now.world.unfinished_workloads().filter(|it| work::is_waiting(it)) {
            reservation::note_if_unmodelled(now, workload, &mut self.tally);
        }
        for job in duties::without_pods(now) {
            let message = "is admitted and has made no pod, which is for its own controller to do";
            self.tally.note(Check::StartedInTime, job, message.into());
        }
    }

    pub fn conclude(mut self, policy: &Policy) -> Report {
        if self.state == State::Reading {
            self.distrust("the history is cut short: it has no end marker".into());
        }
        self.releases.end(self.ms, &mut self.tally);
        self.lapses.withdraw_findings(&mut self.tally);
        self.starvation.withdraw_findings(self.manifest.bounds, &mut self.tally);
        let report = verdict::weigh(self.tally, self.manifest, policy);
        Report {
            release_changes: self.cast.release_changes(),
            subjects: self.cast.ran,
            faults: self.faults,
            trials: self.trials,
            timeline: self.drawing.timeline,
            rules: self.rules.ran,
            seconds: self.ms as f64 / 1000.0,
            snapshots: self.snapshots,
            ..report
        }
    }
}
