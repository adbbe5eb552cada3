//! The Spark jobs and notebooks of those who use the platform while it is upgraded.

use anyhow::Result;
use futures::future::try_join_all;
use queueproof_lab::{Job, Lab};

use crate::{
    saved_jobs::{Rule, SavedJob},
    spark_jobs::notebook_pod,
};

/// Each project's LocalQueue that leads to the platform's default ClusterQueue.
const PROJECT_QUEUE: &str = "other";

pub(crate) struct SparkUsers(Vec<SavedJob>);

impl SparkUsers {
    /// Starts a notebook and a job with no queue, which are to run through every hop untouched.
    pub(crate) async fn move_in(lab: &Lab) -> Result<Self> {
        lab.step("start a notebook and a long Spark job").await?;
        let users = Self(SavedJob::all()?);
        let long = users.0[0].submitted("long", &[], PROJECT_QUEUE)?;
        let jobs = [long, notebook_pod("vision", "driver"), notebook_pod("vision", "executor")];
        try_join_all(jobs.map(|job| lab.start_running(job))).await?;
        Ok(users)
    }

    /// Runs a job that names a queue from start to end, before any Kueue heeds that.
    pub(crate) async fn run_unqueued(&self, lab: &Lab, run: &str) -> Result<()> {
        lab.step("run a saved Spark job, unqueued").await?;
        let job = lab.start_running(self.0[1].submitted(run, &[], PROJECT_QUEUE)?).await?;
        lab.end(&job).await
    }

    /// Platform 5.3 labels its jobs before Kueue queues them, so this one will be restarted.
    pub(crate) async fn start_between_the_steps(&self, lab: &Lab) -> Result<Job> {
        lab.step("start a saved Spark job, labelled and not yet queued").await?;
        lab.start_running(self.0[2].submitted("early", Rule::ALL, PROJECT_QUEUE)?).await
    }

    pub(crate) async fn run_all_queued(&self, lab: &Lab) -> Result<()> {
        lab.step(&format!("run the {} saved Spark jobs, queued", self.0.len())).await?;
        let submit = async |saved: &SavedJob| {
            lab.submit(saved.submitted("queued", Rule::ALL, PROJECT_QUEUE)?).await
        };
        let jobs = try_join_all(self.0.iter().map(submit)).await?;
        lab.must_start(&Vec::from_iter(&jobs)).await
    }
}
