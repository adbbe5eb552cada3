//! Makes a scenario of a rehearsal, and checks all that can be checked with no cluster.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use queueproof_cluster::Provider;
use queueproof_judge::Check;
use queueproof_lab::{Needs, Scenario, Settings};
use queueproof_model::{
    intended::Intended,
    object::{Object, ObjectId},
};
use queueproof_plan::{Plan, Route};
use queueproof_store::Store;
use serde_json::Value;

use super::{
    edit::Edit,
    input::Input,
    installation,
    left_out::Reason,
    operators,
    request::Rehearsal,
    script,
    story::{Refusals, Story},
    surroundings, user_jobs,
};

const NAME: &str = "rehearsal";
const ABOUT: &str = "Your own objects go through the upgrade";

impl Rehearsal {
    pub async fn scenario(mut self, settings: &Settings) -> Result<(Scenario, Refusals)> {
        let (store, provider) = (Store::open()?, settings.provider()?);
        let platform_values = self.take_platform_values();
        if self.given.values.is_none() {
            let seen = self.cluster(&provider)?.0.installation.helm_values;
            self.given.values = seen.map(installation::readable_values);
        }
        let from = self.cluster(&provider)?.0.release(&store.table)?;
        let to = self.target(&from, &store)?;
        self.to = self.to.map(|_| to.name.clone());
        let mut masker = queueproof_recorder::new_masker()?;
        let mut input = Input::of(&self, &from, &masker)?;
        // Helm needs these as they are, so they can be masked only where they come out again.
        [&input.values, &platform_values].into_iter().for_each(|it| masker.learn_values(it));
        let operators = match self.compares_behaviour() {
            true => operators::choose(&mut input, &store, &provider)?,
            false => Vec::new(),
        };
        name_the_rest(&mut input, &provider);
        let edit = self.apply.as_ref().map(|it| Edit::of(it, &mut input, &masker)).transpose()?;
        let tools = match &self.script {
            Some(script) => Some(script::prepare(script, &store, settings).await?),
            None => None,
        };

        let route = Route::find(&store, &settings.sources(), from.clone(), to).await?;
        let (cluster, remark) = self.cluster(&provider)?;
        let releases =
            [self.releases(&route, cluster.installation.installed_by, &store)?, operators.clone()]
                .concat();
        let (releases, refusals) =
            (Vec::from_iter(releases.iter().map(String::as_str)), Refusals::default());
        if !route.missing.is_empty() {
            // Its set-up fails, and leaves a report that says how to get the release.
            let why = route.missing.join(" ");
            let scenario = Scenario::new(NAME, ABOUT, &releases, async move |_| bail!("{why}"));
            return Ok((scenario.needs(Needs::RealSubjects), refusals));
        }
        let plan = Plan::new(&cluster, route).await?;
        let (mut intended, mut remarks) = (self.intended.clone(), input.remarks.clone());
        intended.iter_mut().for_each(|it| it.mask(&masker));
        intended.extend(edit.iter().flat_map(|it| it.intended(&self.intended)));
        intended.extend(Intended::dormant_topology(&from).filter(|_| !input.turns_topology_on));
        if plan.kustomization.is_some() {
            store.tools(&["kubectl"], &settings.sources()).await?;
        }
        if self.and_back {
            intended.extend(plan.intended_back());
        }
        if self.platform.is_none() {
            intended.extend(plan.intended());
        }
        if self.runs_the_plan() {
            intended.extend(plan.accepted_losses());
        }
        remarks.extend(remark);
        if !self.compares_behaviour() {
            remarks
                .push("With no --to, no probe job was added to your queues, and what they admit is not judged.".into());
        }
        if self.platform.is_some() {
            remarks.push("The platform chart is queueproof's own model of Hopsworks'.".into());
        }
        let story = Story {
            wanted: self,
            input,
            edit,
            platform_values,
            plan,
            operators,
            tools,
            refusals: refusals.clone(),
        };
        let scenario =
            Scenario::new(NAME, ABOUT, &releases, async move |lab| story.tell(lab).await)
                .rehearsing(intended, masker)
                .needs(Needs::RealSubjects)
                .requires(&[Check::ObjectsKept, Check::MeaningKept, Check::NewJobRuns]);
        Ok((remarks.iter().fold(scenario, |it, remark| it.remark(remark)), refusals))
    }
}

/// For when it is settled which jobs can be tried.
fn name_the_rest(input: &mut Input, provider: &Provider) {
    if matches!(provider, Provider::Existing(_)) {
        for copy in input.backlog.drain(..) {
            input.left_out.add(Reason::NoEtcd, copy.manifest.id());
        }
    }
    if let Some(rest) = input.left_out.0.get(&Reason::NotInSample) {
        let (taken, all) = (input.backlog.len(), input.backlog.len() + rest.len());
        input.remarks.push(format!("Your backlog was sampled: {taken} of its {all} Workloads were taken, from the head of each queue."));
    }
    let mut turns = user_jobs::chosen_in_turn(&input.jobs).into_iter();
    input.leave_out_jobs(|_| (turns.next() == Some(false)).then_some(Reason::TooMany));
    for alike in input.jobs.iter().flat_map(|it| &it.alike) {
        input.left_out.add(Reason::Alike, alike);
    }
    let seeded = BTreeSet::from_iter(surroundings::namespaces(input).iter().map(Object::id));
    for unused in
        input.others.iter().filter(|it| it.kind() == "Namespace" && !seeded.contains(&it.id()))
    {
        input.left_out.add(Reason::EmptyNamespace, unused.id());
    }
    let is_unused =
        |it: &mut Value| !seeded.contains(&ObjectId::new("Namespace", "", it.namespace()));
    for unused in input.limits.extract_if(.., is_unused) {
        input.left_out.add(Reason::EmptyNamespace, unused.id());
    }
}
