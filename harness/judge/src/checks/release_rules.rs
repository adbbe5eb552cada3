//! The same question as that of `admission-rules`, in the family of release.

use super::{admission_rules, checker::About};

pub(super) const ABOUT: About = About {
    holds_when: "What a scenario claims for a rule about release comes true.",
    ..admission_rules::ABOUT
};

pub(super) type ReleaseRules = admission_rules::Rules<true>;
