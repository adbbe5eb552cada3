//! The one way out of the sandbox: an HTTP proxy that knows a few hosts.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, bail};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::{
    io::{
        AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
        BufReader, copy_bidirectional,
    },
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    task::JoinSet,
};

use super::{
    hosts::{AllowedHost, is_loopback, plain},
    served::Site,
    server::Server,
};

const LONGEST_HEAD: u64 = 64 << 10;
const MOST_BLOCKED: usize = 20;
const TUNNEL_STANDS: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

pub(super) struct Proxy {
    allowed: Vec<AllowedHost>,
    blocked: Mutex<BTreeSet<String>>,
    /// The user's own proxy, where that is their way out.
    onward: Matcher,
    pub(super) server: Option<Server>,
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
    pub(super) fn new(allowed: Vec<AllowedHost>, server: Option<Server>) -> Arc<Self> {
        Arc::new(Self { allowed, blocked: Mutex::default(), onward: Matcher::from_env(), server })
    }

    pub(super) fn blocked(&self) -> Vec<String> {
        self.blocked.lock().map(|it| it.iter().cloned().collect()).unwrap_or_default()
    }

    pub(super) async fn serve(self: Arc<Self>, listener: UnixListener) {
        serve_each(listener, |caller| self.clone().answer(caller)).await
    }

    async fn answer(self: Arc<Self>, caller: UnixStream) -> Result<()> {
        let mut caller = BufReader::new(caller);
        let request = Request::read(&mut caller).await?;
        let (host, port) = (request.host.clone(), request.port);
        let allowed = self.allowed.iter().find(|it| it.covers(&host, port));
        let site = Site { host: host.clone(), port };
        if let Some(server) = self.server.as_ref().filter(|it| request.is_tunnel() && it.has(&site))
        {
            caller.write_all(TUNNEL_STANDS).await?;
            return server.serve(caller, &site, allowed.is_some()).await;
        }
        let Some(allowed) = allowed else {
            let refusal = format!("queueproof blocks {host}; --allow-host {host} opens it");
            if let Some(mut blocked) = self.blocked.lock().ok().filter(|it| it.len() < MOST_BLOCKED)
            {
                blocked.insert(host);
            }
            return refuse(&mut caller, 403, &refusal).await;
        };

        let onward =
            self.onward.intercept(&request.url).filter(|_| allowed.on_loopback().is_none());
        let (address, opening) = match &onward {
            Some(proxy) => {
                let login = proxy.basic_auth().and_then(|it| it.to_str().ok());
                let login =
                    login.map(|it| format!("Proxy-Authorization: {it}\r\n")).unwrap_or_default();
                let address = (
                    plain(proxy.uri().host().unwrap_or_default()),
                    proxy.uri().port_u16().unwrap_or(80),
                );
                (address, Some(request.for_proxy(&login)))
            }
            None => ((host, port), request.for_server()),
        };
        match TcpStream::connect(address).await {
            Ok(server) => join(caller, server, opening).await,
            Err(error) => refuse(&mut caller, 502, &error.to_string()).await,
        }
    }
}

/// The proxy's end in the sandbox. It keeps there what is for a server of the script's own, such as
/// `kubectl port-forward`.
pub(super) async fn serve_inside(listener: TcpListener, way_out: PathBuf) {
    let answer = async |caller: TcpStream, way_out: PathBuf| {
        caller.set_nodelay(true)?;
        let mut caller = BufReader::new(caller);
        let request = Request::read(&mut caller).await?;
        if is_loopback(&request.host)
            && let Ok(server) = TcpStream::connect((&*request.host, request.port)).await
        {
            return join(caller, server, request.for_server()).await;
        }
        join(caller, UnixStream::connect(way_out).await?, Some(request.for_proxy(""))).await
    };
    while let Ok((caller, _)) = listener.accept().await {
        tokio::spawn(answer(caller, way_out.clone()));
    }
}

/// With nothing to send first, the caller has asked for a tunnel and is told that it stands.
async fn join(
    mut caller: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    opening: Option<String>,
) -> Result<()> {
    match opening {
        Some(opening) => server.write_all(opening.as_bytes()).await?,
        None => caller.write_all(TUNNEL_STANDS).await?,
    }
    Ok(copy_bidirectional(&mut caller, &mut server).await.map(drop)?)
}

struct Request {
    /// The method, the target and the version.
    line: [String; 3],
    headers: String,
    url: Uri,
    host: String,
    port: u16,
}

impl Request {
    async fn read(caller: &mut (impl AsyncBufRead + Unpin)) -> Result<Self> {
        let (mut limited, mut head) = (caller.take(LONGEST_HEAD), String::new());
        while !head.ends_with("\r\n\r\n") && limited.read_line(&mut head).await? > 0 {}
        let (line, headers) = head.split_once("\r\n").context("no request")?;
        let [method, target, version] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("no request")
        };
        let is_tunnel = method == "CONNECT";
        let url: Uri =
            if is_tunnel { format!("https://{target}").parse()? } else { target.parse()? };
        Ok(Self {
            line: [method, target, version].map(Into::into),
            headers: with_connection_close(headers, is_tunnel),
            host: plain(url.host().context("no host")?),
            port: url.port_u16().unwrap_or(80),
            url,
        })
    }

    fn is_tunnel(&self) -> bool {
        self.line[0] == "CONNECT"
    }

    fn for_proxy(&self, login: &str) -> String {
        format!("{}\r\n{login}{}", self.line.join(" "), self.headers)
    }

    fn for_server(&self) -> Option<String> {
        let ([method, _, version], path) = (&self.line, self.url.path_and_query());
        let path = path.map_or("/", |it| it.as_str());
        (!self.is_tunnel()).then(|| format!("{method} {path} {version}\r\n{}", self.headers))
    }
}

/// A second plain request on the same connection could name another host.
fn with_connection_close(headers: &str, is_tunnel: bool) -> String {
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
