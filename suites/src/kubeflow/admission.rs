//! How an application gets in, what it is charged, and how it ends.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE},
};
use queueproof_model::object::QUEUE_LABEL;
use serde_json::json;

use super::changeover::runs_unqueued;
use crate::{
    cases::Cases,
    releases::KUBEFLOW,
    spark_jobs::{application, in_python, kubeflow},
};

pub(super) fn scenario(release: &'static str) -> Scenario {
    let about =
        "A Kubeflow application is held, charged, admitted, refused and finished as the rules say";
    let kueue = Kueue::new(release).queueing_spark().gate("ElasticJobsViaWorkloadSlices", true);
    Cases::new(kueue, Some(KUBEFLOW), AdmissionRules)
        .case("A2", "with no label it runs unqueued, unless there is a default queue", unlabelled)
        .case("A3", "one that fits is admitted, and only then started", fits)
        .case("A4", "one that does not fit waits with no pods", waits)
        .case("A5", "the charge is what the release's arithmetic says", charged)
        .case("A6", "dynamic allocation and client mode are refused", refused)
        .case("A7", "dynamic allocation in an elastic job", elastic)
        .case("A10", "its Workload finishes after it, and not before a retry", ends)
        .scenario(&format!("spark-kubeflow-admission-{release}"), about)
        .needs(Needs::RealSubjects)
        .requires(&[
            AdmissionRules,
            SparkArithmetic,
            AdmittedBeforePods,
            ChargeCoversPods,
            QuotaReturned,
        ])
}

async fn unlabelled(case: &Case<'_>) -> Result<()> {
    let without_label = |name| application(case, name).with("metadata.labels", ());
    runs_unqueued(case, without_label("free")).await?;
    case.add_local_queue("default").await?;
    let defaulted = without_label("defaulted");
    case.expect([defaulted.itself().labelled(QUEUE_LABEL, "default")]).await?;
    starts_in_order(case, defaulted).await
}

async fn fits(case: &Case<'_>) -> Result<()> {
    starts_in_order(case, application(case, "etl")).await
}

async fn starts_in_order(case: &Case<'_>, job: Job) -> Result<()> {
    let as_created = job.itself().with("metadata.generation", 1);
    let resumed = job
        .itself()
        .with("spec.suspend", false)
        .without("spec.driver.template", ())
        .without("spec.executor.template", ());
    case.never([as_created.clone().without("spec.suspend", true), job.workload().exactly(2)])
        .await?;
    case.expect([as_created, job.workload(), job.is_admitted(), resumed, job.pod()]).await?;
    case.run(job).await.map(drop)
}

async fn waits(case: &Case<'_>) -> Result<()> {
    let (competing_job, job) =
        (case.run(case.competing_job()).await?, application(case, "patient"));
    let rival_ends = competing_job.workload().marked("Finished", "*");
    case.expect([job.is("SUSPENDED"), rival_ends, job.is_admitted(), job.pod()]).await?;
    case.submit(&job).await?;
    case.see(job.is("SUSPENDED")).await?;
    let no_quota = json!([{"type": "QuotaReserved", "status": "False"}]);
    case.see(job.workload().with("status.conditions", no_quota)).await?;
    case.exit(&competing_job, 0).await?;
    case.see_running(&job).await
}

/// Three sizes that between them use every term of Spark's arithmetic.
pub(super) fn examples(namespace: &str) -> [Job; 3] {
    let cores_only = kubeflow(namespace, "cores-only");
    let executors = json!({"instances": 3, "cores": 2, "coreRequest": "1500m", "memory": "4g"});
    let python = in_python(kubeflow(namespace, "python"))
        .with("spec.driver", json!({"coreRequest": "500m", "memory": "2g"}))
        .with("spec.executor", executors)
        .conf("spark.executor.pyspark.memory", "512m")
        .conf("spark.memory.offHeap.enabled", "true")
        .conf("spark.memory.offHeap.size", "1g");
    let driver =
        json!({"cores": 1, "coreLimit": "1200m", "memory": "1g", "memoryOverhead": "512m"});
    let factor = kubeflow(namespace, "factor")
        .with("spec.memoryOverheadFactor", "0.2")
        .with("spec.driver", driver)
        .with("spec.executor", json!({"instances": 4, "cores": 2, "memory": "8g"}));
    [cores_only, python, factor].map(|job| job.queue(QUEUE))
}

async fn charged(case: &Case<'_>) -> Result<()> {
    case.set_cpu_quota("20").await?;
    case.shows("spark-undercharge").await?;
    for job in examples(&case.namespace) {
        case.run(job).await?;
    }
    Ok(())
}

fn dynamic(case: &Case) -> Job {
    let allocation = json!({"enabled": true, "minExecutors": 2, "maxExecutors": 2});
    application(case, "dynamic").with("spec.dynamicAllocation", allocation)
}

async fn refused(case: &Case<'_>) -> Result<()> {
    case.try_to_submit(&dynamic(case), Some("*can use dynamicAllocation only when*")).await?;
    let client = application(case, "client").with("spec.mode", "client");
    case.try_to_submit(&client, Some("*only Cluster mode is supported*")).await
}

async fn elastic(case: &Case<'_>) -> Result<()> {
    let job =
        dynamic(case).with("metadata.annotations", json!({"kueue.x-k8s.io/elastic-job": "true"}));
    if !case.bench.release.spark.is_some_and(|it| it.elastic) {
        return case.try_to_submit(&job, Some("*elastic job is not supported for*")).await;
    }
    case.try_to_submit(&job, None).await?;
    case.see(job.is_admitted()).await.map(drop)
}

async fn ends(case: &Case<'_>) -> Result<()> {
    for (name, code, state, reason) in
        [("good", 0, "COMPLETED", "Succeeded"), ("bad", 1, "FAILED", "Failed")]
    {
        let job = case.run(application(case, name)).await?;
        case.expect([job.is(state), job.workload().marked("Finished", reason)]).await?;
        case.exit(&job, code).await?;
        case.see(job.workload().marked("Finished", reason)).await?;
    }
    let policy = json!({"type": "OnFailure", "onFailureRetries": 1, "onFailureRetryInterval": 1, "onSubmissionFailureRetries": 1});
    let job = case.run(application(case, "retried").with("spec.restartPolicy", policy)).await?;
    let driver = case.see(job.role("driver")).await?;
    case.never([job.is_admitted().none(), job.workload().marked("Finished", "*")]).await?;
    case.exit(&job, 1).await?;
    case.see(job.role("driver").without("metadata.uid", driver["metadata"]["uid"].clone())).await?;
    case.see_running(&job).await
}
