//! Starts a cluster, runs a scenario on it and records what happens.
//!
//! A [`Scenario`] is a story told to a [`Lab`]. The items at the top of this crate are its stable
//! API. Its modules serve the other crates of this workspace, and may change in any release.

mod argo;
pub mod autoscaler;
pub mod chart;
mod checkpoints;
pub mod commits;
mod edits;
mod ending;
mod faults;
mod fleet;
mod flux;
mod followed;
pub mod helm;
pub mod hopsworks;
pub mod hyperpod;
mod job;
mod job_kinds;
mod kueue;
mod lab;
mod lineage;
pub mod objects;
mod operator;
pub mod owed_writes;
pub mod published;
pub mod releases;
pub mod repository;
pub mod rules;
pub mod running;
mod scenario;
mod servers;
pub mod session;
mod settings;
pub mod steps;
pub mod upgrade;

pub use argo::Argo;
pub use faults::Snapshot;
pub use flux::Flux;
pub use hopsworks::{Fault, Migration, Mistake, Phase, Platform};
pub use job::Job;
pub use kueue::Kueue;
pub use lab::{Lab, Worker};
pub use operator::Operator;
pub use queueproof_cluster::{ExistingCluster, KindCluster, Provider};
pub use queueproof_stand_ins::Defect;
pub use queueproof_store::{Mirrors, Needs, Subjects};
pub use scenario::Scenario;
pub use settings::Settings;
pub use steps::{CheckState, Name, ScenarioFile, Step};
