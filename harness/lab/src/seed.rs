//! Creates the objects that a scenario starts with.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use queueproof_judge::{
    jobs::Framework,
    object::{GROUP, Object, take},
    yaml,
};
use serde_json::Value;

use crate::{
    Lab,
    api::{Kind, kueue_kinds, write_each},
    job_pod,
    phases::from_alpha,
};

const ALPHA: &str = "v1alpha1";

impl Lab {
    /// Creates the items of a YAML `List`, each kind after those that it can refer to. An item's
    /// `status` is written too, in place of the controller that would own it. Alpha Cohorts and
    /// Topologies are converted where the release no longer has them.
    pub async fn seed(&self, list: &str) -> Result<()> {
        let list: Value = yaml::parse(list)?;
        let mut objects = list.list("items").to_vec();
        if let Some(cohorts) =
            self.api.stored_kind("Cohort").await?.filter(|it| !it.api_version.ends_with(ALPHA))
        {
            let version = cohorts.api_version.rsplit('/').next().unwrap_or_default();
            objects
                .iter_mut()
                .filter(|it| it.version() == ALPHA)
                .for_each(|it| *it = from_alpha(it.take(), version));
        }
        ensure!(!objects.is_empty(), "the seed has no items");
        let queue_objects = objects.iter().filter(|it| it.text("apiVersion").starts_with(GROUP));
        self.step(&format!("seed {} queue objects", queue_objects.count())).await?;
        self.create_all(&objects).await?;
        self.until_queues_have_a_status().await
    }

    /// Listing thousands takes the server from the manager, so one that lags is asked for first.
    async fn until_queues_have_a_status(&self) -> Result<()> {
        let lags = |queue: &Value| queue.condition("Active").is_none();
        let mut laggard: Option<Value> = None;
        self.until("the queues to be active", async || {
            if let Some(it) = laggard.take() {
                laggard =
                    self.api.find(&Kind::of(&it), it.namespace(), it.name()).await?.filter(lags);
            }
            if laggard.is_none() {
                let queues = self.api.list_kinds(["ClusterQueue", "LocalQueue"]).await?;
                laggard = queues.into_iter().rfind(lags);
            }
            laggard.as_ref().map_or(Ok(()), |it| Err(anyhow!("{} has no status", it.id())))
        })
        .await
    }

    pub(crate) async fn create_all(&self, objects: &[Value]) -> Result<()> {
        // Other kinds, such as Namespace, have no rank and come first.
        let rank = |object: &Value| kueue_kinds().position(|kind| kind == object.kind());
        let mut objects: Vec<_> = objects.iter().collect();
        objects.sort_by_key(|object| rank(object));
        for peers in objects.chunk_by(|left, right| rank(left) == rank(right)) {
            write_each(peers, async |object| self.create_with_status(object).await).await?;
        }
        Ok(())
    }

    async fn create_with_status(&self, object: &Value) -> Result<()> {
        let mut object = object.clone();
        let status = take(&mut object, "status");
        self.make_way_for(&mut object).await?;
        self.until(&format!("{} to be created", object.id()), async || {
            self.api.create(&object).await?;
            match &status {
                Some(status) => self.api.merge_status(&object, status.clone()).await,
                None => Ok(()),
            }
        })
        .await?;
        match object.kind() {
            "Namespace" => self.furnish(object.name()).await,
            _ => Ok(()),
        }
    }

    /// Does what the provider needs done, so that the scenario need not know of it.
    async fn make_way_for(&self, object: &mut Value) -> Result<()> {
        if let Some(names) = self.cluster.renamed_images() {
            rename(object, names);
        }
        match object.kind() {
            "Namespace" => self.cluster.clear_namespace(object).await,
            kind if kind == "Pod" || Framework::of(object).is_some() => {
                self.furnish(object.namespace()).await
            }
            _ => Ok(()),
        }
    }

    async fn furnish(&self, namespace: &str) -> Result<()> {
        if self.cluster.has_kubelets() && self.furnished.borrow_mut().insert(namespace.into()) {
            for object in job_pod::leave_to_run(namespace) {
                let create = async || self.api.create(&object).await;
                self.until(&format!("{} to be created", object.id()), create).await?;
            }
        }
        Ok(())
    }
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => *text = names.get(text).unwrap_or(text).clone(),
        Value::Array(items) => items.iter_mut().for_each(|it| rename(it, names)),
        Value::Object(fields) => fields.values_mut().for_each(|it| rename(it, names)),
        _ => {}
    }
}
