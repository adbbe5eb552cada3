//! The engine's writes to CRDs, on an API server with no Kueue.

use anyhow::{Context, Result, ensure};
use queueproof_lab::{Lab, Scenario, Settings};
use queueproof_model::object::Object;
use serde_json::{Value, json};

fn crd(version: &str, conversion: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let spec = json!({
        "group": "example.com", "scope": "Cluster", "names": {"kind": "Toy", "plural": "toys"},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        "conversion": conversion,
    });
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "toys.example.com"}, "spec": spec})
}

#[tokio::test]
async fn a_webhook_leaves_a_crd_whose_stored_versions_already_name_the_next() -> Result<()> {
    let service = json!({"namespace": "default", "name": "absent"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let old = crd("v1", json!({"strategy": "Webhook", "webhook": webhook}));
    let replace = async |lab: &Lab| {
        lab.objects.apply_crds(std::slice::from_ref(&old)).await?;
        lab.api.merge_status(&old, json!({"storedVersions": ["v2"]})).await?;
        lab.objects.apply_crds(&[crd("v2", json!({"strategy": "None"}))]).await?;
        let live = lab.api.crd(old.name()).await?.context("the CRD is gone")?;
        ensure!(*live.at("spec.conversion") == json!({"strategy": "None"}), "{live}");
        ensure!(live.list("status.storedVersions") == ["v2"], "{live}");
        Ok(())
    };
    let (scenario, folder) =
        (Scenario::new("crds", "", &[], async |_| Ok(())), tempfile::tempdir()?);
    scenario.with_lab(&Settings::default(), folder.path(), replace).await
}
