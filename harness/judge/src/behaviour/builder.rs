//! Follows the changes of a history, and notes what users would notice of them.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use itertools::Itertools;
use queueproof_model::{
    convert::Meaning,
    history::Event,
    jobs::BATCH_JOB,
    manifest::Manifest,
    object::{GROUP, Object as _, ObjectId, PRIORITY_LABEL, QUEUE_LABEL},
    quantity::Quantity,
};

use super::record::{AT_REST, Aspect, Behaviour, Entry, Fact, Reservation, SortKey, Step};
use crate::{
    scheduler::order::timestamps,
    state::{
        change::{Change, Write},
        context::Context,
    },
    view::{
        Charge, Condition, ConditionType::*, Job, Meta, Name, Object, Pod, Workload, by_resource,
    },
};

const MANAGER: &str = "the manager";
const STEP: &str = "the step";
/// Scenarios wait a little longer than this after the last write before they take a step.
const QUIET_MS: u64 = 250;
/// How often a loop of preemptions turns depends on the machine.
const MOST_EVICTIONS: i64 = 3;

/// The quota of one Workload.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Holding {
    queue: Name,
    charge: Charge,
    priority: i64,
    is_admitted: bool,
}

/// The sums over the Workloads and pods of one job.
#[derive(Default)]
struct Totals {
    holdings: BTreeMap<Holding, i64>,
    running_pods: i64,
    /// Kubernetes replaces a Job's failed pod after a backoff, so how many run then depends on the time.
    has_failed_pods: bool,
    evictions: BTreeMap<String, i64>,
    endings: BTreeMap<String, i64>,
    edits: i64,
}

#[derive(Default)]
pub(crate) struct BehaviourBuilder {
    behaviour: Behaviour,
    /// The names of the releases, the longest first.
    releases: Vec<String>,
    prefix: Option<String>,
    /// The name under which each job is compared, by its UID.
    names: HashMap<Name, String>,
    /// How many jobs have had their names generated from each prefix.
    generated: HashMap<String, usize>,
    totals: HashMap<String, Totals>,
    /// By UID, the job for which each Workload and each running pod is counted.
    holders: HashMap<Name, (String, Holding)>,
    running: HashMap<Name, String>,
    waiting_from_ms: HashMap<Name, u64>,
    rounds: HashMap<Option<usize>, u64>,
    changed_ms: u64,
}

impl BehaviourBuilder {
    pub(crate) fn new(manifest: &Manifest) -> Self {
        let names = manifest.subjects.iter().flat_map(|it| {
            [it.short_name(), it.release.title(), it.wanted.clone(), it.release.name.clone()]
        });
        let start = Step { name: "the start".into(), from_ms: 0, until_ms: 0, ends_at_rest: false };
        let behaviour = Behaviour {
            steps: vec![start],
            lasting_ms: manifest.bounds.stale_ms.max(QUIET_MS),
            script: manifest.script.clone(),
            ..Behaviour::default()
        };
        let releases = names.sorted_by_key(String::len).rev().collect();
        Self { behaviour, releases, prefix: manifest.prefix.clone(), ..Self::default() }
    }

    pub(crate) fn on_event(&mut self, ms: u64, event: &Event, owes_nothing: bool) {
        match event {
            Event::Step(name) if name == AT_REST => {}
            Event::Step(name) => {
                self.end_step(ms, owes_nothing);
                let name = self
                    .releases
                    .iter()
                    .fold(name.clone(), |it, release| it.replace(release, "the release"));
                let step = Step { name, from_ms: ms, until_ms: ms, ends_at_rest: false };
                self.behaviour.steps.push(step);
            }
            Event::Refused(_) => {
                let step = format!("{STEP} {}", self.behaviour.steps());
                self.note(ms, &step, Aspect::Refusal, Fact::new("is refused", -1));
            }
            Event::Crash { .. } => {
                self.note(ms, MANAGER, Aspect::Crash, Fact::new("crashes", -1));
                self.behaviour.stopped.get_or_insert("the manager has crashed".into());
            }
            Event::Aborted(why) => drop(self.behaviour.stopped.get_or_insert(why.clone())),
            Event::End => self.end_step(ms, owes_nothing),
            _ => {}
        }
    }

    fn end_step(&mut self, ms: u64, owes_nothing: bool) {
        if let Some(step) = self.behaviour.steps.last_mut() {
            step.until_ms = ms;
            step.ends_at_rest = owes_nothing && ms >= self.changed_ms + QUIET_MS;
        }
    }

    /// `damage` says why the history could not be read to its end.
    pub(crate) fn finish(mut self, ms: u64, damage: Option<String>) -> Behaviour {
        if damage.is_some() {
            self.end_step(ms, false);
            self.behaviour.stopped = damage;
        }
        self.behaviour
    }

    pub(crate) fn follow(&mut self, now: Context, change: Change) {
        match change {
            Change::Found(object) => {
                let write = Write { id: &object.id, old: None, new: Some(object) };
                let changes = write.changes(now.cluster).into_iter();
                changes.for_each(|it| self.follow(now, it));
            }
            Change::Written(write) if write.id.group == GROUP && !write.is_to("Workload") => {
                self.follow_queue_object(now.ms, write);
            }
            Change::JobWritten(write) => self.follow_job(now, write),
            Change::PodWritten(write) => self.follow_pod(now, write),
            Change::WorkloadWritten(write) => self.follow_workload(now, write),
            Change::Reserved(workload, _) => self.note_reservation(now, workload),
            _ => {}
        }
    }

    fn note(&mut self, ms: u64, name: &str, aspect: Aspect, fact: Fact) {
        let step = self.behaviour.steps();
        let trace = self.behaviour.items.entry(name.into()).or_default().traces.entry(aspect);
        let trace = trace.or_default();
        if trace.last().map_or_else(|| aspect.at_first() != fact, |last| last.fact != fact) {
            trace.push(Entry { step, ms, fact });
            self.changed_ms = ms;
        }
    }

    /// A name as the history's steps have it, where it shared its cluster with other histories.
    fn plain<'a>(&self, name: &'a str) -> &'a str {
        let own = self.prefix.as_ref().and_then(|it| name.strip_prefix(it)?.strip_prefix('-'));
        own.unwrap_or(name)
    }

    fn plain_id(&self, id: &ObjectId) -> String {
        match &self.prefix {
            Some(_) if id.namespace.is_empty() => format!("{}/{}", id.kind, self.plain(&id.name)),
            Some(own) if id.namespace == *own => format!("{}/{}", id.kind, id.name),
            _ => id.to_string(),
        }
    }

    /// The name of the topmost job to which an object belongs. The names of what that job makes
    /// are generated, and a job whose own name is generated is known by its place among its like.
    fn job_name(&mut self, now: Context, object: &Meta) -> Option<String> {
        let top = now.cluster.parent_ref(object).or(now.cluster.job_ref(object))?;
        if let Some(name) = self.names.get(&top.uid) {
            return Some(name.clone());
        }
        let job = now.cluster.job(top).map(|it| it.json()).unwrap_or_default();
        let name = match job.text("metadata.generateName") {
            "" => self.plain_id(&top.id),
            stem => {
                let stem =
                    self.plain_id(&ObjectId { name: stem.into(), ..ObjectId::clone(&top.id) });
                let count = self.generated.entry(stem.clone()).or_default();
                *count += 1;
                format!("{stem}#{count}")
            }
        };
        self.names.insert(top.uid.clone(), name.clone());
        Some(name)
    }

    fn workload_name(&mut self, now: Context, workload: &Workload) -> String {
        self.job_name(now, workload).unwrap_or_else(|| self.plain_id(&workload.id))
    }

    fn follow_queue_object(&mut self, ms: u64, write: Write<Object>) {
        let (Some(new), name) = (write.new, self.plain_id(write.id)) else { return };
        self.note(ms, &name, Aspect::Creation, Fact::new("is created", 1));
        let meaning = |it: &Object| Meaning::of(&it.json()).fields["spec"].clone();
        let is_edit =
            |old: &&Object| old.generation() != new.generation() && meaning(old) != meaning(new);
        if write.old.filter(is_edit).is_some() {
            let edits = &mut self.totals.entry(name.clone()).or_default().edits;
            *edits += 1;
            let fact = Fact::new(format!("is edited {}", times(*edits)), 0);
            self.note(ms, &name, Aspect::Spec, fact);
        }
    }

    fn follow_job(&mut self, now: Context, write: Write<Job>) {
        let Some(job) = write.last().filter(|it| now.cluster.parent_ref(it).is_none()) else {
            return;
        };
        let Some(name) = self.job_name(now, job) else { return };
        let stage = match write.new {
            Some(job) if !job.is_terminating() && !job.has_ended() => Aspect::Stage.at_first(),
            Some(job) if !job.is_terminating() => Fact::new("has ended", 0),
            _ => Fact::new("is deleted", 0),
        };
        let label = |key| self.plain(job.label(key).unwrap_or("none"));
        let (pods, queue, class) =
            (job.status.pod_count, label(QUEUE_LABEL), label(PRIORITY_LABEL));
        let asks = format!("asks for {pods} pods, in the queue {queue}, with the class {class}");
        self.note(now.ms, &name, Aspect::Creation, Fact::new("is created", 1));
        self.note(now.ms, &name, Aspect::Stage, stage);
        self.note(now.ms, &name, Aspect::Spec, Fact::new(asks, 0));
        if *job.row() == BATCH_JOB && job.json().at("status.failed").as_u64() > Some(0) {
            self.totals.entry(name.clone()).or_default().has_failed_pods = true;
            self.note(now.ms, &name, Aspect::Pods, Fact::new("has a pod that has failed", 0));
        }
        self.behaviour.jobs.insert(name);
    }

    fn follow_pod(&mut self, now: Context, write: Write<Pod>) {
        let Some(pod) = write.last() else { return };
        let runs_for = write.new.filter(|it| it.is_running()).and_then(|it| self.job_name(now, it));
        if self.running.get(&pod.uid) == runs_for.as_ref() {
            return;
        }
        let ran_for = self.running.remove(&pod.uid);
        self.running.extend(runs_for.clone().map(|it| (pod.uid.clone(), it)));
        for (name, change) in ran_for.map(|it| (it, -1)).into_iter().chain(runs_for.zip(Some(1))) {
            let totals = self.totals.entry(name.clone()).or_default();
            totals.running_pods += change;
            let fact = match totals.running_pods {
                _ if totals.has_failed_pods => continue,
                0 => Aspect::Pods.at_first(),
                1 => Fact::new("runs 1 pod", 1),
                count => Fact::new(format!("runs {count} pods"), count),
            };
            self.note(now.ms, &name, Aspect::Pods, fact);
        }
    }

    fn follow_workload(&mut self, now: Context, write: Write<Workload>) {
        let Some(workload) = write.last() else { return };
        let name = self.workload_name(now, workload);
        self.behaviour.jobs.insert(name.clone());
        self.note_place(now, &name, write);
        // Whether a Workload is finished or evicted before it follows its deleted job is a race.
        let job = now.cluster.job_ref(workload).map(|it| now.cluster.job(it));
        if !workload.is_terminating()
            && job.is_none_or(|it| it.is_some_and(|it| !it.is_terminating()))
        {
            self.note_stops(now.ms, &name, write);
        }
        let holding = write.holder().map(|it| Holding {
            queue: it.cluster_queue().clone(),
            charge: it.charge().clone(),
            priority: it.priority(),
            is_admitted: it.is_admitted(),
        });
        let new = holding.map(|it| (name, it));
        if self.holders.get(&workload.uid) == new.as_ref() {
            return;
        }
        let old = self.holders.remove(&workload.uid);
        self.holders.extend(new.clone().map(|it| (workload.uid.clone(), it)));
        let changes = Vec::from_iter(old.zip(Some(-1)).into_iter().chain(new.zip(Some(1))));
        for ((name, holding), change) in &changes {
            let holdings = &mut self.totals.entry(name.clone()).or_default().holdings;
            *holdings.entry(holding.clone()).or_default() += change;
            holdings.retain(|_, count| *count > 0);
        }
        changes.iter().for_each(|((name, _), _)| self.note_holdings(now.ms, name));
    }

    /// Notes what decides a Workload's turn, for the comparison of orders and for ties.
    fn note_place(&mut self, now: Context, name: &str, write: Write<Workload>) {
        let Some(workload) = write.last() else { return };
        let queue = now.cluster.cluster_queue_of(workload).or(now.cluster.queue_named_by(workload));
        let tree = queue.and_then(|it| now.cluster.ledger().root_of(it.name()));
        if write.old.is_some_and(|old| {
            old.holds_quota() && write.new.is_none_or(|it| it.charge() != old.charge())
        }) {
            *self.rounds.entry(tree).or_default() += 1;
        }
        if write.became(Workload::is_waiting).is_some() {
            self.waiting_from_ms.insert(workload.uid.clone(), now.ms);
        }
        let item = self.behaviour.items.entry(name.into()).or_default();
        item.tree = tree.or(item.tree);
        let (first, last) = timestamps(now, workload);
        let seconds = match workload.condition(QuotaReserved).map(Condition::since) {
            Some(reserved) if workload.holds_quota() => [reserved; 2],
            _ => [first, last],
        };
        let sorted_in = match queue {
            Some(queue) if queue.spec.admission_scope.admission_mode.starts_with("UsageBased") => {
                format!("{}/{}", workload.namespace(), workload.spec.queue_name)
            }
            Some(queue) if now.config().shares_fairly() => queue.name().into(),
            _ => String::new(),
        };
        item.sort_keys.extend(seconds.map(|second| SortKey {
            is_of_victims: workload.holds_quota(),
            queue: sorted_in.clone(),
            priority: workload.priority(),
            second: second.into(),
        }));
    }

    fn note_reservation(&mut self, now: Context, workload: &Workload) {
        let (name, step) = (self.workload_name(now, workload), self.behaviour.steps());
        let waited_from_ms = self.waiting_from_ms.remove(&workload.uid).unwrap_or(now.ms);
        let item = self.behaviour.items.entry(name).or_default();
        let round = self.rounds.get(&item.tree).copied().unwrap_or_default();
        item.reservations.push(Reservation { step, ms: now.ms, waited_from_ms, round });
    }

    fn note_stops(&mut self, ms: u64, name: &str, write: Write<Workload>) {
        let had_quota = write.old.is_some_and(|it| it.status.admission.is_some());
        let evicted = write.became(|it| it.is(Evicted)).filter(|_| had_quota);
        if let Some(reason) = evicted.and_then(|it| it.reason(Evicted)) {
            // Before 0.14 the cause of a deactivation is a part of its reason.
            let reason = reason.split("DueTo").next().unwrap_or(reason);
            let evictions = &mut self.totals.entry(name.into()).or_default().evictions;
            let count = evictions.entry(reason.into()).or_default();
            *count = MOST_EVICTIONS.min(*count + 1);
            let each = evictions.iter().map(|(reason, count)| match *count {
                MOST_EVICTIONS => format!("as {reason} {MOST_EVICTIONS} times or more"),
                count => format!("as {reason} {}", times(count)),
            });
            let words = format!("is evicted {}", each.format(" and "));
            let fact = Fact::new(words, -evictions.values().sum::<i64>());
            self.note(ms, name, Aspect::Eviction, fact);
        }
        let finished = write.became(|it| it.is(Finished)).and_then(|it| it.reason(Finished));
        // With these two, the job goes on under another Workload.
        if let Some(reason) =
            finished.filter(|it| !["WorkloadSliceReplaced", "OutOfSync"].contains(it))
        {
            let endings = &mut self.totals.entry(name.into()).or_default().endings;
            endings.insert(reason.into(), -i64::from(reason != "Succeeded"));
            let words = format!("is finished as {}", endings.keys().format(" and "));
            let fact = Fact::new(words, endings.values().sum());
            self.note(ms, name, Aspect::Ending, fact);
        }
    }

    fn note_holdings(&mut self, ms: u64, name: &str) {
        let holdings = &self.totals[name].holdings;
        let (mut charge, mut count, mut admitted) = (Charge::new(), 0, 0);
        for (holding, times) in holdings {
            (count, admitted) = (count + times, admitted + times * i64::from(holding.is_admitted));
            for (pool, amount) in holding.charge.iter().filter(|it| *it.1 != Quantity::ZERO) {
                *charge.entry(pool.clone()).or_default() += amount.scaled(*times, 1);
            }
        }
        let list = |all: Vec<String>| match all.is_empty() {
            true => "nothing".into(),
            false => all.iter().sorted().dedup().join(" and "),
        };
        let queues = holdings.keys().map(|it| self.plain(&it.queue).into()).collect();
        let flavors = charge.keys().map(|(flavor, _)| self.plain(flavor).into()).collect();
        let amounts = by_resource(&charge).iter().map(|(of, it)| format!("{it} {of}")).collect();
        let priorities = holdings.keys().map(|it| it.priority.to_string()).collect();
        let quota = match (count, admitted) {
            (1, 1) => "is admitted".into(),
            (1, _) => "holds quota and is not admitted".into(),
            _ => format!("holds quota with {count} Workloads, of which {admitted} are admitted"),
        };
        let facts = [
            (Aspect::Quota, Fact::new(quota, count + admitted)),
            (Aspect::Queue, Fact::new(format!("holds quota in {}", list(queues)), 0)),
            (Aspect::Flavor, Fact::new(format!("holds quota of {}", list(flavors)), 0)),
            (Aspect::Charge, Fact::new(format!("is charged {}", list(amounts)), 0)),
            (Aspect::Priority, Fact::new(format!("has the priority {}", list(priorities)), 0)),
        ];
        for (aspect, fact) in facts {
            self.note(ms, name, aspect, if count == 0 { aspect.at_first() } else { fact });
        }
    }
}

fn times(count: i64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}
