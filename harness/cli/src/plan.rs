//! `plan`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use queueproof_dump as dump;
use queueproof_judge::Verdict;
use queueproof_live::Live;
use queueproof_model::installation::InstalledBy;
use queueproof_plan::{ClusterDescription, FleetPlan, Given, Plan, Route, members};
use queueproof_store::{Sources, Store};
use serde_json::{Value, json};

use crate::{
    arguments::{self, Installed, Installer},
    folders, inputs, output,
};

pub(crate) fn given(installed: Installed) -> Result<Given> {
    let document = |file: Option<PathBuf>| file.as_deref().map(dump::load_document).transpose();
    Ok(Given {
        from: installed.from,
        installed_by: installed.installer.map(|it| match it {
            Installer::Helm => InstalledBy::Helm,
            Installer::Flux => InstalledBy::Flux,
            Installer::Argocd => InstalledBy::ArgoCd,
            Installer::Manifests => InstalledBy::Manifests,
        }),
        helm_release: installed.release_name,
        namespace: installed.namespace,
        splits_crds: installed.split_crds,
        kustomization: installed.kustomization,
        context: None,
        values: document(installed.values)?,
        config: document(installed.config)?,
    })
}

pub(crate) async fn plan(arguments: arguments::Plan) -> Result<Verdict> {
    let arguments::Plan { files, to, out, json, offline, cluster, installed } = arguments;
    let (store, mut sources) = (Store::open()?, Sources::from_environment());
    sources.offline |= offline;
    let (to, given) =
        (store.table.target(&to)?, Given { context: cluster.context.clone(), ..given(installed)? });
    let describe = |dump::Loaded { objects, others, .. }, given| {
        ClusterDescription::new(objects.into_iter().chain(others).collect(), given)
    };
    let route = async |cluster: &ClusterDescription| {
        Route::find(&store, &sources, cluster.release(&store.table)?, to.clone()).await
    };
    if let Some(snapshots) = inputs::snapshots(&files, &given)? {
        let each =
            snapshots.into_iter().map(|(file, it)| Ok((file, describe(it, Given::default())?)));
        let snapshots = each.collect::<Result<Vec<_>>>()?;
        let (members, mut clusters) = (members(&snapshots)?, Vec::new());
        for member in &members {
            let (file, cluster) = &snapshots[member.snapshot];
            clusters.push((
                member,
                cluster,
                route(cluster).await.with_context(|| file.display().to_string())?,
            ));
        }
        let (plan, folder) = (FleetPlan::new(clusters).await?, folders::empty_folder(out)?);
        plan.write(&folder)?;
        return print(
            json.then(|| plan.as_json()),
            &plan.as_text(),
            &folder,
            plan.needs_a_decision(),
        );
    }
    let cluster = if files.is_empty() {
        let live = Live::connect(cluster.kubeconfig, cluster.context).await?;
        ClusterDescription::new(live.snapshot().await?, given)?
    } else {
        describe(inputs::load(&files)?, given)?
    };
    let (plan, folder) =
        (Plan::new(&cluster, route(&cluster).await?).await?, folders::empty_folder(out)?);
    plan.write(&folder)?;
    print(json.then(|| plan.as_json()), &plan.as_text(), &folder, plan.needs_a_decision())
}

fn print(
    json: Option<Value>,
    text: &str,
    folder: &Path,
    needs_a_decision: bool,
) -> Result<Verdict> {
    if let Some(mut report) = json {
        report["folder"] = json!(folder.to_string_lossy());
        output::print_raw(format!("{report:#}\n").as_bytes())?;
    } else {
        let files = format!("plan.md, upgrade.sh and rollback.sh are in {}", folder.display());
        output::print(&format!("{text}\n{files}\n"))?;
    }
    Ok(if needs_a_decision { Verdict::Fail } else { Verdict::Pass })
}
