//! Gets from a server that may need a login. It follows redirects itself, because reqwest sends the
//! login again from the second one on.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use oci_client::secrets::RegistryAuth;
use reqwest::{Certificate, Client, Response, Url, header, redirect::Policy};

use super::{Mirrors, files, retry::with_retries};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 10;

pub(super) struct Server {
    client: Client,
    pub(super) home: Url,
    /// It is sent only to the origin of `home`.
    login: RegistryAuth,
}

impl Server {
    pub(super) fn new(home: &str, mirrors: &Mirrors) -> Result<Self> {
        queueproof_host::use_ring();
        let (home, authorities) = (home.parse()?, mirrors.authorities()?);
        let authorities = authorities.iter().map(|it| Certificate::from_der(it));
        let client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .redirect(Policy::none())
            .tls_certs_merge(authorities.collect::<Result<Vec<_>, _>>()?);
        Ok(Self { client: client.build()?, home, login: RegistryAuth::Anonymous })
    }

    /// A server that is trusted as this one is, with the login for it.
    pub(super) fn logged_in_at(&self, home: &Url, login: RegistryAuth) -> Self {
        Self { client: self.client.clone(), home: home.clone(), login }
    }

    /// `address` may be relative.
    pub(super) async fn get(&self, address: &str) -> Result<Response> {
        Ok(self.ask(address, "*/*").await?.error_for_status()?)
    }

    pub(super) async fn text(&self, address: &str) -> Result<String> {
        with_retries(async || Ok(self.get(address).await?.text().await?)).await
    }

    /// Downloads a file, which must have this digest.
    pub(super) async fn save(&self, url: &str, what: &str, digest: &str, to: &Path) -> Result<()> {
        with_retries(async || {
            let answer = self.get(url).await?;
            files::save(what, answer.content_length(), answer, digest, to).await
        })
        .await
    }

    /// Makes a request, and returns a refusal as an answer too.
    pub(super) async fn ask(&self, address: &str, accepted: &str) -> Result<Response> {
        let mut url = self.home.join(address)?;
        for _ in 0..=MOST_REDIRECTS {
            let request = self.client.get(url.clone()).header(header::ACCEPT, accepted);
            let request = match &self.login {
                _ if url.origin() != self.home.origin() => request,
                RegistryAuth::Anonymous => request,
                RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
                RegistryAuth::Bearer(token) => request.bearer_auth(token),
            };
            let answer = request.send().await?;
            if !answer.status().is_redirection() {
                return Ok(answer);
            }
            let location =
                answer.headers().get(header::LOCATION).context("a redirect leads nowhere")?;
            let next = url.join(location.to_str()?)?;
            ensure!(url.scheme() == "http" || next.scheme() == "https", "a redirect leaves HTTPS");
            url = next;
        }
        bail!("there are more than {MOST_REDIRECTS} redirects")
    }
}
