//! `plan`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use queueproof_dump::{self as dump, Packed};
use queueproof_judge::Verdict;
use queueproof_live::Live;
use queueproof_model::installation::InstalledBy;
use queueproof_plan::{ClusterDescription, Given, Plan, Route};
use queueproof_store::{Sources, Store, kustomize::Kustomize};
use serde_json::json;

use crate::{
    arguments::{self, Installed, Installer},
    folders, output,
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

pub(crate) fn load(files: &[PathBuf]) -> Result<dump::Loaded<Packed>> {
    let kustomize = Kustomize::default();
    let render = |folder: &Path, most_bytes| kustomize.render(folder, most_bytes);
    let loaded = dump::load_packed(files, &render, &|_| {})?;
    for file in &loaded.passed_over {
        tracing::info!("{}", output::printable(&format!("Passed over: {file}.")));
    }
    Ok(loaded)
}

pub(crate) async fn plan(arguments: arguments::Plan) -> Result<Verdict> {
    let arguments::Plan { files, to, out, json, offline, cluster, installed } = arguments;
    let (store, mut sources) = (Store::open()?, Sources::from_environment());
    sources.offline |= offline;
    let (to, given) =
        (store.table.target(&to)?, Given { context: cluster.context.clone(), ..given(installed)? });
    let objects = if files.is_empty() {
        Live::connect(cluster.kubeconfig, cluster.context).await?.snapshot().await?
    } else {
        let dump::Loaded { objects, others, .. } = load(&files)?;
        objects.into_iter().chain(others).collect()
    };
    let cluster = ClusterDescription::new(objects, given)?;
    let route = Route::find(&store, &sources, cluster.release(&store.table)?, to).await?;
    let plan = Plan::new(&cluster, route).await?;
    let folder = folders::empty_folder(out)?;
    plan.write(&folder)?;
    if json {
        let mut report = plan.as_json();
        report["folder"] = json!(folder.to_string_lossy());
        output::print_raw(format!("{report:#}\n").as_bytes())?;
    } else {
        let files = format!("plan.md, upgrade.sh and rollback.sh are in {}", folder.display());
        output::print(&format!("{}\n{files}\n", plan.as_text()))?;
    }
    Ok(if plan.needs_a_decision() { Verdict::Fail } else { Verdict::Pass })
}
