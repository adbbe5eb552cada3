//! Does the right manager lead, and can the API server reach it?

use super::{Moment, Tally};
use crate::{
    Check,
    health::{FailingManager, Health},
    object::Object,
    release::Subject,
    root_cause::Failure,
};

const CHECK: Check = Check::ManagerLeads;
const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

/// `subject` is the release that should lead at a checkpoint.
pub(crate) fn leads(now: Moment, subject: &Subject, tally: &mut Tally) {
    tally.exercise(CHECK);
    let leaders: Vec<_> = now.world.leaders(now.ms).collect();
    let name = subject.short_name();
    if leaders.is_empty() {
        tally.violation(CHECK, "Lease", format!("no manager leads, where {name} should"));
        tally.root_cause(Failure::NoManager, format!("No manager leads, where {name} should."), "");
    }
    for pod in &leaders {
        let statuses = pod.list("status.containerStatuses").iter();
        let restarts = statuses.filter_map(|it| it["restartCount"].as_u64()).max().unwrap_or(0);
        let restarts =
            restarts.saturating_sub(now.world.past(pod).map_or(0, |it| it.earlier_restarts));
        if leaders.len() > 1 {
            tally.violation(
                CHECK,
                pod.id(),
                format!("is one of {} managers that lead", leaders.len()),
            );
        } else if !subject.runs_in(pod) {
            tally.violation(
                CHECK,
                pod.id(),
                format!("leads, and is not {name} ({})", subject.image),
            );
            let image = pod.at("spec.containers")[0].text("image");
            let summary =
                format!("The upgrade did not happen: {image} leads, where {name} should.");
            tally.root_cause(Failure::OtherRelease, summary, "");
        } else if restarts >= RESTARTS_OF_A_CRASH_LOOP {
            tally.violation(CHECK, pod.id(), format!("leads, and has crashed {restarts} times"));
            tally.root_cause(Failure::Crash, format!("The manager crashes: {}.", pod.id()), "");
        } else if !pod.is("Ready") {
            tally.violation(CHECK, pod.id(), "holds the lease, and is not ready".into());
        } else if restarts > 0 {
            tally.note(CHECK, pod.id(), "leads, and has been restarted".into());
        }
    }
}

/// A manager that does not stay up, whether or not an older one still leads.
pub(crate) fn crashes(pod: &str, log: &str, tally: &mut Tally) {
    tally.violation(CHECK, pod, "is a manager, and keeps crashing".into());
    tally.root_cause(Failure::Crash, format!("The manager crashes: {pod}."), log);
}

pub(crate) fn is_healthy(health: &Health, tally: &mut Tally) {
    tally.exercise(CHECK);
    for FailingManager { object, reason } in &health.failing_managers {
        if reason == "CrashLoopBackOff" {
            crashes(object, "", tally);
        } else {
            tally.violation(CHECK, object, format!("is a manager, and cannot start: {reason}"));
            tally.root_cause(
                Failure::Crash,
                format!("The manager cannot start: {object} has {reason}."),
                "",
            );
        }
    }
    if health.ready_managers.is_empty() {
        is_gone(tally);
    }
    let check = Check::WebhooksReachable;
    for service in &health.webhook_services {
        tally.exercise(check);
        if let Some(problem) = &service.problem {
            let message = format!("serves Kueue's webhooks, and has no ready endpoint: {problem}");
            tally.violation(check, &service.object, message);
        }
    }
    if health.has_admission_webhooks == Some(false) {
        let message = "no admission webhook leads to it, so new jobs start outside quota";
        tally.violation(check, "Manager", message.into());
    }
}

pub(crate) fn is_gone(tally: &mut Tally) {
    tally.violation(CHECK, "Manager", "is gone: no manager of Kueue's is ready".into());
    tally.root_cause(Failure::NoManager, "No manager of Kueue's is ready.".into(), "");
}
