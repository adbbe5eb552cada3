//! `rehearse`.

use std::{future::pending, time::Duration};

use anyhow::Result;
use queueproof_dump as dump;
use queueproof_judge::Verdict;
use queueproof_lab::Scenario;
use queueproof_rehearsal::{NewFiles, Rehearsal};

use crate::{arguments::Rehearse, folders, own::intended, plan, scenarios, signals::interruptible};

pub(crate) async fn rehearse(arguments: Rehearse) -> Result<Verdict> {
    let settings = arguments.running.settings()?;
    arguments
        .running
        .judged
        .recording
        .out
        .as_deref()
        .map(folders::refuse_used_folder)
        .transpose()?;
    let dump::Loaded { objects, others, mut passed_over } = plan::load(&arguments.files)?.open();
    let mut apply = None;
    if !arguments.apply.is_empty() {
        let new = plan::load(&arguments.apply)?.open();
        passed_over.extend(new.passed_over);
        apply = Some(NewFiles { objects: new.objects, prunes: arguments.prune });
    }

    let rehearsal = Rehearsal {
        objects,
        others,
        apply,
        given: plan::given(arguments.installed)?,
        to: arguments.to,
        and_back: arguments.and_back,
        script: arguments.script,
        timeout: Duration::from_secs(arguments.timeout),
        explores_for: Duration::from_secs(arguments.explore),
        allowed_hosts: arguments.allow_host,
        platform: arguments.platform,
        intended: intended(&arguments.expect)?,
    };
    let record_and_judge = async |scenario: Scenario| {
        let scenario = passed_over
            .iter()
            .fold(scenario, |it, file| it.remark(&format!("Passed over: {file}.")));
        scenarios::run_all(&[scenario], &settings, None, arguments.running.judged.recording.out)
            .await
    };
    let interruption = async { drop(interruptible(pending::<()>()).await) };
    rehearsal.run(&settings, interruption, record_and_judge).await
}
