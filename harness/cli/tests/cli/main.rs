//! The `queueproof` command, run as a user runs it.

mod air_gap;
mod bundle;
mod check;
mod diff;
mod existing;
mod kind;
mod lifecycle;
mod live;
mod oci;
mod registry;
mod rehearse;
mod store;
mod user;
