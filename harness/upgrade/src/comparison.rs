//! Compares the cluster with what it was, by the checks of `diff`.

use anyhow::{Result, bail};
use queueproof_judge::{Check, Policy, Report, Severity, comparison::compare};
use queueproof_live::Live;
use queueproof_model::{intended::Intended, packed};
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

/// Each violation, as its check and in words.
pub(crate) fn violations(report: &Report) -> impl Iterator<Item = (Check, String)> {
    let found = report.findings.iter().filter(|it| it.severity == Severity::Violation);
    found.map(|it| (it.check, format!("{} {}", it.object, it.message)))
}

pub(crate) async fn with(run: &Run<'_>, before: &[Value], intended: &[Intended]) -> Result<Report> {
    let (before, mut last) = (packed::in_order(before), None);
    let is_settled = async || {
        let after = packed::in_order(&snapshot(run).await?);
        let report = compare(&before, &after, intended.to_vec(), &Policy::default());
        let passing = violations(&report).find(|(check, _)| PASSING.contains(check));
        last = Some(report);
        passing.map_or(Ok(()), |(_, words)| bail!("{words}"))
    };
    let outcome = run.cluster.persist(LEAST_WAIT, is_settled).await;
    last.ok_or_else(|| outcome.err().unwrap_or_else(|| anyhow::anyhow!("nothing was compared")))
}
