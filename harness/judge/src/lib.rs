//! Judges a recorded Kueue upgrade. No network and no async: a verdict is a pure function of a
//! run folder.
//!
//! The items at the top of this crate are its stable API. Its modules serve the other crates of
//! this workspace, and may change in any release.

pub mod behaviour;
mod checks;
pub mod forecast;
mod replay;
mod report;
mod scheduler;
mod state;
mod view;

pub use queueproof_model::{
    cause::{Cause, CauseCode},
    check::{Check, Family},
    finding::{Finding, Milestone, Severity},
    manifest::Policy,
    pattern::Expectation,
};
pub use replay::{
    comparison, explain, fleet, judge,
    run_folder::{self, FolderError, check},
};
pub use report::{Conversion, Coverage, Report, RootCause, Verdict, snapshot::Snapshots, timeline};
