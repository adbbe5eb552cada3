//! What the checks have found so far.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use queueproof_model::{
    cause::{Cause, some_of},
    check::{Check, Family},
    finding::{Finding, Milestone, Severity},
    jobs::JobKind,
    object::{Object as _, ObjectId, STANDS_FOR},
    release::Deviation,
};
use serde_json::Value;

use super::{snapshot::Changes, summary::Conversion};
use crate::{
    scheduler::{gaps::Gap, suspicions::Suspicions},
    state::{cluster::Cluster, context::Mode},
    view::Object,
};

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) all: Vec<Finding>,
    pub(crate) exercised: BTreeMap<Check, u64>,
    pub(crate) doubts: Vec<String>,
    pub(crate) remarks: Vec<String>,
    /// What was still going on when the history ended.
    pub(crate) undecided: Vec<String>,
    pub(crate) conversions: Vec<Conversion>,
    /// Since the last checkpoint.
    pub(crate) changes: Changes,
    /// The rules of which a case ran to its end.
    pub(crate) rules: Vec<String>,
    pub(crate) revision: i64,
    pub(crate) ms: u64,
    pub(crate) step: String,
    /// The known deviations of the release that last led, and of the operators.
    pub(crate) known_deviations: Vec<Deviation>,
    /// What has happened to each Workload, its job and its pods since it last got quota.
    pub(crate) milestones: hashbrown::HashMap<String, Vec<Milestone>>,
    pub(crate) suspicions: Suspicions,
    pub(crate) mode: Mode,
    /// How many findings have been given the name of their job.
    named: usize,
    said: HashSet<(Check, String, Cause)>,
    doubted: BTreeSet<String>,
    /// By question and reason, the ClusterQueues in which a decision was outside the model.
    unjudged: BTreeMap<(&'static str, Gap), BTreeSet<String>>,
}

impl Findings {
    pub(crate) fn new(mode: Mode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Adds what was found of other objects of two dumps, or across the clusters of a fleet.
    pub(crate) fn take_in(&mut self, other: Self) {
        other.all.into_iter().for_each(|it| self.add_once(it.severity, it));
        other
            .exercised
            .into_iter()
            .for_each(|(check, count)| *self.exercised.entry(check).or_default() += count);
        other.doubts.into_iter().for_each(|it| self.doubt(it));
        self.remarks.extend(other.remarks);
        self.conversions.extend(other.conversions);
    }

    /// Adds what a worker's own judge has found.
    pub(crate) fn take_in_worker(&mut self, name: &str, mut other: Self) {
        other.all.iter_mut().for_each(|it| it.worker = Some(name.into()));
        self.all.append(&mut other.all);
        other.doubts.iter_mut().for_each(|it| *it = format!("on {name}, {it}"));
        other.remarks.iter_mut().for_each(|it| *it = format!("On {name}: {it}"));
        other.conversions.iter_mut().for_each(|it| it.object += &format!(" on {name}"));
        self.take_in(other);
    }

    /// Gives each new finding about a Workload, a pod or a job that is tried the user's name for its
    /// job. `former` is an object as it was before the last write, which may have deleted it.
    pub(crate) fn name_jobs(&mut self, cluster: &Cluster, former: Option<&Object>) {
        for finding in self.all.iter_mut().skip(self.named) {
            let [kind, namespace, name] = finding.object.split('/').collect::<Vec<_>>()[..] else {
                continue;
            };
            let id = JobKind::served().find(|it| it.kind == kind).map(|it| it.id(namespace, name));
            let id = id.unwrap_or_else(|| ObjectId::new(kind, namespace, name));
            let Some(object) = cluster.get(&id).or(former.filter(|it| *it.id == id)) else {
                continue;
            };
            let job = cluster.parent_ref(object).or(cluster.job_ref(object));
            let mut marked =
                [&**object].into_iter().chain(job.and_then(|it| Some(&cluster.job(it)?.meta)));
            let own = marked.find_map(|it| it.annotation(STANDS_FOR)).map(String::from);
            finding.job =
                own.or(job.map(|it| it.id.to_string())).filter(|it| *it != finding.object);
        }
        self.named = self.all.len();
    }

    pub(crate) fn exercise(&mut self, check: Check) {
        *self.exercised.entry(check).or_default() += 1;
    }

    /// `question` completes "Not judged: whether …".
    pub(crate) fn leave_unjudged(&mut self, question: &'static str, queue: &str, gap: Gap) {
        self.unjudged.entry((question, gap)).or_default().insert(queue.into());
    }

    /// Adds a remark for each kind of decision that was outside the model.
    pub(crate) fn name_unjudged(&mut self) {
        for ((question, gap), queues) in std::mem::take(&mut self.unjudged) {
            let queues = some_of(queues);
            self.remarks.push(format!(
                "Not judged: whether {question} in ClusterQueue {queues}, where {gap}."
            ));
        }
    }

    pub(crate) fn doubt(&mut self, doubt: String) {
        if self.doubted.insert(doubt.clone()) {
            self.doubts.push(doubt);
        }
    }

    /// What would be a violation, if the order of two writes in different clusters were certain.
    pub(crate) fn too_close(&mut self, object: impl ToString, cause: Cause) {
        let object = object.to_string();
        self.doubt(format!("{object}: {cause}. That is within the margin of the clusters' clocks"));
    }

    pub(crate) fn violation(&mut self, object: impl ToString, cause: Cause) {
        self.say(Severity::Violation, object, cause);
    }

    /// Returns its index, by which its cause can be added to.
    pub(crate) fn new_violation(&mut self, object: impl ToString, cause: Cause) -> usize {
        self.add(Severity::Violation, Finding::new(cause.code().check(), object.to_string(), cause))
    }

    pub(crate) fn note(&mut self, object: impl ToString, cause: Cause) {
        self.say(Severity::Note, object, cause);
    }

    pub(crate) fn say(&mut self, severity: Severity, object: impl ToString, cause: Cause) {
        self.add_once(severity, Finding::new(cause.code().check(), object.to_string(), cause));
    }

    /// A violation that the snapshot of changes shows too.
    pub(crate) fn loss(&mut self, object: &Value, cause: Cause) {
        self.changes.add(object, format!("VIOLATION: {cause}"));
        self.violation(object.id(), cause);
    }

    /// An application that Kueue starts over, which no history shows.
    pub(crate) fn spark_restart(&mut self, object: impl ToString, cause: Cause) {
        let mut finding = Finding::new(cause.code().check(), object.to_string(), cause);
        let about = "Kueue stops a running application that has no Workload, or not the one that it would make.";
        (finding.deviation, finding.known_as) =
            (Some("spark-restart-when-queued".into()), Some(about.into()));
        self.add(Severity::Violation, finding);
    }

    /// Says a thing once, however many writes show it.
    pub(crate) fn add_once(&mut self, severity: Severity, finding: Finding) {
        if self.said.insert((finding.check, finding.object.clone(), finding.cause.clone())) {
            self.add(severity, finding);
        }
    }

    /// Returns its index, by which its size and later events can be added.
    pub(crate) fn add(&mut self, severity: Severity, mut finding: Finding) -> usize {
        (finding.severity, finding.ms, finding.revision) = (severity, self.ms, self.revision);
        finding.step.clone_from(&self.step);
        if finding.family == Family::Release {
            finding.events = self.milestones.get(&finding.object).cloned().unwrap_or_default();
        }
        let mut known = self.known_deviations.iter().filter(|_| severity == Severity::Violation);
        if let Some(known) = known.find(|it| it.cause.matches(&it.object, &finding)) {
            if !(known.harms_upgrade && self.mode.judges_upgrade()) {
                finding.severity = Severity::Deviation;
            }
            finding.deviation = Some(known.id.clone());
            finding.known_as =
                Some(format!("{} See {}.", known.about, known.reference).trim().into());
        }
        self.all.push(finding);
        self.all.len() - 1
    }
}

pub(crate) fn note_if(is_excused: bool) -> Severity {
    if is_excused { Severity::Note } else { Severity::Violation }
}
