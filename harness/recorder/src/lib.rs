//! Records a cluster: from etcd where the cluster is ours, and else through the API.

mod api_probe;
mod contents;
mod cpu;
mod etcd;
mod from_api;
mod from_etcd;
mod from_manager;
mod recorder;
mod redact;
mod request;
mod touches;
mod writer;

pub use contents::{Contents, store_workloads};
pub use etcd::{EtcdAddress, EtcdOverTls};
pub use from_manager::Pods;
pub use recorder::{Following, Recorder, Source, new_masker, save_manifest};
pub use redact::redact;
