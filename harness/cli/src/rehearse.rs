//! `rehearse`.

use std::time::Duration;

use anyhow::{Result, bail};
use queueproof_judge::{Verdict, dump};
use queueproof_model::BadInput;
use queueproof_rehearsal::Rehearsal;

use crate::{arguments::Rehearse, own::intended, plan, scenarios};

pub(crate) async fn rehearse(arguments: Rehearse) -> Result<Verdict> {
    let settings = arguments.running.settings()?;
    let dump::Loaded { objects, others, passed_over } = plan::load(&arguments.files)?;
    let remarks = Vec::from_iter(passed_over.iter().map(|it| format!("Passed over: {it}.")));
    let rehearsal = Rehearsal {
        objects,
        others,
        given: plan::given(arguments.installed)?,
        to: arguments.to,
        and_back: arguments.and_back,
        script: arguments.script,
        timeout: Duration::from_secs(arguments.timeout),
        allowed_hosts: arguments.allow_host,
        platform: arguments.platform,
        intended: intended(&arguments.expect)?,
    };
    let (scenario, refusals) = rehearsal.scenario(&settings).await?;
    let scenario = remarks.iter().fold(scenario, |it, remark| it.remark(remark));
    let outcome =
        scenarios::run_all(&[scenario], &settings, None, arguments.running.judged.recording.out)
            .await;
    if let Some(refusal) = refusals.take() {
        bail!(BadInput(refusal));
    }
    outcome
}
