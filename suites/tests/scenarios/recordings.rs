//! The recordings of runs on real Kueue.

use std::{collections::BTreeSet, fmt::Write, fs, sync::LazyLock};

use queueproof_judge::{
    Finding, Report,
    run_folder::{judge_history, read_manifest},
};
use queueproof_lab::Settings;
use queueproof_model::manifest::{MANIFEST, Manifest};
use queueproof_store::Table;

use crate::{
    assert_passes, judge_recording,
    live::{FLUX_STAND_INS, TRUE_0_20},
    recording,
};

/// Those of every scenario but the ones that need Kueue 0.20.3 itself, which has not been run.
pub(crate) static ALL: LazyLock<Vec<Report>> = LazyLock::new(|| {
    let scenarios = queueproof_suites::all();
    let names = scenarios.iter().map(|it| it.name()).filter(|it| !TRUE_0_20.contains(it));
    names.map(judge_recording).collect()
});

pub(crate) fn history(name: &str) -> String {
    let packed = fs::File::open(recording(name).join("history.jsonl.gz")).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap()
}

#[test]
fn they_are_judged_as_when_they_ran() {
    let mut deviations = String::new();
    for report in &*ALL {
        assert_passes(report);
        let stood_in_for: &[&str] = match &report.scenario {
            name if name.contains("apache") => &["Apache Spark Operator"],
            name if name.contains("flux") => &FLUX_STAND_INS,
            _ => &[],
        };
        assert_eq!(report.stood_in_for, stood_in_for);
        let ids =
            BTreeSet::from_iter(report.findings.iter().filter_map(|it| it.deviation.as_deref()));
        if !ids.is_empty() {
            writeln!(deviations, "{}: {ids:?}", report.scenario).unwrap();
        }
    }
    insta::assert_snapshot!("known-deviations", deviations);
}

#[test]
fn the_undercharge_is_reported_with_its_size() {
    let report = judge_recording("spark-kubeflow-admission-0.18.1");
    let of_example = report.findings.iter().filter(|it| it.object.contains("cores-only"));
    assert_eq!(
        Vec::from_iter(of_example.map(|it| it.message.split(',').take(2).collect::<String>())),
        [
            "is charged 0 cpu and its pods ask for 3: 3 too little",
            "is charged 1536Mi memory and its pods ask for 2688Mi: 1152Mi too little",
        ]
    );
}

#[test]
fn they_hold_no_schema_chart_text_or_password() {
    assert!(history("upgrade-5.1").contains("DB_PASSWORD"));
    let bulk = ["openAPIV3Schema", "controller_manager_config"];
    let private = ["\"Secret\",\"metadata\"", "hunter2", "BEGIN ", "/root/", "/home/"];
    for scenario in queueproof_suites::all().iter().filter(|it| !TRUE_0_20.contains(&it.name())) {
        let (name, history) = (scenario.name(), history(scenario.name()));
        for text in bulk.iter().chain(&private) {
            assert!(!history.contains(text), "{name} holds {text}");
        }
    }
}

/// Most recordings are of format 1, whose expectations and deviations matched messages. So this tests
/// both the migration and today's patterns, each against the other.
#[test]
fn todays_scenarios_and_table_say_the_same_of_them() {
    let (table, scenarios) = (Table::built_in().unwrap(), queueproof_suites::all());
    let weights = |report: &Report| {
        let weight = |it: &Finding| {
            (it.object.clone(), it.cause.code(), it.severity, it.deviation.clone(), it.expected)
        };
        (report.outcome, Vec::from_iter(report.findings.iter().map(weight)))
    };
    for recorded in &*ALL {
        let (name, folder) = (&recorded.scenario, recording(&recorded.scenario));
        let scenario = scenarios.iter().find(|it| it.name() == name).unwrap();
        let Manifest { requires, expects, allows, policy, .. } =
            scenario.manifest(&Settings::default());
        let mut manifest =
            Manifest { expects, allows, ..read_manifest(&folder.join(MANIFEST)).unwrap() };
        assert_eq!(manifest.requires, requires, "{name}");
        assert_eq!(manifest.policy.deny, policy.deny, "{name}");
        for release in manifest.subjects.iter_mut().map(|it| &mut it.release) {
            release.known_deviations =
                table.release(&release.name).unwrap().known_deviations.clone();
        }
        let today = judge_history(manifest, &folder, &Default::default());
        assert_eq!(weights(&today), weights(recorded), "{name}: {:?}", today.unmet);
    }
}

/// Its manager began on 0.12.2, and what that release has left behind is not blamed on the last.
#[test]
fn a_fleet_has_gone_through_its_plan_with_no_job_lost_or_run_twice() {
    let report = judge_recording("rehearsal-of-a-fleet");
    assert_passes(&report);
    let runs = report.checks.iter().find(|it| it.check == queueproof_judge::Check::RunsOnce);
    assert!(runs.unwrap().exercised > 8, "{:?}", report.checks);
    let ends = report.subjects.iter().filter(|it| it.starts_with("Kueue 0.20-pre"));
    assert_eq!(ends.count(), 3);
}
