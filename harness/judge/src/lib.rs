//! Judges a recorded Kueue upgrade. No network and no async: a verdict is a pure function of a
//! run folder.
//!
//! The items at the top of this crate are its stable API. Its modules serve the other crates of
//! this workspace, and may change in any release.

mod checker;
mod checks;
mod cluster;
pub mod comparison;
mod deadlines;
pub mod dump;
mod dump_pair;
mod duty_cache;
pub mod explain;
mod findings;
pub mod forecast;
mod grace;
mod intents;
pub mod judge;
mod lapses;
mod ledger;
mod limits;
mod milestones;
mod moment;
mod overlap;
mod placement;
mod recent_use;
mod relevance;
mod report;
mod root_cause;
pub mod run_folder;
mod scheduler;
mod snapshot;
mod starvation;
mod subjects;
pub mod timeline;
mod verdict;

pub use queueproof_model::{
    cause::{Cause, CauseCode},
    check::{Check, Family},
    finding::{Finding, Milestone, Severity},
    manifest::Policy,
    pattern::Expectation,
};
pub use report::{Conversion, Coverage, Report, RootCause, Verdict};
pub use run_folder::{FolderError, check};
pub use snapshot::Snapshots;
