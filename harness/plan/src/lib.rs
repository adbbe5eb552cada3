//! Says what an upgrade would do to one cluster, and writes the script that carries it out.

mod cluster;
mod commits;
mod files;
mod guard;
mod plan;
mod route;
mod script;
mod settings;
mod steps;
#[cfg(test)]
mod tests;
mod text;
mod warnings;

pub use cluster::{Cluster, Given, full_name};
pub use files::SCRIPT;
pub use plan::Plan;
pub use route::{Route, Stop};
pub use settings::Settings;
pub use warnings::{Level, Warning};

/// Marks the namespace of a rehearsal's Kueue with the cluster that it stands for.
pub const REHEARSAL_OF: &str = "queueproof.dev/rehearsal-of";
