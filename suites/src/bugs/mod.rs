//! Public bugs of Kueue. A story here only acts: it makes no claim and demands no start, so that
//! the general checks have to find the bug.

mod charges;
mod elastic;
mod lifecycle;
mod queues;
mod scheduler;
mod spark;
mod upgrade;

use anyhow::Result;
use queueproof_judge::{Check, Expectation};
use queueproof_lab::{
    Kueue, Needs, Scenario,
    rules::{Case, RuleLab},
};

use crate::releases::*;

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    [
        queues::scenarios(),
        scheduler::scenarios(),
        lifecycle::scenarios(),
        charges::scenarios(),
        elastic::scenarios(),
        spark::scenarios(),
        upgrade::scenarios(),
    ]
    .into_iter()
    .flatten()
}

/// A bug, the story that brings it out, and what the checks must say of it.
struct Bug<Story> {
    id: &'static str,
    about: &'static str,
    story: Story,
    with_spark: bool,
    configure: fn(Kueue) -> Kueue,
    findings: Vec<Expectation>,
    consequences: Vec<Expectation>,
    deviations: Vec<&'static str>,
}

/// The story gets the namespace `team`, whose queue has 4 CPU and preempts.
fn bug<Story>(id: &'static str, about: &'static str, story: Story) -> Bug<Story> {
    Bug {
        id,
        about,
        story,
        with_spark: false,
        configure: |it| it,
        findings: Vec::new(),
        consequences: Vec::new(),
        deviations: Vec::new(),
    }
}

impl<Story: AsyncFn(&Case) -> Result<()> + Copy + 'static> Bug<Story> {
    fn with_spark(self) -> Self {
        Self { with_spark: true, configure: Kueue::queueing_spark, ..self }
    }

    fn configured(self, configure: fn(Kueue) -> Kueue) -> Self {
        Self { configure, ..self }
    }

    fn found_by(mut self, finding: Expectation) -> Self {
        self.findings.push(finding);
        self
    }

    fn may_lead_to(mut self, finding: Expectation) -> Self {
        self.consequences.push(finding);
        self
    }

    /// The release table excuses it elsewhere. Here it counts.
    fn known_as(mut self, deviation: &'static str) -> Self {
        self.deviations.push(deviation);
        self
    }

    /// One scenario for each release that has the bug, and one for each that must not.
    fn on(self, with: &[&'static str], without: &[&'static str]) -> Vec<Scenario> {
        let shows = with.iter().map(|release| {
            let expected = self.findings.iter().cloned();
            let scenario = self.scenario(release, self.about).needs(Needs::RealSubjects);
            self.consequences
                .iter()
                .cloned()
                .fold(expected.fold(scenario, Scenario::expects), Scenario::allows)
        });
        let is_absent = without.iter().map(|&release| {
            // 0.20-pre lacks the fixes of 0.20.
            let needs =
                if release == TARGET { Needs::TheVeryReleases } else { Needs::RealSubjects };
            // The check that finds it first must have had its chance.
            let checks = Vec::from_iter(self.findings.first().and_then(|it| it.cause.check()));
            self.scenario(release, &format!("Not on this release: {}", self.about))
                .needs(needs)
                .requires(&checks)
        });
        shows.chain(is_absent).collect()
    }

    fn scenario(&self, release: &'static str, about: &str) -> Scenario {
        let Self { story, configure, with_spark, .. } = *self;
        let operator = with_spark.then_some(KUBEFLOW);
        let releases = Vec::from_iter([release].into_iter().chain(operator));
        let scenario = Scenario::new(
            &format!("bug-{}-{release}", self.id),
            about,
            &releases,
            async move |lab| {
                let bench = RuleLab::new(
                    lab,
                    &configure(Kueue::new(release)),
                    operator,
                    Check::AdmissionRules,
                )
                .await?;
                lab.step("bring the bug out").await?;
                story(&bench.new_case("team").await?).await
            },
        );
        self.deviations.iter().fold(scenario, |scenario, id| scenario.denies(id))
    }
}
