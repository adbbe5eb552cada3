//! Joins the API server and the sandboxes, which have no network, through Unix sockets.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use anyhow::{Context, Result};
use hyper::StatusCode;
use queueproof_model::object::Object;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpStream, UnixListener, UnixStream},
    task::spawn_local,
};

use super::{
    Agent,
    paths::{API_SOCKET, CALLS_SOCKET, EGRESS_SOCKET, PORTS_SOCKET, SOCKETS, folder_of},
};
use crate::proxying::Call;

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

/// The hosts and ports of the Services that a pod calls.
pub(super) fn calls(pod: &Value) -> impl Iterator<Item = (&str, u16)> {
    let addresses = pod.annotation(crate::CALLS).unwrap_or_default().split(' ');
    addresses
        .filter_map(|it| it.split_once(':'))
        .filter_map(|(host, port)| Some((host, port.parse().ok()?)))
}

pub(super) async fn serve_calls(agent: &Rc<Agent>, pod: &Value) -> Result<()> {
    let listener = UnixListener::bind(folder_of(pod.uid()).join(SOCKETS).join(CALLS_SOCKET))?;
    let hosts =
        Rc::new(BTreeMap::from_iter(calls(pod).map(|(host, port)| (port, host.to_owned()))));
    loop {
        let ((mut inside, _), agent, hosts) =
            (listener.accept().await?, agent.clone(), hosts.clone());
        spawn_local(async move {
            let port = inside.read_u16().await?;
            let host = hosts.get(&port).context("the pod calls no such port")?;
            let is_named = |it: &Value| *host == format!("{}.{}.svc", it.name(), it.namespace());
            copy_bidirectional(&mut inside, &mut reach(&agent, is_named, port).await?).await?;
            anyhow::Ok(())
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
    let call = Call::receive(caller).await?;
    let (ip, port) = (call.request.uri().host(), call.request.uri().port_u16());
    match reach(&agent, |it| Some(it.text("spec.clusterIP")) == ip, port.unwrap_or(0)).await {
        Ok(pod) => call.pass_to_server(pod).await,
        Err(error) => call.refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

/// Only a Service of this cluster can be reached, so no webhook can lead traffic off the machine.
async fn reach(agent: &Agent, is_wanted: impl Fn(&Value) -> bool, port: u16) -> Result<UnixStream> {
    let services = agent.services.all();
    let service =
        services.iter().find(|it| is_wanted(it)).context("not a Service of this cluster")?;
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
