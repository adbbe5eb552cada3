//! Small programs that stand in for Kueue, the two Spark operators, two parts of Flux and Spark's own handling of
//! pods, so that the harness can be tried with no downloads and its checks can be made to fail.
//!
//! They share no logic with the judge, and a result on one says nothing about what it replaces.
//! This crate has no stable API.

mod apache;
mod cluster;
mod convert;
mod flux;
mod generation;
mod jobs;
mod kubeflow;
mod lease;
mod manager;
mod queues;
mod quota;
pub mod repository;
mod schema;
mod spark;
mod webhook;

pub use apache::{Defect, run_apache_operator};
pub use flux::{run_kustomize_controller, run_source_controller};
pub use kubeflow::run_kubeflow_operator;
pub use manager::{generated_chart_files, manage_queues};
pub use spark::{Driver, submit};
