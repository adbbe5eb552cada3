//! What the manager's `resources.transformations` make of one pod's requests.

use queueproof_model::{
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
};
use serde_json::Value;

/// Releases differ in whether they round an input up before they multiply it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    None,
    Up,
}

/// What a ClusterQueue is charged for a pod with these requests.
pub(crate) fn charged(
    config: &Value,
    queue: &Value,
    requests: &Requests,
    rounding: Rounding,
) -> Requests {
    let round = |it: Quantity| if rounding == Rounding::Up { it.rounded_up() } else { it };
    let prefixes = config.list("resources.excludeResourcePrefixes");
    let input = |name: &Value| {
        let name = name.as_str().filter(|name| {
            !prefixes.iter().filter_map(Value::as_str).any(|it| name.starts_with(it))
        })?;
        requests.get(name).copied().map(round)
    };
    let mut all = requests.clone();
    all.retain(|resource, _| !work::is_uncounted(config, queue, resource));
    let ignores_undeclared = config.text("resources.quotaCheckStrategy") == "IgnoreUndeclared";
    for rule in config.list("resources.transformations") {
        let Some(amount) = input(&rule["input"]) else { continue };
        let amount = input(&rule["multiplyBy"]).map_or(amount, |it| amount.times(it));
        for (output, factor) in work::amounts(rule, "outputs") {
            if !ignores_undeclared
                || queue.list("spec.resourceGroups").iter().any(|it| work::covers(it, &output))
            {
                // Kueue counts all but CPU in whole units.
                let amount = if output == "cpu" {
                    amount.times(factor)
                } else {
                    round(amount.times(factor))
                };
                *all.entry(output).or_default() += amount;
            }
        }
    }
    all.retain(|_, amount| *amount > Quantity::ZERO);
    all
}

/// Whether a transformation takes one of these requests.
pub(crate) fn applies(config: &Value, requests: &Requests) -> bool {
    config
        .list("resources.transformations")
        .iter()
        .any(|it| requests.contains_key(it.text("input")))
}
