//! What a story can do with jobs. Objects, checkpoints, faults and upgrades have their own modules.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use queueproof_api::{self as api, Api};
use queueproof_host::wait;
use queueproof_model::{
    history::Intent,
    object::{Object, ObjectId},
};
use queueproof_plan::SavedPlan;

use crate::{
    followed::Followed,
    job::Job,
    objects::Objects,
    owed_writes,
    releases::Releases,
    running::Jobs,
    session::{Refusal, Session},
};

/// A cluster whose every change is recorded. Its methods are the stable API, and its parts serve
/// the other crates of this workspace.
pub struct Lab {
    pub api: Api,
    pub objects: Objects,
    pub jobs: Jobs,
    pub releases: Releases,
    /// The objects that were active at the last checkpoint.
    pub(crate) active: RefCell<BTreeSet<ObjectId>>,
    /// The plan of the last upgrade, for the way back.
    pub(crate) last_plan: RefCell<Option<SavedPlan>>,
    /// The clusters to which it dispatches work, if it is a MultiKueue manager.
    pub workers: Vec<Worker>,
    pub(crate) fleet: Option<Followed>,
    pub session: Rc<Session>,
}

/// A further cluster, to which a lab's own dispatches its work.
pub struct Worker {
    pub name: String,
    pub lab: Lab,
}

impl Lab {
    pub(crate) fn new(session: Rc<Session>, releases: Releases) -> Self {
        let (objects, jobs) = (Objects::new(session.clone()), Jobs { session: session.clone() });
        Self {
            api: session.api.clone(),
            objects,
            jobs,
            releases,
            active: RefCell::default(),
            last_plan: RefCell::default(),
            workers: Vec::new(),
            fleet: None,
            session,
        }
    }

    /// This cluster, and then its workers.
    pub fn clusters(&self) -> impl Iterator<Item = &Self> + Clone {
        [self].into_iter().chain(self.workers.iter().map(|it| &it.lab))
    }

    pub(crate) fn sessions(&self) -> Vec<&Session> {
        self.clusters().map(|it| &*it.session).collect()
    }

    /// What the controllers of all its clusters owe, and still have time for.
    pub(crate) async fn undecided(&self) -> Result<Vec<String>> {
        let own = try_join_all(self.clusters().map(|it| it.session.recorder.undecided())).await?;
        let Some(fleet) = &self.fleet else { return Ok(own.concat()) };
        Ok([own.concat(), fleet.undecided(&self.sessions()).await?].concat())
    }

    pub(crate) fn into_session(self) -> Session {
        let session = self.session.clone();
        drop(self);
        Rc::into_inner(session).expect("only a lab's own parts share its session")
    }

    /// Names what the scenario does next, in the progress output and in the history.
    pub async fn step(&self, name: &str) -> Result<()> {
        self.session.step(name).await
    }

    /// Waits until the controllers have done all that they owe, or are late with it.
    pub async fn settle(&self) -> Result<()> {
        self.session.until_done(async || self.undecided().await).await
    }

    /// Waits until no controller has the excuse of not having seen the last change to the queues.
    pub async fn outlast_stale_views(&self) -> Result<()> {
        let Session { recorder, bound, stale_view, .. } = &*self.session;
        let is_old = async || {
            ensure!(!recorder.may_be_stale().await?, "a controller may not have seen it");
            Ok(())
        };
        wait::until("the last change to be old", *bound + *stale_view, is_old).await
    }

    /// Returns once the history is this much longer.
    pub(crate) async fn let_time_pass(&self, span: Duration) -> Result<()> {
        let Session { recorder, bound, .. } = &*self.session;
        let end_ms = recorder.catch_up().await? + span.as_millis() as u64;
        let is_over = async || {
            ensure!(recorder.catch_up().await? >= end_ms, "it waits for {span:?}");
            Ok(())
        };
        wait::until("the time to pass", span + *bound, is_over).await
    }

    /// Submits a Job that is part of the set-up, and waits until all its pods run.
    pub async fn start_running(&self, job: Job) -> Result<Job> {
        let job = self.submit(job).await?;
        self.jobs.until_running(&job).await?;
        Ok(job)
    }

    /// Submits a Job that is to wait, and makes sure that Kueue has seen it and holds it back.
    pub async fn start_waiting(&self, job: Job) -> Result<Job> {
        let job = self.submit(job).await?;
        self.jobs.until_waiting(&job).await?;
        Ok(job)
    }

    /// Creates a Job and does not wait for it.
    pub async fn submit(&self, job: Job) -> Result<Job> {
        self.objects.create_all(&job.objects()).await?;
        Ok(job)
    }

    /// Demands that these Jobs start within the bound. One that does not is a violation, and no
    /// error: the story goes on.
    pub async fn must_start(&self, jobs: &[&Job]) -> Result<()> {
        for job in jobs {
            self.session.intend(Intent::MustStart(job.0.id())).await?;
        }
        self.settle().await
    }

    /// Demands that a Job gets no quota for the rest of the story.
    pub async fn must_wait(&self, job: &Job) -> Result<()> {
        self.session.intend(Intent::MustWait(job.0.id())).await
    }

    /// Submits Jobs that must start, and ends those that do.
    pub async fn probe(&self, jobs: &[Job]) -> Result<()> {
        for job in jobs {
            self.submit(job.clone()).await?;
        }
        self.must_start(&Vec::from_iter(jobs)).await?;
        let end_if_started = async |job| match self.jobs.running_pods(job).await?.is_empty() {
            true => Ok(()),
            false => self.end(job).await,
        };
        try_join_all(jobs.iter().map(end_if_started)).await.map(drop)
    }

    /// Goes on if a step fails, as a careless script does. The failure is a violation.
    pub async fn carry_on(&self, step: impl Future<Output = Result<()>>) -> Result<()> {
        match step.await {
            // An API server that is down says nothing about the runbook.
            Err(error) if self.api.is_ready().await.is_ok() => {
                self.session.setback(None, &error).await
            }
            outcome => outcome,
        }
    }

    /// Demands that a phase, the platform's chart or the API server refuses a step in these words,
    /// in which `*` stands for any text, and that nothing changes.
    pub async fn refuses<T>(
        &self,
        words: &str,
        step: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        self.settle().await?;
        owed_writes::until_kubernetes_has_caught_up(&self.session).await?;
        self.session.intend(Intent::Attempts).await?;
        let refusal = match step.await {
            Ok(_) => None,
            Err(error) => {
                let own = error.downcast_ref::<Refusal>().map(|it| it.0.as_str());
                let Some(reason) = own.or(api::refusal(&error)) else { return Err(error) };
                Some(reason.to_owned())
            }
        };
        self.session.intend(Intent::Attempted { refusal, wanted: words.into() }).await
    }

    /// Lets a job's pods succeed, and waits until it has ended. One of a kind that never ends, such
    /// as a Deployment, is deleted. A RayJob is ended by its deadline, and so fails.
    pub async fn end(&self, job: &Job) -> Result<()> {
        self.jobs.end(job).await
    }

    /// Marks all the admission checks of a Job's Workload as ready, as their controllers would.
    pub async fn pass_checks(&self, job: &Job) -> Result<()> {
        let pass =
            async || self.jobs.answer(&self.jobs.workload_of(job).await?, "Ready".into()).await;
        self.session.until(&format!("the checks of {} to be passed", job.0.id()), pass).await
    }

    /// Makes the admission of a job that runs three hours old, in place of waiting that long.
    pub async fn make_old(&self, job: &Job) -> Result<()> {
        // A manager that still waits for its pods would evict it at once.
        let is_ready = async || {
            let workload = self.jobs.workload_of(job).await?;
            Ok(workload.condition("PodsReady").is_none() || workload.is("PodsReady"))
        };
        self.session
            .until_true(&format!("{} to be ready", job.0.id()), "it is not", is_ready)
            .await?;
        self.jobs.backdate(job).await
    }
}
