//! A cluster that is admitted, and then cannot be made whole.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{Job, Scenario, rules::Case};
use serde_json::json;

use super::{RELEASE_CHECKS, on_plain_kueue};
use crate::spark_jobs::apache_cluster;

const SETS: &str = "statefulsets.apps";
const BUDGETS: &str = "poddisruptionbudgets.policy";

pub(super) fn scenario() -> Scenario {
    let about = "An Apache cluster that fails to schedule gives its quota back, after its pods";
    on_plain_kueue(ReleaseRules)
        .case("B17", "the workers' StatefulSet is rejected", async |it| {
            rejected(it).await.map(drop)
        })
        .case("B18", "the PodDisruptionBudget is rejected, and a worker lingers", lingers)
        .case("B20", "a delete fails during the clean-up", delete_fails)
        .case("B22", "a released cluster is edited", edited)
        .scenario("release-apache-clusters", about)
        .requires(RELEASE_CHECKS)
}

/// Submits a cluster that is to fail, and claims the order of its clean-up.
async fn submit_failing(case: &Case<'_>, cause: &str) -> Result<Job> {
    let cluster = apache_cluster(case, "pool");
    let failure = cluster.is("SchedulingFailure").with("status.currentState.message", cause);
    case.never([cluster.is("Failed")]).await?;
    case.expect([cluster.owns("Event").with("type", "Warning")]).await?;
    case.expect([
        failure,
        cluster.owns("StatefulSet").none(),
        cluster.workload().none(),
        cluster.owns("Service").none(),
        cluster.is("ResourceReleased"),
    ])
    .await?;
    case.submit(&cluster).await?;
    Ok(cluster)
}

async fn see_released(case: &Case<'_>, cluster: &Job) -> Result<()> {
    case.see(cluster.is("ResourceReleased")).await?;
    let kinds =
        ["Pod", "Workload", "StatefulSet", "Service", "NetworkPolicy", "PodDisruptionBudget"];
    case.never(kinds.map(|kind| cluster.owns(kind))).await
}

async fn rejected(case: &Case<'_>) -> Result<Job> {
    case.limit_objects(SETS, 1).await?;
    let cluster = submit_failing(case, "*exceeded quota*").await?;
    see_released(case, &cluster).await?;
    Ok(cluster)
}

async fn lingers(case: &Case<'_>) -> Result<()> {
    case.forbid("CREATE", BUDGETS).await?;
    // The failure comes at once. This keeps the StatefulSets until a worker runs and can be held.
    let reprieve = case.forbid("DELETE", SETS).await?;
    let cluster = submit_failing(case, "*forbidden by the scenario*").await?;
    case.see(cluster.runs_all_pods()).await?;
    let gate = case.hold_one(&cluster, "worker").await?;
    case.expect([cluster.pod().none(), cluster.workload().none()]).await?;
    reprieve.lift().await?;
    gate.open_after(cluster.workload().none()).await?;
    see_released(case, &cluster).await
}

async fn delete_fails(case: &Case<'_>) -> Result<()> {
    case.limit_objects(SETS, 1).await?;
    let (sets, services) =
        (case.forbid("DELETE", SETS).await?, case.forbid("DELETE", "services").await?);
    let cluster = submit_failing(case, "*exceeded quota*").await?;
    case.see(cluster.event("ClusterReleaseFailed")).await?;
    case.see(cluster.is_admitted()).await?;
    sets.lift().await?;
    // A Service that cannot be deleted holds the cluster's state back, and not its quota.
    case.see(cluster.workload().none()).await?;
    case.watch_for(cluster.is("ResourceReleased")).await?;
    services.lift().await?;
    see_released(case, &cluster).await
}

async fn edited(case: &Case<'_>) -> Result<()> {
    let cluster = rejected(case).await?;
    let moves_on = cluster.is(json!({"$not": "ResourceReleased"}));
    case.see(cluster.itself().with("status.currentState.message", "*SchedulingFailure*")).await?;
    case.never([moves_on.clone()]).await?;
    let one = json!({"initWorkers": 1, "minWorkers": 1, "maxWorkers": 1});
    case.edit(&cluster, json!({"spec": {"clusterTolerations": {"instanceConfig": one}}})).await?;
    case.watch_for(moves_on).await
}
