//! Lets a script run with the user's own Helm, since Helm 3 and 4 apply and wait in different ways.

use std::{fs, time::Duration};

use anyhow::Result;
use queueproof_cluster::script_sandbox::ScriptSandbox;
use queueproof_lab::Lab;

const DEADLINE: Duration = Duration::from_secs(60);

/// Takes the store's Helm off the script's `PATH` if another there runs in the sandbox, which a
/// snap, for one, does not.
pub(super) async fn prefer(lab: &Lab, sandbox: &ScriptSandbox<'_>) -> Result<()> {
    let [link, aside, question, answer] =
        ["bin/helm", "stored-helm", "helm-version.sh", "helm-version.log"]
            .map(|it| sandbox.scratch.join(it));
    fs::rename(&link, &aside)?;
    fs::write(&question, "helm version --template '{{.Version}}' 2>/dev/null")?;
    let ending = sandbox.run(&question, &answer, DEADLINE).await?;
    let remark = if ending.status.is_some_and(|it| it.success()) {
        format!(
            "The script's Helm is the one on your PATH, {}.",
            fs::read_to_string(answer)?.trim()
        )
    } else {
        fs::rename(aside, link)?;
        "The script's Helm is queueproof's own Helm 3, as none on your PATH runs in the sandbox."
            .into()
    };
    lab.session.remark(remark).await
}
