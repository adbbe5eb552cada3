//! The platform's rules for saved jobs, and what Kueue does without each.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Check::*, Expectation};
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE},
};
use serde_json::json;

use super::changeover::runs_unqueued;
use crate::{
    cases::Cases,
    hops::OWN_PLATFORM,
    releases::*,
    saved_jobs::{DYNAMIC_ALLOCATION, Executors, Rule, SavedJob},
    spark_jobs::is_charged_for_executors,
};

pub(super) fn scenario() -> Scenario {
    let about =
        "Saved jobs run under the platform's four rules, and go wrong without any one of them";
    let (stranded, unbounded) =
        ("*/a9-*/*four-parts-1*", "Workload/a8-*/sparkapplication-unbounded-1-*");
    Cases::new(Kueue::new(TARGET).queueing_spark(), Some(KUBEFLOW), AdmissionRules)
        .case("A8", "dynamic allocation becomes its minimum, and at least one", all_rules)
        .case("A8", "without the default queue, a job runs outside quota", no_default_queue)
        .case("A8", "without static executors, a job is refused", no_static_executors)
        .case(
            "A8",
            "without the refusal, a job's own property adds uncharged executors",
            own_property,
        )
        .case("A9", "without a three-part version, a job holds quota and never starts", four_parts)
        .scenario("spark-kubeflow-saved-jobs", about)
        .needs(Needs::RealSubjects)
        .requires(&[AdmissionRules, SparkArithmetic])
        .expects(Expectation::of(PodsUndercharged, unbounded).with("resource", "cpu"))
        .expects(Expectation::of(PodsUndercharged, unbounded).with("resource", "memory"))
        .expects(Expectation::of(StillSuspended, stranded))
        .expects(
            Expectation::of(QuotaHeld, stranded)
                .with("pods", "none-started")
                .with("obstacle", "spark-version"),
        )
        .remark(OWN_PLATFORM)
}

/// With no queue and a four-part version, as most are saved.
fn saved(case: &Case, name: &str, least: u32) -> SavedJob {
    SavedJob {
        project: case.namespace.clone(),
        name: name.into(),
        version: "4.1.3.0".into(),
        executors: Executors::Between(least, 4),
        queue: None,
        python: false,
        properties: Default::default(),
    }
}

fn without(rule: Rule, job: &SavedJob) -> Result<Job> {
    job.submitted("1", &rule.all_but(), QUEUE)
}

async fn all_rules(case: &Case<'_>) -> Result<()> {
    for (name, least, executors) in [("from-none", 0, 1), ("from-three", 3, 3)] {
        let job = case.run(saved(case, name, least).submitted("1", Rule::ALL, QUEUE)?).await?;
        case.see(is_charged_for_executors(&job, executors)).await?;
        case.never([job.role("executor").exactly(executors + 1)]).await?;
        case.see(job.role("executor").exactly(executors)).await?;
    }
    Ok(())
}

async fn no_default_queue(case: &Case<'_>) -> Result<()> {
    runs_unqueued(case, without(Rule::DefaultQueue, &saved(case, "free", 1))?).await
}

async fn no_static_executors(case: &Case<'_>) -> Result<()> {
    let job = without(Rule::StaticExecutors, &saved(case, "dynamic", 1))?;
    case.try_to_submit(&job, Some("*can use dynamicAllocation only when*")).await
}

async fn own_property(case: &Case<'_>) -> Result<()> {
    let properties = [(DYNAMIC_ALLOCATION, "true"), ("spark.dynamicAllocation.maxExecutors", "2")];
    let properties = properties.map(|(key, value)| (key.into(), value.into())).into();
    let job =
        without(Rule::NoDynamicProperty, &SavedJob { properties, ..saved(case, "unbounded", 1) })?;
    case.try_to_submit(&job, None).await?;
    case.see(job.role("executor").with("status.phase", "Running").exactly(2)).await.map(drop)
}

async fn four_parts(case: &Case<'_>) -> Result<()> {
    case.run(saved(case, "three-parts", 1).submitted("1", Rule::ALL, QUEUE)?).await?;
    let job = without(Rule::ThreePartVersion, &saved(case, "four-parts", 1))?;
    case.never([job.pod(), job.itself().with("spec.suspend", false)]).await?;
    case.try_to_submit(&job, None).await?;
    case.see(job.is_admitted()).await?;
    case.see(job.is("SUSPENDED")).await?;
    // Kueue's own patch leaves no trace when it is refused, so the same is asked again here.
    let template = json!({"spec": {"containers": [{"name": "spark-kubernetes-driver"}]}});
    let resume = json!({"spec": {"suspend": false, "driver": {"template": template}}});
    let refusal = "*pod template feature requires Spark version 3.0.0 or higher*";
    case.try_to_edit(&job, resume, Some(refusal)).await
}
