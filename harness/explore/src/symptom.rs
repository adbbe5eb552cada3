//! What a history shows: a violation, or a difference between two releases.

use itertools::Itertools;
use queueproof_judge::{
    Finding,
    behaviour::{Aspect, Difference},
};
use queueproof_model::{cause::Cause, object::Object, pattern::CausePattern};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

/// The fields of causes that say what sort of thing went wrong, and not to which object or by how much.
const SORTS: [&str; 20] = [
    "code",
    "kind",
    "pods",
    "state",
    "obstacle",
    "right",
    "reason",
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
    "metric",
    "decision.code",
    "decision.reason",
];

#[derive(Clone, Debug)]
pub enum Symptom {
    Violation(Box<Finding>),
    /// The older release is its first side.
    Difference(Difference),
    /// The manager has stopped serving every queue.
    Hang(Box<Finding>),
}

/// A symptom without its names and amounts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Sort {
    Cause(CausePattern),
    Difference {
        aspect: Aspect,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stops_work_on: Option<Side>,
    },
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Side {
    Older,
    Newer,
}

impl Symptom {
    pub(crate) fn sort(&self) -> Sort {
        match self {
            Self::Violation(finding) => Sort::Cause(pattern_of(&finding.cause)),
            Self::Difference(Difference { aspect, stops_work_in, .. }) => {
                let stops_work_on = stops_work_in.map(|side| [Side::Older, Side::Newer][side]);
                Sort::Difference { aspect: *aspect, stops_work_on }
            }
            Self::Hang(_) => Sort::Hang,
        }
    }

    pub(crate) fn is_of(&self, sort: &Sort) -> bool {
        match (self, sort) {
            (Self::Violation(finding), Sort::Cause(pattern)) => pattern.matches("*", finding),
            (Self::Difference(own), Sort::Difference { aspect, stops_work_on: None }) => {
                own.aspect == *aspect
            }
            _ => self.sort() == *sort,
        }
    }

    pub(crate) fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Violation(finding) | Self::Hang(finding) => Some(finding),
            Self::Difference(_) => None,
        }
    }

    pub(crate) fn object(&self) -> &str {
        match self {
            Self::Violation(finding) | Self::Hang(finding) => &finding.object,
            Self::Difference(difference) => &difference.object,
        }
    }

    /// Whether it shows at rest, so that the last act is what brought it about.
    pub(crate) fn follows_last_act(&self) -> bool {
        match self {
            Self::Violation(finding) => finding.overdue_after_ms.is_some(),
            Self::Difference(_) => true,
            Self::Hang(_) => false,
        }
    }

    /// What the names of its files begin with.
    pub(crate) fn stem(&self) -> String {
        match self {
            Self::Violation(finding) => finding.cause.code().to_string(),
            Self::Difference(it) => format!("{}-differs", json!(it.aspect).as_str().unwrap_or("")),
            Self::Hang(_) => "manager-hangs".into(),
        }
    }
}

fn pattern_of(cause: &Cause) -> CausePattern {
    let fields = json!(cause);
    let texts = SORTS.map(|path| (path, fields.at(path))).into_iter().filter(|it| it.1.is_string());
    let all = fields.as_object().into_iter().flatten().map(|(name, it)| (name.as_str(), it));
    let flags = all.filter(|it| it.1.is_boolean());
    let mut pattern =
        Map::from_iter(texts.chain(flags).map(|(name, it)| (name.into(), it.clone())));
    if let Cause::KeepsFailing { error, .. } = cause {
        pattern.insert("error".into(), without_names(error).into());
    }
    CausePattern::deserialize(pattern).expect("they are fields of this very cause")
}

/// In a generated history, each name has a digit.
fn without_names(error: &str) -> String {
    let is_name = |word: &str| word.contains(|it: char| it.is_ascii_digit());
    error.split(' ').map(|it| if is_name(it) { "*" } else { it }).join(" ")
}

#[test]
fn errors_are_of_one_sort_if_they_differ_only_in_names() {
    let sort = |error: &str| {
        pattern_of(&Cause::KeepsFailing { controller: "job".into(), error: error.into() })
    };
    assert_eq!(sort(r#""job-j1-a0b" is invalid"#), sort(r#""job-j12-ffe" is invalid"#));
    assert_ne!(sort(r#""job-j1-a0b" is invalid"#), sort(r#""job-j1-a0b" not found"#));
}

#[test]
fn a_sort_leaves_out_names_and_amounts_and_matches_its_finding() {
    let count = |counter: &str, claimed| {
        let (counter, counts_deactivated) = (counter.into(), false);
        let cause = Cause::WrongCount { counter, claimed, actual: 0, counts_deactivated };
        Symptom::Violation(
            Finding::new(cause.code().check(), "ClusterQueue/a".into(), cause).into(),
        )
    };
    let sort = count("pending", 1).sort();
    assert_eq!(sort, count("pending", 2).sort());
    assert!(count("pending", 5).is_of(&sort));
    assert!(!count("admitted", 1).is_of(&sort));
}
