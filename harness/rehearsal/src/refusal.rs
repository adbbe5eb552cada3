//! Tells a write that the cluster refuses from one that could not be made.

use anyhow::Result;

/// The inner error has the words in which the API server or a webhook refuses. Any other stays outside.
pub(super) fn or_refusal<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    outcome.map(Ok).or_else(|error| {
        let why = queueproof_api::refusal(&error).map(String::from);
        why.map(Err).ok_or(error)
    })
}
