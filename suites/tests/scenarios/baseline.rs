//! The built-in baseline of `explore`, against the recordings of the findings that it lists.

use std::{collections::BTreeSet, fs, path::Path};

use queueproof_explore::{Baseline, Symptom};
use queueproof_judge::{Severity, run_folder::read_manifest};
use queueproof_lab::ScenarioFile;
use queueproof_model::{manifest::MANIFEST, yaml};
use queueproof_store::KnownDifference;

use crate::{judge_recording, recording};

fn fixtures() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures"))
}

/// A scenario file, by its path under `fixtures/` with no ending.
pub(crate) fn file(path: &str) -> ScenarioFile {
    let text = fs::read_to_string(fixtures().join(format!("{path}.yaml"))).unwrap();
    ScenarioFile::read(yaml::parse(&text).unwrap()).unwrap()
}

fn names_in(folder: &str) -> BTreeSet<String> {
    let paths = fs::read_dir(fixtures().join(folder)).unwrap().map(|it| it.unwrap().path());
    paths.map(|it| it.file_stem().unwrap().to_str().unwrap().into()).collect()
}

#[test]
fn each_listed_finding_is_known_by_its_own_name() {
    let (baseline, mut wrong) = (Baseline::built_in(), Vec::new());
    for name in names_in("findings") {
        let file = file(&format!("findings/{name}"));
        let scenario = file.scenarios(&format!("found-{name}")).remove(0);
        let manifest = read_manifest(&recording(scenario.name()).join(MANIFEST)).unwrap();
        let findings = judge_recording(scenario.name()).findings.into_iter();
        let first = findings.filter(|it| it.severity == Severity::Violation).min_by_key(|it| it.ms);
        let symptom = match name.as_str() {
            "cohort-cycle" => Symptom::Hang(first.unwrap().into()),
            _ => Symptom::Violation(first.unwrap().into()),
        };
        let played = (&file.history(), &file.settings.clone().into());
        let known = baseline.explanation(&symptom, played, &[&manifest.subjects[0].release]);
        if known.is_none_or(|it| it.name != name) {
            wrong.push(format!("{name} is taken for {:?}: {symptom:?}", known.map(|it| &it.name)));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn it_knows_nothing_that_is_not_listed() {
    let mut listed = &names_in("findings") | &names_in("scenarios");
    listed.extend(KnownDifference::all().into_iter().map(|it| it.name));
    let page = include_str!("../../../docs/findings.md");
    listed.extend(
        page.lines().filter_map(|it| Some(it.strip_prefix("| `")?.split('`').next()?.into())),
    );
    let known = BTreeSet::from_iter(Baseline::built_in().known.into_iter().map(|it| it.name));
    assert_eq!(&known - &listed, BTreeSet::new());
}
