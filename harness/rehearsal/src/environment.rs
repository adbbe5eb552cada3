//! What a script finds through its environment: the tools, the kubeconfig and the charts.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;
use queueproof_host::private;
use queueproof_lab::{Lab, Operator, Platform, chart::KueueChart, helm};
use queueproof_model::{object::Object, release::Program};
use queueproof_store::{files::copy_folder, manifests};
use serde_json::Value;

pub(super) const CHARTS: &str = "QUEUEPROOF_CHARTS";

/// The variables as a shell script, with which a user can enter a cluster that is kept.
pub(super) fn as_exports(variables: &[(String, PathBuf)]) -> String {
    let quoted = |value: &Path| value.to_string_lossy().replace('\'', r"'\''");
    variables.iter().map(|(name, value)| format!("export {name}='{}'\n", quoted(value))).collect()
}

/// Leads `kubectl` and `helm` to the lab's cluster, and to no other. Its context may have another name.
fn tools_and_kubeconfig(
    lab: &Lab,
    kubectl: &Path,
    home: &Path,
    context: Option<&str>,
) -> Result<Vec<(String, PathBuf)>> {
    let tools = home.join("bin");
    fs::create_dir(&tools)?;
    symlink(kubectl, tools.join("kubectl"))?;
    symlink(&lab.releases.helm.program, tools.join("helm"))?;
    // A plan's scripts call it.
    symlink(env::current_exe()?, tools.join("queueproof"))?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([tools].into_iter().chain(env::split_paths(&inherited)))?;
    let mut kubeconfig: Value = serde_json::from_str(&lab.releases.helm.access.alone()?)?;
    if let Some(name) = context {
        (kubeconfig["contexts"][0]["name"], kubeconfig["current-context"]) =
            (name.into(), name.into());
    }
    private::write(&home.join("kubeconfig"), kubeconfig.to_string())?;
    let mut variables = vec![
        ("PATH".to_owned(), path.into()),
        ("KUBECONFIG".into(), home.join("kubeconfig")),
        ("KUBE_CONTEXT".into(), kubeconfig.text("current-context").into()),
        ("KUBECACHEDIR".into(), home.join("cache")),
    ];
    let of_helm = ["CACHE", "CONFIG", "DATA"].map(|it| format!("HELM_{it}_HOME"));
    variables.extend(of_helm.map(|name| (name, home.join("helm"))));
    Ok(variables)
}

/// A script's variables. If `bundled` names a release, the charts include those of the platforms.
pub async fn environment(
    lab: &Lab,
    kubectl: &Path,
    bundled: Option<&str>,
) -> Result<Vec<(String, PathBuf)>> {
    in_context(lab, kubectl, bundled, None).await
}

pub(super) async fn in_context(
    lab: &Lab,
    kubectl: &Path,
    bundled: Option<&str>,
    context: Option<&str>,
) -> Result<Vec<(String, PathBuf)>> {
    let home = lab.session.scratch_folder()?.canonicalize()?;
    let (mut variables, charts) =
        (tools_and_kubeconfig(lab, kubectl, &home, context)?, home.join("charts"));
    variables.push((CHARTS.into(), charts.clone()));
    for build in &lab.releases.builds {
        let (release, folder) = (&build.subject.wanted, charts.join(&build.subject.wanted));
        if build.subject.release.program != Program::Kueue {
            if let Some(chart) = &build.chart {
                copy_folder(chart, &folder)?;
                // Plain manifests have no values.
                if !manifests::replace_chart_of(&build.subject.release) {
                    helm::add_defaults(&folder, &Operator { lab, build }.image_values()?)?;
                }
            }
            continue;
        }
        let split = KueueChart::of(lab, release, lab.releases.kueue.get()).await?;
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("crds.yaml"), &split.split_out.text)?;
        fs::rename(&KueueChart::with_crds(lab, release)?.folder, folder.join("kueue"))?;
        fs::rename(&split.folder, folder.join("kueue-without-crds"))?;
    }
    let platforms = lab.releases.store.table.platforms();
    for (version, _) in
        platforms.filter(|it| bundled.is_some() && (it.1.is_none() || it.1 == bundled))
    {
        let chart = Platform { lab }.assemble(version).await?;
        fs::rename(chart, charts.join(format!("platform-{version}")))?;
    }
    Ok(variables)
}
