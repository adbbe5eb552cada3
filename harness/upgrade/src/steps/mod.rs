//! The steps of a hop. The public ones need no plan, and a runbook can be made of them.

pub(crate) mod alpha;
pub(crate) mod collector;
pub mod crds;
pub(crate) mod drain;
pub(crate) mod exemption;
pub(crate) mod flavors;
pub(crate) mod manager;
pub(crate) mod older;
pub(crate) mod owners;
pub mod quota_guard;
pub(crate) mod removal;
pub mod storage;
pub mod work;
