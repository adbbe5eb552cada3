//! Seeded choices, among the features that a batch or a history has drawn.

use std::ops::RangeInclusive;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use self::Feature::*;

macro_rules! features {
    ($($name:ident),+) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(super) enum Feature { $($name),+ }

        const FEATURES: &[Feature] = &[$(Feature::$name),+];
    };
}

features!(
    // Of the queues.
    NestedCohorts,
    Limits,
    Flavors,
    Taints,
    Labels,
    Fungibility,
    Preemption,
    StrictOrder,
    Weights,
    Priorities,
    Checks,
    MoreResources,
    // Of the jobs.
    Pods,
    Servers,
    CronJobs,
    PartialAdmission,
    Elastic,
    Indexed,
    ExecutionTime,
    OddTemplates,
    Slices,
    // Of the acts.
    Failures,
    Holds,
    Resizes,
    Deactivation,
    JobEdits,
    QueueEdits,
    FlavorEdits,
    QueueDeletion,
    Stops,
    NodeChanges,
    Hurry,
    // Of the settings.
    Timeouts
);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// With every feature and fault.
    Full,
    /// With no race, timer or fault, which would make two runs of a history differ by chance.
    Comparable,
    /// Batch Jobs come and go, and nobody touches the queues.
    Everyday,
    /// Jobs and pods are dispatched to so many workers, whose links are cut.
    Fleet { workers: usize },
}

pub(super) struct Rng {
    numbers: Xoshiro256PlusPlus,
    features: Vec<Feature>,
    /// Whether the queues preempt, and the jobs are sized and ranked to make them do so.
    pub(super) is_contended: bool,
    /// Whether all jobs are plain Jobs that run until they are ended whole.
    pub(super) is_plain: bool,
    pub(super) style: Style,
}

impl Rng {
    pub(super) fn new(seed: u64, batch: usize, style: Style) -> Self {
        let of_seed: u64 = Xoshiro256PlusPlus::seed_from_u64(seed).random();
        let numbers = Xoshiro256PlusPlus::seed_from_u64(of_seed.wrapping_add(batch as u64));
        let is_allowed = |feature: &Feature| match style {
            Style::Full => true,
            Style::Comparable => ![Hurry, Holds, ExecutionTime, Timeouts].contains(feature),
            Style::Fleet { .. } => {
                [Priorities, Preemption, StrictOrder, Pods, Failures, Deactivation, Stops]
                    .contains(feature)
            }
            Style::Everyday => [Labels, Taints, Priorities].contains(feature),
        };
        let features = FEATURES.iter().copied().filter(is_allowed).collect();
        Self { numbers, features, is_contended: false, is_plain: false, style }
    }

    /// Leaves out all that needs a job or its pods.
    pub(super) fn make_plain(&mut self) {
        let of_jobs = [Pods, Servers, CronJobs, Elastic, Indexed, ExecutionTime, OddTemplates];
        let of_acts = [Failures, Holds, Resizes, JobEdits];
        self.features.retain(|it| !of_jobs.contains(it) && !of_acts.contains(it));
        self.is_plain = true;
    }

    pub(super) fn with_fewer_features(&mut self, kept: f64) -> Self {
        let features = self.features.clone().into_iter().filter(|_| self.chance(kept)).collect();
        let is_contended = self.chance(0.6);
        let numbers = Xoshiro256PlusPlus::from_rng(&mut self.numbers);
        Self { numbers, features, is_contended, ..*self }
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub(super) fn chance(&mut self, of: f64) -> bool {
        self.numbers.random_bool(of)
    }

    pub(super) fn uses(&mut self, feature: Feature, chance: f64) -> bool {
        self.has(feature) && self.chance(chance)
    }

    pub(super) fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.numbers.random_range(range)
    }

    pub(super) fn one_of<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.choose(&mut self.numbers)
    }

    pub(super) fn pick<T: Clone, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.number(0..=N as u32 - 1) as usize].clone()
    }

    /// By the weights, among those that need no feature or one that it has.
    pub(super) fn weighted<T: Copy>(&mut self, choices: &[(Option<Feature>, u32, T)]) -> T {
        let weight = |it: &(Option<Feature>, u32, T)| {
            if it.0.is_none_or(|it| self.features.contains(&it)) { it.1 } else { 0 }
        };
        choices.choose_weighted(&mut self.numbers, weight).unwrap_or(&choices[0]).2
    }
}
