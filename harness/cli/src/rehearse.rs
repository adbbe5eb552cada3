//! `rehearse`.

use std::{future::pending, time::Duration};

use anyhow::Result;
use queueproof_dump::{self as dump, Packed};
use queueproof_judge::Verdict;
use queueproof_lab::Scenario;
use queueproof_rehearsal::{NewFiles, Rehearsal};

use crate::{
    arguments::Rehearse, folders, inputs, own::intended, plan, scenarios, signals::interruptible,
};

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
    let (given, intended) = (plan::given(arguments.installed)?, intended(&arguments.expect)?);
    let mut passed_over = Vec::new();
    let mut rehearsal_of = |loaded: dump::Loaded<Packed>| {
        let dump::Loaded { objects, others, passed_over: own } = loaded.open();
        passed_over.extend(own);
        let mut apply = None;
        if !arguments.apply.is_empty() {
            let new = inputs::load(&arguments.apply)?.open();
            passed_over.extend(new.passed_over);
            apply = Some(NewFiles { objects: new.objects, prunes: arguments.prune });
        }
        anyhow::Ok(Rehearsal {
            objects,
            others,
            apply,
            given: given.clone(),
            to: arguments.to.clone(),
            and_back: arguments.and_back,
            script: arguments.script.clone(),
            timeout: Duration::from_secs(arguments.timeout),
            explores_for: Duration::from_secs(arguments.explore),
            allowed_hosts: arguments.allow_host.clone(),
            platform: arguments.platform.clone(),
            intended: intended.clone(),
        })
    };
    let out = arguments.running.judged.recording.out;
    let run = async |scenario| scenarios::run_all(&[scenario], &settings, None, out).await;
    if let Some(snapshots) = inputs::snapshots(&arguments.files, &given)? {
        let all = snapshots.into_iter().map(|(file, it)| Ok((file, rehearsal_of(it)?)));
        return Rehearsal::run_fleet(all.collect::<Result<_>>()?, &settings, run).await;
    }
    let rehearsal = rehearsal_of(inputs::load(&arguments.files)?)?;
    let record_and_judge = async |scenario: Scenario| {
        run(passed_over
            .iter()
            .fold(scenario, |it, file| it.remark(&format!("Passed over: {file}."))))
        .await
    };
    let interruption = async { drop(interruptible(pending::<()>()).await) };
    rehearsal.run(&settings, interruption, record_and_judge).await
}
