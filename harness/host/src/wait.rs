//! Waiting for a condition, with a deadline and signs of life.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const FIRST_POLL: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const PROGRESS: Duration = Duration::from_secs(5);

/// An error that trying again cannot mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Permanent(pub String);

/// Lasts while the cluster or a tool is at work, so that a benchmark can tell that time from ours.
pub fn external_time() -> tracing::Span {
    tracing::trace_span!("theirs", idle = tracing::field::Empty)
}

/// Calls `probe` until it succeeds. Each error says what was seen instead, and a long wait prints
/// that whenever it changes.
pub async fn until<T>(
    what: &str,
    deadline: Duration,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut last_seen = "no answer".to_owned();
    let (mut reported, mut next_report) = (String::new(), start + PROGRESS);
    let polling = async {
        let mut pause = tracing::Span::none();
        loop {
            let asked = Instant::now();
            match probe().await {
                Ok(value) => {
                    // It may have been true all that time.
                    pause.record("idle", true);
                    return Ok(value);
                }
                Err(error) if error.is::<Permanent>() => {
                    return Err(error.context(format!("gave up on {what}")));
                }
                Err(error) => last_seen = format!("{error:#}"),
            }
            if reported != last_seen && next_report <= Instant::now() {
                (reported, next_report) = (last_seen.clone(), Instant::now() + PROGRESS);
                tracing::info!("  waiting for {what}: {last_seen}");
            }
            pause = external_time();
            // Most waits are short. On a busy machine, asking takes time from what is waited for.
            let least = (start.elapsed() / 4).clamp(FIRST_POLL, POLL);
            sleep((asked.elapsed() * 4).clamp(least, SLOWEST_POLL)).await;
        }
    };
    let outcome = timeout_at(start + deadline, polling).await;
    outcome.unwrap_or_else(|_| {
        Err(anyhow!("waited {} s for {what}; last saw: {last_seen}", deadline.as_secs()))
    })
}

/// Awaits work that has its own deadline, and says once if that takes long.
pub async fn with_progress<T>(what: &str, work: impl Future<Output = T>) -> T {
    let (mut work, _span) = (std::pin::pin!(work), external_time());
    if let Ok(value) = timeout(PROGRESS, &mut work).await {
        return value;
    }
    tracing::info!("  {what}: still at work");
    work.await
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[tokio::test]
    async fn an_expired_wait_says_what_it_waited_for_and_last_saw() {
        let wait = until::<()>("the pod", Duration::from_secs(1), async || bail!("it is Pending"));
        let message = wait.await.unwrap_err().to_string();
        assert_eq!(message, "waited 1 s for the pod; last saw: it is Pending");
    }

    #[tokio::test]
    async fn a_probe_that_hangs_does_not_outlast_the_deadline() {
        let wait = until::<()>("a reply", Duration::ZERO, async || std::future::pending().await);
        assert!(wait.await.unwrap_err().to_string().ends_with("last saw: no answer"));
    }

    #[tokio::test]
    async fn a_hopeless_wait_ends_at_once() {
        let wait = until::<()>("a write", Duration::from_secs(600), async || {
            bail!(Permanent("refused".into()))
        });
        assert_eq!(format!("{:#}", wait.await.unwrap_err()), "gave up on a write: refused");
    }
}
