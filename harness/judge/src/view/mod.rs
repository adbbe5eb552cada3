//! The first stage: each write is decoded once, from its bytes, into a typed view.
//!
//! A view has the fields that the checks read, under Kubernetes' names for them. The text stays
//! beside it for the checks that compare every field.

mod config;
mod job;
mod messages;
mod meta;
mod object;
mod others;
mod parts;
mod place;
mod pod;
mod pod_spec;
mod provisioning;
mod queue;
mod workload;

pub(crate) use config::{Config, backoff};
pub(crate) use job::Job;
pub use messages::tells_of_preemption;
pub(crate) use messages::{Preemptor, is_conflict};
pub(crate) use meta::{Condition, ConditionType, Id, Meta, Owner, unix_ms};
pub(crate) use object::{Kind, Object, undecodable};
pub(crate) use others::*;
pub(crate) use parts::{Labels, Name, Shared};
pub(crate) use place::{Domain, Label, lowest_label};
pub(crate) use pod::{Phase, Pod};
pub(crate) use pod_spec::{Container, PodSpec, Term, Toleration};
pub(crate) use provisioning::{ProvisioningConfig, ProvisioningRequest};
pub(crate) use queue::{Queue, ResourceGroup};
pub(crate) use workload::{
    Charge, CheckState, FlavorResource, Place, PodSet, Workload, by_resource,
};
