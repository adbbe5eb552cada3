//! Should a Workload have got its quota, and its admission?

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;

use super::{Moment, Tally, Write, topology};
use crate::{
    Check,
    ledger::{Ledger, Room},
    limits,
    object::{Object, ObjectId},
    placement::{admission_checks, is_stopped, suits, takes_namespace, unmodelled},
    quantity::Quantity,
    work::{self, Charge},
    world::World,
};

/// The kinds that decide a reservation.
const RULES: [&str; 6] =
    ["ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor", "Namespace", "Node"];

/// A change that a controller may not have seen yet, with what it replaced.
struct Recent {
    ms: u64,
    id: ObjectId,
    old: Option<Arc<Value>>,
}

pub(crate) struct Reservations {
    stale_ms: u64,
    recent: VecDeque<Recent>,
    /// The ClusterQueues and Cohorts of the last checkpoint.
    promised: Vec<Arc<Value>>,
}

impl Reservations {
    pub(crate) fn new(stale_ms: u64) -> Self {
        Self { stale_ms, recent: VecDeque::new(), promised: Vec::new() }
    }

    /// Whether a controller may still act on the queues as they were.
    pub(crate) fn may_be_stale(&self, ms: u64) -> bool {
        self.recent.back().is_some_and(|change| ms.saturating_sub(change.ms) <= self.stale_ms)
    }

    pub(crate) fn on_checkpoint(&mut self, now: Moment, tally: &mut Tally) {
        self.promised =
            now.world.shared("ClusterQueue").chain(now.world.shared("Cohort")).cloned().collect();
        for _ in now.intents.must_wait.iter().filter_map(|job| now.world.get(job)) {
            tally.exercise(Check::HeldBack);
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        while self.recent.pop_front_if(|it| now.ms.saturating_sub(it.ms) > self.stale_ms).is_some()
        {
        }
        if RULES.contains(&write.id.kind.as_str()) && write.old.map(rule) != write.new.map(rule) {
            let old = write.old.cloned().map(Arc::new);
            self.recent.push_back(Recent { ms: now.ms, id: write.id.clone(), old });
        }
        self.not_deactivated(now, write, tally);
        if let Some(waiting) =
            write.new.filter(|it| it.kind() == "Workload" && work::is_waiting(it))
        {
            note_if_unmodelled(now, waiting, tally);
        }
        let Some(workload) =
            write.new.filter(|it| it.kind() == "Workload" && work::holds_quota(it))
        else {
            return;
        };
        let held = write.old.filter(|old| {
            work::holds_quota(old) && work::cluster_queue(old) == work::cluster_queue(workload)
        });
        self.within_quota(now, workload, &held.map(work::charge).unwrap_or_default(), tally);
        if held.is_none_or(|old| old.at("status.admission") != workload.at("status.admission"))
            && topology::is_placed(workload)
            && !now.is_early
        {
            tally.exercise(Check::RightNodes);
            if let Some(problem) =
                self.in_every_view(now, |view| topology::overfull(view, workload))
            {
                tally.violation(Check::RightNodes, write.id, problem);
            }
        }
        if held.is_none() {
            if !note_if_unmodelled(now, workload, tally) {
                tally.exercise(Check::AdmittedInTime);
            }
            if let Some(problem) = undercharged(now, workload) {
                tally.violation(Check::ChargeCoversPods, write.id, problem);
            }
            self.right_queue(now, workload, tally);
            if now
                .world
                .job_ref(workload)
                .is_some_and(|job| now.intents.must_wait.contains(&job.id))
            {
                let message = format!(
                    "must wait, and got quota in ClusterQueue/{}",
                    work::cluster_queue(workload)
                );
                tally.violation(Check::HeldBack, write.id, message);
            }
        }
        if work::is_admitted(workload) && !write.old.is_some_and(work::is_admitted) {
            self.checks_before_admission(now, workload, tally);
        }
    }

    fn not_deactivated(&self, now: Moment, write: Write, tally: &mut Tally) {
        let is_placed = |it: &Value| it.is("QuotaReserved");
        let placed =
            write.new.filter(|it| is_placed(it) && write.old.is_some_and(|old| !is_placed(old)));
        let since = placed.and_then(|it| now.world.past(it)?.inactive_ms);
        if since.is_some_and(|ms| now.ms.saturating_sub(ms) > self.stale_ms) {
            tally.violation(
                Check::RightQueue,
                write.id,
                "got quota, though it is deactivated".into(),
            );
        }
    }

    /// The problem with the queues as they are, unless they had none at some recent moment.
    fn in_every_view<T>(&self, now: Moment, problem: impl Fn(&World) -> Option<T>) -> Option<T> {
        let current = problem(now.world).filter(|_| !now.is_early)?;
        let mut view = now.world.clone();
        for change in self.recent.iter().rev() {
            view.set(&change.id, change.old.clone(), change.ms);
            problem(&view)?;
        }
        Some(current)
    }

    fn within_quota(&self, now: Moment, workload: &Value, held: &Charge, tally: &mut Tally) {
        let mut grown = work::charge(workload);
        grown.retain(|pool, amount| *amount > held.get(pool).copied().unwrap_or_default());
        if grown.is_empty() || now.is_early {
            return;
        }
        tally.exercise(Check::WithinQuota);
        let as_they_are = self.in_every_view(now, |view| over_quota(view, workload, &grown));
        if let Some(why) = as_they_are.or_else(|| self.over_promised_quota(now, workload, &grown)) {
            tally.violation(Check::WithinQuota, workload.id(), format!("got quota, though {why}"));
        }
    }

    /// A limit that is lost for a while, and is back by the next checkpoint, shows only here.
    fn over_promised_quota(&self, now: Moment, workload: &Value, grown: &Charge) -> Option<String> {
        let has_changed =
            |old: &&Arc<Value>| now.world.get(&old.id()).is_none_or(|it| it["spec"] != old["spec"]);
        let changed: Vec<_> = self.promised.iter().filter(has_changed).collect();
        // With no scenario, an edit may be meant. The next checkpoint judges it.
        if changed.is_empty() || now.intents.are_unscripted {
            return None;
        }
        let why = self.in_every_view(now, |view| {
            let mut view = view.clone();
            for &queue in &changed {
                view.set(&queue.id(), Some(queue.clone()), now.ms);
            }
            over_quota(&view, workload, grown)
        })?;
        Some(format!("with the queues of the last checkpoint {why}"))
    }

    fn right_queue(&self, now: Moment, workload: &Value, tally: &mut Tally) {
        if now.is_early {
            return;
        }
        tally.exercise(Check::RightQueue);
        if let Some(why) = self.in_every_view(now, |view| misplaced(view, workload)) {
            let message = format!(
                "got quota in ClusterQueue/{}, though {why}",
                work::cluster_queue(workload)
            );
            tally.violation(Check::RightQueue, workload.id(), message);
        }
    }

    fn checks_before_admission(&self, now: Moment, workload: &Value, tally: &mut Tally) {
        if !now.is_early && required_checks(now.world, workload).next().is_some() {
            tally.exercise(Check::ChecksBeforeAdmission);
        }
        let Some(check) = unready_check(now.world, workload) else { return };
        // A view from before the queue was made has no checks, and is no excuse.
        let is_wrong = |view: &World| {
            (queue_of(view, workload).is_none() || unready_check(view, workload).is_some())
                .then_some(())
        };
        if self.in_every_view(now, is_wrong).is_some() {
            let message = format!("was admitted before its admission check {check} was ready");
            tally.violation(Check::ChecksBeforeAdmission, workload.id(), message);
        }
    }
}

/// Returns whether `admitted-in-time` can demand nothing for this Workload.
pub(crate) fn note_if_unmodelled(now: Moment, workload: &Value, tally: &mut Tally) -> bool {
    let local = now.world.local_queue_of(workload);
    let queue =
        local.and_then(|it| now.world.find("ClusterQueue", "", it.text("spec.clusterQueue")));
    let why = queue.and_then(|it| Some((unmodelled(now.world, now.ms, workload, it)?, it.name())));
    why.map(|(why, queue)| tally.unmodelled.entry(why).or_default().insert(queue.into())).is_some()
}

/// The part of an object that bears on a reservation.
fn rule(object: &Value) -> [&Value; 2] {
    [&object["spec"], object.at("metadata.labels")]
}

pub(crate) fn queue_of<'a>(view: &'a World, workload: &Value) -> Option<&'a Value> {
    view.find("ClusterQueue", "", work::cluster_queue(workload))
}

fn over_quota(view: &World, workload: &Value, grown: &Charge) -> Option<String> {
    // An elastic job's new slice is admitted before the old one is finished, and takes its quota over.
    let replaced = view
        .unfinished_workloads()
        .filter_map(|it| Some((it.controller()?.text("uid"), work::replaced_slice(it)?)));
    let replaced = BTreeSet::from_iter(replaced);
    let is_replaced = |it: &Value| {
        !replaced.is_empty()
            && it.controller().is_some_and(|job| replaced.contains(&(job.text("uid"), it.name())))
    };
    let others =
        view.unfinished_workloads().filter(|it| it.uid() != workload.uid() && !is_replaced(it));
    let ledger = Ledger::new(view, others);
    grown.iter().find_map(|(pool, amount)| {
        match ledger.room(work::cluster_queue(workload), pool, *amount) {
            Room::No(why) => Some(why),
            Room::Yes | Room::Doubtful => None,
        }
    })
}

/// This holds whatever kind of job the Workload is for.
fn undercharged(now: Moment, workload: &Value) -> Option<String> {
    let (config, queue) = (now.world.manager_config(now.ms), queue_of(now.world, workload)?);
    workload.list("status.admission.podSetAssignments").iter().find_map(|assigned| {
        let set = workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"])?;
        let count = assigned["count"].as_i64()?;
        work::pod_requests(set.at("template.spec")).into_iter().find_map(|(resource, each)| {
            let charged = Quantity::of(&assigned["resourceUsage"][&resource]).unwrap_or_default();
            let (asked, name) = (each.scaled(count, 1), set.text("name"));
            (charged < asked && !work::is_uncounted(config, queue, &resource)).then(|| {
                let cause = limits::cause_of_shortfall(now.world, workload, &resource);
                format!(
                    "is charged {charged} {resource} for pod set {name}, which asks for {asked}{cause}"
                )
            })
        })
    })
}

fn misplaced(view: &World, workload: &Value) -> Option<String> {
    let Some(local) = view.local_queue_of(workload) else {
        return Some("its LocalQueue does not exist".into());
    };
    let Some(queue) = queue_of(view, workload) else { return Some("that does not exist".into()) };
    if local.text("spec.clusterQueue") != queue.name() {
        return Some(format!("{} leads to {}", local.id(), local.text("spec.clusterQueue")));
    }
    if let Some(stopped) = [local, queue].into_iter().find(|it| is_stopped(it)) {
        return Some(format!("{} is stopped", stopped.id()));
    }
    if !takes_namespace(view, queue, workload.namespace()) {
        return Some("that does not select its namespace".into());
    }
    workload.list("status.admission.podSetAssignments").iter().find_map(|assigned| {
        let set = workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"])?;
        let fits = |name| {
            view.find("ResourceFlavor", "", name)
                .is_some_and(|it| suits(it, set.at("template.spec")))
        };
        let unfit = assigned
            .entries("flavors")
            .filter_map(|(_, it)| it.as_str())
            .find(|name| !fits(name))?;
        Some(format!(
            "flavor {unfit} is missing, or its taints or labels rule out pod set {}",
            set.text("name")
        ))
    })
}

/// The admission checks that apply to a Workload with quota, by its queue and flavors.
fn required_checks<'a>(view: &'a World, workload: &'a Value) -> impl Iterator<Item = &'a str> {
    let assigned = workload.list("status.admission.podSetAssignments");
    let uses = |flavor: &Value| {
        assigned.iter().flat_map(|it| it.entries("flavors")).any(|(_, it)| it == flavor)
    };
    queue_of(view, workload)
        .into_iter()
        .flat_map(admission_checks)
        .filter(move |(_, flavors)| flavors.is_empty() || flavors.iter().any(uses))
        .map(|(name, _)| name)
}

pub(crate) fn unready_check(view: &World, workload: &Value) -> Option<String> {
    let states = workload.list("status.admissionChecks");
    let is_ready =
        |name: &str| states.iter().any(|it| it["name"] == name && it["state"] == "Ready");
    required_checks(view, workload).find(|name| !is_ready(name)).map(str::to_owned)
}
