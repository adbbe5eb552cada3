//! The file that holds one finding's history, and the scenario that plays it.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use queueproof_judge::Verdict;
use queueproof_lab::{Lab, Scenario, Settings};
use queueproof_model::{BadInput, object::Object, pattern::CausePattern, yaml};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    history::{Act, Fault, History, Name, Step},
    pace::Pace,
    player::{Outcome, Purpose, play_all},
    reduction::{Group, REPLAYS},
    setup::{Setup, Upgrade},
    stage::{self, Stage},
};

const FORMAT: u32 = 1;
/// Of objects and steps together.
const MOST_PARTS: usize = 1000;
const QUEUE_KINDS: [&str; 8] = [
    "Node",
    "Topology",
    "ResourceFlavor",
    "WorkloadPriorityClass",
    "AdmissionCheck",
    "Cohort",
    "ClusterQueue",
    "LocalQueue",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    format: u32,
    /// What the judge said.
    #[serde(default)]
    pub about: String,
    pub release: String,
    /// The release that its `upgrade` step leads to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<CausePattern>,
    /// Whether it showed only in some replays, and so is played several times side by side.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_a_race: bool,
    #[serde(default = "no_settings")]
    settings: Value,
    objects: Vec<Value>,
    steps: Vec<Step>,
}

fn no_settings() -> Value {
    json!({})
}

impl Replay {
    pub(crate) fn of(group: &Group) -> Result<Self> {
        let (setup, played) = (&group.example.setup, &group.example.outcome.played);
        let upgrade = setup.upgrade.as_ref().filter(|_| played.fault() == Some(Fault::Upgrade));
        Ok(Self {
            format: FORMAT,
            about: group.about(),
            release: setup.release.clone(),
            to: upgrade.map(|it| it.to.clone()),
            cause: Some(serde_json::from_value(group.sort.clone().into())?),
            is_a_race: group.shown.is_none_or(|(shown, of)| shown < of),
            settings: setup.settings.clone(),
            objects: played.objects.clone(),
            steps: played.steps.clone(),
        })
    }

    pub(crate) fn to_yaml(&self) -> Result<String> {
        Ok(yaml::print(self)?)
    }

    pub fn read(document: Value) -> Result<Self, String> {
        match document["format"].as_u64() {
            None if document.has("format") => {
                return Err(format!("`format` must be the number {FORMAT}, with no quotes"));
            }
            None => return Err("it is no replay file, as it has no `format`".into()),
            Some(format) if format != u64::from(FORMAT) => {
                return Err(format!(
                    "it is of format {format}, and this queueproof reads format {FORMAT}"
                ));
            }
            Some(_) => {}
        }
        for (number, step) in (1..).zip(document.list("steps")) {
            let acts =
                step.as_object().into_iter().flatten().filter(|it| it.0 != "at-once").count();
            match Step::deserialize(step) {
                Err(error) => return Err(format!("step {number}: {error}")),
                Ok(_) if acts > 1 => return Err(format!("step {number} has more than one act")),
                Ok(_) => {}
            }
        }
        let replay: Self = serde_json::from_value(document).map_err(|it| it.to_string())?;
        replay.check().map(|()| replay)
    }

    /// A step that names nothing would be passed over, and the replay would pass for it.
    fn check(&self) -> Result<(), String> {
        if self.objects.len() + self.steps.len() > MOST_PARTS {
            return Err(format!("it has more than the limit of {MOST_PARTS} objects and steps"));
        }
        if !self.settings.is_object() {
            return Err("`settings` must be fields of the manager's configuration".into());
        }
        let (mut names, mut faults) = (BTreeSet::new(), 0);
        let made = |object: &Value, is_job: bool| {
            let name = Name::of(object);
            let is_known = if is_job {
                name.job_kind().is_some()
            } else {
                QUEUE_KINDS.contains(&object.kind())
            };
            let is_named = !name.name.is_empty()
                && name.name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it));
            let place = if is_job { "be submitted" } else { "be among the objects" };
            match (is_known, is_named) {
                (false, _) => Err(format!("{name}: that kind cannot {place}")),
                (_, false) => Err(format!("{name}: a name has only letters, digits, `.` and `-`")),
                _ => Ok(name),
            }
        };
        for object in &self.objects {
            names.insert(made(object, false)?);
        }
        for (number, Step { act, .. }) in (1..).zip(&self.steps) {
            match act {
                Act::Submit(it) | Act::Create(it) => {
                    names.insert(made(it, matches!(act, Act::Submit(_)))?);
                }
                Act::Fault(_) => faults += 1,
                _ => {}
            }
            if let Some(name) = act.target().filter(|it| !names.contains(it)) {
                return Err(format!("step {number} names {name}, which nothing before it makes"));
            }
        }
        if faults > 1 { Err("it has more than one fault".into()) } else { Ok(()) }
    }

    fn history(&self) -> History {
        History { objects: self.objects.clone(), steps: self.steps.clone() }
    }

    /// On the releases that it names, which need no bridge between them.
    pub fn scenario(&self, name: &str, about: &str) -> Scenario {
        self.scenario_with(name, about, self.to.clone().map(|to| Upgrade { to, bridge: None }))
    }

    /// On other releases, where they are given.
    pub async fn scenario_on(
        mut self,
        name: &str,
        (release, to): (Option<String>, Option<String>),
        settings: &Settings,
    ) -> Result<Scenario> {
        let upgrades = self.history().fault() == Some(Fault::Upgrade);
        ensure!(
            upgrades || to.is_none(),
            BadInput("--to: the replay has no `upgrade` step".into())
        );
        self.release = release.unwrap_or(self.release);
        queueproof_store::Store::open()?.table.kueue(&self.release)?;
        let upgrade = match to.or(self.to.clone()).filter(|_| upgrades) {
            Some(to) => Some(Upgrade::find(&self.release, &to, &settings.sources()).await?),
            None if upgrades => {
                bail!(BadInput("the replay has an `upgrade` step, so give --to".into()))
            }
            None => None,
        };
        Ok(self.scenario_with(name, &self.about, upgrade))
    }

    fn scenario_with(&self, name: &str, about: &str, upgrade: Option<Upgrade>) -> Scenario {
        let setup =
            Setup { release: self.release.clone(), upgrade, settings: self.settings.clone() };
        let copies = vec![
            self.history();
            if self.is_a_race && !setup.blocks_admission() { REPLAYS } else { 1 }
        ];
        stage::scenario(name, about, &setup.clone(), async move |lab| {
            story(lab, &setup, &copies).await
        })
    }
}

/// A history of which a step could not be taken says nothing of its finding.
async fn story(lab: &Lab, setup: &Setup, copies: &[History]) -> Result<()> {
    let plays = async |stage: &Stage| play_all(stage, copies, Purpose::Proof).await;
    let outcomes = Stage::run(lab, setup, &Pace::default(), true, plays).await?;
    let outcomes = Vec::from_iter(outcomes.into_iter().flatten());
    let is_told = |it: &Outcome| match it.report.verdict {
        Verdict::Fail => true,
        Verdict::Pass => it.played.steps == copies[0].steps,
        Verdict::Inconclusive => false,
    };
    let Some(first) = outcomes.first() else { bail!("the cluster failed before the first step") };
    if outcomes.iter().any(is_told) {
        return Ok(());
    }
    if let Some((act, why)) = first.refused.first() {
        bail!("the step \"{act}\" was refused: {why}");
    }
    if let Some(doubt) = first.report.doubts.first() {
        bail!("{doubt}");
    }
    let mut taken = first.played.steps.iter().peekable();
    let missed = copies[0].steps.iter().find(|it| taken.next_if_eq(it).is_none());
    bail!(
        "the step \"{}\" found nothing to act on",
        missed.map(|it| it.act.to_string()).unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{generate, given::Given};

    fn replay(steps: Value) -> Result<Replay, String> {
        let objects = json!([{"kind": "ClusterQueue", "metadata": {"name": "a"}}]);
        Replay::read(json!({"format": 1, "release": "0.18.1", "objects": objects, "steps": steps}))
    }

    #[test]
    fn every_generated_history_comes_back_from_its_file() {
        for History { objects, steps } in generate::batch(3, 2, &Given::default(), false).histories
        {
            let written = Replay { objects, steps, ..replay(json!([])).unwrap() };
            let read = Replay::read(yaml::parse(&written.to_yaml().unwrap()).unwrap()).unwrap();
            assert_eq!(read.history(), written.history());
        }
    }

    #[test]
    fn a_step_that_could_never_act_is_refused() {
        let error = |steps| replay(steps).unwrap_err();
        assert!(replay(json!([{"delete": "ClusterQueue/a", "at-once": true}])).is_ok());
        assert!(
            error(json!([{"delete": "ClusterQueue/b"}])).contains("step 1 names ClusterQueue/b")
        );
        assert!(error(json!([{"wait": 1}, {"delet": "ClusterQueue/a"}])).starts_with("step 2: "));
        assert!(
            error(json!([{"wait": 1, "resume": "ClusterQueue/a"}])).contains("more than one act")
        );
        assert!(
            error(json!([{"submit": {"kind": "Secret", "metadata": {"name": "x"}}}]))
                .contains("Secret/x")
        );
        assert!(Replay::read(json!({"format": 2})).unwrap_err().contains("format 2"));
        assert!(Replay::read(json!({"format": "1"})).unwrap_err().contains("no quotes"));
    }
}
