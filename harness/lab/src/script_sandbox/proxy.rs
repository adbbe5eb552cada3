//! The one way out of the sandbox: an HTTP proxy that knows a few hosts.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

use super::hosts::{AllowedHost, plain};

const LONGEST_HEAD: u64 = 64 << 10;
const MOST_BLOCKED: usize = 20;

pub(super) struct Proxy {
    allowed: Vec<AllowedHost>,
    blocked: Mutex<BTreeSet<String>>,
    /// The user's own proxy, where that is their way out.
    onward: Matcher,
}

/// Passes each connection on to one port.
pub(super) async fn forward(listener: UnixListener, host: String, port: u16) {
    serve_each(listener, move |mut caller| {
        let host = host.clone();
        async move {
            let mut server = TcpStream::connect((host, port)).await?;
            server.set_nodelay(true)?;
            Ok(copy_bidirectional(&mut caller, &mut server).await.map(drop)?)
        }
    })
    .await
}

async fn serve_each<Serving>(listener: UnixListener, serve: impl Fn(UnixStream) -> Serving)
where
    Serving: Future<Output = Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    while let Ok((caller, _)) = listener.accept().await {
        connections.spawn(serve(caller));
        while connections.try_join_next().is_some() {}
    }
}

impl Proxy {
    pub(super) fn new(allowed: Vec<AllowedHost>) -> Arc<Self> {
        Arc::new(Self { allowed, blocked: Mutex::default(), onward: Matcher::from_env() })
    }

    pub(super) fn blocked(&self) -> Vec<String> {
        self.blocked.lock().map(|it| it.iter().cloned().collect()).unwrap_or_default()
    }

    pub(super) async fn serve(self: Arc<Self>, listener: UnixListener) {
        serve_each(listener, |caller| self.clone().answer(caller)).await
    }

    async fn answer(self: Arc<Self>, caller: UnixStream) -> Result<()> {
        let (mut caller, mut head) = (BufReader::new(caller), String::new());
        let mut limited = (&mut caller).take(LONGEST_HEAD);
        while !head.ends_with("\r\n\r\n") && limited.read_line(&mut head).await? > 0 {}
        let (line, headers) = head.split_once("\r\n").context("no request")?;
        let [method, target, version] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("no request")
        };
        let (uri, is_tunnel) = (target.parse::<Uri>()?, method == "CONNECT");
        let (host, port) = (plain(uri.host().context("no host")?), uri.port_u16().unwrap_or(80));
        let Some(allowed) = self.allowed.iter().find(|it| it.covers(&host, port)) else {
            let refusal = format!("queueproof blocks {host}; --allow-host {host} opens it");
            if let Some(mut blocked) = self.blocked.lock().ok().filter(|it| it.len() < MOST_BLOCKED)
            {
                blocked.insert(host);
            }
            return refuse(&mut caller, 403, &refusal).await;
        };

        let url = if is_tunnel { format!("https://{target}").parse()? } else { uri.clone() };
        let onward = self.onward.intercept(&url).filter(|_| allowed.on_loopback().is_none());
        let (address, request) = match &onward {
            Some(proxy) => {
                let login = proxy.basic_auth().and_then(|it| it.to_str().ok());
                let login =
                    login.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
                let address = (
                    plain(proxy.uri().host().unwrap_or_default()),
                    proxy.uri().port_u16().unwrap_or(80),
                );
                (address, format!("{line}\r\n{login}{}", closing(headers, is_tunnel)))
            }
            None if is_tunnel => ((host, port), String::new()),
            None => {
                let path = uri.path_and_query().map_or("/", |it| it.as_str());
                ((host, port), format!("{method} {path} {version}\r\n{}", closing(headers, false)))
            }
        };
        let mut server = match TcpStream::connect(address).await {
            Ok(server) => server,
            Err(error) => return refuse(&mut caller, 502, &error.to_string()).await,
        };
        match request.is_empty() {
            true => caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
            false => server.write_all(request.as_bytes()).await?,
        }
        Ok(copy_bidirectional(&mut caller, &mut server).await.map(drop)?)
    }
}

/// A second plain request on the same connection could name another host.
fn closing(headers: &str, is_tunnel: bool) -> String {
    let is_kept = |line: &&str| {
        let name = line.split(':').next().unwrap_or_default().to_lowercase();
        !["connection", "proxy-connection"].contains(&&*name)
    };
    let own = if is_tunnel { "" } else { "Connection: close\r\n" };
    [own].into_iter().chain(headers.split_inclusive("\r\n").filter(is_kept)).collect()
}

/// Go's clients show the words after the code, and curl shows the body.
async fn refuse(caller: &mut BufReader<UnixStream>, code: u16, why: &str) -> Result<()> {
    let length = why.len() + 1;
    let answer = format!(
        "HTTP/1.1 {code} {why}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{why}\n"
    );
    Ok(caller.write_all(answer.as_bytes()).await?)
}
