//! Is quota freed after the pods, or before? The cases of batch Jobs, for every other kind. Each
//! case runs for all kinds side by side, each in a namespace and a queue of its own.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Scenario,
    rules::{Case, QUEUE, RuleLab},
};
use queueproof_model::jobs::{
    BATCH_JOB, CRON_JOB, DEPLOYMENT, Hold, JOB_SET, JobKind, PYTORCH_JOB, RAY_JOB,
};
use serde_json::json;

use super::{install_operators, job_of, queueing_all, runnable, with_operators};
use crate::{
    ordering::{self, DEACTIVATED, DELETED, FAILED, KEPT, PREEMPTED},
    releases::*,
};

/// More would make the controllers of a small machine miss their bounds.
const KINDS_AT_ONCE: usize = 5;

pub(crate) fn scenarios() -> [Scenario; 3] {
    [BUNDLED, BRIDGE, TARGET].map(scenario)
}

fn scenario(release: &'static str) -> Scenario {
    let about = "The same for Pods, Deployments, StatefulSets, CronJobs, JobSets, Ray and Kubeflow's training jobs";
    with_operators(&format!("release-kinds-{release}"), about, &[release], async move |lab| {
        install_operators(lab).await?;
        let bench = &RuleLab::new(lab, &queueing_all(release), None, ReleaseRules).await?;
        let all = |_: &JobKind| true;
        for_each(bench, ("R1", PREEMPTED), all, preempted).await?;
        for_each(bench, ("R2", DEACTIVATED), all, ordering::deactivated).await?;
        for_each(bench, ("R3", DELETED), all, ordering::deleted).await?;
        // A pod that is deleted is stopped, whatever finalizers it has.
        let outlives_deletion = |it: &JobKind| it.hold != Hold::Gate;
        for_each(bench, ("R4", KEPT), outlives_deletion, ordering::kept).await?;
        // The other kinds replace a pod that fails, or have only the one.
        let fails = |it: &JobKind| [&CRON_JOB, &JOB_SET, &RAY_JOB].contains(&it) || trains(it);
        for_each(bench, ("R5", FAILED), fails, failed).await?;
        let rule = ("R5", "one pod fails, and by default the others are left running");
        for_each(bench, rule, trains, failed_and_left).await
    })
    .requires(&[ReleasedAfterPods, ReleaseRules])
}

fn trains(kind: &JobKind) -> bool {
    kind.group == PYTORCH_JOB.group
}

async fn for_each(
    bench: &RuleLab<'_>,
    (rule, about): (&str, &str),
    applies: impl Fn(&JobKind) -> bool,
    story: impl AsyncFn(&Case, Job) -> Result<()>,
) -> Result<()> {
    let of_kind = async |shared: &Case, kind: &JobKind| {
        let name = format!("{}-{}", shared.namespace, kind.title.to_lowercase());
        let case = bench.new_case(&name).await?;
        if *kind == DEPLOYMENT {
            // Or its next pod may get the quota, before Kueue has looked at the rival again.
            let strict = json!({"spec": {"queueingStrategy": "StrictFIFO"}});
            bench.lab.edit(&format!("ClusterQueue/{name}"), strict).await?;
        }
        story(&case, job_of(kind, &name, "job", QUEUE)).await
    };
    let kinds = runnable().filter(|it| **it != BATCH_JOB && applies(it));
    let all = async |case: &Case| {
        stream::iter(kinds)
            .map(Ok)
            .try_for_each_concurrent(KINDS_AT_ONCE, |it| of_kind(case, it))
            .await
    };
    bench.case(rule, about, all).await
}

async fn preempted(case: &Case<'_>, job: Job) -> Result<()> {
    ordering::preempted(case, job.clone()).await?;
    // It would wait through all the other cases, and slow them down.
    case.delete(&job).await
}

async fn failed(case: &Case<'_>, job: Job) -> Result<()> {
    let job = match JobKind::of(&job.0).is_some_and(trains) {
        true => job.with("spec.runPolicy.cleanPodPolicy", "Running"),
        false => job,
    };
    ordering::failed(case, job).await
}

/// The case ends only once the judge has waited its bound for someone to stop those pods.
async fn failed_and_left(case: &Case<'_>, job: Job) -> Result<()> {
    let (gate, rival) = ordering::start(case, &job).await?;
    gate.open().await?;
    case.shows("training-pods-left-running").await?;
    case.exit(&job, 1).await?;
    case.see(job.workload().marked("Finished", "Failed")).await?;
    case.see_running(&rival).await
}
