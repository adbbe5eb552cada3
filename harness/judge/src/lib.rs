//! Judges a recorded Kueue upgrade. No network and no async: a verdict is a pure function of a
//! run folder.
//!
//! The documented items are the stable API. The hidden modules serve the other crates of this
//! workspace and may change in any release.

mod cast;
mod catalog;
mod checks;
mod convert;
mod defaults;
mod diff;
mod lapses;
mod ledger;
mod limits;
mod placement;
mod quantity;
mod report;
mod root_cause;
mod snapshot;
mod spark;
mod starvation;
mod verdict;
mod versions;
mod work;
mod world;

#[doc(hidden)]
pub mod claim;
#[doc(hidden)]
pub mod comparison;
#[doc(hidden)]
pub mod dump;
#[doc(hidden)]
pub mod folder;
#[doc(hidden)]
pub mod forecast;
#[doc(hidden)]
pub mod health;
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod intended;
#[doc(hidden)]
pub mod jobs;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod masking;
#[doc(hidden)]
pub mod object;
#[doc(hidden)]
pub mod release;
#[doc(hidden)]
pub mod timeline;
#[doc(hidden)]
pub mod trial;
#[doc(hidden)]
pub mod yaml;

pub use catalog::{Check, Family};
pub use folder::{FolderError, check};
#[doc(hidden)]
pub use placement::{blocks_admission, selects};
pub use report::{
    Conversion, Coverage, Expectation, Finding, Milestone, Policy, Report, RootCause, Severity,
    Verdict,
};
pub use snapshot::Snapshots;
