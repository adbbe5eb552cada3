//! `snapshot` and `watch`, which only read a cluster of the user's.

mod live;
mod snapshot;
mod watch;

pub use live::Live;
