//! `explore`.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use queueproof_dump as dump;
use queueproof_explore::{Baseline, Exploration, Given, Summary};
use queueproof_host::private;
use queueproof_judge::Verdict;
use queueproof_lab::{Needs, Provider, ScenarioFile, Settings};
use queueproof_model::{
    BadInput,
    object::{Object, add_item},
};
use serde_json::json;

use crate::{
    arguments::Explore, compare, folders, inputs, output, scenarios, signals::interruption,
};

pub(crate) async fn explore(arguments: Explore) -> Result<Verdict> {
    let Explore { files, release, to, against, seed, duration, config, judged, .. } = arguments;
    let (settings, out) = (judged.settings(Provider::Embedded)?, judged.recording.out);
    if let Some(file) = arguments.replay {
        return replay(&file, [release, against, to], &settings, out).await;
    }
    let baseline = match &arguments.baseline {
        _ if arguments.no_baseline => Baseline::default(),
        Some(file) if file.exists() || !arguments.write_baseline => read_baseline(file)?,
        Some(file) => refuse_missing_folder(file).map(|()| Baseline::built_in())?,
        None => Baseline::built_in(),
    };
    let (summary, folder) = if arguments.merge.is_empty() {
        let exploration = Exploration {
            to,
            against,
            workers: arguments.workers,
            seed: seed.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond().unsigned_abs()),
            given: given(files, config.as_deref())?,
            baseline,
            ..Exploration::new(
                &release.unwrap_or_default(),
                Duration::from_secs(duration),
                settings,
            )
        };
        folders::refuse_unknown_deviations(&exploration.settings.policy)?;
        exploration.check().await?;
        let folder = folders::empty_folder(out)?;
        tracing::info!("seed {}", exploration.seed);
        (exploration.run(&folder, interruption()?).await?, folder)
    } else {
        let (shards, folder) =
            (Summary::read_shards(&arguments.merge)?, folders::empty_folder(out)?);
        (shards.merge_into(&folder)?, folder)
    };
    output::print(&output::exploration::as_text(&summary, &folder))?;
    if let Some(file) = arguments.baseline.filter(|_| arguments.write_baseline) {
        let added = add_to_baseline(&file, &summary)?;
        output::print(&format!("baseline: {added} findings added to {}\n", file.display()))?;
    }
    Ok(summary.outcome)
}

/// With two releases, the verdict is that of their comparison.
async fn replay(
    file: &Path,
    releases: [Option<String>; 3],
    settings: &Settings,
    out: Option<PathBuf>,
) -> Result<Verdict> {
    let file = ScenarioFile::load(file, &settings.sources(), |it| it.replay_on(releases)).await?;
    let names = ["replay", "replay-against"];
    let each = names.iter().zip(&file.releases);
    let all =
        Vec::from_iter(each.map(|(name, it)| file.scenario(name, it).needs(Needs::RealSubjects)));
    if !file.is_compared {
        return scenarios::run_all(&all, settings, None, out).await;
    }
    let folder = folders::empty_folder(out)?;
    scenarios::run_all(&all, settings, None, Some(folder.clone())).await?;
    output::print("\n")?;
    compare::compare([&folder.join(names[0]), &folder.join(names[1])], false)
}

fn read_baseline(file: &Path) -> Result<Baseline> {
    let bad = |why| BadInput(format!("{}: it is no baseline: {why}", file.display()));
    Ok(Baseline::read(dump::load_document(file)?).map_err(bad)?)
}

/// The mistake would otherwise show only after the whole search.
fn refuse_missing_folder(file: &Path) -> Result<()> {
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    anyhow::ensure!(
        folder.is_dir(),
        BadInput(format!("there is no folder for {}", file.display()))
    );
    Ok(())
}

/// Keeps the file's comments and its encoding. A new file begins as the built-in baseline.
fn add_to_baseline(file: &Path, summary: &Summary) -> Result<usize> {
    if !file.exists() {
        fs::write(file, Baseline::BUILT_IN)?;
    }
    let mut new = Vec::from_iter(summary.findings.iter().map(|it| &it.known_as));
    let baseline = read_baseline(file)?;
    new.retain(|it| !baseline.known.contains(it));
    for editable in dump::load_editable(&[file.into()])?.0 {
        let text = editable.rewritten(&mut |document, _| {
            new.iter().for_each(|it| add_item(document, "known", json!(it)));
            Ok(())
        })?;
        let (file, rights) = (file.canonicalize()?, fs::metadata(file)?.permissions());
        private::write(&file, editable.bytes_of(&text))?;
        fs::set_permissions(file, rights)?;
    }
    Ok(new.len())
}

fn given(mut files: Vec<PathBuf>, config: Option<&Path>) -> Result<Given> {
    let mut objects = Vec::new();
    if let Some(file) = config {
        // Anything but a configuration by itself is for the loader of objects, which says what is wrong.
        match dump::load_document(file) {
            Ok(it) if ["Configuration", "ConfigMap"].contains(&it.kind()) => objects.push(it),
            _ => files.push(file.into()),
        }
    }
    if !files.is_empty() {
        let loaded = inputs::load(&files)?.open();
        objects.extend(loaded.objects.into_iter().chain(loaded.others));
    }
    Ok(Given::new(&objects)?)
}
