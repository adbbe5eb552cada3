//! Sorts a user's objects, values and configuration into what a rehearsal can use.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput,
    config::manager_settings,
    health::{SNAPSHOT_GROUP, SNAPSHOT_JOB_KINDS},
    jobs::{APACHE_GROUP, JobKind, KUBEFLOW_GROUP},
    masking::Masker,
    object::{GROUP, KINDS, Object, ObjectId, QUEUE_LABEL, put, take},
    values::{CONFIG, GATE_FLAGS},
    yaml,
};
use serde_json::{Value, json};

use super::{
    backlog::copy::{self, WorkloadCopy},
    dump::Dump,
    left_out::{LeftOut, Reason},
    limits::is_limit,
    manifest::manifest,
    request::Rehearsal,
    user_jobs::{self, UserJob},
};

/// Values that need something which only the user's own cluster has.
const FOREIGN_VALUES: [&str; 8] = [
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

#[derive(Default)]
pub(super) struct Input {
    /// Kueue's objects, as manifests.
    pub(super) queue_objects: Vec<Value>,
    /// Namespaces, PriorityClasses and RuntimeClasses.
    pub(super) others: Vec<Value>,
    /// LimitRanges and ResourceQuotas.
    pub(super) limits: Vec<Value>,
    /// The owners of each queue object, and the finalizers that others than Kueue have put on it.
    pub(super) ties: BTreeMap<ObjectId, Value>,
    pub(super) backlog: Vec<WorkloadCopy>,
    /// Whether the queue objects were read from a cluster.
    pub(super) is_live: bool,
    /// The AdmissionChecks that the dump shows as not active.
    pub(super) inactive_checks: Vec<String>,
    /// The jobs that are to be tried.
    pub(super) jobs: Vec<UserJob>,
    /// Each job that is meant for Kueue, tried or not, with the framework that it needs.
    pub(super) uses: BTreeMap<ObjectId, String>,
    pub(super) left_out: LeftOut,
    /// The values of Kueue's chart.
    pub(super) values: Value,
    /// Each object whose `managedFields` name another version than its own, with that version.
    pub(super) stale: BTreeMap<ObjectId, String>,
    /// What a snapshot says of the manager, to be put over the chart's own configuration.
    pub(super) settings: Option<Value>,
    /// The manager's configuration, as far as the user has given it in any way.
    pub(super) config: Value,

    pub(super) remarks: Vec<String>,
}

impl Input {
    pub(super) fn of(wanted: &Rehearsal, masker: &Masker) -> Result<Self> {
        let mut input = Self::default();
        let Rehearsal { objects, others, .. } = wanted;
        let (mut config_map, mut workloads) = (None, Vec::new());
        for object in objects {
            if object.kind() == "ConfigMap" {
                input.settings = manager_settings(object);
                let earlier = config_map.replace(object.id());
                earlier.into_iter().for_each(|it| input.left_out.add(Reason::Overridden, it));
            } else if object.kind() == "Workload" && copy::is_live(object) {
                input.note_stale_entries(object);
                workloads.push(object);
            } else if let Some(reason) = input.sort(object, masker)? {
                input.left_out.add(reason, object.id());
            }
        }
        ensure!(
            !input.queue_objects.is_empty(),
            BadInput("the input has only Workloads, and none of their queues".into())
        );
        input.take_values(wanted)?;
        let snapshot = objects.iter().find(|it| it.group() == SNAPSHOT_GROUP);
        let taken_at = snapshot.and_then(|it| it.text("status.takenAt").parse().ok());
        input.backlog = copy::choose(workloads, taken_at, &mut input.left_out);
        if let Some(unused) = config_map.filter(|_| input.settings.is_none()) {
            input.left_out.add(Reason::Overridden, unused);
        }
        for other in others.iter().filter(|it| JobKind::of(it).is_none()) {
            let is_queued = other.label(QUEUE_LABEL).is_some();
            let reason = if is_queued { Reason::NoRow } else { Reason::Unrelated };
            input.left_out.add(reason, other.id());
        }
        let all = Vec::from_iter(objects.iter().chain(others));
        let dump = Dump::new(&all, &input.config);
        input.uses = dump.uses();
        input.jobs.extend(user_jobs::choose(&dump, masker, &mut input.left_out));
        if !wanted.compares_behaviour() {
            input.leave_out_jobs(|_| Some(Reason::NoTarget));
        }
        Ok(input)
    }

    /// The objects that are created as they are.
    pub(super) fn seeded(&self) -> impl Iterator<Item = &Value> {
        self.others.iter().chain(&self.limits).chain(&self.queue_objects)
    }

    pub(super) fn add(&mut self, manifest: Value) {
        match manifest.group() {
            GROUP => self.queue_objects.push(manifest),
            _ if is_limit(&manifest) => self.limits.push(manifest),
            _ => self.others.push(manifest),
        }
    }

    fn note_stale_entries(&mut self, object: &Value) {
        let mut written = object.list("metadata.managedFields").iter();
        let old = written.find(|it| it.group() == GROUP && it.version() != object.version());
        self.stale.extend(old.map(|it| (object.id(), it.text("apiVersion").into())));
    }

    /// Returns why an object is left out, if it is. A job that may be part of another is sorted later.
    pub(super) fn sort(&mut self, object: &Value, masker: &Masker) -> Result<Option<Reason>> {
        let owners = object.list("metadata.ownerReferences");
        let is_scheduled = owners.iter().any(|it| it.kind() == "ScheduledSparkApplication");
        match (object.group(), object.kind()) {
            (SNAPSHOT_GROUP, _) => self.remarks.extend(unread_kinds(object)),
            _ if JobKind::of(object).is_some_and(|it| !it.is_spark) => {}
            _ if object.is_terminating() => return Ok(Some(Reason::BeingDeleted)),
            (APACHE_GROUP, _) => return Ok(Some(Reason::Apache)),
            (KUBEFLOW_GROUP, _) if is_scheduled => return Ok(Some(Reason::Part)),
            (KUBEFLOW_GROUP, _) => self.jobs.push(user_jobs::spark_run(object, masker)),
            (GROUP, kind) => {
                ensure!(
                    KINDS.iter().any(|it| it.0 == kind),
                    BadInput(format!("{} is of a kind that Kueue does not have", object.id()))
                );
                if kind == "AdmissionCheck" && object.has("metadata.uid") && !object.is("Active") {
                    self.inactive_checks.push(object.name().into());
                }
                let finalizers =
                    object.list("metadata.finalizers").iter().filter_map(Value::as_str);
                let finalizers = Vec::from_iter(finalizers.filter(|it| !it.starts_with(GROUP)));
                if !owners.is_empty() || !finalizers.is_empty() {
                    let ties = json!({"ownerReferences": owners, "finalizers": finalizers});
                    self.ties.insert(object.id(), ties);
                }
                self.is_live |= !object.uid().is_empty();
                self.note_stale_entries(object);
                self.add(manifest(object, masker));
            }
            (_, "PriorityClass") if object.name().starts_with("system-") => {
                return Ok(Some(Reason::BuiltIn));
            }
            _ => self.add(manifest(object, masker)),
        }
        Ok(None)
    }

    /// Gives up the jobs for which there is a reason.
    pub(super) fn leave_out_jobs(&mut self, mut reason: impl FnMut(&UserJob) -> Option<Reason>) {
        self.jobs.retain(|job| {
            let Some(reason) = reason(job) else { return true };
            for id in job.alike.iter().chain([&job.id]) {
                self.left_out.add(reason.clone(), id);
            }
            false
        });
    }

    fn take_values(&mut self, wanted: &Rehearsal) -> Result<()> {
        let mut values =
            wanted.given.values.clone().filter(|it| !it.is_null()).unwrap_or(json!({}));
        let whole = wanted.given.whole_config()?;
        let mut dropped = FOREIGN_VALUES.to_vec();
        dropped.retain(|path| take(&mut values, path).is_some_and(|it| it != false));
        let mut own = Value::Null;
        if let Some(mut config) = whole {
            dropped
                .extend(FOREIGN_SETTINGS.into_iter().filter(|it| take(&mut config, it).is_some()));
            put(&mut values, CONFIG, json!(yaml::print(&config)?));
            (self.settings, own) = (None, config);
        }
        if let Some(settings) = &mut self.settings {
            if values.has(GATE_FLAGS) {
                // Kueue does not start with gates in both places.
                take(settings, "featureGates");
            }
            own = settings.clone();
            self.remarks
                .push("The manager had the settings that the input's ConfigMap holds.".into());
        }

        if !dropped.is_empty() {
            self.remarks
                .push(format!("Left out, as they need your own cluster: {}.", dropped.join(", ")));
        }
        (self.values, self.config) = (values, own);
        Ok(())
    }
}

/// A snapshot leaves out the kinds that its role does not allow, and an old one all of these.
fn unread_kinds(snapshot: &Value) -> Option<String> {
    let read = snapshot["status"].list(SNAPSHOT_JOB_KINDS);
    let unread =
        JobKind::served().filter(|it| !it.is_always_recorded() && !read.contains(&json!(it.title)));
    let unread = Vec::from_iter(unread.map(|it| it.kind)).join(", ");
    (!unread.is_empty())
        .then(|| format!("Not tried, as the snapshot did not read them: jobs of kind {unread}."))
}

#[cfg(test)]
mod tests;
