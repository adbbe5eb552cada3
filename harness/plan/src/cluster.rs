//! What is known of the user's cluster: its objects, and what a snapshot or a flag says of its Kueue.

use std::{borrow::Cow, path::PathBuf};

use anyhow::{Result, ensure};
use queueproof_dump::Packed;
use queueproof_model::{
    BadInput,
    config::{frameworks, manager_settings},
    gitops::Reconciled,
    health::SNAPSHOT_GROUP,
    installation::{Installation, InstalledBy},
    jobs::{self, JobKind, KUBEFLOW_GROUP},
    object::{GROUP, MANAGER_CONFIG_KEY, ORIGIN_LABEL, Object, ObjectId, QUEUE_LABEL, put, take},
    release::Release,
    values::{CONFIG, GATE_FLAGS},
    yaml,
};
use queueproof_store::Table;
use serde_json::{Value, json};

pub(crate) const FRAMEWORKS: &str = "integrations.frameworks";

/// What the user says, which counts for more than a snapshot.
#[derive(Clone, Default, PartialEq)]
pub struct Given {
    pub from: Option<String>,
    pub installed_by: Option<InstalledBy>,
    pub helm_release: Option<String>,
    pub namespace: Option<String>,
    pub splits_crds: bool,
    pub kustomization: Option<PathBuf>,
    pub context: Option<String>,
    /// The values of Kueue's chart.
    pub values: Option<Value>,
    /// The manager's configuration, or its ConfigMap.
    pub config: Option<Value>,
}

pub struct ClusterDescription {
    /// All but the work.
    objects: Vec<Value>,
    /// The Workloads and the jobs, of which there may be too many to hold them open.
    work: Vec<Packed>,
    /// How Kueue is installed, with the usual names where nothing gives others.
    pub installation: Installation,
    pub kustomization: Option<PathBuf>,
    /// The manager's configuration, as far as it is known.
    pub(crate) config: Option<Value>,
    /// Whether `config` has more than the settings that bear on admission.
    pub(crate) has_whole_config: bool,
    /// The user's own values of Kueue's chart, if they are known.
    pub(crate) values: Option<Value>,
    /// Whether the input shows how Kueue is installed.
    pub(crate) was_seen: bool,
    from: Option<String>,
}

impl ClusterDescription {
    pub fn new(mut work: Vec<Packed>, given: Given) -> Result<Self> {
        let is_work = |Packed { id, .. }: &Packed| {
            id.kind == "Workload" || id.group == KUBEFLOW_GROUP || JobKind::named_in(id).is_some()
        };
        // A Deployment may be the manager's own, or a job.
        let held_open = work.iter().filter(|it| !is_work(it) || it.id.kind == "Deployment");
        let objects = Vec::from_iter(held_open.map(Packed::open));
        work.retain(is_work);
        let seen = Installation::among(&Vec::from_iter(&objects));
        let (was_seen, mut own) = (seen.is_some(), seen.unwrap_or_default());
        let mut in_dump = objects.iter().rev().find_map(manager_settings);
        // A snapshot shows the gates of the flags among those of the file.
        if let Some(Value::Object(gates)) =
            in_dump.as_mut().and_then(|it| it.get_mut("featureGates"))
        {
            gates.retain(|name, _| !own.gate_flags.contains_key(name));
        }
        // Kueue takes even an empty map for gates in both places.
        if let Some(config) =
            in_dump.as_mut().filter(|it| it.entries("featureGates").next().is_none())
        {
            take(config, "featureGates");
        }
        if let Some(values) = given.values.as_ref().filter(|it| it.has(GATE_FLAGS)) {
            let is_on = |flag: &Value| flag["enabled"] == true || flag["enabled"] == "true";
            let flags = values.list(GATE_FLAGS).iter();
            own.gate_flags = flags.map(|it| (it.text("name").into(), is_on(it))).collect();
            // Kueue does not start with gates in both places.
            in_dump.iter_mut().for_each(|it| it["featureGates"] = Value::Null);
        }
        let whole = given.whole_config()?;
        let (has_whole_config, config) = (whole.is_some(), whole.or(in_dump));
        let operator = objects.iter().find(|it| it.group() == "kueue.openshift.io");
        own.managed_by =
            operator.map(|it| format!("OpenShift's operator, as {}", it.id())).or(own.managed_by);

        let by_kustomize = given.kustomization.as_ref().map(|_| InstalledBy::Manifests);
        own.installed_by = by_kustomize.or(given.installed_by).unwrap_or(own.installed_by);
        own.splits_crds |= given.splits_crds;
        own.context = given.context.or(own.context);
        let known = Some(own.namespace).filter(|it| !it.is_empty());
        own.namespace = given.namespace.or(known).unwrap_or("kueue-system".into());
        if own.deployment.is_empty() || given.helm_release.is_some() {
            let release = given.helm_release.as_deref().unwrap_or("kueue");
            own.deployment =
                format!("{}-controller-manager", full_name(release, given.values.as_ref()));
        }
        own.helm_release = given.helm_release.or(own.helm_release).or(Some("kueue".into()));
        own.helm_release.take_if(|_| own.installed_by == InstalledBy::Manifests);
        own.reconciled = match own.installed_by {
            InstalledBy::Flux | InstalledBy::ArgoCd if !was_seen => Some(usual_reconciled(&own)),
            InstalledBy::Flux | InstalledBy::ArgoCd => own.reconciled,
            _ => None,
        };
        for name in [&own.namespace, &own.deployment].into_iter().chain(&own.helm_release) {
            ensure!(is_name(name), BadInput(format!("{name:?} is no name that Kubernetes takes")));
        }
        for name in own.gate_flags.keys() {
            let is_name = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric());
            ensure!(is_name, BadInput(format!("{name:?} is not the name of a feature gate")));
        }
        let kustomization = given.kustomization.map(|it| {
            let unusable = |error| BadInput(format!("--kustomization {}: {error}", it.display()));
            it.canonicalize().map_err(unusable)
        });
        let kustomization = kustomization.transpose()?;
        let values = given.values.or(own.helm_values.clone());
        Ok(Self {
            objects,
            work,
            installation: own,
            kustomization,
            config,
            has_whole_config,
            values,
            was_seen,
            from: given.from,
        })
    }

    /// The release that runs.
    pub fn release(&self, table: &Table) -> Result<Release, BadInput> {
        let (seen, image) = (table.kueue(&self.installation.release), &self.installation.image);
        let Some(from) = &self.from else {
            return seen.map_err(|error| {
                BadInput(match self.was_seen {
                    true => format!(
                        "give --from, as the manager's image {image} names no release: {error}"
                    ),
                    false => {
                        "give --from, as the input does not say which release of Kueue runs".into()
                    }
                })
            });
        };
        let given = table.kueue(from)?;
        let is_another = |it: &Release| {
            it.version != given.version && it.in_place_of.as_ref() != Some(&given.name)
        };
        let Some(seen) = seen.ok().filter(is_another).map(|it| it.title()) else {
            return Ok(given);
        };
        Err(BadInput(format!("--from is {from}, but the input shows {seen}; leave --from out")))
    }

    /// The objects of a kind that is neither a job nor a Workload.
    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |it| it.kind() == kind)
    }

    /// The ClusterQueues that ask for admission fair sharing.
    pub(crate) fn queues_ordered_by_usage(&self) -> impl Iterator<Item = &Value> {
        let queues = self.all("ClusterQueue");
        queues.filter(|it| it.text("spec.admissionScope.admissionMode").starts_with("Usage"))
    }

    /// Only the work that mentions `word` is opened, here and in the functions that call this one.
    fn opened(
        &self,
        word: &str,
        is_wanted: impl Fn(&ObjectId) -> bool,
    ) -> impl Iterator<Item = Value> {
        self.work.iter().filter(move |it| is_wanted(&it.id) && it.mentions(word)).map(Packed::open)
    }

    pub(crate) fn of_kueue(&self, word: &str) -> impl Iterator<Item = Cow<'_, Value>> {
        let others = self.objects.iter().filter(|it| it.group() == GROUP).map(Cow::Borrowed);
        others.chain(self.opened(word, |it| it.group == GROUP).map(Cow::Owned))
    }

    /// The jobs that are handed to Kueue and have not ended.
    pub(crate) fn jobs(&self, word: &str) -> impl Iterator<Item = Value> {
        let is_queued = |it: &Value| jobs::is_job(it) && jobs::is_handed_to_kueue(it);
        self.opened(word, |it| it.group != GROUP)
            .filter(move |it| is_queued(it) && !jobs::has_ended(it))
    }

    /// The Workloads that have not finished.
    pub(crate) fn workloads(&self, word: &str) -> impl Iterator<Item = Value> {
        self.opened(word, |it| it.group == GROUP).filter(|it| !it.is("Finished"))
    }

    /// The Workloads that a MultiKueue manager has sent here.
    pub(crate) fn copies(&self) -> impl Iterator<Item = Value> {
        self.workloads(ORIGIN_LABEL).filter(|it| it.label(ORIGIN_LABEL).is_some())
    }

    /// Takes all frameworks but these out of the manager's configuration, and returns them.
    pub fn keep_frameworks(&mut self, kept: &[&str]) -> Vec<String> {
        let Some(config) = &mut self.config else { return Vec::new() };
        let all = frameworks(config).into_iter().map(String::from);
        let (kept, others): (Vec<_>, _) = all.partition(|it| kept.contains(&it.as_str()));
        put(config, FRAMEWORKS, json!(kept));
        others
    }

    pub(crate) fn has_workloads(&self) -> bool {
        self.work.iter().any(|it| it.id.group == GROUP)
    }

    /// The jobs and Workloads that have such a field anywhere, of which `word` is part of the name.
    pub(crate) fn work_with(
        &self,
        word: &str,
        is_wanted: impl Fn(&str, &Value) -> bool,
    ) -> Vec<String> {
        let has_it = |it: &Value| holds(it, &|key, it| key.contains(word) && is_wanted(key, it));
        let work = self.jobs(word).chain(self.workloads(word));
        work.filter(has_it).map(|it| it.id().to_string()).collect()
    }

    /// Kubeflow's applications and schedules that name a queue.
    pub(crate) fn spark(&self) -> impl Iterator<Item = Value> {
        self.opened(QUEUE_LABEL, |it| it.group == KUBEFLOW_GROUP)
            .filter(|it| it.label(QUEUE_LABEL).is_some())
    }

    pub(crate) fn taken_at(&self) -> Option<jiff::Timestamp> {
        let snapshot = self.objects.iter().find(|it| it.group() == SNAPSHOT_GROUP)?;
        snapshot.text("status.takenAt").parse().ok()
    }
}

impl Given {
    /// The manager's configuration, if it is given by itself or among the values.
    pub fn whole_config(&self) -> Result<Option<Value>> {
        let values = self.values.as_ref().filter(|it| !it.is_null());
        let is_map = values.is_none_or(Value::is_object);
        ensure!(is_map, BadInput("--values: the file is not a map".into()));
        let in_values = values.and_then(|it| it.at(CONFIG).as_str()).map(yaml::parse::<Value>);
        let not_yaml = |_| BadInput(format!("--values: {CONFIG} is not valid YAML"));
        let in_values = in_values.transpose().map_err(not_yaml)?;
        let own = self.config.as_ref().map(|it| match it["data"][MANAGER_CONFIG_KEY].as_str() {
            Some(text) => yaml::parse(text).unwrap_or_default(),
            None => it.clone(),
        });
        let config = own.or(in_values);
        let group = format!("config.{GROUP}");
        ensure!(
            config.iter().all(|it| it.kind() == "Configuration" && it.group() == group),
            BadInput(format!("the manager's configuration must be a Configuration of {group}"))
        );
        Ok(config)
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain)
}

/// The HelmRelease or Application that is assumed if the input shows none.
fn usual_reconciled(own: &Installation) -> Reconciled {
    let (name, is_flux) =
        (own.helm_release.clone().unwrap_or_default(), own.installed_by == InstalledBy::Flux);
    let namespace = if is_flux { &own.namespace } else { "argocd" }.into();
    let automated = (!is_flux).then(|| json!({"prune": true, "selfHeal": true}));
    Reconciled { namespace, name, automated, ..Reconciled::default() }
}

/// What the names of the chart's objects begin with.
pub fn full_name(release: &str, values: Option<&Value>) -> String {
    let value = |key| values.map(|it| it.text(key)).filter(|it| !it.is_empty());
    let name = value("nameOverride").unwrap_or("kueue");
    let plain = if release.contains(name) { release.into() } else { format!("{release}-{name}") };
    value("fullnameOverride").map_or(plain, Into::into)
}

/// Whether a field with such a name and value is anywhere in an object.
pub(crate) fn holds(object: &Value, is_wanted: &impl Fn(&str, &Value) -> bool) -> bool {
    match object {
        Value::Object(fields) => {
            fields.iter().any(|(key, it)| is_wanted(key, it) || holds(it, is_wanted))
        }
        Value::Array(items) => items.iter().any(|it| holds(it, is_wanted)),
        _ => false,
    }
}
