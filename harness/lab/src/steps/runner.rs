//! Takes the steps of a scenario in order. Between two steps it waits until the controllers owe
//! nothing, so that what is never done is found at the step that brought it about.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::future::{join, join_all, try_join_all};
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
use tracing::Instrument;

use super::{
    activity::{MOST_NOISE_MS, quiet_ms, record_crash},
    executor::Executor,
    history::{Entry, History},
    install::{install, upgrade},
    nodes::add_roomy_nodes,
    request::{Part, RequestBuilder},
    scope::Scope,
    step::{Fault, Step},
    strike::Armed,
    workers::WorkerSetup,
};
use crate::{Job, Lab, Scenario, autoscaler, fleet};

/// Writes that go on for this long after a step are taken for a loop.
const LOOP_MS: u64 = 2_000;

impl Step {
    /// Takes this step in a story that is written in Rust. It fails if it finds nothing to act on.
    pub async fn take(&self, lab: &Lab) -> Result<()> {
        ensure!(
            !self.strikes_later(),
            "{self} strikes during the next step, so it needs a list of steps"
        );
        Runner::new(lab, &History::default(), &json!({}), 1).take(&self.clone().into()).await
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

/// A step that has had its turn.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    pub began_ms: u64,
    pub has_acted: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it found nothing to act on")]
struct NothingToActOn;

pub(super) struct Runner<'a> {
    lab: &'a Lab,
    history: &'a History,
    settings: &'a Value,
    /// One for each copy of the history in which every step so far has found something to act on.
    scopes: Vec<Scope>,
    /// The least time between two steps.
    pub(super) gap_ms: u64,
    pub(super) workers: &'a [WorkerSetup],
    /// See [`super::ScenarioFile::taken`].
    pub(super) taken: Option<&'a RefCell<Vec<Taken>>>,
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
        Self { lab, history, settings, scopes, gap_ms: 0, workers: &[], taken: None }
    }

    /// Installs Kueue in each cluster, and creates the history's objects there.
    pub(super) async fn set_up(&self, release: &str) -> Result<()> {
        let install_on = async |worker: Option<&WorkerSetup>| {
            let own = worker.and_then(|it| it.release.as_deref()).unwrap_or(release);
            let cluster = self.cluster(worker.map(|it| it.name.as_str()))?;
            cluster.labelled(self.install(&cluster, own)).await
        };
        try_join_all([None].into_iter().chain(self.workers.iter().map(Some)).map(install_on))
            .await?;
        if !self.workers.is_empty() {
            self.lab.connect_workers(release, fleet::CHECK).await?;
        }
        let all = Vec::from_iter(self.clusters());
        try_join_all(all.iter().map(|it| it.labelled(self.create_objects(it)))).await.map(drop)
    }

    async fn install(
        &self,
        Cluster { lab, settings, .. }: &Cluster<'_>,
        release: &str,
    ) -> Result<()> {
        if self.history.has_autoscaler() {
            autoscaler::install(lab, &autoscaler::VERSIONS).await?;
        }
        install(lab, release, settings).await?;
        add_roomy_nodes(lab).await?;
        let release = &installed(lab).await?.release;
        // Otherwise a Workload would outlive its owner, as it does in no cluster that is in use.
        let workload = Kind::kueue(release.api.stored_version("Workload"), "Workload");
        lab.session.until_collectable(&[workload]).await
    }

    async fn create_objects(&self, cluster: &Cluster<'_>) -> Result<()> {
        let (lab, release) = (cluster.lab, &installed(cluster.lab).await?.release);
        lab.step("create the objects").await?;
        let of_copy = |scope| self.requests(cluster, scope, release).objects();
        let objects = Vec::from_iter(self.scopes.iter().flat_map(of_copy));
        // To create an object that exists changes nothing, so what the file says of it would be lost.
        for object in objects.iter().filter(|it| it.has("metadata.labels")) {
            let is_new = lab.api.find_again(object).await?.is_none();
            ensure!(is_new, "the cluster has {} already, so give yours another name", object.id());
        }
        lab.objects.create_all(&objects).await?;
        lab.outlast_stale_views().await
    }

    /// A worker, or with no name the scenario's own cluster.
    fn cluster(&self, worker: Option<&str>) -> Result<Cluster<'a>> {
        let found = self.clusters().find(|it| it.worker == worker);
        found.with_context(|| format!("the scenario has no worker {}", worker.unwrap_or_default()))
    }

    fn clusters(&self) -> impl Iterator<Item = Cluster<'a>> + use<'a> {
        let own = Cluster { lab: self.lab, worker: None, settings: self.settings.clone() };
        let setups = self.workers;
        [own].into_iter().chain(self.lab.workers.iter().map(move |worker| {
            let settings =
                setups.iter().find(|it| it.name == worker.name).map(|it| it.settings.clone());
            Cluster {
                lab: &worker.lab,
                worker: Some(&worker.name),
                settings: settings.unwrap_or_default().into(),
            }
        }))
    }

    fn requests<'b>(
        &'b self,
        cluster: &Cluster,
        scope: &'b Scope,
        release: &'b Release,
    ) -> RequestBuilder<'b> {
        let mut requests = RequestBuilder::new(self.history, scope, release);
        requests.part = match cluster.worker {
            Some(_) => Part::Worker,
            None if self.lab.workers.is_empty() => Part::Alone,
            None => Part::Manager,
        };
        requests
    }

    pub(super) async fn run(&mut self) -> Result<()> {
        let follow = self.lab.clusters().map(|it| it.session.recorder.follow(true));
        let mut followed = try_join_all(follow).await?;
        let mut armed = None::<(usize, Armed)>;
        for (number, entry) in (1..).zip(&self.history.steps) {
            if !entry.at_once && armed.is_none() && !self.settle(&mut followed, self.gap_ms).await?
            {
                return Ok(());
            }
            let began_ms = self.lab.session.recorder.catch_up().await?;
            let strike = self.strike(armed.take(), &mut followed);
            let (mut taken, struck) = join(self.take(entry), strike).await;
            if let Some(why) = taken.as_ref().err().and_then(api::refusal) {
                self.lab.session.recorder.append(Event::Refused(why.into())).await?;
            }
            if let Some(all) = self.taken {
                all.borrow_mut().push(Taken { began_ms, has_acted: taken.is_ok() });
                if taken
                    .as_ref()
                    .is_err_and(|it| it.is::<NothingToActOn>() || api::refusal(it).is_some())
                {
                    (taken, self.scopes) = (Ok(()), vec![Scope::Whole]);
                }
            }
            taken.and(struck).with_context(|| format!("step {number}"))?;
            let mut clusters = self.clusters().enumerate();
            let own = clusters.find(|it| it.1.worker == entry.worker.as_deref());
            if let (Step::Fault(fault), Some((place, cluster))) = (&entry.step, own) {
                armed = Armed::new(cluster.lab, *fault).await?.map(|it| (place, it));
            }
        }
        self.strike(armed, &mut followed).await?;
        // What the last step sets off need not be owed, and may be slow to come.
        let least_ms = followed[0].manifest.bounds.stale_ms;
        self.settle(&mut followed, least_ms).await.map(drop)
    }

    /// `armed` comes with the place of its cluster among all.
    fn strike<'b>(
        &self,
        armed: Option<(usize, Armed)>,
        followed: &'b mut [Following],
    ) -> impl Future<Output = Result<()>> + use<'a, 'b> {
        let labs = Vec::from_iter(self.lab.clusters());
        async move {
            let Some((place, armed)) = armed else { return Ok(()) };
            let (lab, records) = (labs[place], &mut followed[place].records);
            armed.strike(lab, &installed(lab).await?.wanted, records).await
        }
    }

    /// Returns false if a manager has crashed. That is a violation, and ends the scenario.
    async fn settle(&self, followed: &mut [Following], least_ms: u64) -> Result<bool> {
        let session = &self.lab.session;
        let began_ms = session.recorder.catch_up().await?;
        let (mut rest_ms, mut written_ms) = (began_ms + least_ms, 0);
        let is_at_rest = async || {
            for session in self.lab.clusters().map(|it| &it.session) {
                let mut crashed = session.crashing_pods("", 1).await?.into_iter();
                if let Some(pod) = crashed.find(manager::is_manager) {
                    return record_crash(session, pod.id()).await.map(|_| false);
                }
            }
            let (owed, ms) = (self.lab.undecided().await?, session.recorder.catch_up().await?);
            while let Some(record) = followed.iter_mut().find_map(|it| it.records.try_recv().ok()) {
                let written = match record.event {
                    Event::Put(object) if object.kind() != "Lease" => object.id(),
                    Event::Delete(id) => id,
                    _ => continue,
                };
                rest_ms = rest_ms.max(record.ms + quiet_ms(&written));
                written_ms = written_ms.max(record.ms);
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

    async fn take(&mut self, Entry { step, worker, .. }: &Entry) -> Result<()> {
        let cluster = self.cluster(worker.as_deref())?;
        let is_anywhere = worker.is_none() && step.is_about_pods() && !self.lab.workers.is_empty();
        let places = match is_anywhere {
            true => Vec::from_iter(self.clusters().skip(1)),
            false => vec![cluster.clone()],
        };
        cluster.labelled(self.take_on(&cluster, &places, step)).await
    }

    /// A step about an object is taken in the first of `places` in which it finds something to act on.
    async fn take_on(
        &mut self,
        cluster: &Cluster<'_>,
        places: &[Cluster<'_>],
        step: &Step,
    ) -> Result<()> {
        let lab = cluster.lab;
        match step {
            Step::Install(release) => return install(lab, release, &cluster.settings).await,
            Step::Upgrade(to) => return upgrade(lab, &installed(lab).await?.wanted, to).await,
            Step::Checkpoint { name, release } => return lab.checkpoint(name, release).await,
            _ => lab.step(&step.to_string()).await?,
        }
        let wanted = &installed(lab).await?.wanted;
        match step {
            Step::Fault(Fault::Restart) => lab.restart_manager(wanted).await,
            Step::Fault(Fault::RestartAtRest) => lab.restart_manager_at_rest(wanted).await,
            Step::Fault(_) => Ok(()),
            Step::Cut(worker) => lab.cut(worker).await,
            Step::Mend(worker) => lab.mend(worker).await,
            Step::Wait(seconds) => lab.let_time_pass(Duration::from_secs((*seconds).into())).await,
            _ => {
                let copies = self.scopes.iter().map(|scope| self.take_in(scope, places, step));
                let outcomes = join_all(copies).await;
                let mut were_taken = outcomes.iter().map(Result::is_ok);
                self.scopes.retain(|_| were_taken.next() == Some(true));
                if self.scopes.is_empty() { outcomes.into_iter().collect() } else { Ok(()) }
            }
        }
    }

    async fn take_in(&self, scope: &Scope, places: &[Cluster<'_>], step: &Step) -> Result<()> {
        let name = step.target().context("it names no object")?;
        let id = scope.id(&name);
        if let Step::WaitFor(awaited) = step {
            let wanted = awaited.predicate(id);
            let is_true = async || {
                let each = places.iter().map(|it| it.lab.session.recorder.matching(&wanted));
                join_all(each)
                    .await
                    .into_iter()
                    .reduce(Result::or)
                    .context("there is no cluster")?
            };
            return self.lab.session.until("its condition", is_true).await.map(drop);
        }
        for cluster in places {
            let (lab, session) = (cluster.lab, &cluster.lab.session);
            let release = &installed(lab).await?.release;
            match step {
                Step::MustStart(_) => return session.intend(Intent::MustStart(id)).await,
                Step::MustWait(_) => return session.intend(Intent::MustWait(id)).await,
                Step::MakeOld(_) => return lab.make_old(&Job(scope.handle(&name, release))).await,
                // Between two checkpoints, an object may come only on purpose.
                Step::Create { .. } => session.intend(Intent::Adds(id.clone())).await?,
                _ => {}
            }
            let find = async |predicate| match session.recorder.matching(&predicate).await {
                Err(error) if !error.is::<Permanent>() => Ok(Vec::new()),
                found => found,
            };
            let requests = self.requests(cluster, scope, release);
            if (Executor { lab, requests, find }).take(step).await? {
                return Ok(());
            }
        }
        bail!(NothingToActOn)
    }
}

/// The scenario's own cluster, or one of its workers.
#[derive(Clone)]
struct Cluster<'a> {
    lab: &'a Lab,
    worker: Option<&'a str>,
    settings: Value,
}

impl Cluster<'_> {
    /// Puts a worker's name before the progress and the errors of what is done in it.
    async fn labelled(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(name) = self.worker else { return work.await };
        let outcome = work.instrument(tracing::info_span!("", message = %name)).await;
        outcome.with_context(|| format!("on worker {name}"))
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
