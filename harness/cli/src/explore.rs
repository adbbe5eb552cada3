//! `explore`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use queueproof_dump as dump;
use queueproof_explore::{Exploration, Given};
use queueproof_judge::Verdict;
use queueproof_lab::{Needs, Provider, ScenarioFile};
use queueproof_model::object::Object;

use crate::{arguments::Explore, folders, output, plan, scenarios, signals::interruption};

pub(crate) async fn explore(arguments: Explore) -> Result<Verdict> {
    let Explore { files, release, to, seed, duration, config, replay, judged } = arguments;
    let settings = judged.settings(Provider::Embedded)?;
    if let Some(file) = replay {
        let adjust = |file: &mut ScenarioFile| file.replay_on(release, to);
        let file = ScenarioFile::load(&file, &settings.sources(), adjust).await?;
        let scenario = file.scenario("replay", &file.releases[0]).needs(Needs::RealSubjects);
        return scenarios::run_all(&[scenario], &settings, None, judged.recording.out).await;
    }
    let exploration = Exploration {
        release: release.unwrap_or_default(),
        to,
        seed: seed.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond().unsigned_abs()),
        duration: Duration::from_secs(duration),
        given: given(files, config.as_deref())?,
        settings,
    };
    folders::refuse_unknown_deviations(&exploration.settings.policy)?;
    exploration.check().await?;
    let folder = folders::empty_folder(judged.recording.out)?;
    tracing::info!("seed {}", exploration.seed);
    let summary = exploration.run(&folder, interruption()?).await?;
    output::print(&output::exploration::as_text(&summary, &folder))?;
    Ok(summary.outcome)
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
        let loaded = plan::load(&files)?.open();
        objects.extend(loaded.objects.into_iter().chain(loaded.others));
    }
    Ok(Given::new(&objects)?)
}
