//! The manifests of the servers that a lab brings for GitOps, cut down to what they need to run.

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_cluster::CALLS;
use queueproof_model::object::Object;
use serde_json::{Value, json};

use crate::session::Session;

/// A Deployment of one pod that may do anything in the cluster, with a Service if it has a port.
#[derive(Default)]
pub(crate) struct Server<'a> {
    pub(crate) name: &'a str,
    pub(crate) image: &'a str,
    pub(crate) arguments: &'a [&'a str],
    pub(crate) environment: &'a [(&'a str, &'a str)],
    pub(crate) port: Option<u16>,
    pub(crate) calls: &'a [&'a str],
}

impl Server<'_> {
    fn manifests(&self, namespace: &str) -> Vec<Value> {
        let (labels, metadata) =
            (json!({"app": self.name}), json!({"namespace": namespace, "name": self.name}));
        let environment = self.environment.iter().chain(&[("HOME", "/tmp")]);
        let mut container = json!({
            "name": "server", "image": self.image, "imagePullPolicy": "IfNotPresent", "args": self.arguments,
            "env": Vec::from_iter(environment.map(|(name, value)| json!({"name": name, "value": value}))),
        });
        let mut manifests = Vec::new();
        if let Some(port) = self.port {
            container["readinessProbe"] = json!({"tcpSocket": {"port": port}, "periodSeconds": 1});
            let spec = json!({"selector": labels, "ports": [{"port": port, "targetPort": port}]});
            manifests.push(
                json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
            );
        }
        let pod = json!({
            "metadata": {"labels": labels, "annotations": {CALLS: self.calls.join(" ")}},
            "spec": {"serviceAccountName": "server", "containers": [container]},
        });
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
        manifests.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}));
        manifests
    }
}

/// A CRD that takes any field, and fills in the defaults of `schema`.
pub(crate) fn open_crd(api_version: &str, kind: &str, plural: &str, schema: Value) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let mut version = json!({
        "name": version, "served": true, "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    json_patch::merge(&mut version, &schema);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub(crate) async fn apply(session: &Session, objects: &[Value]) -> Result<()> {
    for object in objects {
        session.apply(object, "", "queueproof").await?;
    }
    Ok(())
}

/// `first` is made before any server starts. It waits until all are ready.
pub(crate) async fn start(
    session: &Session,
    namespace: &str,
    first: &[Value],
    servers: &[Server<'_>],
) -> Result<()> {
    let account = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "server"});
    let around = [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": "server"}}),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": namespace},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [account],
        }),
    ];
    let own = Vec::from_iter(servers.iter().flat_map(|it| it.manifests(namespace)));
    apply(session, &[&around, first, &own].concat()).await?;
    let are_ready = async || {
        session.give_up_on_crash_loop(namespace).await?;
        for deployment in session.api.list(&Kind::deployment(), namespace).await? {
            let is_ready = deployment.at("status.readyReplicas") == 1;
            ensure!(is_ready, "{} is not ready", deployment.name());
        }
        Ok(())
    };
    session.until(&format!("the servers in {namespace}"), are_ready).await
}
