//! Starts a cluster, runs a scenario on it and records what happens.
//!
//! A [`Scenario`] is a story told to a [`Lab`]. The documented items are the stable API. The
//! hidden modules serve the command line and the suites, and may change in any release.

mod api;
mod chart;
mod crd;
mod embedded;
mod existing;
mod faults;
mod health;
mod helm;
mod helm_record;
mod images;
mod job;
mod job_pod;
mod kind;
mod kueue;
mod lab;
mod manager;
mod mishaps;
mod objects;
mod old_work;
mod operator;
mod owed_writes;
mod owned_folder;
mod phases;
mod platform;
mod process;
mod recorder;
mod role;
mod scenario;
mod script_sandbox;
mod seed;
mod settings;
#[cfg(test)]
mod test_server;
mod tripwire;
mod wait;

#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod kustomize;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod private;
#[doc(hidden)]
pub mod rehearsal;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod store;

pub use cluster::{ExistingCluster, KindCluster, Provider};
pub use faults::Snapshot;
pub use job::Job;
pub use kueue::Kueue;
pub use lab::Lab;
pub use operator::Operator;
#[doc(hidden)]
pub use phases::migrate_as_hyperpod_does;
pub use phases::{Blow, Migration, Mistake, Phase};
pub use platform::Platform;
pub use queueproof_stand_ins::Defect;
pub use scenario::{Needs, Scenario};
pub use settings::{Settings, Subjects};
pub use store::Mirrors;

/// An argument or a file of the user's that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[doc(hidden)]
pub struct BadInput(pub String);

/// rustls needs one provider for the process, and another user of it may have chosen already.
/// ring is the one that kube uses, and unlike the default it builds with a C compiler alone.
#[allow(deprecated)]
fn use_ring() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    let ring = rustls::crypto::ring::default_provider();
    let _ = ring.clone().install_default();
    ring.into()
}

/// With a salt that is not kept.
#[doc(hidden)]
pub fn new_masker() -> anyhow::Result<queueproof_judge::masking::Masker> {
    Ok(queueproof_judge::masking::Masker::new(random_secret()?))
}

fn random_secret() -> anyhow::Result<[u8; 32]> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(secret)
}
