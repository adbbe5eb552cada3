//! The course of a rehearsal: load the input, make the plan, take the stages on a cluster, and judge.

use std::{fs, rc::Rc};

use anyhow::{Result, bail};
use futures::future::OptionFuture;
use queueproof_judge::{Check, Verdict};
use queueproof_lab::{Lab, Needs, Scenario, Settings};
use queueproof_model::BadInput;
use queueproof_plan::{Plan, Route};
use queueproof_store::Store;

use crate::{differences::Differences, load::Loaded, request::Rehearsal, stages::Stages};

pub(crate) const NAME: &str = "rehearsal";
const ABOUT: &str = "Your own objects go through the upgrade";

impl Rehearsal {
    /// `record_and_judge` runs a scenario on a new cluster, and returns its verdict. `interruption`
    /// is heeded only before that.
    pub async fn run(
        self,
        settings: &Settings,
        interruption: impl Future<Output = ()>,
        record_and_judge: impl AsyncFnOnce(Scenario) -> Result<Verdict>,
    ) -> Result<Verdict> {
        let (store, sources) = (Store::open()?, settings.sources());
        let loaded = Loaded::of(self, &store, settings).await?;
        let route = Route::find(&store, &sources, loaded.from.clone(), loaded.to.clone()).await?;
        let releases = loaded.releases(&route, &store)?;
        let releases = Vec::from_iter(releases.iter().map(String::as_str));
        if !route.missing.is_empty() {
            // Its set-up fails, and leaves a report that says how to get the release.
            let why = route.missing.join(" ");
            let scenario = Scenario::new(NAME, ABOUT, &releases, async move |_| bail!("{why}"));
            return record_and_judge(scenario.needs(Needs::RealSubjects)).await;
        }
        let plan = Plan::new(&loaded.cluster, route).await?;
        if plan.kustomization.is_some() {
            store.tools(&["kubectl"], &sources).await?;
        }

        let (wanted, queues) = (&loaded.wanted, &loaded.input.queue_objects);
        let differences = wanted
            .to
            .as_ref()
            .map(|_| Differences::explore(queues, &plan, wanted.explores_for, settings));
        let differences = tokio::select! {
            biased;
            differences = OptionFuture::from(differences) => differences,
            () = interruption => bail!("it was interrupted"),
        };
        let script = wanted.script.as_ref().map(fs::read).transpose()?;

        let stages = Rc::new(Stages { loaded, plan, refusal: Default::default() });
        let shared = stages.clone();
        let story = async move |lab: &Lab| {
            OptionFuture::from(differences.as_ref().map(|it| it.record(lab))).await.transpose()?;
            shared.run(lab).await
        };
        let scenario = Scenario::new(NAME, ABOUT, &releases, story)
            .rehearsing(stages.intended(), stages.loaded.masker.clone())
            .needs(Needs::RealSubjects)
            .requires(&[Check::ObjectsKept, Check::MeaningKept, Check::NewJobRuns]);
        let scenario = script.iter().fold(scenario, |it, script| it.running_script(script));
        let remarks = stages.loaded.input.remarks.iter();
        let verdict =
            record_and_judge(remarks.fold(scenario, |it, remark| it.remark(remark))).await;
        stages.refusal.get().map_or(verdict, |refusal| bail!(BadInput(refusal.clone())))
    }
}
