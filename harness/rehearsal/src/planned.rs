//! Carries out the plan that `plan` would write. The engine is queueproof's own, and so needs no sandbox.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use queueproof_host::{private, process};
use queueproof_lab::{Lab, upgrade::Upgrade};
use queueproof_plan::Plan;
use queueproof_upgrade::Goal;

use super::script::{HELM_DEADLINE, keep_tagging, remark_on_own_helm};

/// The inner error is the upgrade's own failure. The outer one is not its fault.
pub(super) async fn run(
    lab: &Lab,
    plan: &Plan,
    is_back: bool,
    timeout: Duration,
) -> Result<Result<()>> {
    let logs = lab.releases.helm.log.parent().context("the log has no folder")?;
    let mut upgrade = Upgrade::of(lab, plan.saved()?).await?;
    upgrade.log = Some(logs.join("script.log"));
    let own_helm = own_helm(lab).await.filter(|_| plan.installation.helm_release.is_some());
    upgrade.helm = own_helm.as_ref().map(|it| it.0.clone());
    let (goal, what) = if is_back {
        (Goal::RollBack(0), "the plan's way back")
    } else {
        let folder = logs.with_file_name("plan");
        private::create_folder(&folder)?;
        plan.write(&folder)?;
        if let Some((_, version)) = own_helm {
            remark_on_own_helm(lab, &version).await?;
        }
        (Goal::Upgrade(upgrade.plan.hops.len()), "the plan's script")
    };
    lab.step(&format!("run {what}")).await?;
    let failure = tokio::select! {
        ended = tokio::time::timeout(timeout, upgrade.run(lab, goal)) => match ended {
            Ok(Ok(())) => return Ok(Ok(())),
            Ok(Err(error)) => format!("failed: {error:#}"),
            Err(_) => format!("did not end in {} s, and was killed", timeout.as_secs()),
        },
        failure = keep_tagging(lab) => return failure.map(Ok),
    };
    Ok(Err(anyhow!("{what} {failure}. Its output is in logs/script.log")))
}

/// The Helm on the user's `PATH` with its version, since Helm 3 and 4 apply in different ways.
async fn own_helm(lab: &Lab) -> Option<(PathBuf, String)> {
    let program = which::which("helm").ok()?;
    let mut question = lab.releases.helm.command(&lab.releases.helm.access, Some(&program));
    question.args(["version", "--template", "{{.Version}}"]);
    Some((program, process::output(&mut question, HELM_DEADLINE).await.ok()?.trim().into()))
}
