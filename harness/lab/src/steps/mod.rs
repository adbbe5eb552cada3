//! Scenarios as data: the steps, the file that lists them, and the code that takes them.

pub mod activity;
pub mod convert;
mod executor;
mod file;
mod history;
pub mod install;
mod name;
pub mod nodes;
pub mod references;
pub mod request;
mod runner;
pub mod scope;
mod short_job;
mod step;
pub mod strike;
mod validate;
mod workers;

pub use executor::Executor;
pub use file::{Differs, ScenarioFile};
pub use history::{Entry, History};
pub use name::{JOB_KINDS, Name};
pub use runner::Taken;
pub use step::{CheckState, Decision, Fault, OwnedKind, Step, WaitFor};
pub use workers::WorkerSetup;
