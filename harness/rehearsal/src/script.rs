//! Runs a user's script in place of the plan's.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use queueproof_cluster::{
    Provider,
    script_sandbox::{self, ScriptSandbox},
};
use queueproof_host::private;
use queueproof_lab::{Lab, Settings, hopsworks::DISK};
use queueproof_model::{BadInput, history::Intent, object::Object};
use queueproof_plan::Plan;
use queueproof_store::{Store, Tools};
use tokio::time::interval;

use super::{
    addresses, commits,
    environment::{CHARTS, as_exports, in_context},
    request::Rehearsal,
};

const TAGGING: Duration = Duration::from_secs(2);
/// For Helm to print its version.
pub(super) const HELM_DEADLINE: Duration = Duration::from_secs(60);

/// Returns the tools that a script needs, if it can be contained.
pub(super) async fn prepare(script: &Path, store: &Store, settings: &Settings) -> Result<Tools> {
    ensure!(script.is_file(), BadInput(format!("the script {} is not a file", script.display())));
    ensure!(
        !matches!(settings.provider()?, Provider::Existing(_)),
        BadInput("a script runs only in a sandbox with a cluster of its own; use the embedded provider or kind".into())
    );
    let tools = store.tools(&["kubectl", "bwrap"], &settings.sources()).await?;
    let refusal = "the script is not run, as it cannot be given a sandbox";
    script_sandbox::check(tools.path("bwrap")?).await.context(refusal)?;
    Ok(tools)
}

/// The inner error is the script's own failure. The outer one is not its fault.
pub(super) async fn run(
    lab: &Lab,
    wanted: &Rehearsal,
    plan: &Plan,
    script: &Path,
    tools: &Tools,
) -> Result<Result<()>> {
    let (from, context) = (&plan.route.from.release.name, plan.installation.context.as_deref());
    let bundled = wanted.platform.as_ref().map(|_| from.as_str());
    let mut variables = in_context(lab, tools.path("kubectl")?, bundled, context).await?;
    let charts =
        variables.iter().find(|it| it.0 == CHARTS).context("there are no charts")?.1.clone();
    for (end, release) in [("FROM", Some(from)), ("TO", wanted.to.as_ref())] {
        let chart = release.map(|it| charts.join(it).join("kueue"));
        variables.extend(chart.map(|it| (format!("QUEUEPROOF_{end}_CHART"), it)));
    }
    let logs = lab.releases.helm.log.parent().context("the log has no folder")?;
    let files = charts.with_file_name("files");
    let served = addresses::served(lab, &files).await?;
    // Outside the sandbox, nothing answers upstream's addresses.
    let outside = [&variables[..], &[("KUEUE_FILES".into(), files)]].concat();
    private::write(&logs.join("environment.sh"), as_exports(&outside))?;
    let queues = lab.api.list_kinds(["ClusterQueue", "Cohort"]).await?;
    let groups = queues.iter().flat_map(|it| it.list("spec.resourceGroups"));
    if !groups.flat_map(|it| it.list("coveredResources")).any(|it| it == DISK) {
        // The runbook does this, and it bypasses no budget.
        lab.session.intend(Intent::Excludes(DISK.into())).await?;
    }
    lab.step("run the script").await?;

    let scratch = charts.parent().context("the charts have no folder")?;
    let kubeconfig = fs::read_to_string(scratch.join("kubeconfig"))?;
    variables.extend(commits::open(lab, scratch).await?);
    // So a script that unsets KUBECONFIG finds the rehearsal's cluster too.
    fs::create_dir_all(scratch.join("home/.kube"))?;
    private::write(&scratch.join("home/.kube/config"), &kubeconfig)?;
    let kubeconfig: serde_json::Value = serde_json::from_str(&kubeconfig)?;
    let server = kubeconfig["clusters"][0].text("cluster.server").trim_start_matches("https://");
    let server = server.parse().map_err(|_| anyhow!("the cluster's server is no host and port"))?;
    let hidden = [lab.session.cluster.folder()].into_iter().chain(logs.parent());
    let sandbox = ScriptSandbox {
        bubblewrap: tools.path("bwrap")?,
        scratch,
        hidden: hidden.map(Into::into).collect(),
        variables,
        allowed: wanted.allowed_hosts.iter().cloned().chain([server]).collect(),
        served,
    };
    prefer_own_helm(lab, &sandbox).await?;
    let log = logs.join("script.log");
    let ending = tokio::select! {
        ending = sandbox.run(script, &log, wanted.timeout) => ending?,
        failure = commits::serve(lab, scratch) => return failure.map(Ok),
        failure = keep_tagging(lab) => return failure.map(Ok),
    };
    // The script's output is not masked, and so stays out of the reports.
    let blockade = addresses::blockade(&ending, &sandbox.served);
    let failure = match ending.status {
        Some(status) if status.success() => {
            if let Some(blockade) = blockade {
                lab.session.remark(format!("The script went on, though {blockade}.")).await?;
            }
            return Ok(Ok(()));
        }
        Some(status) => format!("ended with {status}"),
        None => format!("did not end in {} s, and was killed", wanted.timeout.as_secs()),
    };
    if let Some(blockade) = blockade {
        bail!("the script {failure}, and {blockade}. Its output is in logs/script.log");
    }
    Ok(Err(anyhow!(
        "the script {failure}; its output is in logs/script.log. It can reach only the cluster, \
         the stored releases of Kueue, and what --allow-host opens"
    )))
}

/// Helm 3 and 4 apply and wait in different ways. So this takes the store's Helm off the script's
/// `PATH` if the user's own runs in the sandbox, which a snap, for one, does not.
async fn prefer_own_helm(lab: &Lab, sandbox: &ScriptSandbox<'_>) -> Result<()> {
    let [link, aside, question, answer] =
        ["bin/helm", "stored-helm", "helm-version.sh", "helm-version.log"]
            .map(|it| sandbox.scratch.join(it));
    fs::rename(&link, &aside)?;
    fs::write(&question, "helm version --template '{{.Version}}' 2>/dev/null")?;
    let ending = sandbox.run(&question, &answer, HELM_DEADLINE).await?;
    if ending.status.is_some_and(|it| it.success()) {
        return remark_on_own_helm(lab, fs::read_to_string(answer)?.trim()).await;
    }
    fs::rename(aside, link)?;
    let remark =
        "The script's Helm is queueproof's own Helm 3, as none on your PATH runs in the sandbox.";
    lab.session.remark(remark).await
}

pub(super) async fn remark_on_own_helm(lab: &Lab, version: &str) -> Result<()> {
    lab.session.remark(format!("The script's Helm is the one on your PATH, {version}.")).await
}

pub(super) async fn keep_tagging(lab: &Lab) -> Result<()> {
    let mut ticks = interval(TAGGING);
    loop {
        ticks.tick().await;
        lab.session.cluster.tag_images().await?;
    }
}
