//! Splits one cluster's recording into its histories. Each is judged on its own objects and on what
//! belongs to all, as if it were alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use queueproof_judge::judge::Judge;
use queueproof_lab::steps::{activity::quiet_ms, scope::owner};
use queueproof_model::{
    cause::CauseCode,
    gauges::Gauges,
    history::{Checkpoint, Event, Failure, Intent, Record},
    object::{Object, ObjectId},
    work,
};
use serde_json::Value;

use crate::decisions::Decisions;

#[derive(Default)]
pub(crate) struct Demux {
    /// What a history that begins now must know of the cluster.
    shared: Vec<Record>,
    pub(crate) parts: BTreeMap<u32, Part>,
    pub(crate) ms: u64,
    revision: i64,
    starved_ms: u64,
    /// The pods of managers that have ended by themselves.
    pub(crate) crashed: BTreeSet<ObjectId>,
}

/// One history's part of the recording.
pub(crate) struct Part {
    pub(crate) judge: Judge,
    pub(crate) records: Vec<Record>,
    pub(crate) decisions: Decisions,
    /// From when its objects count as left alone.
    pub(crate) quiet_ms: u64,
    pub(crate) acted_ms: u64,
    pub(crate) written_ms: u64,
    /// The objects with which a controller is known to have more to do.
    pub(crate) under_way: BTreeSet<ObjectId>,
    allows_for_cpu: bool,
}

impl Part {
    /// A loop of writes ends it even as a known deviation, since that would slow all the others down.
    pub(crate) fn is_over(&self) -> bool {
        self.judge.has_failed_or_doubts() || self.judge.has_found(CauseCode::KeepsWriting)
    }

    fn add(&mut self, record: &Record) {
        let has_ended = self.records.last().is_some_and(|it| matches!(it.event, Event::End));
        if has_ended || !self.allows_for_cpu && matches!(record.event, Event::CpuWait(_)) {
            return;
        }
        let record = Record { seq: self.records.len() as u64, ..record.clone() };
        self.judge.observe(&record);
        self.records.push(record);
    }
}

impl Demux {
    pub(crate) fn begin(&mut self, number: u32, judge: Judge, allows_for_cpu: bool) {
        let (records, decisions) = (Vec::new(), Decisions::default());
        let mut part = Part {
            judge,
            records,
            decisions,
            quiet_ms: 0,
            acted_ms: 0,
            written_ms: 0,
            under_way: BTreeSet::new(),
            allows_for_cpu,
        };
        self.shared.iter().for_each(|it| part.add(it));
        self.parts.insert(number, part);
    }

    /// What a starved cluster did not do in time, it may have done wrong later.
    pub(crate) fn was_starved(&self) -> bool {
        self.starved_ms > self.ms / 4
    }

    /// Adds an event to one history.
    pub(crate) fn tell(&mut self, number: u32, event: Event) {
        if let Some(part) = self.parts.get_mut(&number) {
            part.add(&Record { seq: 0, ms: self.ms, rev: self.revision, event });
        }
    }

    pub(crate) fn take(&mut self, record: Record) {
        (self.ms, self.revision) = (self.ms.max(record.ms), record.rev);
        let id = subject(&record.event);
        if let Some((number, id)) = id.as_ref().and_then(|it| Some((owner(it)?, it))) {
            if let Some(part) = self.parts.get_mut(&number) {
                // What the manager says of an object is no write, and sets nothing off.
                if !matches!(record.event, Event::Failure(_) | Event::Gauges(_)) {
                    part.quiet_ms = part.quiet_ms.max(record.ms + quiet_ms(id));
                    // With admission fair sharing, the status of a queue is written all the time.
                    part.written_ms =
                        if id.kind.ends_with("Queue") { part.written_ms } else { record.ms };
                }
                match &record.event {
                    Event::Put(object) if is_under_way(object) => part.under_way.insert(id.clone()),
                    Event::Put(_) | Event::Delete(_) => part.under_way.remove(id),
                    _ => false,
                };
                part.decisions.follow(&record.event);
                part.add(&record);
            }
            return;
        }
        match &record.event {
            Event::Checkpoint(all) => {
                for (number, part) in &mut self.parts {
                    let is_own = |it: &&Arc<Value>| owner(&it.id()).is_none_or(|it| it == *number);
                    let objects = all.objects.iter().filter(is_own).cloned().collect();
                    let event = Event::Checkpoint(Checkpoint { objects, ..all.clone() });
                    part.add(&Record { event, ..record });
                }
                return;
            }
            // The shared cluster says which history it is blamed on.
            Event::Crash { .. } => return,
            // A history that begins later has no use for it.
            Event::Scrape(_) => return self.parts.values_mut().for_each(|it| it.add(&record)),
            Event::CpuWait(wait) if wait.is_starvation() => self.starved_ms += wait.over_ms,
            Event::Put(pod) if has_restarted(pod) => drop(self.crashed.insert(pod.id())),
            _ => {}
        }
        self.parts.values_mut().for_each(|it| it.add(&record));
        self.shared.push(record);
    }
}

fn is_under_way(object: &Value) -> bool {
    match object.kind() {
        "Pod" => {
            let is_refused =
                object.condition("PodScheduled").is_some_and(|it| it["status"] == "False");
            let is_held = is_refused || !object.list("spec.schedulingGates").is_empty();
            object.text("status.phase") == "Pending" && !is_held || object.is_terminating()
        }
        "Job" => {
            let has_no_pod =
                ["active", "succeeded", "failed"].iter().all(|it| !object["status"].has(it));
            has_no_pod && object.at("spec.suspend") == false && object.at("spec.parallelism") != 0
        }
        "Workload" => {
            let is_new = work::is_waiting(object) && object.list("status.conditions").is_empty();
            let lacks_checks = work::holds_quota(object)
                && !work::is_admitted(object)
                && object.list("status.admissionChecks").is_empty();
            is_new || lacks_checks || object.is_terminating()
        }
        _ => false,
    }
}

fn has_restarted(pod: &Value) -> bool {
    pod.list("status.containerStatuses").iter().any(|it| it["restartCount"] != 0)
}

fn subject(event: &Event) -> Option<ObjectId> {
    match event {
        Event::Put(object) => Some(object.id()),
        Event::Failure(Failure { object, .. }) | Event::Gauges(Gauges { object, .. }) => {
            Some(object.clone())
        }
        Event::Delete(id) | Event::Intent(Intent::Deletes(id) | Intent::Replaces(id)) => {
            Some(id.clone())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::json;

    use super::*;

    fn object(kind: &str, namespace: &str, name: &str) -> Arc<Value> {
        json!({"kind": kind, "metadata": {"namespace": namespace, "name": name, "uid": name}})
            .into()
    }

    #[test]
    fn a_pod_is_under_way_until_it_runs_unless_something_holds_it() {
        let pod = |spec, phase| json!({"kind": "Pod", "spec": spec, "status": {"phase": phase}});
        assert!(is_under_way(&pod(json!({}), "Pending")));
        assert!(!is_under_way(&pod(json!({}), "Running")));
        assert!(!is_under_way(&pod(json!({"schedulingGates": [{"name": "a"}]}), "Pending")));
    }

    #[test]
    fn a_job_that_may_start_is_under_way_until_it_has_a_pod() {
        let job = |suspend, status| json!({"kind": "Job", "spec": {"suspend": suspend}, "status": status});
        assert!(is_under_way(&job(false, json!({"ready": 0}))));
        assert!(!is_under_way(&job(false, json!({"active": 1}))));
        assert!(!is_under_way(&job(true, json!({}))));
    }

    #[test]
    fn a_history_has_what_belongs_to_all_and_nothing_of_another() {
        let mut demux = Demux::default();
        let take = |demux: &mut Demux, event| demux.take(Record { seq: 9, ms: 1, rev: 1, event });
        take(&mut demux, Event::Put(object("Node", "", "node-1")));
        [1, 12].into_iter().for_each(|it| demux.begin(it, Judge::new(Default::default()), true));
        let objects = vec![object("ClusterQueue", "", "h1-a"), object("LocalQueue", "h12", "h1-b")];
        objects.iter().for_each(|it| take(&mut demux, Event::Put(it.clone())));
        take(&mut demux, Event::Checkpoint(Checkpoint { objects, ..Checkpoint::default() }));
        let names = |number| {
            let name = |it: &Record| match &it.event {
                Event::Checkpoint(all) => {
                    format!("{} {}", it.seq, all.objects.iter().map(|it| it.name()).join("+"))
                }
                other => format!("{} {}", it.seq, subject(other).unwrap().name),
            };
            Vec::from_iter(demux.parts[&number].records.iter().map(name))
        };
        assert_eq!(names(1), ["0 node-1", "1 h1-a", "2 h1-a"]);
        assert_eq!(names(12), ["0 node-1", "1 h1-b", "2 h1-b"]);
    }

    #[test]
    fn what_the_manager_says_goes_to_its_objects_history_and_does_not_put_off_its_rest() {
        let mut demux = Demux::default();
        [1, 2].into_iter().for_each(|it| demux.begin(it, Judge::new(Default::default()), true));
        let (object, pod) =
            (ObjectId::new("ClusterQueue", "", "h1-a"), ObjectId::new("Pod", "", "a"));
        for event in [
            json!({"failure": {"object": object, "controller": "a", "error": "no", "times": 1}}),
            json!({"gauges": {"object": object, "pod": pod, "series": []}}),
            json!({"scrape": {"pod": pod, "took_ms": 1}}),
        ] {
            demux.take(Record {
                seq: 9,
                ms: 1,
                rev: 1,
                event: serde_json::from_value(event).unwrap(),
            });
        }
        demux.begin(3, Judge::new(Default::default()), true);
        let parts = demux.parts.values().map(|it| (it.records.len(), it.quiet_ms));
        assert_eq!(Vec::from_iter(parts), [(3, 0), (1, 0), (0, 0)]);
    }
}
