//! The Kubernetes API, untyped, and how to find Kueue's manager through it.

mod access;
mod client;
mod errors;
pub mod health;
pub mod helm_record;
mod kind;
mod kueue_kinds;
mod lists;
pub mod manager;
mod proxy;
mod requests;
mod retry;
pub mod write_hook;

pub use access::{Access, KUBECONFIG};
pub use errors::{has_code, is_forbidden, is_gone, refusal};
pub use hyper::Method;
pub use kind::Kind;
pub use lists::{Listing, WatchEvent};
pub use requests::{Api, VERSION, WRITES_AT_ONCE, now, write_each};
