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
    let number = |it: &Value| it.as_str()?.parse::<i64>().ok();
    let with_limit = || number(value).zip(number(&expression["values"][0]));
    match expression.text("operator") {
        "In" => expression.list("values").contains(value),
        "NotIn" => !expression.list("values").contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        "Gt" => with_limit().is_some_and(|(own, limit)| own > limit),
        "Lt" => with_limit().is_some_and(|(own, limit)| own < limit),
        _ => false,
    }
}
