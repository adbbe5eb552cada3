//! A proxy on loopback between an upgrade and its API server. It sees Helm's writes too, and lets
//! chosen ones go wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail};
use http_body_util::BodyExt;
use hyper::{
    Method, Request, Response,
    body::{Bytes, Incoming},
    header::{CONTENT_TYPE, HOST, USER_AGENT},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use queueproof_api::{Access, Api};
use queueproof_model::object::Object;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{
    net::TcpListener,
    sync::{Mutex, Notify},
    task::JoinSet,
};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Effect {
    /// The write is forbidden, and so is the same write for the rest of the run.
    Refused,
    LosesReply,
    /// The write is made, and the run makes no other.
    Killed,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Fault {
    /// At the write with this name, which has its method, its path and how many like it come before.
    At(&'static str, Effect),
    /// A refusal of the first of Helm's writes whose path has these words.
    AtHelms(&'static str),
    /// At one in so many of the engine's own writes that no earlier run under it has made.
    AtEach(usize, Effect),
}

#[derive(Default)]
struct Seen {
    fault: Option<Fault>,
    /// The writes of this run.
    writes: Vec<String>,
    repeats: BTreeMap<String, usize>,
    refused: Option<(String, Bytes)>,
    is_killed: bool,
    /// The writes that a fault has hit, in any run.
    hit: BTreeSet<String>,
    /// The engine's own writes, in the runs under this fault.
    made: BTreeSet<String>,
}

struct Shared {
    api: Api,
    seen: Mutex<Seen>,
    killed: Notify,
}

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: NamedTempFile,
    _server: JoinSet<()>,
}

impl Proxy {
    pub(crate) async fn to(api: &Api) -> Result<Self> {
        let (listener, kubeconfig) =
            (TcpListener::bind("127.0.0.1:0").await?, NamedTempFile::new()?);
        let cluster = json!({"server": format!("http://{}", listener.local_addr()?)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": cluster}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let shared =
            Arc::new(Shared { api: api.clone(), seen: Mutex::default(), killed: Notify::new() });
        let (mut server, own) = (JoinSet::new(), shared.clone());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let own = own.clone();
                let service = service_fn(move |request| answer(own.clone(), request));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(Self { shared, kubeconfig, _server: server })
    }

    pub(crate) fn access(&self) -> Access {
        Access::own(self.kubeconfig.path().into())
    }

    /// Returns the outcome of a run, or none if it was killed, with its writes.
    pub(crate) async fn under<T>(
        &self,
        fault: Option<Fault>,
        run: impl Future<Output = T>,
    ) -> (Option<T>, Vec<String>) {
        let Shared { seen, killed, .. } = &*self.shared;
        let Seen { hit, mut made, fault: last, .. } = std::mem::take(&mut *seen.lock().await);
        made.retain(|_| last.is_some());
        *seen.lock().await = Seen { fault, hit, made, ..Seen::default() };
        let outcome = tokio::select! {
            biased;
            () = killed.notified() => None,
            outcome = run => Some(outcome),
        };
        (outcome, seen.lock().await.writes.clone())
    }

    /// The writes that a fault has hit.
    pub(crate) async fn hit(&self) -> BTreeSet<String> {
        self.shared.seen.lock().await.hit.clone()
    }
}

async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    head.headers.remove(HOST);
    let (method, path) = (head.method.clone(), head.uri.path().to_owned());
    let is_read = method == Method::GET || head.uri.query().is_some_and(|it| it.contains("dryRun"));
    // How many there are depends on the clock.
    let is_renewal = method == Method::PUT && path.contains("/leases/");
    let agent = head.headers.get(USER_AGENT);
    let is_helms = agent.is_some_and(|it| it.as_bytes().to_ascii_lowercase().starts_with(b"helm"));
    let forward = shared.api.client.send(Request::from_parts(head, Body::from(body.to_vec())));
    if is_read || is_renewal {
        return Ok(forward.await?);
    }

    // One at a time, so that a kill leaves none in flight.
    let mut seen = shared.seen.lock().await;
    let mut name = format!("{method} {path}");
    if method == Method::POST {
        name += &format!("/{}", serde_json::from_slice::<Value>(&body).unwrap_or_default().name());
    }
    if seen.is_killed {
        bail!("the run has been killed");
    }
    let write = (name, body);
    let effect = match seen.refused.as_ref() == Some(&write) {
        true => Some(Effect::Refused),
        false => seen.count(&write.0, is_helms),
    };
    match effect {
        None => Ok(forward.await?),
        Some(Effect::Refused) => {
            seen.refused = Some(write);
            failure(403, "Forbidden", "the sweep refuses this write")
        }
        Some(effect) => {
            forward.await?.into_body().collect().await?;
            if effect == Effect::Killed {
                seen.is_killed = true;
                shared.killed.notify_one();
            }
            failure(500, "InternalError", "etcdserver: request timed out")
        }
    }
}

impl Seen {
    fn count(&mut self, name: &str, is_helms: bool) -> Option<Effect> {
        // Random suffixes and digests differ in each run.
        let is_random = |it: &&str| it.len() >= 5 && it.bytes().all(|it| it.is_ascii_hexdigit());
        let name = Vec::from_iter(name.split('-').filter(|it| !is_random(it))).join("-");
        let repeats = self.repeats.entry(name.clone()).or_default();
        let numbered = format!("{}{name} #{repeats}", if is_helms { "Helm's " } else { "" });
        self.writes.push(numbered.clone());
        let is_new = !is_helms && self.made.insert(numbered.clone());
        let is_first = self.hit.is_empty();
        let is_due = |every| is_new && self.made.len().is_multiple_of(every);
        let effect = match self.fault {
            Some(Fault::At(at, effect)) if is_first && at == numbered => effect,
            Some(Fault::AtHelms(part)) if is_first && is_helms && name.contains(part) => {
                Effect::Refused
            }
            Some(Fault::AtEach(every, effect)) if is_due(every) => effect,
            _ => {
                *repeats += 1;
                return None;
            }
        };
        self.hit.insert(numbered);
        Some(effect)
    }
}

fn failure(code: u16, reason: &str, message: &str) -> Result<Response<Body>> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
    let response = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    Ok(response.body(Body::from(status.to_string().into_bytes()))?)
}
