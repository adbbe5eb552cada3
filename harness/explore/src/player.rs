//! Plays one history. Between two steps it waits until the controllers have done what they owe, so
//! that a duty which is never done is found at the step that brought it about.

use std::time::Instant;

use anyhow::{Result, bail};
use queueproof_api::{self as api, Kind, write_each};
use queueproof_cluster::job_pod::{EXIT_CODE, HOLD, IMAGES};
use queueproof_judge::{Finding, Report, Verdict, judge::Judge};
use queueproof_model::{
    claim::Predicate,
    history::{Event, Intent, Record},
    manifest::{Bounds, Manifest},
    object::{Object, ObjectId, take},
    work,
};
use serde_json::{Value, json};

use crate::{
    acts::{Request, Script, ToPod, ToWorkload},
    causes::first_violation,
    decisions::Decisions,
    feed::Part,
    history::{Act, History, Name},
    isolation::Isolation,
    stage::{Booking, Stage},
};

/// Objects that are written to for this long on end are in a loop, and are not waited for.
const MOST_NOISE_MS: u64 = 8_000;
/// The judge sees a deadline pass only with a record that comes after it.
const MARGIN_MS: u64 = 200;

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

pub(crate) struct Outcome {
    /// With the steps that were taken and changed something.
    pub(crate) played: History,
    /// What the API server refused, each with its reason.
    pub(crate) refused: Vec<(Act, String)>,
    /// The same for one of its objects, with which it ended.
    pub(crate) refused_object: Option<String>,
    pub(crate) report: Report,
    pub(crate) decisions: Decisions,
    pub(crate) recording: (Manifest, Vec<Record>),
}

pub(crate) struct Player<'a> {
    stage: &'a Stage<'a>,
    history: &'a History,
    booking: Booking<'a>,
    isolation: Isolation,
    played: History,
    refused: Vec<(Act, String)>,
    refused_object: Option<String>,
}

impl Outcome {
    /// Its first violation, or else the first that it would have if its cluster had lost no time. That
    /// one proves nothing, and is worth a replay.
    pub(crate) fn suspect(&self) -> Option<Finding> {
        if self.report.verdict != Verdict::Inconclusive {
            return first_violation(&self.report).cloned();
        }
        let (manifest, records) = &self.recording;
        let mut judge = Judge::new(manifest.clone());
        let unhurried = records.iter().filter(|it| !matches!(it.event, Event::CpuWait(_)));
        (0..).zip(unhurried).for_each(|(seq, it)| judge.observe(&Record { seq, ..it.clone() }));
        first_violation(&judge.conclude(&Default::default())).cloned()
    }
}

impl<'a> Player<'a> {
    /// Waits for its turn. There is none if by then it is no longer wanted.
    pub(crate) async fn ready(
        stage: &'a Stage<'a>,
        booking: Booking<'a>,
        history: &'a History,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Self> {
        let mut has_begun = false;
        let is_next = || {
            has_begun = is_wanted() && stage.may_begin(history);
            has_begun || !is_wanted()
        };
        stage.until(is_next).await.ok()?;
        has_begun.then_some(())?;
        Some(Self {
            stage,
            history,
            isolation: Isolation::new(booking.number, history),
            booking,
            played: History { objects: history.objects.clone(), steps: Vec::new() },
            refused: Vec::new(),
            refused_object: None,
        })
    }

    /// It ends at the first violation, as what follows may only be its consequence.
    pub(crate) async fn play(mut self, purpose: Purpose) -> Outcome {
        let (stage, number) = (self.stage, self.booking.number);
        let mut manifest = stage.manifest.clone();
        // A manager that has just started needs the whole bound.
        if purpose == Purpose::Candidate && self.history.fault().is_none() {
            manifest.bounds.act_ms = manifest.bounds.act_ms.min(SHORT_BOUND_MS);
        }
        stage.feed.borrow_mut().begin(number, manifest.clone(), purpose != Purpose::Candidate);
        if let Err(error) =
            self.take_steps(if purpose == Purpose::Search { LONG } else { usize::MAX }).await
        {
            let why = format!("the history was not played to its end: {error:#}");
            self.tell(Event::Aborted(stage.lab.session.masker.text(&why)));
        }
        self.tell(Event::End);
        if !stage.is_kept {
            // If this fails, so will the next history.
            let _ = self.retire().await;
        }
        let part = stage.feed.borrow_mut().parts.remove(&number);
        let Part { judge, records, decisions, .. } = part.expect("only its player ends a part");
        let Self { played, refused, refused_object, .. } = self;
        let report = judge.conclude(&Default::default());
        Outcome {
            played,
            refused,
            refused_object,
            report,
            decisions,
            recording: (manifest, records),
        }
    }

    fn tell(&self, event: Event) {
        self.stage.feed.borrow_mut().tell(self.booking.number, event);
    }

    fn part<T>(&self, read: impl FnOnce(&mut Part, u64) -> T) -> T {
        let feed = &mut *self.stage.feed.borrow_mut();
        read(feed.parts.get_mut(&self.booking.number).expect("it has begun"), feed.ms)
    }

    fn with_script<T>(&self, read: impl FnOnce(Script) -> T) -> Result<T> {
        let (history, isolation, container) =
            (self.history, &self.isolation, &json!({"image": IMAGES[0]}));
        Ok(read(Script { history, isolation, release: self.stage.release()?, container }))
    }

    async fn take_steps(&mut self, most_acts: usize) -> Result<()> {
        let mut objects = self.with_script(|it| it.objects())?;
        objects.sort_by_key(|it| {
            queueproof_model::object::kueue_kinds().position(|kind| kind == it.kind())
        });
        for object in &objects {
            if let Err(error) = self.create(object).await {
                self.refused_object =
                    api::refusal(&error).map(|it| format!("{}: {it}", object.id()));
                return Err(error);
            }
        }
        self.stage.until(|| self.part(|it, ms| !it.judge.may_be_stale(ms))).await?;
        for step in &self.history.steps {
            if self.played.acts().count() >= most_acts
                && self.played.fault() == self.history.fault()
            {
                break;
            }
            if !step.at_once {
                self.settle(0).await?;
                self.stage
                    .until(|| self.is_over() || self.stage.pace.may_step(Instant::now()))
                    .await?;
            }
            if self.is_over() {
                return Ok(());
            }
            match self.take(&step.act).await {
                Ok(true) => self.played.steps.push(step.clone()),
                Ok(false) => {}
                Err(error) => match api::refusal(&error) {
                    Some(why) => self.refused.push((step.act.clone(), why.into())),
                    None => return Err(error),
                },
            }
        }
        // What the last step sets off need not be a duty, and may be slow to come.
        self.settle(self.stage.manifest.bounds.stale_ms).await
    }

    fn is_over(&self) -> bool {
        self.part(|it, _| it.judge.has_failed_or_doubts())
    }

    /// The judge's deadlines end this wait, unless new duties keep coming.
    async fn settle(&self, least_ms: u64) -> Result<()> {
        let began_ms = self.part(|_, ms| ms);
        let last_ms =
            began_ms + self.stage.manifest.bounds.act_ms * u64::from(Bounds::MOST_STRETCH + 1);
        let is_settled = |part: &mut Part, ms: u64| {
            let is_quiet =
                ms >= part.quiet_ms.max(began_ms + least_ms) || ms >= began_ms + MOST_NOISE_MS;
            part.judge.has_failed_or_doubts()
                || is_quiet && part.judge.undecided(ms.saturating_sub(MARGIN_MS)).is_empty()
        };
        self.stage.until(|| self.part(|it, ms| is_settled(it, ms) || ms > last_ms)).await?;
        if self.part(|_, ms| ms > last_ms) {
            bail!("the controllers never came to rest");
        }
        self.tell(Event::Step("at rest".into()));
        Ok(())
    }

    /// Returns whether it found something to act on.
    async fn take(&mut self, act: &Act) -> Result<bool> {
        let stage = self.stage;
        match stage.is_kept && self.booking.number == 1 {
            true => stage.lab.step(&act.to_string()).await?,
            false => self.tell(Event::Step(act.to_string())),
        }
        match *act {
            Act::Wait(seconds) => {
                let until_ms = self.part(|_, ms| ms) + 1000 * u64::from(seconds);
                stage.until(|| self.part(|_, ms| ms >= until_ms)).await?;
            }
            Act::Fault(fault) => stage.undergo(fault).await?,
            _ => {
                self.part(|it, ms| it.acted_ms = ms);
                let has_acted = self.carry_out(act).await?;
                // The next step, even one that comes at once, finds what this one has made.
                stage.until(|| true).await?;
                return Ok(has_acted);
            }
        }
        Ok(true)
    }

    async fn carry_out(&self, act: &Act) -> Result<bool> {
        match self.with_script(|it| it.request(act))?.zip(act.target()) {
            Some((request, name)) => self.send(request, &name).await,
            None => Ok(false),
        }
    }

    /// The objects of a kind that an object is, or that belong to it, by name.
    fn find(&self, id: ObjectId, kind: &str) -> Vec<Value> {
        self.part(|it, _| it.judge.matching(&Predicate::of(id, kind))).unwrap_or_default()
    }

    async fn write(&self, write: impl AsyncFn() -> Result<()>) -> Result<()> {
        queueproof_host::wait::until("a write", self.stage.lab.session.bound, write).await
    }

    async fn create(&self, object: &Value) -> Result<()> {
        let (api, mut object) = (&self.stage.lab.api, object.clone());
        // A node is made with its status.
        let status = (object.kind() != "Node").then(|| take(&mut object, "status")).flatten();
        self.write(async || api.create(&object).await).await?;
        match status {
            Some(status) => {
                self.write(async || api.merge_status(&object, status.clone()).await).await
            }
            None => Ok(()),
        }
    }

    async fn send(&self, request: Request, name: &Name) -> Result<bool> {
        let (api, id) = (&self.stage.lab.api, self.isolation.id(name));
        let current = self.find(id.clone(), &id.kind).pop();
        match request {
            Request::Create(objects) if current.is_none() => {
                write_each(&objects, async |it| self.create(it).await).await?;
            }
            Request::Patch(object, patch) if current.is_some() => {
                self.write(async || api.merge(&object, patch.clone()).await).await?;
            }
            Request::Delete(object) if current.is_some_and(|it| !it.is_terminating()) => {
                let options = json!({"propagationPolicy": "Background"});
                self.write(async || api.delete_with(&object, options.clone()).await).await?;
            }
            Request::ToPods(most, what) => {
                let mut pods = self.find(id, "Pod");
                pods.retain(|it| match what {
                    ToPod::LetGo => it.annotation(HOLD).is_some() && !work::pod_has_ended(it),
                    _ => work::pod_is_running(it) && it.annotation(EXIT_CODE).is_none(),
                });
                let chosen = pods.iter().rev().take(most.unwrap_or(usize::MAX));
                write_each(chosen, async |it| {
                    self.write(async || self.to_pod(it, what).await).await
                })
                .await?;
                return Ok(!pods.is_empty());
            }
            Request::ToWorkloads(what) => {
                let mut workloads = self.find(id.clone(), "Workload");
                workloads
                    .retain(|it| !it.is("Finished") && !it.is_terminating() && takes(it, &what));
                if matches!(what, ToWorkload::Delete) && !workloads.is_empty() {
                    self.stage.lab.session.intend(Intent::Deletes(id)).await?;
                }
                write_each(&workloads, async |it| {
                    self.write(async || self.to_workload(it, &what).await).await
                })
                .await?;
                return Ok(!workloads.is_empty());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn to_pod(&self, pod: &Value, what: ToPod) -> Result<()> {
        let notes = match what {
            ToPod::Exit(code) => json!({EXIT_CODE: code.to_string()}),
            ToPod::Hold => json!({HOLD: "true"}),
            ToPod::LetGo => json!({HOLD: null}),
            ToPod::Delete => return self.stage.lab.api.delete_with(pod, json!({})).await,
        };
        self.stage.lab.api.merge(pod, json!({"metadata": {"annotations": notes}})).await
    }

    async fn to_workload(&self, recorded: &Value, what: &ToWorkload) -> Result<()> {
        let (api, mut workload) = (&self.stage.lab.api, recorded.clone());
        let kind = Kind::kueue(self.stage.release()?.api.stored_version("Workload"), "Workload");
        workload["apiVersion"] = json!(kind.api_version);
        match what {
            ToWorkload::Activate(is_active) => {
                api.merge(&workload, json!({"spec": {"active": is_active}})).await
            }
            ToWorkload::Delete => api.delete_with(&workload, json!({})).await,
            ToWorkload::Answer(state) => {
                let current = api.find(&kind, workload.namespace(), workload.name()).await?;
                let Some(current) = current.filter(|it| takes(it, what)) else { return Ok(()) };
                let mut checks = current.list("status.admissionChecks").to_vec();
                let answer = json!({"state": state, "lastTransitionTime": api::now()});
                checks.iter_mut().for_each(|it| json_patch::merge(it, &answer));
                api.merge_status_if_unchanged(&current, json!({"admissionChecks": checks})).await
            }
        }
    }

    /// Its queues are stopped, so that no loop goes on to take time from other histories. That costs
    /// far less than deleting all, which only a topology needs: the scheduler copies it in each cycle.
    async fn retire(&self) -> Result<()> {
        let (History { objects, .. }, is_deleted) = (self.history, self.history.has_nodes());
        let jobs =
            self.played.submitted().filter(|_| is_deleted).map(|it| Act::Delete(Name::of(it)));
        let last = objects.iter().rev().filter_map(|it| match it.kind() {
            "ClusterQueue" | "ResourceFlavor" | "Topology" | "Node" if is_deleted => {
                Some(Act::Delete(Name::of(it)))
            }
            "ClusterQueue" => {
                Some(Act::Stop { queue: Name::of(it), drain: self.stage.setup.blocks_admission() })
            }
            _ => None,
        });
        for act in jobs.chain(last) {
            self.carry_out(&act).await?;
        }
        Ok(())
    }
}

/// A check's controller answers for a Workload with quota. It may be late in asking for a retry.
fn takes(workload: &Value, what: &ToWorkload) -> bool {
    match what {
        ToWorkload::Activate(is_active) => work::is_active(workload) != *is_active,
        ToWorkload::Delete => true,
        ToWorkload::Answer(state) => {
            let is_asked = match state.as_str() {
                "Retry" => {
                    work::holds_quota(workload)
                        || workload.is("Evicted") && work::is_waiting(workload)
                }
                _ => work::holds_quota(workload) && !workload.is("Evicted"),
            };
            is_asked
                && workload.list("status.admissionChecks").iter().any(|it| it["state"] != *state)
        }
    }
}

/// Plays histories side by side. Those that the cluster fails before have no outcome.
pub(crate) async fn play_all<'a>(
    stage: &'a Stage<'a>,
    histories: &'a [History],
    purpose: Purpose,
) -> Vec<Option<Outcome>> {
    let _calm = (purpose == Purpose::Proof).then(|| stage.pace.calm());
    let play = async |(booking, history)| {
        Some(Player::ready(stage, booking, history, || true).await?.play(purpose).await)
    };
    let bookings = stage.book(histories.len()).await;
    futures::future::join_all(bookings.into_iter().zip(histories).map(play)).await
}
