//! The course of a rehearsal.

use std::{cell::RefCell, rc::Rc};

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
    history::{Event, Intent},
    intended::Intended,
    object::{Object, QUEUE_LABEL, put},
    release::Program,
    yaml,
};
use queueproof_store::{Store, Tools};
use serde_json::Value;

use super::{
    after_upgrade, input::Input, own_queue, path::Path, probes::Probes, request::Rehearsal, script,
    seed, spark,
};

/// What the starting release has refused. It is filled while the scenario runs.
pub(crate) type Refusals = Rc<RefCell<Vec<String>>>;

struct Story {
    wanted: Rehearsal,
    input: Input,
    path: Path,
    operator: Option<String>,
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
        let input = Input::of(&mut self, &path.from, &masker)?;
        // Helm needs these as they are, so they can be masked only where they come out again.
        [&input.values, &input.platform_values].into_iter().for_each(|it| masker.learn_values(it));
        let operator =
            store.table.releases.iter().rfind(|it| it.program == Program::KubeflowOperator);
        let operator = operator
            .filter(|_| self.to.is_some() && !input.applications.is_empty())
            .map(|it| it.name.clone());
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
        let releases = Vec::from_iter(path.releases.iter().cloned().chain(operator.clone()));
        let refusals = Refusals::default();
        let story =
            Story { wanted: self, input, path, operator, tools, refusals: refusals.clone() };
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
        let operator = match &self.operator {
            Some(release) => Some(Operator::install(lab, release).await?),
            None => None,
        };
        self.installer().install(lab, &self.upgrade_path(lab)?).await?;
        self.refusals.replace(seed::seed(lab, &self.input).await?);
        if let Some(first) = self.refusals.borrow().first() {
            bail!("{} refuses {first}", self.path.from.title());
        }
        if let Some(operator) = operator {
            operator.until_serving().await?;
        }
        let Some(to) = &self.wanted.to else {
            lab.session.intend(Intent::PresumesOldWork).await?;
            lab.checkpoint("before", &self.path.from.name).await?;
            self.upgrade(lab).await?;
            return Ok(());
        };

        let probes = Probes::measure(lab).await?;
        let attempts = spark::try_all(lab, &self.input.applications, "before").await?;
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
        let trials = [
            probes.measure_again(lab).await?,
            spark::pair(&self.input.applications, attempts, later().await?),
        ];
        for trial in trials.concat() {
            lab.session.recorder.append(Event::Trial(trial)).await?;
        }
        lab.checkpoint("end", to).await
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
