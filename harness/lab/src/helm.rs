//! Helm, cut off from the user's own kubeconfig, repositories, plugins and caches.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use queueproof_api::{Access, Api, Kind, helm_record};
use queueproof_host::{process, wait};
use queueproof_model::{history::HelmRelease, masking::Masker, object::Object, yaml};
pub(crate) use queueproof_store::chart_facts::default_values;
use serde_json::Value;
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(180);

/// A Helm release.
#[derive(Clone, Copy)]
pub struct Installation {
    pub name: &'static str,
    pub namespace: &'static str,
}

pub const KUEUE: Installation = Installation { name: "kueue", namespace: "kueue-system" };
/// The platform that bundles Kueue in the scenarios.
pub const PLATFORM: Installation = Installation { name: "hopsworks", namespace: "hopsworks" };

pub struct Helm {
    pub program: PathBuf,
    pub access: Access,
    pub home: PathBuf,
    pub log: PathBuf,
    pub api: Api,
    pub masker: Masker,
    /// By command: its output, and the versions of the release's records that it was read from.
    pub answers: RefCell<BTreeMap<String, (Vec<String>, String)>>,
}

impl Helm {
    /// `own` is the user's Helm, which may need the user's environment, in place of the store's.
    pub fn command(&self, access: &Access, own: Option<&Path>) -> Command {
        let mut command = process::child_command(own.unwrap_or(&self.program));
        command.env_clear().env("HOME", &self.home);
        // A user's kubeconfig may name a program that logs in, with the user's own settings.
        if own.is_some() || access.context.is_some() {
            let is_helms = |name: &OsStr| name.as_encoded_bytes().starts_with(b"HELM_");
            command.envs(std::env::vars_os().filter(|(name, _)| !is_helms(name)));
            let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
            command.envs(homes.map(|name| (name, &self.home)));
            command.envs(access.context.iter().map(|it| ("HELM_KUBECONTEXT", it)));
        }
        command.arg("--kubeconfig").arg(&access.kubeconfig).envs(process::LAZY_GO_COLLECTOR);
        command
    }

    /// The log gets commands and errors. Output can hold a release's values, so it stays out.
    async fn run(&self, words: &[&str], paths: &[&OsStr]) -> Result<String> {
        fs::create_dir_all(&self.home)?;
        let mut command = self.command(&self.access, None);
        command.args(words).args(paths).current_dir(&self.home);
        let what = format!("helm {}", words[..2].join(" "));
        let result = wait::with_progress(&what, process::output(&mut command, DEADLINE)).await;
        // Helm and the API server quote the values that they cannot use.
        let result = result.map_err(|error| anyhow!(self.masker.text(&format!("{error:#}"))));
        let ending = result.as_ref().err().map_or("ok".into(), |error| format!("{error:#}"));
        writeln!(process::open_log(&self.log)?, "helm {}: {ending}", words.join(" "))?;
        result.context(what)
    }

    /// Helm is slow to start, so it is asked about a release again only if that has changed.
    async fn ask(&self, about: Installation, question: &[&str]) -> Result<String> {
        let words = [question, &["--namespace", about.namespace, "--output", "json"]].concat();
        let (key, records) = (words.join(" "), "labelSelector=owner%3Dhelm");
        let versions = self.api.versions(&Kind::core("Secret"), about.namespace, records).await?;
        let known = self.answers.borrow().get(&key).filter(|it| it.0 == versions).cloned();
        if let Some((_, answer)) = known {
            return Ok(answer);
        }
        let answer = self.run(&words, &[]).await?;
        self.answers.borrow_mut().insert(key, (versions, answer.clone()));
        Ok(answer)
    }

    async fn with_values(&self, words: &[&str], chart: &Path, values: &Value) -> Result<String> {
        fs::create_dir_all(&self.home)?;
        let file = tempfile::NamedTempFile::new_in(&self.home)?;
        serde_json::to_writer(&file, values)?;
        self.run(words, &[chart.as_os_str(), "--values".as_ref(), file.path().as_os_str()]).await
    }

    /// Installs or upgrades.
    pub async fn upgrade(
        &self,
        to: Installation,
        chart: &Path,
        values: &Value,
        flags: &[&str],
    ) -> Result<()> {
        let words =
            ["upgrade", to.name, "--install", "--create-namespace", "--namespace", to.namespace];
        // The server validates too, and rebuilds its OpenAPI document for Helm after every CRD change.
        let words = [&words, flags, &["--disable-openapi-validation", "--history-max=0"]].concat();
        let (hook, write) = (&self.api.write_hook, format!("helm upgrade {}", to.name));
        let halfway = format!("the first half of {write}");
        if hook.would_halt_at(&halfway).await {
            // Dropping Helm kills it.
            tokio::select! {
                ended = self.with_values(&words, chart, values) => drop(ended?),
                begun = self.until_pending(to) => begun?,
            }
        }
        hook.write(&halfway, async { Ok(()) }).await?;
        hook.write(&write, self.with_values(&words, chart, values)).await.map(drop)
    }

    /// The records of revisions that a Helm is, or was, still working on.
    async fn pending(&self, of: Installation) -> Result<Vec<Value>> {
        let labels =
            format!("owner%3Dhelm,name%3D{},status+in+(pending-install,pending-upgrade)", of.name);
        self.api.select(&Kind::core("Secret"), of.namespace, &labels).await
    }

    pub async fn until_pending(&self, of: Installation) -> Result<()> {
        wait::until("Helm to begin", DEADLINE, async || {
            ensure!(!self.pending(of).await?.is_empty(), "no revision is pending");
            Ok(())
        })
        .await
    }

    /// A Helm that is killed leaves its revision pending, and every later one refuses to go on.
    pub async fn forget_pending(&self, of: Installation) -> Result<()> {
        for record in self.pending(of).await? {
            // Its last two writes supersede the old revision, and then deploy the new one.
            let records = helm_record::records(&self.api, of.namespace, of.name).await?;
            if let Some(old) = helm_record::superseded_early(&records) {
                self.api.merge(old, helm_record::with_status(old, "deployed")?).await?;
            }
            self.api.delete(&record).await?;
        }
        Ok(())
    }

    pub async fn roll_back(&self, it: Installation, revision: &str) -> Result<()> {
        let words = ["rollback", it.name, revision, "--namespace", it.namespace, "--history-max=0"];
        self.run(&words, &[]).await.map(drop)
    }

    pub async fn uninstall(&self, it: Installation) -> Result<()> {
        self.run(&["uninstall", it.name, "--namespace", it.namespace], &[]).await.map(drop)
    }

    /// A release as a checkpoint holds it, if it exists.
    pub async fn describe(&self, it: Installation) -> Result<Option<HelmRelease>> {
        let words = ["history", it.name];
        let (history, values) = match tokio::try_join!(self.ask(it, &words), self.own_values(it)) {
            Err(error) if format!("{error:#}").contains("release: not found") => return Ok(None),
            answers => answers?,
        };
        let revisions: Vec<Value> = serde_json::from_str(&history)?;
        let versions = revisions.iter().map(|it| it.text("app_version").into()).collect();
        Ok(Some(HelmRelease { versions, values }))
    }

    pub async fn render(
        &self,
        of: Installation,
        chart: &Path,
        values: &Value,
        flags: &[&str],
    ) -> Result<String> {
        let words = ["template", of.name, "--namespace", of.namespace];
        self.with_values(&[&words, flags].concat(), chart, values).await
    }

    /// The values that were given to a release, without its chart's defaults.
    pub async fn own_values(&self, of: Installation) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(of, &["get", "values", of.name]).await?)?)
    }

    /// A release's `status` and `chart`, if it exists.
    pub async fn find(&self, it: Installation) -> Result<Option<Value>> {
        let releases: Vec<Value> = serde_json::from_str(&self.ask(it, &["list", "--all"]).await?)?;
        Ok(releases.into_iter().find(|release| release["name"] == it.name))
    }
}

/// Puts these values among a chart's defaults.
pub fn add_defaults(chart: &Path, values: &Value) -> Result<()> {
    let mut defaults = default_values(chart)?;
    json_patch::merge(&mut defaults, values);
    Ok(fs::write(chart.join("values.yaml"), yaml::print(&defaults)?)?)
}
