//! Kueue under a reconciler, which reverts what a script does, prunes, and rolls back by itself.

mod argo;
mod flux;

use queueproof_lab::{Needs, Scenario};

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let all = argo::scenarios().into_iter().chain(flux::scenarios());
    all.map(|it| it.needs(Needs::RealSubjects).needs_own_cluster())
}
