//! Runbooks with one mistake each. A scenario passes when the checks find just what the mistake does.

mod helm;
mod phases;

pub(crate) use helm::with_alpha_crds_refused;
use queueproof_lab::Scenario;

const FLAVOR: &str = "ResourceFlavor/default-flavor";

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    phases::scenarios().chain(helm::scenarios())
}
