//! `explore`: generates histories, plays many of them at once on real Kueue, and shrinks those that
//! fail or on which two releases differ. It knows none of the built-in scenarios.

mod bare;
mod baseline;
mod breakdown;
mod causes;
mod clusters;
mod cuts;
mod decisions;
mod demux;
mod exploration;
mod features;
mod findings;
mod fleets;
mod generate;
mod given;
mod group;
mod outcome;
mod rate_limiter;
mod reached;
mod reduction;
mod request;
mod runner;
mod search;
mod seen;
mod setup;
mod shared_cluster;
mod shrinker;
mod summary;
mod symptom;
mod write_up;

pub use baseline::{Baseline, Known};
pub use findings::NewFinding;
pub use given::Given;
pub use reached::Reached;
pub use request::Exploration;
pub use summary::{Shards, Summary};
pub use symptom::Symptom;
