//! The scenario file. The doc comments of its fields are the descriptions in the JSON schema.

use std::{cell::RefCell, collections::BTreeMap, fs, path::Path, rc::Rc};

use anyhow::{Result, bail, ensure};
use queueproof_dump as dump;
use queueproof_judge::{Check, Expectation};
use queueproof_model::{
    BadInput,
    config::blocks_admission,
    object::{Object, take},
    yaml::users::{self, Outline},
};
use queueproof_store::{Needs, Sources, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::{
    activity::UNTIED_MS,
    history::{Entry, History},
    install::bridge,
    runner::{Runner, Taken},
    step::{Fault, Step},
    validate::{self, Mistake},
    workers::{self, WorkerSetup},
};
use crate::{Lab, Scenario};

const FORMAT: u64 = 2;
const COPIES_IN_A_RACE: u32 = 5;

/// A scenario for `queueproof run`: some objects, the steps that act on them, and what must come of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    #[schemars(extend("const" = FORMAT))]
    format: u64,
    /// What the names of its scenarios begin with. The default is the name of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What it shows, in a line.
    #[serde(default)]
    pub about: String,
    /// The releases of Kueue to start from. It runs once for each.
    #[schemars(length(min = 1))]
    pub releases: Vec<String>,
    /// Further releases to start from, on which there must be no violation at all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unaffected: Vec<String>,
    /// The violations that must be found. Any other fails the scenario.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Violation>")]
    pub expects: Vec<Expectation>,
    /// Further violations that may follow from the expected ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Violation>")]
    pub allows: Vec<Expectation>,
    /// The ids of known deviations that count as violations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    denies: Vec<String>,
    /// The checks that must be exercised, or else the scenario is inconclusive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", extend("items" = {"enum": Check::ALL}))]
    requires: Vec<Check>,
    /// Says that its two releases behave differently, which `explore --replay` then shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differs: Option<Differs>,
    /// Plays five copies side by side, each with names of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_a_race: bool,
    /// Fields of the manager's configuration, as in v1beta2.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub settings: Map<String, Value>,
    /// Makes its cluster a MultiKueue manager. Each of these gets the `objects` too, and the manager's
    /// ClusterQueues send their work to them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<WorkerSetup>,
    /// The manifests of the objects that are there before the first step.
    #[serde(default)]
    objects: Vec<Value>,
    steps: Vec<Entry>,
    /// Whether it is a replay whose two runs are to be compared.
    #[serde(skip)]
    pub is_compared: bool,
    /// With this, a step that is refused or finds nothing to act on is passed over, and each is noted here.
    #[serde(skip)]
    pub taken: Option<Rc<RefCell<Vec<Taken>>>>,
    /// For each release to start from, the releases that its upgrades must pass through.
    #[serde(skip)]
    bridges: BTreeMap<String, Vec<String>>,
}

/// The first thing in which the two releases of a file differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Differs {
    /// The job or the queue, as `Kind/name`.
    pub object: String,
    /// What is so of it on the first release, and on the second, in the words of `compare`.
    pub sides: [String; 2],
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes an `Expectation`")]
struct Violation {
    /// The object as reports name it. `*` stands for any text.
    object: String,
    /// The cause's `code`, and any of the fields that `queueproof explain CODE` lists.
    #[schemars(extend("required" = ["code"]))]
    cause: Map<String, Value>,
}

impl ScenarioFile {
    /// A file with this history, for one release.
    pub fn new(release: &str, History { objects, steps }: History) -> Self {
        Self { format: FORMAT, releases: vec![release.into()], objects, steps, ..Self::default() }
    }

    /// Reads a user's file, and checks its releases against the release table. `adjust` may change
    /// it in between. A mistake is reported with its line.
    pub async fn load(
        path: &Path,
        sources: &Sources,
        adjust: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let read = async {
            let mut file = Self::read(dump::load_document(path)?)?;
            adjust(&mut file)?;
            file.resolve(sources).await.map(|()| file)
        };
        read.await.or_else(|error| {
            let mistake = error.downcast::<Mistake>()?;
            // A pipe cannot be read again, and the mistake names its step or its key all the same.
            let text = path.is_file().then(|| fs::read_to_string(path).ok()).flatten();
            let outline = text.and_then(|text| users::parse::<Outline>(&text).ok());
            let line = outline.and_then(|it| it.line_of(&mistake.path)).map(|it| format!(":{it}"));
            bail!(BadInput(format!("{}{}: {mistake}", path.display(), line.unwrap_or_default())))
        })
    }

    /// Reads a document of any format, and checks all that needs no release table.
    pub fn read(mut document: Value) -> Result<Self> {
        let bad = |path, cause: &str| Mistake::at(path, cause);
        ensure!(document.has("format"), bad("", "it is no scenario file, as it has no `format`"));
        match document["format"].as_u64() {
            Some(1) => migrate_format_1(&mut document),
            Some(FORMAT) => {}
            _ => bail!(bad("format", "this queueproof reads 1 and 2, written with no quotes")),
        }
        let file: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            let key = |segment: &Segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            };
            let path = error.path().iter().map(key).collect();
            Mistake { path, cause: error.inner().to_string() }
        })?;
        ensure!(!file.releases.is_empty(), bad("releases", "it needs at least one release"));
        let is_a_pair = file.differs.is_none() || file.releases.len() == 2;
        ensure!(is_a_pair, bad("releases", "a file with `differs` needs two releases"));
        let is_plain = file.name.as_deref().is_none_or(validate::is_plain);
        ensure!(is_plain, bad("name", "a name has only letters, digits, `.` and `-`"));
        validate::check_settings(&file.settings, "settings")?;
        let is_alone = file.workers.is_empty() || !file.is_a_race && file.differs.is_none();
        ensure!(is_alone, bad("workers", "a fleet can be neither a race nor a difference"));
        workers::check(&file.workers, &file.steps)?;
        validate::check(&file.history(), file.is_a_race)?;
        Ok(file)
    }

    /// Makes it a replay, which expects nothing. It runs on one release, or on two that are to be
    /// compared. The arguments replace its first release, its second, and the target of its upgrade.
    pub fn replay_on(&mut self, [release, against, to]: [Option<String>; 3]) -> Result<()> {
        let Self { about, settings, differs, is_a_race, releases, workers, .. } = self.clone();
        let plain = Self::new(release.as_ref().unwrap_or(&releases[0]), self.history());
        *self = Self { about, settings, is_a_race, workers, ..plain };
        if let Some(against) = against.or(differs.and(releases.get(1).cloned())) {
            ensure!(
                self.workers.is_empty(),
                BadInput("--against: a fleet cannot be compared".into())
            );
            self.releases.push(against);
            self.is_compared = true;
        }
        if let Some(to) = to {
            let upgrade = self.steps.iter_mut().rfind(|it| matches!(it.step, Step::Upgrade(_)));
            let none = || BadInput("--to: the replay has no `upgrade` step".into());
            upgrade.ok_or_else(none)?.step = Step::Upgrade(to);
        }
        Ok(())
    }

    async fn resolve(&mut self, sources: &Sources) -> Result<()> {
        let (table, mut deviations) = (Store::open()?.table, Vec::new());
        let mut look_up = |path: &str, name: &str| {
            let row = table.kueue(name).map_err(|error| Mistake::at(path, error))?;
            deviations.extend(row.known_deviations.into_iter().map(|known| known.id));
            anyhow::Ok(())
        };
        let listed = |key| move |(index, first): (usize, _)| (format!("{key}.{index}"), first);
        let releases = self.releases.iter().enumerate().map(listed("releases"));
        let unaffected = self.unaffected.iter().enumerate().map(listed("unaffected"));
        for (path, first) in releases.chain(unaffected) {
            look_up(&path, first)?;
            let is_new = !self.bridges.contains_key(first) || self.is_compared;
            ensure!(is_new, Mistake::at(&path, "a release is listed twice"));
            let bridges = self.bridges.entry(first.clone()).or_default();
            // By worker, the release that it runs. The manager has no name.
            let mut runs = BTreeMap::from([(None, &**first)]);
            for (index, worker) in self.workers.iter().enumerate() {
                let release = worker.release.as_ref().unwrap_or(first);
                look_up(&format!("workers.{index}.release"), release)?;
                runs.insert(Some(&worker.name), release);
            }
            for (index, Entry { step, worker, .. }) in self.steps.iter().enumerate() {
                let (Some(to), path) = (step.release(), format!("steps.{index}")) else { continue };
                ensure!(!to.is_empty(), Mistake::at(&path, "it names no release to upgrade to"));
                look_up(&path, to)?;
                let from = runs.insert(worker.as_ref(), to).unwrap_or(first);
                if matches!(step, Step::Upgrade(_)) {
                    bridges.extend(bridge(from, to, sources).await.or_else(|error| {
                        bail!(Mistake::at(&path, error.downcast::<BadInput>()?))
                    })?);
                }
            }
        }
        for (index, id) in self.denies.iter().enumerate() {
            let cause = format!("none of its releases has the deviation {id}");
            ensure!(deviations.contains(id), Mistake::at(&format!("denies.{index}"), cause));
        }
        Ok(())
    }

    pub fn history(&self) -> History {
        History { objects: self.objects.clone(), steps: self.steps.clone() }
    }

    /// One scenario for each release, called `NAME-RELEASE`. `name` is for a file that gives none.
    pub fn scenarios(&self, name: &str) -> Vec<Scenario> {
        let name = self.name.as_deref().unwrap_or(name);
        let on = |release: &String| self.scenario(&format!("{name}-{release}"), release);
        let unaffected = self.unaffected.iter().map(|release| on(release).unaffected());
        self.releases.iter().map(on).chain(unaffected).collect()
    }

    /// The scenario that starts from this release.
    pub fn scenario(&self, name: &str, release: &str) -> Scenario {
        let bridges = self.bridges.get(release).into_iter().flatten().map(String::as_str);
        let later = self.steps.iter().filter_map(|entry| entry.step.release());
        let of_workers = self.workers.iter().filter_map(|it| it.release.as_deref());
        let releases = [release].into_iter().chain(of_workers).chain(bridges).chain(later);
        let releases = Vec::from_iter(releases);
        let (first, history, workers) = (release.to_owned(), self.history(), self.workers.clone());
        let (settings, has_nodes) = (Value::from(self.settings.clone()), history.has_nodes());
        // With `blockAdmission`, the pods of one copy would hold back the work of all the others.
        let copies =
            if self.is_a_race && !blocks_admission(&settings) { COPIES_IN_A_RACE } else { 1 };
        let gap_ms = if self.is_compared || self.differs.is_some() { UNTIED_MS } else { 0 };
        let cuts_off = history.acts().any(|it| matches!(it, Step::Fault(Fault::CutOffAfter(_))));
        let taken = self.taken.clone();
        let story = async move |lab: &Lab| {
            let mut runner = Runner::new(lab, &history, &settings, copies);
            (runner.gap_ms, runner.workers, runner.taken) = (gap_ms, &workers, taken.as_deref());
            runner.set_up(&first).await?;
            runner.run().await
        };
        let mut scenario =
            Scenario::new(name, &self.about, &releases, story).generated().requires(&self.requires);
        scenario = self.expects.iter().cloned().fold(scenario, Scenario::expects);
        scenario = self.allows.iter().cloned().fold(scenario, Scenario::allows);
        scenario = self.denies.iter().fold(scenario, |scenario, id| scenario.denies(id));
        if !self.expects.is_empty() || !self.requires.is_empty() {
            scenario = scenario.needs(Needs::RealSubjects);
        }
        if !self.workers.is_empty() {
            let names = Vec::from_iter(self.workers.iter().map(|it| it.name.as_str()));
            scenario = scenario.with_workers(&names).needs(Needs::RealSubjects);
        }
        if self.history().has_autoscaler() {
            scenario = scenario.needs_own_cluster().needs(Needs::RealSubjects);
        }
        if has_nodes || cuts_off { scenario.needs_simulated_nodes() } else { scenario }
    }

    /// The JSON schema of the file.
    pub fn schema() -> Value {
        schemars::schema_for!(Self).into()
    }
}

/// Format 1 had one `release`, one `cause` on any object, and `fault: upgrade` with its release in `to`.
fn migrate_format_1(document: &mut Value) {
    document["format"] = json!(FORMAT);
    if let Some(release) = take(document, "release") {
        document["releases"] = json!([release]);
    }
    if let Some(cause) = take(document, "cause").filter(|cause| !cause.is_null()) {
        document["expects"] = json!([{"object": "*", "cause": cause}]);
    }
    let to = take(document, "to").filter(|to| !to.is_null()).unwrap_or(json!(""));
    let steps = document.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten();
    for step in steps.filter(|step| step["fault"] == "upgrade") {
        json_patch::merge(step, &json!({"fault": null, "upgrade": to}));
    }
}

#[cfg(test)]
#[rstest::rstest]
#[case(json!({"end": {"job": "Job/a", "pods": 0}}), "step 2: Job/a needs at least 1 as its `pods`")]
#[case(json!({"submit": {"name": "b", "patch": {"metadata": {"labels": 3}}}}), "must be a map")]
fn a_step_that_cannot_be_taken_is_refused(#[case] step: Value, #[case] words: &str) {
    let file =
        json!({"format": 2, "releases": ["0.18.1"], "steps": [{"submit": {"name": "a"}}, step]});
    assert!(ScenarioFile::read(file).unwrap_err().to_string().ends_with(words));
}
