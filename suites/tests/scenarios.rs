//! The scenarios: on stand-ins, on real Kueue, and as recordings of real runs. All three must give
//! the same snapshots.

use std::{fs, path::Path};

use queueproof_judge::{Policy, Report, Severity, Verdict};
use queueproof_lab::{Settings, Subjects};
use rstest::rstest;

/// Makes the list and both tests of each name at once, so that no scenario can lack one.
macro_rules! core_set {
    ($($name:tt),+) => {
        const CORE: &[&str] = &[$($name),+];

        #[rstest]
        #[tokio::test]
        async fn on_stand_ins(#[values($($name),+)] name: &str) {
            assert_passes(&run(name, Subjects::StandIns).await);
        }

        #[rstest]
        #[tokio::test]
        #[ignore = "needs Kueue in the store, or its registry"]
        async fn on_real_kueue(#[values($($name),+)] name: &str) {
            let report = run(name, Subjects::Real).await;
            assert_passes(&report);
            assert!(!report.stand_ins);
        }
    };
}

core_set!("upgrade-5.1", "fault-stale-managed-fields", "fault-flattened-cohorts");

async fn run(name: &str, subjects: Subjects) -> Report {
    let _ = tracing_subscriber::fmt().with_test_writer().with_target(false).try_init();
    let scenario = queueproof_suites::all().into_iter().find(|it| it.name() == name).unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{subjects:?}")).join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    println!("run folder: {}", folder.display());
    let mut settings = Settings::default();
    settings.subjects = subjects;
    scenario.run(&settings, &folder).await.unwrap()
}

fn recording(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/recordings").join(name)
}

fn assert_passes(report: &Report) {
    let surprises =
        report.findings.iter().filter(|it| it.severity == Severity::Violation && !it.expected);
    let (surprises, Report { doubts, unmet, .. }) = (Vec::from_iter(surprises), report);
    assert_eq!(
        report.outcome,
        Verdict::Pass,
        "{surprises:#?}\n{}\nnot found: {unmet:#?}",
        doubts.join("\n")
    );
    let is_fault = report.scenario.starts_with("fault-");
    assert_eq!(report.verdict, if is_fault { Verdict::Fail } else { Verdict::Pass });
    if !is_fault {
        insta::assert_snapshot!(
            format!("{}-preserved", report.scenario),
            report.snapshots.preserved
        );
        insta::assert_snapshot!(format!("{}-changes", report.scenario), report.snapshots.changes);
    }
}

#[test]
fn every_scenario_has_its_tests() {
    assert_eq!(Vec::from_iter(queueproof_suites::all().iter().map(|it| it.name())), CORE);
}

#[test]
fn recordings_of_kueue_are_judged_as_when_they_ran() {
    for name in CORE {
        let reports = queueproof_judge::check(&recording(name), &Policy::default()).unwrap();
        assert_passes(&reports[0]);
        assert!(!reports[0].stand_ins);
    }
}

#[test]
fn recordings_hold_no_schema_chart_text_or_password() {
    for name in CORE {
        let packed = fs::File::open(recording(name).join("history.jsonl.gz")).unwrap();
        let history = std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap();
        assert!(history.contains("DB_PASSWORD"));
        for text in [
            "openAPIV3Schema",
            "controller_manager_config",
            "\"Secret\",\"metadata\"",
            "hunter2",
            "BEGIN ",
        ] {
            assert!(!history.contains(text), "{name} holds {text}");
        }
    }
}
