//! What a queue's own spec says.

use serde_json::Value;

use crate::object::Object;

pub fn is_stopped(queue: &Value) -> bool {
    !matches!(queue.text("spec.stopPolicy"), "" | "None")
}

/// A ClusterQueue's admission checks, each with the flavors that it is limited to.
pub fn admission_checks(queue: &Value) -> impl Iterator<Item = (&str, &[Value])> {
    let plain = queue.list("spec.admissionChecks").iter().filter_map(Value::as_str);
    let ruled = queue.list("spec.admissionChecksStrategy.admissionChecks").iter();
    plain.map(|name| (name, &[][..])).chain(ruled.map(|it| (it.text("name"), it.list("onFlavors"))))
}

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
