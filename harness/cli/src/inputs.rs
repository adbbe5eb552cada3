//! Loads the files that describe one cluster, or the snapshots of several.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use queueproof_dump::{self as dump, Loaded, Packed};
use queueproof_model::{BadInput, health::SNAPSHOT_GROUP, installation::Installation};
use queueproof_plan::Given;
use queueproof_store::kustomize::Kustomize;

use crate::output;

pub(crate) fn load(files: &[PathBuf]) -> Result<Loaded<Packed>> {
    let kustomize = Kustomize::default();
    let render = |folder: &Path, most_bytes| kustomize.render(folder, most_bytes);
    let loaded = dump::load_packed(files, &render, &|_| {})?;
    for file in &loaded.passed_over {
        tracing::info!("{}", output::printable(&format!("Passed over: {file}.")));
    }
    Ok(loaded)
}

/// A file, with what it holds.
type Snapshot = (PathBuf, Loaded<Packed>);

/// The snapshots, if the files are all snapshots and not all of one cluster. A folder stands for its files.
pub(crate) fn snapshots(files: &[PathBuf], given: &Given) -> Result<Option<Vec<Snapshot>>> {
    let inside = |folder: &PathBuf| {
        Some(folder.read_dir().ok()?.flatten().map(|it| it.path()).sorted().collect())
    };
    let files = files.iter().flat_map(|it| inside(it).unwrap_or(vec![it.clone()])).collect_vec();
    let mut all = Vec::new();
    // What is laid over a snapshot comes after it, and is soon read.
    for file in files.iter().rev().filter(|_| files.len() > 1) {
        match Some(file).filter(|it| it.is_file()).and_then(|it| snapshot(it)) {
            Some(loaded) => all.push((file.clone(), loaded)),
            None => return Ok(None),
        }
    }
    let cluster = |it: &Loaded<Packed>| {
        let own = it
            .objects
            .iter()
            .filter(|it| it.id.group == SNAPSHOT_GROUP)
            .map(Packed::open)
            .collect_vec();
        Installation::among(&Vec::from_iter(&own))?.cluster
    };
    if all.iter().map(|it| cluster(&it.1)).all_equal() {
        return Ok(None);
    }
    ensure!(
        *given == Given::default(),
        BadInput("these are snapshots of several clusters, and each says how its Kueue is installed; leave out the flags for that".into())
    );
    all.reverse();
    Ok(Some(all))
}

/// A file that cannot be read gets its message when all are loaded together.
fn snapshot(file: &Path) -> Option<Loaded<Packed>> {
    load(&[file.into()]).ok().filter(|it| it.objects.iter().any(|it| it.id.group == SNAPSHOT_GROUP))
}
