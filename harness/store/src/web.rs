//! Gets from a server that may need a login. It follows redirects itself, because reqwest sends the
//! login again from the second one on.

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, Client, RequestBuilder, Response, Url, header, redirect::Policy};

use super::{Mirrors, files};

const MOST_REDIRECTS: usize = 10;

pub(super) struct Server {
    client: Client,
    pub(super) home: Url,
}

impl Server {
    pub(super) fn new(home: Url, mirrors: &Mirrors) -> Result<Self> {
        let authorities = mirrors.authorities()?;
        let authorities = authorities.iter().map(|it| Certificate::from_der(it));
        let client = files::http_client().redirect(Policy::none());
        let client = client.tls_certs_merge(authorities.collect::<Result<Vec<_>, _>>()?).build()?;
        Ok(Self { client, home })
    }

    /// Another server, which is trusted as this one is.
    pub(super) fn other(&self, home: Url) -> Self {
        Self { client: self.client.clone(), home }
    }

    /// `address` may be relative. `log_in` is applied only to requests to this server.
    pub(super) async fn get(
        &self,
        address: &str,
        accepted: &str,
        log_in: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        Ok(self.ask(address, accepted, log_in).await?.error_for_status()?)
    }

    /// Makes a request, and returns a refusal as an answer too.
    pub(super) async fn ask(
        &self,
        address: &str,
        accepted: &str,
        log_in: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let mut url = self.home.join(address)?;
        for _ in 0..=MOST_REDIRECTS {
            let request = self.client.get(url.clone()).header(header::ACCEPT, accepted);
            let request =
                if url.origin() == self.home.origin() { log_in(request) } else { request };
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
