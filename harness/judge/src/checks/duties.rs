//! What the controllers owe at one moment. A duty that stays open past the bound is a violation.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Moment, Tally, Write, leak,
    pods::{is_in_scope, is_queued, unsettled_resize},
    reservation::unready_check,
};
use crate::{
    Check,
    jobs::{self, Framework, Stage},
    ledger::Ledger,
    object::{GROUP, Object, ObjectId, QUEUE_LABEL},
    placement::Placement,
    work,
};

#[derive(Debug, PartialEq)]
pub(crate) struct Duty {
    pub(crate) problem: String,
    /// Whether its time runs only while a manager leads.
    pub(crate) needs_leader: bool,
    /// Its time starts over when this changes.
    pub(crate) round: u64,
}

pub(crate) type Duties = BTreeMap<(Check, ObjectId), Duty>;

/// What a manager owes, with what shows it.
pub(super) type Debt = (Check, ObjectId, String);

pub(super) fn of_the_scenario(now: Moment) -> Duties {
    let duty = |job: &ObjectId| {
        let problem = format!("must be admitted and start, and {}", why_waiting(now, job));
        ((Check::StartedInTime, job.clone()), Duty { problem, needs_leader: false, round: 0 })
    };
    now.intents.must_start.iter().map(duty).collect()
}

pub(super) fn of_waiting_workloads(now: Moment, ledger: &Ledger) -> Vec<Debt> {
    let placement = Placement { world: now.world, ledger, ms: now.ms };
    let debt = |workload| {
        let (queue, word) = (placement.must_admit(workload)?.id(), managers_word(workload));
        Some((
            Check::AdmittedInTime,
            workload.id(),
            format!("fits in {queue} and is not admitted ({word})"),
        ))
    };
    now.world.unfinished_workloads().filter_map(debt).collect()
}

/// What is owed for a job, or for a Workload that has quota. It rests on nothing of another job's.
pub(super) fn of_one(now: Moment, object: &Value) -> Vec<Debt> {
    let mut debts = Vec::new();
    let mut owe = |check, object: &Value, problem: Option<String>| {
        debts.extend(problem.map(|it| (check, object.id(), it)));
    };
    if object.kind() == "Workload" {
        owe(Check::AdmittedInTime, object, unadmitted(now, object));
        owe(
            Check::QuotaReturned,
            object,
            leak::of(now, object).or_else(|| leak::of_ended_pods(now, object)),
        );
        return debts;
    }
    let job = object;
    if is_queued(now, job) && wants_to_run(job) {
        let workloads: Vec<_> = now.world.parts(job.uid(), "Workload").collect();
        let suspended = job.at("spec.suspend") == true;
        let stuck =
            suspended && workloads.iter().any(|it| work::is_admitted(it) && !it.is("Evicted"));
        // Someone else is to make the Workload of such a job.
        let is_prebuilt = job.label("kueue.x-k8s.io/prebuilt-workload-name").is_some();
        owe(
            Check::AdmittedInTime,
            job,
            (workloads.is_empty() && !is_prebuilt).then(|| "has no Workload".into()),
        );
        owe(Check::StartedInTime, job, stuck.then(|| "is admitted, and still suspended".into()));
        owe(Check::StartedInTime, job, gated(now, job, &workloads));
    }
    owe(Check::StartedInTime, job, stranded(now, job));
    if let Some((workload, shortfall)) = unsettled_resize(now, job) {
        owe(Check::ChargeCoversPods, workload, Some(shortfall));
    }
    debts
}

/// Counts the duties that a write shows to be done, however briefly they were open.
pub(crate) fn on_write(now: Moment, write: Write, tally: &mut Tally) {
    let became =
        |holds: fn(&Value) -> bool| write.new.is_some_and(holds) && !write.old.is_some_and(holds);
    let check = match write.id.kind.as_str() {
        _ if write.new.is_some_and(|it| is_queued(now, it)) && became(jobs::has_ended) => {
            Check::QuotaReturned
        }
        "Workload"
            if became(work::is_admitted)
                && write.new.is_some_and(|it| it.controller().is_some()) =>
        {
            Check::StartedInTime
        }
        "Workload"
            if write.old.is_some_and(|it| it.is("Evicted"))
                && became(|it| !work::holds_quota(it)) =>
        {
            Check::QuotaReturned
        }
        "ClusterQueue" if became(|it| it.at("status.reservingWorkloads").as_u64() > Some(0)) => {
            Check::StatusIsTrue
        }
        _ => return,
    };
    tally.exercise(check);
}

pub(crate) fn has_started(now: Moment, job: &ObjectId) -> bool {
    let ran = |pod: &Value| matches!(pod.text("status.phase"), "Running" | "Succeeded");
    // Pods that run outside Kueue prove nothing about it.
    now.world.get(job).is_some_and(|job| {
        now.world.parts(job.uid(), "Pod").any(ran)
            && now.world.parts(job.uid(), "Workload").any(|it| it.is("Admitted"))
    })
}

/// Kueue suspends the jobs that it holds back. The Apache operator's are suspended to stay out of
/// the queue, and stay out of it while they wait to restart.
fn wants_to_run(job: &Value) -> bool {
    match Stage::of(Some(job)) {
        Stage::Active => jobs::state(job) != "ScheduledToRestart",
        Stage::Suspended | Stage::Stopping => !Framework::of(job).is_some_and(Framework::is_apache),
        Stage::Ended | Stage::BeingDeleted | Stage::Gone => false,
    }
}

/// Kueue gates the pods of an elastic job, or of one with a topology, until it has placed them.
fn gated(now: Moment, job: &Value, workloads: &[&Value]) -> Option<String> {
    let workload = workloads.iter().find(|it| work::is_admitted(it) && !it.is("Evicted"))?;
    let is_gated = |pod: &&Value| {
        pod.list("spec.schedulingGates").iter().any(|it| it.text("name").starts_with(GROUP))
    };
    let pods = now
        .world
        .parts(job.uid(), "Pod")
        .filter(|it| work::pod_goes_on(it) && it.label(QUEUE_LABEL).is_none());
    let (gated, free): (Vec<_>, Vec<_>) = pods.partition(is_gated);
    let pod = gated.first().filter(|_| (free.len() as i64) < work::charged_pods(workload))?;
    Some(format!("is admitted, and its pod {} is still gated", pod.name()))
}

fn stranded(now: Moment, job: &Value) -> Option<String> {
    let waits =
        job.label(QUEUE_LABEL).is_some() && job.at("spec.suspend") == true && wants_to_run(job);
    let is_ignored = || {
        now.world.manager_config(now.ms).has("managedJobsNamespaceSelector")
            && !is_in_scope(now, job)
            && now.world.parts(job.uid(), "Workload").next().is_none()
    };
    (waits && is_ignored()).then(|| {
        "is suspended and has a queue label, in a namespace that Kueue leaves alone".into()
    })
}

fn managers_word(workload: &Value) -> &str {
    let condition = workload.condition("QuotaReserved");
    condition.map_or("the manager has said nothing of it", |it| it.text("message"))
}

fn why_waiting(now: Moment, job: &ObjectId) -> String {
    let Some(job) = now.world.get(job) else { return "the job does not exist".into() };
    match now.world.parts(job.uid(), "Workload").next() {
        None => "it has no Workload".into(),
        Some(workload) if work::is_admitted(workload) => "no pod of it runs".into(),
        Some(workload) => format!("its Workload is not admitted ({})", managers_word(workload)),
    }
}

fn unadmitted(now: Moment, workload: &Value) -> Option<String> {
    let is_due = work::holds_quota(workload) && !workload.is("Admitted") && !workload.is("Evicted");
    // Kueue places such a Workload in a second pass, once its nodes have come.
    let mut assigned = workload.list("status.admission.podSetAssignments").iter();
    let awaits_nodes = assigned.any(|it| it["delayedTopologyRequest"] == "Pending");
    (is_due && !awaits_nodes && unready_check(now.world, workload).is_none())
        .then(|| "has quota and no admission check to wait for, and is not admitted".into())
}

/// The admitted jobs whose own controller has yet to make a pod. That is no duty of Kueue's.
pub(crate) fn without_pods(now: Moment) -> impl Iterator<Item = ObjectId> {
    let is_idle = move |job: &&Value| {
        Stage::of(Some(job)) == Stage::Active
            && now.world.parts(job.uid(), "Workload").any(work::is_admitted)
            && now.world.parts(job.uid(), "Pod").next().is_none()
    };
    now.world.open_jobs().filter(is_idle).map(Object::id)
}
