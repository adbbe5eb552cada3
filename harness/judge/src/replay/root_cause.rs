//! When an upgrade did not happen, or its manager does not run, most else that is found follows
//! from that.

use queueproof_model::{
    cause::Cause,
    check::Check,
    finding::{Finding, Severity},
};

use crate::{checks, report::RootCause};

/// From the least telling to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    NoManager,
    OtherRelease,
    Step,
    Crash,
}

fn failure(Finding { cause, object, .. }: &Finding) -> Option<(Failure, String)> {
    Some(match cause {
        Cause::NoLeader { release } => {
            (Failure::NoManager, format!("No manager leads, where {release} should."))
        }
        Cause::ManagerGone => (Failure::NoManager, "No manager of Kueue's is ready.".into()),
        Cause::WrongLeader { release, image, .. } => (
            Failure::OtherRelease,
            format!("The upgrade did not happen: {image} leads, where {release} should."),
        ),
        Cause::StepFailed { error, refused: true } => {
            (Failure::Step, format!("{object} was refused: {error}"))
        }
        Cause::StepFailed { error, .. } => {
            (Failure::Step, format!("The upgrade did not come to its end: {error}"))
        }
        Cause::LeaderCrashes { .. } | Cause::ManagerCrashes { .. } => {
            (Failure::Crash, format!("The manager crashes: {object}."))
        }
        Cause::ManagerCannotStart { reason } => {
            (Failure::Crash, format!("The manager cannot start: {object} has {reason}."))
        }
        _ => return None,
    })
}

/// Marks what follows from the root cause, and returns that. A lost object never follows.
pub(crate) fn fold(findings: &mut [Finding]) -> Option<RootCause> {
    let violations = findings.iter().enumerate().filter(|it| it.1.severity == Severity::Violation);
    let failures = violations.rev().filter_map(|(index, it)| Some((index, failure(it)?)));
    let (own, (failure, summary)) = failures.max_by_key(|it| it.1.0)?;
    // A script may fail after its upgrade, and then what is wrong is wrong by itself.
    for (index, finding) in findings.iter_mut().enumerate() {
        let is_of_a_crd = matches!(finding.cause, Cause::Unreadable { .. } | Cause::CrdGone);
        finding.consequence = failure != Failure::Step
            && index != own
            && finding.severity == Severity::Violation
            && (checks::about(finding.check).needs_manager
                || finding.check == Check::RunbookCompletes && failure == Failure::Crash
                || is_of_a_crd && failure != Failure::OtherRelease);
    }
    let log = if let Cause::ManagerCrashes { log } = &findings[own].cause {
        log.clone()
    } else {
        Vec::new()
    };
    Some(RootCause { summary, log })
}
