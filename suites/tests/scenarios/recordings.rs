//! The recordings of runs on real Kueue.

use std::{collections::BTreeSet, fmt::Write, fs, sync::LazyLock};

use queueproof_judge::{
    Report,
    folder::{MANIFEST, Manifest, read_versioned},
};
use queueproof_lab::Settings;

use crate::{assert_passes, judge_recording, live::TRUE_0_20, recording};

/// Those of every scenario but the ones that need Kueue 0.20.3 itself, which has not been run.
pub(crate) static ALL: LazyLock<Vec<Report>> = LazyLock::new(|| {
    let scenarios = queueproof_suites::all();
    let names = scenarios.iter().map(|it| it.name()).filter(|it| !TRUE_0_20.contains(it));
    names.map(judge_recording).collect()
});

fn history(name: &str) -> String {
    let packed = fs::File::open(recording(name).join("history.jsonl.gz")).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap()
}

#[test]
fn they_are_judged_as_when_they_ran() {
    let mut deviations = String::new();
    for report in &*ALL {
        assert_passes(report);
        let stood_in_for: &[&str] =
            if report.scenario.contains("apache") { &["Apache Spark Operator"] } else { &[] };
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
    for scenario in queueproof_suites::all().iter().filter(|it| !TRUE_0_20.contains(&it.name())) {
        let (name, history) = (scenario.name(), history(scenario.name()));
        for text in [
            "openAPIV3Schema",
            "controller_manager_config",
            "\"Secret\",\"metadata\"",
            "hunter2",
            "BEGIN ",
            "/root/",
            "/home/",
        ] {
            assert!(!history.contains(text), "{name} holds {text}");
        }
    }
}

/// A recording that expects something else than its scenario would test yesterday's scenario.
#[test]
fn they_demand_what_their_scenarios_demand() {
    for scenario in queueproof_suites::all().iter().filter(|it| !TRUE_0_20.contains(&it.name())) {
        let recorded: Manifest =
            read_versioned(&recording(scenario.name()).join(MANIFEST)).unwrap();
        let demands = |it: Manifest| (it.requires, it.expects, it.allows, it.policy.deny);
        assert_eq!(
            demands(recorded),
            demands(scenario.manifest(&Settings::default())),
            "{}",
            scenario.name()
        );
    }
}
