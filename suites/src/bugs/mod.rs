//! The public bugs of Kueue that need code: Spark's operator, or a change to how Kueue is installed.
//! The others are files. A story here makes no claim, so that the general checks have to find the bug.

mod installation;
mod restart;
mod spark;
mod upgrade;

use anyhow::Result;
use queueproof_judge::Check;
use queueproof_lab::{
    Kueue, Needs, Scenario,
    rules::{Case, RuleLab},
};

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let of_spark = spark::scenarios().into_iter().flatten();
    let others = upgrade::scenarios().into_iter().chain([restart::scenario()]);
    installation::scenarios().into_iter().chain(of_spark).chain(others)
}

/// The story gets the namespace `team`, whose queue has 4 CPU and preempts.
fn bug(
    (id, about): (&str, &str),
    kueue: Kueue,
    operator: Option<&'static str>,
    story: impl AsyncFn(&Case) -> Result<()> + 'static,
) -> Scenario {
    let release = kueue.release().to_owned();
    let releases = Vec::from_iter([release.as_str()].into_iter().chain(operator));
    Scenario::new(&format!("bug-{id}-{release}"), about, &releases, async move |lab| {
        let bench = RuleLab::new(lab, &kueue, operator, Check::AdmissionRules).await?;
        lab.step("bring the bug out").await?;
        story(&bench.new_case("team").await?).await
    })
    .needs(Needs::RealSubjects)
}

/// One scenario for each release that has a bug, and one for each that must not.
fn on(with: &[&str], without: &[&str], shows: impl Fn(&str) -> Scenario) -> Vec<Scenario> {
    let unaffected = without.iter().map(|release| shows(release).unaffected());
    with.iter().map(|release| shows(release)).chain(unaffected).collect()
}
