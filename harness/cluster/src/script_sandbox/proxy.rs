//! The one way out of the sandbox: an HTTP proxy that knows a few hosts.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use hyper::{StatusCode, header::PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::{TcpListener, UnixListener, UnixStream};

use super::{
    hosts::{AllowedHost, is_loopback},
    served::Site,
    server::Server,
};
use crate::proxying::{Call, dial, join, serve_each, undelayed};

const MOST_BLOCKED: usize = 20;

pub(super) struct Proxy {
    allowed: Vec<AllowedHost>,
    blocked: Mutex<BTreeSet<String>>,
    /// The user's own proxy, where that is their way out.
    onward: Matcher,
    pub(super) server: Option<Server>,
}

/// Passes each connection on to one port.
pub(super) async fn forward(listener: UnixListener, host: String, port: u16) -> Result<()> {
    serve_each(|| listener.accept(), async |caller| join(caller, dial((&*host, port)).await?).await)
        .await
}

impl Proxy {
    pub(super) fn new(allowed: Vec<AllowedHost>, server: Option<Server>) -> Arc<Self> {
        Arc::new(Self { allowed, blocked: Mutex::default(), onward: Matcher::from_env(), server })
    }

    pub(super) fn blocked(&self) -> Vec<String> {
        self.blocked.lock().map(|it| it.iter().cloned().collect()).unwrap_or_default()
    }

    pub(super) async fn serve(self: Arc<Self>, listener: UnixListener) -> Result<()> {
        serve_each(|| listener.accept(), |caller| self.answer(caller)).await
    }

    async fn answer(&self, caller: UnixStream) -> Result<()> {
        let mut call = Call::receive(caller).await?;
        let url = call.url()?;
        let site = Site::of(&url).context("the request names no valid host and port")?;
        let allowed = self.allowed.iter().find(|it| it.covers(&site.host, site.port));
        if let Some(server) = self.server.as_ref().filter(|it| call.is_tunnel() && it.has(&site)) {
            return server.serve(call.open_tunnel().await?, &site, allowed.is_some()).await;
        }
        let Some(allowed) = allowed else {
            let refusal = format!("queueproof blocks {0}; --allow-host {0} opens it", site.host);
            if let Some(mut blocked) = self.blocked.lock().ok().filter(|it| it.len() < MOST_BLOCKED)
            {
                blocked.insert(site.host);
            }
            return call.refuse(StatusCode::FORBIDDEN, refusal);
        };

        let onward = self.onward.intercept(&url).filter(|_| allowed.on_loopback().is_none());
        if let Some(login) = onward.as_ref().and_then(|it| it.basic_auth()) {
            call.request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
        }
        let next = onward.as_ref().map_or(Some(site), |it| Site::of(it.uri()));
        let Site { host, port } = next.context("the user's proxy has no host")?;
        match dial((host, port)).await {
            Ok(proxy) if onward.is_some() => call.pass_to_proxy(proxy).await,
            Ok(server) => call.pass_to_server(server).await,
            Err(error) => call.refuse(StatusCode::BAD_GATEWAY, error.to_string()),
        }
    }
}

/// The proxy's end in the sandbox. A request for a server of the script's own, such as
/// `kubectl port-forward`, stays inside.
pub(super) async fn serve_inside(listener: TcpListener, way_out: PathBuf) -> Result<()> {
    let answer = async |caller| {
        let call = Call::receive(undelayed(caller)?).await?;
        if let Some(site) = Site::of(&call.url()?).filter(|it| is_loopback(&it.host))
            && let Ok(server) = dial((site.host, site.port)).await
        {
            return call.pass_to_server(server).await;
        }
        call.pass_to_proxy(UnixStream::connect(&way_out).await?).await
    };
    serve_each(|| listener.accept(), answer).await
}
