//! Joins the API server and the sandboxes, which have no network, through Unix sockets.

use std::{collections::BTreeMap, path::Path, pin::pin};

use anyhow::{Context, Result};
use hyper::StatusCode;
use queueproof_host::socket::Socket;
use queueproof_model::object::Object;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::watch,
};

use super::{
    Agent, Pod,
    paths::{API_SOCKET, CALLS_SOCKET, EGRESS_SOCKET, PORTS_SOCKET, SOCKETS, folder_of},
};
use crate::proxying::{Call, dial, join, serve_each};

/// A record of TLS that ends a handshake with `internal_error`, as a load balancer does that has no
/// server left. To a closed connection, Kubernetes' client would answer with ten more tries.
const REFUSAL: [u8; 7] = [21, 3, 3, 0, 2, 2, 80];

/// By a port inside the sandboxes, the port of another cluster's API server, unless that link is cut.
pub(crate) type Links = watch::Sender<BTreeMap<u16, Option<u16>>>;

/// `cluster` is the cluster's folder, which is the agent's current one.
pub(crate) async fn connect(cluster: &Path, pod: &Value, port: u16) -> Result<UnixStream> {
    let sockets = cluster.join(folder_of(pod.uid())).join(SOCKETS);
    let mut stream = Socket::new(&sockets, PORTS_SOCKET)?.connect().await?;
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

/// While the pod is cut off, its connections stay open and carry nothing, as in a network partition.
pub(super) async fn serve_api(pod_folder: &Path, pod: &Pod) -> Result<()> {
    let listener = UnixListener::bind(pod_folder.join(SOCKETS).join(API_SOCKET))?;
    let is_cut_off = |pod: &Value| pod.annotation(crate::CUT_OFF).is_some();
    let forward = async |inside| {
        let mut copy = pin!(join(inside, dial(("127.0.0.1", pod.agent.api_port)).await?));
        loop {
            tokio::select! {
                biased;
                Some(_) = pod.lifecycle.until(is_cut_off) => {}
                outcome = &mut copy => return outcome,
            }
            pod.lifecycle.until(|it| !is_cut_off(it)).await;
        }
    };
    serve_each(|| listener.accept(), forward).await
}

/// The hosts and ports of the Services that a pod calls.
pub(super) fn calls(pod: &Value) -> impl Iterator<Item = (&str, u16)> {
    let addresses = pod.annotation(crate::CALLS).unwrap_or_default().split(' ');
    addresses
        .filter_map(|it| it.split_once(':'))
        .filter_map(|(host, port)| Some((host, port.parse().ok()?)))
}

pub(super) async fn serve_calls(agent: &Agent, pod: &Value) -> Result<()> {
    let listener = UnixListener::bind(folder_of(pod.uid()).join(SOCKETS).join(CALLS_SOCKET))?;
    let forward = async |mut inside: UnixStream| {
        let port = inside.read_u16().await?;
        let Some((host, _)) = calls(pod).find(|it| it.1 == port) else {
            return follow_link(&agent.links, port, inside).await;
        };
        let is_named = |it: &Value| host == format!("{}.{}.svc", it.name(), it.namespace());
        join(inside, reach(agent, is_named, port).await?).await
    };
    serve_each(|| listener.accept(), forward).await
}

async fn follow_link(links: &Links, port: u16, mut inside: UnixStream) -> Result<()> {
    let mut links = links.subscribe();
    let Some(to) = links.borrow_and_update().get(&port).copied().flatten() else {
        inside.write_all(&REFUSAL).await?;
        // A socket that is closed with unread bytes resets its connection.
        return Ok(tokio::io::copy(&mut inside, &mut tokio::io::sink()).await.map(drop)?);
    };
    tokio::select! {
        outcome = join(inside, dial(("127.0.0.1", to)).await?) => outcome,
        _ = links.wait_for(|it| it[&port] != Some(to)) => Ok(()),
    }
}

pub(super) async fn serve_egress(agent: &Agent) -> Result<()> {
    let listener = UnixListener::bind(EGRESS_SOCKET)?;
    serve_each(|| listener.accept(), |caller| tunnel(agent, caller)).await
}

async fn tunnel(agent: &Agent, caller: UnixStream) -> Result<()> {
    let call = Call::receive(caller).await?;
    let (ip, port) = (call.request.uri().host(), call.request.uri().port_u16());
    match reach(agent, |it| Some(it.text("spec.clusterIP")) == ip, port.unwrap_or(0)).await {
        Ok(pod) => call.pass_to_server(pod).await,
        Err(error) => call.refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

/// Only a Service of this cluster can be reached, so no webhook can lead traffic off the machine.
async fn reach(agent: &Agent, is_wanted: impl Fn(&Value) -> bool, port: u16) -> Result<UnixStream> {
    let services = agent.services.all();
    let service =
        services.iter().find(|it| is_wanted(it)).context("not a Service of this cluster")?;
    let target = service.list("spec.ports").iter().find(|it| it["port"] == port);
    let target = target.context("connection refused")?;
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
    let port = port_of(pod, &target["targetPort"]).context("connection refused")?;
    connect(Path::new("."), pod, port).await
}
