//! The library's errors, in words that quote no value: any of them could be a password.

use serde_saphyr::{Error, budget::BudgetBreach};

use super::aliases;

/// Far above the nesting of any real cluster's dump.
pub const DEEPEST: usize = 100;

pub fn too_deep() -> String {
    format!("it is nested deeper than the limit of {DEEPEST}")
}

/// The line and the cause.
pub(super) fn explain(error: &Error) -> (usize, String) {
    (error.location().map_or(1, |it| it.line().max(1) as usize), cause(error))
}

fn cause(error: &Error) -> String {
    match error.without_snippet() {
        Error::AliasError { error, .. } => cause(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::ExternalMessage { msg, .. } if msg.contains("recursion") => too_deep(),
        Error::Budget { .. } => "it is too large, or has too many anchors or aliases".into(),
        Error::AliasReplayLimitExceeded { .. } => aliases::too_large(),
        // The parser's own words name the character.
        Error::ExternalMessage { msg, .. } if msg.starts_with("unexpected character") => {
            "text that begins with `, @ or % must be in quotes".into()
        }
        Error::ExternalMessage { msg, .. } | Error::Message { msg, .. } => msg.clone(),
        Error::Eof { .. } => "it is cut short".into(),
        Error::UnknownAnchor { .. } => "an alias has no anchor".into(),
        Error::RecursiveReferencesRequireWeakTypes { .. } => "an alias is in its own anchor".into(),
        Error::MultipleDocuments { .. } => "there must be only one document".into(),
        Error::DuplicateMappingKey { .. } => "a key is given twice".into(),
        Error::NonFiniteFloat { .. } => "a number is not finite; put it in quotes".into(),
        Error::InvalidScalar { ty, .. } => format!("invalid {ty}"),
        Error::Unexpected { expected, .. } => format!("expected {expected}"),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::SerdeUnknownVariant { expected, .. } => {
            format!("expected one of {}", expected.join(", "))
        }
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown field `{field}`, expected one of {}", expected.join(", "))
        }
        Error::SerdeMissingField { field, .. } => format!("missing field `{field}`"),
        _ => "a key or a value is not of a form that is allowed here".into(),
    }
}
