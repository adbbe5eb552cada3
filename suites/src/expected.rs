//! Violations that several scenarios expect.

use queueproof_judge::{CauseCode, Expectation};

/// A step, or the write of an object, fails with this error.
pub(crate) fn failure(object: &str, error: &str) -> Expectation {
    Expectation::of(CauseCode::StepFailed, object).with("error", error)
}

pub(crate) fn lost_field(object: &str, field: &str) -> Expectation {
    Expectation::of(CauseCode::FieldChanged, object).with("field", field).with("after", ())
}
