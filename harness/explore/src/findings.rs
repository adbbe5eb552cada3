//! The files that an exploration leaves for each finding.

use std::path::Path;

use anyhow::Result;
use queueproof_host::private;
use queueproof_judge::{Expectation, Finding};
use queueproof_lab::ScenarioFile;
use queueproof_model::{
    manifest::{HISTORY, Manifest},
    yaml,
};
use queueproof_recorder::save_manifest;
use serde::Serialize;

use crate::{
    causes::trigger,
    reduction::{Example, Group},
    runner::Outcome,
    shared_cluster::Breakdown,
    write_up,
};

#[derive(Debug, Serialize)]
pub struct NewFinding {
    /// Of its files in its folder.
    pub name: String,
    pub about: String,
    /// How many generated histories it ended.
    pub histories: u64,
    pub objects: usize,
    pub steps: usize,
    /// In how many replays it showed, and of how many.
    pub shown: Option<(usize, usize)>,
    #[serde(skip)]
    pub finding: Finding,
}

/// Groups that have been shrunk to the same acts are one, whichever came last when they were found.
fn merged(mut groups: Vec<Group>) -> Vec<Group> {
    groups.sort_by_key(|it| {
        (it.shown.is_none_or(|it| it.0 == 0), it.example.outcome.played.steps.len())
    });
    let mut all = Vec::<Group>::new();
    for mut group in groups {
        group.trigger = trigger(&group.example.finding, &group.example.outcome.played);
        match all.iter_mut().find(|it| it.is_like(&group)) {
            Some(same) => same.histories += group.histories,
            None => all.push(group),
        }
    }
    all
}

/// The file expects the finding's cause, on an object of its kind whose name holds the same job or queue.
fn scenario_file(group: &Group) -> Result<ScenarioFile> {
    let Example { setup, outcome, finding } = &group.example;
    let kind = finding.object.split('/').next().unwrap_or_default();
    let subject = group.example.clues().subject.map(|subject| format!("/*{}", subject.name));
    let object = format!("{kind}{}*", subject.unwrap_or_default());
    let mut file = ScenarioFile::new(&setup.release, outcome.played.clone());
    file.about = group.about();
    file.expects =
        vec![Expectation { object, cause: serde_json::from_value(group.sort.clone().into())? }];
    file.is_a_race = group.shown.is_none_or(|(shown, of)| shown < of);
    file.settings = setup.settings.as_object().cloned().unwrap_or_default();
    Ok(file)
}

/// Each finding gets a scenario file, a report, and the recording that shows it.
pub(crate) fn write(folder: &Path, groups: Vec<Group>) -> Result<Vec<NewFinding>> {
    let mut findings = Vec::<NewFinding>::new();
    for group in merged(groups) {
        let after = group.trigger.as_ref().map(|it| format!("-after-{it}")).unwrap_or_default();
        let stem = match group.broke_by() {
            Some(Breakdown::Hang) => "manager-hangs".into(),
            _ => format!("{}{after}", group.example.finding.cause.code()),
        };
        let mut names = (1..).map(|it| if it == 1 { stem.clone() } else { format!("{stem}-{it}") });
        let name =
            names.find(|name| findings.iter().all(|it| it.name != *name)).unwrap_or_default();
        let (replay, Outcome { played, recording: (manifest, records), .. }) =
            (scenario_file(&group)?, &group.example.outcome);
        let run = folder.join(&name);
        private::create_folder(&run)?;
        private::write(&run.with_extension("yaml"), yaml::print(&replay)?)?;
        private::write(&run.with_extension("md"), write_up::markdown(&name, &group)?)?;
        save_manifest(&Manifest { scenario: name.clone(), ..manifest.clone() }, &run)?;
        let lines = records.iter().map(|it| Ok(serde_json::to_string(it)? + "\n"));
        private::write(&run.join(HISTORY), lines.collect::<Result<String>>()?)?;
        let (objects, steps, about) = (played.objects.len(), played.steps.len(), replay.about);
        let Group { histories, shown, example: Example { finding, .. }, .. } = group;
        findings.push(NewFinding { name, about, histories, objects, steps, shown, finding });
    }
    Ok(findings)
}
