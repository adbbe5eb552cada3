//! Sorts a user's objects, values and configuration into what a rehearsal can use.

use anyhow::{Result, ensure};
use queueproof_lab::values::{CONFIG, GATE_FLAGS};
use queueproof_model::{
    BadInput,
    config::{TOPOLOGY_GATE, manager_settings},
    health::SNAPSHOT_GROUP,
    jobs::{self, APACHE_GROUP, KUBEFLOW_GROUP},
    masking::{Masker, is_mask},
    object::{GROUP, KINDS, Object, pick, put, take},
    release::Release,
    yaml,
};
use serde_json::{Value, json};

use super::request::Rehearsal;

/// Values that need something which only the user's own cluster has.
const FOREIGN_VALUES: [&str; 9] = [
    "fullnameOverride",
    "nameOverride",
    "enableCertManager",
    "enablePrometheus",
    "enableKueueViz",
    "controllerManager.manager.image",
    "controllerManager.manager.priorityClassName",
    "controllerManager.nodeSelector",
    "controllerManager.affinity",
];
const FOREIGN_SETTINGS: [&str; 3] =
    ["namespace", "internalCertManagement", "leaderElection.resourceName"];
const MANIFEST: [&str; 11] = [
    "apiVersion",
    "kind",
    "metadata.namespace",
    "metadata.name",
    "metadata.labels",
    "metadata.annotations",
    "spec",
    "value",
    "description",
    "globalDefault",
    "preemptionPolicy",
];
const BUNDLED_VALUES: &str = "hw-kueue.kueue";

pub(super) struct Application {
    /// As the user knows it.
    pub(super) id: String,
    /// One run of it, which is tried once.
    pub(super) run: Value,
    /// Whether the input leaves open that it runs during the real upgrade.
    pub(super) may_be_running: bool,
}

#[derive(Default)]
pub(super) struct Input {
    /// Kueue's, as manifests.
    pub(super) queue_objects: Vec<Value>,
    /// Namespaces and PriorityClasses.
    pub(super) others: Vec<Value>,
    /// The AdmissionChecks that the dump shows as not active.
    pub(super) inactive_checks: Vec<String>,
    pub(super) applications: Vec<Application>,
    /// Of Kueue's chart.
    pub(super) values: Value,
    pub(super) platform_values: Value,
    /// What a snapshot says of the manager, to be put over the chart's own configuration.
    pub(super) settings: Option<Value>,
    pub(super) turns_topology_on: bool,
    pub(super) remarks: Vec<String>,
}

impl Input {
    pub(super) fn of(wanted: &mut Rehearsal, from: &Release, masker: &Masker) -> Result<Self> {
        let mut input = Self::default();
        let mut left_out = [
            (0, "Workloads that belong to a job"),
            (0, "objects that are being deleted"),
            (0, "jobs of the Apache operator"),
            (0, "runs of scheduled Spark applications"),
            (0, "LimitRanges, ResourceQuotas and RuntimeClasses"),
        ];
        for object in std::mem::take(&mut wanted.objects) {
            let is_owned = object.has("metadata.ownerReferences");
            let is_scheduled = object
                .list("metadata.ownerReferences")
                .iter()
                .any(|it| it.kind() == "ScheduledSparkApplication");
            match (object.group(), object.kind()) {
                (GROUP, "Workload") if is_owned => left_out[0].0 += 1,
                ("batch" | SNAPSHOT_GROUP, _) => {}
                (_, "LimitRange" | "ResourceQuota" | "RuntimeClass") => left_out[4].0 += 1,
                _ if object.is_terminating() => left_out[1].0 += 1,
                (APACHE_GROUP, _) => left_out[2].0 += 1,
                (KUBEFLOW_GROUP, _) if is_scheduled => left_out[3].0 += 1,
                (KUBEFLOW_GROUP, _) => input.applications.push(application(&object, masker)),
                (GROUP, kind) => {
                    let is_known = KINDS.iter().any(|it| it.0 == kind);
                    ensure!(
                        is_known,
                        BadInput(format!("{} is of a kind that Kueue does not have", object.id()))
                    );
                    if kind == "AdmissionCheck"
                        && object.has("metadata.uid")
                        && !object.is("Active")
                    {
                        input.inactive_checks.push(object.name().into());
                    }
                    input.queue_objects.push(manifest(&object, masker));
                }
                (_, "ConfigMap") => input.settings = manager_settings(&object),
                _ if object.name().starts_with("system-") && object.kind() == "PriorityClass" => {}
                _ => input.others.push(manifest(&object, masker)),
            }
        }
        ensure!(
            !input.queue_objects.is_empty(),
            BadInput("the input has only Workloads of jobs, which are not seeded".into())
        );
        let left_out = left_out.iter().filter(|it| it.0 > 0);
        input
            .remarks
            .extend(left_out.map(|(count, what)| format!("Not seeded: {what} ({count}).")));
        input.take_values(wanted, from)?;
        Ok(input)
    }

    fn take_values(&mut self, wanted: &Rehearsal, from: &Release) -> Result<()> {
        let mut values = wanted.values.clone().filter(|it| !it.is_null()).unwrap_or(json!({}));
        ensure!(values.is_object(), BadInput("--values: the file is not a map".into()));
        self.platform_values = json!({});
        if wanted.platform.is_some() && (values.has("hw-kueue") || values.has("global")) {
            let own =
                take(&mut values, BUNDLED_VALUES).filter(Value::is_object).unwrap_or(json!({}));
            self.platform_values = std::mem::replace(&mut values, own);
            take(&mut values, "enabled");
        }
        let mut dropped = Vec::from_iter(
            FOREIGN_VALUES
                .into_iter()
                .filter(|it| take(&mut values, it).is_some_and(|it| it != false)),
        );
        let in_values = values.at(CONFIG).as_str().map(yaml::parse::<Value>).transpose();
        let in_values =
            in_values.map_err(|_| BadInput(format!("--values: {CONFIG} is not valid YAML")))?;
        let given = wanted.config.clone().map(|it| {
            match it["data"][queueproof_model::object::MANAGER_CONFIG_KEY].as_str() {
                Some(text) => yaml::parse(text).unwrap_or_default(),
                None => it,
            }
        });
        let mut gates = Value::Null;
        if let Some(mut config) = given.or(in_values) {
            let is_config =
                config.kind() == "Configuration" && config.group() == format!("config.{GROUP}");
            ensure!(
                is_config,
                BadInput(format!(
                    "the manager's configuration must be a Configuration of config.{GROUP}"
                ))
            );
            dropped
                .extend(FOREIGN_SETTINGS.into_iter().filter(|it| take(&mut config, it).is_some()));
            put(&mut values, CONFIG, json!(yaml::print(&config)?));
            (self.settings, gates) = (None, config["featureGates"].take());
        }
        if let Some(settings) = &mut self.settings {
            if values.has(GATE_FLAGS) {
                // Kueue does not start with gates in both places.
                take(settings, "featureGates");
            }
            let version = settings.version();
            ensure!(
                version <= from.api.config.as_str(),
                BadInput(format!(
                    "the input's manager configuration is {version}, which {} does not read",
                    from.title()
                ))
            );
            gates = settings["featureGates"].clone();
            self.remarks
                .push("The manager had the settings that the input's ConfigMap holds.".into());
        }
        let is_flagged = |it: &Value| it["name"] == TOPOLOGY_GATE && it["enabled"] == true;
        self.turns_topology_on =
            gates[TOPOLOGY_GATE] == true || values.list(GATE_FLAGS).iter().any(is_flagged);
        if !dropped.is_empty() {
            self.remarks
                .push(format!("Left out, as they need your own cluster: {}.", dropped.join(", ")));
        }
        self.values = values;
        Ok(())
    }
}

/// Credentials are masked before they are seeded, so that no log of the cluster can hold one.
fn manifest(object: &Value, masker: &Masker) -> Value {
    let mut manifest = pick(object, &MANIFEST);
    if let Some(Value::Object(notes)) = manifest.pointer_mut("/metadata/annotations") {
        notes.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    masker.manifest(&mut manifest);
    make_labels_valid(&mut manifest);
    manifest
}

fn make_labels_valid(value: &mut Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        let labels = field.as_object_mut().filter(|_| name == "labels").into_iter().flatten();
        for (_, label) in labels.filter(|it| it.1.as_str().is_some_and(is_mask)) {
            *label = json!(label.as_str().unwrap_or_default().replace(':', "-"));
        }
        match field {
            Value::Array(items) => items.iter_mut().for_each(make_labels_valid),
            other => make_labels_valid(other),
        }
    }
}

/// A scheduled one hands its labels to each run.
fn application(object: &Value, masker: &Masker) -> Application {
    let (mut run, mut own) = (manifest(object, masker), &object["spec"]);
    if object.kind() == "ScheduledSparkApplication" {
        (run["kind"], run["spec"]) =
            (json!("SparkApplication"), take(&mut run, "spec.template").unwrap_or_default());
        own = &own["template"];
    }
    for field in ["spec.suspend", "spec.restartPolicy", "spec.timeToLiveSeconds"] {
        take(&mut run, field);
    }
    // No pod of it really runs, but it cannot be submitted without these.
    for (field, stand_in) in [("mainApplicationFile", "local:///masked"), ("mainClass", "Masked")] {
        if own.has(field) {
            put(&mut run, &format!("spec.{field}"), json!(stand_in));
        }
    }
    let may_be_running = !jobs::has_ended(object) && object.at("spec.suspend") != true;
    Application { id: object.id().to_string(), run, may_be_running }
}
