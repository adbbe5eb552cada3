//! What a page draws of a history: its steps, the states of its work, and quota over time.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use queueproof_model::{
    installation::{image_of, is_manager_by},
    quantity::Quantity,
    release::alias_of,
};

use crate::{
    state::{
        change::{Change, Write},
        context::Context,
    },
    view::{ConditionType::Ready, FlavorResource, Id, Name, Object, Pod, Queue, Workload},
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
    /// For a worker of a MultiKueue fleet, from when to when its manager could not reach it.
    pub cuts: Vec<(u64, Option<u64>)>,
    /// For the manager of a fleet, the timelines of its workers by their names. All have one clock.
    pub workers: Vec<(String, Timeline)>,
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
    lanes: HashMap<Name, usize>,
    /// By ClusterQueue and pool: the index of its series, and what is in use.
    used: BTreeMap<(Name, FlavorResource), (usize, Quantity)>,
    ready_managers: BTreeSet<Id>,
    /// Whether the next outage is of the harness's own making, and so is left out.
    pub(crate) expects_outage: bool,
}

fn state_of(object: &Object) -> State {
    match object {
        Object::Workload(it) if it.holds_quota() => State::HoldsQuota,
        Object::Workload(it) if it.is_waiting() => State::Waiting,
        Object::Pod(it) if it.is_running() => State::Running,
        Object::Pod(it) if it.goes_on() => State::Waiting,
        Object::Pod(it) if !it.has_ended() => State::Terminating,
        _ => State::Over,
    }
}

impl Timeline {
    pub(crate) fn add_worker(&mut self, name: &str, mut worker: Self) {
        self.steps.extend(worker.steps.drain(..).map(|(ms, it)| (ms, format!("{it}, on {name}"))));
        self.steps.sort_by_key(|it| it.0);
        // The copy of a Workload has no owner at first.
        let jobs = HashMap::<_, _>::from_iter(self.lanes.iter().map(|it| (&it.object, &it.job)));
        for lane in worker.lanes.iter_mut().filter(|it| it.job == it.object) {
            jobs.get(&lane.object).into_iter().for_each(|it| lane.job.clone_from(it));
        }
        self.is_cut |= worker.is_cut;
        self.workers.push((name.into(), worker));
    }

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
    pub(crate) fn on_upgrade_step(&mut self, step: Option<String>, ms: u64) {
        let steps = &mut self.timeline.upgrade_steps;
        if steps.last().and_then(|(_, last)| last.as_ref()) != step.as_ref() {
            steps.push((ms, step));
        }
    }

    pub(crate) fn on_leader(&mut self, pod: Option<&Pod>, ms: u64) {
        let named = pod.map(|it| format!("{} ({})", it.name(), alias_of(image_of(&it.json()))));
        self.timeline.leaders.push((ms, named));
    }

    /// A Service sends nothing to a pod that is terminating, ready or not.
    fn follow_manager(&mut self, ms: u64, write: Write<Pod>) {
        let (ready, outages) = (&mut self.ready_managers, &mut self.timeline.outages);
        if write.new.is_some_and(|it| it.is(Ready) && !it.is_terminating()) {
            ready.insert(write.id.clone());
            if let Some((_, end)) = outages.last_mut() {
                end.get_or_insert(ms);
            }
        } else if ready.remove(write.id)
            && ready.is_empty()
            && !std::mem::take(&mut self.expects_outage)
        {
            outages.push((ms, None));
        }
    }

    pub(crate) fn follow(&mut self, now: Context, change: Change) {
        let write = match change {
            Change::Found(object) => Write { id: &object.id, old: None, new: Some(object) },
            Change::Written(write) => write,
            _ => return,
        };
        match write.last() {
            Some(Object::Workload(_)) => {
                self.draw(now, write);
                write.of().into_iter().for_each(|it| self.account(now, it));
            }
            Some(Object::Pod(pod)) if is_manager_by(|key| pod.label(key)) => {
                write.of().into_iter().for_each(|it| self.follow_manager(now.ms, it));
            }
            Some(Object::Pod(_)) => self.draw(now, write),
            Some(Object::Queue(_))
                if !write.is_to("LocalQueue") && write.edits_spec() && !self.used.is_empty() =>
            {
                let (ledger, versions) =
                    (now.cluster.ledger(), write.both().filter_map(Object::as_a::<Queue>));
                for queue in now
                    .cluster
                    .trees_of(versions)
                    .into_iter()
                    .flat_map(|it| ledger.queues_under(it))
                {
                    let later = self
                        .used
                        .range((queue.into(), FlavorResource::default())..)
                        .map(|(key, _)| key);
                    for key in Vec::from_iter(later.take_while(|(own, _)| own == queue).cloned()) {
                        self.plot(now, key, Quantity::ZERO);
                    }
                }
            }
            _ => {}
        }
    }

    fn draw(&mut self, now: Context, write: Write<Object>) {
        let Some(object) = write.last() else { return };
        let (job, lanes) = (|| now.cluster.job_ref(object), &mut self.timeline.lanes);
        let index = match self.lanes.get(&object.uid) {
            Some(index) => *index,
            None if write.is_to("Pod") && job().is_none() => return,
            None if lanes.len() == MOST_LANES => return self.timeline.is_cut = true,
            None => {
                let job = job().map_or(write.id, |it| &it.id).to_string();
                self.lanes.insert(object.uid.clone(), lanes.len());
                lanes.push(Lane {
                    object: write.id.to_string(),
                    job,
                    queue: String::new(),
                    states: Vec::new(),
                });
                lanes.len() - 1
            }
        };
        let (lane, state) = (&mut lanes[index], write.new.map_or(State::Over, state_of));
        if lane.states.last().is_none_or(|(_, last)| *last != state) {
            lane.states.push((now.ms, state));
            if let (Object::Workload(workload), State::HoldsQuota) = (object, state) {
                lane.queue = workload.cluster_queue().to_string();
            }
        }
    }

    fn account(&mut self, now: Context, write: Write<Workload>) {
        let mut changes = BTreeMap::<_, Quantity>::new();
        for (workload, factor) in [(write.old, -1), (write.new, 1)] {
            for (queue, (pool, amount)) in workload
                .iter()
                .flat_map(|it| std::iter::repeat(it.cluster_queue()).zip(it.charge()))
            {
                *changes.entry((queue, pool)).or_default() += amount.scaled(factor, 1);
            }
        }
        for ((queue, pool), change) in changes.into_iter().filter(|(_, it)| *it != Quantity::ZERO) {
            self.plot(now, (queue.clone(), pool.clone()), change);
        }
    }

    fn plot(&mut self, now: Context, key: (Name, FlavorResource), change: Quantity) {
        let quotas = &mut self.timeline.quotas;
        let (index, used) =
            self.used.entry(key.clone()).or_insert_with_key(|(queue, (flavor, resource))| {
                let [queue, flavor, resource] = [queue, flavor, resource].map(Name::to_string);
                quotas.push(Series { queue, flavor, resource, points: Vec::new() });
                (quotas.len() - 1, Quantity::ZERO)
            });
        *used += change;
        let points = &mut quotas[*index].points;
        if points.len() == MOST_POINTS {
            return self.timeline.is_cut = true;
        }
        let (used, limit) =
            (used.roughly(), now.cluster.ledger().emptied().headroom(&key.0, &key.1).roughly());
        if points.last().is_none_or(|it| (it.1, it.2) != (used, limit)) {
            points.push((now.ms, used, limit));
        }
    }
}
