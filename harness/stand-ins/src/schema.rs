//! Makes the stand-in's CRDs from the shapes in `schemas.yaml`.

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::generation::{CONVERTED, GROUP, Generation, NEW, OLD, plural};

/// Each kind's CRD, as a Helm template.
pub(crate) fn definitions(generation: Generation) -> Result<Map<String, Value>> {
    let mut kinds: Map<String, Value> = serde_saphyr::from_str(include_str!("schemas.yaml"))?;
    kinds.remove("shapes");
    kinds.iter_mut().for_each(|(kind, shape)| *shape = definition(generation, kind, shape));
    Ok(kinds)
}

fn definition(generation: Generation, kind: &str, shape: &Value) -> Value {
    let version = |name: &str, served: bool| {
        let mut shape = shape.clone();
        // Cohort's `parent` was renamed between v1alpha1 and v1beta1.
        if kind == "Cohort" && name == OLD {
            shape["spec"]["parentName"] = json!("text");
            shape["spec"].as_object_mut().map(|spec| spec.remove("parent@old"));
        }
        json!({
            "name": name,
            "served": served,
            "storage": name == generation.stored(kind),
            "schema": {"openAPIV3Schema": expand(&shape, if name == NEW { "@new" } else { "@old" })},
            "subresources": if shape["status"].is_null() { json!({}) } else { json!({"status": {}}) },
        })
    };
    let versions = match generation {
        Generation::Old => vec![version(generation.stored(kind), true)],
        _ => vec![version(OLD, generation == Generation::Bridge), version(NEW, true)],
    };
    let service = json!({"name": "kueue-webhook-service", "namespace": "{{ .Release.Namespace }}", "path": "/convert"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let conversion = match generation == Generation::Old || CONVERTED.contains(&kind) {
        true => json!({"strategy": "Webhook", "webhook": webhook}),
        false => json!({"strategy": "None"}),
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", plural(kind))},
        "spec": {
            "group": GROUP,
            "names": {"kind": kind, "plural": plural(kind)},
            "scope": if ["LocalQueue", "Workload"].contains(&kind) { "Namespaced" } else { "Cluster" },
            "conversion": conversion,
            "versions": versions,
        },
    })
}

fn expand(shape: &Value, era: &str) -> Value {
    match shape {
        Value::Array(item) => {
            let mut list = json!({"type": "array", "items": expand(&item[0], era)});
            if let Some(key) = item[0].get("$key") {
                list["x-kubernetes-list-type"] = json!("map");
                list["x-kubernetes-list-map-keys"] = json!([key]);
                list["items"]["required"] = json!([key]);
            }
            list
        }
        Value::Object(fields) => {
            let mut object = json!({"type": "object", "properties": {}});
            for (name, field) in fields {
                match name.strip_suffix(era).unwrap_or(name) {
                    "$default" => object["default"] = field.clone(),
                    name if name.contains(['@', '$']) => {}
                    name => object["properties"][name] = expand(field, era),
                }
            }
            object
        }
        scalar => expand_scalar(scalar.as_str().unwrap_or_default()),
    }
}

fn expand_scalar(shape: &str) -> Value {
    let (name, rest) = shape.split_at(shape.find([':', '=']).unwrap_or(shape.len()));
    let mut schema = match name {
        "int" => json!({"type": "integer"}),
        "bool" => json!({"type": "boolean"}),
        "quantity" => json!({"x-kubernetes-int-or-string": true}),
        "texts" => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        "any" => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        _ => json!({"type": "string"}),
    };
    if let Some(default) = rest.strip_prefix('=') {
        schema["default"] = default.parse().unwrap_or_else(|_| json!(default));
    } else if let Some(allowed) = rest.strip_prefix(':') {
        schema["enum"] = allowed.split(' ').map(|it| it.trim_end_matches('*')).collect();
        schema["default"] = json!(allowed.split(' ').find_map(|it| it.strip_suffix('*')));
    }
    schema
}
