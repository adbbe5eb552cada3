//! Would the API server take the writes of a hop? It is asked with dry runs.

use anyhow::{Context, Result, ensure};
use queueproof_model::object::{Object, add_item};
use queueproof_plan::Step;
use serde_json::json;

use crate::{
    cluster::Write,
    installers,
    prepared::Prepared,
    run::Run,
    steps::{crds, exemption, owners, quota_guard, storage},
};

/// `is_serving` says whether Kueue's webhooks answer, without which its objects cannot be tried.
pub(crate) async fn try_out(
    run: &Run<'_>,
    releases: &[Prepared],
    (from, to): (usize, usize),
    is_serving: bool,
) -> Result<()> {
    let (steps, release) = (run.steps(from, to), &releases[to]);
    let (cluster, name) = (run.cluster, &run.plan.installation.deployment);
    let image = release.image(name)?;
    ensure!(to == 0 || run.plan.runs(to, image), "with your values, the manager would run {image}");
    try_crds(run, release).await?;
    installers::try_out(run, release, &releases[from]).await?;
    if steps.all().any(|it| matches!(it, Step::Stop | Step::Rewrite { retired: Some(_), .. })) {
        for configuration in exemption::configurations(run).await? {
            let patch =
                exemption::patch(&configuration, run.namespace(), true).unwrap_or(json!({}));
            cluster.try_out(Write::Patch(&patch), &configuration).await?;
        }
    }
    for step in steps.all() {
        match step {
            Step::Stop => {
                let scale = json!({"spec": {"replicas": 0}});
                cluster.try_out(Write::PatchAt("scale", &scale), &run.deployment_name()).await?;
            }
            Step::GuardQuota if is_serving && quota_guard::is_needed(cluster).await? => {
                for object in quota_guard::objects(release.deployment(name)?, "") {
                    let placed = run.placed(&object).await;
                    let object = placed
                        .context("your Cohorts need an admission policy, and so Kubernetes 1.30")?;
                    cluster.try_out(Write::Apply(crate::cluster::WRITER), &object).await?;
                }
            }
            Step::ConvertAlpha { kinds } if is_serving => {
                for kind in kinds {
                    let objects = storage::metadata(cluster, kind).await?;
                    let try_one =
                        async |it| cluster.try_out(Write::Patch(&storage::touch()), it).await;
                    cluster.each("objects", &objects, try_one).await?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Others' objects may be behind webhooks of their own, and the user may lack the right to them.
pub(crate) async fn try_owner_references(run: &Run<'_>, legs: &[(usize, usize)]) -> Result<()> {
    let moves = |(from, to): &&(usize, usize)| {
        run.steps(*from, *to).before.contains(&Step::MoveOwnerReferences)
    };
    let apis = Vec::from_iter(legs.iter().filter(moves).map(|it| &run.plan.stops[it.1].api));
    if apis.is_empty() {
        return Ok(());
    }
    let mut dependents = owners::dependents(run.cluster).await?;
    dependents.retain(|it| apis.iter().any(|api| owners::patch(it, api).is_some()));
    let try_one = async |it| run.cluster.try_out(Write::Patch(&json!({})), it).await;
    run.cluster.each("owned objects", &dependents, try_one).await.map(drop)
}

async fn try_crds(run: &Run<'_>, release: &Prepared) -> Result<()> {
    let try_one = async |wanted: &serde_json::Value| {
        let read = async || run.cluster.api.crd(wanted.name()).await;
        let Some(live) = run.cluster.retry("read a CRD", read).await? else {
            return run.cluster.try_out(Write::Create, wanted).await;
        };
        // Other steps will have taken these out of etcd.
        let mut patch = json!({"spec": {"names": wanted.at("spec.names"), "versions": wanted.at("spec.versions")}});
        for version in
            crds::stored(&live).into_iter().filter(|it| crds::version(wanted, it).is_none())
        {
            add_item(&mut patch, "spec.versions", crds::open_version(version, wanted));
        }
        run.cluster.try_out(Write::Patch(&patch), wanted).await
    };
    run.cluster.each("CRDs", &release.crds, try_one).await.map(drop)
}
