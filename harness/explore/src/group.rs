//! The histories that show one symptom, and the one that stands for them.

use itertools::Itertools;
use queueproof_judge::{Verdict, behaviour};
use queueproof_lab::steps::History;

use crate::{
    baseline::{Baseline, Known},
    causes::{Clues, first_violation, name_of},
    features::{self, Features},
    outcome::Outcome,
    setup::Setup,
    shared_cluster::Breakdown,
    symptom::{Sort, Symptom},
};

/// A group keeps so many histories beside its example. Any of them may have another fault behind it.
const MOST_OTHERS: usize = 8;

pub(crate) struct Group {
    /// Of its files.
    pub(crate) name: String,
    pub(crate) histories: u64,
    /// The smallest of them, and later the smallest that it was shrunk to.
    pub(crate) example: Example,
    pub(crate) others: Vec<Example>,
    /// In how many replays it showed, of how many, if any was played.
    pub(crate) shown: Option<(usize, usize)>,
    /// Whether replays were judged, and none failed. That counts only if it never has.
    pub(crate) is_cleared: bool,
    /// If the manager broke down, the histories that were under way. The example is one of them.
    pub(crate) breakdown: Option<(Breakdown, Vec<History>)>,
}

pub(crate) struct Example {
    pub(crate) setup: Setup,
    pub(crate) outcome: Outcome,
    pub(crate) symptom: Symptom,
}

impl Example {
    pub(crate) fn of(setup: &Setup, outcome: Outcome) -> Option<Self> {
        Some(Self::new(setup, outcome.symptom()?, outcome))
    }

    /// A history with a difference is cut after the step at which that shows.
    pub(crate) fn new(setup: &Setup, symptom: Symptom, mut outcome: Outcome) -> Self {
        if let Symptom::Difference(difference) = &symptom {
            outcome.played.steps.truncate(outcome.steps_until(difference));
        }
        Self { setup: setup.clone(), symptom, outcome }
    }

    pub(crate) fn clues(&self) -> Clues {
        Clues::of(self.symptom.object(), &self.outcome.played, &self.outcome.recording.1)
    }

    pub(crate) fn features(&self) -> Features {
        features::of(&self.outcome.played, &self.setup.settings, Some(&self.symptom))
    }

    /// A difference is also known if one release shows a known fault at the same step.
    pub(crate) fn known_in<'a>(&self, baseline: &'a Baseline) -> Option<&'a Known> {
        let Self { outcome, setup, symptom } = self;
        let played = (&outcome.played, &setup.settings);
        let releases = Vec::from_iter(outcome.sides().flat_map(Outcome::releases));
        let is_at_the_end =
            outcome.has_acted.iter().filter(|it| **it).count() == outcome.played.steps.len();
        let by_fault = |side: &Outcome| {
            let fault = Symptom::Violation(first_violation(&side.report)?.clone().into());
            baseline.explanation(&fault, played, &side.releases())
        };
        let sides = outcome.sides().filter(|_| outcome.other.is_some() && is_at_the_end);
        baseline.explanation(symptom, played, &releases).or(sides.filter_map(by_fault).next())
    }

    /// What a duty that is never done followed. One sort of cause, such as work that fits and waits,
    /// has a different fault behind it after each kind of act.
    fn trigger(&self) -> Option<String> {
        self.outcome.played.acts().last().filter(|_| self.symptom.follows_last_act()).map(name_of)
    }

    /// A difference that shows before the last act may be over once the slower release has caught up.
    pub(crate) fn is_shown_by(&self, outcome: &Outcome) -> bool {
        outcome.symptom().is_some_and(|symptom| {
            let is_last = |difference| {
                let later = outcome.played.steps[outcome.steps_until(difference)..].to_vec();
                History { objects: Vec::new(), steps: later }.acts().next().is_none()
            };
            symptom.sort() == self.symptom.sort()
                && if let Symptom::Difference(it) = &symptom { is_last(it) } else { true }
        })
    }

    /// Whether each of these replays shows its difference, and each release behaves alike in them all.
    pub(crate) fn is_repeated_by(&self, replays: &[Outcome]) -> bool {
        let are_alike = |(own, other): (&Outcome, &Outcome)| {
            let runs = own.report.behaviour.as_ref().zip(other.report.behaviour.as_ref());
            runs.is_some_and(|it| behaviour::compare(it.into()).differences.is_empty())
        };
        replays.iter().all(|it| self.is_shown_by(it))
            && replays
                .iter()
                .tuple_windows()
                .all(|(own, next)| own.sides().zip(next.sides()).all(are_alike))
    }

    /// The short names of the releases that are compared.
    pub(crate) fn releases(&self) -> Vec<String> {
        let firsts = self.outcome.sides().filter_map(|it| it.recording.0.subjects.first());
        firsts.map(|it| it.short_name()).collect()
    }

    pub(crate) fn about(&self) -> String {
        match &self.symptom {
            Symptom::Violation(it) => format!("{} {}", it.object, it.message),
            Symptom::Hang(it) => format!("The manager hangs: {} {}", it.object, it.message),
            Symptom::Difference(it) => {
                let each = it.sides.iter().zip(self.releases());
                format!(
                    "{} {}",
                    it.object,
                    each.map(|(is, on)| format!("{is} on {on}")).join(", and ")
                )
            }
        }
    }

    fn is_violation(&self) -> bool {
        self.outcome.report.verdict == Verdict::Fail && !self.outcome.was_bare
    }

    /// The order in which examples are preferred.
    fn rank(&self) -> (bool, usize) {
        (!self.is_violation(), self.outcome.played.steps.len())
    }
}

impl Group {
    pub(crate) fn of(example: Example) -> Self {
        let (name, others) = (example.symptom.stem(), Vec::new());
        Self {
            name,
            histories: 1,
            example,
            others,
            shown: None,
            is_cleared: false,
            breakdown: None,
        }
    }

    /// If not, it is a suspect: a violation but for a lack of CPU, a violation by bare Workloads, or a
    /// difference that has not been proved.
    pub(crate) fn is_finding(&self) -> bool {
        match self.example.symptom {
            Symptom::Difference(_) => self.is_proved(),
            _ => self.example.is_violation(),
        }
    }

    pub(crate) fn is_proved(&self) -> bool {
        self.shown.is_some_and(|(shown, _)| shown > 0)
    }

    /// Whether the two are taken for one before they are shrunk.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let key = |it: &Self| match &it.breakdown {
            Some((how, _)) => Err(*how),
            None => Ok((it.example.symptom.sort(), it.example.trigger())),
        };
        key(self) == key(other)
    }

    /// Returns whether the other's example is the better, and has become its own.
    pub(crate) fn absorb(&mut self, mut other: Self) -> bool {
        let is_better = other.example.rank() < self.example.rank();
        if is_better {
            std::mem::swap(&mut self.example, &mut other.example);
            self.breakdown = other.breakdown;
        }
        self.histories += other.histories;
        self.others.push(other.example);
        self.others.sort_by_key(Example::rank);
        self.others.truncate(MOST_OTHERS);
        is_better
    }

    /// Once it is shrunk, the histories that lack what its fault needs have another fault.
    pub(crate) fn split_off_others(&mut self) -> Option<Self> {
        let (known, others) = (self.as_known(), std::mem::take(&mut self.others));
        let is_split = self.is_proved() && self.breakdown.is_none();
        let mut unlike =
            others.into_iter().filter(|it| is_split && !known.is_needed_by(&it.features()));
        let mut group = Self::of(unlike.next()?);
        for example in unlike {
            group.absorb(Self::of(example));
        }
        self.histories -= group.histories;
        Some(group)
    }

    /// Its entry in a baseline.
    pub(crate) fn as_known(&self) -> Known {
        let (shows, needs): (Sort, _) = (self.example.symptom.sort(), self.example.features());
        Known { name: self.name.clone(), shows, needs, releases: Vec::new(), against: Vec::new() }
    }
}
