//! The programs that a cluster needs: found in the store or on `PATH`, or else installed.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use queueproof_host::process;
use queueproof_model::yaml;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use super::{Mirrors, Store, conda, upstream::Upstream};
use crate::Sources;

const BUILT_IN: &str = include_str!("../fixtures/tools.yaml");

/// One program of `fixtures/tools.yaml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Need {
    program: String,
    version_arguments: Vec<String>,
    accepts: VersionReq,
    conda: Option<String>,
    upstream: Option<Upstream>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    pub path: PathBuf,
    pub version: String,
}

/// Every program by name, if it was found.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tools(pub BTreeMap<String, Option<Tool>>);

impl Tools {
    pub fn path(&self, program: &str) -> Result<&Path> {
        let tool = self.0.get(program).and_then(Option::as_ref);
        Ok(&tool.with_context(|| format!("{program} is missing"))?.path)
    }

    pub fn missing(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, tool)| tool.is_none()).map(|(name, _)| name.as_str()).collect()
    }

    pub fn versions(&self) -> BTreeMap<String, String> {
        let found = self.0.iter().filter_map(|(name, tool)| Some((name, tool.as_ref()?)));
        found.map(|(name, tool)| (name.clone(), tool.version.clone())).collect()
    }
}

/// The names of all the programs that any provider or command needs.
pub fn all_programs() -> Result<Vec<String>> {
    Ok(yaml::parse::<Vec<Need>>(BUILT_IN)?.into_iter().map(|it| it.program).collect())
}

fn needs_of(programs: &[&str]) -> Result<Vec<Need>> {
    let mut needs: Vec<Need> = yaml::parse(BUILT_IN)?;
    needs.retain(|it| programs.contains(&it.program.as_str()));
    Ok(needs)
}

impl Store {
    /// Looks in the store, then on `PATH`. A version that is known not to work is passed over.
    pub async fn find_tools(&self, programs: &[&str]) -> Result<Tools> {
        Ok(self.find_all(&needs_of(programs)?).await)
    }

    async fn find_all(&self, needs: &[Need]) -> Tools {
        let installs = fs::read_dir(self.home.join("tools")).into_iter().flatten().flatten();
        let mut folders: Vec<_> = installs.map(|install| install.path().join("bin")).collect();
        folders.sort();
        let path = env::var_os("PATH").unwrap_or_default();
        folders.extend(env::split_paths(&path).filter(|it| it.is_absolute()));
        let searches =
            needs.iter().map(async |need| (need.program.clone(), need.find(&folders).await));
        Tools(futures::future::join_all(searches).await.into_iter().collect())
    }

    /// Finds the tools, and installs those that are missing unless the sources are offline.
    pub async fn tools(&self, programs: &[&str], sources: &Sources) -> Result<Tools> {
        let needs = needs_of(programs)?;
        let mut tools = self.find_all(&needs).await;
        let missing = tools.missing().join(", ");
        if missing.is_empty() {
            return Ok(tools);
        }
        ensure!(
            !sources.offline,
            "missing {missing}; `queueproof artifacts fetch tools` installs them, or put them on PATH"
        );

        let failures = self.install(&needs, &sources.mirrors).await?;
        let failures = String::from_iter(failures.iter().map(|it| format!("\n{it:#}")));
        tools = self.find_all(&needs).await;
        let missing = tools.missing().join(", ");
        ensure!(
            missing.is_empty(),
            "cannot install {missing}; put them on PATH (bwrap is in your distribution's bubblewrap package){failures}"
        );

        Ok(tools)
    }

    /// Keeps each tool that it gets, and returns the failures.
    async fn install(&self, needs: &[Need], mirrors: &Mirrors) -> Result<Vec<anyhow::Error>> {
        let _only_installer =
            self.lock("another run to install the tools", &["tools".into()]).await?;
        let unmet = async || {
            let found = self.find_all(needs).await;
            Vec::from_iter(needs.iter().filter(|it| found.path(&it.program).is_err()))
        };
        let mut packages =
            Vec::from_iter(unmet().await.iter().filter_map(|it| it.conda.as_deref()));
        packages.dedup();
        let mut failures = self.install_packages(&packages, mirrors).await;
        for need in unmet().await {
            let Some(upstream) = &need.upstream else { continue };
            let download = self.add_tools(async |prefix| {
                let (scratch, bin) = (prefix.with_extension("download"), prefix.join("bin"));
                fs::create_dir_all(&bin)?;
                upstream.download(mirrors, &scratch, &bin.join(&need.program)).await
            });
            failures.extend(download.await.context(need.program.clone()).err());
        }
        Ok(failures)
    }

    /// Together if that works, which is quickest, and else one by one.
    async fn install_packages(&self, packages: &[&str], mirrors: &Mirrors) -> Vec<anyhow::Error> {
        let client = match conda::find() {
            _ if packages.is_empty() => return Vec::new(),
            Ok(client) => client,
            Err(error) => return vec![error],
        };
        let install = async |packages: &[&str]| {
            self.add_tools(async |to| conda::install(&client, packages, mirrors, to).await).await
        };
        let mut failures = Vec::new();
        if packages.len() == 1 || install(packages).await.is_err() {
            for package in packages {
                failures.extend(install(&[package]).await.context(package.to_string()).err());
            }
        }
        failures
    }

    /// `fill` makes a folder with a `bin`, which then enters the store whole.
    async fn add_tools(&self, fill: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
        let staged = self.stage()?;
        let prefix = staged.path().join("install");
        fill(&prefix).await?;
        let name = staged.path().file_name().context("the staging folder has no name")?;
        Ok(fs::rename(prefix, self.folder("tools")?.join(name))?)
    }
}

impl Need {
    async fn find(&self, folders: &[PathBuf]) -> Option<Tool> {
        let Self { program, accepts, .. } = self;
        for path in folders.iter().map(|folder| folder.join(program)).filter(|it| it.is_file()) {
            let mut command = process::child_command(&path);
            // Helm would otherwise look for plugins in the user's own folders.
            command.args(&self.version_arguments).env_clear().env("HOME", "/nonexistent");
            let said =
                process::output(&mut command, Duration::from_secs(30)).await.unwrap_or_default();
            let mut numbers = said.split(|c: char| !c.is_ascii_digit() && c != '.');
            match numbers.find_map(|it| Version::parse(it).ok()) {
                Some(version) if accepts.matches(&version) => {
                    return Some(Tool { path, version: version.to_string() });
                }
                _ => {
                    tracing::warn!("passing over {}: its version is not {accepts}", path.display())
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::files;
    use queueproof_host::test_server::{Server, reply};

    /// Installs version 2 of programs, of which the server has all but `absent-tool`. Returns the
    /// version that is then found of each.
    async fn installed(home: &Path, programs: &[&str]) -> Vec<Option<String>> {
        const PROGRAM: &[u8] = b"#!/bin/sh\necho 2.0.0";
        let server = Server::start(|_, path| match path {
            "/sums" => {
                reply("200 OK", files::digest_of_bytes(PROGRAM).replace("sha256:", "").as_bytes())
            }
            "/absent-tool" => reply("404 Not Found", b""),
            _ => reply("200 OK", PROGRAM),
        });
        let needs = Vec::from_iter(programs.iter().map(|name| {
            let need = json!({
                "program": name, "version_arguments": [], "accepts": "2",
                "upstream": {"url": format!("{}/{name}", server.url), "checksums": format!("{}/sums", server.url)},
            });
            serde_json::from_value::<Need>(need).unwrap()
        }));
        let store = Store::at(home.into()).unwrap();
        assert_eq!(store.install(&needs, &Mirrors::default()).await.unwrap().len(), 1);
        let found = store.find_all(&needs).await.versions();
        programs.iter().map(|it| found.get(*it).cloned()).collect()
    }

    #[tokio::test]
    async fn a_failed_download_costs_no_other_tool() {
        let home = tempfile::tempdir().unwrap();
        let found = installed(home.path(), &["first-tool", "absent-tool", "last-tool"]).await;
        assert_eq!(found, [Some("2.0.0".into()), None, Some("2.0.0".into())]);
    }

    #[tokio::test]
    async fn a_version_that_is_too_old_is_replaced_or_missing() {
        let (home, programs) = (tempfile::tempdir().unwrap(), ["some-tool", "absent-tool"]);
        for program in programs.map(|it| home.path().join("tools/old/bin").join(it)) {
            files::write_file(&program, &b"#!/bin/sh\necho 1.0.0"[..]).unwrap();
            files::make_executable(&program).unwrap();
        }
        let found = installed(home.path(), &programs).await;
        assert_eq!(found, [Some("2.0.0".into()), None]);
    }
}
