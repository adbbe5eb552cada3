//! Carries out a plan on a cluster, forwards or back.
//!
//! Every step reads the cluster and does what is left to do, so a run may be killed after any write.
//! Nothing here deletes an object of Kueue's: one whose version ends is converted in place.

mod backup;
mod cluster;
mod comparison;
mod edits;
mod engine;
mod fleet;
mod hop;
pub mod installers;
mod journal;
mod lock;
mod options;
mod position;
mod prepared;
mod questions;
mod run;
pub mod steps;

pub use backup::as_manifest;
pub use cluster::Client;
pub use engine::{Outcome, carry_out};
pub use fleet::{Member, carry_out_fleet};
pub use options::{Committer, Goal, Options, Pace};
pub use prepared::objects_in;
