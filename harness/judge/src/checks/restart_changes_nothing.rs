//! Does a new manager of the same release leave a cluster at rest as it is?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Decision, difference::differences, history::Event, object::Object as _,
};
use serde_json::Value;

use super::checker::*;
use crate::{
    scheduler::timers::{PodsReadyTimers, execution_ends},
    state::rest::stirs,
    view::{ConditionType::*, Id, Name, Object, Pod, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Event, Topic::End],
    holds_when: "If the cluster is at rest and a new manager takes over, with the same image and \
        settings, that manager admits, evicts, finishes, makes, deletes and rewrites no Workload. \
        This holds for the bound, or until a timer is up or someone else acts.",
    what_to_do: "Either the old manager had lost track of the Workload, or the new one reads it \
        wrongly. Both are faults of Kueue's. Expect the same at every restart, and so at every \
        upgrade.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
};

/// The manager's conditions tell the time in whole seconds, and its clock is known only roughly.
const CLOCK_MARGIN_MS: u64 = 2000;

/// The things that make one manager decide otherwise than another.
#[derive(PartialEq)]
struct Setup {
    images: Vec<String>,
    gates: BTreeMap<String, bool>,
    config: Value,
}

struct Manager {
    holder: Name,
    pod: Id,
    setup: Setup,
    informed_ms: u64,
    /// The last time at which it is known to have led, and whether the cluster was at rest then.
    led_ms: u64,
    was_at_rest: bool,
    is_stopped: bool,
}

/// A restart at rest, since which nobody has acted.
struct Restart {
    /// From when the old manager may have left a timer to the new one.
    timers_from_ms: u64,
    ends_ms: u64,
    /// The UIDs of the jobs that were suspended under an admitted Workload. Only what follows tells
    /// whether the manager did that.
    suspended: BTreeSet<Name>,
}

#[derive(Default)]
pub(super) struct RestartChangesNothing {
    manager: Option<Manager>,
    restart: Option<Restart>,
    /// How many restarts the history has, and how many of them were judged to their end.
    restarts: usize,
    judged: usize,
}

impl Checker for RestartChangesNothing {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        if self.restart.as_ref().is_some_and(|it| now.ms > it.ends_ms) {
            self.close(now, out);
        }
        match change {
            Change::Written(write) if write.is_to("Lease") => self.follow_lease(now, out),
            Change::Written(write) => {
                self.follow_pod(now, write);
                self.judge(now, write, out);
            }
            Change::Event(Event::ApiServerDown(_) | Event::Lapse(_)) => self.close(now, out),
            Change::End => {
                self.close(now, out);
                let is_known = now.manifest.known_checks.contains(Check::RestartChangesNothing);
                if self.restarts > 0 && self.judged == 0 && is_known {
                    let remark = "Not judged: whether a restart of the manager changes anything. \
                        That needs a Workload, and a cluster that is at rest before and after it.";
                    out.remarks.push(remark.into());
                }
            }
            _ => {}
        }
    }
}

impl RestartChangesNothing {
    fn follow_lease(&mut self, now: Context, out: &mut Findings) {
        let Some(pod) = now.leader() else { return };
        if let Some(same) = self.manager.as_mut().filter(|it| it.holder == now.rest.holder) {
            return same.leads(now);
        }
        self.close(now, out);
        let new = Manager::of(now, pod);
        let old = self.manager.take().filter(|it| it.setup == new.setup);
        if let Some(old) = old.filter(|_| now.has_real_scheduler()) {
            let bounds = now.manifest.bounds;
            let quiet_from_ms = old.led_ms.saturating_sub(bounds.stale_ms);
            let was_at_rest = old.was_at_rest && now.rest.stirred_ms <= quiet_from_ms;
            self.restarts += 1;
            self.restart = was_at_rest.then(|| Restart {
                timers_from_ms: quiet_from_ms,
                ends_ms: new.informed_ms.saturating_add(bounds.act_ms),
                suspended: BTreeSet::new(),
            });
        }
        self.manager = Some(new);
    }

    fn follow_pod(&mut self, now: Context, write: Write<Object>) {
        if let Some(manager) = self.manager.as_mut().filter(|it| it.pod == *write.id)
            && write.new.is_none_or(|it| it.is_terminating())
        {
            // One that has not renewed its lease lately may have stopped long before its pod went.
            if now.is_recent(manager.led_ms) {
                manager.leads(now);
            }
            manager.is_stopped = true;
        }
    }

    fn judge(&mut self, now: Context, write: Write<Object>, out: &mut Findings) {
        let Some(restart) = &mut self.restart else { return };
        if !stirs(write) || restart.follows_suspension(now, write) {
            return;
        }
        let decision = write.of().filter(|it| !restart.has_timer_up(now, *it));
        // All that comes after one decision may follow from it.
        match decision.and_then(|it| restart.decision(now, it)) {
            Some(decision) => {
                out.violation(write.id, Cause::ChangedByRestart { decision });
                (self.restart, self.judged) = (None, self.judged + 1);
            }
            None => self.close(now, out),
        }
    }

    /// A restart counts as judged only if the new manager has had the time to look at everything.
    fn close(&mut self, now: Context, out: &mut Findings) {
        if self.restart.take().is_some()
            && self.manager.as_ref().is_some_and(|it| !now.is_recent(it.informed_ms))
            && now.cluster.has_any("Workload")
        {
            out.exercise(Check::RestartChangesNothing);
            self.judged += 1;
        }
    }
}

impl Manager {
    fn of(now: Context, pod: &Pod) -> Self {
        let setup = Setup {
            images: pod.images().map(Into::into).collect(),
            gates: pod.feature_gates().clone(),
            config: now.config().whole.clone(),
        };
        let (holder, informed_ms) = (now.rest.holder.clone(), now.rest.informed_ms);
        Self {
            holder,
            pod: pod.id.clone(),
            setup,
            informed_ms,
            led_ms: now.ms,
            was_at_rest: false,
            is_stopped: false,
        }
    }

    fn leads(&mut self, now: Context) {
        if !self.is_stopped {
            self.led_ms = now.ms;
            self.was_at_rest =
                !now.rest.is_owing && now.ms >= now.rest.begins_ms(now.manifest.bounds);
        }
    }
}

impl Restart {
    /// Kueue suspends a job before it deletes a Workload that it takes for the wrong one. If someone
    /// else suspends the job, Kueue resumes it.
    fn follows_suspension(&mut self, now: Context, write: Write<Object>) -> bool {
        let object = write.last().filter(|_| !write.is_to("Workload"));
        let Some(job) = object.and_then(|it| now.cluster.job_of(it)) else { return false };
        let is_only_suspended = job.is_suspended()
            && !job.is_terminating()
            && !job.row().makes_own_workloads()
            && now.cluster.resized_ms(job).is_none_or(|ms| ms < self.timers_from_ms);
        let was_running = write
            .old
            .and_then(Object::as_job)
            .is_some_and(|old| old.uid == job.uid && !old.is_suspended() && old.has_labels_of(job));
        if is_only_suspended && was_running {
            self.suspended.insert(job.uid.clone());
        }
        is_only_suspended && self.suspended.contains(&job.uid)
    }

    /// Whether any backoff has ended since the old manager was last at work, or a timer of this Workload.
    fn has_timer_up(&self, now: Context, write: Write<Workload>) -> bool {
        let lately = self.timers_from_ms..=now.ms + CLOCK_MARGIN_MS;
        let is_up =
            |unix_ms: i64| now.cluster.ms_from_start(unix_ms).is_none_or(|ms| lately.contains(&ms));
        let own = write.old.into_iter().flat_map(|old| {
            let for_pods = PodsReadyTimers::of(now).and_then(|it| it.due(old)).map(|it| it.1);
            let seconds = [for_pods, execution_ends(old)].into_iter().flatten();
            seconds.map(|it| it.saturating_mul(1000)).chain(old.requeue_unix_ms())
        });
        let mut others = now.cluster.backoffs_after(now.cluster.unix_ms(self.timers_from_ms));
        others.next().is_some_and(|(_, ms)| lately.contains(&ms)) || { own }.any(is_up)
    }

    /// What the manager has decided with this write, unless someone else may be behind it.
    fn decision(&self, now: Context, write: Write<Workload>) -> Option<Decision> {
        // A job of a kind that is not recorded may have ended or changed unseen.
        let has_seen_job =
            |it: &Workload| it.owners().is_empty() || now.cluster.job_of(it).is_some();
        let (old, new) = match (write.old, write.new) {
            (Some(old), Some(new)) if !new.is_terminating() => (old, new),
            (None, Some(new)) => {
                return (has_seen_job(new) && is_spec_by_kueue(new)).then_some(Decision::Made);
            }
            (old, _) => {
                let job = now.cluster.job_ref(old?)?;
                return self.suspended.contains(&job.uid).then_some(Decision::Deleted);
            }
        };
        if write.reserves().is_some() {
            let queue = new.cluster_queue().to_string();
            (!may_have_moved_up(now, old)).then_some(Decision::Reserved { queue })
        } else if write.became(|it| it.is(Evicted)).is_some() {
            let reason = new.reason(Evicted)?;
            let preemptor = new.preemptor_uid().and_then(|it| now.cluster.workload_by_uid(it));
            // A node counts as failed once it has not been ready for a while.
            let is_excused =
                reason == "NodeFailures" || preemptor.is_some_and(|it| may_have_moved_up(now, it));
            (!is_excused).then(|| Decision::Evicted { reason: reason.into() })
        } else if write.became(Workload::is_admitted).is_some() {
            Some(Decision::Admitted)
        } else if !has_seen_job(new) {
            None
        } else if write.became(|it| it.is(Finished)).is_some() {
            let is_kueues = !new.owners().is_empty();
            is_kueues.then_some(Decision::Finished { reason: new.reason(Finished)?.into() })
        } else if new.is_edit_of(old) {
            is_spec_by_kueue(new).then(|| rewritten(old, new)).flatten()
        } else {
            write.ceased(Workload::holds_quota).then_some(Decision::Released)
        }
    }
}

/// Whether the order of a strict queue can differ with no fault: it goes by usage, which decays, or it
/// has a tie, which some releases break at random.
fn may_have_moved_up(now: Context, workload: &Workload) -> bool {
    let Some(queue) = now.cluster.queue_named_by(workload).filter(|it| it.is_strict()) else {
        return false;
    };
    let is_tied = |other: &Workload| {
        other.is_waiting()
            && other.uid != workload.uid
            && (other.priority(), other.created()) == (workload.priority(), workload.created())
            && now.cluster.queue_named_by(other).is_some_and(|it| it.id == queue.id)
    };
    queue.spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
        || now.cluster.unfinished_workloads().any(is_tied)
}

/// The API server sorts `managedFields` by operation and then by time. So the last update is that of
/// the last writer, unless someone applies the spec.
fn is_spec_by_kueue(workload: &Workload) -> bool {
    let whole = workload.json();
    let entries = whole.list("metadata.managedFields").iter().filter(|it| !it.has("subresource"));
    let (applied, updated): (Vec<_>, Vec<_>) = entries.partition(|it| it["operation"] == "Apply");
    applied.is_empty() && updated.last().is_some_and(|it| it["manager"] == "kueue")
}

/// A write that only removes fields leaves no trace of its writer, so it is not held against Kueue.
fn rewritten(old: &Workload, new: &Workload) -> Option<Decision> {
    let [old, new] = [old, new].map(|it| it.json()["spec"].take());
    let first = differences(&old, &new).into_iter().find(|it| !it.after.is_null())?;
    let [before, after] = [first.before, first.after].map(|it| it.to_string());
    Some(Decision::Rewritten { field: format!("spec.{}", first.path), before, after })
}
