//! The providers of clusters, and the sandboxes. This is the one crate that needs Linux.

mod bubblewrap;
mod cluster;
pub mod docker;
mod embedded;
mod existing;
mod images;
pub mod job_pod;
mod kind;
mod kind_plan;
mod limit;
mod protocol;
mod provider;
mod proxying;
mod role;
pub mod script_sandbox;
mod slots;
mod start;
mod supervised;
mod supervisor;
mod take_role;

pub use cluster::Cluster;
pub use embedded::try_sandbox;
pub use existing::RELEASE_NAMESPACES;
pub use images::{REAL_SUBMIT, REPOSITORY_IMAGE};
pub use limit::{cluster_limit, embedded_limit};
pub use protocol::{MOST_WORKERS, Request, link_port};
pub use provider::{ExistingCluster, KindCluster, Provider};
pub use start::{check, start};
pub use supervised::{kept, remove_abandoned, stop};

/// A pod's annotation that lists the Services which it calls, as `NAME.NAMESPACE.svc:PORT` with
/// spaces between. In the embedded cluster it can reach no other, and each needs a port of its own.
pub const CALLS: &str = "queueproof/calls";

/// An annotation of a subject's pod on the embedded provider: while it is set, the pod cannot reach
/// the API server.
pub const CUT_OFF: &str = "queueproof/cut-off";
