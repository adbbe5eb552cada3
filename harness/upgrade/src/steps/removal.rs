//! On the way back, takes a version that the old release lacks out of the CRDs. No manager runs.

use anyhow::{Context, Result};
use queueproof_model::object::{Object, kueue_kinds};
use serde_json::{Value, json};

use super::{crds, exemption, older, storage};
use crate::{prepared::Prepared, run::Run};

pub(crate) async fn remove_version(
    run: &Run<'_>,
    retired: &str,
    to: usize,
    old: &Prepared,
) -> Result<()> {
    let (cluster, api) = (run.cluster, &run.plan.stops[to].api);
    let of_kind = async |kind| {
        let (version, live) = (api.stored_version(kind), crds::live(cluster, kind).await?);
        if crds::stored(&live).contains(&retired) {
            crds::store_as(cluster, kind, version).await?;
            if crds::has_webhook(&live) {
                // The server now reads etcd anew, and nobody could convert an object for it.
                crds::serve(cluster, kind, retired, false).await?;
                let proof = storage::metadata(cluster, kind).await;
                proof.with_context(|| format!("a {kind} may still be stored as {retired}"))?;
                crds::prune_stored(cluster, kind, version).await?;
            } else {
                exemption::add(run).await?;
                storage::migrate(cluster, kind, version).await?;
            }
        }
        let crd = old.crd(kind)?;
        crds::apply_one(cluster, crd).await?;
        // The last manager has gone on writing its own version, and its own names of policies.
        let change = |object: &Value| {
            let mut patch = storage::move_entries(object, |it| it == retired, version);
            if let Some(spec) =
                older::spec_patch(object, crd).filter(|_| object.version() == version)
            {
                patch.get_or_insert(json!({}))["spec"] = spec;
            }
            patch
        };
        let mut objects = match kind {
            "Workload" => storage::metadata(cluster, kind).await?,
            _ => cluster.list(kind).await?,
        };
        objects.retain(|it| change(it).is_some());
        if !objects.is_empty() {
            exemption::add(run).await?;
        }
        storage::patch_all(cluster, kind, &objects, change).await
    };
    cluster.each("kinds", kueue_kinds(), of_kind).await.map(drop)
}
