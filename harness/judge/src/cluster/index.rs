//! Lets the checks pass over what is idle or over, so that their cost follows the work that goes on.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{object_history::ObjectHistory, pod_totals::PodTotals, requeue_unix_ms};
use queueproof_model::{
    jobs::{self, JobKind},
    object::{Object, ObjectId},
    quantity::Quantity,
    queues::is_stopped,
    work,
};
use serde_json::Value;

type Objects = BTreeMap<ObjectId, Arc<Value>>;

/// What belongs to one job.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub(super) pods: Objects,
    /// Its Workloads, the job itself and all else, of which there are few.
    pub(super) others: Objects,
    pub(super) totals: PodTotals,
}

#[derive(Clone, Default)]
pub(super) struct Index {
    /// By their job's UID.
    pub(super) parts: HashMap<String, Parts>,
    /// The nodes by each of their labels and its value, and then by name.
    pub(super) nodes: HashMap<(String, String), BTreeMap<String, Arc<Value>>>,
    /// Those that are not finished.
    pub(super) workloads: Objects,
    /// The unfinished Workloads that are in a backoff, or were, by its end in milliseconds since 1970.
    pub(super) backoffs: BTreeSet<(i64, ObjectId)>,
    pub(super) evicted: Objects,
    pub(super) unready: Objects,
    pub(super) new_slices: Objects,
    /// By UID, the finished ones too.
    pub(super) workload_ids: HashMap<String, ObjectId>,
    /// Those for which something may yet be owed.
    pub(super) jobs: Objects,
    /// Those of them that are the Apache operator's, which has duties after a job's end too.
    pub(super) timed_jobs: Objects,
    /// Those whose status would be wrong, or might be, if they had no Workload.
    pub(super) queues: Objects,
}

impl Index {
    pub(super) fn add(&mut self, id: &ObjectId, object: &Arc<Value>, history: &ObjectHistory) {
        if let Some(job) = &history.ownership.job {
            let parts = self.parts.entry(job.uid.clone()).or_default();
            let own = if id.kind == "Pod" { &mut parts.pods } else { &mut parts.others };
            own.insert(id.clone(), object.clone());
            if id.kind == "Pod" {
                parts.totals.count(object, job.kind, 1);
            }
        }
        for label in node_labels(id, object) {
            self.nodes.entry(label).or_default().insert(id.name.clone(), object.clone());
        }
        let kind = history.ownership.job.as_ref().filter(|it| it.id == *id).map(|it| it.kind);
        if kind.is_some_and(JobKind::makes_own_workloads) {
            self.timed_jobs.insert(id.clone(), object.clone());
        }
        if id.kind == "Workload" {
            self.workload_ids.insert(object.uid().into(), id.clone());
            self.backoffs.extend(backoff(id, object));
            let holds = work::holds_quota(object);
            for (objects, is_among) in [
                (&mut self.evicted, holds && object.is("Evicted")),
                (&mut self.unready, holds && !object.is("PodsReady")),
                (&mut self.new_slices, holds && work::slice_to_replace(object).is_some()),
            ] {
                objects.extend(is_among.then(|| (id.clone(), object.clone())));
            }
        }
        let is_open = |it: &JobKind| {
            it.makes_own_workloads() || history.resized_ms.is_some() || !jobs::has_ended(object)
        };
        let own = match id.kind.as_str() {
            "Workload" if !object.is("Finished") => &mut self.workloads,
            "ClusterQueue" | "LocalQueue" if !is_at_rest(object) => &mut self.queues,
            _ if kind.is_some_and(is_open) => &mut self.jobs,
            _ => return,
        };
        own.insert(id.clone(), object.clone());
    }

    pub(super) fn remove(
        &mut self,
        id: &ObjectId,
        object: &Value,
        history: Option<&ObjectHistory>,
    ) {
        if let Some(job) = history.and_then(|it| it.ownership.job.as_ref())
            && let Some(parts) = self.parts.get_mut(&job.uid)
        {
            parts.others.remove(id);
            if parts.pods.remove(id).is_some() {
                parts.totals.count(object, job.kind, -1);
            }
            if parts.pods.is_empty() && parts.others.is_empty() {
                self.parts.remove(&job.uid);
            }
        }
        for label in node_labels(id, object) {
            if self
                .nodes
                .get_mut(&label)
                .is_some_and(|it| it.remove(&id.name).is_some() && it.is_empty())
            {
                self.nodes.remove(&label);
            }
        }
        let among: &mut [_] = match id.kind.as_str() {
            "Workload" => {
                self.workload_ids.remove(object.uid());
                backoff(id, object).map(|it| self.backoffs.remove(&it));
                &mut [
                    &mut self.workloads,
                    &mut self.evicted,
                    &mut self.unready,
                    &mut self.new_slices,
                ]
            }
            "ClusterQueue" | "LocalQueue" => &mut [&mut self.queues],
            _ => &mut [&mut self.jobs, &mut self.timed_jobs],
        };
        among.iter_mut().for_each(|it| drop(it.remove(id)));
    }
}

fn backoff(id: &ObjectId, workload: &Value) -> Option<(i64, ObjectId)> {
    let end = requeue_unix_ms(workload).filter(|_| !workload.is("Finished"))?;
    Some((end, id.clone()))
}

fn node_labels(id: &ObjectId, object: &Value) -> impl Iterator<Item = (String, String)> {
    let labels = (id.kind == "Node").then(|| object.entries("metadata.labels"));
    labels.into_iter().flatten().filter_map(|(key, it)| Some((key.clone(), it.as_str()?.into())))
}

fn is_at_rest(queue: &Value) -> bool {
    let counts = ["reservingWorkloads", "admittedWorkloads", "pendingWorkloads"];
    let mut reserved =
        queue.list("status.flavorsReservation").iter().flat_map(|it| it.list("resources"));
    let is_closed = is_stopped(queue) || queue.is_terminating();
    queue.condition("Active").is_some()
        && !(is_closed && queue.is("Active"))
        && counts.iter().all(|it| queue["status"][it].as_u64().unwrap_or(0) == 0)
        && reserved.all(|it| Quantity::of(&it["total"]).unwrap_or_default() == Quantity::ZERO)
}
