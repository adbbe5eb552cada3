//! A cluster's turn to run.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::Result;
use queueproof_store::Store;
use sysinfo::System;

/// Waits for one of the first `always` slots, or for one of `most` while the machine has time to spare.
/// A starved API server makes Kueue late, and the judge would blame Kueue.
pub(super) async fn take(store: &Store, always: usize, most: usize) -> Result<File> {
    let mut cores = Cores::watch();
    take_if(store, always, most, || cores.as_mut().is_some_and(Cores::have_time)).await
}

async fn take_if(
    store: &Store,
    always: usize,
    most: usize,
    mut has_time: impl FnMut() -> bool,
) -> Result<File> {
    let slots = Vec::from_iter((0..most).map(|slot| format!("cluster-{slot}")));
    let open = || if has_time() { &slots[..] } else { &slots[..always] };
    store.lock_among("a free cluster slot (QUEUEPROOF_CLUSTERS)", open).await
}

struct Cores {
    system: System,
    since: Instant,
}

impl Cores {
    const WINDOW: Duration = Duration::from_secs(1);
    const BUSY_PERCENT: f32 = 75.0;

    fn watch() -> Option<Self> {
        let mut system = System::new().ok()?;
        system.refresh_cpu_usage();
        Some(Self { system, since: Instant::now() })
    }

    /// False until a whole window has passed.
    fn have_time(&mut self) -> bool {
        if self.since.elapsed() < Self::WINDOW {
            return false;
        }
        self.system.refresh_cpu_usage();
        self.since = Instant::now();
        self.system.global_cpu_usage() < Self::BUSY_PERCENT
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_further_slots_are_open_only_while_the_machine_has_time() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::at(home.path().into()).unwrap();
        let at_once = |has_time| take_if(&store, 1, 2, move || has_time).now_or_never();

        let _first = at_once(false).unwrap().unwrap();
        assert!(at_once(false).is_none());
        let _second = at_once(true).unwrap().unwrap();
        assert!(at_once(true).is_none());
    }
}
