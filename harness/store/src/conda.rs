//! Installs packages from conda-forge, with the user's conda client.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use queueproof_host::{process, wait};

use super::Mirrors;

pub(super) fn find() -> Result<PathBuf> {
    let found = ["micromamba", "mamba", "conda"].iter().find_map(|it| which::which(it).ok());
    found.context("there is no conda client (micromamba, mamba or conda) on PATH")
}

/// Installs all of them or none. It may write a file beside `prefix`.
pub(super) async fn install(
    client: &Path,
    packages: &[&str],
    mirrors: &Mirrors,
    prefix: &Path,
) -> Result<()> {
    tracing::info!("installing {} from conda-forge", packages.join(", "));
    let mut command = process::child_command(client);
    command.args(["create", "--yes", "--quiet", "--override-channels"]);
    command.args(["--channel", "conda-forge", "--prefix"]).arg(prefix).args(packages);
    if mirrors.ca_file.is_some() {
        // The client trusts this file in place of the system's authorities.
        let file = prefix.with_extension("pem");
        let system = rustls_native_certs::load_native_certs();
        let all = system.certs.into_iter().chain(mirrors.authorities()?);
        let all = Vec::from_iter(all.map(|it| pem::Pem::new("CERTIFICATE", it.to_vec())));
        fs::write(&file, pem::encode_many(&all))?;
        command.env("CONDA_SSL_VERIFY", &file).env("MAMBA_SSL_VERIFY", &file);
    }
    let installing = process::output(&mut command, Duration::from_secs(1800));
    wait::with_progress("installing", installing).await.map(drop)
}
