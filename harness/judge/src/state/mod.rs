//! The second stage: the cluster as it is after each write, and the changes that the write amounts to.

pub(crate) mod change;
pub(crate) mod cluster;
pub(crate) mod context;
pub(crate) mod dump_pair;
pub(crate) mod duty;
pub(crate) mod fleet;
pub(crate) mod intents;
pub(crate) mod quota;
pub(crate) mod recent;
pub(crate) mod rest;
pub(crate) mod subjects;
