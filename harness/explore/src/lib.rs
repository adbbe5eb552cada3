//! `explore`: generates histories, plays many of them at once on real Kueue, and shrinks those that
//! fail. It knows none of the built-in scenarios.

mod breakdown;
mod causes;
mod cuts;
mod decisions;
mod demux;
mod exploration;
mod findings;
mod generate;
mod given;
mod rate_limiter;
mod reached;
mod reduction;
mod runner;
mod setup;
mod shared_cluster;
mod shrinker;
mod write_up;

pub use causes::sort_of;
pub use exploration::{Exploration, Summary};
pub use findings::NewFinding;
pub use given::Given;
pub use reached::Reached;
