//! The `queueproof` command, run as a user runs it.

mod air_gap;
mod bench;
mod bundle;
mod check;
mod diff;
mod doctor;
mod downloads;
mod existing;
mod explain;
mod faults;
mod kind;
mod kustomize;
mod layers;
mod lifecycle;
mod limits;
mod live;
mod oci;
mod reach;
mod registry;
mod rehearse;
mod rehearse_kinds;
mod rehearse_scripts;
mod running;
mod starvation;
mod store;
mod user;
