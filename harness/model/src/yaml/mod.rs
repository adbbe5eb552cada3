//! The one place that knows which YAML library is in use.

pub mod aliases;
pub mod edit;
mod errors;
mod spans;
pub mod users;

use serde::{Serialize, de::DeserializeOwned};

/// YAML that could not be read or written. It quotes no value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

impl From<(usize, String)> for YamlError {
    fn from((line, cause): (usize, String)) -> Self {
        Self(format!("line {line}: {cause}"))
    }
}

fn as_kubectl_reads() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, emit_comments: false }
}

/// Reads one document.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    aliases::Expansion::default().add(text)?;
    serde_saphyr::from_str_with_options(text, as_kubectl_reads())
        .map_err(|error| errors::explain(&error).into())
}

/// Reads every document that is not empty.
pub fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    aliases::Expansion::default().add(text)?;
    serde_saphyr::from_multiple_with_options(text, as_kubectl_reads())
        .map_err(|error| errors::explain(&error).into())
}

/// Writes one document.
pub fn print<T: Serialize>(value: &T) -> Result<String, YamlError> {
    serde_saphyr::to_string(value).map_err(|error| YamlError(error.to_string()))
}
