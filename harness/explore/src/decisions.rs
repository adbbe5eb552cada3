//! The kinds of decision that Kueue makes in a history, as its Workloads show them.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{history::Event, object::Object, work};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Decisions {
    /// By UID.
    shown: BTreeMap<String, BTreeSet<String>>,
    pub(crate) counts: BTreeMap<String, u64>,
}

impl Decisions {
    pub(crate) fn follow(&mut self, event: &Event) {
        let Event::Put(workload) = event else { return };
        if workload.kind() == "Workload" {
            let now = decisions(workload);
            let before = self.shown.insert(workload.uid().into(), now.clone()).unwrap_or_default();
            now.difference(&before).for_each(|it| *self.counts.entry(it.clone()).or_default() += 1);
        }
    }
}

fn decisions(workload: &Value) -> BTreeSet<String> {
    let assigned = workload.list("status.admission.podSetAssignments");
    let count = |sets: &[Value]| sets.iter().filter_map(|it| it["count"].as_i64()).max();
    let (holds, sets) = (work::holds_quota(workload), workload.list("spec.podSets"));
    let may_shrink = sets.iter().any(|it| it.has("minCount"));
    let facts = [
        (
            "kept waiting",
            work::is_waiting(workload) && workload.condition("QuotaReserved").is_some(),
        ),
        ("reserved", holds),
        ("admitted", work::is_admitted(workload)),
        ("admitted in part", holds && may_shrink && count(assigned) < count(sets)),
        ("placed in a topology", holds && assigned.iter().any(|it| it.has("topologyAssignment"))),
        ("replaced a slice", work::replaces_slice(workload)),
        ("reclaimed pods", holds && workload.has("status.reclaimablePods")),
        ("backed off", workload.has(work::REQUEUE_AT)),
    ];
    let reasons = ["Preempted", "Evicted", "Finished"].into_iter().filter_map(|condition| {
        Some(format!("{}: {}", condition.to_lowercase(), work::reason(workload, condition)?))
    });
    facts.into_iter().filter(|it| it.1).map(|it| it.0.into()).chain(reasons).collect()
}
