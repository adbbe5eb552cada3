//! The LocalQueues through which probes get into ClusterQueues.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use queueproof_api::write_each;
use queueproof_host::wait;
use queueproof_judge::forecast::Queues;
use queueproof_lab::Lab;
use queueproof_model::{history::Intent, object::Object};
use serde_json::{Value, json};

use crate::{
    probe_kind::Manager,
    selectors::{NAME_LABEL, wanted_labels},
};

#[derive(Clone)]
pub(super) struct ProbeRoute {
    pub(super) namespace: String,
    pub(super) local_queue: String,
    /// Whether the rehearsal has made it. It is then there only during a round, so that no script has to keep it.
    pub(super) is_ours: bool,
}

/// The LocalQueues that a rehearsal makes, by the ClusterQueue to which none of the user's leads.
pub(super) struct ProbeRoutes(BTreeMap<String, ProbeRoute>);

impl ProbeRoutes {
    /// Plans the missing LocalQueues, and makes a namespace for a queue that selects none yet.
    pub(super) async fn find(lab: &Lab, queues: &Queues) -> Result<Self> {
        let reached =
            BTreeSet::from_iter(queues.all("LocalQueue").map(|it| it.text("spec.clusterQueue")));
        let (mut routes, of_manager) =
            (BTreeMap::new(), Manager::read(lab).await?.namespace_labels());
        let mut made = BTreeMap::new();
        // With no selector, a queue takes no namespace.
        let selecting = queues.all("ClusterQueue").filter(|it| it.has("spec.namespaceSelector"));
        for queue in selecting.filter(|it| !reached.contains(it.name())) {
            let mut labels = of_manager.clone();
            wanted_labels(queue.at("spec.namespaceSelector"))
                .for_each(|(key, it)| labels[key] = it);
            let own = format!("queueproof-probes-{}", made.len());
            let name = labels[NAME_LABEL].as_str().map_or(own, String::from);
            let namespace = made.entry(labels.to_string()).or_insert_with(|| {
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
            });
            let local_queue = format!("queueproof-probe-{}", routes.len());
            let route =
                ProbeRoute { namespace: namespace.name().into(), local_queue, is_ours: true };
            routes.insert(queue.name().into(), route);
        }
        let known = BTreeSet::from_iter(queues.all("Namespace").map(Object::name));
        let new = made.into_values().filter(|it| !known.contains(it.name()));
        lab.objects.create_all(&Vec::from_iter(new)).await?;
        Ok(Self(routes))
    }

    pub(super) fn leading_to(&self, queues: &Queues, queue: &Value) -> Option<ProbeRoute> {
        let own = |it: &Value| ProbeRoute {
            namespace: it.namespace().into(),
            local_queue: it.name().into(),
            is_ours: false,
        };
        queues.local_queue_into(queue).map(own).or_else(|| self.0.get(queue.name()).cloned())
    }

    async fn manifests(&self, lab: &Lab) -> Result<Vec<Value>> {
        let kind = lab.api.preferred("LocalQueue").await?;
        let manifest = |(queue, route): (&String, &ProbeRoute)| {
            let metadata = json!({"namespace": route.namespace, "name": route.local_queue});
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": {"clusterQueue": queue}})
        };
        Ok(self.0.iter().map(manifest).collect())
    }

    pub(super) async fn open(&self, lab: &Lab) -> Result<()> {
        let open = async |queue: &Value| {
            lab.session.intend(Intent::Adds(queue.id())).await?;
            lab.objects.create_all(std::slice::from_ref(queue)).await?;
            // If it gets none, the probe says so.
            let has_status = wait::until("a LocalQueue", lab.session.stale_view, async || {
                let current = lab.api.get_again(queue).await?;
                ensure!(current.condition("Active").is_some(), "it has no status");
                Ok(())
            });
            has_status.await.or(Ok(()))
        };
        write_each(&self.manifests(lab).await?, open).await
    }

    pub(super) async fn close(&self, lab: &Lab) -> Result<()> {
        let close = async |queue: &Value| {
            lab.session.intend(Intent::Deletes(queue.id())).await?;
            lab.api.delete_with(queue, json!({})).await
        };
        write_each(&self.manifests(lab).await?, close).await
    }
}
