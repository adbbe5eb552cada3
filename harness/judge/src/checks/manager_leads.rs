//! Does the right manager lead?

use queueproof_model::{
    cause::CauseCode,
    health::{FailingManager, Health},
    history::Event,
    release::Subject,
};

use super::checker::*;
use crate::{
    state::dump_pair::{DumpPair, is_live, is_snapshot, manager_config},
    view::ConditionType::Ready,
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::Checkpoint, Topic::Dumps],
    holds_when: "One manager holds the lease. It runs the image of the release that should run, is \
        ready, and has crashed fewer than three times. After a user's upgrade, no other manager \
        keeps crashing or cannot start.",
    what_to_do: "Read the manager's log, of which the report has the last lines. A setting or a \
        feature gate that the new release does not know is the usual reason. If the old image \
        still leads, your Helm values may pin it.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

#[derive(Default)]
pub(super) struct ManagerLeads;

impl Checker for ManagerLeads {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Event(Event::Health(health)) => check_health(health, out),
            Change::Event(Event::Crash { pod, log }) => {
                out.violation(
                    pod,
                    Cause::ManagerCrashes { log: log.lines().map(Into::into).collect() },
                );
            }
            Change::Checkpoint(hop) => check_leader(now, hop.subject, out),
            Change::Dumps(dumps) => check_dumps(dumps, out),
            _ => {}
        }
    }
}

fn check_leader(now: Context, subject: &Subject, out: &mut Findings) {
    out.exercise(Check::ManagerLeads);
    let leaders = Vec::from_iter(now.cluster.leaders(now.ms));
    if leaders.is_empty() {
        out.violation("Lease", Cause::NoLeader { release: subject.short_name() });
    }
    for pod in &leaders {
        let restarts = pod.restarts().max().unwrap_or(0);
        let restarts = restarts
            .saturating_sub(now.cluster.history_of(pod).map_or(0, |it| it.earlier_restarts));

        if leaders.len() > 1 {
            out.violation(&pod.id, Cause::SeveralLeaders { count: leaders.len() });
        } else if !subject.has_image_among(pod.images()) {
            let (release, wanted_image) = (subject.short_name(), subject.image.clone());
            let image = pod.images().next().unwrap_or_default().into();
            out.violation(&pod.id, Cause::WrongLeader { release, wanted_image, image });
        } else if restarts >= RESTARTS_OF_A_CRASH_LOOP {
            out.violation(&pod.id, Cause::LeaderCrashes { restarts });
        } else if !pod.is(Ready) {
            out.violation(&pod.id, Cause::LeaderNotReady);
        } else if restarts > 0 {
            out.note(&pod.id, Cause::LeaderRestarted);
        }
    }
}

fn check_dumps(dumps: &DumpPair, out: &mut Findings) {
    // The settings are there for as long as there is a manager's Deployment.
    let would_show = is_snapshot(dumps.after) || is_live(dumps.after) && dumps.are_alike();
    if let Some(health) = dumps.health() {
        check_health(&health, out);
    } else if would_show && dumps.both(|it| manager_config(it).is_some()) == [true, false] {
        out.violation("Manager", Cause::ManagerGone);
    } else {
        let remark = "Not judged: whether the manager runs and its webhooks can be reached. \
            `queueproof snapshot` records that.";
        out.remarks.insert(0, remark.into());
    }
}

fn check_health(health: &Health, out: &mut Findings) {
    out.exercise(Check::ManagerLeads);
    for FailingManager { object, reason } in health.failing_managers.iter().cloned() {
        if reason != "CrashLoopBackOff" {
            out.violation(object, Cause::ManagerCannotStart { reason });
        } else if !out
            .all
            .iter()
            .any(|it| it.object == object && it.cause.code() == CauseCode::ManagerCrashes)
        {
            out.violation(object, Cause::ManagerCrashes { log: Vec::new() });
        }
    }
    if health.ready_managers.is_empty() {
        out.violation("Manager", Cause::ManagerGone);
    }
}
