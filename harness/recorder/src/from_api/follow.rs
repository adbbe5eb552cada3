//! Keeps one topic watched, through whatever happens to the API server and to its CRD.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::{
    FutureExt, StreamExt,
    future::{Fuse, FusedFuture},
};
use queueproof_api::{Api, Kind, Listing, VERSION, WatchEvent, has_code};
use queueproof_model::object::Object;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::topics::WatchedKind;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The versions at which a CRD's objects may be readable, best first. Nothing until it has been
/// looked for, and none if there is no CRD.
pub(super) type Versions = Option<Vec<String>>;

pub(super) enum Update {
    /// All that there is, at first and whenever a watch could not go on from where it was.
    Listed(Listing),
    Put(Value),
    Deleted(Value),
    /// The watch has ended, and nothing comes until it is resumed or listed.
    Broken(anyhow::Error),
    Resumed,
}

pub(super) struct Watcher {
    pub(super) api: Api,
    pub(super) place: usize,
    pub(super) topic: WatchedKind,
    pub(super) news: mpsc::UnboundedSender<(usize, Instant, Update)>,
    /// For a CRD, it writes here. For a custom resource, it reads.
    pub(super) versions: watch::Sender<Versions>,
}

/// The version that objects are stored at needs no conversion webhook, which may be down.
fn readable_versions(crd: &Value) -> Vec<String> {
    let served = crd.list("spec.versions").iter().filter(|it| it["served"] == true);
    let mut versions = Vec::from_iter(served.map(|it| it.text("name").to_owned()));
    let stored = crd.list("status.storedVersions");
    versions.sort_by_key(|it| stored.iter().position(|stored| stored == it).unwrap_or(usize::MAX));
    versions.retain(|_| crd.is("Established"));
    versions
}

impl Watcher {
    pub(super) async fn run(self) {
        let (mut watched, mut pause) = (None, FIRST_PAUSE);
        loop {
            let began = Instant::now();
            let error = self.follow(&mut watched).await.err();
            let error = error.unwrap_or_else(|| anyhow!("its watch has ended"));
            // Too old, or no longer served at that version.
            if [410, 404, 500].into_iter().any(|code| has_code(&error, code)) {
                watched = None;
            }
            self.tell(Update::Broken(error));
            if began.elapsed() > LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            } else {
                let _ = timeout(pause, self.versions.subscribe().changed()).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
        }
    }

    /// `watched` is the kind and the revision from which a watch can go on.
    async fn follow(&self, watched: &mut Option<(Kind, i64)>) -> Result<()> {
        let mut versions = self.versions.subscribe();
        while watched.is_none() {
            versions.wait_for(|it| it.is_some() || self.topic.crd.is_none()).await?;
            let (kind, listing) = self.list().await?;
            let revision = listing.revision;
            self.tell(Update::Listed(listing));
            *watched = kind.map(|it| (it, revision));
            if watched.is_none() {
                versions.wait_for(|it| it.as_ref().is_some_and(|it| !it.is_empty())).await?;
            }
        }
        let Some((kind, revision)) = watched else { return Ok(()) };
        // A busy server may put it off, and other kinds' writes must wait meanwhile.
        self.tell(Update::Broken(anyhow!("its watch has not started")));
        let mut changes = pin!(self.api.watch(kind, &self.topic.query, *revision).await?);
        self.tell(Update::Resumed);
        let (mut listing, mut listed) = (pin!(Fuse::terminated()), None);
        loop {
            let seen = tokio::select! {
                seen = changes.next() => seen,
                _ = versions.changed(), if self.topic.crd.is_some() => {
                    // The server ends this watch soon after its CRD changes. The next can go on with
                    // nothing missed from a list that begins before then.
                    listing.set(self.list_from_new_cache(kind.clone()).fuse());
                    continue;
                }
                outcome = &mut listing => {
                    listed = outcome.ok();
                    continue;
                }
            };
            let revision_of = |it: &Value| it.text(VERSION).parse::<i64>();
            match seen.transpose()? {
                None => break,
                Some(WatchEvent::Bookmark(at)) => *revision = at,
                Some(WatchEvent::Put(object)) => {
                    *revision = revision_of(&object)?;
                    self.tell(Update::Put(object));
                }
                Some(WatchEvent::Deleted(object)) => {
                    *revision = revision_of(&object)?;
                    self.tell(Update::Deleted(object));
                }
            }
        }
        if !listing.is_terminated() {
            self.tell(Update::Broken(anyhow!("its CRD has changed")));
            listed = listing.await.ok();
        }
        if let Some((Some(served), listing)) = listed {
            *kind = served;
            if listing.revision > *revision {
                *revision = listing.revision;
                self.tell(Update::Listed(listing));
            }
        }
        Ok(())
    }

    /// A watch cannot begin before its cache does, and any request starts that.
    async fn list_from_new_cache(&self, kind: Kind) -> Result<(Option<Kind>, Listing)> {
        let _ = self.api.revision(&kind).await;
        self.list().await
    }

    /// With no kind if there is no CRD.
    pub(super) async fn list(&self) -> Result<(Option<Kind>, Listing)> {
        let WatchedKind { kind, query, crd, .. } = &self.topic;
        if crd.is_none() {
            return Ok((Some(kind.clone()), self.api.listing(kind, "", query).await?));
        }
        let (versions, mut outcome) = (self.versions.borrow().clone(), Ok(Default::default()));
        for version in versions.unwrap_or_default() {
            let kind = Kind::new(&format!("{}/{version}", kind.api_version), &kind.name);
            outcome = self.api.listing(&kind, "", query).await.map(|it| (Some(kind), it));
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    fn tell(&self, news: Update) {
        if self.topic.kind.name == Kind::crd().name {
            let crds = match &news {
                Update::Listed(Listing { items, .. }) => Some(&items[..]),
                Update::Put(crd) => Some(std::slice::from_ref(crd)),
                Update::Deleted(_) => Some(&[][..]),
                Update::Broken(_) | Update::Resumed => None,
            };
            if let Some(crds) = crds {
                self.versions.send_replace(Some(crds.iter().flat_map(readable_versions).collect()));
            }
        }
        // The recorder has stopped if nobody listens.
        let _ = self.news.send((self.place, Instant::now(), news));
    }
}
