//! Counts the writes of a phase, so that something can happen right after one of them.

use std::{collections::BTreeSet, future::pending, sync::Arc};

use anyhow::Result;
use tokio::sync::{Mutex, oneshot};

/// What is to happen, and when.
pub(crate) struct Trap {
    /// The writes that do not count, because an earlier run of the phase has made them.
    pub(crate) made: BTreeSet<String>,
    /// How many new writes go by first.
    pub(crate) spared: usize,
    /// Whether the phase makes no write after the one that springs the trap.
    pub(crate) halts: bool,
    /// Gets that write's name.
    pub(crate) sprung: Option<oneshot::Sender<String>>,
}

/// Every write to the cluster or to the backup goes through here.
#[derive(Clone, Default)]
pub(crate) struct Tripwire(Arc<Mutex<Option<Trap>>>);

impl Tripwire {
    /// Sets or removes the trap, and returns the last one.
    pub(crate) async fn set(&self, trap: Option<Trap>) -> Option<Trap> {
        std::mem::replace(&mut *self.0.lock().await, trap)
    }

    pub(crate) async fn would_halt_at(&self, name: &str) -> bool {
        let trap = self.0.lock().await;
        trap.as_ref().is_some_and(|it| {
            it.halts && it.spared == 0 && it.sprung.is_some() && !it.made.contains(name)
        })
    }

    /// Under a trap, writes are made one at a time, so that a halt leaves none in flight.
    pub(crate) async fn write<T>(
        &self,
        name: &str,
        write: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut guard = self.0.lock().await;
        let Some(trap) = guard.as_mut().filter(|it| it.sprung.is_some()) else {
            let has_halted = guard.as_ref().is_some_and(|it| it.halts);
            drop(guard);
            return if has_halted { pending().await } else { write.await };
        };
        let written = write.await?;
        if !trap.made.insert(name.into()) {
            return Ok(written);
        }
        if let Some(left) = trap.spared.checked_sub(1) {
            trap.spared = left;
            return Ok(written);
        }
        trap.sprung.take().map(|it| it.send(name.into()));
        let halts = trap.halts;
        drop(guard);
        if halts { pending().await } else { Ok(written) }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::try_join_all;

    use super::*;

    #[tokio::test]
    async fn nothing_is_written_after_the_write_that_halts() {
        let (wire, written, (sprung, at)) =
            (Tripwire::default(), RefCell::new(Vec::new()), oneshot::channel());
        wire.set(Some(Trap {
            made: ["old".into()].into(),
            spared: 1,
            halts: true,
            sprung: Some(sprung),
        }))
        .await;
        let write = async |name| {
            tokio::task::yield_now().await;
            written.borrow_mut().push(name);
            Ok(())
        };
        tokio::select! {
            biased;
            _ = try_join_all(["old", "a", "b", "c"].map(|it| wire.write(it, write(it)))) => panic!("it went on"),
            name = at => assert_eq!(name.unwrap(), "b"),
        }
        assert_eq!(*written.borrow(), ["old", "a", "b"]);
    }
}
