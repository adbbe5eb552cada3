//! The order in which Kueue ranks new jobs of each of the user's priority classes, and of none.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_host::wait;
use queueproof_lab::{Job, Lab};
use queueproof_model::{history::Intent, object::Object, work::priority};

use super::force_delete;
use crate::{probe_kind::Manager, refusal::or_refusal};

/// No LocalQueue has this name, so the jobs get a Workload and never run.
const NOWHERE: &str = "queueproof-nowhere";

/// Such as `WorkloadPriorityClass/rush > no class`. There is none without a class, or a probe that
/// gets a Workload.
pub(super) async fn order(
    lab: &Lab,
    manager: &Manager,
    namespace: Option<&str>,
    round: &str,
) -> Result<Option<String>> {
    let mut classes = lab.api.list_stored("WorkloadPriorityClass").await?;
    classes.extend(lab.api.list(&Kind::new("scheduling.k8s.io/v1", "PriorityClass"), "").await?);
    classes.retain(|it| it.kind() != "PriorityClass" || !it.name().starts_with("system-"));
    let can_rank = !classes.is_empty() && manager.probe_kind().is_some();
    let Some(namespace) = namespace.filter(|_| can_rank) else { return Ok(None) };
    let mut ranks = BTreeMap::<_, Vec<String>>::new();
    for (number, class) in [None].into_iter().chain(classes.iter().map(Some)).enumerate() {
        let job = Job::new(namespace, &format!("probe-rank-{round}-{number}"), NOWHERE, "10m");

        let job = manager.as_probe(match class {
            Some(class) if class.kind() == "PriorityClass" => job.pod_priority(class.name()),
            Some(class) => job.workload_priority(class.name()),
            None => job,
        });
        lab.session.intend(Intent::Tries(job.0.id())).await?;
        let Ok(job) = or_refusal(lab.submit(job).await)? else { return Ok(None) };
        let find = async || lab.jobs.workload_of(&job).await;
        let workload = wait::until("a probe's Workload", lab.session.bound, find).await;
        force_delete(lab, &job).await?;
        let Ok(workload) = workload else { return Ok(None) };
        let name = class.map_or("no class".into(), |it| it.id().to_string());
        ranks.entry(Reverse(priority(&workload))).or_default().push(name);
    }
    Ok(Some(Vec::from_iter(ranks.into_values().map(|it| it.join(" = "))).join(" > ")))
}
