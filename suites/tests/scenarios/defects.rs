//! Each defect of the Apache operator's stand-in is caught, first by the rule that is meant for it.

use std::time::Duration;

use queueproof_judge::{
    Check::{self, *},
    Report, Severity, Verdict,
};
use queueproof_lab::{
    Defect::{self, *},
    Subjects,
};
use rstest::rstest;

use crate::{judge_recording, run};

/// Its scenario and rule, and the check that must find it there, with its words.
fn trap(defect: Defect) -> (&'static str, &'static str, Check, &'static str) {
    match defect {
        ReleasesFirst => {
            ("release-apache-attempts", "B2", ReleasedAfterPods, "while pods were running")
        }
        IgnoresExecutors => {
            ("release-apache-attempts", "B2", ReleasedAfterPods, "freed its quota while pods were")
        }
        ReusesAdmission => (
            "release-apache-attempts",
            "B3",
            ReleaseRules,
            "\"ScheduledToRestart\" before SparkApplication/b3-2/retried has no Workload",
        ),
        StopsAtForbidden => {
            ("release-apache-refusals", "B9", QuotaReturned, "its pods have not been told to stop")
        }
        NeverRetriesRelease => {
            ("release-apache-refusals", "B10", QuotaReturned, "has ended and no pod of it runs")
        }
        WaitsForEver => {
            ("release-apache-deadlines", "B5", QuotaReturned, "the time to wait for its pods is up")
        }
        KeepsFailedCluster => {
            ("release-apache-clusters", "B17", QuotaReturned, "Apache SparkCluster pool has ended")
        }
        other => panic!("{other} has no rule"),
    }
}

fn assert_caught(defect: Defect, report: &Report) {
    let (scenario, rule, check, words) = trap(defect);
    assert_eq!(
        (report.scenario.as_str(), report.outcome),
        (scenario, Verdict::Fail),
        "{:?}",
        report.doubts
    );
    let violations =
        Vec::from_iter(report.findings.iter().filter(|it| it.severity == Severity::Violation));
    let first_step = &violations[0].step;
    assert!(first_step.starts_with(&format!("{rule}:")), "{violations:#?}");
    let of_rule = || violations.iter().filter(|it| it.step == *first_step);
    assert!(of_rule().any(|it| it.check == check && it.message.contains(words)), "{violations:#?}");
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
