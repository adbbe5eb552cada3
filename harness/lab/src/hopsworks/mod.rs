//! Hopsworks' platform, and the runbook that moves it off its bundled Kueue.

mod guards;
mod installer;
mod interruptions;
mod migration;
mod platform;

pub use installer::PlatformInstaller;
pub use interruptions::Fault;
pub use migration::{Migration, Phase};
pub use platform::Platform;
