//! The stand-in's reads and writes.

use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt, future::try_join_all, stream::select_all};
use kube::{
    Api, Client, Config,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
    },
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use crate::generation::{GROUP, Generation};

const KUBEFLOW: &str = "sparkoperator.k8s.io/v1beta2";
pub(crate) const APACHE: &str = "spark.apache.org/v1";

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn label<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["labels"][key])
}

pub(crate) fn is_suspended(object: &Value) -> bool {
    object["spec"]["suspend"] == true
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn is_owned_by(object: &Value, owner: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"]).any(|it| it["uid"] == owner["metadata"]["uid"])
}

pub(crate) fn reference_to(owner: &Value, controller: bool) -> Value {
    let mut reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"], "blockOwnerDeletion": true});
    if controller {
        reference["controller"] = json!(true);
    }
    reference
}

/// The status code with which the API server turned a request down, if it did.
pub(crate) fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

pub(crate) fn is(object: &Value, condition: &str) -> bool {
    items(&object["status"]["conditions"])
        .any(|it| it["type"] == condition && it["status"] == "True")
}

pub(crate) fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// Changes a condition, unless it has this status and message already.
pub(crate) fn set_condition(status: &mut Value, name: &str, holds: bool, message: &str) {
    let state = if holds { "True" } else { "False" };
    let mut conditions: Vec<_> = items(&status["conditions"]).cloned().collect();
    let is_it =
        |it: &Value| it["type"] == name && it["status"] == state && it["message"] == message;
    if !conditions.iter().any(is_it) {
        conditions.retain(|it| it["type"] != name);
        conditions.push(json!({"type": name, "status": state, "reason": "StandIn", "message": message, "lastTransitionTime": now()}));
        status["conditions"] = conditions.into();
    }
}

/// The objects of one pass.
pub(crate) struct View(pub(crate) Vec<Value>);

impl View {
    pub(crate) fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |it| it["kind"] == kind)
    }

    pub(crate) fn find(&self, kind: &str, in_namespace: &str, named: &Value) -> Option<&Value> {
        let is_it = |it: &&Value| *named == name(it) && namespace(it) == in_namespace;
        self.0.iter().filter(|it| it["kind"] == kind).find(is_it)
    }
}

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) generation: Generation,
    /// The namespace of the stand-in's own pod.
    pub(crate) home: String,
    /// Whose SparkApplications are meant.
    pub(crate) spark_api: &'static str,
}

impl Cluster {
    /// With Kueue's newest API, and Kubeflow's SparkApplications.
    pub(crate) fn connect() -> Result<Self> {
        let client = Client::try_from(Config::incluster_env()?)?;
        let home = client.default_namespace().into();
        Ok(Self { client, generation: Generation::New, home, spark_api: KUBEFLOW })
    }

    fn resource(&self, kind: &str) -> ApiResource {
        let (group, version) = match kind {
            "ConfigMap" | "Event" | "Namespace" | "Pod" | "Secret" | "Service" => ("", "v1"),
            "SparkApplication" | "SparkCluster" => {
                self.spark_api.split_once('/').unwrap_or_default()
            }
            "StatefulSet" => ("apps", "v1"),
            "NetworkPolicy" => ("networking.k8s.io", "v1"),
            "PodDisruptionBudget" => ("policy", "v1"),
            "Job" => ("batch", "v1"),
            "Lease" => ("coordination.k8s.io", "v1"),
            "PriorityClass" => ("scheduling.k8s.io", "v1"),
            "CustomResourceDefinition" => ("apiextensions.k8s.io", "v1"),
            "MutatingWebhookConfiguration" => ("admissionregistration.k8s.io", "v1"),
            "HelmChart" | "HelmRepository" => ("source.toolkit.fluxcd.io", "v1"),
            "OCIRepository" => ("source.toolkit.fluxcd.io", "v1beta2"),
            "Kustomization" => ("kustomize.toolkit.fluxcd.io", "v1"),
            _ => (GROUP, self.generation.stored(kind)),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.client.clone(), &self.resource(kind)),
            _ => Api::namespaced_with(self.client.clone(), namespace, &self.resource(kind)),
        }
    }

    fn api_of(&self, object: &Value) -> Api<DynamicObject> {
        self.api(text(&object["kind"]), namespace(object))
    }

    pub(crate) async fn read(&self, kinds: &[&str]) -> Result<View> {
        let list = async |kind: &str| {
            let listed = self.api(kind, "").list(&Default::default()).await?;
            let with_kind = |object| {
                let mut object = json!(object);
                object["kind"] = json!(kind);
                object["apiVersion"] = json!(self.resource(kind).api_version);
                object
            };
            anyhow::Ok(listed.items.into_iter().map(with_kind).collect::<Vec<_>>())
        };
        Ok(View(try_join_all(kinds.iter().map(|it| list(it))).await?.concat()))
    }

    pub(crate) async fn get(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        Ok(self.api(kind, namespace).get_opt(name).await?.map(|it| json!(it)))
    }

    /// Reads the cluster anew for each pass, so there is no cache to go stale.
    pub(crate) async fn reconcile(
        &self,
        kinds: &[&str],
        mut pass: impl AsyncFnMut(View),
    ) -> Result<()> {
        let watch = |kind: &&str| watcher(self.api(kind, ""), Default::default()).default_backoff();
        let mut changes = select_all(kinds.iter().map(|kind| watch(kind).map(drop).boxed()));
        loop {
            match self.read(kinds).await {
                Ok(view) => pass(view).await,
                Err(error) => eprintln!("{error:#}"),
            }
            // A failed write is tried again after a second, even if nothing changes.
            let _ = tokio::time::timeout(Duration::from_secs(1), changes.next()).await;
            while changes.next().now_or_never().is_some() {}
        }
    }

    /// An object that is gone already counts as deleted.
    pub(crate) async fn delete(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        how: DeleteParams,
    ) -> Result<()> {
        match self.api(kind, namespace).delete(name, &how).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            other => Ok(other.map(drop)?),
        }
    }

    pub(crate) async fn create(&self, mut object: Value) -> Result<Value> {
        object["apiVersion"] = json!(self.resource(text(&object["kind"])).api_version);
        let params = PostParams { field_manager: Some("kueue".into()), ..Default::default() };
        let typed = serde_json::from_value(object.clone())?;
        Ok(json!(self.api_of(&object).create(&params, &typed).await?))
    }

    /// Fails if the object has changed since it was read.
    pub(crate) async fn patch(&self, object: &Value, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let params = PatchParams::apply("kueue");
        self.api_of(object).patch(name(object), &params, &Patch::Merge(patch)).await?;
        Ok(())
    }

    /// Merges fields into a status that nobody else writes, so there is no conflict to fear.
    pub(crate) async fn merge_status(&self, object: &Value, status: Value) -> Result<()> {
        self.patch_status(object, json!({"status": status})).await
    }

    pub(crate) async fn patch_status(&self, object: &Value, patch: Value) -> Result<()> {
        let patch = Patch::Merge(patch);
        self.api_of(object).patch_status(name(object), &Default::default(), &patch).await?;
        Ok(())
    }

    /// Writes a status that differs, and returns the object as it then is. Like Kueue, it applies a
    /// Workload's server-side, which is what an unconvertible `managedFields` entry breaks.
    pub(crate) async fn write_status(&self, object: &Value, status: Value) -> Value {
        if object["status"] == status {
            return object.clone();
        }
        let kind = text(&object["kind"]);
        let body = json!({
            "apiVersion": self.resource(kind).api_version,
            "kind": kind,
            "metadata": {"name": name(object), "resourceVersion": object["metadata"]["resourceVersion"]},
            "status": status,
        });
        let (params, patch) = match kind {
            "Workload" => (PatchParams::apply("kueue-admission").force(), Patch::Apply(body)),
            _ => (PatchParams::apply("kueue"), Patch::Merge(body)),
        };
        match self.api_of(object).patch_status(name(object), &params, &patch).await {
            Ok(written) => json!(written),
            Err(error) => {
                eprintln!("{kind} {}: {error}", name(object));
                object.clone()
            }
        }
    }
}
