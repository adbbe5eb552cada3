//! Plays one history on a shared cluster. A step that finds nothing to act on is passed over, so
//! that any part of a history can be played.
//!
//! Between two steps it waits until the controllers have done what they owe, so that a duty which
//! is never done is found at the step that brought it about.

use std::{slice, time::Instant};

use anyhow::{Result, bail};
use queueproof_api as api;
use queueproof_judge::{behaviour::AT_REST, judge::Judge};
use queueproof_lab::steps::{
    Executor, Fault, History, Name, Step,
    activity::{MOST_NOISE_MS, UNTIED_MS},
    request::RequestBuilder,
    scope::Scope,
};
use queueproof_model::{
    history::Event,
    manifest::{Bounds, Manifest},
    object::Object,
};

use crate::{
    bare,
    causes::name_of,
    demux::Part,
    outcome::Outcome,
    shared_cluster::{SharedCluster, Slot},
};

/// The judge sees a deadline pass only with a record that comes after it.
const MARGIN_MS: u64 = 200;

/// Kueue and the Job controller each gather changes for a second before they act on them.
const STILL_MS: u64 = 1_500;
const SHORT_BOUND_MS: u64 = 8_000;
/// A search ends a history after so many acts that changed something.
pub(crate) const LONG: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Search,
    /// Of shrinking. It is judged quickly, with a short bound and no allowance for lost time, and
    /// proves nothing.
    Candidate,
    /// On a calm cluster.
    Proof,
}

pub(crate) struct Runner<'a> {
    cluster: &'a SharedCluster<'a>,
    pub(crate) history: &'a History,
    slot: Slot<'a>,
    scope: Scope,
    played: History,
    has_acted: Vec<bool>,
    refused: u64,
    refused_object: Option<String>,
}

impl<'a> Runner<'a> {
    /// Waits for its turn. There is none if by then it is no longer wanted.
    pub(crate) async fn ready(
        cluster: &'a SharedCluster<'a>,
        slot: Slot<'a>,
        history: &'a History,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Self> {
        let mut has_begun = false;
        let is_next = || {
            has_begun = is_wanted() && cluster.may_begin(history);
            has_begun || !is_wanted()
        };
        cluster.until(is_next).await.ok()?;
        has_begun.then_some(())?;
        Some(Self {
            cluster,
            history,
            scope: Scope::numbered(slot.number),
            slot,
            played: History { objects: history.objects.clone(), steps: Vec::new() },
            has_acted: Vec::new(),
            refused: 0,
            refused_object: None,
        })
    }

    /// It ends at the first violation, as what follows may only be its consequence.
    pub(crate) async fn play(mut self, purpose: Purpose, is_compared: bool) -> Outcome {
        let (cluster, number) = (self.cluster, self.slot.number);
        let prefix = Some(self.scope.namespace().into());
        let mut manifest = Manifest { prefix, ..cluster.manifest.clone() };
        // A manager that has just started needs the whole bound.
        if purpose == Purpose::Candidate && self.history.disruptions().is_empty() {
            manifest.bounds.act_ms = manifest.bounds.act_ms.min(SHORT_BOUND_MS);
        }
        let judge = Judge::new(manifest.clone());
        let judge = if is_compared { judge.noting_behaviour() } else { judge };
        cluster.demux.borrow_mut().begin(number, judge, purpose != Purpose::Candidate);
        let most_acts = if purpose == Purpose::Search { LONG } else { usize::MAX };
        if let Err(error) = self.take_steps(most_acts, is_compared).await {
            let why = format!("the history was not played to its end: {error:#}");
            self.tell(Event::Aborted(cluster.lab.session.masker.text(&why)));
        }
        self.tell(Event::End);
        // If this fails, so will the next history.
        let _ = self.retire().await;
        let part = cluster.demux.borrow_mut().parts.remove(&number);
        let Part { judge, records, decisions, .. } = part.expect("only its runner ends a part");
        let Self { played, has_acted, refused, refused_object, .. } = self;
        let report = judge.conclude(&Default::default());
        let recording = (manifest, records);
        Outcome {
            played,
            has_acted,
            refused,
            refused_object,
            report,
            decisions,
            recording,
            workers: Vec::new(),
            was_bare: cluster.is_bare(),
            other: None,
        }
    }

    fn tell(&self, event: Event) {
        self.cluster.demux.borrow_mut().tell(self.slot.number, event);
    }

    fn part<T>(&self, read: impl FnOnce(&mut Part, u64) -> T) -> T {
        let demux = &mut *self.cluster.demux.borrow_mut();
        read(demux.parts.get_mut(&self.slot.number).expect("it has begun"), demux.ms)
    }

    fn requests(&self) -> Result<RequestBuilder<'_>> {
        Ok(RequestBuilder::new(self.history, &self.scope, self.cluster.release()?))
    }

    async fn take_steps(&mut self, most_acts: usize, is_compared: bool) -> Result<()> {
        for object in &self.requests()?.objects() {
            if let Err(error) = self.cluster.lab.objects.create_all(slice::from_ref(object)).await {
                let release = self.cluster.release()?.title();
                self.refused_object = api::refusal(&error)
                    .map(|it| format!("{release} refuses {}: {it}", object.id()));
                return Err(error);
            }
            self.cluster.lighten(object).await;
        }
        self.cluster.until(|| self.part(|it, ms| !it.judge.may_be_stale(ms))).await?;
        let (stale_ms, mut is_armed) = (self.cluster.manifest.bounds.stale_ms, false);
        for entry in &self.history.steps {
            if self.played.acts().count() >= most_acts && !entry.step.is_disruption() {
                self.has_acted.push(false);
                continue;
            }
            if entry.step == Step::Fault(Fault::RestartAtRest) {
                self.until_at_rest().await?;
            } else if !entry.at_once && !is_armed {
                if is_compared {
                    self.settle_for_comparison().await?
                } else {
                    self.settle(0).await?
                }
                let may_step = || self.cluster.limiter.may_step(Instant::now());
                self.cluster.until(|| self.is_over() || may_step()).await?;
            }
            if self.is_over() {
                break;
            }
            is_armed = entry.step.strikes_later();
            self.part(|it, _| it.decisions.act = (name_of(&entry.step), self.played.steps.len()));
            let has_acted = match self.take(&entry.step).await {
                Ok(has_acted) => has_acted,
                Err(error) => {
                    let Some(why) = api::refusal(&error) else { return Err(error) };
                    self.refused += 1;
                    self.tell(Event::Refused(self.cluster.lab.session.masker.text(why)));
                    false
                }
            };
            self.has_acted.push(has_acted);
            self.played.steps.extend(has_acted.then(|| entry.clone()));
        }
        // What the last step sets off need not be a duty, and may be slow to come.
        if is_compared {
            self.settle_for_comparison().await?;
        }
        self.settle(stale_ms).await?;
        // A violation ends that wait at once, and the other release's history is seen at rest.
        self.pause(if is_compared && self.is_over() { stale_ms } else { 0 }).await
    }

    /// No duty says that a pod must run by now. But if it does on only one release, the two would seem
    /// to differ, and the next step would find something to act on in only one of them.
    async fn settle_for_comparison(&self) -> Result<()> {
        self.settle(UNTIED_MS).await?;
        let last_ms = self.part(|_, ms| ms) + MOST_NOISE_MS;
        let is_still = |it: &mut Part, ms| {
            it.under_way.is_empty() && ms >= it.written_ms + STILL_MS || ms >= last_ms
        };
        while !self.part(is_still) && !self.is_over() {
            self.cluster.until(|| self.part(is_still)).await?;
            self.settle(0).await?;
        }
        Ok(())
    }

    /// If timers keep the history from rest for the whole bound, its restart is not judged.
    async fn until_at_rest(&self) -> Result<()> {
        self.settle(0).await?;
        let last_ms = self.part(|_, ms| ms) + self.cluster.manifest.bounds.act_ms;
        let is_at_rest = || self.part(|it, ms| it.judge.is_at_rest(ms) || ms > last_ms);
        self.cluster.until(|| self.is_over() || is_at_rest()).await
    }

    async fn pause(&self, for_ms: u64) -> Result<()> {
        let until_ms = self.part(|_, ms| ms) + for_ms;
        self.cluster.until(|| self.part(|_, ms| ms >= until_ms)).await
    }

    fn is_over(&self) -> bool {
        self.part(|it, _| it.is_over())
    }

    /// The judge's deadlines end this wait, unless new duties keep coming.
    async fn settle(&self, least_ms: u64) -> Result<()> {
        if self.cluster.is_struck() {
            self.cluster.until(|| !self.cluster.is_struck()).await?;
        }
        let began_ms = self.part(|_, ms| ms);
        let last_ms =
            began_ms + self.cluster.manifest.bounds.act_ms * u64::from(Bounds::MOST_STRETCH + 1);
        let is_settled = |part: &mut Part, ms: u64| {
            let is_quiet =
                ms >= part.quiet_ms.max(began_ms + least_ms) || ms >= began_ms + MOST_NOISE_MS;
            part.is_over()
                || is_quiet && part.judge.undecided(ms.saturating_sub(MARGIN_MS)).is_empty()
        };
        self.cluster.until(|| self.part(|it, ms| is_settled(it, ms) || ms > last_ms)).await?;
        if self.part(|_, ms| ms > last_ms) {
            bail!("the controllers never came to rest");
        }
        self.tell(Event::Step(AT_REST.into()));
        Ok(())
    }

    /// Returns whether it found something to act on.
    async fn take(&mut self, act: &Step) -> Result<bool> {
        let cluster = self.cluster;
        self.tell(Event::Step(act.to_string()));
        match *act {
            Step::Wait(seconds) => self.pause(1000 * u64::from(seconds)).await?,
            Step::Fault(Fault::RestartAtRest) => {
                cluster.undergo(act).await?;
                self.until_at_rest().await?;
            }
            _ if act.is_disruption() => cluster.undergo(act).await?,
            _ => {
                self.part(|it, ms| it.acted_ms = ms);
                let has_acted = self.carry_out(act).await?;
                // The next step, even one that comes at once, finds what this one has made.
                cluster.until(|| true).await?;
                return Ok(has_acted);
            }
        }
        Ok(true)
    }

    async fn carry_out(&self, act: &Step) -> Result<bool> {
        let find =
            async |wanted| Ok(self.part(|it, _| it.judge.matching(&wanted)).unwrap_or_default());
        let executor = Executor { lab: self.cluster.lab, requests: self.requests()?, find };
        if !self.cluster.is_bare() {
            return executor.take(act).await;
        }
        match bare::step(act, self.history) {
            Step::End { job, .. } => {
                bare::finish(executor.lab, &self.scope.handle(&job, self.cluster.release()?)).await
            }
            other => executor.take(&other).await,
        }
    }

    /// Its queues are stopped, so that no loop goes on to take time from other histories. That costs
    /// far less than deleting all, which only a topology needs: the scheduler copies it in each cycle.
    async fn retire(&self) -> Result<()> {
        let (History { objects, .. }, is_deleted) = (self.history, self.history.has_nodes());
        let made =
            self.played.acts().filter(|it| matches!(it, Step::Submit(_) | Step::Create { .. }));
        let jobs = made.filter(|_| is_deleted).filter_map(Step::target).map(Step::Delete);
        let drain = self.cluster.setup.blocks_admission();
        let last = objects.iter().rev().filter_map(|it| match it.kind() {
            "ClusterQueue" | "ResourceFlavor" | "Topology" | "Node" if is_deleted => {
                Some(Step::Delete(Name::of(it)))
            }
            "ClusterQueue" => Some(Step::Stop { queue: Name::of(it), drain }),
            _ => None,
        });
        for act in jobs.chain(last) {
            self.carry_out(&act).await?;
        }
        Ok(())
    }
}
