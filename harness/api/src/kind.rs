//! Kinds at their API versions.

use queueproof_model::{
    jobs::JobKind,
    object::{GROUP, KINDS, Object},
};
use serde_json::{Value, json};

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
}

impl Kind {
    pub fn new(api_version: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), name: name.into() }
    }

    pub fn core(name: &str) -> Self {
        Self::new("v1", name)
    }

    pub fn kueue(version: &str, name: &str) -> Self {
        Self::new(&format!("{GROUP}/{version}"), name)
    }

    pub fn crd() -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    }

    pub fn deployment() -> Self {
        Self::new("apps/v1", "Deployment")
    }

    pub fn lease() -> Self {
        Self::new("coordination.k8s.io/v1", "Lease")
    }

    /// The least that names one of its objects.
    pub fn named(&self, namespace: &str, name: &str) -> Value {
        let mut object =
            json!({"apiVersion": self.api_version, "kind": self.name, "metadata": {"name": name}});
        if !namespace.is_empty() {
            object["metadata"]["namespace"] = json!(namespace);
        }
        object
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.text("apiVersion"), object.kind())
    }

    pub fn of_jobs(kind: &JobKind) -> Self {
        Self::new(&kind.api_version(), kind.kind)
    }

    /// From the tables of Kueue's kinds and of jobs. Discovery lags behind a CRD that is replaced.
    pub fn known_plural(&self) -> Option<&'static str> {
        let group = self.api_version.split('/').next().unwrap_or_default();
        let of_kueue = KINDS.iter().find(|it| group == GROUP && it.0 == self.name).map(|it| it.1);
        let of_jobs = JobKind::served().find(|it| it.group == group && it.kind == self.name);
        of_kueue.or(of_jobs.map(|it| it.plural))
    }
}
