//! Is quota freed only once the pods that it was for are gone?

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Moment, Tally, Write,
    duties::{Duties, Duty},
    grace,
    overlap::Overlap,
    timeline,
};
use crate::{
    Check, Milestone,
    jobs::{JobRef, Stage},
    object::{Object, ObjectId},
    work,
};

const CHECK: Check = Check::ReleasedAfterPods;

/// A job's latest reservation.
struct Tenure {
    workload: ObjectId,
    /// Whether a pod has been terminating, so that the order could have been wrong.
    had_chance: bool,
    /// The pods that were deleted with no grace period.
    forced: Vec<String>,
    /// Whether the quota is freed, with no leave for the pods to go on.
    is_over: bool,
}

#[derive(Default)]
pub(crate) struct Releases {
    /// By the job's UID.
    tenures: BTreeMap<String, Tenure>,
    /// The jobs among those with a pod that goes on, though the tenure is over.
    outstaying: BTreeSet<String>,
    overlaps: Vec<Overlap>,
}

impl Releases {
    /// Quota that was held before recording began must be freed in order too.
    pub(crate) fn adopt(&mut self, now: Moment, found: &Value) {
        if let Some(job) = now.world.job_ref(found).filter(|_| work::holds_quota(found)) {
            self.tenures.insert(job.uid.clone(), Tenure::of(found.id()));
        }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        let Some(job) = write.new.or(write.old).and_then(|it| now.world.job_ref(it)) else {
            return;
        };
        if now.intents.tried.contains(&job.id) {
            return;
        }
        let (held, holds) =
            (write.old.is_some_and(work::holds_quota), write.new.is_some_and(work::holds_quota));
        if holds && !held {
            tally.timelines.remove(&write.id.to_string());
            self.tenures.insert(job.uid.clone(), Tenure::of(write.id.clone()));
        }
        let text = timeline::describe(write);
        let milestone = text.map(|text| Milestone { revision: tally.revision, ms: now.ms, text });
        if let Some(tenure) = self.tenures.get_mut(&job.uid) {
            tally
                .timelines
                .entry(tenure.workload.to_string())
                .or_default()
                .extend(milestone.clone());
            tenure.watch_pod(write);
        }
        for overlap in &self.overlaps {
            overlap.tell(now, job, milestone.as_ref(), tally);
        }
        if let Some(old) = write.old.filter(|_| held && !holds) {
            self.judge(now, job, old, write.new, tally);
        }
        let is_over = self.tenures.get(&job.uid).is_some_and(|it| it.is_over);
        match is_over && now.world.parts(&job.uid, "Pod").any(work::pod_goes_on) {
            true => self.outstaying.insert(job.uid.clone()),
            false => self.outstaying.remove(&job.uid),
        };
        if matches!(write.id.kind.as_str(), "Pod" | "Workload") {
            Overlap::measure_all(&mut self.overlaps, now, tally);
        }
    }

    fn judge(
        &mut self,
        now: Moment,
        job: &JobRef,
        old: &Value,
        new: Option<&Value>,
        tally: &mut Tally,
    ) {
        let Some(tenure) = self.tenures.get_mut(&job.uid) else { return };
        let pods: Vec<_> =
            now.world.parts(&job.uid, "Pod").filter(|it| !work::pod_has_ended(it)).collect();
        let has_other = now.world.parts(&job.uid, "Workload").any(work::holds_quota);
        if has_other {
            // An elastic job goes on under the Workload that replaces this one.
            return;
        }
        if tenure.had_chance {
            tally.exercise(CHECK);
        }
        if !tenure.forced.is_empty() {
            let pods = tenure.forced.join(", ");
            tally.note(CHECK, old.id(), format!("freed its quota after {pods} was deleted by force, whose containers may have run on"));
        }
        let owner = now.world.job(job);
        let is_retained = new.is_some_and(|it| it.is("Finished"))
            && owner.is_some_and(|it| grace::retains(now, it));
        tenure.is_over = !is_retained;
        if pods.is_empty() {
            return;
        }
        let level =
            if pods.iter().any(|it| work::pod_goes_on(it)) { "running" } else { "terminating" };
        let deleted_ms = owner.and_then(|it| now.world.past(it)?.deletion_ms);
        let is_by_takeover = new.is_some_and(|it| it.is("Finished"))
            && deleted_ms
                .zip(now.takeover_ms)
                .is_some_and(|(deleted, takeover)| deleted < takeover);
        let when = if is_by_takeover { ", as soon as a new manager led" } else { "" };
        let circumstances =
            format!("{} {}; {}{when}", job.framework, Stage::of(owner), cause(old, new));
        let message = format!("freed its quota while pods were {level} ({circumstances})");
        let gives_up = owner.and_then(|it| grace::gives_up_ms(now, it, &pods));
        let excuse = if is_retained {
            Some("its resources are retained on purpose")
        } else {
            gives_up
                .filter(|ms| now.ms + grace::CLOCK_SLACK_MS >= *ms)
                .map(|_| "the time to wait for them is up")
        };
        let finding = match excuse {
            Some(excuse) => {
                tally.open_note(CHECK, old.id(), format!("{message}, as it may: {excuse}"))
            }
            None => tally.open_violation(CHECK, old.id(), message),
        };
        self.overlaps.push(Overlap::begin(now, job, old, &pods, finding, tenure.had_chance));
    }

    /// Pods that outlive their quota for a moment are one fault. Never to stop them is another.
    pub(crate) fn owe(&self, now: Moment, duties: &mut Duties) {
        for (uid, tenure) in self.outstaying.iter().filter_map(|it| self.tenures.get_key_value(it))
        {
            if let Some(pod) = now.world.parts(uid, "Pod").find(|it| work::pod_goes_on(it)) {
                let problem = format!(
                    "has freed its quota, and pod {} has not been told to stop",
                    pod.name()
                );
                duties.insert(
                    (CHECK, tenure.workload.clone()),
                    Duty { problem, needs_leader: true, round: 0 },
                );
            }
        }
    }

    /// Gives their size to the findings whose pods are still there.
    pub(crate) fn end(&mut self, ms: u64, tally: &mut Tally) {
        self.overlaps.drain(..).for_each(|overlap| overlap.cut_short(ms, tally));
    }
}

impl Tenure {
    fn of(workload: ObjectId) -> Self {
        Self { workload, had_chance: false, forced: Vec::new(), is_over: false }
    }

    fn watch_pod(&mut self, write: Write) {
        let is_dying =
            |pod: &&Value| pod.kind() == "Pod" && pod.is_terminating() && !work::pod_has_ended(pod);
        let Some(pod) = write.new.filter(is_dying) else { return };
        if pod.at("metadata.deletionGracePeriodSeconds") != 0 {
            self.had_chance = true;
        } else if write.old.is_some_and(work::pod_is_running) {
            self.forced.push(pod.name().into());
        }
    }
}

fn cause(old: &Value, new: Option<&Value>) -> String {
    let reason = |workload: &Value, name| {
        workload
            .condition(name)
            .filter(|_| workload.is(name))
            .map(|it| it.text("reason").to_owned())
    };
    let last = new.unwrap_or(old);
    match (reason(last, "Finished"), reason(last, "Evicted")) {
        (Some(reason), _) => format!("finished: {reason}"),
        _ if !work::is_active(last) => "deactivated".into(),
        _ if new.is_none() => "deleted".into(),
        (_, Some(reason)) => format!("evicted: {reason}"),
        _ => "no condition says why".into(),
    }
}
