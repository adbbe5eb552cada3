//! The driver: it takes a history or two dumps through the stages, and comes to a verdict.

mod closed;
pub mod comparison;
mod deadlines;
mod dispatch;
mod duty_cache;
pub mod explain;
pub mod fleet;
pub mod judge;
mod lapses;
mod reading;
mod relevance;
mod root_cause;
pub mod run_folder;
mod starvation;
mod verdict;
