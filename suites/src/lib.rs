//! The scenarios. One definition serves `cargo test` and `queueproof run`.

mod apache;
mod faults;
mod kubeflow;
mod ordering;
mod releases;
mod saved_jobs;
mod spark_jobs;
mod spark_users;
mod tenants;
mod upgrades;

use queueproof_lab::Scenario;

/// Every scenario, in the order of `queueproof list`.
pub fn all() -> Vec<Scenario> {
    let upgrades =
        [upgrades::from_5_1(), faults::stale_managed_fields(), faults::flattened_cohorts()];
    upgrades
        .into_iter()
        .chain(ordering::scenarios())
        .chain(kubeflow::scenarios())
        .chain(apache::scenarios())
        .collect()
}
