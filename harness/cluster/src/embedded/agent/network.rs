//! Joins the API server and the sandboxes, which have no network, through Unix sockets.

use std::{path::Path, rc::Rc};

use anyhow::{Context, Result};
use queueproof_model::object::Object;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    task::spawn_local,
};

use super::{Agent, controller::folder_of};

/// The API server sends an HTTP CONNECT here for every Service that it calls.
pub(crate) const EGRESS_SOCKET: &str = "egress.sock";
/// The folder, in a pod's own, that its sandbox shares.
pub(super) const SOCKETS: &str = "sockets";
/// Leads out of a sandbox to the API server.
pub(super) const API_SOCKET: &str = "api.sock";
/// Leads into a sandbox. The caller sends a port in two bytes, and gets one back if it is open.
pub(super) const PORTS_SOCKET: &str = "ports.sock";

pub(super) async fn connect(pod: &Value, port: u16) -> Result<UnixStream> {
    let mut stream =
        UnixStream::connect(folder_of(pod.uid()).join(SOCKETS).join(PORTS_SOCKET)).await?;
    stream.write_u16(port).await?;
    stream.read_u8().await.context("connection refused")?;
    Ok(stream)
}

/// A port that is given by number or by name.
pub(super) fn port_of(pod: &Value, port: &Value) -> Option<u16> {
    let mut ports = pod.list("spec.containers").iter().flat_map(|it| it.list("ports"));
    let number =
        port.as_u64().or_else(|| ports.find(|it| it["name"] == *port)?["containerPort"].as_u64());
    number?.try_into().ok()
}

pub(super) async fn serve_api(pod_folder: &Path, api_port: u16) -> Result<()> {
    let listener = UnixListener::bind(pod_folder.join(SOCKETS).join(API_SOCKET))?;
    loop {
        let (mut inside, _) = listener.accept().await?;
        spawn_local(async move {
            let mut server = TcpStream::connect(("127.0.0.1", api_port)).await?;
            server.set_nodelay(true)?;
            copy_bidirectional(&mut inside, &mut server).await
        });
    }
}

pub(super) async fn serve_egress(agent: &Rc<Agent>) -> Result<()> {
    let listener = UnixListener::bind(EGRESS_SOCKET)?;
    loop {
        spawn_local(tunnel(agent.clone(), listener.accept().await?.0));
    }
}

async fn tunnel(agent: Rc<Agent>, caller: UnixStream) -> Result<()> {
    let mut caller = BufReader::new(caller);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && caller.read_line(&mut head).await? > 0 {}
    match reach(&agent, head.split(' ').nth(1).unwrap_or_default()).await {
        Ok(mut pod) => {
            caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut caller, &mut pod).await?;
        }
        Err(error) => caller.write_all(format!("HTTP/1.1 503 {error}\r\n\r\n").as_bytes()).await?,
    }
    Ok(())
}

/// Only a Service of this cluster can be reached, so no webhook can lead traffic off the machine.
async fn reach(agent: &Agent, address: &str) -> Result<UnixStream> {
    let (ip, port) = address.rsplit_once(':').context("no port")?;
    let port: u16 = port.parse()?;
    let services = agent.services.all();
    let service = services
        .iter()
        .find(|it| it.text("spec.clusterIP") == ip)
        .context("not a Service of this cluster")?;
    let target = service
        .list("spec.ports")
        .iter()
        .find(|it| it["port"] == port)
        .context("connection refused")?;
    let serves = |pod: &Value| {
        pod.namespace() == service.namespace()
            && service.has("spec.selector")
            && service.entries("spec.selector").all(|(key, value)| pod.label(key) == value.as_str())
            && (pod.is("Ready") && !pod.is_terminating()
                || service.at("spec.publishNotReadyAddresses") == true)
    };
    let pods = agent.pods.all();
    let pod = pods.iter().find(|pod| serves(pod));
    let pod =
        pod.with_context(|| format!("no endpoints available for service {}", service.name()))?;
    connect(pod, port_of(pod, &target["targetPort"]).context("connection refused")?).await
}
