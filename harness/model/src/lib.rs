//! The data that the other crates share. No network and no async.

pub mod cause;
pub mod check {
    pub use crate::cause::{Check, Family};
}
pub mod claim;
pub mod config;
pub mod convert;
pub mod defaults;
pub mod difference;
pub mod effective;
pub mod finding;
pub mod format_1;
pub mod gates;
pub mod gauges;
pub mod gitops;
pub mod health;
pub mod history;
pub mod installation;
pub mod intended;
pub mod jobs;
pub mod manifest;
pub mod masking;
pub mod object;
pub mod packed;
pub mod pattern;
mod program;
pub mod quantity;
pub mod queues;
pub mod release;
pub mod span;
pub mod trial;
pub mod values;
pub mod versioned;
pub mod versions;
pub mod work;
pub mod yaml;

/// An argument or a file of the user's that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);
