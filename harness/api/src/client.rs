//! The client of a user's cluster: kube's TLS and logins, over a direct or a proxied connection.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;
use hyper::{
    Uri,
    rt::{Read, Write},
};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, middleware::AuthLayer},
};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::proxy::Proxy;

pub(super) fn build(mut config: Config, proxy: Option<Proxy>) -> Result<Client> {
    queueproof_host::use_ring();
    // A public OIDC client has none, and kube refreshes no token without one.
    if let Some(provider) = config.auth_info.auth_provider.as_mut().filter(|it| it.name == "oidc") {
        provider.config.entry("client-secret".into()).or_default();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(Proxy(proxy)) = proxy else { return over(tcp, &config) };
    let address = proxy.uri().clone();
    let route = format!("cannot connect through the proxy {address}");
    let explain = move |error: anyhow::Error| BoxError::from(error.context(route.clone()));
    if matches!(address.scheme_str(), Some("http" | "https")) {
        let mut tunnel = Tunnel::new(address, config.rustls_https_connector_with_connector(tcp)?);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        return over(tunnel.map_err(move |error| explain(error.into())), &config);
    }
    let mut socks = SocksV5::new(address, tcp);
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    over(socks.map_err(move |error| explain(error.into())), &config)
}

fn over<C>(connector: C, config: &Config) -> Result<Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let login = login(config)?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(login.as_deref())
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

/// An issuer may take a refresh token only once, so the clients that have the same one share a login.
fn login(config: &Config) -> Result<Option<Arc<AuthLayer>>> {
    static SHARED: Mutex<BTreeMap<String, Option<Arc<AuthLayer>>>> = Mutex::new(BTreeMap::new());
    let fresh = config.auth_layer()?.map(Arc::new);
    let provider = config.auth_info.auth_provider.as_ref();
    let Some(token) = provider.and_then(|it| it.config.get("refresh-token")) else {
        return Ok(fresh);
    };
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(shared.entry(token.clone()).or_insert(fresh).clone())
}
