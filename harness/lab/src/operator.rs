//! An operator, installed from its own chart or manifests.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use queueproof_api::{Kind, write_each};
use queueproof_model::{
    jobs::{Controller, JOB_KINDS, JobKind, KUBEFLOW_GROUP},
    object::{Object, put},
    release::Program,
};
use queueproof_store::{Build, manifests};
use serde_json::{Value, json};

use crate::{Lab, helm::Installation};

/// Of either Spark operator.
pub(crate) const OPERATOR: Installation =
    Installation { name: "spark-operator", namespace: "spark-operator" };
const JOB_SET: Installation = Installation { name: "jobset", namespace: "jobset-system" };
const KUBERAY: Installation = Installation { name: "kuberay-operator", namespace: "ray-system" };

static STAND_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/stand-in-operator");

/// An operator in a cluster.
pub struct Operator<'a> {
    pub lab: &'a Lab,
    pub build: &'a Build,
}

impl<'a> Operator<'a> {
    /// Installs a release of the table and does not wait for it. Apache's operator goes in after
    /// Kueue, and any other before it.
    pub async fn install(lab: &'a Lab, release: &str) -> Result<Self> {
        let operator = Self { lab, build: lab.releases.build(release)? };
        lab.step(&format!("install {}", operator.build.subject.short_name())).await?;
        match operator.manifests()? {
            Some(objects) => operator.apply_manifests(objects).await?,
            None => operator.apply(json!({})).await?,
        }
        Ok(operator)
    }

    fn program(&self) -> Program {
        self.build.subject.release.program
    }

    fn installation(&self) -> Installation {
        match self.program() {
            Program::Jobset => JOB_SET,
            Program::Kuberay => KUBERAY,
            _ => OPERATOR,
        }
    }

    /// What it has in place of a chart, if it has none.
    fn manifests(&self) -> Result<Option<Vec<Value>>> {
        let folder = self.build.chart.as_deref();
        let folder = folder.filter(|_| manifests::replace_chart_of(&self.build.subject.release));
        folder.map(manifests::read).transpose()
    }

    async fn apply_manifests(&self, mut objects: Vec<Value>) -> Result<()> {
        let (lab, home) = (self.lab, manifests::namespace(&objects)?.to_owned());
        for deployment in objects.iter_mut().filter(|it| it.kind() == "Deployment") {
            deployment["spec"]["template"]["spec"]["containers"][0]["image"] =
                json!(self.build.subject.image);
        }
        let apply = async |object: &Value| lab.session.apply(object, &home, "kubectl").await;
        // kustomize has put each kind after those that it needs.
        for peers in objects.chunk_by(|left, right| left.kind() == right.kind()) {
            write_each(peers, &apply).await?;
        }
        Ok(())
    }

    /// Upgrades with one value changed from those of the release table, and waits for the rollout.
    pub async fn set(&self, path: &str, value: impl Into<Value>) -> Result<()> {
        ensure!(self.manifests()?.is_none(), "{} has no chart", self.program());
        let mut change = json!({});
        put(&mut change, path, value.into());
        self.apply(change).await?;
        self.until_serving().await
    }

    async fn apply(&self, change: Value) -> Result<()> {
        let mut values = json!({});
        for layer in [&self.build.subject.release.values, &self.image_values()?, &change] {
            if !layer.is_null() {
                json_patch::merge(&mut values, layer);
            }
        }
        let helm = &self.lab.releases.helm;
        helm.upgrade(self.installation(), &self.chart()?, &values, &["--reset-values"]).await
    }

    fn chart(&self) -> Result<PathBuf> {
        if let Some(chart) = &self.build.chart {
            return Ok(chart.clone());
        }
        let folder = self.lab.session.scratch_folder()?;
        STAND_IN.extract(&folder)?;
        Ok(folder)
    }

    fn jobs(&self) -> Vec<&'static JobKind> {
        let own = Controller::Operator(self.program());
        JOB_KINDS.into_iter().filter(|it| it.controller == own).collect()
    }

    /// The operator's own kinds of job.
    pub fn kinds(&self) -> Vec<Kind> {
        self.jobs().into_iter().map(Kind::of_jobs).collect()
    }

    pub fn image_values(&self) -> Result<Value> {
        let (repository, tag) =
            self.build.subject.image.rsplit_once(':').context("the image has no tag")?;
        let kinds = Vec::from_iter(self.jobs().iter().map(|it| it.kind));
        let &JobKind { group, version, .. } = self.jobs()[0];
        let api = json!({"group": group, "version": version, "kinds": kinds});
        let image = json!({"repository": repository, "tag": tag});
        Ok(match (&self.build.chart, repository.split_once('/')) {
            (None, _) => json!({"image": image, "api": api}),
            (_, Some((registry, repository))) if group == KUBEFLOW_GROUP => {
                json!({"image": {"registry": registry, "repository": repository, "tag": tag}})
            }
            _ => json!({"image": image}),
        })
    }

    /// Waits until each of the operator's Deployments runs its latest pods, and no others.
    pub async fn until_serving(&self) -> Result<()> {
        let (lab, objects) = (self.lab, self.manifests()?);
        let home = match &objects {
            Some(objects) => manifests::namespace(objects)?,
            None => self.installation().namespace,
        };
        let serves = async || {
            lab.session.give_up_on_crash_loop(home).await?;
            for deployment in lab.api.list(&Kind::deployment(), home).await? {
                let wanted = deployment.at("spec.replicas");
                let is_seen = deployment.at("status.observedGeneration")
                    == deployment.at("metadata.generation");
                let counts = ["replicas", "updatedReplicas", "readyReplicas"];
                let is_whole = counts.iter().all(|it| deployment["status"][it] == *wanted);
                ensure!(is_seen && is_whole, "{} is not ready", deployment.name());
            }
            let pods = lab.api.list(&Kind::core("Pod"), home).await?;
            ensure!(!pods.iter().any(Object::is_terminating), "an old pod is still there");
            Ok(())
        };
        lab.session.until(&format!("{} to serve", self.build.subject.short_name()), serves).await
    }
}

#[test]
fn a_borrowed_cluster_is_cleared_of_every_release() {
    let ours = [crate::helm::KUEUE, crate::helm::PLATFORM, OPERATOR].map(|it| it.namespace);
    assert_eq!(queueproof_cluster::RELEASE_NAMESPACES, ours);
}
