//! Runs a user's script in place of the phases.

use std::{env, fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use queueproof_judge::{history::Intent, object::Object};
use tokio::time::{interval, timeout};

use super::{
    Rehearsal,
    environment::{CHARTS, as_exports, environment},
};
use crate::{Lab, cluster::Request, manager, phases::values::DISK, process, wait};

const TAGGING: Duration = Duration::from_secs(2);

/// Ends all that a script has started, however the script itself ends.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

pub(super) async fn run(
    lab: &Lab,
    wanted: &Rehearsal,
    script: &Path,
    kubectl: &Path,
) -> Result<()> {
    let (script, bundled) =
        (std::path::absolute(script)?, wanted.platform.as_ref().map(|_| &*wanted.from));
    let mut variables = environment(lab, kubectl, bundled).await?;
    let charts =
        variables.iter().find(|it| it.0 == CHARTS).context("there are no charts")?.1.clone();
    for (end, release) in [("FROM", Some(&wanted.from)), ("TO", wanted.to.as_ref())] {
        variables.extend(
            release.map(|it| (format!("QUEUEPROOF_{end}_CHART"), charts.join(it).join("kueue"))),
        );
    }
    fs::write(lab.helm.log.with_file_name("environment.sh"), as_exports(&variables))?;
    let queues = lab.api.list_kinds(["ClusterQueue", "Cohort"]).await?;
    let mut covered = queues
        .iter()
        .flat_map(|it| it.list("spec.resourceGroups"))
        .flat_map(|it| it.list("coveredResources"));
    if !covered.any(|it| it == DISK) {
        // The runbook does this, and it bypasses no budget.
        lab.intend(Intent::Excludes(DISK.into())).await?;
    }
    lab.step("run the script").await?;

    let content = fs::read(&script)?;
    let is_executable = script.metadata()?.permissions().mode() & 0o100 != 0
        && (content.starts_with(b"#!") || content.starts_with(b"\x7fELF"));
    let mut command =
        process::tethered(if is_executable { script.as_os_str() } else { "bash".as_ref() });
    command.args((!is_executable).then_some(&script)).process_group(0);
    // Any of these would lead it to another cluster.
    let leads_away = |name: &str| name.starts_with("HELM_") || name.starts_with("KUBERNETES_");
    for (name, _) in env::vars_os().filter(|it| leads_away(&it.0.to_string_lossy())) {
        command.env_remove(name);
    }
    let log = lab.helm.log.with_file_name("script.log");
    process::log_to(command.envs(variables), &log)?;
    let mut child = command.spawn().with_context(|| format!("cannot run {}", script.display()))?;
    let _group = Group(Pid::from_raw(child.id().context("the script has no id")?.try_into()?));
    let status = tokio::select! {
        status = wait::with_progress("the script", timeout(wanted.timeout, child.wait())) => status,
        failure = keep_tagging(lab) => return failure,
    };
    let failure = match status {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(status) => format!("ended with {}", status?),
        Err(_) => format!("did not end in {} s, and was killed", wanted.timeout.as_secs()),
    };
    // Its output is not masked, and so stays out of the reports.
    bail!("the script {failure}; its output is in logs/script.log")
}

async fn keep_tagging(lab: &Lab) -> Result<()> {
    if !matches!(lab.cluster, crate::cluster::Cluster::Kind(_)) {
        return std::future::pending().await;
    }
    let mut ticks = interval(TAGGING);
    loop {
        ticks.tick().await;
        lab.cluster.ask(Request::TagImages).await?;
    }
}

/// Gives a rollout that the script has not waited for the time to end. Returns the release that then
/// leads, if any.
pub(super) async fn leading_release(lab: &Lab) -> Result<Option<String>> {
    let release_of = |pod: &serde_json::Value| {
        lab.builds.iter().map(|it| &it.subject).find(|it| it.runs_in(pod))
    };
    let mut leading = None;
    let _ = wait::until("one release's manager to lead", lab.bound * 2, async || {
        if matches!(lab.cluster, crate::cluster::Cluster::Kind(_)) {
            lab.cluster.ask(Request::TagImages).await?;
        }
        lab.give_up_on_crash_loop("").await?;
        let leader = manager::leader(&lab.api).await?;
        leading = leader.as_ref().and_then(release_of).map(|it| it.wanted.clone());
        let pods = manager::pods(&lab.api, "").await?;
        ensure!(
            pods.iter().all(|it| release_of(it).is_some()),
            wait::Hopeless("an image is unknown".into())
        );
        let leader = leader.context("none leads")?;
        let is_peer =
            |it: &serde_json::Value| it.controller() == leader.controller() && it.is("Ready");
        ensure!(pods.iter().all(is_peer), "a rollout goes on");
        let deployments = lab.api.list(&crate::api::Kind::deployment(), leader.namespace()).await?;
        let is_seen = |it: &serde_json::Value| {
            it.at("status.observedGeneration") == it.at("metadata.generation")
        };
        ensure!(deployments.iter().all(is_seen), "a rollout is yet to begin");
        Ok(())
    })
    .await;
    // Its pod would only be simulated, and nothing that followed would be about Kueue.
    if let Some(pod) = manager::pods(&lab.api, "").await?.iter().find(|it| release_of(it).is_none())
    {
        bail!(
            "the script runs the image {}, which is no release in the store",
            manager::image_of(pod)
        );
    }
    Ok(leading)
}
