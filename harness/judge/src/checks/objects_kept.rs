//! Is every object still there?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{DeletedCrd, Removal},
    jobs::{self, JobKind},
    object::{GROUP, KINDS, Object as _, ObjectId},
};
use serde_json::Value;

use super::checker::*;
use crate::{
    state::{
        change::{Compared, Hop},
        dump_pair::{DumpPair, is_live},
    },
    view::{Crd, Id, Object},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Compared, Topic::Checkpoint, Topic::Dumps],
    holds_when: "Every Kueue object is still there, can be read and is not terminating. So are the \
        PriorityClasses of a dump, and its jobs other than batch Jobs and pods. A re-created or \
        new queue object is a note, and a replaced Workload is a violation.",
    what_to_do: "Find the step that deleted the object. It is often a Helm uninstall or a CRD \
        replacement, which deletes all objects of that kind. Save the objects before that step and \
        restore them after it, or declare the deletion with `--expect`.",
    needs_every_write: false,
    timed_by: None,
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct ObjectsKept {
    /// The objects that have gone with their CRD since the last checkpoint.
    with_crd: BTreeMap<Id, DeletedCrd>,
}

impl Checker for ObjectsKept {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Written(write) if write.new.is_none_or(|it| it.is_terminating()) => {
                if let Some(crd) =
                    now.cluster.crd_of(&write.id.kind).filter(|it| it.is_terminating())
                {
                    self.with_crd
                        .insert(write.id.clone(), DeletedCrd { helm_release: owning_release(crd) });
                }
            }
            Change::Compared(object) => self.compare(now, object, out),
            Change::Checkpoint(hop) => self.on_checkpoint(now, hop, out),
            Change::Dumps(dumps) => self.on_dumps(dumps, out),
            _ => {}
        }
    }
}

impl ObjectsKept {
    fn compare(&self, now: Context, Compared { old, new, .. }: Compared, out: &mut Findings) {
        let intents = &now.intents;
        let Some(old) = old else {
            let Some(added) = new else { return };
            out.changes.add(added, "added");
            if added.kind() != "Workload" && !intents.added.contains(&added.id()) {
                out.note(added.id(), Cause::Added);
            }
            return;
        };
        out.exercise(Check::ObjectsKept);
        let may_go = old.is_terminating()
            || intents.deletes(&old.id(), old.controller_id())
            || intents.stops(old);
        let crd = self.with_crd.get(&old.id()).cloned();
        let is_kept = new.is_some_and(|it| it.uid() == old.uid() && !it.is_terminating());
        if !is_kept && crd.is_none() && now.mode.lets_job_decide(old) {
            return;
        }
        match new {
            None if may_go => out.changes.add(old, "deleted on purpose"),
            Some(_) if may_go => {}
            None => out.loss(old, Cause::Gone { crd }),
            Some(new) if new.is_terminating() => out.loss(old, Cause::Terminating { crd }),
            // A manifest has no UID.
            Some(new) if new.uid() == old.uid() || [old.uid(), new.uid()].contains(&"") => {}
            Some(_) if old.kind() == "Workload" => out.loss(old, Cause::WorkloadReplaced),
            Some(_) => {
                out.changes.add(old, "re-created");
                out.note(old.id(), Cause::Recreated);
            }
        }
    }

    fn on_checkpoint(&mut self, now: Context, hop: Hop, out: &mut Findings) {
        self.with_crd.clear();
        let served = BTreeSet::from_iter(hop.checkpoint.objects.iter().map(|it| it.id()));
        for (kind, plural) in KINDS.into_iter().filter(|_| !hop.subject.is_unlisted()) {
            let id = ObjectId::new("CustomResourceDefinition", "", &format!("{plural}.{GROUP}"));
            let unreadable = hop.checkpoint.unreadable.get(kind);
            if let Some(error) = unreadable {
                out.violation(&id, Cause::Unreadable { error: error.clone() });
            }
            let Some(crd) = now.cluster.live_crd_of(kind) else {
                out.violation(&id, Cause::CrdGone);
                continue;
            };
            if let Some(helm_release) = owning_release(crd) {
                out.note(&id, Cause::CrdOwnedByRelease { helm_release });
            }
            if unreadable.is_none() && !now.manifest.through_api {
                let hidden = now
                    .cluster
                    .all::<Object>(kind)
                    .map(|it| &*it.id)
                    .filter(|it| !served.contains(it));
                hidden.for_each(|it| out.violation(it, Cause::NotServed));
            }
        }
    }

    fn on_dumps(&mut self, dumps: &DumpPair, out: &mut Findings) {
        // Jobs and pods come and go all the time, and their Workloads are judged.
        let lasting =
            JobKind::served().filter(|it| it.is_custom() || !it.has_workload()).map(|it| it.kind);
        for kind in
            BTreeSet::from_iter(lasting.chain(["PriorityClass", "ScheduledSparkApplication"]))
        {
            let (lost, unknown) = dumps.missing(kind);
            for gone in lost {
                match kind {
                    // Every cluster has the system's own, so a dump that lacks them has only left them out.
                    "PriorityClass" if gone.id.name.starts_with("system-") => {}
                    "PriorityClass" => out.violation(&gone.id, Cause::PriorityClassGone),
                    _ => match removal(&gone.open()).filter(|_| is_live(dumps.after)) {
                        Some(why) => out.note(&gone.id, Cause::RunRemoved { why }),
                        None => out.violation(&gone.id, Cause::Gone { crd: None }),
                    },
                }
            }
            if !unknown.is_empty() {
                out.remarks.push(format!(
                    "Not judged: whether each {kind} is still there. The later dump holds none."
                ));
            }
        }
    }
}

/// The Helm release whose uninstall would delete a CRD.
fn owning_release(crd: &Crd) -> Option<String> {
    let release = crd.annotation("meta.helm.sh/release-name")?;
    (crd.annotation("helm.sh/resource-policy") != Some("keep")).then(|| release.into())
}

/// A single run may be cleared away once it has ended. A schedule never is.
fn removal(job: &Value) -> Option<Removal> {
    JobKind::of(job)?;
    let lifetimes = [
        "spec.timeToLiveSeconds",
        "spec.ttlSecondsAfterFinished",
        "spec.runPolicy.ttlSecondsAfterFinished",
    ];
    if jobs::has_ended(job) {
        Some(Removal::HadEnded)
    } else if lifetimes.iter().any(|it| job.has(it)) || job.controller().is_some() {
        Some(Removal::Expires)
    } else {
        (job.uid().is_empty() && job.has("metadata.generateName")).then_some(Removal::GeneratedName)
    }
}
