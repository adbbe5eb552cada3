//! The scenarios: on stand-ins, on real subjects, and as recordings of real runs. All three must
//! come to the same.

mod defects;
mod live;
mod recordings;
mod rule_page;

use std::{
    fs,
    path::{Path, PathBuf},
};

use queueproof_judge::{Policy, Report, Severity, Verdict};
use queueproof_lab::{Settings, Subjects};

/// The scenarios that exist to show a violation.
const FAILING: [&str; 3] =
    ["fault-stale-managed-fields", "fault-flattened-cohorts", "spark-kubeflow-saved-jobs"];

async fn run(name: &str, subjects: Subjects, adjust: impl FnOnce(&mut Settings)) -> Report {
    let _ = tracing_subscriber::fmt().with_test_writer().with_target(false).try_init();
    let scenario = queueproof_suites::all().into_iter().find(|it| it.name() == name).unwrap();
    let mut settings = Settings::default();
    settings.subjects = subjects;
    adjust(&mut settings);
    let leaf = settings.defect.map_or(name.into(), |defect| format!("defects/{defect}"));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{subjects:?}")).join(leaf);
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

fn assert_passes(report: &Report) {
    let surprises =
        report.findings.iter().filter(|it| it.severity == Severity::Violation && !it.expected);
    let (surprises, Report { scenario, doubts, unmet, .. }) = (Vec::from_iter(surprises), report);
    assert_eq!(
        report.outcome,
        Verdict::Pass,
        "{scenario}: {surprises:#?}\n{}\nnot found: {unmet:#?}",
        doubts.join("\n")
    );
    let is_failing = FAILING.contains(&scenario.as_str());
    assert_eq!(report.verdict, if is_failing { Verdict::Fail } else { Verdict::Pass });
    if scenario.starts_with("upgrade-") {
        insta::assert_snapshot!(format!("{scenario}-preserved"), report.snapshots.preserved);
        insta::assert_snapshot!(format!("{scenario}-changes"), report.snapshots.changes);
        let restarted = report
            .findings
            .iter()
            .filter(|it| it.deviation.as_deref() == Some("spark-restart-when-queued"));
        assert_eq!(
            Vec::from_iter(restarted.map(|it| &it.object)),
            ["Pod/billing/rate-calls-early-driver"]
        );
    }
}
