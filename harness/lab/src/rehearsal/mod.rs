//! A user's own objects, taken through an upgrade by our phases or by their script.

mod aftermath;
mod environment;
mod input;
mod own_queue;
mod path;
mod probes;
mod script;
mod seed;
mod spark;
mod surroundings;

use std::{cell::RefCell, path::PathBuf, rc::Rc, time::Duration};

use anyhow::{Result, bail, ensure};
pub use environment::environment;
use futures::FutureExt;
use input::Input;
use path::Path;
use probes::Probes;
use queueproof_judge::{
    Check,
    history::{Event, Intent},
    intended::Intended,
    release::{Program, Release},
};
use serde_json::Value;

pub use crate::script_sandbox::AllowedHost;
use crate::{
    Lab, Needs, Operator, Scenario, Settings,
    store::{Store, Tools},
};

/// What a user asks for.
pub struct Rehearsal {
    /// As the judge's loader returns them.
    pub objects: Vec<Value>,
    pub from: String,
    pub to: Option<String>,
    pub script: Option<PathBuf>,
    pub timeout: Duration,
    pub allowed_hosts: Vec<AllowedHost>,
    pub platform: Option<String>,
    /// Of Kueue's chart, or of the platform's.
    pub values: Option<Value>,
    pub config: Option<Value>,
    /// Whether a script finds the CRDs outside Kueue's Helm release.
    pub splits_crds: bool,
    pub intended: Vec<Intended>,
}

/// What the starting release has refused. It is filled while the scenario runs.
pub type Refusals = Rc<RefCell<Vec<String>>>;

struct Story {
    wanted: Rehearsal,
    input: Input,
    path: Path,
    operator: Option<String>,
    /// Those of the script, if there is one.
    tools: Option<Tools>,
    refusals: Refusals,
}

/// Where the field does nothing, it is right to drop it before a release in which it would.
pub(crate) fn dormant_topology(from: &Release) -> Option<Intended> {
    (!from.topology_aware).then(|| Intended {
        object: "ResourceFlavor/*".into(),
        field: Some("spec.topologyName".into()),
        to: Some(Value::Null),
        optional: true,
        ..Intended::default()
    })
}

impl Rehearsal {
    /// Checks all that can be checked with no cluster.
    pub async fn scenario(mut self, settings: &Settings) -> Result<(Scenario, Refusals)> {
        let store = Store::open()?;
        let path = Path::of(&self, &store)?;
        let mut masker = crate::new_masker()?;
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
        intended.extend(dormant_topology(&path.from).filter(|_| !input.turns_topology_on));
        if self.to.is_none() {
            remarks
                .push("With no --to, no probe job was added to your queues, and what they admit is not judged.".into());
        }
        if self.platform.is_some() {
            remarks.push("The platform chart is queueproof's own model of Hopsworks'.".into());
        }
        let releases = Vec::from_iter(path.releases.iter().cloned().chain(operator.clone()));
        let refusals = Refusals::default();
        let story = Rc::new(Story {
            wanted: self,
            input,
            path,
            operator,
            tools,
            refusals: refusals.clone(),
        });
        let scenario = Scenario::told(
            "rehearsal",
            "Your own objects go through the upgrade",
            &Vec::from_iter(releases.iter().map(String::as_str)),
            Box::new(move |lab| story.clone().tell(lab).boxed_local()),
        );
        let scenario = scenario
            .rehearsing(intended, masker)
            .needs(Needs::RealSubjects)
            .requires(&[Check::ObjectsKept, Check::MeaningKept, Check::NewJobRuns]);
        Ok((remarks.iter().fold(scenario, |it, remark| it.remark(remark)), refusals))
    }
}

impl Story {
    async fn tell(self: Rc<Self>, lab: &Lab) -> Result<()> {
        let operator = match &self.operator {
            Some(release) => Some(Operator::install(lab, release).await?),
            None => None,
        };
        self.install(lab).await?;
        self.refusals.replace(seed::seed(lab, &self.input).await?);
        if let Some(first) = self.refusals.borrow().first() {
            bail!("{} refuses {first}", self.path.from.title());
        }
        if let Some(operator) = operator {
            operator.until_serving().await?;
        }
        let Some(to) = &self.wanted.to else {
            lab.intend(Intent::PresumesOldWork).await?;
            lab.checkpoint("before", &self.path.from.name).await?;
            self.upgrade(lab).await?;
            return Ok(());
        };

        let probes = Probes::measure(lab).await?;
        let attempts = spark::try_all(lab, &self.input.applications, "before").await?;
        let residents = probes.move_in(lab).await?;
        let old_job = match residents.has_old_job() {
            true => None,
            false => own_queue::start_an_old_job(lab).await?,
        };
        lab.checkpoint("before", &self.path.from.name).await?;
        if !self.upgrade(lab).await? {
            return Ok(());
        }
        residents.move_out(lab).await?;
        if let Some(old_job) = old_job {
            old_job.end().await?;
        }
        let later = async || spark::try_all(lab, &self.input.applications, "after").await;
        let trials = [
            probes.measure_again(lab).await?,
            spark::pair(&self.input.applications, attempts, later().await?),
        ];
        for trial in trials.concat() {
            lab.recorder.append(Event::Trial(trial)).await?;
        }
        lab.checkpoint("end", to).await
    }

    /// Ends with a checkpoint and a new job, and returns whether the upgrade came to its end.
    async fn upgrade(&self, lab: &Lab) -> Result<bool> {
        let outcome = match self.wanted.script.as_ref().zip(self.tools.as_ref()) {
            Some((script, tools)) => script::run(lab, &self.wanted, script, tools).await?,
            None => self.run_phases(lab).await,
        };
        let has_ended = outcome.is_ok();
        lab.carry_on(async { outcome }).await?;
        let leading = aftermath::leading_release(lab).await?;
        let is_healthy = aftermath::record_health(lab).await?;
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
