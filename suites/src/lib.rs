//! The scenarios. One definition serves `cargo test` and `queueproof run`.

mod faults;
mod tenants;
mod upgrades;

use queueproof_lab::Scenario;

/// Every scenario, in the order of `queueproof list`.
pub fn all() -> Vec<Scenario> {
    vec![upgrades::from_5_1(), faults::stale_managed_fields(), faults::flattened_cohorts()]
}
