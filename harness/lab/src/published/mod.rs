//! A lab's builds of Kueue in the forms that upstream publishes: packaged charts and plain manifests.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use queueproof_cluster::script_sandbox::Served;
use queueproof_model::{
    object::{Object, put},
    release::Program,
    yaml,
};
use queueproof_store::{
    Build,
    plain_manifests::{Manager, RELEASE_PAGES, UPSTREAM_CHART, documents, kind_of},
};
use serde_json::{Value, json};

use crate::{chart::KueueChart, helm::KUEUE, lab::Lab, repository};

const HELMS_LINES: [&str; 3] =
    ["# Source: ", "helm.sh/chart: ", "app.kubernetes.io/managed-by: Helm"];
/// A chart may leave it to Helm to put these in the release's namespace.
const NAMESPACED: [&str; 7] =
    ["ConfigMap", "Deployment", "Role", "RoleBinding", "Secret", "Service", "ServiceAccount"];
const PROBE_TIMES: [&str; 2] = ["initialDelaySeconds", "periodSeconds"];

fn kueue_builds(lab: &Lab) -> impl Iterator<Item = &Build> {
    lab.releases.builds.iter().filter(|it| it.subject.release.program == Program::Kueue)
}

/// Whether [`manifests`] renders the charts, because some build has no stored manifests. It is all
/// or none: the two forms differ in the Deployment's selector, which an upgrade cannot change.
pub fn are_from_charts(lab: &Lab) -> bool {
    kueue_builds(lab).any(|it| it.manifests.is_none())
}

/// The `manifests.yaml` that runs a release's build.
pub async fn manifests(lab: &Lab, release: &str) -> Result<String> {
    let build = lab.releases.build(release)?;
    if let Some(file) = build.manifests.as_ref().filter(|_| !are_from_charts(lab)) {
        return running(&fs::read_to_string(file)?, &build.subject.image);
    }
    let chart = KueueChart::with_crds(lab, release)?;
    let rendered = lab.releases.helm.render(KUEUE, &chart.folder, &json!({}), &[]).await?;
    running(&without_helm(&rendered)?, &build.subject.image)
}

/// The release that plays each version.
fn by_version(lab: &Lab) -> Result<BTreeMap<String, &String>> {
    let mut releases = BTreeMap::new();
    for Build { subject, .. } in kueue_builds(lab) {
        // A build that was asked for by a version comes before one that only has it.
        releases.entry(subject.release.version.to_string()).or_insert(&subject.wanted);
        let wanted = lab.releases.store.table.release(&subject.wanted)?;
        releases.insert(wanted.version.to_string(), &subject.wanted);
    }
    Ok(releases)
}

/// Writes each build's chart into a folder, and returns the file of each version.
pub(crate) fn publish_charts(lab: &Lab, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let publish = |(version, release): (String, &String)| {
        let package = folder.join(format!("kueue-{version}.tgz"));
        let chart = KueueChart::with_crds(lab, release)?.with_version(&version)?;
        fs::write(&package, repository::package("kueue", &chart.folder)?)?;
        Ok((version, package))
    };
    by_version(lab)?.into_iter().map(publish).collect()
}

/// Puts each release's manifests into a folder.
pub(crate) async fn publish_manifests(lab: &Lab, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for (version, release) in by_version(lab)? {
        let plain = folder.join(format!("manifests-{version}.yaml"));
        fs::write(&plain, manifests(lab, release).await?)?;
        files.push((version, plain));
    }
    Ok(files)
}

/// Writes both into a folder, and returns upstream's addresses for them.
pub async fn publish(lab: &Lab, folder: &Path) -> Result<Served> {
    fs::create_dir_all(folder)?;
    let mut served = Served::default();
    for (version, plain) in publish_manifests(lab, folder).await? {
        served.files.insert(format!("{RELEASE_PAGES}/v{version}/manifests.yaml"), plain);
    }
    for (version, package) in publish_charts(lab, folder)? {
        // Upstream's older releases have the last name for their package.
        for name in [format!("kueue-{version}.tgz"), format!("kueue-chart-v{version}.tgz")] {
            served.files.insert(format!("{RELEASE_PAGES}/v{version}/{name}"), package.clone());
        }
        // A tag cannot hold a plus sign, so Helm writes this for it.
        let tag = version.replace('+', "_");
        served.charts.entry(UPSTREAM_CHART.into()).or_default().insert(tag, package);
    }
    Ok(served)
}

/// Makes a rendered chart into manifests that `kubectl apply` installs alone.
fn without_helm(rendered: &str) -> Result<String> {
    let is_helms =
        |line: &str| HELMS_LINES.iter().any(|it| line.trim_ascii_start().starts_with(it));
    let rendered = String::from_iter(rendered.split_inclusive('\n').filter(|it| !is_helms(it)));
    let mut text =
        format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {}\n", KUEUE.namespace);
    for document in documents(&rendered) {
        let is_namespaced = kind_of(document).is_some_and(|it| NAMESPACED.contains(&it));
        let object: Option<Value> = is_namespaced.then(|| yaml::parse(document)).transpose()?;
        match object.filter(|it| it.namespace().is_empty()) {
            Some(mut object) => {
                put(&mut object, "metadata.namespace", KUEUE.namespace.into());
                text += &printed(&object)?;
            }
            None => text += document,
        }
    }
    Ok(text)
}

fn printed(object: &Value) -> Result<String> {
    Ok(format!("---\n{}\n", yaml::print(object)?.trim_end_matches('\n')))
}

/// Gives the manager this image, and a probe that adds no waiting, as a chart's defaults do.
fn running(manifests: &str, image: &str) -> Result<String> {
    let mut documents = documents(manifests);
    let Manager { document, mut deployment, container, image: old } = Manager::find(&documents)?;
    let container = deployment.pointer_mut(&container).context("the manager has no container")?;
    put(container, "image", image.into());
    put(container, "imagePullPolicy", "IfNotPresent".into());
    if container.has("readinessProbe") {
        for field in PROBE_TIMES {
            put(container, &format!("readinessProbe.{field}"), 1.into());
        }
    }
    // Scripts edit upstream's text with sed, so its layout is kept wherever that gives the same object.
    let mut edited = edit_lines(&documents[document].replace(&old, image));
    if !yaml::parse(&edited).is_ok_and(|it: Value| it == deployment) {
        edited = printed(&deployment)?;
    }
    documents[document] = &edited;
    Ok(documents.concat())
}

fn edit_lines(deployment: &str) -> String {
    let mut probe_depth = None;
    let edit = |line: &str| {
        let depth = line.len() - line.trim_start().len();
        let (indent, key) = (&line[..depth], line[depth..].split(':').next().unwrap_or_default());
        probe_depth =
            probe_depth.filter(|&it| it < depth).or((key == "readinessProbe").then_some(depth));
        match key {
            "imagePullPolicy" => format!("{indent}{key}: IfNotPresent\n"),
            _ if probe_depth.is_some() && PROBE_TIMES.contains(&key) => {
                format!("{indent}{key}: 1\n")
            }
            _ => format!("{line}\n"),
        }
    };
    deployment.lines().map(edit).collect()
}

#[cfg(test)]
mod tests;
