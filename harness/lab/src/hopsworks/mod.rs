//! Hopsworks' platform, and the runbook that moves it off its bundled Kueue.

mod backup;
mod guards;
mod interruptions;
mod kueue_steps;
mod migration;
mod platform;
mod values;
mod whole_runbook;

pub use interruptions::Fault;
pub use kueue_steps::Mistake;
pub use migration::{Migration, Phase};
pub use platform::Platform;
pub use values::DISK;
pub use whole_runbook::Runbook;
