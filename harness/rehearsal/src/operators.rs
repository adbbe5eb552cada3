//! The operators that a user's jobs need.

use anyhow::Result;
use queueproof_cluster::Provider;
use queueproof_model::jobs::{Controller, JOB_KINDS};
use queueproof_store::Store;

use super::{input::Input, left_out::Reason};

/// Returns their releases, and leaves out the jobs whose operator cannot run. Spark's operator can
/// run on every provider, and is downloaded if the store lacks it.
pub(super) fn choose(input: &mut Input, store: &Store, provider: &Provider) -> Result<Vec<String>> {
    let mut releases = Vec::new();
    for kind in JOB_KINDS.into_iter().filter(|it| it.is_custom()) {
        if !input.jobs.iter().any(|it| it.kind == kind) {
            continue;
        }
        let rows = store.table.releases.iter().rev();
        let rows =
            Vec::from_iter(rows.filter(|it| kind.controller == Controller::Operator(it.program)));
        let mut usable = rows.first().copied().filter(|_| kind.is_spark);
        for row in &rows {
            usable = usable.or(store.best_entry(row)?.map(|_| *row));
        }
        let reason = match (usable, rows.first()) {
            _ if matches!(provider, Provider::Existing(_)) && !kind.is_spark => {
                Reason::BorrowedCluster
            }
            (Some(row), _) => {
                releases.extend((!releases.contains(&row.name)).then(|| row.name.clone()));
                continue;
            }
            (None, Some(newest)) => Reason::NotInStore(newest.name.clone()),
            (None, None) => Reason::NoOperator,
        };
        input.leave_out_jobs(|it| (it.kind == kind).then(|| reason.clone()));
    }
    Ok(releases)
}
