//! The agent's folders and sockets, relative to the cluster's folder.

use std::path::{Path, PathBuf};

/// The API server sends an HTTP CONNECT here for every Service that it calls.
pub(crate) const EGRESS_SOCKET: &str = "egress.sock";
/// The folder, in a pod's own, that holds its whole image, if it has one.
pub(super) const ROOT: &str = "root";
/// The folder, in a pod's own, that its sandbox shares.
pub(super) const SOCKETS: &str = "sockets";
/// Leads out of a sandbox to the API server.
pub(super) const API_SOCKET: &str = "api.sock";
/// Leads out to a Service, or to another cluster. The caller sends its port in two bytes.
pub(super) const CALLS_SOCKET: &str = "calls.sock";
/// Leads into a sandbox. The caller sends a port in two bytes, and gets one back if it is open.
pub(super) const PORTS_SOCKET: &str = "ports.sock";

pub(super) fn folder_of(uid: &str) -> PathBuf {
    PathBuf::from("pods").join(uid)
}

pub(crate) fn pod_log(logs: &Path, namespace: &str, name: &str) -> PathBuf {
    logs.join("pods").join(format!("{namespace}_{name}.log"))
}
