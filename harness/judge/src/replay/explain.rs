//! What a check or a cause means, for `explain` and for the page of checks.

use queueproof_model::{cause::CauseCode, check::Check};

use crate::checks;

pub struct Explanation {
    pub holds_when: &'static str,
    pub what_to_do: &'static str,
    pub causes: Vec<CauseCode>,
}

pub fn check(check: Check) -> Explanation {
    let about = checks::about(check);
    // The two checks of rules have the same causes.
    let owner = if check == Check::ReleaseRules { Check::AdmissionRules } else { check };
    let causes = CauseCode::ALL.iter().copied().filter(|it| it.check() == owner).collect();
    Explanation { holds_when: about.holds_when, what_to_do: about.what_to_do, causes }
}
