//! The queues and jobs of the teams who use the cluster while it is upgraded.

use anyhow::Result;
use queueproof_lab::{Job, Lab};

pub(crate) const QUEUES: &str = include_str!("../fixtures/queues/seed.yaml");

/// The jobs that a story has more to do with.
pub(crate) struct Tenants {
    /// Holds 6 of the 8 CPU of the platform's default Cohort.
    pub(crate) running: Job,
    /// Needs 4 CPU there, so it can start only after `running`.
    pub(crate) waiting: Job,
    /// Has quota, and waits for two admission checks.
    pub(crate) gated: Job,
    /// Runs, for a story to end in the middle of the upgrade.
    pub(crate) short: Job,
}

impl Tenants {
    pub(crate) async fn start_jobs(lab: &Lab) -> Result<Self> {
        lab.seed(QUEUES).await?;
        lab.step("start the jobs").await?;
        let etl = Job::new("analytics", "nightly-etl", "other", "3")
            .pods(2)
            .env("DB_PASSWORD", "hunter2");
        let borrower = Job::new("vision", "train", "training", "6").workload_priority("high");
        let (running, short, finished, borrower) = futures::try_join!(
            lab.start_running(etl),
            lab.start_running(Job::new("billing", "reconcile", "serving", "1")),
            lab.start_running(Job::new("search", "reindex", "other", "1")),
            lab.start_running(borrower),
        )?;
        let invoices = Job::new("billing", "invoices", "invoicing", "1").pod_priority("month-end");
        let (waiting, gated, over_borrowing, over_lending, ()) = futures::try_join!(
            lab.start_waiting(Job::new("analytics", "report", "other", "4")),
            lab.start_waiting(invoices),
            lab.start_waiting(Job::new("vision", "over-borrowing-limit", "training", "3")),
            lab.start_waiting(Job::new("sandbox", "over-lending-limit", "guest", "4")),
            lab.end(&finished),
        )?;
        futures::try_join!(lab.make_old(&running), lab.make_old(&borrower))?;
        // Only a limit holds these back, so they start if it is ever lost or ignored.
        lab.must_wait(&over_borrowing).await?;
        lab.must_wait(&over_lending).await?;
        Ok(Self { running, waiting, gated, short })
    }

    /// Readable queues are not enough: new work must get quota from the default Cohort, and from the
    /// root of the Cohort tree.
    pub(crate) async fn submit_new_work(
        &self,
        lab: &Lab,
        name: &str,
        shape: fn(Job) -> Job,
    ) -> Result<()> {
        lab.step("run new jobs").await?;
        let jobs =
            [Job::new("speech", name, "other", "1"), Job::new("search", name, "ranking", "1")];
        lab.probe(&jobs.map(shape)).await
    }

    /// What the last release owes those who have waited through the upgrade.
    pub(crate) async fn serve_those_who_wait(&self, lab: &Lab) -> Result<()> {
        futures::try_join!(self.hand_over_quota(lab), lab.pass_checks(&self.gated))?;
        lab.must_start(&[&self.gated]).await
    }

    /// The manager must give quota that an earlier release reserved to a job that waited under it.
    pub(crate) async fn hand_over_quota(&self, lab: &Lab) -> Result<()> {
        lab.step("end the running job, so that the waiting one starts").await?;
        lab.end(&self.running).await?;
        lab.must_start(&[&self.waiting]).await
    }
}
