//! An object of any kind, and the choice of its view.

use std::{fmt, ops::Deref};

use queueproof_model::{jobs::BATCH_JOB, object::ObjectId};
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{
    job::Job,
    meta::{Meta, job_kind},
    others::*,
    parts::Name,
    pod::Pod,
    provisioning::{ProvisioningConfig, ProvisioningRequest},
    queue::Queue,
    workload::Workload,
};

/// A view that an [`Object`] may hold, or any object.
pub(crate) trait Kind: 'static {
    fn of(object: &Object) -> Option<&Self>;
}

impl Kind for Object {
    fn of(object: &Object) -> Option<&Self> {
        Some(object)
    }
}

macro_rules! objects {
    ($($kind:ident),+) => {
        #[derive(Clone)]
        pub(crate) enum Object { $($kind($kind)),+ }

        impl Deref for Object {
            type Target = Meta;

            fn deref(&self) -> &Meta {
                match self { $(Self::$kind(it) => it),+ }
            }
        }

        impl Object {
            pub(crate) fn has_spec_of(&self, other: &Self) -> bool {
                match (self, other) {
                    (Self::Job(own), Self::Job(other)) if *own.row() != BATCH_JOB => own.tree()["spec"] == other.tree()["spec"],
                    $((Self::$kind(own), Self::$kind(other)) => own.spec == other.spec,)+
                    _ => false,
                }
            }
        }

        $(impl Kind for $kind {
            fn of(object: &Object) -> Option<&Self> {
                if let Object::$kind(it) = object { Some(it) } else { None }
            }
        })+
    };
}

objects!(
    Workload,
    Pod,
    Job,
    Queue,
    Flavor,
    Topology,
    AdmissionCheck,
    ProvisioningConfig,
    ProvisioningRequest,
    LimitRange,
    Lease,
    Node,
    Crd,
    ConfigMap,
    Plain
);

impl Object {
    pub(crate) fn decode(text: &str) -> serde_json::Result<Self> {
        let TypeMeta { api_version, kind } = TypeMeta::of(text);
        Ok(match &*kind {
            "Workload" => Self::Workload(Workload::decode(text)?),
            "Pod" => Self::Pod(Pod::decode(text)?),
            "ClusterQueue" | "Cohort" | "LocalQueue" => Self::Queue(Queue::decode(text)?),
            "ResourceFlavor" => Self::Flavor(Flavor::decode(text)?),
            "Topology" => Self::Topology(Topology::decode(text)?),
            "AdmissionCheck" => Self::AdmissionCheck(AdmissionCheck::decode(text)?),
            "ProvisioningRequestConfig" => {
                Self::ProvisioningConfig(ProvisioningConfig::decode(text)?)
            }
            "ProvisioningRequest" => Self::ProvisioningRequest(ProvisioningRequest::decode(text)?),
            "LimitRange" => Self::LimitRange(LimitRange::decode(text)?),
            "Lease" => Self::Lease(Lease::decode(text)?),
            "Node" => Self::Node(Node::decode(text)?),
            "CustomResourceDefinition" => Self::Crd(Crd::decode(text)?),
            "ConfigMap" => Self::ConfigMap(ConfigMap::decode(text)?),
            _ => match job_kind(&api_version, &kind) {
                Some(row) if *row == BATCH_JOB => Self::Job(Job::decode_batch(text)?),
                Some(row) => Self::Job(Job::decode_by_row(text, row)?),
                None => Self::Plain(Plain::decode(text)?),
            },
        })
    }

    pub(crate) fn as_a<T: Kind>(&self) -> Option<&T> {
        T::of(self)
    }

    /// It as a job, which a pod can be too.
    pub(crate) fn as_job(&self) -> Option<&Job> {
        self.as_a().or_else(|| self.as_a::<Pod>()?.as_job())
    }
}

#[derive(Default)]
struct TypeMeta {
    api_version: Name,
    kind: Name,
}

impl TypeMeta {
    /// Reads no further than these two fields, which mostly come first.
    fn of(text: &str) -> Self {
        let mut found = Self::default();
        // To stop early is an error to the parser. A real one shows when the view is decoded.
        let _ = serde_json::Deserializer::from_str(text).deserialize_map(&mut found);
        found
    }
}

impl<'de> Visitor<'de> for &mut TypeMeta {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while self.api_version.is_empty() || self.kind.is_empty() {
            match fields.next_key::<Name>()?.as_deref() {
                Some("apiVersion") => self.api_version = fields.next_value()?,
                Some("kind") => self.kind = fields.next_value()?,
                Some(_) => drop(fields.next_value::<IgnoredAny>()?),
                None => break,
            }
        }
        Ok(())
    }
}

/// The doubt about an object that does not decode. It quotes no value, as one may be a secret.
pub(crate) fn undecodable(id: &ObjectId, error: &serde_json::Error) -> String {
    let said = error.to_string();
    let expected = said.split(" at line ").next().and_then(|it| it.rsplit_once(", expected "));
    let what = expected.map_or("a quantity or another value that can be read", |(_, it)| it);
    format!("{id} cannot be judged: it has a field that should be {what}, and is not")
}
