//! The programs that a cluster needs: found in the store or on `PATH`, or else installed.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use queueproof_judge::yaml;
use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use super::{
    Store,
    files::{self, Member},
};
use crate::{process, wait};

const BUILT_IN: &str = include_str!("../../fixtures/tools.yaml");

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

/// `{arch}` stands for the machine's architecture, as Go names it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Upstream {
    url: String,
    checksums: String,
    /// The program's path, if the download is an archive.
    member: Option<String>,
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

    pub(crate) fn versions(&self) -> BTreeMap<String, String> {
        self.0
            .iter()
            .filter_map(|(name, tool)| Some((name.clone(), tool.as_ref()?.version.clone())))
            .collect()
    }
}

/// The names of all the programs that any provider or command needs.
pub fn all_programs() -> Result<Vec<String>> {
    Ok(yaml::parse::<Vec<Need>>(BUILT_IN)?.into_iter().map(|it| it.program).collect())
}

impl Store {
    /// Looks in the store, then on `PATH`. A version that is known not to work is passed over.
    pub async fn find_tools(&self, programs: &[&str]) -> Result<Tools> {
        let installs = fs::read_dir(self.home.join("tools")).into_iter().flatten().flatten();
        let mut folders: Vec<_> = installs.map(|install| install.path().join("bin")).collect();
        folders.sort();
        folders.extend(
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .filter(|it| it.is_absolute()),
        );
        let mut needs: Vec<Need> = yaml::parse(BUILT_IN)?;
        needs.retain(|it| programs.contains(&it.program.as_str()));
        let searches =
            needs.iter().map(async |need| (need.program.clone(), need.find(&folders).await));
        Ok(Tools(futures::future::join_all(searches).await.into_iter().collect()))
    }

    /// Finds the tools, and installs those that are missing unless `offline`.
    pub async fn tools(&self, programs: &[&str], offline: bool) -> Result<Tools> {
        let tools = self.find_tools(programs).await?;
        let missing = tools.missing().join(", ");
        if missing.is_empty() {
            return Ok(tools);
        }
        ensure!(
            !offline,
            "missing {missing}; `queueproof artifacts fetch tools` installs them, or put them on PATH"
        );
        let _only_installer =
            self.lock("another run to install the tools", &["tools".into()]).await?;
        let mut failures = String::new();
        for source in [Source::Conda, Source::Upstream] {
            let found = self.find_tools(programs).await?;
            let mut needs: Vec<Need> = yaml::parse(BUILT_IN)?;
            needs.retain(|need| found.missing().contains(&need.program.as_str()));
            if needs.is_empty() {
                return Ok(found);
            }
            if let Err(error) = self.install(source, &needs).await {
                failures += &format!("\n{error:#}");
            }
        }
        let tools = self.find_tools(programs).await?;
        let missing = tools.missing().join(", ");
        ensure!(
            missing.is_empty(),
            "cannot install {missing}; put them on PATH (bwrap is in your distribution's bubblewrap package){failures}"
        );
        Ok(tools)
    }

    async fn install(&self, source: Source, needs: &[Need]) -> Result<()> {
        let staged = self.stage()?;
        let prefix = staged.path().join("install");
        match source {
            Source::Conda => from_conda(needs, &prefix).await?,
            Source::Upstream => {
                fs::create_dir_all(prefix.join("bin"))?;
                for need in needs {
                    let Some(upstream) = &need.upstream else { continue };
                    upstream
                        .download(
                            &staged.path().join("download"),
                            &prefix.join("bin").join(&need.program),
                        )
                        .await?;
                }
            }
        }
        let name = staged.path().file_name().context("the staging folder has no name")?;
        Ok(fs::rename(prefix, self.folder("tools")?.join(name))?)
    }
}

#[derive(Clone, Copy)]
enum Source {
    Conda,
    Upstream,
}

impl Need {
    async fn find(&self, folders: &[PathBuf]) -> Option<Tool> {
        for path in
            folders.iter().map(|folder| folder.join(&self.program)).filter(|it| it.is_file())
        {
            let mut command = process::tethered(&path);
            // Helm would otherwise look for plugins in the user's own folders.
            command.args(&self.version_arguments).env_clear().env("HOME", "/nonexistent");
            let said =
                process::output(&mut command, Duration::from_secs(30)).await.unwrap_or_default();
            let mut numbers = said.split(|c: char| !c.is_ascii_digit() && c != '.');
            match numbers.find_map(|it| Version::parse(it).ok()) {
                Some(version) if self.accepts.matches(&version) => {
                    return Some(Tool { path, version: version.to_string() });
                }
                _ => tracing::warn!(
                    "passing over {}: its version is not {}",
                    path.display(),
                    self.accepts
                ),
            }
        }
        None
    }
}

async fn from_conda(needs: &[Need], prefix: &Path) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"].into_iter().find_map(|it| which::which(it).ok());
    let client = client.context("there is no conda client (micromamba, mamba or conda) on PATH")?;
    let mut packages: Vec<_> = needs.iter().filter_map(|need| need.conda.as_deref()).collect();
    packages.dedup();
    ensure!(!packages.is_empty(), "conda-forge has none of them");
    tracing::info!("installing {} from conda-forge", packages.join(", "));
    let mut command = process::tethered(client);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    command.arg("--prefix").arg(prefix).args(packages);
    wait::with_progress("installing", process::output(&mut command, Duration::from_secs(1800)))
        .await
        .map(drop)
}

impl Upstream {
    async fn download(&self, scratch: &Path, to: &Path) -> Result<()> {
        let (arch, client) = (super::architecture(), files::http_client().build()?);
        let get = async |url: &str| {
            client.get(url.replace("{arch}", arch)).send().await?.error_for_status()
        };
        let url = self.url.replace("{arch}", arch);
        let file = url.rsplit('/').next().unwrap_or_default();
        let checksums = get(&self.checksums).await?.text().await?;
        // A line is a digest and a file name, or the digest alone.
        let line = checksums
            .lines()
            .find(|line| line.trim().ends_with(file) || !line.trim().contains(' '));
        let digest = line.and_then(|line| line.split_whitespace().next());
        let digest = format!(
            "sha256:{}",
            digest.with_context(|| format!("upstream lists no checksum of {file}"))?
        );
        let response = get(&url).await?;
        let size = response.content_length();
        files::save(file, (response.bytes_stream(), size), &digest, scratch).await?;
        match &self.member {
            Some(member) => {
                let member = member.replace("{arch}", arch);
                ensure!(
                    files::extract(scratch, &member, to)? == Member::Extracted,
                    "{file} has no {member}"
                );
            }
            None => fs::rename(scratch, to)?,
        }
        Ok(files::make_executable(to)?)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// Serves an archive that holds `pack/helm`, and a list of checksums.
    async fn upstream(checksum: Option<&str>) -> Upstream {
        let mut archive = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(7);
        archive.append_data(&mut header, "pack/helm", &b"program"[..]).unwrap();
        let archive = archive.into_inner().unwrap();
        let digest = files::digest_of_bytes(&archive).replace("sha256:", "");
        let sums = format!("0000  other.tar\n{}  pack.tar\n", checksum.unwrap_or(&digest));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            for body in [sums.into_bytes(), archive] {
                let (mut stream, _) = listener.accept().await.unwrap();
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                let head = format!(
                    "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
            }
        });
        Upstream {
            url: format!("{base}/pack.tar"),
            checksums: format!("{base}/sums"),
            member: Some("pack/helm".into()),
        }
    }

    #[tokio::test]
    async fn a_program_is_taken_out_of_upstreams_archive() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("helm");
        upstream(None).await.download(&folder.path().join("scratch"), &program).await.unwrap();
        assert_eq!(fs::read(program).unwrap(), b"program");
    }

    #[tokio::test]
    async fn an_archive_with_another_checksum_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("helm");
        let download =
            upstream(Some("abcd")).await.download(&folder.path().join("scratch"), &program).await;
        assert!(download.unwrap_err().to_string().ends_with("must have sha256:abcd"));
        assert!(!program.exists());
    }
}
