//! The rules of Kubeflow's Spark Operator under Kueue's integration: A1 to A16.

mod admission;
mod changeover;
mod mishaps;
mod pi;
mod platform;
mod submitters;

use anyhow::Result;
use queueproof_judge::Check::AdmissionRules;
use queueproof_lab::{Kueue, Lab, Scenario, rules::RuleLab};

use crate::releases::{KUBEFLOW, WITH_SPARK};

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let by_release =
        [admission::scenario, mishaps::scenario].into_iter().flat_map(|it| WITH_SPARK.map(it));
    let others = [
        changeover::unqueued(),
        changeover::turned_on(),
        changeover::recharged(),
        platform::scenario(),
        submitters::scenario(),
        pi::scenario(),
    ];
    by_release.chain(others)
}

/// Installs the operator, and a Kueue that queues its applications.
async fn queueing_spark<'a>(lab: &'a Lab, release: &str) -> Result<RuleLab<'a>> {
    RuleLab::new(lab, &Kueue::new(release).queueing_spark(), Some(KUBEFLOW), AdmissionRules).await
}
