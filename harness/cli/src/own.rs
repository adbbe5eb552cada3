//! `snapshot`, `diff` and `watch`: the commands that read a user's own cluster.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use queueproof_dump as dump;
use queueproof_host::private;
use queueproof_judge::{Policy, Verdict, comparison};
use queueproof_live::Live;
use queueproof_model::{BadInput, intended::Intended};
use queueproof_recorder::new_masker;
use queueproof_store::kustomize::Kustomize;
use tokio::process::Command;

use crate::{
    arguments::{Diff, Expect, Snapshot, Watch},
    folders, output,
    signals::interruption,
    upgrade,
};

pub(crate) fn intended(Expect { expect }: &Expect) -> Result<Vec<Intended>> {
    let Some(file) = expect else { return Ok(Vec::new()) };
    let bad = |cause| BadInput(format!("{}: {cause}", file.display()));
    Ok(Intended::all_in(dump::load_document(file)?).map_err(bad)?)
}

pub(crate) fn diff(Diff { before, after, json, expect, judging }: Diff) -> Result<Verdict> {
    let is_input = |path: &Path| path == Path::new("-");
    ensure!(
        !is_input(&before) || !is_input(&after),
        BadInput("only one side can be standard input".into())
    );
    let (policy, mut intended, masker) = (Policy::from(judging), intended(&expect)?, new_masker()?);
    intended.iter_mut().for_each(|it| it.mask(&masker));
    if !policy.deny.is_empty() {
        folders::refuse_unknown_deviations(&policy)?;
    }
    let kustomize = Kustomize::default();
    let render = |folder: &Path, most_bytes| kustomize.render(folder, most_bytes);
    let prepare = |object: &mut _| {
        comparison::trim(object);
        masker.object(object);
    };
    let load = |path| dump::load_packed(&[path], &render, &prepare);
    // One after the other, so that only one of the two texts is in memory at a time.
    let (before, after) = (load(before)?, load(after)?);
    if let Some(why) = comparison::wrong_order(&before.objects, &after.objects) {
        let words = format!("the dumps are in the wrong order: {why}. Give the earlier one first");
        bail!(BadInput(words));
    }
    let report = comparison::compare(&before.objects, &after.objects, intended, &policy);
    let passed_over = BTreeSet::from_iter(before.passed_over.into_iter().chain(after.passed_over));
    match json {
        true => output::print_raw(output::diff::as_json(&report, &passed_over)?.as_bytes())?,
        false => output::print(&output::diff::as_text(&report, &passed_over))?,
    }
    let outcome = report.outcome;
    // The program ends now, which frees these far faster than dropping each object would.
    std::mem::forget((report, before.objects, after.objects));
    Ok(outcome)
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct List {
    api_version: &'static str,
    items: Vec<dump::Packed>,
    kind: &'static str,
}

pub(crate) async fn snapshot(Snapshot { out, cluster }: Snapshot) -> Result<Verdict> {
    let bad =
        |file: &Path, cause: String| BadInput(format!("cannot write {}: {cause}", file.display()));
    if let Some(file) = out.as_ref().filter(|it| it.exists()) {
        bail!(bad(file, "it exists".into()));
    }
    let items = Live::connect(cluster.kubeconfig, cluster.context).await?.snapshot().await?;
    let list = List { api_version: "v1", items, kind: "List" };
    let text = serde_json::to_string_pretty(&list)? + "\n";
    match &out {
        Some(file) => private::draft(file, text)
            .and_then(|it| Ok(it.persist_noclobber(file).map(drop)?))
            .map_err(|it| bad(file, it.to_string()))?,
        None => output::print_raw(text.as_bytes())?,
    }
    tracing::info!("wrote {} objects", list.items.len());
    Ok(Verdict::Pass)
}

pub(crate) async fn watch(
    Watch { duration, command, cluster, expect, recording }: Watch,
) -> Result<Verdict> {
    let (bounds, policy, intended) = (recording.bounds(), recording.policy(), intended(&expect)?);
    folders::refuse_unknown_deviations(&policy)?;
    if let Some(program) = command.first() {
        which::which(program)
            .map_err(|_| BadInput(format!("{} is no program", program.display())))?;
    }
    let plan = upgrade::plan_among(&command);
    let context = cluster.context.or(plan.as_ref().and_then(upgrade::context_of));
    let live = Live::connect(cluster.kubeconfig, context).await?;
    // An upgrade that the command starts, by whatever way, refuses any other cluster.
    let watched = live.cluster().await?.into();
    let variables = [(upgrade::WATCHED, watched), ("QUEUEPROOF", std::env::current_exe()?)];
    let (folder, interrupted) =
        (folders::new_run_folder(recording.out, ["watch"].into_iter())?, interruption()?);
    let stop = async {
        match (command.split_first(), duration) {
            // An upgrade is never cut short from here. Ctrl-C reaches it from the terminal.
            (Some((program, arguments)), _) => {
                let status = Command::new(program).args(arguments).envs(variables).status().await?;
                ensure!(status.success(), "{} ended with {status}", program.display());
            }
            (None, Some(seconds)) => {
                drop(tokio::time::timeout(Duration::from_secs(seconds), interrupted).await)
            }
            (None, None) => interrupted.await,
        }
        Ok(())
    };
    live.watch(&folder.join("watch"), (bounds, policy), intended, stop).await?;
    folders::conclude(&folder)
}
