//! What `queueproof bench` needs of the stories.

use queueproof_lab::Scenario;

pub use crate::seed::{renamed, seed};
use crate::upgrades;

/// The steps of `upgrade-5.1`, for kubectl and Helm.
pub const BY_HAND: &str = include_str!("../fixtures/upgrade-by-hand.sh");

/// `upgrade-5.1`, with this many times its queue objects.
pub fn upgrade(copies: usize) -> Scenario {
    upgrades::from_bundled("5.1", copies)
}
