//! What will behave differently: generated work is played in the user's queues on both ends of the upgrade.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_cluster::Provider;
use queueproof_explore::{Baseline, Exploration, Given, NewFinding, Summary};
use queueproof_host::private;
use queueproof_lab::{Lab, Settings};
use queueproof_model::{
    config::TOPOLOGY_GATE,
    history::Event,
    object::{Object, take},
    release::Trait,
    trial::Trial,
};
use queueproof_plan::{ManagerSettings, Plan};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Under the rehearsal's folder, for the scenario file and the report of each difference.
const FOLDER: &str = "differences";
const SHRINKING: Duration = Duration::from_secs(120);

pub(super) enum Differences {
    Explored(Box<Summary>, TempDir),
    NotExplored(String),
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
            ensure!(!duration.is_zero(), "--explore is 0");
            ensure!(
                matches!(settings.provider()?, Provider::Embedded),
                "it needs the embedded provider"
            );
            let (from, to) = (&plan.route.from.release, plan.route.to());
            let ends = [plan.settings.first(), plan.settings.last()];
            let ends = ends.map(|it| it.map(configuration).unwrap_or_default());
            let is_placed = plan.settings[0].gates().get(TOPOLOGY_GATE).copied();
            let mut queues = queues.to_vec();
            // The plan sees to it that a topology which does nothing today stays so.
            if !is_placed.unwrap_or(from.has(Trait::TopologyAware)) {
                queues.iter_mut().for_each(|it| drop(take(it, "spec.topologyName")));
            }
            ensure!(
                queues.iter().any(|it| it.kind() == "ClusterQueue"),
                "there is no ClusterQueue"
            );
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
        let not_explored = |error: anyhow::Error| Self::NotExplored(format!("{error:#}"));
        Box::pin(explored).await.unwrap_or_else(not_explored)
    }

    pub(super) async fn record(&self, lab: &Lab) -> Result<()> {
        let (summary, found) = match self {
            Self::Explored(summary, folder) => (summary, folder.path().join("findings")),
            Self::NotExplored(why) => {
                let why = lab.session.masker.text(why);
                return lab
                    .session
                    .remark(format!(
                        "Not judged: what generated work does on both releases, as {why}."
                    ))
                    .await;
            }
        };
        let Summary { reached, findings, suspects, .. } = &**summary;
        lab.session
            .remark(format!(
                "What will behave differently: {} generated histories were compared on both releases in your \
                queues, and {} more came to no verdict. They show {} differences.",
                reached.histories() - reached.inconclusive,
                reached.inconclusive,
                findings.len(),
            ))
            .await?;
        for NewFinding { about, .. } in suspects {
            lab.session
                .remark(format!("Not judged, as there was no time to prove it: {about}."))
                .await?;
        }
        let logs = lab.releases.helm.log.parent().context("the log has no folder")?;
        for finding in findings {
            keep(&found.join(&finding.name), &logs.with_file_name(FOLDER))?;
            if let Some(trial) = trial(finding) {
                lab.session.recorder.append(Event::Trial(trial)).await?;
            }
        }
        Ok(())
    }
}

fn keep(finding: &Path, folder: &Path) -> Result<()> {
    private::create_folder(folder)?;
    for file in ["yaml", "md"].map(|it| finding.with_extension(it)) {
        private::write(&folder.join(file.file_name().unwrap_or_default()), fs::read(&file)?)?;
    }
    Ok(())
}

fn trial(NewFinding { name, queue, acts, difference, .. }: &NewFinding) -> Option<Trial> {
    let difference = difference.as_ref()?;
    let [before, after] = difference.sides.clone().map(|it| format!("{} {it}", difference.object));
    Some(Trial::History {
        object: queue.clone(),
        steps: acts.clone(),
        before,
        after,
        stops_work: difference.stops_work_in == Some(1),
        file: format!("{FOLDER}/{name}.md"),
    })
}
