//! What a page draws of a history: its steps, the states of its work, and quota over time.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    installation::{image_of, is_manager},
    object::{Object, ObjectId, UPGRADE},
    quantity::Quantity,
    release::alias_of,
    work,
};
use serde_json::Value;

use crate::{
    ledger::Pool,
    moment::{Moment, Write},
};

/// More would make a page that no browser shows.
const MOST_LANES: usize = 5000;
const MOST_POINTS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// Each with the milliseconds at which it began.
    pub steps: Vec<(u64, String)>,
    /// The steps of `queueproof upgrade`, each until the next. None stands for no step.
    pub upgrade_steps: Vec<(u64, Option<String>)>,
    /// The manager's pod that leads, with its image, each until the next.
    pub leaders: Vec<(u64, Option<String>)>,
    /// From when to when no manager was ready, after one had been. Its webhooks then refuse jobs and pods.
    pub outages: Vec<(u64, Option<u64>)>,
    pub lanes: Vec<Lane>,
    /// Whether there were more Workloads, pods or changes of quota than it holds.
    pub is_cut: bool,
    pub quotas: Vec<Series>,
}

/// One life of a Workload, or of a job's pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Lane {
    pub object: String,
    /// Its job, by which lanes are grouped, or else itself.
    pub job: String,
    /// The last in which a Workload held quota.
    pub queue: String,
    pub states: Vec<(u64, State)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Waiting,
    HoldsQuota,
    Running,
    Terminating,
    Over,
}

/// One resource of one flavor in a ClusterQueue.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub queue: String,
    pub flavor: String,
    pub resource: String,
    /// Milliseconds, what is reserved, and the most that the queue could have if it were alone.
    pub points: Vec<(u64, f64, f64)>,
}

#[derive(Default)]
pub(crate) struct TimelineBuilder {
    pub(crate) timeline: Timeline,
    /// By UID.
    lanes: BTreeMap<String, usize>,
    used: BTreeMap<(String, Pool), (usize, Quantity)>,
    ready_managers: BTreeSet<ObjectId>,
}

fn state_of(object: &Value) -> State {
    match object.kind() {
        "Workload" if work::holds_quota(object) => State::HoldsQuota,
        "Workload" if work::is_waiting(object) => State::Waiting,
        "Pod" if work::pod_is_running(object) => State::Running,
        "Pod" if work::pod_goes_on(object) => State::Waiting,
        "Pod" if !work::pod_has_ended(object) => State::Terminating,
        _ => State::Over,
    }
}

impl Timeline {
    /// `end_ms` is the end of the history.
    pub(crate) fn outages_in_words(&self, end_ms: u64) -> Option<String> {
        let lengths = self.outages.iter().map(|(from, to)| to.unwrap_or(end_ms) - from);
        let seconds = lengths.sum::<u64>() as f64 / 1000.0;
        (!self.outages.is_empty()).then(|| {
            format!("No manager was ready for {seconds:.1} s. Webhooks that it has left in place refuse new jobs and pods meanwhile.")
        })
    }
}

impl TimelineBuilder {
    /// Returns whether this is the lock of an upgrade, which no check may take for a manager's lease.
    pub(crate) fn follow_upgrade(&mut self, id: &ObjectId, lease: Option<&Value>, ms: u64) -> bool {
        let is_lock = id.kind == "Lease" && id.name == UPGRADE;
        let (step, steps) =
            (lease.and_then(|it| it["step"].as_str()), &mut self.timeline.upgrade_steps);
        if is_lock && steps.last().and_then(|it| it.1.as_deref()) != step {
            steps.push((ms, step.map(Into::into)));
        }
        is_lock
    }

    pub(crate) fn on_leader(&mut self, pod: Option<&Value>, ms: u64) {
        let named = pod.map(|it| format!("{} ({})", it.name(), alias_of(image_of(it))));
        self.timeline.leaders.push((ms, named));
    }

    /// A Service sends nothing to a pod that is terminating, ready or not.
    fn follow_manager(&mut self, ms: u64, write: Write) {
        let (ready, outages) = (&mut self.ready_managers, &mut self.timeline.outages);
        if write.new.is_some_and(|it| it.is("Ready") && !it.is_terminating()) {
            ready.insert(write.id.clone());
            if let Some((_, end)) = outages.last_mut() {
                end.get_or_insert(ms);
            }
        } else if ready.remove(write.id) && ready.is_empty() {
            outages.push((ms, None));
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write) {
        match write.id.kind.as_str() {
            "Workload" => {
                self.follow(now, write);
                self.account(now, write);
            }
            "Pod" if write.new.or(write.old).is_some_and(is_manager) => {
                self.follow_manager(now.ms, write)
            }
            "Pod" => self.follow(now, write),
            "ClusterQueue" | "Cohort"
                if write.old.map(|it| &it["spec"]) != write.new.map(|it| &it["spec"]) =>
            {
                let ledger = now.cluster.ledger();
                let trees = now.cluster.trees_of(write.old.into_iter().chain(write.new));
                let queues = trees
                    .into_iter()
                    .filter(|_| !self.used.is_empty())
                    .flat_map(|it| ledger.queues_under(it));
                let of_queue = |queue: &str| {
                    let later =
                        self.used.range((queue.to_owned(), Pool::default())..).map(|it| it.0);
                    Vec::from_iter(later.take_while(|it| it.0 == queue).cloned())
                };
                for key in Vec::from_iter(queues.flat_map(of_queue)) {
                    self.plot(now, key, Quantity::ZERO);
                }
            }
            _ => {}
        }
    }

    fn follow(&mut self, now: Moment, write: Write) {
        let Some(object) = write.new.or(write.old) else { return };
        let (job, lanes) = (now.cluster.job_ref(object), &mut self.timeline.lanes);
        if object.kind() == "Pod" && job.is_none() {
            return;
        }
        if !self.lanes.contains_key(object.uid()) {
            if lanes.len() == MOST_LANES {
                self.timeline.is_cut = true;
                return;
            }
            self.lanes.insert(object.uid().into(), lanes.len());
            let job = job.map_or(write.id, |it| &it.id).to_string();
            lanes.push(Lane {
                object: write.id.to_string(),
                job,
                queue: String::new(),
                states: Vec::new(),
            });
        }
        let (lane, state) =
            (&mut lanes[self.lanes[object.uid()]], write.new.map_or(State::Over, state_of));
        if lane.states.last().is_none_or(|it| it.1 != state) {
            lane.states.push((now.ms, state));
            if state == State::HoldsQuota {
                lane.queue = work::cluster_queue(object).into();
            }
        }
    }

    fn account(&mut self, now: Moment, write: Write) {
        let mut change = BTreeMap::<_, Quantity>::new();
        for (workload, predicate) in [(write.old, -1), (write.new, 1)] {
            for (pool, amount) in workload.map(work::charge).unwrap_or_default() {
                let queue = workload.map_or("", work::cluster_queue).to_owned();
                *change.entry((queue, pool)).or_default() += amount.scaled(predicate, 1);
            }
        }
        for (key, amount) in change.into_iter().filter(|it| it.1 != Quantity::ZERO) {
            self.plot(now, key, amount);
        }
    }

    fn plot(&mut self, now: Moment, key: (String, Pool), change: Quantity) {
        let limits = now.cluster.ledger().emptied();
        let (limit, quotas) =
            (limits.headroom(&key.0, &key.1).roughly(), &mut self.timeline.quotas);
        let (index, used) =
            self.used.entry(key).or_insert_with_key(|(queue, (flavor, resource))| {
                let (queue, flavor, resource) = (queue.clone(), flavor.clone(), resource.clone());
                quotas.push(Series { queue, flavor, resource, points: Vec::new() });
                (quotas.len() - 1, Quantity::ZERO)
            });
        *used += change;
        let points = &mut quotas[*index].points;
        if points.len() == MOST_POINTS {
            self.timeline.is_cut = true;
        } else if points.last().is_none_or(|it| (it.1, it.2) != (used.roughly(), limit)) {
            points.push((now.ms, used.roughly(), limit));
        }
    }
}
