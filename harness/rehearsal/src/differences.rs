//! What will behave differently: generated work is played in the user's queues on both ends of the upgrade.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_cluster::Provider;
use queueproof_explore::{Baseline, Exploration, Given, NewFinding, Summary};
use queueproof_host::private;
use queueproof_lab::{Lab, Settings};
use queueproof_model::{
    BadInput,
    config::TOPOLOGY_GATE,
    history::Event,
    object::{Object, take},
    trial::Trial,
};
use queueproof_plan::{ManagerSettings, Plan};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Under the rehearsal's folder, for the scenario file and the report of each difference.
const FOLDER: &str = "differences";
const QUESTION: &str = "what generated work does on both releases";
const SHRINKING: Duration = Duration::from_secs(120);

pub(super) enum Differences {
    Explored(Box<Summary>, TempDir),
    /// For a reason that lies with the user's choices or input.
    Skipped(String),
    Failed(String),
}

fn configuration(settings: &ManagerSettings) -> Value {
    let mut config = settings.config.clone();
    config["featureGates"] = json!(settings.gates());
    config
}

impl Differences {
    /// It needs two clusters, so it comes before the rehearsal takes a slot for its own.
    pub(super) async fn explore(
        queues: &[Value],
        plan: &Plan,
        duration: Duration,
        settings: &Settings,
    ) -> Self {
        let explored = async {
            let skip = |why: &str| BadInput(why.into());
            ensure!(!duration.is_zero(), skip("--explore is 0"));
            let is_embedded = matches!(settings.provider()?, Provider::Embedded);
            ensure!(is_embedded, skip("it needs the embedded provider"));
            let has_queue = queues.iter().any(|it| it.kind() == "ClusterQueue");
            ensure!(has_queue, skip("there is no ClusterQueue"));
            let (from, to) = (&plan.route.from.release, plan.route.to());
            let ends = [plan.settings.first(), plan.settings.last()];
            let ends = ends.map(|it| it.map(configuration).unwrap_or_default());
            let mut queues = queues.to_vec();
            // The plan sees to it that a topology which does nothing today stays so.
            if !plan.settings[0].is_on(TOPOLOGY_GATE, from) {
                queues.iter_mut().for_each(|it| drop(take(it, "spec.topologyName")));
            }
            let exploration = Exploration {
                against: Some(to.name.clone()),
                given: Given::new(&queues)?.across_upgrade(ends),
                shrinking: SHRINKING.max(duration),
                // A difference matters to the user whether or not it is known to us.
                baseline: Baseline::default(),
                ..Exploration::new(&from.name, duration, settings.clone())
            };
            let folder = tempfile::tempdir()?;
            let summary = exploration.run(folder.path(), std::future::pending()).await?;
            Ok(Self::Explored(summary.into(), folder))
        };
        Box::pin(explored).await.unwrap_or_else(|error: anyhow::Error| {
            let why = format!("{error:#}");
            if error.is::<BadInput>() { Self::Skipped(why) } else { Self::Failed(why) }
        })
    }

    pub(super) async fn record(&self, lab: &Lab) -> Result<()> {
        let events = match self {
            Self::Skipped(why) => {
                let why = lab.session.masker.text(why);
                vec![Event::Remark(format!("Not judged: {QUESTION}, as {why}."))]
            }
            Self::Failed(why) => vec![doubt(why)],
            Self::Explored(summary, folder) => {
                let logs = lab.releases.helm.log.parent().context("the log has no folder")?;
                for NewFinding { name, .. } in &summary.findings {
                    keep(&folder.path().join("findings").join(name), &logs.with_file_name(FOLDER))?;
                }
                events(summary)
            }
        };
        for event in events {
            lab.session.recorder.append(event).await?;
        }
        Ok(())
    }
}

fn doubt(why: &str) -> Event {
    Event::Doubt(format!("it is not known {QUESTION}: {why}"))
}

fn events(Summary { reached, findings, suspects, incomplete, .. }: &Summary) -> Vec<Event> {
    let counts = Event::Remark(format!(
        "What will behave differently: {} generated histories were compared on both releases in your \
        queues, and {} more came to no verdict. They show {} differences.",
        reached.histories() - reached.inconclusive,
        reached.inconclusive,
        findings.len(),
    ));
    let unproved = suspects.iter().map(|it| match stops_work(it) {
        true => doubt(&format!("there was no time to prove that {}", it.about)),
        false => {
            Event::Remark(format!("Not judged, as there was no time to prove it: {}.", it.about))
        }
    });
    let trials = findings.iter().filter_map(trial).map(Event::Trial);
    [counts]
        .into_iter()
        .chain(incomplete.as_deref().map(doubt))
        .chain(unproved)
        .chain(trials)
        .collect()
}

fn stops_work(finding: &NewFinding) -> bool {
    finding.difference.as_ref().is_some_and(|it| it.stops_work_in == Some(1))
}

fn keep(finding: &Path, folder: &Path) -> Result<()> {
    private::create_folder(folder)?;
    for file in ["yaml", "md"].map(|it| finding.with_extension(it)) {
        private::write(&folder.join(file.file_name().unwrap_or_default()), fs::read(&file)?)?;
    }
    Ok(())
}

fn trial(finding: &NewFinding) -> Option<Trial> {
    let NewFinding { name, queue, acts, difference, .. } = finding;
    let difference = difference.as_ref()?;
    let [before, after] = difference.sides.clone().map(|it| format!("{} {it}", difference.object));
    Some(Trial::History {
        object: queue.clone(),
        steps: acts.clone(),
        before,
        after,
        stops_work: stops_work(finding),
        file: format!("{FOLDER}/{name}.md"),
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::all_was_compared(None, None, 0)]
    #[case::a_manager_broke_down(Some("a manager has hung"), None, 1)]
    #[case::unproved_harm(None, Some(1), 1)]
    #[case::unproved_gain(None, Some(0), 0)]
    fn a_comparison_that_may_have_missed_harm_is_a_doubt(
        #[case] incomplete: Option<&str>,
        #[case] suspect_stops_work_in: Option<usize>,
        #[case] doubts: usize,
    ) {
        let suspects = Vec::from_iter(suspect_stops_work_in.map(|side| {
            let difference = json!({"object": "Job/j1", "aspect": "quota", "step": 1, "after": "", "sides": ["", ""], "stops_work_in": side});
            let known_as = json!({"name": "a", "shows": "hang", "needs": []});
            json!({"name": "a", "about": "", "histories": 1, "objects": 3, "steps": 1, "queue": "", "acts": [], "difference": difference, "known_as": known_as})
        }));
        let summary = json!({"format": 1, "outcome": "inconclusive", "seed": 1, "search_seconds": 1, "incomplete": incomplete, "findings": [], "suspects": suspects});
        let events = events(&serde_json::from_value(summary).unwrap());
        assert_eq!(events.iter().filter(|it| matches!(it, Event::Doubt(_))).count(), doubts);
    }
}
