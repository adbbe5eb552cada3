//! The label selectors by which a queue takes namespaces, and a pod takes nodes.

use serde_json::Value;

use crate::object::Object;

/// Whether labels satisfy a label selector. One that is not set selects nothing.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    !selector.is_null()
        && selector.entries("matchLabels").all(|(key, value)| labels[key] == *value)
        && selector.list("matchExpressions").iter().all(|it| satisfies(labels, it))
}

pub fn satisfies(labels: &Value, expression: &Value) -> bool {
    let value = &labels[expression.text("key")];
    match expression.text("operator") {
        "In" => expression.list("values").contains(value),
        "NotIn" => !expression.list("values").contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        operator @ ("Gt" | "Lt") => {
            let [own, limit] =
                [value, &expression["values"][0]].map(|it| it.as_str()?.parse::<i64>().ok());
            own.zip(limit).is_some_and(
                |(own, limit)| if operator == "Gt" { own > limit } else { own < limit },
            )
        }
        _ => false,
    }
}
