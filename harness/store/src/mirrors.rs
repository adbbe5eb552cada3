//! Where downloads come from in place of upstream, and how a server there is trusted and logged in to.

use std::{fs, path::PathBuf};

use anyhow::{Result, bail, ensure};
use docker_credential::{CredentialRetrievalError as Missing, DockerCredential};
use oci_client::secrets::RegistryAuth;
use queueproof_host::variable;
use queueproof_model::BadInput;
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Where downloads come from. With a mirror set, upstream is never asked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mirrors {
    /// A registry, with a path if wanted, which takes the place of each image's own registry.
    pub images: Option<String>,
    /// `oci://` and a registry with a path if wanted, or the address of a Helm repository.
    pub charts: Option<String>,
    /// A PEM file of authorities to trust, beside the system's.
    pub ca_file: Option<PathBuf>,
}

/// Where a chart may be.
pub(super) enum ChartSource {
    /// Repositories, to be tried in order.
    Registry(Vec<String>),
    /// A Helm repository's address, and then the chart's name.
    Repository(String),
}

fn without_registry(reference: &str) -> &str {
    reference.split_once('/').map_or(reference, |(_, path)| path)
}

impl Mirrors {
    pub fn from_environment() -> Self {
        Self {
            images: variable("IMAGE_MIRROR"),
            charts: variable("CHART_MIRROR"),
            ca_file: variable("CA_FILE").map(Into::into),
        }
    }

    pub fn check(&self) -> Result<()> {
        let bad = |what: &str, form: &str| BadInput(format!("the {what} mirror must be {form}"));
        // It is not shown, in case it holds a password.
        ensure!(
            !self.images.iter().chain(&self.charts).any(|it| it.contains('@')),
            BadInput("a mirror cannot hold credentials; log in with `docker login`".into())
        );
        let is_registry = |prefix: &str| {
            let host = prefix.split('/').next().unwrap_or_default();
            let reference = format!("{}/image:1", prefix.trim_end_matches('/'));
            reference.parse::<oci_client::Reference>().is_ok_and(|it| it.registry() == host)
        };
        if let Some(images) = &self.images {
            let form = format!("HOST[:PORT][/PATH], and is {images:?}");
            ensure!(is_registry(images.trim_start_matches("oci://")), bad("image", &form));
        }
        if let Some(charts) = &self.charts {
            let is_web =
                reqwest::Url::parse(charts).is_ok_and(|it| it.scheme().starts_with("http"));
            let form = format!("oci://HOST[:PORT][/PATH] or https://…, and is {charts:?}");
            ensure!(charts.strip_prefix("oci://").map_or(is_web, is_registry), bad("chart", &form));
        }
        self.authorities().map(drop)
    }

    /// `reference` begins with its registry.
    pub fn image(&self, reference: &str) -> String {
        self.images.as_ref().map_or(reference.into(), |mirror| {
            let mirror = mirror.trim_start_matches("oci://").trim_end_matches('/');
            format!("{mirror}/{}", without_registry(reference))
        })
    }

    /// A registry that proxies keeps the chart's whole path, and `helm push` only its name.
    pub(super) fn chart(&self, repository: &str) -> ChartSource {
        let (is_web, name) =
            (repository.contains("://"), repository.rsplit('/').next().unwrap_or_default());
        let Some(mirror) = self.charts.as_deref().map(|it| it.trim_end_matches('/')) else {
            return match is_web {
                true => ChartSource::Repository(repository.into()),
                false => ChartSource::Registry(vec![repository.into()]),
            };
        };
        let Some(registry) = mirror.strip_prefix("oci://") else {
            return ChartSource::Repository(format!("{mirror}/{name}"));
        };
        let whole = (!is_web).then(|| without_registry(repository)).filter(|it| *it != name);
        let paths = whole.into_iter().chain([name]);
        ChartSource::Registry(paths.map(|it| format!("{registry}/{it}")).collect())
    }

    pub(super) fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        let Some(file) = &self.ca_file else { return Ok(Vec::new()) };
        let bad = |cause: String| BadInput(format!("the CA file {}: {cause}", file.display()));
        let pem = fs::read(file).map_err(|error| bad(error.to_string()))?;
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
        let found = found.ok().filter(|it| !it.is_empty());
        Ok(found.ok_or_else(|| bad("it holds no PEM certificate".into()))?)
    }
}

/// The user name and password that Docker has for a host, in its configuration or in a helper.
pub(super) fn docker_login(host: &str) -> Result<RegistryAuth> {
    let host = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    match docker_credential::get_credential(host) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            return Ok(RegistryAuth::Basic(user, password));
        }
        Ok(DockerCredential::IdentityToken(_)) => bail!(
            "Docker has only an identity token for {host}; log in with a password or an access token"
        ),
        // A helper fails when it has nothing for the host. What it said may hold a secret.
        Err(Missing::NoCredentialConfigured | Missing::HelperFailure { .. }) => {}
        // Most often there is no such file. A refusal that follows names `docker login`.
        Err(Missing::ConfigNotFound | Missing::ConfigReadError) => {}
        Err(error) => tracing::warn!("going on without Docker's credentials for {host}: {error}"),
    }
    Ok(RegistryAuth::Anonymous)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(Some("https://mirror.test"), None, "the image mirror must be HOST")]
    #[case(Some("mirror"), None, "the image mirror must be HOST")]
    #[case(None, Some("mirror.test/charts"), "the chart mirror must be oci://")]
    #[case(None, Some("https://me:hunter2@mirror.test"), "a mirror cannot hold credentials")]
    fn a_mirror_in_another_form_is_bad_input(
        #[case] images: Option<&str>,
        #[case] charts: Option<&str>,
        #[case] words: &str,
    ) {
        let [images, charts] = [images, charts].map(|it| it.map(String::from));
        let error = Mirrors { images, charts, ca_file: None }.check().unwrap_err();
        assert!(error.is::<BadInput>() && error.to_string().starts_with(words), "{error}");
    }
}
