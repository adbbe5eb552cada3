//! What an older release's CRD can hold of an object.

use queueproof_model::{
    object::{Object, put, take},
    versions::RENAMED_POLICIES,
};
use serde_json::Value;

use super::{crds, storage};

/// The conversion webhook turns this into other fields, which hold all of it.
const CONVERTED: (&str, &str) = ("Workload", "spec.priorityClassRef");

fn spec_schema<'a>(crd: &'a Value, version: &str) -> &'a Value {
    crds::version(crd, version)
        .map_or(&Value::Null, |it| it.at("schema.openAPIV3Schema.properties.spec"))
}

/// The paths in an object's spec that `old` cannot hold. A value that `new` fills in is no loss.
pub(crate) fn losses(object: &Value, new: &Value, old: &Value) -> Vec<String> {
    fit(object, old, spec_schema(new, object.version())).1
}

/// The merge patch of a spec that makes it one which `old` takes, if it is not.
pub(crate) fn spec_patch(object: &Value, old: &Value) -> Option<Value> {
    let fitted = fit(object, old, &Value::Null).0;
    (fitted != object["spec"]).then(|| queueproof_plan::merge_patch(&object["spec"], &fitted))
}

fn fit(object: &Value, old: &Value, new_schema: &Value) -> (Value, Vec<String>) {
    let (mut object, version, mut lost) = (object.clone(), crds::storage(old), Vec::new());
    let kind = object.kind().to_owned();
    for (from, to) in storage::renames(&kind, version) {
        take(&mut object, from).into_iter().for_each(|it| put(&mut object, to, it));
    }
    if version != "v1beta2" {
        for (path, name) in RENAMED_POLICIES {
            if object.text(path) == "MayStopSearch" {
                put(&mut object, path, name.into());
            }
        }
        if kind == CONVERTED.0 {
            take(&mut object, CONVERTED.1);
        }
    }
    let mut spec = object["spec"].take();
    prune(&mut spec, "spec", [spec_schema(old, version), new_schema], &mut lost);
    (spec, lost)
}

fn prune(value: &mut Value, path: &str, [old, new]: [&Value; 2], lost: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, &format!("{path}[{index}]"), [&old["items"], &new["items"]], lost);
            }
        }
        Value::Object(fields) if old.has("properties") => fields.retain(|name, field| {
            let (path, [old, new]) =
                (format!("{path}.{name}"), [old, new].map(|it| &it["properties"][name]));
            let is_held = !old.is_null() && (!old.has("enum") || old.list("enum").contains(field));
            if is_held {
                prune(field, &path, [old, new], lost);
            } else if *field != new["default"] && field.as_object().is_none_or(|it| !it.is_empty())
            {
                lost.push(path);
            }
            is_held
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(version: &str, fields: Value) -> Value {
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"properties": fields}}}});
        json!({"spec": {"versions": [{"name": version, "storage": true, "schema": schema}]}})
    }

    fn old() -> Value {
        let policies = json!({"properties": {"whenCanBorrow": {"enum": ["Borrow"]}}});
        let fields = json!({"cohort": {}, "mode": {"enum": ["A"]}, "flavorFungibility": policies});
        crd("v1beta1", fields)
    }

    fn queue(version: &str, spec: Value) -> Value {
        json!({"apiVersion": crds::api_version(version), "kind": "ClusterQueue", "spec": spec})
    }

    #[test]
    fn a_new_field_or_value_is_a_loss_and_a_new_name_or_default_is_not() {
        let new = crd("v1beta2", json!({"filled": {"default": 1}, "set": {"default": 1}}));
        let policies = json!({"whenCanBorrow": "MayStopSearch"});
        let spec = json!({"cohortName": "a", "flavorFungibility": policies, "filled": 1, "set": 2, "mode": "B"});
        assert_eq!(losses(&queue("v1beta2", spec), &new, &old()), ["spec.mode", "spec.set"]);
    }

    #[test]
    fn a_policy_gets_its_old_name_back() {
        let with = |name| {
            queue("v1beta1", json!({"cohort": "a", "flavorFungibility": {"whenCanBorrow": name}}))
        };
        let patch = json!({"flavorFungibility": {"whenCanBorrow": "Borrow"}});
        assert_eq!(spec_patch(&with("MayStopSearch"), &old()), Some(patch));
        assert_eq!(spec_patch(&with("Borrow"), &old()), None);
    }
}
