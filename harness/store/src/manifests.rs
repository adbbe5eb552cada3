//! The manifests that take the place of a chart, for an operator that has only a kustomization.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use queueproof_model::{
    jobs::{Controller, JOB_KINDS},
    object::Object,
    release::{Program, Release},
    yaml,
};
use serde_json::Value;

use crate::kustomize::Kustomize;

/// As JSON, since every run reads them and their CRDs are megabytes of YAML.
const FILE: &str = "manifests.json";
const MOST_BYTES: u64 = 64 << 20;

/// Whether what the store holds as a release's chart is a rendered kustomization.
pub fn replace_chart_of(release: &Release) -> bool {
    release.program == Program::TrainingOperator
}

/// The objects in such a chart's folder.
pub fn read(chart: &Path) -> Result<Vec<Value>> {
    Ok(serde_json::from_slice(&fs::read(chart.join(FILE))?)?)
}

pub(crate) fn render(kustomization: &Path, chart: &Path, release: &Release) -> Result<()> {
    ensure!(
        kustomization.join("kustomization.yaml").is_file(),
        "not a kustomization: it has no kustomization.yaml"
    );
    let text =
        Kustomize::default().render(kustomization, MOST_BYTES).map_err(anyhow::Error::msg)?;
    let objects: Vec<Value> = yaml::parse_all(&String::from_utf8(text)?)?;
    check(&objects, release.program)?;
    fs::create_dir(chart)?;
    Ok(fs::write(chart.join(FILE), serde_json::to_vec(&objects)?)?)
}

/// A kustomization has no version, so this is all that can tell it from another.
fn check(objects: &[Value], program: Program) -> Result<()> {
    for kind in JOB_KINDS.iter().filter(|it| it.controller == Controller::Operator(program)) {
        let is_its = |it: &Value| {
            it.text("spec.names.kind") == kind.kind && it["spec"]["group"] == kind.group
        };
        ensure!(objects.iter().any(is_its), "it has no CRD of {}", kind.kind);
    }
    let namespace = namespace(objects)?;
    ensure!(
        objects.iter().any(|it| it.kind() == "Namespace" && it.name() == namespace),
        "it does not make the operator's namespace, as overlays/standalone does"
    );
    Ok(())
}

/// Where they put the operator.
pub fn namespace(objects: &[Value]) -> Result<&str> {
    let deployment = objects.iter().find(|it| it.kind() == "Deployment");
    Ok(deployment.context("it has no Deployment")?.namespace())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_operator_or_a_bare_base_is_refused() {
        let error = |objects: &[Value]| check(objects, Program::Jobset).unwrap_err().to_string();
        let spec = json!({"group": "jobset.x-k8s.io", "names": {"kind": "JobSet"}});
        let objects = [
            json!({"kind": "CustomResourceDefinition", "spec": spec}),
            json!({"kind": "Deployment", "metadata": {"namespace": "home"}}),
            json!({"kind": "Namespace", "metadata": {"name": "home"}}),
        ];
        assert_eq!(error(&objects[1..]), "it has no CRD of JobSet");
        assert_eq!(error(&objects[..1]), "it has no Deployment");
        assert!(error(&objects[..2]).contains("namespace"));
        assert!(check(&objects, Program::Jobset).is_ok());
    }
}
