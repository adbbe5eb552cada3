//! Helm, cut off from the user's own kubeconfig, repositories, plugins and caches.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use queueproof_judge::yaml;
use serde_json::Value;

use crate::{process, wait};

const DEADLINE: Duration = Duration::from_secs(180);

/// A Helm release.
#[derive(Clone, Copy)]
pub(crate) struct Installation {
    pub(crate) name: &'static str,
    pub(crate) namespace: &'static str,
}

pub(crate) struct Helm {
    pub(crate) program: PathBuf,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) log: PathBuf,
}

impl Helm {
    /// The log gets commands and errors. Output can hold a release's values, so it stays out.
    async fn run(&self, words: &[&str], paths: &[&OsStr]) -> Result<String> {
        fs::create_dir_all(&self.home)?;
        let mut command = process::tethered(&self.program);
        command.args(words).args(paths).current_dir(&self.home);
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("KUBECONFIG", &self.kubeconfig)
            .envs(process::LAZY_GO_COLLECTOR);
        let what = format!("helm {}", words[..2].join(" "));
        let result = wait::with_progress(&what, process::output(&mut command, DEADLINE)).await;
        let ending = result.as_ref().err().map_or("ok".into(), |error| format!("{error:#}"));
        writeln!(process::open_log(&self.log)?, "helm {}: {ending}", words.join(" "))?;
        result.context(what)
    }

    async fn with_values(&self, words: &[&str], chart: &Path, values: &Value) -> Result<String> {
        fs::create_dir_all(&self.home)?;
        let file = tempfile::NamedTempFile::new_in(&self.home)?;
        serde_json::to_writer(&file, values)?;
        self.run(words, &[chart.as_os_str(), "--values".as_ref(), file.path().as_os_str()]).await
    }

    /// Installs or upgrades.
    pub(crate) async fn upgrade(
        &self,
        to: Installation,
        chart: &Path,
        values: &Value,
        flags: &[&str],
    ) -> Result<()> {
        let words =
            ["upgrade", to.name, "--install", "--create-namespace", "--namespace", to.namespace];
        // The server validates too, and rebuilds its OpenAPI document for Helm after every CRD change.
        let unchecked = ["--disable-openapi-validation"];
        self.with_values(&[&words, flags, &unchecked].concat(), chart, values).await.map(drop)
    }

    pub(crate) async fn render(
        &self,
        of: Installation,
        chart: &Path,
        values: &Value,
        templates: &str,
    ) -> Result<String> {
        let words = ["template", of.name, "--namespace", of.namespace, "--show-only", templates];
        self.with_values(&words, chart, values).await
    }

    /// The values that were given to a release, without its chart's defaults.
    pub(crate) async fn own_values(&self, of: Installation) -> Result<Value> {
        let words = ["get", "values", of.name, "--namespace", of.namespace, "--output", "json"];
        Ok(serde_json::from_str(&self.run(&words, &[]).await?)?)
    }

    /// A release's `status` and `chart`, if it exists.
    pub(crate) async fn find(&self, it: Installation) -> Result<Option<Value>> {
        let words = ["list", "--all", "--namespace", it.namespace, "--output", "json"];
        let releases: Vec<Value> = serde_json::from_str(&self.run(&words, &[]).await?)?;
        Ok(releases.into_iter().find(|release| release["name"] == it.name))
    }
}

pub(crate) fn default_values(chart: &Path) -> Result<Value> {
    Ok(yaml::parse(&fs::read_to_string(chart.join("values.yaml"))?)?)
}
