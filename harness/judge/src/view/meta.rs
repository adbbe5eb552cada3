//! What every object has: its metadata, its conditions and its text.

use std::{ops::Deref, sync::Arc};

use queueproof_model::{
    jobs::{JOB_KINDS, JobKind},
    object::ObjectId,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::parts::{Labels, Name, Part, Shared, fields, or_default};

pub(crate) type Id = Arc<ObjectId>;

/// The types of condition that the judge reads.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum ConditionType {
    Active,
    Admitted,
    BookingExpired,
    CapacityRevoked,
    Complete,
    DeactivationTarget,
    Evicted,
    Failed,
    FailureTarget,
    Finished,
    PodScheduled,
    PodsReady,
    Provisioned,
    QuotaReserved,
    Ready,
    Requeued,
    SuccessCriteriaMet,
    Suspended,
    TerminationTarget,
    WaitingForReplacementPods,
    /// Of a pod group: it has all its pods.
    Whole,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    r#type: ConditionType,
    status: Name,
    pub(crate) reason: Name,
    /// Only the module `messages` reads Kueue's English.
    pub(super) message: Name,
    #[serde(deserialize_with = "or_default")]
    last_transition_time: Name,
}

impl Condition {
    pub(crate) fn is_true(&self) -> bool {
        self.status == "True"
    }

    pub(crate) fn is_false(&self) -> bool {
        self.status == "False"
    }

    /// When it last changed, as a timestamp.
    pub(crate) fn since(&self) -> &str {
        &self.last_transition_time
    }
}

fields! {
    /// A reference to an owner, or to the object that an Event is about.
    #[derive(Clone)]
    struct Owner { api_version: Name, kind: Name, name: Name, uid: Name, controller: bool }

    struct Metadata {
        name: String,
        namespace: String,
        uid: Name,
        generation: Option<i64>,
        creation_timestamp: Name,
        deletion_timestamp: Option<Name>,
        deletion_grace_period_seconds: Option<u64>,
        labels: Option<Shared<Labels>>,
        annotations: Option<Shared<Labels>>,
        finalizers: Option<Shared<Vec<Name>>>,
        owner_references: Option<Shared<Vec<Owner>>>,
    }

    /// The status of a kind that has only conditions.
    struct Conditions { conditions: Vec<Condition> }
}

pub(super) fn group_in(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

pub(super) fn job_kind(api_version: &str, kind: &str) -> Option<&'static JobKind> {
    JOB_KINDS.iter().rev().find(|it| it.kind == kind && it.group == group_in(api_version)).copied()
}

impl Owner {
    pub(crate) fn job_kind(&self) -> Option<&'static JobKind> {
        job_kind(&self.api_version, &self.kind)
    }

    pub(crate) fn id(&self, namespace: &str) -> ObjectId {
        let group = group_in(&self.api_version).to_owned().into();
        ObjectId { group, ..ObjectId::new(&self.kind, namespace, &self.name) }
    }
}

pub(crate) struct Meta {
    pub(crate) id: Id,
    pub(crate) uid: Name,
    pub(crate) api_version: Name,
    metadata: Metadata,
    conditions: Vec<Condition>,
    text: Box<str>,
}

impl Meta {
    pub(crate) fn kind(&self) -> &str {
        &self.id.kind
    }

    pub(crate) fn name(&self) -> &str {
        &self.id.name
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.id.namespace
    }

    pub(crate) fn generation(&self) -> Option<i64> {
        self.metadata.generation
    }

    pub(crate) fn created(&self) -> &str {
        &self.metadata.creation_timestamp
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn grace_seconds(&self) -> Option<u64> {
        self.metadata.deletion_grace_period_seconds
    }

    pub(crate) fn labels(&self) -> &Labels {
        static NONE: Labels = Labels(Value::Null);
        self.metadata.labels.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn has_labels_of(&self, other: &Self) -> bool {
        self.metadata.labels == other.metadata.labels
    }

    pub(crate) fn has_annotations_of(&self, other: &Self) -> bool {
        self.metadata.annotations == other.metadata.annotations
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key)
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key)
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        self.metadata.finalizers.as_ref().is_some_and(|all| all.iter().any(|it| it == name))
    }

    pub(crate) fn owners(&self) -> &[Owner] {
        self.metadata.owner_references.as_ref().map_or(&[], |it| it)
    }

    pub(crate) fn controller(&self) -> Option<&Owner> {
        self.owners().iter().find(|it| it.controller)
    }

    pub(crate) fn controller_id(&self) -> Option<ObjectId> {
        self.controller().map(|it| it.id(self.namespace()))
    }

    pub(crate) fn condition(&self, wanted: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == wanted)
    }

    /// Whether the condition is `True`.
    pub(crate) fn is(&self, wanted: ConditionType) -> bool {
        self.reason(wanted).is_some()
    }

    /// The reason of a condition that is true.
    pub(crate) fn reason(&self, wanted: ConditionType) -> Option<&str> {
        Some(&self.condition(wanted).filter(|it| it.is_true())?.reason)
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The whole object, for the checks that compare every field. It is parsed at each call.
    pub(crate) fn json(&self) -> Value {
        // A text that could be decoded fails here only if it is nested too deeply.
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

/// One version of an object, with the fields that the judge reads. It is cheap to copy.
pub(crate) struct View<Spec, Status>(Arc<Fields<Spec, Status>>);

pub(crate) struct Fields<Spec, Status> {
    pub(crate) meta: Meta,
    pub(crate) spec: Shared<Spec>,
    pub(crate) status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "Spec: Part, Status: DeserializeOwned")]
struct Written<Spec, Status> {
    #[serde(default)]
    api_version: Name,
    #[serde(default)]
    kind: String,
    metadata: Option<Metadata>,
    spec: Option<Shared<Spec>>,
    status: Option<Status>,
}

impl<Spec: Part, Status: DeserializeOwned + Default> Fields<Spec, Status> {
    /// `conditions` says where the status has them.
    pub(super) fn decode(
        text: &str,
        conditions: impl FnOnce(&mut Status) -> &mut Vec<Condition>,
    ) -> serde_json::Result<Self> {
        let Written::<Spec, Status> { api_version, kind, metadata, spec, status } =
            serde_json::from_str(text)?;
        let (mut metadata, mut status) = (metadata.unwrap_or_default(), status.unwrap_or_default());
        let [name, namespace] = [&mut metadata.name, &mut metadata.namespace].map(std::mem::take);
        let group = group_in(&api_version).to_owned().into();
        let meta = Meta {
            id: Arc::new(ObjectId { kind, namespace, name, group }),
            uid: std::mem::take(&mut metadata.uid),
            api_version,
            metadata,
            conditions: std::mem::take(conditions(&mut status)),
            text: text.into(),
        };
        Ok(Self { meta, spec: spec.unwrap_or_default(), status })
    }
}

impl<Spec: Part> View<Spec, Conditions> {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Fields::decode(text, |it: &mut Conditions| &mut it.conditions)?.into())
    }
}

impl<Spec, Status> From<Fields<Spec, Status>> for View<Spec, Status> {
    fn from(fields: Fields<Spec, Status>) -> Self {
        Self(Arc::new(fields))
    }
}

impl<Spec, Status> Clone for View<Spec, Status> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Spec, Status> Deref for View<Spec, Status> {
    type Target = Fields<Spec, Status>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<Spec, Status> Deref for Fields<Spec, Status> {
    type Target = Meta;

    fn deref(&self) -> &Meta {
        &self.meta
    }
}

/// A timestamp in milliseconds since 1970.
pub(crate) fn unix_ms(timestamp: &str) -> Option<i64> {
    Some(timestamp.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}
