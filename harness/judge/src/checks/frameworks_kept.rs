//! The part of `settings-kept` that asks whether each kind of job that is in use is still queued.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    config::frameworks,
    history::{Event, Intent},
    jobs::{self, Hold, JOB_FRAMEWORK, JOB_KINDS, JobKind, POD, POD_FRAMEWORK},
    object::{Object, ObjectId, PROBE_LABEL},
    packed::Packed,
};

use super::checker::*;
use crate::{
    state::dump_pair::{DumpPair, manager_config},
    view::Job,
};

pub(super) const MANAGER: &str = "Configuration";

#[derive(Default)]
pub(super) struct FrameworksKept {
    /// The frameworks that some manager has had.
    queued: BTreeSet<String>,
    /// The frameworks among those that the last manager to lead lacks.
    dropped: BTreeSet<String>,
    /// The jobs that a rehearsal's input has, by framework.
    declared: BTreeMap<String, BTreeSet<String>>,
    /// The index of the finding for each framework, which later jobs are added to.
    findings: BTreeMap<String, usize>,
}

impl FrameworksKept {
    pub(super) fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Event(Event::Intent(Intent::Uses { job, framework })) => {
                self.declared.entry(framework.clone()).or_default().insert(job.to_string());
            }
            Change::NewLeader if !now.config().whole.is_null() => self.on_new_leader(now, out),
            Change::Written(Write { old: None, new: Some(new), .. })
                if !self.dropped.is_empty() =>
            {
                now.cluster.job_of(new).into_iter().for_each(|it| self.judge(now, it, out));
            }
            _ => {}
        }
    }

    pub(super) fn is_reported(&self, framework: &str) -> bool {
        self.findings.contains_key(framework)
    }

    fn on_new_leader(&mut self, now: Context, out: &mut Findings) {
        let has = BTreeSet::from_iter(now.config().frameworks.iter().map(ToString::to_string));
        self.dropped = &self.queued - &has;
        self.queued.extend(has);
        if self.dropped.is_empty() {
            return;
        }
        now.cluster.open_jobs().for_each(|it| self.judge(now, it, out));
        for workload in
            now.cluster.unfinished_workloads().filter(|it| now.cluster.job_ref(it).is_none())
        {
            for owner in workload.job_owners() {
                let framework = owner.job_kind().and_then(|it| it.integration);
                self.report(
                    framework.unwrap_or_default(),
                    owner.id(workload.namespace()).to_string(),
                    out,
                );
            }
        }
        for (framework, names) in self.declared.clone() {
            names.into_iter().for_each(|it| self.report(&framework, it, out));
        }
    }

    fn judge(&mut self, now: Context, job: &Job, out: &mut Findings) {
        // A rehearsal's own jobs do not show that its user needs their kind.
        let is_ours = job.label(PROBE_LABEL).is_some()
            || now.cluster.belongs_to(job, |it| now.intents.tried.contains(it));
        if !is_ours && !job.has_ended() && !job.is_terminating() && now.is_meant_for_kueue(job) {
            let parent = now.cluster.parent_ref(job).filter(|it| !it.kind.has_workload());
            let name = parent.map_or(&job.id, |it| &it.id).to_string();
            self.report(job.status.framework.as_deref().unwrap_or_default(), name, out);
        }
    }

    fn report(&mut self, framework: &str, job: String, out: &mut Findings) {
        if !self.dropped.contains(framework) {
            return;
        }
        let index = *self.findings.entry(framework.into()).or_insert_with(|| {
            let cause = Cause::KindNoLongerQueued { framework: framework.into(), jobs: Vec::new() };
            out.new_violation(MANAGER, cause)
        });
        if let Cause::KindNoLongerQueued { jobs, .. } = &mut out.all[index].cause
            && let Err(place) = jobs.binary_search(&job)
        {
            jobs.insert(place, job);
        }
    }

    pub(super) fn on_dumps(&mut self, dumps: &DumpPair, out: &mut Findings) {
        let [Some(old), Some(new)] = dumps.both(manager_config) else { return };
        let (had, has) = (frameworks(&old), frameworks(&new));
        self.dropped = had.iter().filter(|it| !has.contains(it)).map(|it| it.to_string()).collect();
        if self.dropped.is_empty() {
            return;
        }
        let has_servers = JOB_KINDS.iter().any(|kind| {
            matches!(kind.hold, Hold::Children("Pod" | "PodGroup"))
                && kind.integration.is_some_and(|it| has.contains(&it))
        });
        let all = || dumps.before.iter().chain(dumps.after);
        let dumped = BTreeSet::from_iter(
            all().filter(|it| it.id.kind == POD.kind).map(|it| it.uid.as_str()),
        );
        for object in all().map(Packed::open).filter(|it| !it.is_terminating()) {
            let is_on_top = object.controller().is_none() || jobs::pods::is_managed(&object);
            if is_on_top && jobs::is_handed_to_kueue(&object) && !jobs::has_ended(&object) {
                self.report(
                    jobs::framework_of(&object).unwrap_or_default(),
                    object.id().to_string(),
                    out,
                );
            }
            if object.kind() != "Workload" || object.is("Finished") {
                continue;
            }
            for owner in
                jobs::owners(&object).into_iter().filter(|it| !dumped.contains(it.text("uid")))
            {
                match JobKind::of(owner).and_then(|it| it.integration) {
                    // Only the pod itself says under which framework it is queued.
                    Some(POD_FRAMEWORK) if has_servers && self.dropped.contains(POD_FRAMEWORK) => out.doubt(format!(
                        "the manager no longer queues plain pods, and the dumps do not show whether {} is one",
                        name_of(&object, owner)
                    )),
                    framework => self.report(framework.unwrap_or_default(), name_of(&object, owner), out),
                }
            }
        }
        for dropped in self.dropped.iter().filter(|it| !self.is_reported(it)) {
            // No chart leaves this one out.
            let (severity, frameworks) = (note_if(dropped != JOB_FRAMEWORK), vec![dropped.clone()]);
            out.say(severity, MANAGER, Cause::FrameworksDropped { frameworks });
        }
    }
}

fn name_of(workload: &serde_json::Value, owner: &serde_json::Value) -> String {
    ObjectId::new(owner.kind(), workload.namespace(), owner.text("name")).to_string()
}
