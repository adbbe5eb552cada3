//! Takes the steps of a scenario in order. Between two steps it waits until the controllers owe
//! nothing, so that what is never done is found at the step that brought it about.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::{join, join_all};
use queueproof_api::{self as api, Kind, manager};
use queueproof_host::wait::{self, Permanent};
use queueproof_model::{
    history::{Event, Intent},
    manifest::Bounds,
    object::Object,
    release::{Release, Subject},
};
use queueproof_recorder::Following;
use serde_json::{Value, json};

use super::{
    activity::{MOST_NOISE_MS, quiet_ms, record_crash},
    executor::Executor,
    history::{Entry, History},
    install::{install, upgrade},
    nodes::add_roomy_nodes,
    request::RequestBuilder,
    scope::Scope,
    step::{Fault, Step},
    strike::Armed,
};
use crate::{Job, Lab, Scenario};

/// Writes that go on for this long after a step are taken for a loop.
const LOOP_MS: u64 = 2_000;

impl Step {
    /// Takes this step in a story that is written in Rust. It fails if it finds nothing to act on.
    pub async fn take(&self, lab: &Lab) -> Result<()> {
        ensure!(
            !self.strikes_later(),
            "{self} strikes during the next step, so it needs a list of steps"
        );
        Runner::new(lab, &History::default(), &json!({}), 1).take(self).await
    }
}

impl Scenario {
    /// A scenario that takes these steps, from a cluster with no Kueue. It needs the releases that
    /// they name.
    pub fn from_steps(name: &str, about: &str, steps: Vec<Step>) -> Self {
        let listed = steps.iter().cloned().map(Entry::from).collect();
        let history = History { objects: Vec::new(), steps: listed };
        let story = async move |lab: &Lab| Runner::new(lab, &history, &json!({}), 1).run().await;
        Self::new(name, about, &Vec::from_iter(steps.iter().filter_map(Step::release)), story)
            .generated()
    }
}

pub(super) struct Runner<'a> {
    lab: &'a Lab,
    history: &'a History,
    settings: &'a Value,
    /// One for each copy of the history in which every step so far has found something to act on.
    scopes: Vec<Scope>,
    /// The least time between two steps.
    pub(super) gap_ms: u64,
}

impl<'a> Runner<'a> {
    /// Several copies take each step together, so that one of them may win a race.
    pub(super) fn new(
        lab: &'a Lab,
        history: &'a History,
        settings: &'a Value,
        copies: u32,
    ) -> Self {
        let scopes = match copies {
            1 => vec![Scope::Whole],
            _ => (1..=copies).map(Scope::numbered).collect(),
        };
        Self { lab, history, settings, scopes, gap_ms: 0 }
    }

    /// Installs Kueue, and creates the history's objects.
    pub(super) async fn set_up(&self, release: &str) -> Result<()> {
        install(self.lab, release, self.settings).await?;
        add_roomy_nodes(self.lab).await?;
        let release = &installed(self.lab).await?.release;
        // Otherwise a Workload would outlive its owner, as it does in no cluster that is in use.
        let workload = Kind::kueue(release.api.stored_version("Workload"), "Workload");
        self.lab.session.until_collectable(&[workload]).await?;
        self.lab.step("create the objects").await?;
        let of_copy = |scope| RequestBuilder::new(self.history, scope, release).objects();
        let objects = Vec::from_iter(self.scopes.iter().flat_map(of_copy));
        // To create an object that exists changes nothing, so what the file says of it would be lost.
        for object in objects.iter().filter(|it| it.has("metadata.labels")) {
            let is_new = self.lab.api.find_again(object).await?.is_none();
            ensure!(is_new, "the cluster has {} already, so give yours another name", object.id());
        }
        self.lab.objects.create_all(&objects).await?;
        self.lab.outlast_stale_views().await
    }

    pub(super) async fn run(&mut self) -> Result<()> {
        let mut following = self.lab.session.recorder.follow(true).await?;
        let mut armed = None::<Armed>;
        for (number, Entry { step, at_once }) in (1..).zip(&self.history.steps) {
            if !at_once && armed.is_none() && !self.settle(&mut following, self.gap_ms).await? {
                return Ok(());
            }
            let strike = self.strike(armed.take(), &mut following);
            let (taken, struck) = join(self.take(step), strike).await;
            if let Some(why) = taken.as_ref().err().and_then(api::refusal) {
                self.lab.session.recorder.append(Event::Refused(why.into())).await?;
            }
            taken.and(struck).with_context(|| format!("step {number}"))?;
            if let Step::Fault(fault) = step {
                armed = Armed::new(self.lab, *fault).await?;
            }
        }
        self.strike(armed, &mut following).await?;
        // What the last step sets off need not be owed, and may be slow to come.
        let least_ms = following.manifest.bounds.stale_ms;
        self.settle(&mut following, least_ms).await.map(drop)
    }

    fn strike<'b>(
        &self,
        armed: Option<Armed>,
        following: &'b mut Following,
    ) -> impl Future<Output = Result<()>> + use<'a, 'b> {
        let lab = self.lab;
        async move {
            let Some(armed) = armed else { return Ok(()) };
            armed.strike(lab, &installed(lab).await?.wanted, &mut following.records).await
        }
    }

    /// Returns false if the manager has crashed. That is a violation, and ends the scenario.
    async fn settle(&self, following: &mut Following, least_ms: u64) -> Result<bool> {
        let session = &self.lab.session;
        let began_ms = session.recorder.catch_up().await?;
        let (mut rest_ms, mut written_ms) = (began_ms + least_ms, 0);
        let is_at_rest = async || {
            let mut crashed = session.crashing_pods("", 1).await?.into_iter();
            if let Some(pod) = crashed.find(manager::is_manager) {
                return record_crash(session, pod.id()).await.map(|_| false);
            }
            let (owed, ms) =
                (session.recorder.undecided().await?, session.recorder.catch_up().await?);
            while let Ok(record) = following.records.try_recv() {
                let written = match record.event {
                    Event::Put(object) if object.kind() != "Lease" => object.id(),
                    Event::Delete(id) => id,
                    _ => continue,
                };
                rest_ms = rest_ms.max(record.ms + quiet_ms(&written));
                written_ms = record.ms;
            }
            // A fault such as a loop of preemptions never comes to rest.
            if written_ms > began_ms + LOOP_MS && session.recorder.has_found_expected().await? {
                rest_ms = ms;
            }
            ensure!(ms >= rest_ms.min(began_ms + MOST_NOISE_MS), "objects are still written to");
            owed.into_iter().next().map_or(Ok(true), |duty| bail!(duty))
        };
        let deadline = session.pace().patience + session.bound * Bounds::MOST_STRETCH;
        wait::until("the controllers", deadline, is_at_rest).await
    }

    async fn take(&mut self, step: &Step) -> Result<()> {
        let lab = self.lab;
        match step {
            Step::Install(release) => return install(lab, release, self.settings).await,
            Step::Upgrade(to) => return upgrade(lab, &installed(self.lab).await?.wanted, to).await,
            Step::Checkpoint { name, release } => return lab.checkpoint(name, release).await,
            _ => lab.step(&step.to_string()).await?,
        }
        let Subject { release, wanted, .. } = installed(self.lab).await?;
        match *step {
            Step::Fault(Fault::Restart) => lab.restart_manager(wanted).await,
            Step::Fault(Fault::RestartAtRest) => lab.restart_manager_at_rest(wanted).await,
            Step::Fault(_) => Ok(()),
            Step::Wait(seconds) => lab.let_time_pass(Duration::from_secs(seconds.into())).await,
            _ => {
                let copies = self.scopes.iter().map(|scope| self.take_in(scope, release, step));
                let outcomes = join_all(copies).await;
                let mut were_taken = outcomes.iter().map(Result::is_ok);
                self.scopes.retain(|_| were_taken.next() == Some(true));
                if self.scopes.is_empty() { outcomes.into_iter().collect() } else { Ok(()) }
            }
        }
    }

    async fn take_in(&self, scope: &Scope, release: &Release, step: &Step) -> Result<()> {
        let (lab, session) = (self.lab, &self.lab.session);
        let name = step.target().context("it names no object")?;
        let id = scope.id(&name);
        match step {
            Step::MustStart(_) => return session.intend(Intent::MustStart(id)).await,
            Step::MustWait(_) => return session.intend(Intent::MustWait(id)).await,
            Step::MakeOld(_) => return lab.make_old(&Job(scope.handle(&name, release))).await,
            Step::WaitFor(awaited) => {
                let wanted = awaited.predicate(id);
                let is_true = async || session.recorder.matching(&wanted).await;
                return session.until("its condition", is_true).await.map(drop);
            }
            // Between two checkpoints, an object may come only on purpose.
            Step::Create { .. } => session.intend(Intent::Adds(id)).await?,
            _ => {}
        }
        let find = async |predicate| match session.recorder.matching(&predicate).await {
            Err(error) if !error.is::<Permanent>() => Ok(Vec::new()),
            found => found,
        };
        let requests = RequestBuilder::new(self.history, scope, release);
        ensure!(Executor { lab, requests, find }.take(step).await?, "it found nothing to act on");
        Ok(())
    }
}

/// The Kueue whose manager runs now.
async fn installed(lab: &Lab) -> Result<&Subject> {
    let pods = manager::pods(&lab.api, "").await?;
    let pod = pods.iter().find(|pod| !pod.is_terminating()).context("Kueue is not installed")?;
    let mut subjects = lab.releases.builds.iter().map(|build| &build.subject);
    let subject = subjects.find(|subject| subject.image == manager::image_of(pod));
    subject.context("none of the scenario's releases is installed")
}
