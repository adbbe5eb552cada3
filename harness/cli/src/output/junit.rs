//! `junit.xml`.

use std::time::Duration;

use anyhow::Result;
use queueproof_judge::{Report, Verdict};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{headline, terminal, title};

pub(super) fn document(reports: &[Report]) -> Result<String> {
    let mut suite = TestSuite::new("queueproof");
    suite.add_test_cases(reports.iter().map(case));
    let mut document = quick_junit::Report::new("queueproof");
    document.add_test_suite(suite);
    Ok(document.to_string()?)
}

/// An inconclusive scenario is an error and not a skip, which CI tools would show as green.
fn case(report: &Report) -> TestCase {
    let summary = terminal::summary(report);
    let mut status = match report.outcome {
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Verdict::Inconclusive => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message(headline(report)).set_description(summary.clone());
    let mut case = TestCase::new(title(report), status);
    case.set_classname("queueproof").set_system_out(summary);
    case.set_time(Duration::from_secs_f64(report.seconds));
    case
}
