//! Each defect of the Apache operator's stand-in is caught, first by the rule that is meant for it.

use std::time::Duration;

use queueproof_judge::{CauseCode::*, Expectation, Report, Severity, Verdict};
use queueproof_lab::{
    Defect::{self, *},
    Subjects,
};
use rstest::rstest;

use crate::{judge_recording, run};

/// Its scenario and rule, and what must be found there.
fn trap(defect: Defect) -> (&'static str, &'static str, Expectation) {
    let (early, held) = (Expectation::of(EarlyRelease, "*"), Expectation::of(QuotaHeld, "*"));
    let ended = held.clone().with("state", "ended");
    let reused = Expectation::of(OutOfOrder, "Rule/B3")
        .with("early", "*ScheduledToRestart*")
        .with("awaited", "*/retried has no Workload");
    match defect {
        ReleasesFirst => ("release-apache-attempts", "B2", early.with("pods", "running")),
        IgnoresExecutors => ("release-apache-attempts", "B2", early),
        ReusesAdmission => ("release-apache-attempts", "B3", reused),
        StopsAtForbidden => ("release-apache-refusals", "B9", held.with("pods", "not-stopped")),
        NeverRetriesRelease => {
            ("release-apache-refusals", "B10", ended.with("pods", "none-running"))
        }
        WaitsForEver => ("release-apache-deadlines", "B5", held.with("pods", "overdue")),
        KeepsFailedCluster => ("release-apache-clusters", "B17", ended.with("job", "pool")),
        other => panic!("{other} has no rule"),
    }
}

fn assert_caught(defect: Defect, report: &Report) {
    let (scenario, rule, expected) = trap(defect);
    assert_eq!(report.scenario, scenario);
    assert_eq!(report.outcome, Verdict::Fail, "{:?}", report.doubts);
    let violations =
        Vec::from_iter(report.findings.iter().filter(|it| it.severity == Severity::Violation));
    let first_step = &violations[0].step;
    assert!(first_step.starts_with(&format!("{rule}:")), "{violations:#?}");
    let of_rule = || violations.iter().filter(|it| it.step == *first_step);
    assert!(of_rule().any(|it| expected.is_met_by(it)), "{violations:#?}");
    assert!(of_rule().any(|it| it.object == format!("Rule/{rule}")), "{violations:#?}");
}

#[rstest]
#[case::as_recorded(None)]
#[ignore = "takes long"]
#[case::slow_on_stand_ins(Some(Subjects::StandIns))]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Some(Subjects::RealWithApacheStandIn))]
#[tokio::test]
async fn is_caught(
    #[case] subjects: Option<Subjects>,
    #[values(
        ReleasesFirst,
        IgnoresExecutors,
        ReusesAdmission,
        StopsAtForbidden,
        NeverRetriesRelease,
        WaitsForEver,
        KeepsFailedCluster
    )]
    defect: Defect,
) {
    let Some(subjects) = subjects else {
        return assert_caught(defect, &judge_recording(&format!("defects/{defect}")));
    };
    let report = run(trap(defect).0, subjects, |settings| {
        settings.defect = Some(defect);
        // Most are found by a deadline, and the stand-ins need less time than Kueue does.
        if subjects == Subjects::StandIns {
            settings.bound = Duration::from_secs(15);
        }
    });
    assert_caught(defect, &report.await);
}
