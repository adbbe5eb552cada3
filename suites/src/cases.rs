//! A scenario that is a list of cases, each of one rule of a contract.

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use queueproof_judge::Check;
use queueproof_lab::{
    Kueue, Scenario,
    rules::{Case, RuleLab},
};

type Story = Box<dyn for<'a> Fn(&'a Case<'a>) -> LocalBoxFuture<'a, Result<()>>>;

pub(crate) struct Cases {
    kueue: Kueue,
    operator: Option<&'static str>,
    check: Check,
    cases: Vec<(&'static str, String, Story)>,
}

impl Cases {
    /// A claim that fails violates `check`.
    pub(crate) fn new(kueue: Kueue, operator: Option<&'static str>, check: Check) -> Self {
        Self { kueue, operator, check, cases: Vec::new() }
    }

    pub(crate) fn case(
        mut self,
        rule: &'static str,
        about: &str,
        story: impl AsyncFn(&Case) -> Result<()> + Copy + 'static,
    ) -> Self {
        let story: Story = Box::new(move |case| async move { story(case).await }.boxed_local());
        self.cases.push((rule, about.into(), story));
        self
    }

    pub(crate) fn scenario(self, name: &str, about: &str) -> Scenario {
        let release = self.kueue.release().to_owned();
        let releases = Vec::from_iter([release.as_str()].into_iter().chain(self.operator));
        Scenario::new(name, about, &releases, async move |lab| {
            let bench = RuleLab::new(lab, &self.kueue, self.operator, self.check).await?;
            for (rule, about, story) in &self.cases {
                bench.case(rule, about, async |case| story(case).await).await?;
            }
            Ok(())
        })
    }
}
