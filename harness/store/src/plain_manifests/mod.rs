//! Kueue's `manifests.yaml`, which upstream publishes beside the chart for those who have no Helm.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use queueproof_model::{
    BadInput,
    object::Object,
    release::{Program, Release, alias_of},
    yaml,
};
use serde_json::Value;

use crate::kustomize::Kustomize;

/// Upstream's files of a release are at `RELEASE_PAGES/vVERSION/NAME`.
pub const RELEASE_PAGES: &str = "https://github.com/kubernetes-sigs/kueue/releases/download";
pub const UPSTREAM_CHART: &str = "registry.k8s.io/kueue/charts/kueue";
pub const MOST_BYTES: u64 = 64 << 20;

/// Splits YAML into its documents, each with the `---` before it, and loses no byte. The CRDs are
/// megabytes, which take seconds to parse.
pub fn documents(text: &str) -> Vec<&str> {
    let starts = text.match_indices("\n---").map(|it| it.0 + 1);
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([text.len()]));
    bounds.windows(2).map(|it| &text[it[0]..it[1]]).collect()
}

/// A document's kind, if it is in block style.
pub fn kind_of(document: &str) -> Option<&str> {
    let kind = document.lines().find_map(|line| line.strip_prefix("kind:"));
    kind.map(|it| it.trim().trim_matches(['"', '\'']))
}

/// The manager's Deployment among some documents.
pub struct Manager {
    /// The index of its document.
    pub document: usize,
    pub deployment: Value,
    /// A JSON pointer to the manager's container.
    pub container: String,
    pub image: String,
}

impl Manager {
    pub fn find(documents: &[&str]) -> Result<Self> {
        for (document, text) in documents.iter().enumerate() {
            if kind_of(text) != Some("Deployment") {
                continue;
            }
            let deployment: Value = yaml::parse(text).context("a Deployment")?;
            let containers = deployment.list("spec.template.spec.containers");
            if let Some(index) = containers.iter().position(|it| it.text("name") == "manager") {
                let image = containers[index].text("image").into();
                let container = format!("/spec/template/spec/containers/{index}");
                return Ok(Self { document, deployment, container, image });
            }
        }
        anyhow::bail!("not Kueue's manifests: no Deployment has a container named manager")
    }
}

pub(crate) fn check(bytes: &[u8], release: &Release) -> Result<()> {
    let Manager { image, .. } = Manager::find(&documents(str::from_utf8(bytes)?))?;
    // Those of a source tree name a branch, which says nothing of their version.
    let tag = alias_of(&image).split_once(":v").map(|it| it.1);
    let version = tag.and_then(|it| semver::Version::parse(it).ok()).filter(|it| it.pre.is_empty());
    ensure!(
        version.is_none_or(|it| it == release.version || format!("v{it}") == release.app_version),
        "the manifests run {image}, which is not {}",
        release.title()
    );
    Ok(())
}

/// Writes the manifests that a local build was given, or else those of its chart's source tree.
pub(crate) fn add(
    given: Option<&Path>,
    chart: Option<&Path>,
    to: &Path,
    release: &Release,
) -> Result<()> {
    let is_kueue = release.program == Program::Kueue;
    if let Some(given) = given {
        ensure!(is_kueue, BadInput(format!("--manifests is for Kueue, not {}", release.title())));
        let unusable = |error| BadInput(format!("{}: {error:#}", given.display()));
        copy(given, to, release).map_err(unusable)?;
    } else if let Some(own) = chart.filter(|_| is_kueue).and_then(beside_chart)
        && let Err(error) = copy(&own, to, release)
    {
        tracing::warn!("going on without the manifests of {}: {error:#}", own.display());
    }
    Ok(())
}

fn beside_chart(chart: &Path) -> Option<PathBuf> {
    let chart = chart.canonicalize().ok().filter(|it| it.ends_with("charts/kueue"))?;
    Some(chart.ancestors().nth(2)?.join("config/default")).filter(|it| it.is_dir())
}

fn copy(from: &Path, to: &Path, release: &Release) -> Result<()> {
    let about = fs::metadata(from)?;
    let bytes = if about.is_dir() {
        Kustomize::default().render(from, MOST_BYTES).map_err(anyhow::Error::msg)?
    } else {
        ensure!(about.is_file() && about.len() <= MOST_BYTES, "not a file of at most 64 MiB");
        fs::read(from)?
    };
    check(&bytes, release)?;
    Ok(fs::write(to, bytes)?)
}

#[cfg(test)]
mod tests;
