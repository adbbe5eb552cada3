//! The course of a rehearsal.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use anyhow::{Result, bail, ensure};
use queueproof_judge::Check;
use queueproof_lab::{
    Lab, Needs, Operator, Scenario, Settings,
    chart::KueueChart,
    helm,
    hopsworks::PlatformInstaller,
    installer::{HelmInstaller, Installer, UpgradePath},
    values::CONFIG,
};
use queueproof_model::{
    config::frameworks,
    history::{Event, Intent},
    intended::Intended,
    object::{Object, QUEUE_LABEL, put},
    trial::{Fate, Trial},
    yaml,
};
use queueproof_store::{Store, Tools};
use serde_json::Value;

use super::{
    after_upgrade,
    input::Input,
    job_trials,
    left_out::Reason,
    operators, own_queue,
    path::Path,
    probe_kind::Manager,
    probes::Probes,
    request::Rehearsal,
    script, seed, spark, surroundings,
    user_jobs::{self, UserJob},
};

/// What the starting release has refused. It is filled while the scenario runs.
pub(crate) type Refusals = Rc<RefCell<Vec<String>>>;

struct Story {
    wanted: Rehearsal,
    input: Input,
    path: Path,
    operators: Vec<String>,
    /// Those of the script, if there is one.
    tools: Option<Tools>,
    refusals: Refusals,
}

impl Rehearsal {
    /// Checks all that can be checked with no cluster.
    pub async fn scenario(mut self, settings: &Settings) -> Result<(Scenario, Refusals)> {
        let store = Store::open()?;
        let path = Path::of(&self, &store)?;
        let mut masker = queueproof_recorder::new_masker()?;
        let mut input = Input::of(&mut self, &path.from, &masker)?;
        // Helm needs these as they are, so they can be masked only where they come out again.
        [&input.values, &input.platform_values].into_iter().for_each(|it| masker.learn_values(it));
        let operators = match self.to {
            Some(_) => operators::choose(&mut input, &store, &settings.provider()?)?,
            None => Vec::new(),
        };
        name_the_rest(&mut input);
        let tools = match &self.script {
            Some(script) => Some(script::prepare(script, &store, settings).await?),
            None => None,
        };

        let (mut intended, mut remarks) = (self.intended.clone(), input.remarks.clone());
        intended.iter_mut().for_each(|it| it.mask(&masker));
        intended
            .extend(Intended::dormant_topology(&path.from).filter(|_| !input.turns_topology_on));
        if self.to.is_none() {
            remarks
                .push("With no --to, no probe job was added to your queues, and what they admit is not judged.".into());
        }
        if self.platform.is_some() {
            remarks.push("The platform chart is queueproof's own model of Hopsworks'.".into());
        }
        let releases = Vec::from_iter(path.releases.iter().cloned().chain(operators.clone()));
        let refusals = Refusals::default();
        let story =
            Story { wanted: self, input, path, operators, tools, refusals: refusals.clone() };
        let scenario = Scenario::new(
            "rehearsal",
            "Your own objects go through the upgrade",
            &Vec::from_iter(releases.iter().map(String::as_str)),
            async move |lab| story.tell(lab).await,
        );
        let scenario = scenario
            .rehearsing(intended, masker)
            .needs(Needs::RealSubjects)
            .requires(&[Check::ObjectsKept, Check::MeaningKept, Check::NewJobRuns]);
        Ok((remarks.iter().fold(scenario, |it, remark| it.remark(remark)), refusals))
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
    fn installer(&self) -> Box<dyn Installer> {
        match self.wanted.platform.clone() {
            Some(version) => {
                Box::new(PlatformInstaller { version, values: self.input.platform_values.clone() })
            }
            None => Box::new(HelmInstaller {
                owns_crds: self.wanted.script.is_some() && !self.wanted.splits_crds,
            }),
        }
    }

    /// With the user's values, and the configuration that their snapshot shows.
    fn upgrade_path(&self, lab: &Lab) -> Result<UpgradePath> {
        let (mut values, from) = (self.input.values.clone(), &self.path.from);
        if let Some(settings) = &self.input.settings {
            let defaults = helm::default_values(&KueueChart::with_crds(lab, &from.name)?.folder)?;
            let mut config: Value = yaml::parse(defaults.text(CONFIG))?;
            json_patch::merge(&mut config, settings);
            put(&mut values, CONFIG, yaml::print(&config)?.into());
        }
        let to = self.wanted.to.as_ref().unwrap_or(&from.name);
        let has_labels =
            self.input.applications.iter().any(|it| it.run.label(QUEUE_LABEL).is_some());
        Ok(UpgradePath {
            from: from.name.clone(),
            bridge: self.path.bridge.clone(),
            to: to.clone(),
            values,
            keeps_topologies: from.topology_aware || self.input.turns_topology_on,
            queues_spark: has_labels && lab.releases.build(to)?.subject.release.spark.is_some(),
        })
    }

    async fn tell(&self, lab: &Lab) -> Result<()> {
        for objects in self.input.left_out.groups() {
            lab.session.recorder.append(Event::LeftOut(objects)).await?;
        }
        let mut operators = Vec::new();
        for release in &self.operators {
            operators.push(Operator::install(lab, release).await?);
        }
        self.installer().install(lab, &self.upgrade_path(lab)?).await?;
        self.refusals.replace(seed::seed(lab, &self.input).await?);
        if let Some(first) = self.refusals.borrow().first() {
            bail!("{} refuses {first}", self.path.from.title());
        }
        for operator in operators {
            operator.until_serving().await?;
        }
        self.declare_uses(lab).await?;
        let Some(to) = &self.wanted.to else {
            lab.session.intend(Intent::PresumesOldWork).await?;
            lab.checkpoint("before", &self.path.from.name).await?;
            self.upgrade(lab).await?;
            return Ok(());
        };

        let probes = Probes::measure(lab).await?;
        let attempts = spark::try_all(lab, &self.input.applications, "before").await?;
        let job_attempts = job_trials::try_all(lab, &self.input.jobs, "before").await?;
        let probe_jobs = probes.start_jobs(lab).await?;
        let old_job = match probe_jobs.has_old_job() {
            true => None,
            false => own_queue::start_an_old_job(lab).await?,
        };
        lab.checkpoint("before", &self.path.from.name).await?;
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
        lab.checkpoint("end", to).await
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
        let outcome = match self.wanted.script.as_ref().zip(self.tools.as_ref()) {
            Some((script, tools)) => script::run(lab, &self.wanted, script, tools).await?,
            None => self.installer().upgrade(lab, &self.upgrade_path(lab)?).await,
        };
        let has_ended = outcome.is_ok();
        lab.carry_on(async { outcome }).await?;
        let leading = after_upgrade::leading_release(lab).await?;
        let is_healthy = after_upgrade::record_health(lab).await?;
        // After a failure, the release that is meant would only add findings that follow from it.
        let release = self.wanted.to.clone().filter(|_| has_ended).or(leading.clone());
        lab.checkpoint("upgraded", release.as_ref().unwrap_or(&self.path.from.name)).await?;
        ensure!(
            leading.is_some() && leading == release,
            "nothing more was tried, as the manager that should lead does not"
        );
        own_queue::try_a_new_job(lab).await?;
        Ok(has_ended && is_healthy)
    }
}
