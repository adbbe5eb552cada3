//! Bugs of Kueue's integration for Kubeflow's Spark Operator.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Kueue, Scenario,
    rules::{Case, QUEUE},
};
use queueproof_model::object::QUEUE_LABEL;
use serde_json::json;

use super::{bug, on};
use crate::{
    queues::{RACK, ZONE, add_flavor, add_queue},
    releases::*,
    spark_jobs::{application, for_both, kubeflow, resubmitted},
};

const APPLICATION: &str = "SparkApplication/team/etl";
const WORKLOAD: &str = "Workload/team/sparkapplication-etl-*";

pub(super) fn scenarios() -> [Vec<Scenario>; 7] {
    [
        on(&[BRIDGE], &[NEXT], |release| {
            let about = "The queue label can be taken off a running application (#13293)";
            spark_bug(("a3", about), release, label_removed).denies("spark-label-removal").expects(
                Expectation::of(QuotaHeld, WORKLOAD)
                    .with("state", "ended")
                    .with("pods", "none-running")
                    .with("obstacle", "label-removed"),
            )
        }),
        on(&[BRIDGE], &[NEXT], |release| {
            let about = "The driver's and the executors' selectors overwrite each other (#12647)";
            spark_bug(("a8", about), release, two_flavors)
                .expects(Expectation::of(ForeignSelector, APPLICATION))
        }),
        on(&[BRIDGE, NEXT], &[TARGET], |release| {
            let about = "Spark is charged less than its pods ask for (#15833)";
            spark_bug(("b1", about), release, sized_by_cores)
                .denies("spark-undercharge")
                .expects(undercharged("cpu", "0", "3"))
                .expects(undercharged("memory", "3Gi", "4224Mi"))
        }),
        on(&[BRIDGE, NEXT], &[TARGET], |release| {
            let about = "The retry after a failed spark-submit runs outside quota (#16364)";
            spark_bug(("b2", about), release, submitted_twice)
                .denies("spark-retry-outside-quota")
                .expects(
                    Expectation::of(PodBeforeAdmission, APPLICATION)
                        .with("circumstance", "failed-submission"),
                )
                .expects(
                    Expectation::of(FinishedEarly, WORKLOAD).with("state", "SUBMISSION_FAILED"),
                )
        }),
        on(&[BRIDGE, NEXT], &[TARGET], |release| {
            let about = "An application loses its top-level node selector on eviction (#15649)";
            spark_bug(("b5", about), release, readmitted).expects(
                Expectation::of(SelectorMissing, APPLICATION)
                    .with("label", "kubernetes.io/os=linux")
                    .with("source.code", "job"),
            )
        }),
        on(&[BRIDGE], &[], |release| {
            let about = "Turning the integration on restarts running applications (predicted)";
            bug(("d3", about), Kueue::new(release), Some(KUBEFLOW), turned_on)
                .denies("spark-restart-when-queued")
                .expects(
                    Expectation::of(PodTakenOver, "Pod/team/etl-driver").with("how", "stopped"),
                )
        }),
        on(&[BRIDGE, NEXT], &[], |release| {
            let about = "Executors that only sparkConf asks for are free (predicted)";
            spark_bug(("d4", about), release, counted_in_conf)
                .denies("spark-executors-uncounted")
                .expects(undercharged("cpu", "1", "6").with("omission", "executors"))
                .expects(undercharged("memory", "512Mi", "3Gi"))
        }),
    ]
}

fn undercharged(resource: &str, charged: &str, asked: &str) -> Expectation {
    let of_resource = Expectation::of(SparkUndercharged, WORKLOAD).with("resource", resource);
    of_resource.with("charged", charged).with("asked", asked)
}

fn spark_bug(
    title: (&str, &str),
    release: &str,
    story: impl AsyncFn(&Case) -> Result<()> + 'static,
) -> Scenario {
    bug(title, Kueue::new(release).queueing_spark(), Some(KUBEFLOW), story)
}

async fn label_removed(case: &Case<'_>) -> Result<()> {
    let job = case.lab().start_running(application(case, "etl")).await?;
    case.wait_for(&job.is("RUNNING")).await?;
    case.edit_if_allowed(&job, json!({"metadata": {"labels": {QUEUE_LABEL: null}}})).await?;
    case.lab().end(&job).await
}

async fn two_flavors(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    add_flavor(lab, "small", json!({"nodeLabels": {RACK: "rack-1"}})).await?;
    add_flavor(lab, "large", json!({"nodeLabels": {ZONE: "europe-1"}})).await?;
    add_queue(lab, "team", "two", &[("small", "1"), ("large", "4")]).await?;
    let job = application(case, "etl")
        .queue("two")
        .with("spec.nodeSelector", json!({"kubernetes.io/os": "linux"}));
    lab.start_running(job).await.map(drop)
}

async fn sized_by_cores(case: &Case<'_>) -> Result<()> {
    let job = for_both(kubeflow("team", "etl"), "memory", "1g").queue(QUEUE);
    case.lab().start_running(job).await.map(drop)
}

async fn submitted_twice(case: &Case<'_>) -> Result<()> {
    let job = resubmitted(case, "etl");
    let ban = case.forbid("CREATE", "pods").await?;
    case.submit(&job).await?;
    case.wait_for(&job.is("SUBMISSION_FAILED")).await?;
    ban.lift().await?;
    case.wait_for(&job.runs_all_pods()).await?;
    case.lab().end(&job).await
}

async fn readmitted(case: &Case<'_>) -> Result<()> {
    let job =
        application(case, "etl").with("spec.nodeSelector", json!({"kubernetes.io/os": "linux"}));
    let job = case.lab().start_running(job).await?;
    case.deactivate(&job).await?;
    case.wait_for(&job.pod().none()).await?;
    case.wait_for(&job.workload().with("status.admission", ())).await?;
    case.set_active(&job, true).await?;
    case.wait_for(&job.runs_all_pods()).await.map(drop)
}

async fn turned_on(case: &Case<'_>) -> Result<()> {
    let job = case.lab().start_running(application(case, "etl")).await?;
    case.wait_for(&job.is("RUNNING")).await?;
    Kueue::new(BRIDGE).queueing_spark().install(case.lab()).await?;
    case.wait_for(&job.is_admitted()).await.map(drop)
}

async fn counted_in_conf(case: &Case<'_>) -> Result<()> {
    let job = application(case, "etl")
        .with("spec.executor.instances", ())
        .conf("spark.executor.instances", "5");
    case.lab().start_running(job).await.map(drop)
}
