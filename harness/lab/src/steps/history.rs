//! A history as data: some queue objects, and the steps that act on them.

use queueproof_model::object::{Object, PROVISIONING_CONTROLLER};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value};

use super::step::Step;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub objects: Vec<Value>,
    pub steps: Vec<Entry>,
}

/// A step in a list.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(deny_unknown_fields)]
pub struct Entry {
    #[serde(flatten)]
    pub step: Step,
    /// Takes the step without first waiting for the controllers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_once: bool,
    /// Takes the step in this worker of a MultiKueue fleet. By default, a step that is about pods is
    /// taken wherever they run, and any other in the manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
}

/// The derived code would ignore a second step in one entry, and hide the name of a misspelt one.
impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(from)?;
        let at_once = fields.remove("at-once").map_or(Some(false), |flag| flag.as_bool());
        let at_once = at_once.ok_or_else(|| Error::custom("`at-once` must be true or false"))?;
        let worker = fields.remove("worker").map(String::deserialize).transpose();
        let worker = worker.map_err(|_| Error::custom("`worker` must be the name of a worker"))?;
        if fields.len() != 1 {
            let keys = Vec::from_iter(fields.keys());
            return Err(Error::custom(format!("an entry has one step, and this has {keys:?}")));
        }
        let step = Step::deserialize(Value::Object(fields));
        let plainly =
            |error: serde_json::Error| error.to_string().replace("struct variant", "a map");
        Ok(Self { step: step.map_err(|error| Error::custom(plainly(error)))?, at_once, worker })
    }
}

impl From<Step> for Entry {
    fn from(step: Step) -> Self {
        Self { step, at_once: false, worker: None }
    }
}

impl History {
    /// Its faults and upgrades.
    pub fn disruptions(&self) -> Vec<Step> {
        self.acts().filter(|step| step.is_disruption()).cloned().collect()
    }

    pub fn has_upgrade(&self) -> bool {
        self.acts().any(|step| matches!(step, Step::Upgrade(_)))
    }

    pub fn has_nodes(&self) -> bool {
        let creates = |step: &Step| step.target().is_some_and(|name| name.kind == "Node");
        self.objects.iter().any(|object| object.kind() == "Node") || self.acts().any(creates)
    }

    /// Whether Kueue's own controller answers one of its admission checks, by asking the autoscaler.
    pub fn has_autoscaler(&self) -> bool {
        let created = self.acts().filter_map(|step| {
            if let Step::Create { fields, .. } = step { Some(fields) } else { None }
        });
        self.objects
            .iter()
            .chain(created)
            .any(|it| it.text("spec.controllerName") == PROVISIONING_CONTROLLER)
    }

    /// This history with only its last few disruptions.
    pub fn keeping_disruptions(&self, count: usize) -> Self {
        let mut earlier = 0..self.disruptions().len().saturating_sub(count);
        let is_kept = |entry: &&Entry| !entry.step.is_disruption() || earlier.next().is_none();
        Self {
            objects: self.objects.clone(),
            steps: self.steps.iter().filter(is_kept).cloned().collect(),
        }
    }

    pub fn submitted(&self) -> impl Iterator<Item = &Value> {
        self.acts()
            .filter_map(|step| if let Step::Submit(job) = step { Some(&job.0) } else { None })
    }

    /// The steps that are no waits.
    pub fn acts(&self) -> impl Iterator<Item = &Step> {
        let steps = self.steps.iter().map(|entry| &entry.step);
        steps.filter(|step| !step.is_wait())
    }
}
