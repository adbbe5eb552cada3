//! The store: subjects and tools, kept once for every run on the machine, and their downloads.

mod bundle;
pub mod chart_facts;
mod chart_repository;
mod conda;
mod differences;
mod entry;
pub mod files;
pub mod image;
pub mod kustomize;
pub mod layers;
mod libraries;
pub mod manifests;
mod mirrors;
mod oci;
pub mod plain_manifests;
mod ranges;
mod registry;
pub mod release_page;
mod resolve;
mod retry;
mod sources;
mod store;
mod table;
mod token;
mod tools;
mod upstream;
mod web;

pub use differences::KnownDifference;
pub use entry::{CRD_TEMPLATES, Entry, LocalBuild};
pub use libraries::libraries_of;
pub use mirrors::Mirrors;
pub use resolve::Build;
pub use sources::{Needs, Sources, Subjects};
pub use store::Store;
pub use table::Table;
pub use tools::{Tool, Tools, all_programs};
