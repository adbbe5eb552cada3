//! What the API server's errors mean.

use anyhow::{Result, anyhow};
use queueproof_host::wait::Permanent;
use serde_json::Value;

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Status {
    pub(super) code: u16,
    pub(super) message: String,
}

/// What the API server said, if an error is its refusal of a request.
pub fn refusal(error: &anyhow::Error) -> Option<&str> {
    let not_found =
        error.downcast_ref::<Status>().filter(|it| it.code == 404).map(|it| it.message.as_str());
    not_found.or(error.downcast_ref::<Permanent>().map(|it| it.0.as_str()))
}

pub(super) fn classify(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if [400, 403, 422].contains(&status.code) => {
            Permanent(status.message).into()
        }
        kube::Error::Api(status) => Status { code: status.code, message: status.message }.into(),
        kube::Error::Discovery(error) => Status { code: 404, message: error.to_string() }.into(),
        other => anyhow!(other),
    }
}

/// Of a read, for which a refusal other than "not found" can come only from the role.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.is::<Permanent>()
}

pub fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Status>().is_some_and(|it| it.code == code)
}

/// Whether the object of this name does not exist. A version that is not served is "not found" too.
pub fn is_gone(error: &anyhow::Error, name: &str) -> bool {
    has_code(error, 404) && error.to_string().ends_with(&format!("{name:?} not found"))
}

/// Turns one status code into `None`.
pub(super) fn unless(code: u16, result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if has_code(&error, code) => Ok(None),
        other => other.map(Some),
    }
}
