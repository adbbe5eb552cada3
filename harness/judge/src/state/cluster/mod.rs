//! The cluster as etcd held it at one point of the history.

mod index;
mod object_history;
mod on_nodes;
mod ownership;
mod pod_totals;
mod queued;
mod queues;
mod store;
mod writing;

pub(crate) use object_history::JobRef;
pub(crate) use queued::{Counts, Line, line_of};
pub(crate) use store::Cluster;
