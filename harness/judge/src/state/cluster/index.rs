//! Lets the checks pass over what is idle or over, so that their cost follows the work that goes on.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use queueproof_model::quantity::Quantity;

use super::{object_history::ObjectHistory, pod_totals::PodTotals};
use crate::view::{ConditionType::*, Id, Job, Name, Object, Pod, Queue, Workload};

/// What belongs to one job.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub(super) pods: BTreeMap<Id, Pod>,
    pub(super) workloads: BTreeMap<Id, Workload>,
    pub(super) totals: PodTotals,
}

#[derive(Clone, Default)]
pub(super) struct Index {
    /// By their job's UID.
    pub(super) parts: HashMap<Name, Parts>,
    /// The Workloads that are not finished.
    pub(super) workloads: BTreeMap<Id, Workload>,
    /// The unfinished Workloads that are in a backoff, or were, by its end in milliseconds since 1970.
    pub(super) backoffs: BTreeSet<(i64, Id)>,
    pub(super) evicted: BTreeMap<Id, Workload>,
    pub(super) unready: BTreeMap<Id, Workload>,
    pub(super) new_slices: BTreeMap<Id, Workload>,
    /// All Workloads, the finished ones too.
    pub(super) by_uid: HashMap<Name, Workload>,
    /// The jobs for which something may yet be owed.
    pub(super) jobs: BTreeMap<Id, Job>,
    /// The jobs of the Apache operator, which has duties after a job's end too.
    pub(super) timed_jobs: BTreeMap<Id, Job>,
    /// The queues whose status would be wrong, or might be, if they had no Workload.
    pub(super) queues: BTreeMap<Id, Queue>,
    pub(super) strict_queues: BTreeMap<Id, Queue>,
}

fn file<T: Clone>(all: &mut BTreeMap<Id, T>, id: &Id, object: Option<&T>) {
    match object {
        Some(object) => all.insert(id.clone(), object.clone()),
        None => all.remove(id),
    };
}

impl Index {
    /// Takes out what was filed of an object under its owner or its times.
    pub(super) fn remove(&mut self, object: &Object, history: Option<&ObjectHistory>) {
        if let Some(job) = history.and_then(|it| it.ownership.job.as_ref())
            && let Some(parts) = self.parts.get_mut(&job.uid)
        {
            match object {
                Object::Pod(pod) if parts.pods.remove(&pod.id).is_some() => {
                    parts.totals.count(pod, job.kind, -1)
                }
                Object::Workload(workload) => drop(parts.workloads.remove(&workload.id)),
                _ => {}
            }
        }
        if let Object::Workload(workload) = object {
            self.by_uid.remove(&workload.uid);
            backoff(workload).map(|it| self.backoffs.remove(&it));
        }
    }

    pub(super) fn add(&mut self, object: &Object, history: &ObjectHistory) {
        let job = history.ownership.job.as_ref();
        let parts = job.map(|job| (self.parts.entry(job.uid.clone()).or_default(), job.kind));
        match (object, parts) {
            (Object::Pod(pod), Some((parts, kind))) => {
                parts.pods.insert(pod.id.clone(), pod.clone());
                parts.totals.count(pod, kind, 1);
            }
            (Object::Workload(workload), parts) => {
                parts.map(|(parts, _)| {
                    parts.workloads.insert(workload.id.clone(), workload.clone())
                });
                self.by_uid.insert(workload.uid.clone(), workload.clone());
                self.backoffs.extend(backoff(workload));
            }
            _ => {}
        }
    }

    /// Puts an object in the lists that it belongs in and takes it out of the others. It comes with
    /// no history if it has been deleted.
    pub(super) fn sort(&mut self, object: &Object, history: Option<&ObjectHistory>) {
        let id = &object.id;
        match object {
            Object::Workload(workload) => {
                let unfinished = history.map(|_| workload).filter(|it| !it.is(Finished));
                let holder = unfinished.filter(|it| it.holds_quota());
                file(&mut self.workloads, id, unfinished);
                file(&mut self.evicted, id, holder.filter(|it| it.is(Evicted)));
                file(&mut self.unready, id, holder.filter(|it| it.blocks()));
                file(&mut self.new_slices, id, holder.filter(|it| it.slice_to_replace().is_some()));
            }
            Object::Queue(queue) if id.kind != "Cohort" => {
                let queue = history.map(|_| queue);
                file(&mut self.queues, id, queue.filter(|it| !is_at_rest(it)));
                file(&mut self.strict_queues, id, queue.filter(|it| it.is_strict()));
            }
            Object::Job(_) | Object::Pod(_) => {
                let own =
                    history.filter(|it| it.ownership.job.as_ref().is_some_and(|job| job.id == *id));
                let job = own.and_then(|_| object.as_job());
                let timed = job.filter(|it| it.row().makes_own_workloads());
                let was_resized = own.is_some_and(|it| it.resized_ms.is_some());
                file(&mut self.jobs, id, timed.or(job.filter(|it| was_resized || !it.has_ended())));
                file(&mut self.timed_jobs, id, timed);
            }
            _ => {}
        }
    }
}

fn backoff(workload: &Workload) -> Option<(i64, Id)> {
    Some((workload.requeue_unix_ms().filter(|_| !workload.is(Finished))?, workload.id.clone()))
}

fn is_at_rest(queue: &Queue) -> bool {
    let status = &queue.status;
    let mut reserved = status.flavors_reservation.iter().flat_map(|it| it.resources.iter());
    let is_closed = queue.is_stopped() || queue.is_terminating();
    queue.condition(Active).is_some()
        && !(is_closed && queue.is(Active))
        && [status.reserving_workloads, status.admitted_workloads, status.pending_workloads]
            == [0; 3]
        && reserved.all(|it| it.total == Quantity::ZERO)
}
