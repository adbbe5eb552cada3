//! Is this the cluster that the plan was made for, and is it still as it was then?

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::Kind;
use queueproof_model::{
    cause::some_of,
    difference::differences,
    installation::manager_of,
    jobs::{self, KUBEFLOW_APPLICATION},
    object::{Object, QUEUE_LABEL, pick},
    yaml,
};
use queueproof_plan::{REHEARSAL_OF, SETTINGS, flag_list};
use serde_json::Value;

use crate::run::{Manager, Run};

/// A cluster that does not answer at all is more likely misnamed than busy.
const FIRST_ANSWER: Duration = Duration::from_secs(10);
const AGAIN: &str = "Make a plan from a new snapshot";

/// `watched` is the cluster that `watch` records, if that has started the run.
pub(crate) async fn is_the_plans_cluster(run: &Run<'_>, watched: Option<&str>) -> Result<()> {
    let namespace = async |name| run.cluster.find(&Kind::core("Namespace").named("", name)).await;
    let reach = async || run.cluster.api.find(&Kind::core("Namespace"), "", "default").await;
    let default =
        run.cluster.persist(FIRST_ANSWER, reach).await.context("cannot reach the cluster")?;
    let default = default.context("this is no Kubernetes cluster")?;
    ensure!(
        watched.is_none_or(|it| it == default.uid()),
        "`watch` records another cluster than this. Give it the same --context"
    );
    let Some(wanted) = &run.plan.installation.cluster else { return Ok(()) };
    let home = namespace(run.namespace()).await?.unwrap_or_default();
    ensure!(
        default.uid() == wanted || home.annotation(REHEARSAL_OF) == Some(wanted),
        "this is not the cluster that the plan was made for"
    );
    Ok(())
}

/// While the manager serves, so that the queues can be read.
pub(crate) async fn may_go_forward(run: &Run<'_>, is_last_hop_ahead: bool) -> Result<()> {
    if let Some(block) = run.plan.blocks.first() {
        bail!("{block} Then make a new plan");
    }
    if let Some(other) = manager_of(&run.manager().await?.deployment) {
        bail!("the manager is managed by {other}, which would undo the upgrade");
    }
    if let Some(lost) = run.plan.lost_settings.iter().find(|it| !run.options.accepted.contains(it))
    {
        bail!(
            "the setting {lost} cannot be kept, as plan.md says. If you can do without it, give --accept {lost}"
        );
    }
    if run.state.borrow().releases.is_none() {
        let queues = run.cluster.list("ClusterQueue").await?;
        let names = std::collections::BTreeSet::from_iter(queues.iter().map(Object::name));
        let missing =
            some_of(run.plan.cluster_queues.iter().filter(|it| !names.contains(it.as_str())));
        ensure!(
            missing.is_empty(),
            "there is no ClusterQueue {missing}, so this is not the cluster that the plan was made for"
        );
    }
    if run.plan.restarts_spark && is_last_hop_ahead {
        no_spark_runs(run).await?;
    }
    Ok(())
}

async fn no_spark_runs(run: &Run<'_>) -> Result<()> {
    let crd = format!("{}.{}", KUBEFLOW_APPLICATION.plural, KUBEFLOW_APPLICATION.group);
    let crd = run.cluster.find(&Kind::crd().named("", &crd)).await?;
    ensure!(
        crd.is_some(),
        "the plan queues Spark applications, and this cluster has no CRD of them"
    );
    let labelled =
        run.cluster.select(&Kind::of_jobs(&KUBEFLOW_APPLICATION), "", QUEUE_LABEL).await?;
    let runs = |it: &&Value| !["COMPLETED", "FAILED", "SUSPENDED"].contains(&jobs::state(it));
    let running = some_of(labelled.iter().filter(runs).map(Object::id));
    ensure!(
        running.is_empty() || run.options.restarts_spark,
        "these Spark applications would restart. Let them end, or set KUEUE_RESTART_SPARK=yes: {running}"
    );
    Ok(())
}

pub(crate) fn has_the_plans_gates(run: &Run<'_>, manager: &Manager, stop: usize) -> Result<()> {
    let [own, planned] = [&manager.flags(), &run.plan.stops[stop].gate_flags].map(flag_list);
    ensure!(
        own == planned,
        "the manager's gates are {own:?}, and the plan was made for {planned:?}. {AGAIN}"
    );
    Ok(())
}

/// The manager's admission settings are those that the plan has for this stop.
pub(crate) fn has_the_plans_settings(run: &Run<'_>, manager: &Manager, stop: usize) -> Result<()> {
    let mut planned = run.plan.document(SETTINGS).clone();
    for later in &run.plan.stops[1..=stop] {
        json_patch::merge(&mut planned, run.plan.document(&later.file("config")));
    }
    let paths = Vec::from_iter(run.plan.guarded.iter().map(String::as_str));
    let own: Value = yaml::parse(manager.config()).context("the manager's configuration")?;
    let changed = differences(&pick(&planned, &paths), &pick(&own, &paths));
    let paths = some_of(changed.iter().map(|it| &it.path));
    ensure!(
        changed.is_empty(),
        "the manager's settings are not those of the plan, in {paths}. {AGAIN}"
    );
    Ok(())
}
