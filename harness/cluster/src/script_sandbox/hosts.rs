//! The hosts that a script may reach.

use std::{net::IpAddr, str::FromStr};

use hyper::http::uri::Authority;

/// A host's name or address, and the one port of it that is open if not all are.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowedHost {
    host: String,
    port: Option<u16>,
}

/// A host's name or address in the form that a resolver takes.
pub(super) fn plain(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase()
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

impl FromStr for AllowedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_whole = |it: &Authority| {
            !it.host().is_empty()
                && !text.contains(['@', '*', ','])
                && (it.port().is_some() || it.host() == text)
        };
        let authority = text.parse().ok().filter(is_whole);
        let authority = authority
            .ok_or("it must be one host, such as get.helm.sh or charts.example.com:8443")?;
        Ok(Self { host: plain(authority.host()), port: authority.port_u16() })
    }
}

impl AllowedHost {
    pub(super) fn covers(&self, host: &str, port: u16) -> bool {
        self.host == host && self.port.is_none_or(|it| it == port)
    }

    /// Programs in Go never ask a proxy for such a host, so its port is opened in the sandbox too.
    pub(super) fn on_loopback(&self) -> Option<(u16, String)> {
        self.port.filter(|_| is_loopback(&self.host)).map(|port| (port, self.host.clone()))
    }
}
