//! Does the history bear out what the scenario claims for a rule about release?

use super::{admission_rules, checker::About};

pub(super) const ABOUT: About = About {
    holds_when: "What a scenario claims for a rule about release comes true.",
    ..admission_rules::ABOUT
};

pub(super) type ReleaseRules = admission_rules::Rules<true>;
