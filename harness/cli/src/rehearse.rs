//! `rehearse`.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use queueproof_judge::{Verdict, dump};
use queueproof_model::BadInput;
use queueproof_rehearsal::Rehearsal;
use queueproof_store::kustomize::Kustomize;

use crate::{arguments::Rehearse, output, own::intended, scenarios};

pub(crate) async fn rehearse(arguments: Rehearse) -> Result<Verdict> {
    let settings = arguments.running.settings()?;
    let kustomize = Kustomize::default();
    let render = |folder: &Path, most_bytes| kustomize.render(folder, most_bytes);
    let dump::Loaded { objects, others, passed_over } = dump::load(&arguments.files, &render)?;
    let remarks = Vec::from_iter(passed_over.iter().map(|it| format!("Passed over: {it}.")));
    remarks.iter().for_each(|it| tracing::info!("{}", output::printable(it)));
    let rehearsal = Rehearsal {
        objects,
        others,
        from: arguments.from.clone(),
        to: arguments.to,
        script: arguments.script,
        timeout: Duration::from_secs(arguments.timeout),
        allowed_hosts: arguments.allow_host,
        platform: arguments.platform,
        values: arguments.values.as_deref().map(dump::load_document).transpose()?,
        config: arguments.config.as_deref().map(dump::load_document).transpose()?,
        splits_crds: arguments.split_crds,
        intended: intended(&arguments.expect)?,
    };
    let (scenario, refusals) = rehearsal.scenario(&settings).await?;
    let scenario = remarks.iter().fold(scenario, |it, remark| it.remark(remark));
    let outcome = scenarios::run_all(&[scenario], &settings, &arguments.running).await;
    let refusals = refusals.take();
    ensure!(
        refusals.is_empty(),
        BadInput(format!("Kueue {} refuses:\n  {}", arguments.from, refusals.join("\n  ")))
    );
    outcome
}
