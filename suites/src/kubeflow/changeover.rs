//! Applications that run while Kueue's treatment of them changes.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE},
};
use queueproof_model::object::Object;

use super::queueing_spark;
use crate::{
    cases::Cases,
    releases::*,
    spark_jobs::{application, for_both, kubeflow},
};

pub(super) async fn runs_unqueued(case: &Case<'_>, job: Job) -> Result<()> {
    case.never([job.workload(), job.itself().with("spec.suspend", true)]).await?;
    let job = case.run(job).await?;
    case.exit(&job, 0).await?;
    case.see(job.is("COMPLETED")).await.map(drop)
}

async fn label_is_ignored(case: &Case<'_>) -> Result<()> {
    runs_unqueued(case, application(case, "labelled")).await
}

pub(super) fn unqueued() -> Scenario {
    let about = "A Kueue with no Spark integration leaves a labelled application alone";
    Cases::new(Kueue::new(BUNDLED), Some(KUBEFLOW), AdmissionRules)
        .case("A1", "this Kueue has no Spark integration", label_is_ignored)
        .scenario("spark-kubeflow-unqueued", about)
        .requires(&[AdmissionRules])
}

pub(super) fn turned_on() -> Scenario {
    let about = "Turning the Spark integration on restarts a running, labelled application";
    Cases::new(Kueue::new(BRIDGE), Some(KUBEFLOW), AdmissionRules)
        .case("A1", "the integration is off", label_is_ignored)
        .case("A1", "the integration is turned on", restarted)
        .scenario("spark-kubeflow-turned-on", about)
        .requires(&[AdmissionRules, AdmittedBeforePods, SparkArithmetic])
}

async fn restarted(case: &Case<'_>) -> Result<()> {
    let job = case.run(application(case, "labelled")).await?;
    let bystander = case.run(kubeflow(&case.namespace, "unlabelled")).await?;
    let driver = case.see(job.role("driver")).await?;
    case.shows("spark-restart-when-queued").await?;
    case.never([bystander.workload(), bystander.role("driver").none()]).await?;
    Kueue::new(BRIDGE).queueing_spark().install(case.lab()).await?;
    case.see(job.role("driver").without("metadata.uid", driver.uid())).await?;
    case.see(job.is_admitted()).await?;
    case.see_running(&job).await
}

pub(super) fn recharged() -> Scenario {
    let about = "The arithmetic of 0.20 replaces the Workloads of 0.18.1. No earlier build can stand for 0.20.3";
    Scenario::new("spark-kubeflow-recharged", about, &[BRIDGE, TARGET, KUBEFLOW], async |lab| {
        let about = "Kueue is upgraded under running, pending and finished applications";
        queueing_spark(lab, BRIDGE).await?.case("A14", about, upgraded).await
    })
    .needs(Needs::TheVeryReleases)
    .requires(&[AdmissionRules, SparkArithmetic])
}

async fn upgraded(case: &Case<'_>) -> Result<()> {
    let by_cores = |name| kubeflow(&case.namespace, name).queue(QUEUE);
    case.set_cpu_quota("8").await?;
    let finished = case.run(by_cores("finished")).await?;
    case.exit(&finished, 0).await?;
    case.see(finished.workload().marked("Finished", "Succeeded")).await?;
    let running = case.run(by_cores("running")).await?;
    let exact = case.run(application(case, "exact")).await?;
    let pending = for_both(by_cores("pending"), "coreRequest", "10");
    case.submit(&pending).await?;
    for kept in [&exact, &pending] {
        let workload = case.see(kept.workload()).await?;
        case.never([kept.workload().with("metadata.uid", workload.uid()).none()]).await?;
    }
    let (workload, driver) =
        (case.see(running.workload()).await?, case.see(running.role("driver")).await?);
    case.will_stop(&running).await?;

    Kueue::new(TARGET).queueing_spark().install(case.bench.lab).await?;

    let successor = running.is_admitted().with("metadata.name", workload.name());
    case.see(successor.without("metadata.uid", workload.uid())).await?;
    case.see(running.role("driver").without("metadata.uid", driver.uid())).await?;
    case.see(running.event("Stopped")).await?;
    case.see(running.event("DeletedWorkload")).await?;
    case.see(pending.event("UpdatedWorkload")).await?;
    case.see(finished.workload().none()).await?;
    case.see_running(&running).await
}
