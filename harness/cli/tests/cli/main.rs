//! The `queueproof` command, run as a user runs it.

mod air_gap;
mod bundle;
mod check;
mod existing;
mod kind;
mod lifecycle;
mod oci;
mod registry;
mod store;
mod user;
