//! Tells YAML or JSON that never was a Kubernetes object from an object that is damaged.

use serde_json::Value;

use queueproof_model::{object::Object, versions::known_kind};

/// Such as a chart's values, its `Chart.yaml`, a CI file or a plain list.
pub(super) fn is_other_data(document: &Value) -> bool {
    match document {
        Value::Array(items) => items.iter().all(is_other_data),
        Value::Object(fields) => {
            let (version, kind) = (document.text("apiVersion"), document.kind());
            // `Chart.yaml` has an apiVersion and some CI files have a kind, but neither has these.
            let has_body = ["metadata", "spec", "items"].iter().any(|it| fields.contains_key(*it));
            let is_like_object = match (version, kind) {
                ("", "") => document.has("metadata.name") && fields.contains_key("spec"),
                (_, "") => has_body || fields.len() == 1 || version.contains("k8s.io/"),
                // A chart's values may have a kind and labels for what the chart makes.
                ("", _) => {
                    ["metadata.name", "items"].iter().any(|it| document.has(it))
                        || fields.len() == 1
                        || known_kind(kind).is_some()
                }
                _ => true,
            };
            !is_like_object && document.list("items").iter().all(is_other_data)
        }
        _ => true,
    }
}
