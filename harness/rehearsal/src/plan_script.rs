//! Runs the script that `plan` writes. It is queueproof's own, and so needs no sandbox.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use queueproof_host::{private, process};
use queueproof_lab::{Lab, published};
use queueproof_model::history::Event;
use queueproof_plan::{Plan, SCRIPT};

use super::{commits, environment::tools_and_kubeconfig, script::keep_tagging};

const HELM_DEADLINE: Duration = Duration::from_secs(60);

/// The inner error is the script's own failure. The outer one is not its fault.
pub(super) async fn run(
    lab: &Lab,
    plan: &Plan,
    kubectl: &Path,
    timeout: Duration,
) -> Result<Result<()>> {
    let logs = lab.releases.helm.log.parent().context("the log has no folder")?;
    let (folder, log) = (logs.with_file_name("plan"), logs.join("script.log"));
    private::create_folder(&folder)?;
    plan.write(&folder)?;
    let home = lab.session.scratch_folder()?.canonicalize()?;
    let mut variables =
        tools_and_kubeconfig(lab, kubectl, &home, plan.installation.context.as_deref())?;
    published::publish(lab, &home.join("files")).await?;
    variables.extend([
        ("KUEUE_FILES".into(), home.join("files")),
        ("KUEUE_BACKUP".into(), home.clone()),
    ]);
    variables.extend(commits::open(lab, &home).await?);
    if plan.installation.helm_release.is_some() {
        prefer_own_helm(lab, &home).await?;
    }
    lab.step("run the plan's script").await?;

    let mut command = process::child_command("bash");
    command
        .arg(folder.join(SCRIPT))
        .envs(variables)
        .envs(process::LAZY_GO_COLLECTOR)
        .env("TMPDIR", &home);
    command.env("KUEUE_WAIT", (lab.session.bound * 8).as_secs().max(120).to_string());
    // The user's own could lead Helm to another cluster.
    for (name, _) in std::env::vars().filter(|it| it.0.starts_with("HELM_KUBE")) {
        command.env_remove(name);
    }
    process::log_to(&mut command, &log)?;
    let mut child = command.spawn().context("cannot start bash")?;
    let failure = tokio::select! {
        ended = tokio::time::timeout(timeout, child.wait()) => match ended {
            Ok(status) if status.as_ref().is_ok_and(|it| it.success()) => return Ok(Ok(())),
            Ok(status) => format!("ended with {}", status?),
            Err(_) => format!("did not end in {} s, and was killed", timeout.as_secs()),
        },
        failure = commits::serve(lab, &home) => return failure.map(Ok),
        failure = keep_tagging(lab) => return failure.map(Ok),
    };
    let output = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    let last = lab.session.masker.text(output.lines().last().unwrap_or_default());
    Ok(Err(anyhow!("the plan's script {failure}; its output is in logs/script.log: {last}")))
}

/// Helm 3 and 4 apply and wait in different ways.
async fn prefer_own_helm(lab: &Lab, home: &Path) -> Result<()> {
    let mut question = process::child_command("helm");
    question.args(["version", "--template", "{{.Version}}"]);
    let Ok(version) = process::output(&mut question, HELM_DEADLINE).await else { return Ok(()) };
    fs::remove_file(home.join("bin/helm"))?;
    let remark = format!("The script's Helm is the one on your PATH, {}.", version.trim());
    lab.session.recorder.append(Event::Remark(remark)).await
}
