//! The operators that a user's jobs need.

use anyhow::Result;
use queueproof_cluster::Provider;
use queueproof_model::{jobs::Controller, release::Program};
use queueproof_store::Store;

use super::{input::Input, left_out::Reason};

/// Returns their releases, and leaves out the jobs whose operator the store lacks.
pub(super) fn choose(input: &mut Input, store: &Store, provider: &Provider) -> Result<Vec<String>> {
    if matches!(provider, Provider::Existing(_)) {
        input.leave_out_jobs(|it| it.kind.is_custom().then_some(Reason::BorrowedCluster));
    }
    let rows = |program| store.table.releases.iter().rev().filter(move |it| it.program == program);
    let spark = rows(Program::KubeflowOperator).next().filter(|_| !input.applications.is_empty());
    let mut releases = Vec::from_iter(spark.map(|it| it.name.clone()));
    let mut controllers = Vec::new();
    for kind in input.jobs.iter().map(|it| it.kind).filter(|it| it.is_custom()) {
        if !controllers.contains(&kind.controller) {
            controllers.push(kind.controller);
        }
    }
    for controller in controllers {
        let own = match controller {
            Controller::Operator(program) => Vec::from_iter(rows(program)),
            _ => Vec::new(),
        };
        let mut stored = None;
        for row in &own {
            stored = stored.or(store.best_entry(row)?.map(|_| row.name.clone()));
        }
        let reason =
            own.first().map_or(Reason::NoOperator, |it| Reason::NotInStore(it.name.clone()));
        match stored {
            Some(release) => releases.push(release),
            None => input
                .leave_out_jobs(|it| (it.kind.controller == controller).then(|| reason.clone())),
        }
    }
    Ok(releases)
}
