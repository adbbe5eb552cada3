//! The `queueproof` command, run as a user runs it.

mod air_gap;
mod bench;
mod bundle;
mod check;
mod diff;
mod existing;
mod faults;
mod kind;
mod kustomize;
mod lifecycle;
mod limits;
mod live;
mod oci;
mod registry;
mod rehearse;
mod running;
mod store;
mod user;
