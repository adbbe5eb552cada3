//! The platform chart: our own model of a platform that bundles Kueue, and later does not.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};
use queueproof_model::{
    history::Intent,
    object::{Object, put},
};
use serde_json::{Value, json};

use crate::{
    argo::Argo,
    chart::KueueChart,
    flux::Flux,
    helm::{self, KUEUE, PLATFORM},
    lab::Lab,
    session::Refusal,
};

/// The value that turns queueing on.
pub(crate) const KUEUE_ON: &str = "global._hopsworks.kueue.enabled";
/// The value that chooses the bundled Kueue over an external one.
pub(crate) const BUNDLED: &str = "hw-kueue.kueue.enabled";

static CHART: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/platform");

/// The platform's Helm release.
pub struct Platform<'a> {
    pub lab: &'a Lab,
}

impl<'a> Platform<'a> {
    /// Installs a version of the platform with queueing on, and its bundled Kueue if it has one.
    pub async fn install(lab: &'a Lab, version: &str) -> Result<Self> {
        Self::install_with(lab, version, &json!({})).await
    }

    /// Installs the platform with some of the chart's values set.
    pub async fn install_with(lab: &'a Lab, version: &str, own: &Value) -> Result<Self> {
        lab.step(&format!("install platform {version}")).await?;
        let platform = Self { lab };
        let (chart, mut values) = (platform.assemble(version).await?, json!({}));
        put(&mut values, KUEUE_ON, json!(true));
        json_patch::merge(&mut values, own);
        let bundled = lab.releases.store.table.bundled_by(version)?;
        if let Some(flux) = Flux::of(lab) {
            flux.release(PLATFORM, &chart, &values, &json!({})).await?;
            if let Some(release) = bundled {
                lab.releases.until_serving(PLATFORM.namespace, release).await?;
            }
            return Ok(platform);
        }
        if let Some(argo) = Argo::of(lab) {
            return argo.sync(PLATFORM, &chart, &values, &json!({})).await.map(|()| platform);
        }
        // The default queues are made by hooks, which need Kueue's webhooks, so Helm has to wait.
        let flags = ["--wait", "--timeout=120s"];
        let install = async || lab.releases.helm.upgrade(PLATFORM, &chart, &values, &flags).await;
        let Some(release) = bundled else {
            return install().await.map(|()| platform).map_err(as_refusal);
        };
        let serving = lab.releases.until_serving(PLATFORM.namespace, release);
        // Helm waits for the pod, and not for kube-proxy to send the Service's traffic to it.
        let came_too_soon = async {
            match install().await {
                Err(error) if format!("{error:#}").contains("failed to call webhook") => Ok(true),
                outcome => outcome.map(|()| false),
            }
        };
        if tokio::try_join!(came_too_soon, serving)?.0 {
            install().await?;
        }
        Ok(platform)
    }

    /// Upgrades to another version of the platform, keeping the release's own values.
    pub async fn upgrade(&self, version: &str) -> Result<()> {
        self.lab.step(&format!("upgrade the platform to {version}")).await?;
        self.apply(version, &[]).await
    }

    /// Upgrades to a version, or to the same one, with one value changed.
    pub async fn set(&self, version: &str, path: &str, value: impl Into<Value>) -> Result<()> {
        self.lab.step(&format!("set {path} of platform {version}")).await?;
        let intent = Intent::Sets { release: PLATFORM.name.into(), path: path.into() };
        self.lab.session.intend(intent).await?;
        self.apply(version, &[(path, value.into())]).await
    }

    /// Gives up the migration by `helm rollback` to the first revision, and waits for the bundled Kueue.
    pub async fn roll_back(&self) -> Result<()> {
        self.lab.step("roll the platform back with Helm").await?;
        self.lab.session.intend(Intent::RollsBack).await?;
        self.lab.releases.helm.roll_back(PLATFORM, "1").await?;
        let bundled = self.lab.releases.store.table.bundled_by(&self.version().await?)?;
        let bundled = bundled.context("it bundles no Kueue")?;
        self.lab.releases.until_serving(PLATFORM.namespace, bundled).await
    }

    pub(crate) async fn apply(&self, version: &str, changes: &[(&str, Value)]) -> Result<()> {
        let chart = self.assemble(version).await?;
        let flux = Flux::of(self.lab);
        let written = flux.as_ref().and_then(|it| it.written(PLATFORM));
        let mut values = written.map_or(json!({}), |it| it.at("spec.values").clone());
        for (path, value) in changes {
            put(&mut values, path, value.clone());
        }
        if let Some(flux) = flux {
            return flux.release(PLATFORM, &chart, &values, &json!({})).await.map_err(as_refusal);
        }
        let flags = ["--reset-then-reuse-values"];
        self.lab.releases.helm.upgrade(PLATFORM, &chart, &values, &flags).await.map_err(as_refusal)
    }

    /// The version that the release is on, and its Helm status.
    pub(crate) async fn state(&self) -> Result<Option<(String, String)>> {
        let release = self.lab.releases.helm.find(PLATFORM).await?;
        Ok(release.map(|it| (it.text("app_version").into(), it.text("status").into())))
    }

    pub(crate) async fn version(&self) -> Result<String> {
        Ok(self.state().await?.context("the platform is not installed")?.0)
    }

    /// Writes the chart of a version.
    pub async fn assemble(&self, version: &str) -> Result<PathBuf> {
        let bundled = self.lab.releases.store.table.bundled_by(version)?;
        let chart = self.lab.session.scratch_folder()?;
        for layer in ["common", if bundled.is_some() { "bundling" } else { "external" }] {
            let folder = CHART.get_dir(layer).context("the platform chart lacks a layer")?;
            write_layer(folder, layer, &chart)?;
        }
        let description = fs::read_to_string(chart.join("Chart.yaml"))?;
        let versions = format!("version: {0}\nappVersion: {0}\n", json!(version));
        fs::write(chart.join("Chart.yaml"), description + &versions)?;
        let Some(release) = bundled else { return Ok(chart) };

        // In `crds/`, Helm installs them once, and no release owns them.
        let kueue = KueueChart::of(self.lab, release, PLATFORM).await?;
        helm::add_defaults(&kueue.folder, &json!({"fullnameOverride": KUEUE.name}))?;
        fs::create_dir_all(kueue.folder.join("crds"))?;
        fs::write(kueue.folder.join("crds/kueue.yaml"), &kueue.split_out.text)?;
        fs::create_dir_all(chart.join("charts/hw-kueue/charts"))?;
        fs::rename(&kueue.folder, chart.join("charts/hw-kueue/charts/kueue"))?;
        Ok(chart)
    }
}

/// Tells the chart's own `fail` from Helm's other errors.
fn as_refusal(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let reason =
        text.split_once("execution error at (").and_then(|(_, rest)| rest.split_once("): "));
    reason.map_or(error, |(_, reason)| Refusal(reason.trim().into()).into())
}

fn write_layer(folder: &Dir, layer: &str, chart: &Path) -> Result<()> {
    let target = |path: &Path| path.strip_prefix(layer).map(|rest| chart.join(rest));
    fs::create_dir_all(target(folder.path())?)?;
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) => write_layer(inner, layer, chart)?,
            DirEntry::File(file) => fs::write(target(file.path())?, file.contents())?,
        }
    }
    Ok(())
}
