//! A history is written as in v1beta2. This converts it for a release that has an older API.

use queueproof_model::{
    object::{Object, put, take},
    release::Release,
    versions::{self, RENAMED_POLICIES},
};
use serde_json::{Value, json};

pub const NEWEST: &str = "v1beta2";

/// Converts an object, or a patch to one.
pub fn convert_to(release: &Release, kind: &str, body: &mut Value) {
    let version = release.api.stored_version(kind);
    let renamed = match (kind, version) {
        ("ClusterQueue", "v1beta1") => ("cohortName", "cohort"),
        ("Cohort", "v1alpha1") => ("parentName", "parent"),
        _ => return,
    };
    // A null must stay, as in a patch it removes the field.
    if let Some(spec) = body.get_mut("spec").and_then(Value::as_object_mut)
        && let Some(value) = spec.remove(renamed.0)
    {
        spec.insert(renamed.1.into(), value);
    }
    for (path, old) in RENAMED_POLICIES {
        if body.text(path) == "MayStopSearch" {
            put(body, path, json!(old));
        }
    }
    take(body, "spec.flavorFungibility.preference");
    versions::prune(kind, version, body);
}

/// Settings of the manager. In v1beta1 a feature has a switch, and `blockAdmission` is on by default.
pub fn settings_for(release: &Release, settings: &Value) -> Value {
    let mut converted = settings.clone();
    if release.api.config != NEWEST {
        for (feature, mut own) in [
            ("waitForPodsReady", json!({"enable": true, "blockAdmission": false})),
            ("fairSharing", json!({"enable": true})),
        ] {
            if settings.has(feature) {
                json_patch::merge(&mut own, &settings[feature]);
                converted[feature] = own;
            }
        }
    }
    converted
}
