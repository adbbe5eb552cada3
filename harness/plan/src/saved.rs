//! A plan as data: all that `upgrade` and `rollback` read from its folder.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use queueproof_dump::load_document;
use queueproof_model::{
    BadInput,
    installation::Installation,
    intended::Intended,
    object::kueue_kinds,
    release::{Api, Release, split_image},
    versioned,
};
use queueproof_store::plain_manifests::UPSTREAM_CHART;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    plan::Plan,
    skew::ALONE,
    steps::Hop,
    warnings::{Level, MISSING_CLUSTERS},
};

pub const PLAN_FILE: &str = "plan.json";
pub const SETTINGS: &str = "settings.yaml";
pub const EXPECT: &str = "expect.yaml";
pub const EXPECT_BACK: &str = "expect-back.yaml";
pub const PAUSE: &str = "commit-pause.yaml";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedPlan {
    format: u32,
    pub installation: Installation,
    pub kustomization: Option<PathBuf>,
    /// The ClusterQueues by which the cluster is recognized if the plan was made from manifests.
    pub cluster_queues: Vec<String>,
    /// Why the upgrade must not begin.
    pub blocks: Vec<String>,
    /// The settings that cannot be kept. The upgrade does not begin until each is accepted.
    pub lost_settings: Vec<String>,
    /// Why the cluster should not be moved by itself, if it is part of a MultiKueue fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<String>,
    pub restarts_spark: bool,
    /// The paths of the manager's settings that the plan rests on.
    pub guarded: Vec<String>,
    /// The first is the release that runs.
    pub stops: Vec<SavedStop>,
    pub hops: Vec<Hop>,
    /// The names of the YAML files beside this one, which a person reviews and may edit.
    files: Vec<String>,
    #[serde(skip)]
    documents: BTreeMap<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedStop {
    pub name: String,
    pub version: semver::Version,
    /// The image tags under which its manager may run.
    pub tags: Vec<String>,
    pub api: Api,
    /// The arguments of `helm pull`.
    pub chart: Vec<String>,
    /// The gates among the manager's arguments.
    pub gate_flags: BTreeMap<String, bool>,
    /// What stands for it in the names of its files, if its version does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

impl SavedStop {
    /// The name of its file of this sort, such as `values-0.18.1.yaml`.
    pub fn file(&self, sort: &str) -> String {
        format!("{sort}-{}.yaml", self.label())
    }

    fn label(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.version.to_string())
    }

    /// The name of the file with its commit to an OCIRepository.
    pub fn source_file(&self) -> String {
        format!("commit-{}-source.yaml", self.label())
    }
}

impl SavedPlan {
    pub fn read(folder: &Path) -> Result<Self, BadInput> {
        let bad = |name: &str, cause: String| {
            BadInput(format!("{}: {cause}", folder.join(name).display()))
        };
        if !folder.join(PLAN_FILE).is_file() {
            let cause = "there is no such file; give a folder that `queueproof plan` has written";
            return Err(bad(PLAN_FILE, cause.into()));
        }
        let load =
            |name: &str| load_document(&folder.join(name)).map_err(|it| BadInput(it.to_string()));
        let mut plan: Self = versioned::parse(load(PLAN_FILE)?, FORMAT, |_| {})
            .map_err(|cause| bad(PLAN_FILE, cause))?;
        if plan.hops.is_empty() || plan.stops.len() != plan.hops.len() + 1 {
            return Err(bad(PLAN_FILE, "it must have one hop between each two stops".into()));
        }
        for name in plan.files.clone() {
            let document = load(&name)?;
            if [EXPECT, EXPECT_BACK].contains(&name.as_str()) {
                Intended::all_in(document.clone()).map_err(|cause| bad(&name, cause))?;
            } else if !document.is_object() {
                return Err(bad(&name, "it must be a map, which may be {}".into()));
            }
            plan.documents.insert(name, document);
        }
        Ok(plan)
    }

    /// One of its YAML files, or null if it has none of that name.
    pub fn document(&self, name: &str) -> &Value {
        self.documents.get(name).unwrap_or(&Value::Null)
    }

    /// The words that `--accept` takes for this plan.
    pub fn acceptable(&self) -> impl Iterator<Item = String> {
        self.lost_settings.iter().cloned().chain(self.fleet.as_ref().map(|_| ALONE.into()))
    }

    pub fn intended(&self, file: &str) -> Vec<Intended> {
        Intended::all_in(self.document(file).clone()).unwrap_or_default()
    }

    /// A plan that is made again from a snapshot of the same cluster has the same id.
    pub fn id(&self) -> String {
        let names = Vec::from_iter(self.stops.iter().map(|it| it.name.as_str()));
        let digest = Sha256::digest(serde_json::json!(self.hops).to_string());
        format!("{} ({})", names.join(" to "), hex::encode(&digest[..4]))
    }

    /// Whether the manager of a stop has this image.
    pub fn runs(&self, stop: usize, image: &str) -> bool {
        let tag = |image| split_image(image).1;
        let seen = self.installation.image.as_str();
        // An image that is named by its digest alone has no tag to go by.
        let is_as_seen = image == seen || tag(image).is_some() && tag(image) == tag(seen);
        stop == 0 && is_as_seen || self.stops[stop].tags.iter().any(|it| tag(image) == Some(it))
    }

    /// The kinds that one stop has in a version which another lacks, each with that version.
    pub fn retired(&self, from: usize, to: usize) -> Vec<(&'static str, &str)> {
        let (old, new) = (&self.stops[from].api, &self.stops[to].api);
        let of_kind = |kind| {
            let mut served = [old.stored_version(kind)]
                .into_iter()
                .chain(old.converts.iter().map(String::as_str));
            Some((kind, served.find(|it| !new.reads(kind, it))?))
        };
        kueue_kinds().filter_map(of_kind).collect()
    }
}

impl Plan {
    pub fn saved(&self) -> anyhow::Result<SavedPlan> {
        let stops = self.route.stops().zip(&self.settings).map(|(stop, settings)| SavedStop {
            name: stop.release.name.clone(),
            version: stop.release.version.clone(),
            tags: stop.tags.clone(),
            api: stop.release.api.clone(),
            chart: chart_of(&stop.release),
            gate_flags: settings.flags.clone(),
            label: stop.is_again.then(|| stop.label()),
        });
        let blocks = self.warnings.iter().filter(|it| it.level == Level::Blocks);
        let documents = self.documents()?.into_iter().map(|it| (it.name, it.content));
        let documents = BTreeMap::from_iter(documents);
        let is_known = self.installation.cluster.is_some();
        Ok(SavedPlan {
            format: FORMAT,
            installation: Installation {
                helm_values: None,
                served_apis: None,
                stored_versions: BTreeMap::new(),
                running_work: BTreeMap::new(),
                ..self.installation.clone()
            },
            kustomization: self.kustomization.clone(),
            cluster_queues: if is_known { Vec::new() } else { self.cluster_queues.clone() },
            blocks: blocks.map(|it| it.in_one_line()).collect(),
            lost_settings: self.compared.lost.keys().cloned().collect(),
            fleet: match self.route.is_in_fleet {
                true => Some("This plan is part of a fleet's, whose own scripts take each cluster in its turn.".into()),
                false => self.warnings.iter().find(|it| it.id == MISSING_CLUSTERS).map(|it| it.harm.clone()),
            },
            restarts_spark: self.restarts_spark,
            guarded: self.guarded().into_iter().map(Into::into).collect(),
            stops: stops.collect(),
            hops: self.hops.clone(),
            files: documents.keys().cloned().collect(),
            documents,
        })
    }
}

fn chart_of(release: &Release) -> Vec<String> {
    let (place, version) = match &release.chart {
        Some(pin) => (pin.repository.as_str(), pin.tag.clone()),
        None => (UPSTREAM_CHART, release.version.to_string()),
    };
    let chart = match place.rsplit_once('/').filter(|_| place.starts_with("http")) {
        Some((repository, name)) => vec![name.into(), "--repo".into(), repository.into()],
        None => vec![format!("oci://{place}")],
    };
    [chart, vec!["--version".into(), version]].concat()
}
