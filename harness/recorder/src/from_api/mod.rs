//! Records through watches of the API, for a cluster whose etcd is out of reach. It only reads.

mod follow;
mod merge;
mod topics;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use follow::{Update, Watcher};
use futures::future::join_all;
use merge::{HOLD, Item, Merge};
use queueproof_api::{Api, Kind, is_forbidden, refusal};
use queueproof_host::wait::Permanent;
use queueproof_model::history::{Event, Lapse};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_local,
    time::{MissedTickBehavior, interval},
};
use topics::{Importance, WatchedKind};

use super::writer::HistoryWriter;
use crate::{
    api_probe::ApiProbe,
    request::{Request, Requests},
};

const TICK: Duration = Duration::from_millis(50);
const START_DEADLINE: Duration = Duration::from_secs(120);

pub(super) async fn record(
    api: Api,
    writer: &mut HistoryWriter,
    requests: &mut Requests,
) -> Result<()> {
    let mut unreadable = Vec::new();
    for kind in topics::optional_jobs() {
        // A role is asked before the server looks whether it has the kind.
        if api.revision(&Kind::of_jobs(kind)).await.is_err_and(|it| is_forbidden(&it)) {
            unreadable.push(kind);
        }
    }
    let mut topics = topics::all(&unreadable);
    let mut unwatched = Vec::from_iter(unreadable.iter().map(|it| it.kind.to_owned()));
    for topic in topics::optional() {
        match api.revision(&topic.kind).await {
            Err(error) if refusal(&error).is_some() => unwatched.push(topic.kind.name),
            _ => topics.push(topic),
        }
    }
    for kind in &unwatched {
        writer.append(Event::Unwatched(kind.clone()))?;
    }
    if !unwatched.is_empty() {
        let kinds = unwatched.join(", ");
        writer.append(Event::Remark(format!("Not watched, as they may not be read: {kinds}.")))?;
    }
    let foreign = foreign_topics(&api, &topics).await?;
    let (sender, mut news) = mpsc::unbounded_channel();
    let versions = Vec::from_iter(topics.iter().map(|_| watch::Sender::new(None)));
    let follower = |(place, topic): (usize, &WatchedKind)| Watcher {
        api: api.clone(),
        place,
        topic: topic.clone(),
        news: sender.clone(),
        versions: versions[topic.crd.unwrap_or(place)].clone(),
    };
    topics.iter().enumerate().map(follower).for_each(|it| drop(spawn_local(it.run())));

    let unordered =
        foreign.iter().map(|it| &topics[*it]).find(|it| it.weight != Importance::Background);
    let unordered = unordered.map(|it| Lapse {
        since: 0,
        why: format!(
            "kind {} is in an etcd of its own, so its writes cannot be put in order",
            it.kind.name
        ),
    });
    let mut merge = Merge::new(topics.clone(), foreign);
    // The lists are of different revisions. Up to the last of them, nothing is known whole.
    let (mut start, mut found) = (None, Some(BTreeMap::new()));
    let (began, probe, mut ticks) = (Instant::now(), ApiProbe::default(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut asking, mut last_turn) = (pin!(probe.keep_asking(api.clone())), began);
    loop {
        tokio::select! {
            biased;
            Some((topic, at, told)) = news.recv() => {
                if let Update::Broken(error) = &told && start.is_none() {
                    ensure!(
                        !error.is::<Permanent>() && began.elapsed() < START_DEADLINE,
                        "cannot watch kind {}: {error:#}", topics[topic].kind.name
                    );
                }
                merge.take(topic, at, told);
                if start.is_none() && merge.has_listed_all() {
                    start = Some(merge.highest);
                    writer.seen_at = Some(at);
                }
                continue;
            }
            () = &mut asking => continue,
            request = requests.recv(), if start.is_some() => {
                let Some(request) = request else { return Ok(()) };
                let revision = api.revision(&Kind::core("Namespace")).await.unwrap_or(merge.highest);
                merge.hold(revision, Instant::now(), Item::Mark(acknowledged(request)));
                continue;
            }
            _ = ticks.tick() => {}
        }
        let now = Instant::now();
        if now - std::mem::replace(&mut last_turn, now) > HOLD / 2 {
            // This thread has not run, so its sockets may hold earlier writes.
            merge.pause(now);
        }
        let Some(start) = start else { continue };
        writer.follow_api(&probe);
        writer.heartbeat()?;
        while let Some((at, item)) = merge.release(now) {
            match (&mut found, item) {
                (Some(found), Item::Write { topic, key, object }) if merge.released <= start => {
                    found.insert((topic, key), object);
                }
                (_, item) => {
                    writer.revision = start;
                    for ((_, key), object) in found.take().into_iter().flatten() {
                        let Some((bytes, object)) = object.map(stored).transpose()? else {
                            continue;
                        };
                        writer.find(key, bytes, object)?;
                    }
                    (writer.revision, writer.seen_at) = (merge.released.max(start), Some(at));
                    if matches!(item, Item::Mark(Request::Append(Event::End, _))) {
                        let audit = async |(place, topic)| {
                            let listed = follower((place, topic)).list().await;
                            merge.audit(place, listed.map(|(_, listing)| listing.items))
                        };
                        let lapses = join_all(topics.iter().enumerate().map(audit)).await;
                        for lapse in lapses.into_iter().chain([unordered.clone()]).flatten() {
                            writer.append(Event::Lapse(lapse))?;
                        }
                    }
                    if write(writer, item)? {
                        return Ok(());
                    }
                }
            }
        }
    }
}

/// An event has its place once it has its revision, so its sender need not wait for the hold.
fn acknowledged(request: Request) -> Request {
    match request {
        Request::Append(event, done) if !matches!(event, Event::End) => {
            let _ = done.send(());
            Request::Append(event, oneshot::channel().0)
        }
        other => other,
    }
}

/// Returns whether the history has ended.
fn write(writer: &mut HistoryWriter, item: Item<Request>) -> Result<bool> {
    match item {
        Item::Write { key, object, .. } => {
            let (bytes, object) = object.map(stored).transpose()?.unzip();
            writer.put(key, bytes, object)?;
        }
        Item::Lapse(lapse) => writer.append(Event::Lapse(lapse))?,
        Item::Mark(request) => return request.answer(writer),
    }
    Ok(false)
}

/// As etcd would hold it: with no resource version.
fn stored(mut object: Value) -> Result<(Vec<u8>, Value)> {
    queueproof_model::object::take(&mut object, queueproof_api::VERSION);
    Ok((serde_json::to_vec(&object)?, object))
}

/// A kind shares the etcd of the custom resources only if its revision lies between two readings of
/// theirs. Revisions of two etcds cannot be compared.
async fn foreign_topics(api: &Api, topics: &[WatchedKind]) -> Result<BTreeSet<usize>> {
    let read = async |kind: &Kind| {
        api.revision(kind).await.with_context(|| format!("cannot list kind {}", kind.name))
    };
    let (mut foreign, mut before) = (BTreeSet::new(), read(&Kind::crd()).await?);
    for (place, topic) in topics.iter().enumerate() {
        if topic.crd.is_none() && topic.kind.name != Kind::crd().name {
            let (own, after) = (read(&topic.kind).await?, read(&Kind::crd()).await?);
            foreign.extend((!(before..=after).contains(&own)).then_some(place));
            before = after;
        }
    }
    Ok(foreign)
}
