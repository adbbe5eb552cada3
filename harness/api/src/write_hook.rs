//! Counts the writes of a phase, so that something can happen right after one of them.

use std::{collections::BTreeSet, future::pending, sync::Arc};

use anyhow::Result;
use tokio::sync::{Mutex, oneshot};

/// What is to happen, and when.
pub struct Breakpoint {
    /// The writes that do not count, because an earlier run of the phase has made them.
    pub made: BTreeSet<String>,
    /// How many new writes go by first.
    pub skipped: usize,
    /// Whether the phase makes no write after the one that hits the breakpoint.
    pub halts: bool,
    /// Gets that write's name.
    pub hit: Option<oneshot::Sender<String>>,
}

/// Every write to the cluster or to the backup goes through here.
#[derive(Clone, Default)]
pub struct WriteHook(Arc<Mutex<Option<Breakpoint>>>);

impl WriteHook {
    /// Sets or removes the breakpoint, and returns the last one.
    pub async fn set(&self, breakpoint: Option<Breakpoint>) -> Option<Breakpoint> {
        std::mem::replace(&mut *self.0.lock().await, breakpoint)
    }

    pub async fn would_halt_at(&self, name: &str) -> bool {
        let breakpoint = self.0.lock().await;
        breakpoint.as_ref().is_some_and(|it| {
            it.halts && it.skipped == 0 && it.hit.is_some() && !it.made.contains(name)
        })
    }

    /// Under a breakpoint, writes are made one at a time, so that a halt leaves none in flight.
    pub async fn write<T>(&self, name: &str, write: impl Future<Output = Result<T>>) -> Result<T> {
        let mut guard = self.0.lock().await;
        let Some(breakpoint) = guard.as_mut().filter(|it| it.hit.is_some()) else {
            let has_halted = guard.as_ref().is_some_and(|it| it.halts);
            drop(guard);
            return if has_halted { pending().await } else { write.await };
        };
        let written = write.await?;
        if !breakpoint.made.insert(name.into()) {
            return Ok(written);
        }
        if let Some(left) = breakpoint.skipped.checked_sub(1) {
            breakpoint.skipped = left;
            return Ok(written);
        }
        breakpoint.hit.take().map(|it| it.send(name.into()));
        let halts = breakpoint.halts;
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
        let (hook, written) = (WriteHook::default(), RefCell::new(Vec::new()));
        let (hit, at) = oneshot::channel();
        let made = ["old".into()].into();
        hook.set(Some(Breakpoint { made, skipped: 1, halts: true, hit: Some(hit) })).await;
        let write = async |name| {
            tokio::task::yield_now().await;
            written.borrow_mut().push(name);
            Ok(())
        };
        tokio::select! {
            biased;
            _ = try_join_all(["old", "a", "b", "c"].map(|it| hook.write(it, write(it)))) => panic!("it went on"),
            name = at => assert_eq!(name.unwrap(), "b"),
        }
        assert_eq!(*written.borrow(), ["old", "a", "b"]);
    }
}
