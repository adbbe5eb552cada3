//! Plays each history on a MultiKueue fleet of its own, as a link that is cut befalls all that use it.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    io::BufReader,
    path::Path,
    rc::Rc,
};

use anyhow::Result;
use queueproof_judge::{Verdict, run_folder::read_manifest};
use queueproof_lab::{Settings, steps::History};
use queueproof_model::{
    history::Event,
    manifest::{HISTORY, MANIFEST, WORKERS},
};
use tracing::Instrument;

use crate::{
    causes::first_violation,
    decisions::Decisions,
    outcome::{Outcome, Recording},
    setup::Setup,
};

pub(crate) struct Fleets<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) settings: &'a Settings,
    /// It gets the run folder of each fleet that comes to no verdict.
    pub(crate) folder: &'a Path,
    pub(crate) started: Cell<usize>,
    pub(crate) has_doubts: Cell<bool>,
}

impl Fleets<'_> {
    pub(crate) async fn play(&self, history: &History) -> Option<Outcome> {
        self.started.update(|it| it + 1);
        let name = format!("fleet-{}", self.started.get());
        let folder = self.folder.join(&name);
        let played = Box::pin(self.play_in(history, &folder));
        let outcome = played.instrument(tracing::info_span!("", message = %name)).await;
        let outcome = outcome.inspect_err(|error| tracing::warn!("  {name}: {error:#}")).ok();
        match outcome.as_ref().is_some_and(|it| it.report.verdict != Verdict::Inconclusive) {
            true => drop(fs::remove_dir_all(folder)),
            false => self.has_doubts.set(true),
        }
        outcome
    }

    async fn play_in(&self, history: &History, folder: &Path) -> Result<Outcome> {
        let taken = Rc::new(RefCell::new(Vec::new()));
        let mut file = self.setup.file(history.clone());
        file.taken = Some(taken.clone());
        let report =
            file.scenario("explore", &self.setup.release).run(self.settings, folder).await?;
        // What follows the first violation may only be its consequence.
        let end_ms = first_violation(&report).map_or(u64::MAX, |it| it.ms);
        let taken = taken.take().into_iter().take_while(|it| it.began_ms <= end_ms);
        let has_acted = Vec::from_iter(taken.map(|it| it.has_acted));
        let steps = history.steps.iter().zip(&has_acted).filter(|it| *it.1).map(|it| it.0.clone());
        let (recording, mut decisions) = (read(folder)?, Decisions::default());
        recording.1.iter().for_each(|it| decisions.follow(&it.event));
        let workers = recording.0.workers.iter().map(|it| read(&folder.join(WORKERS).join(it)));
        let refused = recording.1.iter().filter(|it| matches!(it.event, Event::Refused(_))).count();
        Ok(Outcome {
            played: History { objects: history.objects.clone(), steps: steps.collect() },
            has_acted,
            refused: refused as u64,
            refused_object: None,
            report,
            decisions,
            // A set-up that has failed leaves no history of the workers.
            workers: workers.map_while(Result::ok).collect(),
            recording,
            was_bare: false,
            other: None,
        })
    }
}

fn read(folder: &Path) -> Result<Recording> {
    let lines =
        serde_json::Deserializer::from_reader(BufReader::new(File::open(folder.join(HISTORY))?));
    Ok((read_manifest(&folder.join(MANIFEST))?, lines.into_iter().collect::<Result<_, _>>()?))
}
