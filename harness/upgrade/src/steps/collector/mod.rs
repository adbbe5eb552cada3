//! Makes Kubernetes' garbage collector forget the version in which it first saw an object.
//!
//! It keeps that version until it is restarted, which a managed cluster does not offer. Once the
//! version has ended, a deleted job leaves its Workload, and a deletion in the foreground never ends.
//!
//! The collector drops an object from its graph if it asks for it and is told "not found". That
//! happens while its discovery, which is up to 30 s old, has a version that the server has stopped
//! serving. It takes the object in again from the first watch that tells of it, and it never stops
//! watching a version. So the old version must stay silent from the question until the object's next
//! write has arrived in the new one.

mod prompts;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, channel::mpsc};
use queueproof_api::{Kind, Listing, WatchEvent, write_each};
use queueproof_model::{cause::some_of, object::Object, release::Api};
use serde_json::Value;
use tokio::time::timeout;

pub(crate) use prompts::tidy;

use super::{crds, owners, storage};
use crate::{
    cluster::{Client, LEAST_WAIT},
    run::Run,
};

/// At the collector's default rate, asking for so many takes a third of the time that there is.
const AT_ONCE: usize = 400;
const MOST_MISSES: usize = 10;

/// Moves the ownerReferences that `api` cannot follow. Returns all that Kueue's objects own.
pub(crate) async fn move_references(run: &Run<'_>, api: &Api) -> Result<Vec<Value>> {
    let dependents = owners::dependents(run.cluster).await?;
    let is_of_a_workload = |it: &Value| owners::of_kueue(it).any(|it| it.kind() == "Workload");
    if dependents.iter().any(|it| is_of_a_workload(it) && owners::patch(it, api).is_some()) {
        // An earlier hop may have told it that these owners are absent in the version that returns.
        prompts::clear_absent_owners(run).await?;
    }
    let edit = async |object| run.cluster.edit(object, |it| owners::patch(it, api)).await;
    run.cluster.each("owned objects", &dependents, edit).await?;
    Ok(dependents)
}

/// `retired` has kinds, each with the version that `api` lacks. That is then turned off in their CRDs.
/// Each object is written once, with `change` or else with a touch. Returns their UIDs.
pub(crate) async fn renew(
    run: &Run<'_>,
    (retired, api): (&[(&str, &str)], &Api),
    change: impl Fn(&Value) -> Option<Value>,
) -> Result<BTreeSet<String>> {
    let (cluster, mut kinds, mut done) = (run.cluster, Vec::new(), BTreeSet::new());
    let mut dependents = move_references(run, api).await?;
    let spared = spared(&dependents);
    let is_wanted = |it: &Value| !spared.contains_key(it.uid());
    for &(kind, version) in retired {
        let list = async || cached(cluster, kind, is_wanted).await;
        if !cluster.retry(&format!("list kind {kind}"), list).await?.1.items.is_empty() {
            kinds.push((kind, version));
        }
    }
    if !spared.is_empty() {
        let names = some_of(spared.values());
        cluster.say(format!(
            "  {names}: left to the garbage collector's next restart, as it owns others"
        ));
    }

    let mut misses = 0;
    while !kinds.is_empty() {
        let collector = Collector { run, kinds: &kinds };
        let (mut objects, hidden) = collector.hide_versions().await?;
        objects.retain(|it| is_wanted(it) && !done.contains(it.uid()));
        let (renewed, left) = objects.split_at(collector.pass(&objects, &hidden, &change).await?);
        done.extend(renewed.iter().map(|it| it.uid().to_owned()));
        kinds.retain(|(kind, _)| left.iter().any(|it| it.kind() == *kind));
        let Some((kind, version)) = kinds.first() else { break };
        misses = if renewed.is_empty() { misses + 1 } else { 0 };
        ensure!(misses < MOST_MISSES, "something keeps turning {version} of {kind} on again");
        if kinds.iter().any(|it| it.0 == "Workload") {
            prompts::until_taken_in(run, renewed).await?;
        }
    }
    dependents.retain(|it| owners::of_kueue(it).any(|it| done.contains(it.text("uid"))));
    owners::link_again(cluster, &dependents, api).await?;
    tidy(run).await.map(|()| done)
}

/// The names of the owners that the collector must not drop, by UID. It would then look at all that
/// they own, and delete a queue whose reference somebody has just written in the old version. What a
/// Workload owns, its controller makes again.
fn spared(dependents: &[Value]) -> BTreeMap<String, String> {
    let owners = dependents.iter().flat_map(owners::of_kueue).filter(|it| it.kind() != "Workload");
    owners.map(|it| (it.text("uid").into(), format!("{}/{}", it.kind(), it.text("name")))).collect()
}

async fn cached(
    cluster: &Client<'_>,
    kind: &str,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<(Kind, Listing)> {
    let stored =
        cluster.api.stored_kind(kind).await?.with_context(|| format!("{kind} has no CRD"))?;
    let listing = cluster.api.cached_metadata(&stored, is_wanted).await?;
    Ok((stored, listing))
}

struct Collector<'a> {
    run: &'a Run<'a>,
    /// Each with its old version.
    kinds: &'a [(&'a str, &'a str)],
}

/// The generation of each kind's CRD, unless it serves the old version.
type Hidden = Vec<Option<i64>>;

impl Collector<'_> {
    async fn hidden(&self) -> Result<Hidden> {
        let mut all = Vec::new();
        for (kind, version) in self.kinds {
            let crd = crds::live(self.run.cluster, kind).await?;
            let is_served = crds::version(&crd, version).is_some_and(|it| it["served"] == true);
            all.push(crd.at("metadata.generation").as_i64().filter(|_| !is_served));
        }
        Ok(all)
    }

    /// Turns the old versions off at a moment at which the collector knows them. Returns the metadata
    /// of each object that it can have seen in them, kind by kind.
    async fn hide_versions(&self) -> Result<(Vec<Value>, Hidden)> {
        let cluster = self.run.cluster;
        let show = async |&(kind, version)| crds::serve(cluster, kind, version, true).await;
        cluster.each("CRDs", self.kinds, show).await?;
        let knows = async || {
            let knows = prompts::knows(self.run, self.kinds, "read the API's versions").await?;
            ensure!(knows, "it reads the API's versions only every 30 s");
            Ok(())
        };
        cluster.until("the garbage collector", knows).await?;
        let hide = async |&(kind, version)| {
            let what = format!("turn off {version} of {kind}");
            cluster.retry(&what, async || self.hide(kind, version).await).await
        };
        let objects = cluster.each("CRDs", self.kinds, hide).await?.into_iter().flatten();
        Ok((objects.collect(), self.hidden().await?))
    }

    /// Watches go on for a second or more after a CRD has changed, and then all end together.
    async fn hide(&self, kind: &str, version: &str) -> Result<Vec<Value>> {
        let cluster = self.run.cluster;
        crds::serve(cluster, kind, version, true).await?;
        let (stored, Listing { items, revision }) = cached(cluster, kind, |_| true).await?;
        let news = cluster.api.watch(&stored, "", revision).await?;
        crds::serve(cluster, kind, version, false).await?;
        let mut objects =
            BTreeMap::from_iter(items.into_iter().map(|it| (it.uid().to_owned(), it)));
        let until_it_ends = async {
            let mut news = pin!(news);
            while !cluster.is_dry
                && let Some(event) = news.try_next().await?
            {
                if let WatchEvent::Put(object) = event {
                    objects.insert(object.uid().into(), object);
                }
            }
            anyhow::Ok(())
        };
        timeout(LEAST_WAIT * 3, until_it_ends).await.context("its watches go on")??;
        Ok(objects.into_values().collect())
    }

    /// Has the collector drop objects for as long as it knows the old versions, and writes those.
    /// Returns for how many, from the first, both is done.
    async fn pass(
        &self,
        objects: &[Value],
        hidden: &Hidden,
        change: impl Fn(&Value) -> Option<Value>,
    ) -> Result<usize> {
        let (cluster, (dropped, mut to_write)) = (self.run.cluster, mpsc::unbounded());
        // Each question is a request of the collector's, and so counts against the user's rate.
        let at_once = AT_ONCE.min(cluster.pace.rate.get() as usize);
        let ask = async move {
            let mut asked = 0;
            for some in objects.chunks(at_once) {
                asked += some.len();
                let what = format!("drop {asked} of {} objects", objects.len());
                prompts::ask_for(self.run, some).await?;
                if !prompts::knows(self.run, self.kinds, &what).await?
                    || dropped.unbounded_send(some).is_err()
                {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let write = async move {
            let (mut done, change) = (0, |it: &Value| change(it).or(Some(storage::touch())));
            while let Some(some) = to_write.next().await {
                write_each(some, async |it| cluster.edit(it, &change).await).await?;
                // A reconciler may have turned an old version on again.
                if !cluster.is_dry && (hidden.contains(&None) || self.hidden().await? != *hidden) {
                    break;
                }
                done += some.len();
                cluster.report(|| format!("{done} of {} objects", objects.len()));
            }
            Ok(done)
        };
        Ok(tokio::try_join!(ask, write)?.1)
    }
}
