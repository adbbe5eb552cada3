//! The scenarios: on stand-ins, on real subjects, and as recordings of real runs. All three must
//! come to the same.

mod baseline;
mod checks_page;
mod defects;
mod differences;
mod golden;
mod kinds_page;
mod live;
mod recordings;
mod results_page;
mod rule_page;
mod skew_page;
mod warnings_page;

use std::{
    fs,
    path::{Path, PathBuf},
};

use queueproof_judge::{Policy, Report, Severity, Verdict};
use queueproof_lab::{ScenarioFile, Settings, Subjects};

async fn run(name: &str, subjects: Subjects, adjust: impl FnOnce(&mut Settings)) -> Report {
    let _ = tracing_subscriber::fmt().with_test_writer().with_target(false).try_init();
    let scenario = queueproof_suites::all().into_iter().find(|it| it.name() == name).unwrap();
    let mut settings = Settings::default();
    settings.subjects = subjects;
    adjust(&mut settings);
    let leaf = settings.defect.map_or(name.into(), |defect| format!("defects/{defect}"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(settings.provider().unwrap().name())
        .join(format!("{subjects:?}"))
        .join(leaf);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    println!("run folder: {}", folder.display());
    scenario.run(&settings, &folder).await.unwrap()
}

fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/recordings").join(name)
}

fn judge_recording(name: &str) -> Report {
    queueproof_judge::check(&recording(name), &Policy::default()).unwrap().remove(0)
}

/// The versions of Kueue that led in a run.
fn kueues_in(report: &Report) -> impl DoubleEndedIterator<Item = &str> {
    report.subjects.iter().filter_map(|it| it.strip_prefix("Kueue ")?.split(' ').next())
}

fn assert_passes(report: &Report) {
    let surprises =
        report.findings.iter().filter(|it| it.severity == Severity::Violation && !it.expected);
    let (surprises, Report { scenario, doubts, unmet, .. }) = (Vec::from_iter(surprises), report);
    let why = format!("{surprises:#?}\n{}\nnot found: {unmet:#?}", doubts.join("\n"));
    assert_eq!(report.outcome, Verdict::Pass, "{scenario}: {why}");
    match scenario.split('-').next().unwrap() {
        // The Workloads of Deployments and CronJobs have other names in every run.
        "upgrade" if scenario == "upgrade-all-kinds" => {}
        "upgrade" | "fresh" => assert_snapshots(report),
        "resume" if report.verdict == Verdict::Pass => {
            let uninterrupted = judge_recording("upgrade-5.1").snapshots.preserved;
            assert_eq!(report.snapshots.preserved, without_spark(&uninterrupted));
            assert!(!report.faults.is_empty());
        }
        "rollback" => {
            assert!(report.snapshots.changes.starts_with("bundled -> rolled-back\n  nothing\n"))
        }
        _ => {}
    }
}

fn assert_snapshots(report: &Report) {
    let (scenario, is_from_bundled) = (&report.scenario, report.scenario.starts_with("upgrade-5."));
    // Whichever platform they start on, they must end with the same objects.
    let objects = if is_from_bundled { "upgrade-5.1" } else { scenario.trim_end_matches("-flux") };
    insta::assert_snapshot!(format!("{objects}-preserved"), report.snapshots.preserved);
    insta::assert_snapshot!(format!("{scenario}-changes"), report.snapshots.changes);
    let deviation = Some("spark-restart-when-queued");
    let restarted = report.findings.iter().filter(|it| it.deviation.as_deref() == deviation);
    let expected = is_from_bundled.then_some("Pod/billing/rate-calls-early-driver");
    assert_eq!(Vec::from_iter(restarted.map(|it| it.object.as_str())), expected.as_slice());
}

fn without_spark(preserved: &str) -> String {
    let mut is_spark = false;
    let is_kept = |line: &&str| {
        is_spark = line.contains("<of SparkApplication") || is_spark && line.starts_with(' ');
        !is_spark
    };
    preserved.split_inclusive('\n').filter(is_kept).collect()
}

#[test]
fn the_schema_page_is_current() {
    assert_page_is_current("scenario.schema.json", &format!("{:#}\n", ScenarioFile::schema()));
}

/// Compares a generated page with the one in `docs/`, or writes it there.
fn assert_page_is_current(name: &str, page: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name);
    if std::env::var_os("QUEUEPROOF_WRITE_DOCS").is_some() {
        fs::write(&path, page).unwrap();
    }
    let written = fs::read_to_string(path).unwrap();
    assert_eq!(written, page, "run this again with QUEUEPROOF_WRITE_DOCS=1");
}
