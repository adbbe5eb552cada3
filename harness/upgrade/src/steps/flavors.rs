//! Takes off flavors a topologyName that does nothing today and would take effect, and puts it back.

use std::collections::BTreeMap;

use anyhow::Result;
use queueproof_model::object::Object;
use serde_json::{Value, json};

use super::{crds, storage};
use crate::{cluster::Client, run::Run};

const KIND: &str = "ResourceFlavor";
const NAME: &str = "spec.topologyName";

pub(crate) async fn drop_names(run: &Run<'_>) -> Result<()> {
    let mut flavors = run.cluster.list(KIND).await?;
    flavors.retain(|it| it.has(NAME));
    let names = flavors.iter().map(|it| (it.name().to_owned(), it.text(NAME).to_owned()));
    run.note(|state| state.topology_names.extend(names)).await?;
    let drop = |it: &Value| it.has(NAME).then(|| json!({"spec": {"topologyName": null}}));
    edit(run.cluster, &flavors, drop).await
}

pub(crate) async fn restore_names(run: &Run<'_>) -> Result<()> {
    let names: BTreeMap<_, _> = run.state.borrow().topology_names.clone();
    let restore = |flavor: &Value| {
        let name = names.get(flavor.name()).filter(|_| !flavor.has(NAME))?;
        Some(json!({"spec": {"topologyName": name}}))
    };
    let mut flavors = run.cluster.list(KIND).await?;
    flavors.retain(|it| restore(it).is_some());
    edit(run.cluster, &flavors, restore).await?;
    run.note(|state| state.topology_names.clear()).await
}

/// A rule of the CRD's forbids the change, so the CRD is without its rules meanwhile.
async fn edit(
    cluster: &Client<'_>,
    flavors: &[Value],
    change: impl Fn(&Value) -> Option<Value>,
) -> Result<()> {
    if flavors.is_empty() {
        return Ok(());
    }
    let whole = crds::as_manifest(&*crds::live(cluster, KIND).await?);
    crds::change(cluster, KIND, |crd| {
        for version in crds::versions_mut(crd) {
            let spec = version.pointer_mut("/schema/openAPIV3Schema/properties/spec");
            spec.and_then(Value::as_object_mut).map(|it| it.remove("x-kubernetes-validations"));
        }
    })
    .await?;
    storage::patch_all(cluster, KIND, flavors, change).await?;
    crds::apply_one(cluster, &whole).await
}
