//! What the cluster's proxies share: joining connections, and passing an HTTP request on.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use hyper::{
    Method, Request, Response, StatusCode, Uri,
    body::Incoming,
    client,
    ext::ReasonPhrase,
    header::{CONNECTION, HeaderValue},
    server,
    service::service_fn,
    upgrade::{self, Upgraded},
};
use hyper_util::rt::TokioIo;
use queueproof_host::socket::Stream;
use reqwest::Body;
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream, ToSocketAddrs, UnixStream},
    sync::{mpsc, oneshot},
};

/// Serves all connections of a listener at once. They end when this future is dropped, and the
/// failure of one is no failure of the others.
pub(crate) async fn serve_each<Caller, Address, Accepted, Served>(
    accept: impl Fn() -> Accepted,
    serve: impl Fn(Caller) -> Served,
) -> Result<()>
where
    Accepted: Future<Output = io::Result<(Caller, Address)>>,
    Served: Future<Output = Result<()>>,
{
    let callers = stream::repeat(()).then(|()| accept());
    Ok(callers.try_for_each_concurrent(None, |(caller, _)| serve(caller).map(|_| Ok(()))).await?)
}

/// Copies bytes both ways until both sides have ended.
pub(crate) async fn join(mut near: impl Stream, mut far: impl Stream) -> Result<()> {
    Ok(copy_bidirectional(&mut near, &mut far).await.map(drop)?)
}

/// Makes a connection send small writes at once, which a proxy would otherwise delay by 40 ms.
pub(crate) fn undelayed(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true).map(|()| stream)
}

pub(crate) async fn dial(address: impl ToSocketAddrs) -> io::Result<TcpStream> {
    undelayed(TcpStream::connect(address).await?)
}

/// Joins each connection to a Unix socket, which first gets the bytes of `greeting`.
pub(crate) async fn forward_to_socket(
    listener: TcpListener,
    socket: PathBuf,
    greeting: Vec<u8>,
) -> Result<()> {
    let forward = async |caller| {
        let mut server = UnixStream::connect(&socket).await?;
        server.write_all(&greeting).await?;
        join(undelayed(caller)?, server).await
    };
    serve_each(|| listener.accept(), forward).await
}

/// A request that waits for its answer.
pub(crate) struct Call {
    pub(crate) request: Request<Incoming>,
    answer: oneshot::Sender<Response<Body>>,
}

impl Call {
    /// Reads a connection's first request. It serves no second one, which could name another host.
    pub(crate) async fn receive(caller: impl Stream) -> Result<Self> {
        let (calls, mut received) = mpsc::unbounded_channel();
        let service = service_fn(move |request| {
            let (answer, answered) = oneshot::channel();
            let _ = calls.send(Self { request, answer });
            answered
        });
        let mut http = server::conn::http1::Builder::new();
        http.keep_alive(false).half_close(true).preserve_header_case(true);
        tokio::spawn(http.serve_connection(TokioIo::new(caller), service).with_upgrades());
        received.recv().await.context("no request came")
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        self.request.method() == Method::CONNECT
    }

    /// The address that is asked for. A tunnel names only a host and a port, and is taken for HTTPS.
    pub(crate) fn url(&self) -> Result<Uri> {
        let target = self.request.uri();
        Ok(if self.is_tunnel() { format!("https://{target}").parse()? } else { target.clone() })
    }

    pub(crate) fn refuse(self, status: StatusCode, why: String) -> Result<()> {
        // Go's clients show the words after the status code, and curl shows the body.
        let reason = ReasonPhrase::try_from(why.clone())?;
        let answer = Response::builder().status(status).extension(reason);
        let _ = self.answer.send(answer.body((why + "\n").into())?);
        Ok(())
    }

    /// Tells the caller that its tunnel stands, and returns the proxy's end of it.
    pub(crate) async fn open_tunnel(self) -> Result<TokioIo<Upgraded>> {
        let _ = self.answer.send(Response::default());
        Ok(TokioIo::new(upgrade::on(self.request).await?))
    }

    /// Joins a tunnel to the server that the call names, or sends that server a plain request.
    pub(crate) async fn pass_to_server(mut self, server: impl Stream) -> Result<()> {
        if self.is_tunnel() {
            return join(self.open_tunnel().await?, server).await;
        }
        let path = self.request.uri().path_and_query().cloned();
        *self.request.uri_mut() = path.map(Uri::from).unwrap_or_default();
        self.pass_to_proxy(server).await
    }

    /// Sends the request on with its whole address, and joins the tunnel if the other side grants one.
    pub(crate) async fn pass_to_proxy(mut self, proxy: impl Stream) -> Result<()> {
        let tunnel = self.is_tunnel().then(|| upgrade::on(&mut self.request));
        self.request.headers_mut().remove("proxy-connection");
        if tunnel.is_none() {
            self.request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let mut answer = send(proxy, self.request.map(Body::wrap)).await?;
        let tunnel = tunnel.filter(|_| answer.status().is_success());
        let ends = tunnel.map(|near| (near, upgrade::on(&mut answer)));
        let _ = self.answer.send(answer.map(Body::wrap));
        let Some((near, far)) = ends else { return Ok(()) };
        join(TokioIo::new(near.await?), TokioIo::new(far.await?)).await
    }
}

/// Makes one request on a connection that is open already.
pub(crate) async fn send(
    server: impl Stream,
    request: Request<Body>,
) -> Result<Response<Incoming>> {
    let mut http = client::conn::http1::Builder::new();
    let (mut sender, connection) =
        http.preserve_header_case(true).handshake(TokioIo::new(server)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}
