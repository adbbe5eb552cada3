//! Tries a download again after a fault that may pass.

use std::{error::Error, io, time::Duration};

use anyhow::Result;
use oci_client::errors::OciDistributionError as Refusal;

use super::files::Truncated;

#[derive(Debug, thiserror::Error)]
#[error("the registry's token server refused the login")]
pub(super) struct LoginRefused;

/// The pauses before each further try.
const PAUSES_MS: [u64; 3] = [500, 1500, 4000];

/// Tries again after a busy or failing server, a failed connection or a cut download.
pub(super) async fn with_retries<T>(mut download: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut pauses = PAUSES_MS.map(Duration::from_millis).into_iter();
    loop {
        let error = match download().await {
            Err(error) if is_passing(&error) => error,
            outcome => return outcome,
        };
        let Some(pause) = pauses.next() else { return Err(error.context("gave up after 4 tries")) };
        tracing::warn!("  {error:#}; trying again in {pause:?}");
        tokio::time::sleep(pause).await;
    }
}

/// The HTTP status with which a server refused, as far as it is known.
pub(super) fn status_of(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref::<Refusal>() {
        Some(Refusal::ServerError { code, .. }) => Some(*code),
        Some(Refusal::UnauthorizedError { .. }) => Some(401),
        _ if error.is::<LoginRefused>() => Some(401),
        _ => Some(error.downcast_ref::<reqwest::Error>()?.status()?.as_u16()),
    }
}

pub(super) fn is_busy(status: u16) -> bool {
    status == 429 || status >= 500
}

fn is_passing(error: &anyhow::Error) -> bool {
    if let Some(status) = status_of(error) {
        return is_busy(status);
    }
    let request = match error.downcast_ref::<Refusal>() {
        // It has no status, but the same login was accepted just before.
        Some(Refusal::AuthenticationFailure(_)) => return true,
        Some(Refusal::RequestError(request)) => Some(request),
        _ => error.downcast_ref::<reqwest::Error>(),
    };
    error.is::<Truncated>() || request.is_some_and(|it| !it.is_builder() && !is_from_tls(it))
}

/// A certificate that is not trusted now will not be in a few seconds.
fn is_from_tls(error: &(dyn Error + 'static)) -> bool {
    // `source` skips the error that an `io::Error` wraps.
    let cause = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|it| it as &(dyn Error + 'static)),
        None => error.source(),
    };
    error.is::<rustls::Error>() || cause.is_some_and(is_from_tls)
}
