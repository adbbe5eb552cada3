//! Ending in order on a signal.

use std::sync::LazyLock;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Is ready on Ctrl-C, SIGTERM or SIGHUP, from the moment that it is made.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let hangup = (!*IGNORES_HANGUP).then_some(SignalKind::hangup());
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await;
    })
}

/// Under `nohup`, the user wants it to go on.
static IGNORES_HANGUP: LazyLock<bool> = LazyLock::new(|| {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|it| it.strip_prefix("SigIgn:"));
    ignored.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()).is_some_and(|it| it & 1 == 1)
});

/// On an interruption the work is dropped, which ends its processes and removes its folders.
pub(crate) async fn interruptible<T>(work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = interruption()? => anyhow::bail!("interrupted"),
        done = work => Ok(done),
    }
}
