//! Stops the manager, scales it up, and tells whether it serves.

use anyhow::{Result, bail, ensure};
use queueproof_api::{Kind, manager};
use queueproof_model::{object::Object, yaml};
use serde_json::{Value, json};

use super::crds;
use crate::{
    cluster::{Halt, Write},
    run::Run,
};

const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

/// Where the managers elect their leader, if they do.
pub(crate) struct Election(Option<String>);

impl Election {
    pub(crate) fn of(run: &Run<'_>, config: &str) -> Self {
        let config: Value = yaml::parse(config).unwrap_or_default();
        let namespace =
            config.at("leaderElection.resourceNamespace").as_str().filter(|it| !it.is_empty());
        let is_held = config.at("leaderElection.leaderElect") != false;
        Self(is_held.then(|| namespace.unwrap_or(run.namespace()).into()))
    }

    /// Fails unless one of these pods leads, where one must.
    pub(crate) async fn lease(&self, run: &Run<'_>, pods: &[Value]) -> Result<Option<Value>> {
        let Some(namespace) = &self.0 else { return Ok(None) };
        manager::lease_of(&run.cluster.api, namespace, pods).await.map(Some)
    }
}

pub(crate) async fn scale(run: &Run<'_>, replicas: u64) -> Result<()> {
    let deployment = run.cluster.get(&run.deployment_name()).await?;
    if *deployment.at("spec.replicas") == replicas {
        return Ok(());
    }
    let patch = json!({"spec": {"replicas": replicas}});
    run.cluster.write(Write::PatchAt("scale", &patch), &deployment).await
}

pub(crate) async fn stop(run: &Run<'_>) -> Result<()> {
    scale(run, 0).await?;
    let has_stopped = async || {
        let deployment = run.cluster.get(&run.deployment_name()).await?;
        let is_started = *deployment.at("spec.replicas") != 0;
        ensure!(!is_started, Halt::Hopeless("something has scaled it up again".into()));
        match manager::pods_of(&run.cluster.api, &deployment).await?.first() {
            Some(pod) => bail!("pod {} is still there", pod.name()),
            None => Ok(()),
        }
    };
    run.cluster.until("the manager to stop", has_stopped).await
}

/// Says why not, unless only this stop's manager runs, and is ready. Returns its pods.
pub(crate) async fn runs(run: &Run<'_>, stop: usize) -> Result<Vec<Value>> {
    let (api, own) = (&run.cluster.api, &run.plan.installation);
    let deployment = api.get(&Kind::deployment(), &own.namespace, &own.deployment).await?;
    let is_wanted = |pod: &Value| run.plan.runs(stop, manager::image_of(pod));
    for pod in manager::pods_of(api, &deployment).await?.iter().filter(|it| is_wanted(it)) {
        let crashes = |it: &Value| {
            it["restartCount"].as_u64() >= Some(RESTARTS_OF_A_CRASH_LOOP)
                && it.text("state.waiting.reason") == "CrashLoopBackOff"
        };
        let advice =
            format!("kubectl logs --previous --namespace {} {}", pod.namespace(), pod.name());
        if pod.list("status.containerStatuses").iter().any(crashes) && !pod.is_terminating() {
            // The way back deletes the pod, and its log with it.
            let log = api.last_log(pod.namespace(), pod.name()).await.unwrap_or(advice);
            let last = queueproof_host::process::last_lines(&log);
            bail!(Halt::Hopeless(format!(
                "the manager keeps crashing: {}",
                last.lines().last().unwrap_or_default()
            )));
        }
    }
    manager::rolled_out(api, &deployment, is_wanted).await
}

/// Says why not, unless this stop's manager runs, leads and answers its webhooks.
pub(crate) async fn serves(run: &Run<'_>, stop: usize, election: &Election) -> Result<()> {
    election.lease(run, &runs(run, stop).await?).await?;
    manager::answers(&run.cluster.api, run.plan.stops[stop].api.stored_version("ResourceFlavor"))
        .await
}

/// An old manager that somebody has started beside new CRDs answers, but cannot read its objects.
pub(crate) async fn is_serving(run: &Run<'_>, stop: usize, election: &Election) -> bool {
    serves(run, stop, election).await.is_ok()
        && crds::suit(run.cluster, &run.plan.stops[stop].api).await.unwrap_or(false)
}

pub(crate) async fn until_serving(run: &Run<'_>, stop: usize, election: &Election) -> Result<()> {
    let what = format!("Kueue {} to serve", run.name(stop));
    run.cluster.until(&what, async || serves(run, stop, election).await).await
}
