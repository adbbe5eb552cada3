//! The findings that are known already. A history that shows one of them is counted, and is neither
//! shrunk nor reported.

use queueproof_lab::steps::History;
use queueproof_model::{release::Release, span::Span, versioned, yaml};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    features::{self, Features},
    symptom::{Sort, Symptom},
};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    format: u32,
    pub known: Vec<Known>,
}

/// One way in which a known fault or difference shows. Several may have the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Known {
    pub name: String,
    pub(crate) shows: Sort,
    /// The features that the history must have. `a|b` stands for either of two.
    pub(crate) needs: Features,
    /// The releases that have it, or for a difference the older ones. With none, all have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) releases: Vec<Span>,
    /// For a difference, the newer releases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) against: Vec<Span>,
}

impl Known {
    pub(crate) fn is_needed_by(&self, features: &Features) -> bool {
        self.needs.iter().all(|need| need.split('|').any(|it| features.contains(it)))
    }

    /// Whether the two are one finding, of which one history has been shrunk further.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.shows == other.shows
            && (self.shows == Sort::Hang
                || self.is_needed_by(&other.needs)
                || other.is_needed_by(&self.needs))
    }

    /// `releases` are the two that are compared, or else those that have led.
    fn is_in(&self, releases: &[&Release]) -> bool {
        let holds = |spans: &[Span], release: &&Release| {
            spans.is_empty() || spans.iter().any(|it| it.holds(&release.version))
        };
        match (&self.shows, releases) {
            (Sort::Difference { .. }, [older, newer]) => {
                holds(&self.releases, older) && holds(&self.against, newer)
            }
            _ => releases.iter().any(|it| holds(&self.releases, it)),
        }
    }
}

impl Baseline {
    /// The text of the one that comes with queueproof.
    pub const BUILT_IN: &str = include_str!("../baseline.yaml");

    pub fn built_in() -> Self {
        let document = yaml::parse(Self::BUILT_IN).map_err(|error| error.to_string());
        document.and_then(Self::read).expect("a test reads it")
    }

    pub fn read(document: Value) -> Result<Self, String> {
        versioned::parse(document, FORMAT, |_| {})
    }

    /// The known finding that a history's symptom is taken for.
    pub fn explanation(
        &self,
        symptom: &Symptom,
        (history, settings): (&History, &Value),
        releases: &[&Release],
    ) -> Option<&Known> {
        let features = features::of(history, settings, Some(symptom));
        let is_it = |it: &&Known| {
            symptom.is_of(&it.shows) && it.is_in(releases) && it.is_needed_by(&features)
        };
        self.known.iter().filter(is_it).max_by_key(|it| it.needs.len())
    }

    /// The known hang that a history would bring about. It would end all the others of its cluster.
    pub(crate) fn hang_in(
        &self,
        (history, settings): (&History, &Value),
        releases: &[&Release],
    ) -> Option<&Known> {
        let features = features::of(history, settings, None);
        let mut hangs = self.known.iter().filter(|it| it.shows == Sort::Hang);
        hangs.find(|it| it.is_in(releases) && it.is_needed_by(&features))
    }
}

#[cfg(test)]
mod tests {
    use queueproof_judge::{Cause, Finding};
    use queueproof_lab::ScenarioFile;
    use queueproof_store::Table;
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn history(objects: Value, steps: Value) -> History {
        let file = json!({"format": 2, "releases": ["0.18.1"], "objects": objects, "steps": steps});
        ScenarioFile::read(file).unwrap().history()
    }

    #[rstest]
    #[case::the_known_one("a", "0.18.1", true, true)]
    #[case::another_job_was_resized("b", "0.18.1", true, false)]
    #[case::a_release_that_has_mended_it("a", "0.19.2", true, false)]
    #[case::another_cause("a", "0.18.1", false, false)]
    fn a_known_fault_hides_no_other(
        #[case] resized: &str,
        #[case] release: &str,
        #[case] has_its_cause: bool,
        #[case] is_known: bool,
    ) {
        let known = json!({"name": "old", "shows": {"cause": {"code": "workload-missing"}}, "needs": ["subject.step.resize|subject.step.edit"], "releases": ["..0.19.0"]});
        let baseline = Baseline::read(json!({"format": 1, "known": [known]})).unwrap();
        let resize = json!({"resize": {"job": format!("Job/{resized}"), "pods": 2}});
        let history = history(
            json!([]),
            json!([{"submit": {"name": "a"}}, {"submit": {"name": "b"}}, resize]),
        );
        let cause = if has_its_cause { Cause::WorkloadMissing } else { Cause::ActiveThoughStopped };
        let symptom =
            Symptom::Violation(Finding::new(cause.code().check(), "Job/h1/a".into(), cause).into());
        let release = Table::built_in().unwrap().kueue(release).unwrap();
        let found = baseline.explanation(&symptom, (&history, &json!({})), &[&release]);
        assert_eq!(found.is_some(), is_known);
    }

    #[rstest]
    #[case("left", true)]
    #[case("other", false)]
    fn a_history_that_would_hang_the_manager_is_known_beforehand(
        #[case] parent: &str,
        #[case] hangs: bool,
    ) {
        let cohort =
            |name, spec| json!({"kind": "Cohort", "metadata": {"name": name}, "spec": spec});
        let cohorts =
            json!([cohort("root", json!({})), cohort("left", json!({"parentName": "root"}))]);
        let edit =
            json!([{"edit": {"object": "Cohort/root", "patch": {"spec": {"parentName": parent}}}}]);
        let (baseline, release) =
            (Baseline::built_in(), Table::built_in().unwrap().kueue("0.18.1").unwrap());
        assert_eq!(
            baseline.hang_in((&history(cohorts, edit), &json!({})), &[&release]).is_some(),
            hangs
        );
    }
}
