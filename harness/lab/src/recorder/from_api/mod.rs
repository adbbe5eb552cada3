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
use follow::{Follower, News};
use futures::future::join_all;
use merge::{HOLD, Item, Merge};
use queueproof_judge::history::{Event, Lapse};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_local,
    time::{MissedTickBehavior, interval},
};
use topics::{Topic, Weight};

use super::{ApiProbe, Request, Requests, tape::Tape};
use crate::{
    api::{Api, Kind, refusal},
    wait::Hopeless,
};

const TICK: Duration = Duration::from_millis(50);
const START_DEADLINE: Duration = Duration::from_secs(120);

pub(super) async fn record(api: Api, tape: &mut Tape, requests: &mut Requests) -> Result<()> {
    let mut topics = topics::all();
    for topic in topics::optional() {
        match api.revision(&topic.kind).await {
            Err(error) if refusal(&error).is_some() => {
                tape.append(Event::Unwatched(topic.kind.name))?
            }
            _ => topics.push(topic),
        }
    }
    let foreign = foreign_topics(&api, &topics).await?;
    let (sender, mut news) = mpsc::unbounded_channel();
    let versions = Vec::from_iter(topics.iter().map(|_| watch::Sender::new(None)));
    let follower = |(place, topic): (usize, &Topic)| Follower {
        api: api.clone(),
        place,
        topic: topic.clone(),
        news: sender.clone(),
        versions: versions[topic.crd.unwrap_or(place)].clone(),
    };
    topics.iter().enumerate().map(follower).for_each(|it| drop(spawn_local(it.run())));

    let unordered =
        foreign.iter().map(|it| &topics[*it]).find(|it| it.weight != Weight::Background);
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
                if let News::Broken(error) = &told && start.is_none() {
                    ensure!(
                        !error.is::<Hopeless>() && began.elapsed() < START_DEADLINE,
                        "cannot watch kind {}: {error:#}", topics[topic].kind.name
                    );
                }
                merge.take(topic, at, told);
                if start.is_none() && merge.has_listed_all() {
                    start = Some(merge.highest);
                    tape.seen_at = Some(at);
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
        tape.follow_api(&probe);
        tape.take_pulse()?;
        while let Some((at, item)) = merge.release(now) {
            match (&mut found, item) {
                (Some(found), Item::Write { topic, key, object }) if merge.released <= start => {
                    found.insert((topic, key), object);
                }
                (_, item) => {
                    tape.revision = start;
                    for ((topic, key), object) in found.take().into_iter().flatten() {
                        if let Some(object) = object {
                            let (bytes, object) = stored(&topics[topic], object)?;
                            tape.find(key, bytes, object)?;
                        }
                    }
                    (tape.revision, tape.seen_at) = (merge.released.max(start), Some(at));
                    if matches!(item, Item::Mark(Request::Append(Event::End, _))) {
                        let audit = async |(place, topic)| {
                            merge.audit(
                                place,
                                follower((place, topic)).list().await.map(|it| it.1.items),
                            )
                        };
                        let lapses = join_all(topics.iter().enumerate().map(audit)).await;
                        for lapse in lapses.into_iter().chain([unordered.clone()]).flatten() {
                            tape.append(Event::Lapse(lapse))?;
                        }
                    }
                    if write(tape, &topics, item)? {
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
fn write(tape: &mut Tape, topics: &[Topic], item: Item<Request>) -> Result<bool> {
    match item {
        Item::Write { key, object: None, .. } => tape.put(key, None, None)?,
        Item::Write { topic, key, object: Some(object) } => {
            let (bytes, object) = stored(&topics[topic], object)?;
            tape.put(key, Some(bytes), object)?;
        }
        Item::Lapse(lapse) => tape.append(Event::Lapse(lapse))?,
        Item::Mark(request) => return Ok(request.answer(tape)?.is_break()),
    }
    Ok(false)
}

/// As etcd would hold it: with no resource version.
fn stored(topic: &Topic, mut object: Value) -> Result<(Vec<u8>, Option<Value>)> {
    queueproof_judge::object::take(&mut object, crate::api::VERSION);
    Ok((serde_json::to_vec(&object)?, topic.is_recorded().then_some(object)))
}

/// A kind shares the etcd of the custom resources only if its revision lies between two readings of
/// theirs. Revisions of two etcds cannot be compared.
async fn foreign_topics(api: &Api, topics: &[Topic]) -> Result<BTreeSet<usize>> {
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
