//! Every kind of job that can run, each under its real controller. Spark's have suites of their own.

pub(crate) mod ordering;
pub(crate) mod upgrade;

use anyhow::Result;
use futures::future::try_join_all;
use queueproof_lab::{Job, Kueue, Lab, Needs, Operator, Scenario};
use queueproof_model::jobs::{DEPLOYMENT, JOB_KINDS, JobKind, POD};

use crate::releases::OPERATORS;

/// A scenario on these releases of Kueue and on the operators.
fn with_operators(
    name: &str,
    about: &str,
    releases: &[&str],
    story: impl AsyncFn(&Lab) -> Result<()> + 'static,
) -> Scenario {
    Scenario::new(name, about, &[releases, &OPERATORS].concat(), story)
        .needs(Needs::RealSubjects)
        .needs_own_cluster()
        .remark("No pod runs Ray, so a RayJob starts, is suspended and fails, but never succeeds.")
}

fn runnable() -> impl Iterator<Item = &'static JobKind> {
    JOB_KINDS.into_iter().filter(|it| Job::new("", "", "", "1").as_kind(it).is_some())
}

/// A job of 3 CPU that has one Workload.
fn job_of(kind: &JobKind, namespace: &str, name: &str, queue: &str) -> Job {
    let work = match [&POD, &DEPLOYMENT].contains(&kind) {
        true => Job::new(namespace, name, queue, "3"),
        false => Job::new(namespace, name, queue, "1").pods(3),
    };
    // A pod must outlast its hold, also on a slow machine.
    let work = work.with("spec.template.spec.terminationGracePeriodSeconds", 300);
    work.as_kind(kind).expect("the kind is one that can run")
}

/// No chart has all the frameworks on.
fn queueing_all(release: &str) -> Kueue {
    let mut frameworks = Vec::from_iter(runnable().filter_map(|it| it.integration));
    frameworks.dedup();
    Kueue::new(release).setting("integrations.frameworks", frameworks)
}

/// Comes before Kueue, which looks for the CRDs when it starts.
async fn install_operators(lab: &Lab) -> Result<()> {
    let operators = try_join_all(OPERATORS.map(|it| Operator::install(lab, it))).await?;
    try_join_all(operators.iter().map(Operator::until_serving)).await?;
    lab.session.until_collectable(&Vec::from_iter(operators.iter().flat_map(Operator::kinds))).await
}
