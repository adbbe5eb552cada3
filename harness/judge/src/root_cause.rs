//! When an upgrade did not happen, or its manager does not run, most else that is found follows
//! from that.

use crate::{Check, Finding, RootCause, Severity};

/// These fail wherever the manager that should run does not.
const NEED_THE_MANAGER: [Check; 11] = [
    Check::QueuesStayActive,
    Check::StoredVersions,
    Check::ManagedFields,
    Check::ManagerLeads,
    Check::WebhooksReachable,
    Check::AdmittedInTime,
    Check::StartedInTime,
    Check::StatusIsTrue,
    Check::BehaviourKept,
    Check::NewJobRuns,
    Check::QuotaReturned,
];

/// From the least telling to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Failure {
    NoManager,
    OtherRelease,
    Step,
    Crash,
}

#[derive(Default)]
pub(crate) struct RootCauses {
    /// With the index of the finding that shows it.
    best: Option<(Failure, usize, RootCause)>,
}

impl RootCauses {
    pub(crate) fn offer(&mut self, failure: Failure, finding: usize, cause: RootCause) {
        if self.best.as_ref().is_none_or(|it| it.0 < failure) {
            self.best = Some((failure, finding, cause));
        }
    }

    /// Marks what follows from the root cause, and returns that. A lost object never does.
    pub(crate) fn fold(self, findings: &mut [Finding]) -> Option<RootCause> {
        let (failure, own, cause) = self.best?;
        findings.get(own).filter(|it| it.severity == Severity::Violation)?;
        // A script may fail after its upgrade, and then what is wrong is wrong by itself.
        for (index, finding) in findings.iter_mut().enumerate() {
            let is_unreadable = finding.object.starts_with("CustomResourceDefinition/");
            finding.consequence = failure != Failure::Step
                && index != own
                && finding.severity == Severity::Violation
                && (NEED_THE_MANAGER.contains(&finding.check)
                    || finding.check == Check::RunbookCompletes && failure == Failure::Crash
                    || is_unreadable && failure != Failure::OtherRelease);
        }
        Some(cause)
    }
}
