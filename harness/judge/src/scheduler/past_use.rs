//! Admission fair sharing: the past use by which a ClusterQueue orders its LocalQueues.
//!
//! The manager keeps that use in memory, and writes a sample of it to each LocalQueue's status from
//! time to time. Between two samples it changes only when a Workload of that queue gets quota or is
//! admitted. So the samples give a range, and a queue comes first only if it does throughout.

use std::collections::{BTreeMap, VecDeque};

use super::order::{self, Ordering};
use crate::{
    state::{change::Change, context::Context},
    view::{Name, Object, Queue, Workload},
};

/// The manager rounds the use at each step, in memory and in the status separately.
const ROUNDING: f64 = 0.01;

#[derive(Default)]
struct Samples {
    /// The versions of a LocalQueue that a controller may still see, each with the time of its sample.
    recent: VecDeque<(u64, Queue)>,
    /// When one of its Workloads last got quota or was admitted.
    charged_ms: Option<u64>,
}

/// By the UID of the LocalQueue.
#[derive(Default)]
pub(crate) struct PastUse(BTreeMap<Name, Samples>);

/// What a LocalQueue's use may be taken for, after its weight.
struct Range {
    least: f64,
    most: f64,
}

impl PastUse {
    pub(crate) fn follow(&mut self, now: Context, change: Change) {
        match change {
            Change::Written(write) if let Some(Object::Queue(local)) = write.new => {
                self.sample(now, local)
            }
            Change::Reserved(workload, _) | Change::Admitted(workload)
                if now.config().admission_fair_sharing.is_some()
                    && let Some(local) = now.cluster.local_queue_of(workload) =>
            {
                self.0.entry(local.uid.clone()).or_default().charged_ms = Some(now.ms);
            }
            Change::Forgotten(uid) => drop(self.0.remove(uid)),
            _ => {}
        }
    }

    fn sample(&mut self, now: Context, local: &Queue) {
        let Some(new) = local.past_use() else { return };
        let recent = &mut self.0.entry(local.uid.clone()).or_default().recent;
        if recent.back().and_then(|(_, it)| it.past_use()) != Some(new) {
            recent.push_back((now.ms, local.clone()));
        }
        while recent.get(1).is_some_and(|(ms, _)| !now.is_recent(*ms)) {
            recent.pop_front();
        }
    }

    /// Whether a queue surely puts `first` before `second`, by whatever it orders them.
    pub(crate) fn is_ahead(
        &self,
        now: Context,
        queue: &Queue,
        first: &Workload,
        second: &Workload,
    ) -> bool {
        if order::ordering(now, queue, first, second) != Ordering::ByUse {
            return order::is_ahead(now, queue, first, second);
        }
        self.range(now, first).zip(self.range(now, second)).is_some_and(|(own, other)| {
            own.most < other.least
                || own.most == other.least && order::ranks_higher(now, first, second)
        })
    }

    fn range(&self, now: Context, workload: &Workload) -> Option<Range> {
        let settings = now.config().admission_fair_sharing.as_ref()?;
        let local = now.cluster.local_queue_of(workload)?;
        if local.weight() == 0.0 {
            return Some(Range { least: f64::INFINITY, most: f64::INFINITY });
        }
        let unknown = Range { least: 0.0, most: f64::MAX };
        let Some(Samples { recent, charged_ms }) = self.0.get(&local.uid) else {
            return Some(unknown);
        };
        let Some(oldest) = recent.iter().rposition(|(ms, _)| !now.is_recent(*ms)) else {
            return Some(unknown);
        };
        let (sampled_ms, stale_ms) = (recent[oldest].0, now.manifest.bounds.stale_ms);
        let samples = || {
            let all = recent.range(oldest..).filter_map(|(_, it)| it.past_use());
            all.map(|it| settings.weigh(&it.consumed_resources) / local.weight())
        };
        // A reservation adds a penalty at once, which shows only in a sample after the admission.
        let counts = now.cluster.counts(local);
        let is_settled = counts.reserving == counts.admitted
            && charged_ms.is_none_or(|ms| ms + stale_ms < sampled_ms);
        let left = settings.left_after(now.ms - sampled_ms + stale_ms);
        Some(Range {
            least: samples().fold(f64::MAX, f64::min) * left * (1.0 - ROUNDING),
            most: match is_settled {
                true => samples().fold(0.0, f64::max) * (1.0 + ROUNDING),
                false => unknown.most,
            },
        })
    }
}
