//! Do the runs of a scenario agree?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_judge::{Report, Severity, Verdict};

/// What must be the same in every run.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Comparable {
    outcome: Verdict,
    /// Checks and known deviations. How many objects each hits may depend on timing.
    found: BTreeSet<String>,
    snapshots: [String; 2],
}

/// The rounds in which each scenario went each way.
#[derive(Default)]
pub(super) struct Agreement(BTreeMap<String, BTreeMap<Comparable, BTreeSet<usize>>>);

impl Agreement {
    pub(super) fn add(&mut self, round: usize, report: Report) {
        let weighty = report.findings.into_iter().filter(|it| it.severity != Severity::Note);
        let essence = Comparable {
            outcome: report.outcome,
            found: weighty.map(|it| it.deviation.unwrap_or(it.check.to_string())).collect(),
            snapshots: [report.snapshots.preserved, report.snapshots.changes],
        };
        self.0.entry(report.scenario).or_default().entry(essence).or_default().insert(round);
    }

    /// A scenario whose runs differ fails, though each may have passed.
    pub(super) fn by_scenario(&self) -> impl Iterator<Item = (Verdict, String)> {
        self.0.iter().map(|(name, ways)| match Vec::from_iter(ways)[..] {
            [(&Comparable { outcome, .. }, rounds)] => {
                (outcome, format!("{name}: {outcome}, and the same in all {} rounds", rounds.len()))
            }
            _ => {
                let groups = Vec::from_iter(ways.values());
                (Verdict::Fail, format!("{name} DIFFERS between the rounds {groups:?}"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::LazyLock};

    use queueproof_judge::Policy;
    use rstest::rstest;

    use super::*;

    static RECORDED: LazyLock<Report> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bench/recording");
        queueproof_judge::check(&folder, &Policy::default()).unwrap().remove(0)
    });

    fn with_a_second_of_three_runs(change: fn(&mut Report)) -> Vec<(Verdict, String)> {
        let (mut agreement, mut second) = (Agreement::default(), RECORDED.clone());
        change(&mut second);
        for (round, report) in (1..).zip([RECORDED.clone(), second, RECORDED.clone()]) {
            agreement.add(round, report);
        }
        agreement.by_scenario().collect()
    }

    #[test]
    fn runs_that_differ_only_in_time_agree() {
        assert_eq!(
            with_a_second_of_three_runs(|it| it.seconds += 1.0),
            [(Verdict::Pass, "upgrade-5.1: pass, and the same in all 3 rounds".into())]
        );
    }

    #[rstest]
    #[case::outcome(|it: &mut Report| it.outcome = Verdict::Inconclusive)]
    #[case::deviations(|it: &mut Report| it.findings.clear())]
    #[case::preserved(|it: &mut Report| it.snapshots.preserved.push('x'))]
    #[case::changes(|it: &mut Report| it.snapshots.changes.push('x'))]
    fn one_run_that_differs_fails_the_scenario(#[case] change: fn(&mut Report)) {
        let [(verdict, line)] = &with_a_second_of_three_runs(change)[..] else { panic!() };
        assert_eq!(*verdict, Verdict::Fail);
        assert!(line.contains("DIFFERS") && line.contains("{2}"), "{line}");
    }
}
