//! A Spark operator, installed from its own chart.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use queueproof_judge::{
    jobs::{APACHE_GROUP, KUBEFLOW_GROUP},
    object::{Object, put},
    release::Program,
};
use serde_json::{Value, json};

use crate::{Lab, api::Kind, helm::Installation, store::Build};

pub(crate) const OPERATOR: Installation =
    Installation { name: "spark-operator", namespace: "spark-operator" };

static STAND_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/stand-in-operator");

/// An operator's Helm release.
pub struct Operator<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) build: &'a Build,
}

impl<'a> Operator<'a> {
    /// Installs a release of the table and does not wait for it. Kubeflow's operator goes in
    /// before Kueue, and Apache's after it.
    pub async fn install(lab: &'a Lab, release: &str) -> Result<Self> {
        let operator = Self { lab, build: lab.build(release)? };
        lab.step(&format!("install {}", operator.build.subject.short_name())).await?;
        operator.apply(json!({})).await?;
        Ok(operator)
    }

    /// Upgrades with one value changed from those of the release table, and waits for the rollout.
    pub async fn set(&self, path: &str, value: impl Into<Value>) -> Result<()> {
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
        self.lab.helm.upgrade(OPERATOR, &self.chart()?, &values, &["--reset-values"]).await
    }

    fn chart(&self) -> Result<PathBuf> {
        if let Some(chart) = &self.build.chart {
            return Ok(chart.clone());
        }
        let folder = self.lab.scratch_folder()?;
        STAND_IN.extract(&folder)?;
        Ok(folder)
    }

    fn api(&self) -> (&'static str, &'static str, &'static [&'static str]) {
        match self.build.subject.release.program {
            Program::KubeflowOperator => (KUBEFLOW_GROUP, "v1beta2", &["SparkApplication"]),
            _ => (APACHE_GROUP, "v1", &["SparkApplication", "SparkCluster"]),
        }
    }

    /// The operator's own kinds of job.
    pub(crate) fn kinds(&self) -> Vec<Kind> {
        let (group, version, kinds) = self.api();
        kinds.iter().map(|kind| Kind::new(&format!("{group}/{version}"), kind)).collect()
    }

    pub(crate) fn image_values(&self) -> Result<Value> {
        let (repository, tag) =
            self.build.subject.image.rsplit_once(':').context("the image has no tag")?;
        let (group, version, kinds) = self.api();
        Ok(match (&self.build.chart, repository.split_once('/')) {
            (None, _) => {
                json!({"image": {"repository": repository, "tag": tag}, "api": {"group": group, "version": version, "kinds": kinds}})
            }
            (_, Some((registry, repository))) if group == KUBEFLOW_GROUP => {
                json!({"image": {"registry": registry, "repository": repository, "tag": tag}})
            }
            _ => json!({"image": {"repository": repository, "tag": tag}}),
        })
    }

    /// Waits until each of the operator's Deployments runs its latest pods, and no others.
    pub async fn until_serving(&self) -> Result<()> {
        let (lab, home) = (self.lab, OPERATOR.namespace);
        lab.until(&format!("{} to serve", self.build.subject.short_name()), async || {
            lab.give_up_on_crash_loop(home).await?;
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
        })
        .await
    }
}
