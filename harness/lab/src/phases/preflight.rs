//! `preflight`.

use anyhow::{Result, bail};
use queueproof_judge::object::Object;
use serde_json::Value;

use super::{Migration, Refusal};
use crate::{api::Kind, platform::PLATFORM};

impl Migration<'_> {
    pub(super) async fn preflight(&self) -> Result<()> {
        self.lab.build(&self.bridge)?;
        let mut owned = self.lab.api.list(&Kind::core("ConfigMap"), PLATFORM.namespace).await?;
        owned.extend(self.lab.api.list(&Kind::deployment(), PLATFORM.namespace).await?);
        refuse_gitops(&owned)?;
        self.require_deployed_platform().await?;
        if !self.allow_admitted {
            refuse_admitted(&self.lab.api.list_stored("Workload").await?)?;
        }
        Ok(())
    }

    /// Returns the platform's version.
    pub(super) async fn require_deployed_platform(&self) -> Result<String> {
        match self.platform.state().await? {
            Some((version, status)) if status == "deployed" => Ok(version),
            Some((_, status)) => {
                bail!(Refusal(format!("release {} is {status}, not deployed", PLATFORM.name)))
            }
            None => bail!(Refusal(format!("there is no Helm release {}", PLATFORM.name))),
        }
    }
}

/// Either tool would undo a `helm upgrade` at its next sync.
fn refuse_gitops(objects: &[Value]) -> Result<(), Refusal> {
    let marks = [
        ("Argo CD", "annotations", "argocd.argoproj.io/tracking-id"),
        ("Argo CD", "labels", "argocd.argoproj.io/instance"),
        ("Flux", "labels", "helm.toolkit.fluxcd.io/name"),
    ];
    for (tool, map, key) in marks {
        if let Some(object) = objects.iter().find(|it| !it["metadata"][map][key].is_null()) {
            return Err(Refusal(format!("{tool} manages the release ({} has {key})", object.id())));
        }
    }
    Ok(())
}

fn refuse_admitted(workloads: &[Value]) -> Result<(), Refusal> {
    let running = workloads.iter().filter(|it| it.is("Admitted") && !it.is("Finished"));
    match Vec::from_iter(running.map(|it| it.id().to_string())).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Refusal(format!("admitted work has not finished: {names}"))),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case(json!({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}), "Argo CD")]
    #[case(json!({"labels": {"helm.toolkit.fluxcd.io/name": "x"}}), "Flux")]
    fn a_release_under_gitops_is_refused(#[case] metadata: Value, #[case] tool: &str) {
        let refusal = refuse_gitops(&[json!({"metadata": metadata})]).unwrap_err();
        assert!(refusal.0.starts_with(tool), "{refusal}");
    }

    #[test]
    fn only_unfinished_admitted_work_is_refused() {
        let workload = |name: &str, conditions: &[&str]| {
            let conditions: Vec<_> =
                conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect();
            json!({"kind": "Workload", "metadata": {"name": name}, "status": {"conditions": conditions}})
        };
        let all = [
            workload("waits", &[]),
            workload("done", &["Admitted", "Finished"]),
            workload("runs", &["Admitted"]),
        ];
        assert!(refuse_admitted(&all[..2]).is_ok());
        assert_eq!(
            refuse_admitted(&all).unwrap_err().0,
            "admitted work has not finished: Workload/runs"
        );
    }
}
