//! Answers HTTPS requests in place of the hosts that have served addresses.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use queueproof_host::socket::Stream;
use reqwest::{Body, Certificate, Client, redirect::Policy};
use rustls::RootCertStore;
use tokio::sync::OnceCell;

use super::{
    served::{Documents, Served, Site, Wanted},
    trust::Trust,
};

const MOST_UNSERVED: usize = 20;

pub(super) struct Server {
    documents: Documents,
    pub(super) trust: Trust,
    notes: Mutex<Notes>,
    /// Fetches the paths that are not served, from a host that the user has opened.
    client: OnceCell<Client>,
}

#[derive(Default)]
struct Notes {
    missing: BTreeSet<String>,
    /// Repositories from which nothing was pulled after their tags were listed. That is all that
    /// shows of a version constraint which none of the tags meets.
    only_listed: BTreeSet<String>,
}

impl Server {
    /// None if there is nothing to serve.
    pub(super) fn new(served: &Served, variables: &[(String, PathBuf)]) -> Result<Option<Self>> {
        let documents = Documents::read(served)?;
        let hosts = documents.hosts();
        if hosts.is_empty() {
            return Ok(None);
        }
        let trust = Trust::new(hosts, variables)?;
        Ok(Some(Self { documents, trust, notes: Mutex::default(), client: OnceCell::new() }))
    }

    pub(super) fn has(&self, site: &Site) -> bool {
        self.documents.at(site).is_some()
    }

    pub(super) fn unserved(&self) -> Vec<String> {
        let notes = self.notes();
        notes.missing.union(&notes.only_listed).cloned().collect()
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_missing(&self, address: &str) {
        let missing = &mut self.notes().missing;
        if missing.len() < MOST_UNSERVED {
            missing.insert(address.into());
        }
    }

    /// Serves one tunnel. Only if the site `is_allowed` does any request go on to it.
    pub(super) async fn serve(
        &self,
        caller: impl Stream,
        site: &Site,
        is_allowed: bool,
    ) -> Result<()> {
        let caller = self.trust.acceptor.accept(caller).await.inspect_err(|error| {
            // A client with authorities of its own refuses ours, which is not the script's fault.
            if error.get_ref().is_some_and(|it| it.is::<rustls::Error>()) {
                self.note_missing(&format!("https://{site}"));
            }
        })?;
        let answer = service_fn(|request| async move {
            let answer = self.answer(request, site, is_allowed).await;
            let failure = |error| text(StatusCode::BAD_GATEWAY, format!("{error:#}"));
            Ok::<_, Infallible>(answer.unwrap_or_else(failure))
        });
        Ok(http1::Builder::new().serve_connection(TokioIo::new(caller), answer).await?)
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        site: &Site,
        is_allowed: bool,
    ) -> Result<Response<Body>> {
        let path = request.uri().path();
        let is_read = [Method::GET, Method::HEAD].contains(request.method());
        let found = self.documents.at(site).and_then(|it| it.get(path)).filter(|_| is_read);
        let address = match Wanted::at(site, path) {
            Wanted::File(url) => url,
            Wanted::Tags(repository) => {
                self.notes().only_listed.extend(found.map(|_| repository.clone()));
                repository
            }
            Wanted::Chart(repository, reference) => {
                self.notes().only_listed.remove(&repository);
                repository + &reference
            }
        };
        match found {
            Some(document) => Ok(Response::builder()
                .header(CONTENT_TYPE, document.media_type)
                .header(CONTENT_LENGTH, document.bytes.len())
                .header("docker-content-digest", &document.digest)
                .body(document.bytes.clone().into())?),
            None if is_allowed => self.pass_on(request, site).await,
            None => {
                self.note_missing(&address);
                Ok(text(StatusCode::NOT_FOUND, format!("queueproof's sandbox has no {address}")))
            }
        }
    }

    async fn pass_on(&self, request: Request<Incoming>, site: &Site) -> Result<Response<Body>> {
        let client = self.client.get_or_try_init(async || self.new_client()).await?;
        let (head, body) = request.into_parts();
        let path = head.uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/'));
        let onward = client.request(head.method, format!("https://{site}{}", path.unwrap_or("/")));
        Ok(onward.headers(head.headers).body(Body::wrap(body)).send().await?.into())
    }

    fn new_client(&self) -> Result<Client> {
        // One that rustls cannot use would fail the whole client.
        let usable =
            self.trust.others.iter().filter(|&it| RootCertStore::empty().add(it.clone()).is_ok());
        let trusted = usable.map(|it| Certificate::from_der(it)).collect::<Result<Vec<_>, _>>()?;
        // The script follows redirects itself, so that the proxy sees where each leads.
        Ok(Client::builder().redirect(Policy::none()).tls_certs_only(trusted).build()?)
    }
}

fn text(status: StatusCode, words: String) -> Response<Body> {
    let mut answer = Response::new((words + "\n").into());
    *answer.status_mut() = status;
    answer
}
