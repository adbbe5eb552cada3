//! The cluster as etcd held it at one point of the history.

mod index;
mod object_history;
mod ownership;
mod pod_totals;
mod queued;
mod queues;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use queueproof_model::{
    claim::Predicate,
    jobs::{self, JobKind, JobRef, POD_GROUP, pods},
    object::{Object, ObjectId, crd_name},
    work::REQUEUE_AT,
};
use serde_json::Value;

use index::Index;
use object_history::ObjectHistory;
use pod_totals::PodTotals;
pub(crate) use pod_totals::is_gated_by_kueue;
use queued::Queued;
pub(crate) use queued::{Counts, Line};

#[derive(Clone, Default)]
pub(crate) struct Cluster {
    objects: BTreeMap<ObjectId, Arc<Value>>,
    /// When each lease was last written, by the recorder's clock.
    renewed_ms: BTreeMap<ObjectId, u64>,
    /// The pods that hold a lease, each with the last moment at which that is live.
    lease_holders: Vec<(Arc<Value>, u64)>,
    /// What the managers' clock said when recording began, in milliseconds since 1970.
    epoch_ms: Option<i64>,
    unwatched: BTreeSet<String>,
    /// By UID.
    histories: HashMap<String, ObjectHistory>,
    index: Index,
    queued: Queued,
}

impl Cluster {
    /// Writes or deletes an object, and returns what was there.
    pub(crate) fn set(
        &mut self,
        id: &ObjectId,
        object: Option<Arc<Value>>,
        ms: u64,
    ) -> Option<Arc<Value>> {
        if id.kind == "Lease" {
            self.renewed_ms.insert(id.clone(), ms);
            // A lease is seen late, and never early, so the latest epoch is the nearest to the truth.
            let renewed = object.as_ref().and_then(|it| unix_ms(it.text("spec.renewTime")));
            self.epoch_ms = self.epoch_ms.max(renewed.map(|it| it.saturating_sub_unsigned(ms)));
        }
        let old = self.objects.get(id);
        match id.kind.as_str() {
            "ClusterQueue" | "Cohort"
                if old.map(|it| &it["spec"]) != object.as_ref().map(|it| &it["spec"]) =>
            {
                Arc::make_mut(&mut self.queued.books).set(id, object.as_deref());
            }
            "LocalQueue" => self.queued.set_local(id, object.as_deref()),
            "Workload" => self.queued.set_workload(id, object.as_deref()),
            _ => {}
        }
        if let Some(old) = old {
            self.index.remove(id, old, self.histories.get(old.uid()));
        }
        let old = match object {
            Some(object) => {
                self.remember(id, &object, ms);
                self.objects.insert(id.clone(), object)
            }
            None => self.objects.remove(id),
        };
        if id.kind == "Lease"
            || id.kind == "Pod" && self.renewed_ms.keys().any(|it| it.namespace == id.namespace)
        {
            self.find_lease_holders();
        }
        if id.kind == "Pod" {
            let jobs =
                old.as_deref().into_iter().chain(self.get(id)).filter_map(|it| self.job_ref(it));
            let mut groups = Vec::from_iter(jobs.filter(|it| *it.kind == POD_GROUP).cloned());
            groups.dedup_by(|left, right| left.uid == right.uid);
            groups.iter().for_each(|it| self.update_group(it, ms));
        }
        old
    }

    fn update_group(&mut self, group: &JobRef, ms: u64) {
        let members = Vec::from_iter(self.parts(&group.uid, "Pod"));
        let parent = members.iter().find_map(|it| self.parent_ref(it)).cloned();
        let new = pods::group_of(&members);
        self.set(&group.id, new.map(Arc::new), ms);
        self.histories.entry(group.uid.clone()).or_default().ownership.parent = parent;
    }

    /// Adds an object that was there before recording began.
    pub(crate) fn add_found(&mut self, object: &Arc<Value>, ms: u64) {
        self.set(&object.id(), Some(object.clone()), ms);
        let restarts = object
            .list("status.containerStatuses")
            .iter()
            .filter_map(|it| it["restartCount"].as_u64());
        self.histories.entry(object.uid().into()).or_default().earlier_restarts =
            restarts.max().unwrap_or(0);
    }

    fn remember(&mut self, id: &ObjectId, shared: &Arc<Value>, ms: u64) {
        let new = &**shared;
        let old = self.get(id).filter(|old| old.uid() == new.uid());
        let mut history = old.and_then(|old| self.history_of(old)).cloned().unwrap_or_default();
        if history.ownership.job.is_none() {
            history.ownership = self.trace(new, ms);
        }
        match (id.kind.as_str(), old) {
            ("Workload", _) => history.follow_workload(old, new, ms),
            ("Node", Some(old)) => history.follow_node(old, new, ms),
            _ => {}
        }
        if old.is_none() {
            history.first_ms = ms;
        }
        if old.map(jobs::state) != Some(jobs::state(new)) {
            history.state_ms = ms;
        }
        let is_resized = |(kind, old): (&JobKind, &Value)| match kind.has_workload() {
            true => !kind.is_spark && (kind.pod_count)(old) != (kind.pod_count)(new),
            false => old["spec"] != new["spec"],
        };
        if new.has("spec.nodeName") {
            history.bound_ms.get_or_insert(ms);
        }
        if id.kind == "Pod" && new.is("Ready") && old.is_some_and(|it| !it.is("Ready")) {
            history.readied_ms = Some(ms);
        }
        if JobKind::named_in(id).zip(old).is_some_and(is_resized) {
            history.resized_ms = Some(ms);
        }
        history.inactive_ms =
            (new.at("spec.active") == false).then(|| history.inactive_ms.unwrap_or(ms));
        let restarts = |pod: &Value| {
            pod.at("status.containerStatuses")[0]["restartCount"].as_u64().unwrap_or(0)
        };
        if id.kind == "Pod" && old.is_none_or(|old| restarts(old) != restarts(new)) {
            history.started_with =
                self.shared("ConfigMap").find(|it| it.namespace() == id.namespace).cloned();
        }
        if new.is_terminating() {
            // The timestamp is the end of the grace period, and a later delete may shorten that.
            let grace = new.at("metadata.deletionGracePeriodSeconds").as_u64().unwrap_or(0);
            let due = ms.saturating_add(grace.saturating_mul(1000));
            history.deletion_ms = Some(history.deletion_ms.map_or(due, |earlier| earlier.min(due)));
        }
        let job = history.ownership.job.as_ref().filter(|_| id.kind == "Workload" && old.is_none());
        if let Some(job) = job.and_then(|it| self.histories.get_mut(&it.uid)) {
            job.workloads += 1;
        }
        self.index.add(id, shared, &history);
        self.histories.insert(new.uid().into(), history);
    }

    /// A timestamp by the recorder's clock, once a manager has renewed its lease.
    pub(crate) fn ms_at(&self, timestamp: &str) -> Option<i64> {
        self.ms_at_unix(unix_ms(timestamp)?)
    }

    pub(crate) fn ms_at_unix(&self, unix_ms: i64) -> Option<i64> {
        Some(unix_ms.saturating_sub(self.epoch_ms?))
    }

    /// When a Workload's backoff ends, if it has one and that can be told.
    pub(crate) fn backoff_end_ms(&self, workload: &Value) -> Option<u64> {
        self.ms_from_start(requeue_unix_ms(workload)?)
    }

    /// A time before recording began counts as its start.
    fn ms_from_start(&self, unix_ms: i64) -> Option<u64> {
        Some(self.ms_at_unix(unix_ms)?.max(0).unsigned_abs())
    }

    pub(crate) fn backoff_is_over(&self, workload: &Value, now_ms: u64) -> bool {
        self.backoff_end_ms(workload).is_some_and(|it| it <= now_ms)
    }

    /// The unfinished Workloads that are in a backoff, or were, with its end. The earliest is first.
    pub(crate) fn backoffs(&self) -> impl Iterator<Item = (&ObjectId, u64)> {
        self.index.backoffs.iter().map_while(|(end, id)| Some((id, self.ms_from_start(*end)?)))
    }

    pub(crate) fn leave_unwatched(&mut self, kind: &str) {
        self.unwatched.insert(kind.into());
    }

    pub(crate) fn is_unwatched(&self, kind: &str) -> bool {
        self.unwatched.contains(kind)
    }

    pub(crate) fn history_of(&self, object: &Value) -> Option<&ObjectHistory> {
        self.histories.get(object.uid())
    }

    /// The job that an object is, or belongs to.
    pub(crate) fn job_ref(&self, object: &Value) -> Option<&JobRef> {
        self.history_of(object)?.ownership.job.as_ref()
    }

    /// What made that job and has no share in its Workload, such as a Deployment or a CronJob.
    pub(crate) fn parent_ref(&self, object: &Value) -> Option<&JobRef> {
        let own = &self.history_of(object)?.ownership;
        // A Workload may have been seen before its pods.
        own.parent
            .as_ref()
            .or_else(|| self.histories.get(&own.job.as_ref()?.uid)?.ownership.parent.as_ref())
    }

    /// Whether an object's job or parent is one of those meant.
    pub(crate) fn belongs_to(&self, object: &Value, is_meant: impl Fn(&ObjectId) -> bool) -> bool {
        self.job_ref(object).into_iter().chain(self.parent_ref(object)).any(|it| is_meant(&it.id))
    }

    /// The objects of a kind that belong to a job, or to the jobs that it has made.
    pub(crate) fn parts_below<'a>(&'a self, job: &'a Value, kind: &'a str) -> Vec<&'a Value> {
        if JobKind::of(job).is_none_or(JobKind::has_workload) {
            return self.parts(job.uid(), kind).collect();
        }
        let is_its = |it: &&Value| self.parent_ref(it).is_some_and(|it| it.uid == job.uid());
        self.in_namespace(kind, job.namespace()).filter(is_its).collect()
    }

    /// A job, if it still exists.
    pub(crate) fn job(&self, job: &JobRef) -> Option<&Value> {
        self.get(&job.id).filter(|it| it.uid() == job.uid)
    }

    pub(crate) fn job_of(&self, object: &Value) -> Option<&Value> {
        self.job(self.job_ref(object)?)
    }

    /// The jobs for which something may yet be owed.
    pub(crate) fn open_jobs(&self) -> impl Iterator<Item = &Value> {
        self.index.jobs.values().map(Arc::as_ref)
    }

    /// Those of one namespace, and its unfinished Workloads.
    pub(crate) fn open_work_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a ObjectId> {
        let of_jobs = BTreeSet::from_iter(jobs::JOB_KINDS.map(|it| it.kind))
            .into_iter()
            .map(|it| (it, &self.index.jobs));
        of_jobs.chain([("Workload", &self.index.workloads)]).flat_map(move |(kind, all)| {
            let later = all.range(ObjectId::new(kind, namespace, "")..).map(|it| it.0);
            later.take_while(move |it| it.kind == kind && it.namespace == namespace)
        })
    }

    /// Those of the Apache operator, which waits for limited times.
    pub(crate) fn timed_jobs(&self) -> impl Iterator<Item = &Value> {
        self.index.timed_jobs.values().map(Arc::as_ref)
    }

    /// A Workload that is finished neither holds quota nor waits for it.
    pub(crate) fn unfinished_workloads(&self) -> impl Iterator<Item = &Value> {
        self.index.workloads.values().map(Arc::as_ref)
    }

    /// The others say that they have nothing, and are right unless a Workload names them.
    pub(crate) fn queues_with_claims(&self) -> impl Iterator<Item = &ObjectId> {
        self.index.queues.keys()
    }

    /// Those that hold quota and are evicted.
    pub(crate) fn evicted_holders(&self) -> impl Iterator<Item = &Value> {
        self.index.evicted.values().map(Arc::as_ref)
    }

    /// Those that hold quota with pods that are not ready.
    pub(crate) fn unready_holders(&self) -> impl Iterator<Item = &Value> {
        self.index.unready.values().map(Arc::as_ref)
    }

    /// Those that have taken over the quota of another slice.
    pub(crate) fn new_slices(&self) -> impl Iterator<Item = &Value> {
        self.index.new_slices.values().map(Arc::as_ref)
    }

    pub(crate) fn workload_by_uid(&self, uid: &str) -> Option<&Value> {
        self.get(self.index.workload_ids.get(uid)?).filter(|it| it.uid() == uid)
    }

    /// The pods of the job with this UID that have not ended, and do not wait for their admission.
    pub(crate) fn live_pods(&self, job_uid: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.parts(job_uid, "Pod").filter(|it| pod_totals::is_live(it))
    }

    pub(crate) fn pod_totals(&self, job_uid: &str) -> &PodTotals {
        self.index.parts.get(job_uid).map_or(PodTotals::NONE, |it| &it.totals)
    }

    /// The nodes that have a label with this value, in the order of their names.
    pub(crate) fn nodes_with(
        &self,
        label: &str,
        value: &str,
    ) -> impl Iterator<Item = &Value> + use<'_> {
        let nodes = self.index.nodes.get(&(label.into(), value.into())).into_iter().flatten();
        nodes.map(|(_, it)| it.as_ref())
    }

    /// The objects that make a predicate true, if it is.
    pub(crate) fn matching(&self, predicate: &Predicate) -> Option<Vec<&Value>> {
        let belongs = |it: &&Value| match self.job_ref(it).or(self.parent_ref(it)) {
            Some(_) => self.belongs_to(it, |job| *job == predicate.job),
            None => it.id() == predicate.job || it.controller_id().as_ref() == Some(&predicate.job),
        };
        let near = self.in_namespace(&predicate.kind, &predicate.job.namespace);
        let found = Vec::from_iter(near.filter(belongs).filter(|it| predicate.describes(it)));
        predicate.count.map_or(!found.is_empty(), |count| found.len() == count).then_some(found)
    }

    /// The objects of a kind that belong to the job with this UID.
    pub(crate) fn parts<'a>(
        &'a self,
        job_uid: &str,
        kind: &'a str,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        let parts = self.index.parts.get(job_uid).into_iter();
        let parts = parts.flat_map(move |it| if kind == "Pod" { &it.pods } else { &it.others });
        parts.filter(move |(id, _)| id.kind == kind).map(|(_, it)| it.as_ref())
    }

    /// No manager could renew its lease while the machine was stalled.
    pub(crate) fn stall(&mut self, for_ms: u64) {
        self.renewed_ms.values_mut().for_each(|ms| *ms = ms.saturating_add(for_ms));
        self.find_lease_holders();
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<&Value> {
        self.objects.get(id).map(Arc::as_ref)
    }

    pub(crate) fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.get(&ObjectId::new(kind, namespace, name))
    }

    pub(crate) fn shared(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        let first = ObjectId::new(kind, "", "");
        let from_first = self.objects.range(first.clone()..);
        from_first.take_while(move |(id, _)| id.kind == first.kind).map(|(_, object)| object)
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.shared(kind).map(Arc::as_ref)
    }

    pub(crate) fn in_namespace(
        &self,
        kind: &str,
        namespace: &str,
    ) -> impl Iterator<Item = &Value> + use<'_> {
        let first = ObjectId::new(kind, namespace, "");
        let from_first = self.objects.range(first.clone()..);
        from_first
            .take_while(move |(id, _)| id.kind == first.kind && id.namespace == first.namespace)
            .map(|(_, it)| it.as_ref())
    }

    /// That of one of Kueue's kinds.
    pub(crate) fn crd_of(&self, kind: &str) -> Option<&Value> {
        self.find("CustomResourceDefinition", "", &crd_name(kind)?)
    }

    pub(crate) fn live_crd_of(&self, kind: &str) -> Option<&Value> {
        self.crd_of(kind).filter(|it| !it.is_terminating())
    }

    fn find_lease_holders(&mut self) {
        let holder = |lease: &Value| {
            let lasts_ms = lease.at("spec.leaseDurationSeconds").as_u64()?.saturating_mul(1000);
            // The holder is the host name, which is the pod's name, and a random suffix.
            let (pod, _) = lease.text("spec.holderIdentity").split_once('_')?;
            let pod = self.objects.get(&ObjectId::new("Pod", lease.namespace(), pod))?;
            Some((pod.clone(), self.renewed_ms.get(&lease.id())?.saturating_add(lasts_ms)))
        };
        self.lease_holders = self.all("Lease").filter_map(holder).collect();
    }

    /// The pods of the managers that hold a live lease.
    pub(crate) fn leaders(&self, now_ms: u64) -> impl Iterator<Item = &Value> {
        self.lease_holders.iter().filter(move |it| now_ms <= it.1).map(|it| &*it.0)
    }

    /// The configuration of the manager that leads, or else of any manager.
    pub(crate) fn manager_config(&self, now_ms: u64) -> &Value {
        let leader = self.leaders(now_ms).next();
        let current = || {
            let map = self
                .all("ConfigMap")
                .find(|map| leader.is_none_or(|it| it.namespace() == map.namespace()));
            map.map_or(&Value::Null, |map| &map["managerConfig"])
        };
        leader.and_then(|pod| self.config_at_start(pod)).unwrap_or_else(current)
    }

    pub(crate) fn config_at_start(&self, pod: &Value) -> Option<&Value> {
        Some(&self.history_of(pod)?.started_with.as_ref()?["managerConfig"])
    }
}

fn requeue_unix_ms(workload: &Value) -> Option<i64> {
    unix_ms(workload.at(REQUEUE_AT).as_str()?)
}

pub(crate) fn unix_ms(timestamp: &str) -> Option<i64> {
    Some(timestamp.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}
