//! A user's own objects, taken through an upgrade by our phases or by their script.

mod environment;
mod input;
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
    history::Event,
    intended::Intended,
    release::{Program, Release},
};
use serde_json::Value;

use crate::{BadInput, Lab, Needs, Operator, Scenario, Settings, store::Store};

/// What a user asks for.
pub struct Rehearsal {
    /// As the judge's loader returns them.
    pub objects: Vec<Value>,
    pub from: String,
    pub to: Option<String>,
    pub script: Option<PathBuf>,
    pub timeout: Duration,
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
    kubectl: Option<PathBuf>,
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
        let input = Input::of(&mut self, &path.from)?;
        let operator =
            store.table.releases.iter().rfind(|it| it.program == Program::KubeflowOperator);
        let operator = operator
            .filter(|_| self.to.is_some() && !input.applications.is_empty())
            .map(|it| it.name.clone());
        let kubectl = match &self.script {
            Some(script) => {
                ensure!(
                    script.is_file(),
                    BadInput(format!("the script {} is not a file", script.display()))
                );
                Some(store.tools(&["kubectl"], settings).await?.path("kubectl")?.to_owned())
            }
            None => None,
        };

        let (mut intended, mut remarks) = (self.intended.clone(), input.remarks.clone());
        intended.extend(dormant_topology(&path.from).filter(|_| !input.turns_topology_on));
        if self.to.is_none() {
            remarks
                .push("With no --to, no probe job was added: only the history is judged.".into());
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
            kubectl,
            refusals: refusals.clone(),
        });
        let scenario = Scenario::told(
            "rehearsal",
            "Your own objects go through the upgrade",
            &Vec::from_iter(releases.iter().map(String::as_str)),
            Box::new(move |lab| story.clone().tell(lab).boxed_local()),
        );
        let scenario = scenario
            .rehearsing(intended)
            .needs(Needs::RealSubjects)
            .requires(&[Check::ObjectsKept, Check::MeaningKept]);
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
            lab.checkpoint("before", &self.path.from.name).await?;
            return self.upgrade(lab).await.map(drop);
        };

        let probes = Probes::measure(lab).await?;
        let attempts = spark::try_all(lab, &self.input.applications, "before").await?;
        let residents = probes.move_in(lab).await?;
        lab.checkpoint("before", &self.path.from.name).await?;
        if !self.upgrade(lab).await? {
            return Ok(());
        }
        residents.move_out(lab).await?;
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

    /// Ends with a checkpoint, and returns whether the upgrade came to its end.
    async fn upgrade(&self, lab: &Lab) -> Result<bool> {
        let outcome = match self.wanted.script.as_ref().zip(self.kubectl.as_ref()) {
            Some((script, kubectl)) => script::run(lab, &self.wanted, script, kubectl).await,
            None => self.run_phases(lab).await,
        };
        let has_ended = outcome.is_ok();
        lab.carry_on(async { outcome }).await?;
        let leading = script::leading_release(lab).await?;
        // After a failure, the release that is meant would only add findings that follow from it.
        let release = self.wanted.to.clone().filter(|_| has_ended).or(leading.clone());
        lab.checkpoint("upgraded", release.as_ref().unwrap_or(&self.path.from.name)).await?;
        let is_whole = leading.is_some() && leading == release;
        ensure!(is_whole || !has_ended, "the manager that should lead did not do so in time");
        Ok(has_ended)
    }
}
