//! AWS HyperPod's manual procedure for the move to v1beta2.

use anyhow::{Context, Result};
use queueproof_model::object::{Object, kueue_kinds, pick, put, take};
use serde_json::{Value, json};

use crate::{kueue::Kueue, lab::Lab, objects::from_alpha};

/// Saves and deletes every object, upgrades to `release`, and restores them as v1beta2. It was
/// written for HyperPod's own build of Kueue, and loses data on upstream's.
pub async fn migrate_as_hyperpod_does(lab: &Lab, release: &str) -> Result<()> {
    let (api, version) = (&lab.api, &lab.releases.row(release)?.api.stored);
    lab.step("save every object, and delete them without waiting").await?;
    let saved = api.list_kinds(kueue_kinds()).await?;
    for object in saved.iter().rev() {
        api.delete_with(object, json!({})).await?;
    }
    // The procedure is typed by hand, so the old manager has time to act on the deletions.
    lab.settle().await?;
    lab.step(&format!("set storedVersions to {version}, and upgrade")).await?;
    for kind in kueue_kinds() {
        let crd = api.crd_of(kind).await?.context("a CRD is gone")?;
        api.merge_status(&crd, json!({"storedVersions": [version]})).await?;
    }
    Kueue::new(release).install(lab).await?;
    lab.step(&format!("restore as {version}")).await?;
    let restored = Vec::from_iter(saved.iter().map(|it| transformed(it, version)));
    lab.objects.create_what_is_accepted(&restored).await
}

fn transformed(saved: &Value, version: &str) -> Value {
    let mut object = pick(saved, &["kind", "spec", "value", "description"]);
    let kept = ["namespace", "name", "labels", "annotations", "ownerReferences"];
    object["metadata"] = pick(&saved["metadata"], &kept);
    let mut object = from_alpha(object, version);
    if let Some(cohort) =
        take(&mut object, "spec.cohort").filter(|_| saved.kind() == "ClusterQueue")
    {
        put(&mut object, "spec.cohortName", cohort);
    }
    take(&mut object, "spec.admissionChecks");
    take(&mut object, "spec.retryDelayMinutes");
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_procedure_loses_admission_checks_and_leaves_old_policies() {
        let policy = json!({"whenCanBorrow": "Borrow"});
        let spec =
            json!({"cohort": "all", "admissionChecks": ["budget"], "flavorFungibility": policy});
        let restored = transformed(&json!({"kind": "ClusterQueue", "spec": spec}), "v1beta2");
        assert_eq!(restored["spec"], json!({"cohortName": "all", "flavorFungibility": policy}));
    }
}
