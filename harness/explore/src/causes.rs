//! Sorts findings by their cause, so that one fault is shrunk and reported once.

use std::collections::BTreeSet;

use queueproof_judge::{Finding, Report, Severity};
use queueproof_lab::steps::{History, Name, Step};
use queueproof_model::{
    cause::Cause,
    history::{Event, Record},
    object::Object,
    work,
};
use serde_json::{Map, Value, json};

/// The fields of causes that say what sort of thing went wrong, and not to which object or by how much.
const SORTS: [&str; 16] = [
    "code",
    "kind",
    "pods",
    "state",
    "obstacle",
    "right",
    "why",
    "why.code",
    "freed_by.code",
    "freed_by.reason",
    "evicted.reason",
    "finished.reason",
    "counter",
    "timer",
    "how",
    "shortage.code",
];

/// A cause without its names and amounts, in the form of a pattern that matches it.
pub fn sort_of(cause: &Cause) -> Map<String, Value> {
    let fields = json!(cause);
    let texts = SORTS.map(|path| (path, fields.at(path))).into_iter().filter(|it| it.1.is_string());
    let all = fields.as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it));
    let flags = all.filter(|it| it.1.is_boolean());
    texts.chain(flags).map(|(name, it)| (name.into(), it.clone())).collect()
}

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
    pub(crate) fn of(finding: &Finding, history: &History, records: &[Record]) -> Self {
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
        Self { subject: subject(finding, history), holders }
    }
}

/// The name of a Workload or a pod holds that of its job.
fn job_in(name: &str, history: &History) -> Option<Name> {
    history.submitted().find(|it| name.split('-').any(|word| word == it.name())).map(Name::of)
}

fn subject(finding: &Finding, history: &History) -> Option<Name> {
    let (kind, name) = (finding.object.split('/').next()?, finding.object.rsplit('/').next()?);
    let is_queue = |it: &&Value| {
        it.kind() == kind
            && (it.name() == name || name.split_once('-').is_some_and(|own| own.1 == it.name()))
    };
    history.objects.iter().find(is_queue).map(Name::of).or_else(|| job_in(name, history))
}

/// What a duty that is never done followed. One sort of cause, such as work that fits and waits, has
/// a different fault behind it after each kind of act.
pub(crate) fn trigger(finding: &Finding, played: &History) -> Option<String> {
    let act = played.acts().last().filter(|_| finding.overdue_after_ms.is_some())?;
    let of_queues =
        act.target().filter(|it| it.job_kind().is_none() || matches!(act, Step::Edit { .. }));
    Some(match of_queues {
        Some(name) => format!("{}-{}", act.verb(), name.kind.to_lowercase()),
        None => act.verb(),
    })
}

#[cfg(test)]
mod tests {
    use queueproof_model::pattern::CausePattern;

    use super::*;

    #[test]
    fn a_sort_leaves_out_names_and_amounts_and_matches_its_finding() {
        let count = |counter: &str, claimed| Cause::WrongCount {
            counter: counter.into(),
            claimed,
            actual: 0,
            counts_deactivated: false,
        };
        assert_eq!(sort_of(&count("pending", 1)), sort_of(&count("pending", 2)));
        assert_ne!(sort_of(&count("pending", 1)), sort_of(&count("admitted", 1)));
        let pattern: CausePattern =
            serde_json::from_value(sort_of(&count("pending", 1)).into()).unwrap();
        let finding =
            |cause: Cause| Finding::new(cause.code().check(), "ClusterQueue/a".into(), cause);
        assert!(pattern.matches("*", &finding(count("pending", 5))));
        assert!(!pattern.matches("*", &finding(count("admitted", 5))));
    }
}
