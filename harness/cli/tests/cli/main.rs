//! The `queueproof` command, run as a user runs it.

mod check;
mod lifecycle;
mod registry;
mod store;
mod user;
