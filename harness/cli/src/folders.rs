//! Run folders: making one, and `check`, which judges one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use queueproof_host::private;
use queueproof_judge::{Policy, Verdict};
use queueproof_model::{
    BadInput,
    manifest::{FORMAT, INDEX, Index},
};
use queueproof_store::Store;

use crate::{
    arguments::Check,
    output::{self, Results},
};

/// The verdict comes from the folder alone, as it does for `check`.
pub(crate) fn conclude(folder: &Path) -> Result<Verdict> {
    let results = Results::new(queueproof_judge::check(folder, &Policy::default())?);
    results.write_files(folder)?;
    output::print(&format!("{}run folder: {}\n", results.for_terminal(), folder.display()))?;
    Ok(results.outcome)
}

pub(crate) fn refuse_unknown_deviations(policy: &Policy) -> Result<()> {
    let rows = Store::open()?.table.samples();
    match policy.deny.iter().find(|id| !rows.iter().any(|row| row.deviates_by(id))) {
        Some(id) => {
            bail!(BadInput(format!("--deny: the release table has no known deviation {id:?}")))
        }
        None => Ok(()),
    }
}

pub(crate) fn new_run_folder<'a>(
    out: Option<PathBuf>,
    scenarios: impl Iterator<Item = &'a str>,
) -> Result<PathBuf> {
    let folder = empty_folder(out)?;
    let index = Index { format: FORMAT, scenarios: scenarios.map(Into::into).collect() };
    private::write(&folder.join(INDEX), serde_json::to_vec_pretty(&index)?)?;
    Ok(folder)
}

pub(crate) fn empty_folder(out: Option<PathBuf>) -> Result<PathBuf> {
    let folder = out.unwrap_or_else(|| {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
        Path::new("queueproof-runs").join(format!("{time}-{}", std::process::id()))
    });
    refuse_used_folder(&folder)?;
    let entries = private::create_folder(&folder).and_then(|()| fs::read_dir(&folder));
    entries.map_err(|error| unusable(&folder, error))?;
    Ok(folder)
}

/// A folder that is in use is left as it is.
pub(crate) fn refuse_used_folder(folder: &Path) -> Result<()> {
    let is_in_use = fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some());
    ensure!(!is_in_use, unusable(folder, "it is not empty"));
    Ok(())
}

fn unusable(folder: &Path, cause: impl std::fmt::Display) -> BadInput {
    BadInput(format!("cannot use {} as the run folder: {cause}", folder.display()))
}

pub(crate) fn check(Check { folder, json, judging }: Check) -> Result<Verdict> {
    let mut policy = Policy::from(judging);
    let results = Results::new(queueproof_judge::check(&folder, &policy)?);
    // The run may have had a release table that this machine lacks.
    let findings = || results.scenarios.iter().flat_map(|report| &report.findings);
    policy.deny.retain(|id| !findings().any(|it| it.deviation.as_ref() == Some(id)));
    if !policy.deny.is_empty() {
        refuse_unknown_deviations(&policy)?;
    }
    output::print(&if json { results.as_json()? } else { results.for_terminal() })?;
    Ok(results.outcome)
}
