//! Compares the cluster with what it was, by the checks of `diff`.

use anyhow::{Result, ensure};
use queueproof_judge::{Check, Policy, Report, Severity, comparison::compare};
use queueproof_live::Live;
use queueproof_model::{intended::Intended, packed::Packed};
use serde_json::Value;

use crate::{cluster::LEAST_WAIT, run::Run};

/// What a new manager mends by itself within moments.
const PASSING: [Check; 3] =
    [Check::QueuesStayActive, Check::ManagerLeads, Check::WebhooksReachable];

pub(crate) async fn snapshot(run: &Run<'_>) -> Result<Vec<Value>> {
    let read = async || {
        Live::of(run.cluster.api.clone(), run.options.access.clone()).await?.objects().await
    };
    run.cluster.retry("take a snapshot", read).await
}

pub(crate) fn violations(report: &Report) -> impl Iterator<Item = &queueproof_judge::Finding> {
    report.findings.iter().filter(|it| it.severity == Severity::Violation)
}

pub(crate) async fn with(run: &Run<'_>, before: &[Value], intended: &[Intended]) -> Result<Report> {
    let pack = |objects: &[Value]| Vec::from_iter(objects.iter().map(Packed::from));
    let (before, mut last) = (pack(before), None);
    let is_settled = async || {
        let report =
            compare(&before, &pack(&snapshot(run).await?), intended.to_vec(), &Policy::default());
        let passing = violations(&report).find(|it| PASSING.contains(&it.check));
        let passing = passing.map(|it| format!("{} {}", it.object, it.message));
        last = Some(report);
        ensure!(passing.is_none(), "{}", passing.unwrap_or_default());
        Ok(())
    };
    let outcome = run.cluster.persist(LEAST_WAIT, is_settled).await;
    last.ok_or_else(|| outcome.err().unwrap_or_else(|| anyhow::anyhow!("nothing was compared")))
}
