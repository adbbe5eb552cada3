//! Puts what many watches tell in the order of its revisions, and says where that has failed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use queueproof_api::{Listing, VERSION};
use queueproof_model::{convert::Meaning, history::Lapse, object::Object};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    follow::Update,
    topics::{Importance, WatchedKind},
};

/// How long a write waits for earlier ones, which come by other watches.
pub(super) const HOLD: Duration = Duration::from_secs(1);
/// How long all wait for a watch that has ended. One that needs a dead webhook may take minutes.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

pub(super) enum Item<Mark> {
    /// With no object, a deletion.
    Write {
        topic: usize,
        key: String,
        object: Option<Value>,
    },
    Lapse(Lapse),
    Mark(Mark),
}

struct CachedObject {
    revision: i64,
    /// A digest of what bears on a reservation.
    rules: [u8; 32],
    generation: i64,
    /// What the spec of a Cohort or a ClusterQueue means. An upgrade spells it anew while no watch of it can run.
    meaning: Option<Value>,
}

impl CachedObject {
    /// After two writes of a spec, it may have been changed and changed back.
    fn has_the_rules_of(&self, old: &Self) -> bool {
        let is_respelled = self.meaning.is_some() && self.meaning == old.meaning;
        self.rules == old.rules
            && (self.generation == old.generation
                || self.generation == old.generation + 1 && is_respelled)
    }
}

struct WatchGap {
    at: Instant,
    since: i64,
}

#[derive(Default)]
struct Watch {
    known: BTreeMap<String, CachedObject>,
    is_listed: bool,
    broken: Option<WatchGap>,
}

pub(super) struct Merge<Mark> {
    topics: Vec<WatchedKind>,
    watches: Vec<Watch>,
    /// The topics whose revisions are those of another etcd, and which go by arrival.
    foreign: BTreeSet<usize>,
    /// By revision, with writes before the rest, and then by arrival.
    held: BTreeMap<(i64, bool, u64), (Instant, Item<Mark>)>,
    arrivals: u64,
    not_before: Option<Instant>,
    /// The highest revision that has arrived, and the last that has been let go.
    pub(super) highest: i64,
    pub(super) released: i64,
}

fn known(object: &Value) -> CachedObject {
    let rules = [object.at("metadata.uid"), object.at("metadata.labels")];
    // A custom resource's spec is spelled by the version that it is read at.
    let spec = Some(&object["spec"]).filter(|_| !object.has("metadata.generation"));
    CachedObject {
        revision: object.text(VERSION).parse().unwrap_or(0),
        rules: Sha256::digest(serde_json::json!([rules, spec]).to_string()).into(),
        generation: object.at("metadata.generation").as_i64().unwrap_or(0),
        meaning: ["Cohort", "ClusterQueue"]
            .contains(&object.kind())
            .then(|| Meaning::of(object).fields["spec"].take()),
    }
}

impl<Mark> Merge<Mark> {
    pub(super) fn new(topics: Vec<WatchedKind>, foreign: BTreeSet<usize>) -> Self {
        Self {
            watches: topics.iter().map(|_| Watch::default()).collect(),
            topics,
            foreign,
            held: BTreeMap::new(),
            arrivals: 0,
            not_before: None,
            highest: 0,
            released: 0,
        }
    }

    pub(super) fn has_listed_all(&self) -> bool {
        self.watches.iter().all(|it| it.is_listed)
    }

    pub(super) fn hold(&mut self, revision: i64, at: Instant, item: Item<Mark>) {
        self.arrivals += 1;
        self.highest = self.highest.max(revision);
        let place = (revision, !matches!(item, Item::Write { .. }), self.arrivals);
        self.held.insert(place, (at, item));
    }

    /// Gives the watches time to deliver what has piled up.
    pub(super) fn pause(&mut self, now: Instant) {
        self.not_before = Some(now + HOLD);
    }

    pub(super) fn take(&mut self, topic: usize, at: Instant, news: Update) {
        match news {
            Update::Put(object) => self.write(topic, at, object, false),
            Update::Deleted(object) => self.write(topic, at, object, true),
            Update::Listed(listing) => self.relist(topic, at, listing),
            Update::Broken(_) => {
                self.watches[topic].broken.get_or_insert(WatchGap { at, since: self.released });
            }
            Update::Resumed => {
                if self.watches[topic].broken.take().is_some_and(|it| at < it.at + LONGEST_HOLD) {
                    self.pause(at);
                }
            }
        }
    }

    fn write(&mut self, topic: usize, at: Instant, object: Value, is_deletion: bool) {
        let (key, new) = (self.topics[topic].key(&object), known(&object));
        let revision = if self.foreign.contains(&topic) { self.highest } else { new.revision };
        let matters = self.matters(topic, &key, Some(&new).filter(|_| !is_deletion));
        if revision < self.released && matters {
            let why = format!("a write to {} came too late to be put in order", object.id());
            self.hold(self.released, at, Item::Lapse(Lapse { since: revision, why }));
        }
        let known = &mut self.watches[topic].known;
        match is_deletion {
            true => known.remove(&key),
            false => known.insert(key.clone(), new),
        };
        let object = (!is_deletion).then_some(object);
        self.hold(revision, at, Item::Write { topic, key, object });
    }

    /// Whether a check rests on this change.
    fn matters(&self, topic: usize, key: &str, new: Option<&CachedObject>) -> bool {
        let old = self.watches[topic].known.get(key);
        match self.topics[topic].weight {
            Importance::Work => true,
            Importance::Rules => !old.zip(new).is_some_and(|(old, new)| new.has_the_rules_of(old)),
            Importance::Background => false,
        }
    }

    /// What differs from what is known has changed unseen, by one write or by many.
    fn relist(&mut self, topic: usize, at: Instant, Listing { items, revision }: Listing) {
        let since = self.watches[topic].broken.take().map_or(self.released, |it| it.since);
        let is_first = !std::mem::replace(&mut self.watches[topic].is_listed, true);
        let mut gone = BTreeSet::from_iter(self.watches[topic].known.keys().cloned());
        let mut missed = Vec::new();
        for object in items {
            let (key, new) = (self.topics[topic].key(&object), known(&object));
            gone.remove(&key);
            if self.watches[topic].known.get(&key).is_none_or(|old| old.revision != new.revision) {
                missed.extend(self.matters(topic, &key, Some(&new)).then_some(key));
                self.write(topic, at, object, false);
            }
        }
        let revision = if self.foreign.contains(&topic) { 0 } else { revision }.max(self.highest);
        self.highest = revision;
        for key in gone {
            missed.extend(self.matters(topic, &key, None).then(|| key.clone()));
            self.watches[topic].known.remove(&key);
            self.hold(revision, at, Item::Write { topic, key, object: None });
        }
        if let Some(first) = missed.first().filter(|_| !is_first) {
            let (count, kind) = (missed.len(), &self.topics[topic].kind.name);
            let why = format!(
                "{count} of kind {kind} changed while it could not be watched, such as {first}"
            );
            self.hold(revision, at, Item::Lapse(Lapse { since, why }));
        }
    }

    /// At the end, a watch may be down, or may have fallen silent with no error. `listed` is what a
    /// list has just found.
    pub(super) fn audit(&self, topic: usize, listed: anyhow::Result<Vec<Value>>) -> Option<Lapse> {
        let (watch, WatchedKind { kind, weight, .. }) = (&self.watches[topic], &self.topics[topic]);
        let is_unseen = |object: &&Value| {
            let (key, listed) = (self.topics[topic].key(object), known(object));
            listed.revision <= self.released
                && watch.known.get(&key).is_none_or(|it| it.revision < listed.revision)
        };
        let why = match listed {
            _ if *weight == Importance::Background => return None,
            Ok(objects) => {
                format!("the watch missed a write to {}", objects.iter().find(is_unseen)?.id())
            }
            Err(error) => format!("kind {} cannot be read: {error:#}", kind.name),
        };
        Some(Lapse { since: watch.broken.as_ref().map_or(self.released, |it| it.since), why })
    }

    /// The next item, with when it arrived, if nothing earlier is still to be expected.
    pub(super) fn release(&mut self, now: Instant) -> Option<(Instant, Item<Mark>)> {
        let is_awaited =
            |it: &Watch| it.broken.as_ref().is_some_and(|it| now < it.at + LONGEST_HOLD);
        let is_paused =
            self.not_before.is_some_and(|it| now < it) || self.watches.iter().any(is_awaited);
        // Where a proxy ends every watch at once, one pause would follow another for ever.
        let hold = if is_paused { LONGEST_HOLD * 3 } else { HOLD };
        let first = self.held.first_entry().filter(|it| it.get().0 + hold <= now)?;
        self.released = self.released.max(first.key().0);
        Some(first.remove())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PODS: usize = 0;
    const QUEUES: usize = 1;

    struct Bench(Merge<()>, Instant);

    fn object(kind: &str, revision: i64, generation: i64) -> Value {
        json!({"kind": kind, "metadata": {"name": "a", "resourceVersion": revision.to_string(), "generation": generation}})
    }

    fn listed(items: &[Value], revision: i64) -> Update {
        Update::Listed(Listing { items: items.into(), revision })
    }

    impl Bench {
        /// A pod and a queue are known, up to revision 10.
        fn new() -> Self {
            let topics =
                [("v1", "Pod", "", Importance::Work), ("v1", "Queue", "", Importance::Rules)];
            let topics = topics.map(WatchedKind::built_in);
            let mut bench = Self(Merge::new(topics.into(), BTreeSet::new()), Instant::now());
            bench.tell(PODS, listed(&[object("Pod", 9, 1)], 10));
            bench.tell(QUEUES, listed(&[object("Queue", 10, 1)], 10));
            assert_eq!(bench.after(HOLD), ["9", "10"]);
            bench
        }

        fn tell(&mut self, topic: usize, news: Update) {
            self.0.take(topic, self.1, news);
        }

        fn after(&mut self, time: Duration) -> Vec<String> {
            self.1 += time;
            let describe = |(_, item)| match item {
                Item::Write { object: Some(object), .. } => object.text(VERSION).into(),
                Item::Write { .. } => "deleted".into(),
                Item::Lapse(Lapse { since, .. }) => format!("lapse since {since}"),
                Item::Mark(()) => "mark".into(),
            };
            std::iter::from_fn(|| self.0.release(self.1)).map(describe).collect()
        }
    }

    #[test]
    fn writes_and_marks_go_by_revision_and_not_by_arrival() {
        let mut bench = Bench::new();
        bench.tell(PODS, Update::Put(object("Pod", 13, 1)));
        bench.0.hold(12, bench.1, Item::Mark(()));
        assert!(bench.after(HOLD / 2).is_empty());
        bench.tell(QUEUES, Update::Put(object("Queue", 12, 2)));
        assert_eq!(bench.after(HOLD), ["12", "mark", "13"]);
    }

    #[test]
    fn a_write_that_comes_after_a_later_one_has_gone_is_a_lapse() {
        let mut bench = Bench::new();
        bench.tell(QUEUES, Update::Put(object("Queue", 13, 1)));
        bench.after(HOLD);
        bench.tell(PODS, Update::Put(object("Pod", 12, 1)));
        assert_eq!(bench.after(HOLD), ["12", "lapse since 12"]);
    }

    #[test]
    fn all_wait_for_a_watch_that_resumes() {
        let mut bench = Bench::new();
        bench.tell(PODS, Update::Broken(anyhow::anyhow!("closed")));
        bench.tell(QUEUES, Update::Put(object("Queue", 13, 1)));
        assert!(bench.after(HOLD * 2).is_empty());
        bench.tell(PODS, Update::Resumed);
        bench.tell(PODS, Update::Put(object("Pod", 12, 1)));
        assert_eq!(bench.after(HOLD), ["12", "13"]);
    }

    #[test]
    fn watches_that_keep_ending_do_not_hold_a_write_for_ever() {
        let mut bench = Bench::new();
        bench.tell(QUEUES, Update::Put(object("Queue", 13, 1)));
        let released = (0..40).flat_map(|_| {
            bench.tell(PODS, Update::Broken(anyhow::anyhow!("closed")));
            bench.tell(PODS, Update::Resumed);
            bench.after(HOLD / 2)
        });
        assert_eq!(Vec::from_iter(released), ["13"]);
    }

    #[test]
    fn an_expired_watch_is_a_lapse_only_if_something_that_matters_has_changed() {
        let mut bench = Bench::new();
        bench.tell(PODS, listed(&[object("Pod", 9, 1)], 20));
        bench.tell(QUEUES, listed(&[object("Queue", 15, 1)], 20));
        assert_eq!(bench.after(HOLD), ["15"]);
        bench.tell(QUEUES, listed(&[object("Queue", 25, 2)], 30));
        assert_eq!(bench.after(HOLD), ["25", "lapse since 15"]);
        bench.tell(PODS, listed(&[], 40));
        assert_eq!(bench.after(HOLD), ["deleted", "lapse since 30"]);
    }

    #[test]
    fn one_write_that_only_respells_a_spec_changes_no_rule() {
        for (kind, version, field) in
            [("Cohort", "v1alpha1", "parent"), ("ClusterQueue", "v1beta1", "cohort")]
        {
            let at = |version: &str, generation, spec| {
                let mut own = object(kind, 1, generation);
                (own["apiVersion"], own["spec"]) =
                    (json!(format!("kueue.x-k8s.io/{version}")), spec);
                known(&own)
            };
            let old = at(version, 1, json!({field: "a"}));
            let is_same = |(generation, name)| {
                at("v1beta2", generation, json!({format!("{field}Name"): name}))
                    .has_the_rules_of(&old)
            };
            assert_eq!([(2, "a"), (2, "b"), (3, "a")].map(is_same), [true, false, false]);
        }
    }

    #[test]
    fn a_watch_that_has_fallen_silent_shows_at_the_end() {
        let Bench(merge, _) = Bench::new();
        let audit = |revision| merge.audit(PODS, Ok(vec![object("Pod", revision, 1)])).is_some();
        assert_eq!([9, 10, 11].map(audit), [false, true, false]);
        assert!(merge.audit(PODS, Err(anyhow::anyhow!("no webhook"))).is_some());
    }
}
