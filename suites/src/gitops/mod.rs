//! Kueue under a reconciler, which reverts what a script does, prunes, and rolls back by itself.

mod argo;
mod flux;

use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{Needs, Scenario};

const CRDS: &str = "CustomResourceDefinition/*";

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    argo::scenarios()
        .into_iter()
        .chain(flux::scenarios())
        .map(|it| it.needs(Needs::RealSubjects).needs_own_cluster())
}

/// What follows when the CRDs go from under the default queues and one project.
fn with_queues_lost(scenario: Scenario) -> Scenario {
    scenario
        .expects(Expectation::of(Gone, "Cohort/cluster"))
        .expects(Expectation::of(Gone, "LocalQueue/analytics/other"))
        // Those with a finalizer go only if the manager still lets them.
        .expects(Expectation::of(Gone, "ClusterQueue/other").or(Terminating))
        .expects(Expectation::of(Gone, "ResourceFlavor/default-flavor").or(Terminating))
        .expects(Expectation::of(CrdGone, CRDS))
        .expects(Expectation::of(Unreadable, CRDS))
        .allows(Expectation::of(QueueInactive, "ClusterQueue/other"))
}
