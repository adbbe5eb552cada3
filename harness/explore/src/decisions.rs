//! The kinds of decision that Kueue makes in a history, as its Workloads show them.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{history::Event, object::Object, work};
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Decisions {
    /// By UID.
    shown: BTreeMap<String, BTreeSet<String>>,
    pub(crate) counts: BTreeMap<String, u64>,
    /// The sort of the act that was last begun, and its place among the history's steps.
    pub(crate) act: (String, usize),
    /// Each kind of state that has been reached: a decision, with the act that led to it and what had
    /// been decided on that Workload before. It comes with the first step that reached it.
    pub(crate) states: BTreeMap<String, usize>,
}

impl Decisions {
    pub(crate) fn follow(&mut self, event: &Event) {
        let Event::Put(workload) = event else { return };
        if workload.kind() == "Workload" {
            let now = decisions(workload);
            let before = self.shown.insert(workload.uid().into(), now.clone()).unwrap_or_default();
            let (kind, (act, step)) =
                (workload.list("metadata.ownerReferences").first(), &self.act);
            let kind = kind.map_or("", |it| it.text("kind"));
            for decision in now.difference(&before) {
                *self.counts.entry(decision.clone()).or_default() += 1;
                self.states.entry(format!("{kind} {before:?} {act} {decision}")).or_insert(*step);
            }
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
