//! How applications and clusters get in, or are turned away.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, RuleLab},
};
use queueproof_model::object::QUEUE_LABEL;
use serde_json::json;

use super::{attempts::attempt_ends, on_plain_kueue};
use crate::{
    releases::{APACHE, TARGET},
    spark_jobs::{apache_application, apache_cluster, is_charged_for_executors},
};

pub(super) fn scenario() -> Scenario {
    let about =
        "Apache applications and clusters wait for admission, or fail if they cannot be queued";
    on_plain_kueue(AdmissionRules)
        .case("B1", "an application starts only once admitted", application_waits)
        .case("B1", "so does a cluster", async |it| waits(it, apache_cluster(it, "pool")).await)
        .case("B15", "only the Workload is controlled by its owner", owners)
        .case("B19", "a queued cluster is changed to one that scales", scales)
        .case("B23", "an application of unknown size is not queued", unknown_size)
        .case("B7", "with no label there is no Workload, and no waiting", unlabelled)
        .case("B7", "nor with the integration off", integration_off)
        .scenario("spark-apache-admission", about)
        .requires(&[AdmissionRules, SparkArithmetic])
}

pub(super) fn under_pod_integration() -> Scenario {
    let about = "Registering the Apache kinds with Kueue changes nothing, and a default queue catches their pods";
    Scenario::new("spark-apache-registered", about, &[TARGET, APACHE], async |lab| {
        let bench = RuleLab::new(lab, &Kueue::new(TARGET), Some(APACHE), AdmissionRules).await?;
        let cases = async |how: &str| {
            let about = |what| format!("{what}, with the kinds {how}");
            bench.case("B14", &about("admission"), application_waits).await?;
            bench.case("B14", &about("release"), attempt_ends).await?;
            bench.case("B16", &about("a default queue"), default_queue).await
        };
        cases("not registered").await?;
        lab.step("register the kinds as external frameworks").await?;
        let kinds =
            json!(["SparkApplication.v1.spark.apache.org", "SparkCluster.v1.spark.apache.org"]);
        Kueue::new(TARGET).setting("integrations.externalFrameworks", kinds).install(lab).await?;
        cases("registered").await
    })
    .needs(Needs::RealSubjects)
    .requires(&[AdmissionRules, ReleasedAfterPods])
}

async fn application_waits(case: &Case<'_>) -> Result<()> {
    waits(case, apache_application(case, "etl")).await
}

async fn waits(case: &Case<'_>, job: Job) -> Result<()> {
    let competing_job = case.run(case.competing_job()).await?;
    let rival_ends = competing_job.workload().marked("Finished", "*");
    case.never([job.workload().exactly(2)]).await?;
    case.expect([job.workload(), rival_ends.clone(), job.is_admitted(), job.pod()]).await?;
    case.expect([job.is_admitted(), job.is("*")]).await?;
    case.expect([job.event("KueueAdmissionPending"), rival_ends, job.event("KueueAdmitted")])
        .await?;
    case.submit(&job).await?;
    case.see(job.event("KueueAdmissionPending")).await?;
    case.exit(&competing_job, 0).await?;
    case.see_running(&job).await?;
    case.see(job.workload().marked("PodsReady", "*")).await.map(drop)
}

async fn owners(case: &Case<'_>) -> Result<()> {
    case.set_cpu_quota("6").await?;
    let application = case.run(apache_application(case, "etl")).await?;
    let cluster = case.run(apache_cluster(case, "pool")).await?;
    let controls = json!([{"kind": "Spark*", "controller": true}]);
    let only_blocks =
        json!([{"kind": "Spark*", "blockOwnerDeletion": true, "controller": {"$not": true}}]);
    for (owned, owners) in [
        (application.workload(), &controls),
        (cluster.workload(), &controls),
        (application.role("driver"), &only_blocks),
        (cluster.owns("StatefulSet").exactly(2), &only_blocks),
    ] {
        case.see(owned.with("metadata.ownerReferences", owners.clone())).await?;
    }
    Ok(())
}

async fn scales(case: &Case<'_>) -> Result<()> {
    case.run(case.competing_job()).await?;
    let cluster = apache_cluster(case, "pool");
    case.never([cluster.pod()]).await?;
    case.submit(&cluster).await?;
    case.see(cluster.workload()).await?;
    case.expect([
        cluster.is("SchedulingFailure"),
        cluster.workload().none(),
        cluster.is("ResourceReleased"),
    ])
    .await?;
    let scaling = json!({"spec": {"clusterTolerations": {"instanceConfig": {"maxWorkers": 3}}}});
    case.edit(&cluster, scaling).await
}

async fn unknown_size(case: &Case<'_>) -> Result<()> {
    let dynamic = |name| {
        let job = apache_application(case, name).conf("spark.dynamicAllocation.enabled", "true");
        job.conf("spark.dynamicAllocation.maxExecutors", "3")
    };
    let by_file = apache_application(case, "by-file")
        .conf("spark.kubernetes.executor.podTemplateFile", "/templates/executor.yaml");
    for job in [dynamic("dynamic"), by_file] {
        case.never([job.workload(), job.pod()]).await?;
        case.expect([job.is("SchedulingFailure")]).await?;
        case.submit(&job).await?;
    }
    let reserves = json!({"spark.operator/kueue-reserve-max-executors": "true"});
    let reserving = case.run(dynamic("reserving").with("metadata.annotations", reserves)).await?;
    case.see(is_charged_for_executors(&reserving, 3)).await.map(drop)
}

async fn ends_without_waiting(case: &Case<'_>, job: Job) -> Result<()> {
    case.never([job.workload()]).await?;
    let job = case.run(job).await?;
    let gate = case.hold_one(&job, "executor").await?;
    case.exit(&job, 0).await?;
    gate.until_it_holds().await?;
    case.see(job.is("ResourceReleased")).await?;
    gate.open().await
}

async fn unlabelled(case: &Case<'_>) -> Result<()> {
    ends_without_waiting(case, apache_application(case, "free").with("metadata.labels", ())).await
}

async fn integration_off(case: &Case<'_>) -> Result<()> {
    let job = apache_application(case, "ignored");
    if let Some(operator) = &case.bench.operator {
        operator.set("operatorRbac.kueue.enabled", false).await?;
    }
    case.will_bypass_kueue(&job).await?;
    case.expect([job.event("KueueDisabled")]).await?;
    ends_without_waiting(case, job).await
}

/// Kueue's pod integration takes the driver for a pod of its own, and charges it a second time.
async fn default_queue(case: &Case<'_>) -> Result<()> {
    case.set_cpu_quota("8").await?;
    case.add_local_queue("default").await?;
    let job = apache_application(case, "caught");
    let caught = job.role("driver").labelled(QUEUE_LABEL, "default");
    let gates = json!([{"name": "kueue.x-k8s.io/admission"}]);
    case.expect([caught.with("spec.schedulingGates", gates)]).await?;
    let job = case.run(job).await?;
    let driver = case.see(job.role("driver")).await?;
    let of_driver = json!([{"kind": "Pod", "uid": driver["metadata"]["uid"]}]);
    case.see(job.is_admitted().with("metadata.ownerReferences", of_driver)).await.map(drop)
}
