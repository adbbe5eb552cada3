//! The course of a rehearsal.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use anyhow::{Result, bail, ensure};
use queueproof_judge::Check;
use queueproof_lab::{Lab, Needs, Operator, Scenario, Settings, hopsworks::Runbook};
use queueproof_model::{
    config::frameworks,
    history::{Event, Intent},
    intended::Intended,
    object::Object,
    release::Release,
    trial::{Fate, Trial},
};
use queueproof_plan::{Plan, Route};
use queueproof_store::{Store, Tools};
use serde_json::Value;

use super::{
    after_upgrade,
    input::Input,
    installation, job_trials,
    left_out::Reason,
    operators, own_queue, planned,
    probe_kind::Manager,
    probes::Probes,
    request::Rehearsal,
    script, seed, spark, surroundings,
    user_jobs::{self, UserJob},
};

const NAME: &str = "rehearsal";
const ABOUT: &str = "Your own objects go through the upgrade";

/// What the starting release has refused. It is filled while the scenario runs.
pub(crate) type Refusals = Rc<RefCell<Option<String>>>;

struct Story {
    wanted: Rehearsal,
    input: Input,
    platform_values: Value,
    plan: Plan,
    operators: Vec<String>,
    /// The tools for the user's script, if there is one.
    tools: Option<Tools>,
    refusals: Refusals,
}

impl Rehearsal {
    /// Checks all that can be checked with no cluster.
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
        let operators = match self.to {
            Some(_) => operators::choose(&mut input, &store, &provider)?,
            None => Vec::new(),
        };
        name_the_rest(&mut input);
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
        if self.to.is_none() {
            remarks
                .push("With no --to, no probe job was added to your queues, and what they admit is not judged.".into());
        }
        if self.platform.is_some() {
            remarks.push("The platform chart is queueproof's own model of Hopsworks'.".into());
        }
        let story = Story {
            wanted: self,
            input,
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

    fn runs_the_plan(&self) -> bool {
        self.script.is_none() && self.platform.is_none()
    }
}

/// For when it is settled which jobs can be tried.
fn name_the_rest(input: &mut Input) {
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
}

impl Story {
    fn from(&self) -> &Release {
        &self.plan.route.from.release
    }

    /// The platform's runbook, if the platform bundles the first release.
    fn platform(&self) -> Result<Option<Runbook>> {
        let Some(version) = self.wanted.platform.clone() else { return Ok(None) };
        let (from, input) = (self.from(), &self.input);
        let mut hops = self.plan.route.hops.iter().map(|it| &it.release);
        Ok(Some(Runbook {
            version,
            values: self.platform_values.clone(),
            kueue_values: installation::values(&self.plan, input)?,
            from: from.name.clone(),
            bridge: hops.find(|it| it.api.stored != from.api.stored).map(|it| it.name.clone()),
            to: self.plan.route.to().name.clone(),
            keeps_topologies: from.topology_aware || input.turns_topology_on,
        }))
    }

    /// What the plan's script does about a warning says nothing of another script.
    fn plan_lines(&self) -> impl Iterator<Item = String> {
        let by_phases = |id| {
            self.wanted.script.is_none()
                && [queueproof_plan::TOPOLOGY_NAME, queueproof_plan::SPARK_RESTARTS].contains(&id)
        };
        let warnings = self.plan.warnings.iter().filter(|_| self.wanted.to.is_some());
        warnings.map(move |it| match self.wanted.runs_the_plan() || by_phases(it.id) {
            true => format!("{} {}", it.level, it.in_one_line()),
            false => format!("{}: {}", it.some_objects(), it.harm),
        })
    }

    async fn tell(&self, lab: &Lab) -> Result<()> {
        for objects in self.input.left_out.groups() {
            lab.session.recorder.append(Event::LeftOut(objects)).await?;
        }
        for line in self.plan_lines() {
            lab.session.recorder.append(Event::Planned(line)).await?;
        }
        let mut operators = Vec::new();
        for release in &self.operators {
            operators.push(Operator::install(lab, release).await?);
        }
        match self.platform()? {
            Some(platform) => platform.install(lab).await?,
            None => installation::install(lab, &self.plan, &self.input).await?,
        }
        let (refusals, title) = (seed::seed(lab, &self.input).await?, self.from().title());
        if let Some(first) = refusals.first() {
            self.refusals.replace(Some(format!("{title} refuses:\n  {}", refusals.join("\n  "))));
            bail!("{title} refuses {first}");
        }
        installation::add_leftovers(lab, &self.plan, &self.input).await?;
        for operator in operators {
            operator.until_serving().await?;
        }
        self.declare_uses(lab).await?;
        let Some(to) = &self.wanted.to else {
            lab.session.intend(Intent::PresumesOldWork).await?;
            lab.checkpoint("before", &self.from().name).await?;
            self.upgrade(lab).await?;
            return Ok(());
        };

        let probes = Probes::measure(lab).await?;
        let attempts = spark::try_all(lab, &self.input.applications, "before").await?;
        let job_attempts = job_trials::try_all(lab, &self.input.jobs, "before").await?;
        let probe_jobs = probes.start_jobs(lab, "fits").await?;
        let old_job = match probe_jobs.has_old_job() {
            true => None,
            false => own_queue::start_an_old_job(lab).await?,
        };
        lab.checkpoint("before", &self.from().name).await?;
        if !self.upgrade(lab).await? {
            return Ok(());
        }
        probe_jobs.end_jobs(lab).await?;
        if let Some(old_job) = old_job {
            old_job.end().await?;
        }
        let later = async || spark::try_all(lab, &self.input.applications, "after").await;
        let later_jobs = async || job_trials::try_all(lab, &self.input.jobs, "after").await;
        let trials = [
            probes.measure_again(lab).await?,
            spark::pair(&self.input.applications, attempts, later().await?),
            job_trials::pair(&self.input.jobs, job_attempts, later_jobs().await?),
        ]
        .concat();
        self.count_a_trial_as_new_job(lab, &trials).await?;
        for trial in trials {
            lab.session.recorder.append(Event::Trial(trial)).await?;
        }
        lab.checkpoint("end", to).await?;
        if self.wanted.and_back { self.go_back(lab, &probes).await } else { Ok(()) }
    }

    /// The judge then knows which frameworks the next manager must keep.
    async fn declare_uses(&self, lab: &Lab) -> Result<()> {
        let manager = Manager::read(lab).await?;
        let queued = frameworks(&manager.config);
        for (job, framework) in self.input.uses.clone() {
            if queued.contains(&framework.as_str()) {
                lab.session.intend(Intent::Uses { job, framework }).await?;
            }
        }
        Ok(())
    }

    /// Where the manager queues no kind of probe. A script earns no pass so: with no job in the queues
    /// while it ran, nothing shows what it would do to running work.
    async fn count_a_trial_as_new_job(&self, lab: &Lab, trials: &[Trial]) -> Result<()> {
        let was_admitted = |job: &&UserJob| {
            trials.iter().any(|it| {
                matches!(it, Trial::Job { object, after, .. }
                    if *object == job.id.to_string() && after.fate == Fate::Starts && after.charge.is_some())
            })
        };
        let Some(job) = self.input.jobs.iter().find(was_admitted) else { return Ok(()) };
        if self.wanted.script.is_some() || Manager::read(lab).await?.probe_kind().is_some() {
            return Ok(());
        }
        let remark = format!("{} stood for the new job: it was admitted and started.", job.id);
        lab.session.recorder.append(Event::Remark(remark)).await?;
        lab.session.recorder.append(Event::NewJob { object: job.id.clone(), failure: None }).await
    }

    /// Ends with a checkpoint and a new job, and returns whether the upgrade came to its end.
    async fn upgrade(&self, lab: &Lab) -> Result<bool> {
        let outcome = match (self.wanted.script.as_ref().zip(self.tools.as_ref()), self.platform()?)
        {
            (Some((script, tools)), _) => {
                script::run(lab, &self.wanted, &self.plan, script, tools).await?
            }
            (_, Some(platform)) => platform.upgrade(lab).await,
            _ => planned::run(lab, &self.plan, false, self.wanted.timeout).await?,
        };
        self.arrive(lab, outcome, "upgraded", self.wanted.to.clone()).await
    }

    /// Takes the way back under running work, and asks the queues the same questions once more.
    async fn go_back(&self, lab: &Lab, probes: &Probes) -> Result<()> {
        let probe_jobs = probes.start_jobs(lab, "stays").await?;
        lab.checkpoint("before-rollback", &self.plan.route.to().name).await?;
        lab.session.intend(Intent::RollsBack).await?;
        let outcome = planned::run(lab, &self.plan, true, self.wanted.timeout).await?;
        if !self.arrive(lab, outcome, "rolled-back", Some(self.from().name.clone())).await? {
            return Ok(());
        }
        probe_jobs.end_jobs(lab).await?;
        for trial in probes.measure_again(lab).await? {
            lab.session.recorder.append(Event::Trial(trial)).await?;
        }
        lab.checkpoint("back", &self.from().name).await
    }

    /// Records what a change of release has left, and returns whether all of it went through.
    async fn arrive(
        &self,
        lab: &Lab,
        outcome: Result<()>,
        name: &str,
        meant: Option<String>,
    ) -> Result<bool> {
        let has_ended = outcome.is_ok();
        lab.carry_on(async { outcome }).await?;
        let leading = after_upgrade::leading_release(lab).await?;
        let is_healthy = after_upgrade::record_health(lab).await?;
        // After a failure, the release that is meant would only add findings that follow from it.
        let release = meant.filter(|_| has_ended).or(leading.clone());
        lab.checkpoint(name, release.as_ref().unwrap_or(&self.from().name)).await?;
        ensure!(
            leading.is_some() && leading == release,
            "nothing more was tried, as the manager that should lead does not"
        );
        own_queue::try_a_new_job(lab).await?;
        Ok(has_ended && is_healthy)
    }
}
