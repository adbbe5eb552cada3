//! Which proxy leads to a user's API server, by kubectl's rules.
//!
//! kube's own choice differs: it proxies loopback, applies `NO_PROXY` to `proxy-url`, fails on a
//! trailing comma there, and drops a SOCKS login.

use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use queueproof_model::BadInput;
use reqwest::Url;

const SOCKS_PORT: u16 = 1080;

/// Its address holds no login, and so may be shown.
pub(super) struct Proxy(pub(super) Intercept);

impl Proxy {
    /// `stated` is the cluster's `proxy-url`, and `variable` reads the environment.
    pub(super) fn choose(
        server: &Uri,
        stated: Option<String>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, BadInput> {
        let set = |name: &str| variable(name).filter(|it| !it.is_empty());
        let either_case = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        let (source, address) = match (stated.filter(|it| !it.is_empty()), either_case(name)) {
            (Some(address), _) => ("the kubeconfig's proxy-url", address),
            (_, Some(address)) if !is_exempt(server, either_case("NO_PROXY")) => (name, address),
            _ => return Ok(None),
        };
        let proxy = parse(&address)
            .and_then(|it| Matcher::builder().all(it.as_str()).build().intercept(server));
        // The value is not shown, in case it holds a password.
        let bad = || BadInput(format!("{source} is not an http, https or socks5 address"));
        Ok(Some(Self(proxy.ok_or_else(bad)?)))
    }
}

fn parse(address: &str) -> Option<Url> {
    let scheme = if address.contains("://") { "" } else { "http://" };
    let mut url = Url::parse(&format!("{scheme}{address}")).ok()?;
    match url.scheme() {
        "http" | "https" => {}
        "socks5" | "socks5h" => url.set_port(url.port().or(Some(SOCKS_PORT))).ok()?,
        _ => return None,
    }
    // After an unescaped `/`, `?` or `#` in a password, the login would pass for the host.
    let rest = [Some(url.path()), url.query(), url.fragment()];
    let is_whole = !rest.into_iter().flatten().any(|it| it.contains('@'));
    is_whole.then_some(url)
}

fn is_exempt(server: &Uri, no_proxy: Option<String>) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    let entries = Vec::from_iter(no_proxy.iter().flat_map(|it| it.split(',')).map(str::trim));
    // The matcher knows neither ports nor `*.domain`. An entry for another port matches no host.
    let hosts = Vec::from_iter(entries.iter().map(|&entry| {
        let is_bare_address = entry.parse::<IpAddr>().is_ok();
        let host = entry.strip_suffix(&port).filter(|_| !is_bare_address).unwrap_or(entry);
        host.trim_start_matches('*').trim_matches(['[', ']'])
    }));
    let matcher = Matcher::builder().all("http://any").no(hosts.join(",")).build();
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical().is_loopback())
        || entries.contains(&"*")
        || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn chosen(
        server: &str,
        stated: Option<&str>,
        variables: &[(&str, &str)],
    ) -> Result<Option<String>, BadInput> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        let proxy = Proxy::choose(&server.parse().unwrap(), stated.map(Into::into), variable)?;
        Ok(proxy.map(|it| it.0.uri().to_string()))
    }

    #[rstest]
    #[case("https://api.corp.test", "", true)]
    #[case("https://api.corp.test", "other.test,,", true)]
    #[case("https://api.corp.test", "other.test, corp.test,", false)]
    #[case("https://api.corp.test", "*.corp.test", false)]
    #[case("https://api.corp.test", "api.corp.test:443", false)]
    #[case("https://api.corp.test:6443", "api.corp.test:443", true)]
    #[case("https://192.0.2.1:6443", "192.0.2.0/24", false)]
    #[case("https://192.0.2.1:6443", "*", false)]
    #[case("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", false)]
    #[case("https://localhost:6443", "", false)]
    #[case("https://127.0.0.2:6443", "", false)]
    #[case("https://[::1]:6443", "", false)]
    #[case("http://api.corp.test", "", false)]
    fn the_environments_proxy_spares_loopback_and_what_no_proxy_names(
        #[case] server: &str,
        #[case] no_proxy: &str,
        #[case] is_used: bool,
    ) {
        let variables = [("https_proxy", "proxy.test:3128"), ("NO_PROXY", no_proxy)];
        let expected = is_used.then_some("http://proxy.test:3128/");
        assert_eq!(chosen(server, None, &variables).unwrap().as_deref(), expected);
    }

    #[test]
    fn proxy_url_holds_whatever_the_environment_says() {
        let variables = [("HTTPS_PROXY", "other.test"), ("NO_PROXY", "*")];
        let proxy = chosen("https://localhost", Some("socks5://me:p@ss@proxy.test"), &variables);
        assert_eq!(proxy.unwrap().unwrap(), "socks5://proxy.test:1080/");
    }

    #[rstest]
    fn a_bad_address_is_refused_without_being_shown(
        #[values("ftp://me:hunter2@proxy.test", "http://hunter2:12/34@proxy.test", "hunter2 x")]
        address: &str,
    ) {
        let error = chosen("https://api.test", None, &[("HTTPS_PROXY", address)]).unwrap_err();
        assert_eq!(error.to_string(), "HTTPS_PROXY is not an http, https or socks5 address");
    }
}
