//! The Spark jobs and notebooks of those who use the platform while it is upgraded.

use anyhow::Result;
use futures::future::try_join_all;
use queueproof_lab::{Job, Lab};

use crate::{
    queues::OTHER,
    saved_jobs::{Rule, SavedJob},
    spark_jobs::notebook_pod,
};

pub(crate) struct SparkUsers(Vec<SavedJob>);

impl SparkUsers {
    /// Starts a notebook and a job with no queue, which are to run through every hop untouched.
    pub(crate) async fn start_jobs(lab: &Lab) -> Result<Self> {
        lab.step("start a notebook and a long Spark job").await?;
        let users = Self(SavedJob::all()?);
        let long = users.0[0].submitted("long", &[], OTHER)?;
        let jobs = [long, notebook_pod("vision", "driver"), notebook_pod("vision", "executor")];
        try_join_all(jobs.map(|job| lab.start_running(job))).await?;
        Ok(users)
    }

    /// Runs a job that names a queue from start to end, before any Kueue heeds that.
    pub(crate) async fn run_unqueued(&self, lab: &Lab, run: &str) -> Result<()> {
        lab.step("run a saved Spark job, unqueued").await?;
        let job = lab.start_running(self.0[1].submitted(run, &[], OTHER)?).await?;
        lab.end(&job).await
    }

    /// Platform 5.3 labels its jobs before Kueue queues them, so this one will be restarted.
    pub(crate) async fn start_between_the_steps(&self, lab: &Lab) -> Result<Job> {
        lab.step("start a saved Spark job, labelled and not yet queued").await?;
        lab.start_running(self.0[2].submitted("early", Rule::ALL, OTHER)?).await
    }

    pub(crate) async fn run_all_queued(lab: &Lab) -> Result<()> {
        let all = SavedJob::all()?;
        lab.step(&format!("run the {} saved Spark jobs, queued", all.len())).await?;
        let submit =
            async |saved: &SavedJob| lab.submit(saved.submitted("queued", Rule::ALL, OTHER)?).await;
        let jobs = try_join_all(all.iter().map(submit)).await?;
        lab.must_start(&Vec::from_iter(&jobs)).await
    }
}
