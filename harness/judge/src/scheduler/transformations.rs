//! What the manager's `resources.transformations` make of one pod's requests.

use queueproof_model::{quantity::Quantity, work::Requests};

use crate::view::{Config, Queue};

/// Releases differ in whether they round an input up before they multiply it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rounding {
    None,
    Up,
}

/// What a ClusterQueue is charged for a pod with these requests.
pub(crate) fn charged(
    config: &Config,
    queue: &Queue,
    requests: &Requests,
    rounding: Rounding,
) -> Requests {
    let round = |it: Quantity| if rounding == Rounding::Up { it.rounded_up() } else { it };
    let input =
        |name: &str| requests.get(name).filter(|_| !config.excludes(name)).copied().map(round);
    let mut all = requests.clone();
    all.retain(|resource, _| !config.is_uncounted(Some(queue), resource));
    for rule in config.transformations() {
        let Some(amount) = input(&rule.input) else { continue };
        let amount =
            rule.multiply_by.as_deref().and_then(input).map_or(amount, |it| amount.times(it));
        for (output, factor) in
            rule.outputs.iter().filter(|(name, _)| !config.ignores(Some(queue), name))
        {
            // Kueue counts all but CPU in whole units.
            let amount = amount.times(*factor);
            *all.entry(output.clone()).or_default() +=
                if output == "cpu" { amount } else { round(amount) };
        }
    }
    all.retain(|_, amount| *amount > Quantity::ZERO);
    all
}

/// Whether a transformation takes one of these requests.
pub(crate) fn applies(config: &Config, requests: &Requests) -> bool {
    config.transformations().iter().any(|it| requests.contains_key(&*it.input))
}
