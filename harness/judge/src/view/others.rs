//! The kinds of which the judge reads only a few fields.

use queueproof_model::{config::MULTIKUEUE_SETTINGS, work::Requests};
use serde::{Deserialize, de::IgnoredAny};

use super::{
    config::Config,
    meta::{Condition, Conditions, Fields, Owner, View},
    parts::{Labels, Name, Shared, fields},
    pod_spec::{Named, Toleration},
};

pub(crate) type Flavor = View<FlavorSpec, Conditions>;
pub(crate) type Topology = View<TopologySpec, Conditions>;
pub(crate) type AdmissionCheck = View<CheckSpec, Conditions>;
pub(crate) type LimitRange = View<LimitRangeSpec, Conditions>;
pub(crate) type Lease = View<LeaseSpec, Conditions>;
pub(crate) type Node = View<NodeSpec, NodeStatus>;
pub(crate) type Crd = View<CrdSpec, CrdStatus>;
pub(crate) type ConfigMap = View<IgnoredAny, Config>;
/// A kind with no spec to speak of, such as a Namespace, a RuntimeClass or an Event.
pub(crate) type Plain = View<IgnoredAny, TopLevel>;

fields! {
    struct FlavorSpec {
        node_labels: Labels,
        node_taints: Vec<Toleration>,
        tolerations: Vec<Toleration>,
        topology_name: Option<Name>,
    }

    struct TopologySpec { levels: Vec<Level> }

    struct Level { node_label: Name }

    struct CheckSpec { controller_name: Name, parameters: Named }

    struct LimitRangeSpec { limits: Vec<Limit> }

    struct Limit { r#type: Name, default: Requests, default_request: Requests, min: Requests, max: Requests }

    struct LeaseSpec { holder_identity: Name, lease_duration_seconds: Option<u64>, renew_time: Name }

    struct NodeSpec { unschedulable: bool, taints: Vec<Toleration> }

    struct NodeStatus { conditions: Vec<Condition>, allocatable: Shared<Requests> }

    struct CrdSpec { versions: Vec<CrdVersion>, conversion: Conversion }

    struct CrdVersion { name: Name, served: bool, storage: bool }

    struct Conversion { strategy: Name }

    struct CrdStatus { conditions: Vec<Condition>, stored_versions: Vec<Name> }

    /// Fields that stand beside the metadata.
    struct TopLevel {
        overhead: Overhead,
        scheduling: Scheduling,
        involved_object: Option<Owner>,
        reason: Name,
        value: Option<i64>,
    }

    struct Overhead { pod_fixed: Option<Requests> }

    struct Scheduling { node_selector: Labels }
}

impl Node {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Fields::decode(text, |it: &mut NodeStatus| &mut it.conditions)?.into())
    }
}

impl Crd {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Fields::decode(text, |it: &mut CrdStatus| &mut it.conditions)?.into())
    }

    pub(crate) fn has_webhook(&self) -> bool {
        self.spec.conversion.strategy == "Webhook"
    }
}

/// For a kind whose fields are read from the whole object.
fn decode_whole<T>(
    text: &str,
    read: impl FnOnce(serde_json::Value) -> serde_json::Result<T>,
) -> serde_json::Result<View<IgnoredAny, T>> {
    let Fields { meta, spec, .. } = Fields::decode(text, |it: &mut Conditions| &mut it.conditions)?;
    Ok(Fields { status: read(meta.json())?, meta, spec }.into())
}

impl ConfigMap {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        decode_whole(text, |mut it| {
            let multi_kueue =
                Option::deserialize(it[MULTIKUEUE_SETTINGS].take())?.unwrap_or_default();
            Ok(Config { multi_kueue, ..Config::of(it["managerConfig"].take())? })
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.status
    }
}

impl Plain {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        decode_whole(text, TopLevel::deserialize)
    }
}
