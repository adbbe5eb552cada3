//! The scenarios. One definition serves `cargo test` and `queueproof run`.

mod apache;
pub mod bench;
mod bugs;
mod cases;
mod changes;
mod expected;
mod faults;
mod files;
mod gitops;
mod hops;
mod installs;
mod kinds;
mod kubeflow;
mod ordering;
mod queues;
mod refusals;
mod releases;
mod resume;
mod rollback;
mod saved_jobs;
mod seed;
mod settings;
pub mod skew;
mod spark_jobs;
mod spark_users;
mod tenants;
mod upgrades;

use queueproof_lab::Scenario;

pub use files::from_files;

/// Every scenario, in the order of `queueproof list`.
pub fn all() -> Vec<Scenario> {
    upgrades::scenarios()
        .chain(kinds::upgrade::scenarios())
        .chain(installs::scenarios())
        .chain(gitops::scenarios())
        .chain(refusals::scenarios())
        .chain(settings::scenarios())
        .chain([changes::scenario()])
        .chain(resume::scenarios())
        .chain(rollback::scenarios())
        .chain(faults::scenarios())
        .chain(bugs::scenarios())
        .chain(from_files())
        .chain(skew::scenarios())
        .chain(ordering::scenarios())
        .chain(kinds::ordering::scenarios())
        .chain(kubeflow::scenarios())
        .chain(apache::scenarios())
        .collect()
}
