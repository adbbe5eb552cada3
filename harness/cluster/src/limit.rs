//! How many clusters may run at once, in all processes that share a store.

use std::{env, thread};

use queueproof_model::BadInput;
use sysinfo::System;

/// An embedded cluster with real subjects, and some to spare.
const BYTES_EACH: u64 = 3 << 30;

/// How many clusters of any provider may run at once.
pub fn cluster_limit() -> Result<usize, BadInput> {
    Ok(chosen()?.unwrap_or_else(|| by_cores(cores())))
}

/// For embedded clusters, which are lighter. A busy machine gets no more than [`cluster_limit`].
pub fn embedded_limit() -> Result<usize, BadInput> {
    Ok(chosen()?.unwrap_or_else(|| embedded_on(cores(), memory())))
}

fn chosen() -> Result<Option<usize>, BadInput> {
    let Ok(limit) = env::var("QUEUEPROOF_CLUSTERS") else { return Ok(None) };
    let bad = || {
        BadInput(format!("QUEUEPROOF_CLUSTERS is {limit:?}, and must be a number from 1 to 1000"))
    };
    limit.parse().ok().filter(|limit| (1..=1000).contains(limit)).map(Some).ok_or_else(bad)
}

fn by_cores(cores: usize) -> usize {
    (cores / 2).max(2)
}

/// A scenario waits for much of its time, so it takes four to keep two cores busy.
fn embedded_on(cores: usize, memory: u64) -> usize {
    let fit = (memory / BYTES_EACH).min(4) as usize;
    by_cores(cores).max(fit.min(2 * cores))
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, Into::into)
}

/// In a container, that is less than the machine has. 0 if it cannot be told.
fn memory() -> u64 {
    let Ok(mut system) = System::new() else { return 0 };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |it| it.total_memory)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::one_core(1, 24, 2)]
    #[case::memory_unknown(2, 0, 2)]
    #[case::little_memory(2, 8, 2)]
    #[case::some_memory(2, 10, 3)]
    #[case::much_memory(2, 64, 4)]
    #[case::many_cores(32, 64, 16)]
    fn a_small_machine_runs_more_embedded_clusters_only_if_they_fit(
        #[case] cores: usize,
        #[case] gib: u64,
        #[case] limit: usize,
    ) {
        assert_eq!(embedded_on(cores, gib << 30), limit);
    }

    #[test]
    fn the_memory_is_known_in_bytes() {
        assert!((1 << 29..1 << 50).contains(&memory()), "{}", memory());
    }
}
