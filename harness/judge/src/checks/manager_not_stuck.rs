//! Does the manager get past its errors?

use std::collections::BTreeMap;

use hashbrown::HashMap;
use queueproof_model::{
    finding::{Finding, Severity},
    history::{Event, Failure, Scrape},
    object::ObjectId,
};

use super::checker::*;
use crate::view::{Id, Object, Plain, Queue, is_conflict};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::Written, Topic::NewLeader, Topic::End],
    holds_when: "No controller of the manager fails on the same object again and again for longer \
        than the bound, works on one object for that long, or writes one without a pause. Errors \
        that pass, such as conflicts, are normal.",
    what_to_do: "The manager cannot bring this object to the state that it should have. The finding \
        quotes its last error. If that names something of yours that is missing or refused, mend \
        that. Otherwise this is a fault of Kueue's.",
    needs_every_write: false,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

/// A controller tries again after 5 ms, and doubles that pause each time. So it has failed this often
/// after three seconds.
const FAILURES_IN_A_ROW: u64 = 10;
/// A controller that sets its own pause may give no more than this many Events within the bound.
const EVENTS_IN_A_ROW: u64 = 3;
/// The log is read once a second, and each try takes some time.
const MARGIN_MS: u64 = 3000;
/// So many writes to one object within this time are a loop, if nothing has asked for them.
const WRITES_OF_A_LOOP: u32 = 50;
const LOOP_MS: u64 = 10_000;

/// The failures of one controller on one object, with no pause that shows a success in between.
struct Streak {
    first_ms: u64,
    last_ms: u64,
    /// How many more it takes until chance is ruled out.
    lacking: u64,
    is_conflict: bool,
    is_reported: bool,
}

impl Streak {
    /// No pause is longer than all those before it together.
    fn may_go_on(&self, ms: u64) -> bool {
        ms <= self.last_ms + (self.last_ms - self.first_ms) * 5 / 4 + MARGIN_MS
    }
}

#[derive(Default)]
pub(super) struct ManagerNotStuck {
    /// By object and controller.
    streaks: BTreeMap<ObjectId, BTreeMap<String, Streak>>,
    /// The manager whose log was last read.
    heard: Option<ObjectId>,
    is_api_down: bool,
    /// How often each object has been written since `counted_from_ms`.
    writes: HashMap<Id, u32>,
    counted_from_ms: u64,
}

impl Checker for ManagerNotStuck {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Event(Event::ApiServerDown(is_down)) => {
                self.is_api_down = *is_down;
                self.streaks.clear();
            }
            Change::NewLeader => self.streaks.clear(),
            Change::End => explain_others(out),
            _ if self.is_api_down || !now.has_real_scheduler() => {}
            Change::Event(Event::Failure(failure)) => {
                self.add(now, failure, FAILURES_IN_A_ROW, out)
            }
            Change::Event(Event::Scrape(scrape)) => self.on_scrape(now, scrape, out),
            Change::Written(write) => {
                self.on_write(now, write, out);
                self.count_write(now, write, out);
            }
            _ => {}
        }
    }

    fn awaited(&self, _: Context, ms: u64) -> Option<String> {
        let mut own = self.streaks.iter().filter(|(object, _)| !is_of_a_worker(object));
        let (object, _) = own.find(|(_, streaks)| {
            streaks.values().any(|it| it.lacking == 0 && !it.is_reported && it.may_go_on(ms))
        })?;
        Some(format!("the manager has failed on {object}, and may fail again"))
    }
}

impl ManagerNotStuck {
    fn add(&mut self, now: Context, failure: &Failure, in_a_row: u64, out: &mut Findings) {
        let Failure { object, controller, error, times } = failure;
        let ms = now.ms;
        let fresh = || Streak {
            first_ms: ms,
            last_ms: ms,
            lacking: in_a_row,
            is_conflict: false,
            is_reported: false,
        };
        let streaks = self.streaks.entry(object.clone()).or_default();
        let streak = streaks.entry(controller.clone()).or_insert_with(fresh);
        if !streak.may_go_on(ms) {
            *streak = Streak { is_reported: streak.is_reported, ..fresh() };
        }
        (streak.last_ms, streak.is_conflict) = (ms, is_conflict(error));
        streak.lacking = streak.lacking.saturating_sub(*times);
        if streak.lacking == 0 && !now.is_within_bound(streak.first_ms) && !streak.is_reported {
            streak.is_reported = true;
            let (controller, error) = (controller.clone(), error.clone());
            let severity = note_if(is_of_a_worker(object));
            out.say(severity, object, Cause::KeepsFailing { controller, error });
        }
    }

    fn on_write(&mut self, now: Context, write: Write<Object>, out: &mut Findings) {
        // A conflict is what a controller gets when someone else has written the object first.
        if let Some(streaks) = self.streaks.get_mut(&**write.id) {
            streaks.retain(|_, it| !it.is_conflict);
        }
        // An Event is written again each time that it recurs. Those of a Workload are recorded only
        // if they tell of a failure.
        if let Some(event) = write.of::<Plain>().and_then(|it| it.new)
            && let Some(about) =
                event.status.involved_object.as_ref().filter(|it| it.kind == "Workload")
        {
            let object = ObjectId::new("Workload", event.namespace(), &about.name);
            let (controller, error) = ("event-recorder".into(), event.status.reason.to_string());
            self.add(now, &Failure { object, controller, error, times: 1 }, EVENTS_IN_A_ROW, out);
        }
    }

    fn count_write(&mut self, now: Context, write: Write<Object>, out: &mut Findings) {
        let counts = |queue: &Queue| {
            let status = &queue.status;
            (status.pending_workloads, status.reserving_workloads, status.admitted_workloads)
        };
        // A manager that reads a long backlog raises a queue's counts many times.
        let is_idle = match write.old.zip(write.new) {
            Some((Object::Queue(old), Object::Queue(new))) => counts(old) == counts(new),
            Some((Object::Workload(_), _)) => true,
            _ => false,
        };
        if !is_idle {
            return;
        }
        if now.rest.stirred_ms > self.counted_from_ms || now.ms > self.counted_from_ms + LOOP_MS {
            (self.writes, self.counted_from_ms) = (HashMap::new(), now.ms);
        }
        let writes = self.writes.entry(write.id.clone()).or_default();
        *writes += 1;
        if *writes == WRITES_OF_A_LOOP {
            out.add_once(
                Severity::Violation,
                Finding::new(Check::ManagerNotStuck, write.id.to_string(), Cause::KeepsWriting),
            );
        }
    }

    fn on_scrape(&mut self, now: Context, scrape: &Scrape, out: &mut Findings) {
        self.streaks.retain(|_, all| all.values().any(|it| it.is_reported || it.may_go_on(now.ms)));
        if self.heard.replace(scrape.pod.clone()).as_ref() != Some(&scrape.pod) {
            out.exercise(Check::ManagerNotStuck);
        }
        for (controller, _) in scrape.busy_ms.iter().filter(|it| *it.1 > now.manifest.bounds.act_ms)
        {
            out.violation(&scrape.pod, Cause::ControllerHangs { controller: controller.clone() });
        }
    }
}

/// Where another check has found the same work overdue or wrong, the error explains that finding and is no second fault.
fn explain_others(out: &mut Findings) {
    let names = |it: &Finding| [Some(it.object.clone()), it.job.clone()].into_iter().flatten();
    let is_at_fault = |it: &&Finding| match it.severity {
        Severity::Violation => it.check != Check::ManagerNotStuck,
        severity => severity != Severity::Note && it.overdue_after_ms.is_some(),
    };
    let at_fault = Vec::from_iter(out.all.iter().filter(is_at_fault).flat_map(names));
    for finding in out.all.iter_mut().filter(|it| it.check == Check::ManagerNotStuck) {
        if finding.severity == Severity::Violation
            && names(finding).any(|it| at_fault.contains(&it))
        {
            finding.severity = Severity::Note;
        }
    }
}

/// A cluster of our own has neither the kubeconfig of a MultiKueue worker nor a way to reach one.
fn is_of_a_worker(object: &ObjectId) -> bool {
    object.kind == "MultiKueueCluster"
}
