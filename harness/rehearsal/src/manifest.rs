//! An object of the input, as it can be created in the rehearsal's cluster.

use queueproof_model::{
    convert::LAST_APPLIED,
    masking::{Masker, is_mask},
    object::pick,
};
use serde_json::{Value, json};

const MANIFEST: [&str; 14] = [
    "apiVersion",
    "kind",
    "metadata.namespace",
    "metadata.name",
    "metadata.labels",
    "metadata.annotations",
    "spec",
    "value",
    "description",
    "globalDefault",
    "preemptionPolicy",
    "handler",
    "overhead",
    "scheduling",
];

/// Credentials are masked before they are seeded, so that no log of the cluster can hold one.
pub(super) fn manifest(object: &Value, masker: &Masker) -> Value {
    let mut manifest = pick(object, &MANIFEST);
    if let Some(Value::Object(notes)) = manifest.pointer_mut("/metadata/annotations") {
        notes.remove(LAST_APPLIED);
    }
    masker.manifest(&mut manifest);
    make_labels_valid(&mut manifest);
    manifest
}

fn make_labels_valid(value: &mut Value) {
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        let labels = field.as_object_mut().filter(|_| name == "labels").into_iter().flatten();
        for (_, label) in labels.filter(|it| it.1.as_str().is_some_and(is_mask)) {
            *label = json!(label.as_str().unwrap_or_default().replace(':', "-"));
        }
        match field {
            Value::Array(items) => items.iter_mut().for_each(make_labels_valid),
            other => make_labels_valid(other),
        }
    }
}
