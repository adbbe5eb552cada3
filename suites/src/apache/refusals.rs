//! The end of an attempt, while the API server refuses the operator part of its clean-up.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Scenario, rules::Case};
use serde_json::json;

use super::{RELEASE_CHECKS, after_pods, on_plain_kueue, stop_with_a_pod_held};
use crate::spark_jobs::apache_application;

pub(super) fn scenario() -> Scenario {
    let about =
        "A refused delete or list makes the Apache operator neither leak quota nor free it early";
    on_plain_kueue(ReleaseRules)
        .case("B9", "ConfigMaps cannot be deleted after a SchedulingFailure", config_maps)
        .case("B10", "the Workload cannot be deleted for a while", workloads)
        .case("B11", "pods cannot be listed for a while", pod_lists)
        .scenario("release-apache-refusals", about)
        .requires(RELEASE_CHECKS)
}

async fn config_maps(case: &Case<'_>) -> Result<()> {
    let job = apache_application(case, "half-made")
        .with("spec.configMapSpecs", json!([{"name": "extra", "data": {"a": "b"}}]));
    // The driver's Service is made after the driver, so the attempt fails with a pod to clean up.
    case.forbid("CREATE", "services").await?;
    let ban = case.revoke("delete", "configmaps").await?;
    case.expect([job.role("driver"), job.is("SchedulingFailure")]).await?;
    case.expect([job.is("SchedulingFailure"), job.role("driver").none(), job.workload().none()])
        .await?;
    case.submit(&job).await?;
    case.see(job.event("KueueAdmitted")).await?;
    case.see(job.workload().none()).await?;
    ban.lift().await?;
    case.see(job.is("ResourceReleased")).await.map(drop)
}

async fn workloads(case: &Case<'_>) -> Result<()> {
    let job = case.run(apache_application(case, "stuck")).await?;
    let ban = case.revoke("delete", "workloads.kueue.x-k8s.io").await?;
    case.expect(after_pods(&job, job.is("Succeeded"), job.is("ResourceReleased"))).await?;
    case.exit(&job, 0).await?;
    case.see(job.pod().none()).await?;
    case.watch_for(job.is("ResourceReleased")).await?;
    ban.lift().await
}

async fn pod_lists(case: &Case<'_>) -> Result<()> {
    let job = case.run(apache_application(case, "unseen")).await?;
    let ban = case.revoke("list", "pods").await?;
    case.expect(after_pods(&job, job.is("Succeeded"), job.is("ResourceReleased"))).await?;
    stop_with_a_pod_held(case, &job, "executor", case.exit(&job, 0)).await?;
    ban.lift().await
}
