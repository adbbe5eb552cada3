//! The upgrade engine, in stories that are not scenarios of their own, and under faults.

mod cluster;
mod collector;
mod crds;
mod proxy;
mod stories;
mod sweep;
mod trial;
