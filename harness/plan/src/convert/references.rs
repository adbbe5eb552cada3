//! What names an old version of Kueue's API, or one of its fields, and is no object of Kueue's.

use queueproof_model::{
    object::{GROUP, Object, kueue_kinds, put},
    release::Api,
    versions::{VERSIONS, first_mismatch},
};
use serde_json::{Value, json};

fn is_old(version: &str, api: &Api) -> bool {
    VERSIONS.contains(&version)
        && *version < *api.stored
        && !api.stored_by_kind.values().any(|it| it == version)
}

fn is_kueues(kind: &str) -> bool {
    kueue_kinds().any(|it| it == kind)
}

/// Converts a kustomization's `target` and the like, and returns whether the map is one.
pub(super) fn convert_target(map: &mut Value, api: &Api) -> bool {
    let is_target = map["group"] == GROUP || !map.has("group") && is_kueues(map.kind());
    let version = api.stored_version(map.kind());
    if is_target && VERSIONS.contains(&map.text("version")) && map.text("version") < version {
        map["version"] = version.into();
    }
    is_target
}

/// Why the user has to look at a text, if they have to.
pub(super) fn left_in_text(text: &str, api: &Api) -> Option<String> {
    // Every text of every document comes here.
    if !text.contains(GROUP) {
        return None;
    }
    let is_named = |it: &&str| {
        [format!("{GROUP}/{it}"), format!("{it}.{GROUP}")].iter().any(|it| text.contains(it))
    };
    let old = VERSIONS.into_iter().filter(is_named).find(|it| is_old(it, api))?;
    Some(format!(
        "This names {old} of Kueue's API in a form that cannot be converted. Change it by hand."
    ))
}

/// Why the user has to look at a map, if they have to.
pub(super) fn left_in_map(map: &Value, api: &Api) -> Option<String> {
    let versions = Vec::from_iter(map.list("apiVersions").iter().filter_map(Value::as_str));
    if map.list("apiGroups").contains(&json!(GROUP))
        && !versions.contains(&&*api.stored)
        && versions.iter().any(|it| is_old(it, api))
    {
        return Some(format!(
            "A rule matches Kueue's objects by an old version. Add {}, and check the fields that it reads.",
            api.stored
        ));
    }
    // An entry of managedFields only says in which version an object was once written.
    let named = left_in_text(map.text("apiVersion"), api).filter(|_| !map.has("manager"));
    named.or_else(|| patched(map).into_iter().find_map(|it| misfit(it, api)))
}

/// The fields that a JSON patch, a replacement or a patch with no `apiVersion` would write.
fn patched(map: &Value) -> Vec<Value> {
    if is_kueues(map.kind()) && !map.has("apiVersion") && map.has("spec") {
        return vec![map.clone()];
    }
    let pointers = ["path", "from"].map(|it| map.text(it).replace('/', "."));
    let pointers = pointers.iter().filter(|_| map.has("op")).filter_map(|it| it.strip_prefix('.'));
    let fields =
        map.list("fieldPaths").iter().chain(map.get("fieldPath")).filter_map(Value::as_str);
    let value = map.get("value").filter(|it| !it.is_null()).unwrap_or(&Value::Bool(true));
    let written = |path| {
        let mut fields = json!({});
        put(&mut fields, path, value.clone());
        fields
    };
    pointers.chain(fields).filter(|it| it.starts_with("spec")).map(written).collect()
}

/// A patch may not say which kind it is for. A Workload's fields have names that pods use too.
fn misfit(mut fields: Value, api: &Api) -> Option<String> {
    let own = fields.kind().to_owned();
    let mut kinds = kueue_kinds().filter(|it| *it == own || own.is_empty() && *it != "Workload");
    kinds.find_map(|kind| {
        (fields["apiVersion"], fields["kind"]) =
            (json!(format!("{GROUP}/{}", api.stored_version(kind))), json!(kind));
        let cause = first_mismatch(&fields)?.1;
        Some(format!("If this patch is for a {kind}, change it by hand: {cause}."))
    })
}
