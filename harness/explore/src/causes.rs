//! What a history's symptom is about, and what it followed.

use std::collections::BTreeSet;

use queueproof_judge::{Finding, Report, Severity};
use queueproof_lab::steps::{History, Name, Step, references::with_named};
use queueproof_model::{
    history::{Event, Record},
    object::Object,
    work,
};
use serde_json::Value;

/// The one with which a history ended.
pub(crate) fn first_violation(report: &Report) -> Option<&Finding> {
    report.findings.iter().filter(|it| it.severity == Severity::Violation).min_by_key(|it| it.ms)
}

/// What a failure is likeliest to need.
#[derive(Clone, Default)]
pub(crate) struct Clues {
    /// The job or the queue that the finding is about, which no smaller history can do without.
    pub(crate) subject: Option<Name>,
    /// The jobs that had quota when the last act was taken, or got it afterwards.
    pub(crate) holders: BTreeSet<Name>,
}

impl Clues {
    /// `object` is what the symptom is about, as reports name it.
    pub(crate) fn of(object: &str, history: &History, records: &[Record]) -> Self {
        let (mut now, mut since) = (BTreeSet::new(), BTreeSet::new());
        let last = history.acts().last().map(Step::to_string);
        for record in records {
            match &record.event {
                Event::Step(step) if Some(step) == last.as_ref() => since = now.clone(),
                Event::Put(it) if it.kind() == "Workload" && work::holds_quota(it) => {
                    now.insert(it.name());
                    since.insert(it.name());
                }
                Event::Put(it) if it.kind() == "Workload" => drop(now.remove(it.name())),
                Event::Delete(id) if id.kind == "Workload" => drop(now.remove(id.name.as_str())),
                _ => {}
            }
        }
        let holders = since.into_iter().filter_map(|it| job_in(it, history)).collect();
        Self { subject: subject(object, history), holders }
    }
}

/// The name of a Workload or a pod holds that of its job.
fn job_in(name: &str, history: &History) -> Option<Name> {
    history.submitted().find(|it| name.split('-').any(|word| word == it.name())).map(Name::of)
}

/// The job or the queue of a history, to which an object of a report belongs.
pub(crate) fn subject(object: &str, history: &History) -> Option<Name> {
    let (kind, name) = (object.split('/').next()?, object.rsplit('/').next()?);
    let is_queue = |it: &&Value| {
        it.kind() == kind
            && (it.name() == name || name.split_once('-').is_some_and(|own| own.1 == it.name()))
    };
    history.objects.iter().find(is_queue).map(Name::of).or_else(|| job_in(name, history))
}

/// The ClusterQueue of that job, or else the history's first.
pub(crate) fn queue_of(object: &str, history: &History) -> Option<String> {
    let subject = subject(object, history);
    let job = history.submitted().filter(|it| Some(Name::of(it)) == subject).collect();
    let mut all = with_named(&history.objects, job).into_iter().chain(&history.objects);
    Some(Name::of(all.find(|it| it.kind() == "ClusterQueue")?).to_string())
}

/// The sort of an act, such as `resize` or `stop-localqueue`.
pub(crate) fn name_of(act: &Step) -> String {
    match act.target().filter(|it| it.job_kind().is_none()) {
        Some(name) => format!("{}-{}", act.verb(), name.kind.to_lowercase()),
        None => act.verb(),
    }
}
