//! `explore`: generates histories, plays many of them at once on real Kueue, and shrinks those that
//! fail. It knows none of the built-in scenarios.

mod acts;
mod breakdown;
mod causes;
mod cuts;
mod decisions;
mod exploration;
mod feed;
mod findings;
mod generate;
mod given;
mod history;
mod isolation;
mod nodes;
mod pace;
mod player;
mod reached;
mod reduction;
mod references;
mod replay;
mod setup;
mod shrinker;
mod spelling;
mod stage;
mod write_up;

pub use exploration::{Exploration, Summary};
pub use findings::NewFinding;
pub use given::Given;
pub use reached::Reached;
pub use replay::Replay;
