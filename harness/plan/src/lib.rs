//! Says what an upgrade would do to one cluster, and writes the plan that `upgrade` carries out.

mod cluster;
mod commits;
mod convert;
mod files;
mod fleet;
mod keeping;
mod managers;
mod plan;
mod route;
mod saved;
mod settings;
mod settled;
pub mod skew;
mod steps;
#[cfg(test)]
mod tests;
mod text;
mod warnings;

pub use cluster::{ClusterDescription, Given, full_name};
pub use commits::reconciler_kind;
pub use convert::{Conversion, Converter, Remark};
pub use fleet::{FLEET_FILE, FleetPlan, MANAGER, Member, Move, SavedFleet, members};
pub use plan::{Plan, may_change};
pub use route::{Route, Stop};
pub use saved::{EXPECT, EXPECT_BACK, PAUSE, PLAN_FILE, SETTINGS, SavedPlan, SavedStop};
pub use settings::{ManagerSettings, flag_list, flag_values, merge_patch};
pub use skew::ALONE;
pub use steps::{Hop, Step, Steps};
pub use warnings::{
    Answer, AnsweredNote, Level, Note, Rule, SPARK_RESTARTS, TOPOLOGY_NAME, Warning, WarningId,
    rules,
};

/// Marks the namespace of a rehearsal's Kueue with the cluster that it stands for.
pub const REHEARSAL_OF: &str = "queueproof.dev/rehearsal-of";
