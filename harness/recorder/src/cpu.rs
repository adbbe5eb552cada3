//! Measures for how long a cluster's programs were ready to run and got no CPU.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    time::{Duration, Instant},
};

use queueproof_model::history::CpuWait;

const PERIOD: Duration = Duration::from_secs(1);
/// Less than this in a period is no news.
const LEAST_WAIT_MS: u64 = 100;

pub(super) struct CpuMeter {
    /// Those from which all the others descend. There are none for a cluster on other machines.
    roots: Vec<u32>,
    /// The nanoseconds for which each thread had run and waited at the last reading.
    threads: HashMap<u32, (u64, u64)>,
    read_at: Instant,
    /// The API server's quickest answer, and by how much its answers have been slower since then.
    quickest: Duration,
    slower: Duration,
}

impl CpuMeter {
    pub(super) fn new(roots: Vec<u32>) -> Self {
        let (threads, read_at) = (HashMap::new(), Instant::now());
        let mut meter =
            Self { roots, threads, read_at, quickest: Duration::MAX, slower: Duration::ZERO };
        meter.of_threads(0);
        meter
    }

    /// Of a cluster on other machines, only the slowness of its answers can be seen.
    pub(super) fn api_answered_in(&mut self, time: Duration) {
        self.quickest = self.quickest.min(time);
        self.slower += time - self.quickest;
    }

    /// What has happened since the last reading, once a period has passed and if it matters.
    pub(super) fn read(&mut self) -> Option<CpuWait> {
        let over = Some(self.read_at.elapsed()).filter(|it| *it >= PERIOD)?;
        self.read_at = Instant::now();
        let over_ms = over.as_millis() as u64;
        let lost_ms = std::mem::take(&mut self.slower).as_millis() as u64;
        let wait = match self.roots.is_empty() {
            true => {
                CpuWait { over_ms: over_ms.max(lost_ms), lost_ms, waited_ms: lost_ms, ran_ms: 0 }
            }
            false => self.of_threads(over_ms),
        };
        (wait.lost_ms >= LEAST_WAIT_MS).then_some(wait)
    }

    fn of_threads(&mut self, over_ms: u64) -> CpuWait {
        let (earlier, mut processes) = (std::mem::take(&mut self.threads), self.roots.clone());
        let (mut ran_ns, mut waited_ns, mut longest_ns) = (0, 0, 0);
        while let Some(process) = processes.pop() {
            // Any of them may end while it is read.
            for thread in
                fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten()
            {
                processes.extend(numbers::<u32>(&thread.path().join("children")));
                let id = thread.file_name().to_string_lossy().parse().unwrap_or(0);
                let [ran, waited, ..] = numbers::<u64>(&thread.path().join("schedstat"))[..] else {
                    continue;
                };
                let (ran_before, waited_before) = earlier.get(&id).copied().unwrap_or_default();
                ran_ns += ran.saturating_sub(ran_before);
                waited_ns += waited.saturating_sub(waited_before);
                longest_ns = longest_ns.max(waited.saturating_sub(waited_before));
                self.threads.insert(id, (ran, waited));
            }
        }
        let [ran_ms, waited_ms, longest_ms] =
            [ran_ns, waited_ns, longest_ns].map(|it| it / 1_000_000);
        // The kernel counts a wait only when it ends, so one may have begun before the last reading.
        let over_ms = over_ms.max(longest_ms);
        // The sum says too much, as a hundred idle threads each wait a little. The longest says too
        // little, as Go moves its work from thread to thread.
        let lost_ms = (2 * longest_ms).min(waited_ms).min(over_ms);
        CpuWait { over_ms, lost_ms, waited_ms, ran_ms }
    }
}

fn numbers<T: std::str::FromStr>(path: &Path) -> Vec<T> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.split_whitespace().filter_map(|it| it.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;
    use queueproof_host::{process, wait};

    #[tokio::test]
    async fn programs_that_share_one_core_with_many_are_starved_and_an_idle_one_is_not() {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let allowed = status.lines().find_map(|it| it.strip_prefix("Cpus_allowed_list:")).unwrap();
        let core = allowed.trim().split(['-', ',']).next().unwrap();
        let start = |script: &str| {
            let mut taskset = process::child_command("taskset");
            taskset.args(["-c", core, "bash", "-c", script]).spawn().unwrap()
        };
        let idle = start("exec sleep 60");
        // The child does the work, and stops by itself.
        let busy = start("(while ((SECONDS < 60)) && kill -0 $$; do :; done) 2>/dev/null; :");
        let _others = [(); 12].map(|()| start("while :; do :; done"));
        let [mut of_idle, mut of_busy] =
            [&idle, &busy].map(|it| CpuMeter::new(vec![it.id().unwrap()]));
        let starved = async || of_busy.read().filter(CpuWait::is_starvation).context("not starved");
        wait::until("a reading", Duration::from_secs(30), starved).await.unwrap();
        // The first reading holds its start.
        of_idle.of_threads(0);
        assert!(!of_idle.of_threads(1000).is_starvation());
    }

    #[test]
    fn a_far_api_server_counts_only_when_it_is_slower_than_it_has_been() {
        let mut meter = CpuMeter::new(Vec::new());
        let mut after = |ms| {
            meter.api_answered_in(Duration::from_millis(ms));
            meter.read_at -= PERIOD;
            meter.read().map(|it| it.is_starvation())
        };
        assert_eq!([700, 720, 900, 1900].map(&mut after), [None, None, Some(false), Some(true)]);
    }
}
