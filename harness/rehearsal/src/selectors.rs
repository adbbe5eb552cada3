//! Labels that satisfy a selector.

use queueproof_model::object::Object;
use serde_json::{Value, json};

pub(super) const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub(super) fn wanted_labels(selector: &Value) -> impl Iterator<Item = (String, Value)> {
    let by_expression =
        selector.list("matchExpressions").iter().filter_map(|it| match it.text("operator") {
            "In" => Some((it.text("key").into(), it["values"][0].clone())),
            "Exists" => Some((it.text("key").into(), json!("true"))),
            _ => None,
        });
    selector.entries("matchLabels").map(|(key, it)| (key.clone(), it.clone())).chain(by_expression)
}
