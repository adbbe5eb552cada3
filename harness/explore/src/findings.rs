//! The files that an exploration leaves for each finding.

use std::{fs, io, path::Path};

use anyhow::Result;
use queueproof_host::private;
use queueproof_judge::{Expectation, behaviour::Difference};
use queueproof_lab::{ScenarioFile, steps::Differs};
use queueproof_model::{
    manifest::{HISTORY, Manifest, WORKERS},
    yaml,
};
use queueproof_recorder::save_manifest;
use serde::{Deserialize, Serialize};

use crate::{
    baseline::Known,
    causes::queue_of,
    group::{Example, Group},
    outcome::Recording,
    symptom::{Sort, Symptom},
    write_up,
};

pub(crate) const FINDINGS: &str = "findings";
pub(crate) const SUSPECTS: &str = "suspects";
/// The folders of the two recordings of a difference.
const SIDES: [&str; 2] = ["older", "newer"];

#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// The ClusterQueue of the job that it is about.
    pub queue: String,
    /// Its steps, in words.
    pub acts: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<Difference>,
    /// The entry by which a baseline would know it.
    pub known_as: Known,
}

impl NewFinding {
    pub(crate) fn of(group: &Group) -> Self {
        let Example { outcome, symptom, .. } = &group.example;
        Self {
            name: group.name.clone(),
            about: group.example.about(),
            histories: group.histories,
            objects: outcome.played.objects.len(),
            steps: outcome.played.steps.len(),
            shown: group.shown,
            queue: queue_of(symptom.object(), &outcome.played).unwrap_or_default(),
            acts: outcome.played.acts().map(write_up::in_words).collect(),
            difference: if let Symptom::Difference(it) = symptom { Some(it.clone()) } else { None },
            known_as: group.as_known(),
        }
    }
}

/// `stem`, or else that with the lowest number that makes it new.
pub(crate) fn new_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    [stem.to_owned()].into_iter().chain(numbered).find(|it| !is_taken(it)).unwrap_or_default()
}

/// The file expects the finding's cause, on an object of its kind whose name holds the same job or queue.
fn scenario_file(group: &Group) -> ScenarioFile {
    let Example { setup, outcome, symptom } = &group.example;
    let mut file = setup.file(outcome.played.clone());
    file.about = group.example.about();
    if let Symptom::Difference(Difference { object, sides, .. }) = symptom {
        file.differs = Some(Differs { object: object.clone(), sides: sides.clone() });
    }
    let violation = symptom.finding().map(|it| Symptom::Violation(it.clone().into()).sort());
    if let Some(Sort::Cause(cause)) = violation {
        let kind = symptom.object().split('/').next().unwrap_or_default();
        let subject = group.example.clues().subject.map(|subject| format!("/*{}", subject.name));
        file.expects =
            vec![Expectation { object: format!("{kind}{}*", subject.unwrap_or_default()), cause }];
        file.is_a_race =
            setup.workers.is_empty() && group.shown.is_none_or(|(shown, of)| shown < of);
    }
    file
}

/// Writes a scenario file, a report and the recording, in place of any that the group had. Each file
/// appears whole, so a run that is killed leaves all that it has announced.
pub(crate) fn save(folder: &Path, group: &Group) -> Result<()> {
    let [shelf, other] =
        if group.is_finding() { [FINDINGS, SUSPECTS] } else { [SUSPECTS, FINDINGS] };
    let (name, outcome) = (&group.name, &group.example.outcome);
    let path = folder.join(shelf).join(name);
    for (side, outcome) in SIDES.iter().zip(outcome.sides()) {
        let run =
            if group.example.setup.against.is_some() { path.join(side) } else { path.clone() };
        save_recording(&outcome.recording, name, &run)?;
        for (worker, recording) in outcome.recording.0.workers.iter().zip(&outcome.workers) {
            save_recording(recording, name, &run.join(WORKERS).join(worker))?;
        }
    }
    private::write(&path.with_extension("md"), write_up::markdown(group)?)?;
    private::write(&path.with_extension("yaml"), yaml::print(&scenario_file(group))?)?;
    Ok(remove_from(&folder.join(other), name)?)
}

fn save_recording((manifest, records): &Recording, name: &str, run: &Path) -> Result<()> {
    private::create_folder(run)?;
    let lines = records.iter().map(|it| Ok(serde_json::to_string(it)? + "\n"));
    private::write(&run.join(HISTORY), lines.collect::<Result<String>>()?)?;
    save_manifest(&Manifest { scenario: name.into(), ..manifest.clone() }, run)
}

pub(crate) fn remove(folder: &Path, name: &str) -> io::Result<()> {
    [FINDINGS, SUSPECTS].iter().try_for_each(|shelf| remove_from(&folder.join(shelf), name))
}

fn remove_from(shelf: &Path, name: &str) -> io::Result<()> {
    let path = shelf.join(name);
    if path.exists() {
        ["yaml", "md"].iter().try_for_each(|it| fs::remove_file(path.with_extension(it)))?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

/// Copies the files of a finding to another folder of findings, under a new name.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(from) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from)?);
        match entry.file_type().is_dir() {
            true => private::create_folder(&target)?,
            false => private::write(&target, fs::read(entry.path())?)?,
        }
    }
    let [old, new] = [from, to]
        .map(|it| write_up::replay_command(&it.file_name().unwrap_or_default().to_string_lossy()));
    let report = fs::read_to_string(from.with_extension("md"))?.replace(&old, &new);
    private::write(&to.with_extension("md"), report)?;
    Ok(private::write(&to.with_extension("yaml"), fs::read(from.with_extension("yaml"))?)?)
}
