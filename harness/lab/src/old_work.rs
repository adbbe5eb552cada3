//! Work that has run for hours: making some, and protecting it from a release that times it.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use queueproof_judge::object::Object;
use serde_json::{Value, json};

use crate::{
    Job, Lab,
    api::{now, write_each},
};

const AGE: SignedDuration = SignedDuration::from_hours(3);

impl Lab {
    /// Makes the admission of a job that runs three hours old, in place of waiting that long.
    pub async fn make_old(&self, job: &Job) -> Result<()> {
        self.until(&format!("{} to be ready", job.0.id()), async || {
            // A manager that still waits for its pods would evict it at once.
            let workload = self.workload_of(job).await?;
            ensure!(
                workload.condition("PodsReady").is_none() || workload.is("PodsReady"),
                "it is not"
            );
            Ok(())
        })
        .await?;
        self.backdate(job).await
    }

    pub(crate) async fn backdate(&self, job: &Job) -> Result<()> {
        let then = format!("{:.0}", Timestamp::now() - AGE);
        self.until(&format!("the admission of {} to be backdated", job.0.id()), async || {
            let workload = self.workload_of(job).await?;
            let mut conditions = workload.list("status.conditions").to_vec();
            conditions.iter_mut().for_each(|it| it["lastTransitionTime"] = json!(then));
            self.api.merge_status_if_unchanged(&workload, json!({"conditions": conditions})).await
        })
        .await
    }

    /// A manager that begins to wait for pods times a Workload with no `PodsReady` condition from its
    /// admission, and may evict it before it has looked at its pods. With the condition it looks
    /// first, and gives pods that are not ready a whole timeout to recover.
    pub(crate) async fn mark_admitted_work_ready(&self) -> Result<()> {
        let mark = async |workload: Value| {
            let ready = json!({
                "type": "PodsReady",
                "status": "True",
                "reason": "Started",
                "message": "Marked before an upgrade that waits for pods",
                "lastTransitionTime": now(),
            });
            let conditions = [workload.list("status.conditions"), &[ready]].concat();
            self.api.merge_status_if_unchanged(&workload, json!({"conditions": conditions})).await
        };
        self.until("the admitted Workloads to be marked ready", async || {
            let mut workloads = self.api.list_stored("Workload").await?;
            workloads.retain(|it| {
                it.is("Admitted") && !it.is("Finished") && it.condition("PodsReady").is_none()
            });
            write_each(workloads, mark).await
        })
        .await
    }
}
