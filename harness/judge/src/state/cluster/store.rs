//! The objects of the cluster, and the questions that the checks ask about them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::LazyLock,
};

use hashbrown::{Equivalent, HashMap};
use queueproof_model::{
    claim::Predicate,
    jobs::JOB_KINDS,
    object::{GROUP, IdRef, ObjectId, crd_name},
};

use super::{
    index::Index,
    object_history::{JobRef, ObjectHistory},
    on_nodes::OnNodes,
    pod_totals::PodTotals,
    queued::Queued,
};
use crate::view::{
    AdmissionCheck, Config, ConfigMap, Crd, Flavor, Id, Job, Kind, Label, Meta, Name, Node, Object,
    Place, Plain, Pod, Topology, Workload,
};

#[derive(Clone)]
pub(super) struct LeaseHolder {
    pub(super) pod: Pod,
    /// The last moment at which its lease is live.
    pub(super) until_ms: u64,
    pub(super) started_with: Option<ConfigMap>,
}

#[derive(Clone, Default)]
pub(crate) struct Cluster {
    pub(super) objects: HashMap<Id, Object>,
    /// The names of those objects in order, by kind and namespace.
    pub(super) names: HashMap<Name, BTreeMap<Name, BTreeSet<Id>>>,
    /// When each lease was last written, by the recorder's clock.
    pub(super) renewed_ms: BTreeMap<Id, u64>,
    pub(super) lease_holders: Vec<LeaseHolder>,
    /// What the managers' clock said when recording began, in milliseconds since 1970.
    pub(super) epoch_ms: Option<i64>,
    pub(crate) unwatched: BTreeSet<String>,
    /// By UID.
    pub(super) histories: HashMap<Name, ObjectHistory>,
    /// The UIDs of deleted objects, each with the time from which its history is kept for a while.
    pub(super) gone: VecDeque<(u64, Name)>,
    pub(super) index: Index,
    pub(super) on_nodes: OnNodes,
    pub(super) queued: Queued,
}

#[derive(Hash)]
struct Wanted<'a>(IdRef<'a>);

impl Equivalent<Id> for Wanted<'_> {
    fn equivalent(&self, id: &Id) -> bool {
        self.0 == id.borrowed()
    }
}

/// Objects by their names.
impl Cluster {
    pub(crate) fn get(&self, id: &ObjectId) -> Option<&Object> {
        self.objects.get(id)
    }

    pub(super) fn find<T: Kind>(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Option<&T> {
        self.objects.get(&Wanted(IdRef { kind, namespace, name, group }))?.as_a()
    }

    pub(crate) fn workload(&self, namespace: &str, name: &str) -> Option<&Workload> {
        self.find(GROUP, "Workload", namespace, name)
    }

    pub(crate) fn workload_by_uid(&self, uid: &str) -> Option<&Workload> {
        self.index.by_uid.get(uid)
    }

    pub(crate) fn pod(&self, namespace: &str, name: &str) -> Option<&Pod> {
        self.find("", "Pod", namespace, name)
    }

    pub(crate) fn flavor(&self, name: &str) -> Option<&Flavor> {
        self.find(GROUP, "ResourceFlavor", "", name)
    }

    pub(crate) fn topology_of(&self, flavor: &Flavor) -> Option<&Topology> {
        self.find(GROUP, "Topology", "", flavor.spec.topology_name.as_ref()?)
    }

    pub(crate) fn admission_check(&self, name: &str) -> Option<&AdmissionCheck> {
        self.find(GROUP, "AdmissionCheck", "", name)
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&Plain> {
        self.find("", "Namespace", "", name)
    }

    pub(crate) fn runtime_class(&self, name: &Option<Name>) -> Option<&Plain> {
        self.find("node.k8s.io", "RuntimeClass", "", name.as_ref()?)
    }

    /// The CRD of one of Kueue's kinds.
    pub(crate) fn crd_of(&self, kind: &str) -> Option<&Crd> {
        self.find("apiextensions.k8s.io", "CustomResourceDefinition", "", &crd_name(kind)?)
    }

    pub(crate) fn live_crd_of(&self, kind: &str) -> Option<&Crd> {
        self.crd_of(kind).filter(|it| !it.is_terminating())
    }

    /// The objects of a kind, in the order of their names.
    pub(crate) fn all<T: Kind>(&self, kind: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        let ids = self.names.get(kind).into_iter().flat_map(BTreeMap::values).flatten();
        ids.filter_map(|it| self.get(it)?.as_a())
    }

    pub(crate) fn in_namespace<T: Kind>(
        &self,
        kind: &str,
        namespace: &str,
    ) -> impl Iterator<Item = &T> + use<'_, T> {
        let ids = self.names.get(kind).and_then(|it| it.get(namespace)).into_iter().flatten();
        ids.filter_map(|it| self.get(it)?.as_a())
    }

    pub(crate) fn has_any(&self, kind: &str) -> bool {
        self.all::<Object>(kind).next().is_some()
    }

    /// The objects that make a predicate true, if it is.
    pub(crate) fn matching(&self, predicate: &Predicate) -> Option<Vec<serde_json::Value>> {
        let belongs = |it: &&Object| match self.job_ref(it).or(self.parent_ref(it)) {
            Some(_) => self.belongs_to(it, |job| *job == predicate.job),
            None => *it.id == predicate.job || it.controller_id().as_ref() == Some(&predicate.job),
        };
        let near = self.in_namespace(&predicate.kind, &predicate.job.namespace).filter(belongs);
        let found = Vec::from_iter(near.map(|it| it.json()).filter(|it| predicate.describes(it)));
        predicate.count.map_or(!found.is_empty(), |count| found.len() == count).then_some(found)
    }
}

/// Nodes, and what is on them.
impl Cluster {
    /// All nodes in the order of their names, from this one on and then from the first.
    pub(crate) fn nodes_from(&self, start: &ObjectId) -> impl Iterator<Item = &Node> + use<'_> {
        let halves = self.on_nodes.nodes.get(&Label::default()).map(|all| {
            let later = all.range::<ObjectId, _>(start..);
            later.chain(all.range::<ObjectId, _>(..start))
        });
        halves.into_iter().flatten().filter_map(|it| self.get(it)?.as_a())
    }

    /// The nodes that have a label, in the order of their names.
    pub(crate) fn nodes_with(&self, label: &Label) -> impl Iterator<Item = &Node> + use<'_> {
        self.on_nodes.nodes.get(label).into_iter().flatten().filter_map(|it| self.get(it)?.as_a())
    }

    pub(crate) fn pods_on(&self, node: &Node) -> impl Iterator<Item = &Pod> + use<'_> {
        let ids = self.on_nodes.pods.get(node.name()).into_iter().flatten();
        ids.filter_map(|it| self.get(it)?.as_a())
    }

    /// The keys of the labels by which places are filed.
    pub(crate) fn lowest_levels(&self) -> impl Iterator<Item = &Name> {
        self.on_nodes.levels.iter()
    }

    /// The places in the domains whose lowest label is this one.
    pub(crate) fn places_in(&self, label: &Label) -> impl Iterator<Item = Place<'_>> + use<'_> {
        let all = self.on_nodes.places.get(label).into_iter().flatten();
        all.filter_map(|(id, position)| self.get(id)?.as_a::<Workload>()?.place_at(*position))
    }
}

/// Jobs, and what belongs to them.
impl Cluster {
    pub(crate) fn history_of(&self, object: &Meta) -> Option<&ObjectHistory> {
        self.histories.get(&object.uid)
    }

    pub(crate) fn resized_ms(&self, job: &Job) -> Option<u64> {
        self.history_of(job)?.resized_ms
    }

    /// The job that an object is, or belongs to.
    pub(crate) fn job_ref(&self, object: &Meta) -> Option<&JobRef> {
        self.history_of(object)?.ownership.job.as_ref()
    }

    /// What made that job and has no share in its Workload, such as a Deployment or a CronJob.
    pub(crate) fn parent_ref(&self, object: &Meta) -> Option<&JobRef> {
        let own = &self.history_of(object)?.ownership;
        // A Workload may have been seen before its pods.
        let of_job = || self.histories.get(&own.job.as_ref()?.uid)?.ownership.parent.as_ref();
        own.parent.as_ref().or_else(of_job)
    }

    /// Whether an object's job or parent is one of those meant.
    pub(crate) fn belongs_to(&self, object: &Meta, is_meant: impl Fn(&ObjectId) -> bool) -> bool {
        self.job_ref(object).into_iter().chain(self.parent_ref(object)).any(|it| is_meant(&it.id))
    }

    /// A job, if it still exists.
    pub(crate) fn job(&self, job: &JobRef) -> Option<&Job> {
        self.get(&job.id).filter(|it| it.uid == job.uid)?.as_job()
    }

    pub(crate) fn job_of(&self, object: &Meta) -> Option<&Job> {
        self.job(self.job_ref(object)?)
    }

    pub(crate) fn pods_of(&self, job_uid: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.index.parts.get(job_uid).into_iter().flat_map(|it| it.pods.values())
    }

    pub(crate) fn live_pods(&self, job_uid: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods_of(job_uid).filter(|it| it.is_live())
    }

    pub(crate) fn pod_totals(&self, job_uid: &str) -> &PodTotals {
        static NONE: LazyLock<PodTotals> = LazyLock::new(PodTotals::default);
        self.index.parts.get(job_uid).map_or(&NONE, |it| &it.totals)
    }

    pub(crate) fn workloads_of(&self, job_uid: &str) -> impl Iterator<Item = &Workload> + use<'_> {
        self.index.parts.get(job_uid).into_iter().flat_map(|it| it.workloads.values())
    }

    /// The pods and the Workloads of a job, or of the jobs that it has made.
    pub(crate) fn parts_below(&self, job: &Job) -> (Vec<&Pod>, Vec<&Workload>) {
        if job.row().has_workload() {
            return (self.pods_of(&job.uid).collect(), self.workloads_of(&job.uid).collect());
        }
        let is_its = |part: &Meta| self.parent_ref(part).is_some_and(|it| it.uid == job.uid);
        let pods = self.in_namespace::<Pod>("Pod", job.namespace()).filter(|it| is_its(it));
        let workloads = self.in_namespace::<Workload>("Workload", job.namespace());
        (pods.collect(), workloads.filter(|it| is_its(it)).collect())
    }

    /// The jobs for which something may yet be owed.
    pub(crate) fn open_jobs(&self) -> impl Iterator<Item = &Job> {
        self.index.jobs.values()
    }

    /// The open jobs and the unfinished Workloads of one namespace.
    pub(crate) fn open_work_in(&self, namespace: &str) -> Vec<&Id> {
        fn of_kind<T>(all: &BTreeMap<Id, T>, first: ObjectId) -> impl Iterator<Item = &Id> {
            let later = all.range::<ObjectId, _>(&first..).map(|(id, _)| id);
            later.take_while(move |it| it.kind == first.kind && it.namespace == first.namespace)
        }
        let first = |kind| ObjectId::new(kind, namespace, "");
        let jobs = JOB_KINDS.iter().flat_map(|it| of_kind(&self.index.jobs, first(it.kind)));
        jobs.chain(of_kind(&self.index.workloads, first("Workload"))).collect()
    }

    /// The jobs of the Apache operator, which waits for limited times.
    pub(crate) fn timed_jobs(&self) -> impl Iterator<Item = &Job> {
        self.index.timed_jobs.values()
    }

    /// A Workload that is finished neither holds quota nor waits for it.
    pub(crate) fn unfinished_workloads(&self) -> impl Iterator<Item = &Workload> {
        self.index.workloads.values()
    }

    /// The Workloads that hold quota and are evicted.
    pub(crate) fn evicted_holders(&self) -> impl Iterator<Item = &Workload> {
        self.index.evicted.values()
    }

    /// The Workloads that hold quota with pods that are not ready.
    pub(crate) fn unready_holders(&self) -> impl Iterator<Item = &Workload> {
        self.index.unready.values()
    }

    /// The Workloads that have taken over the quota of another slice.
    pub(crate) fn new_slices(&self) -> impl Iterator<Item = &Workload> {
        self.index.new_slices.values()
    }
}

/// The manager, and its clock.
impl Cluster {
    /// The pods of the managers that hold a live lease.
    pub(crate) fn leaders(&self, now_ms: u64) -> impl Iterator<Item = &Pod> {
        self.lease_holders.iter().filter(move |it| now_ms <= it.until_ms).map(|it| &it.pod)
    }

    /// The configuration of the manager that leads, or else of any manager.
    pub(crate) fn manager_config(&self, now_ms: u64) -> &Config {
        static NONE: LazyLock<Config> = LazyLock::new(|| Config::of(().into()).unwrap_or_default());
        let map = match self.lease_holders.iter().find(|it| now_ms <= it.until_ms) {
            Some(LeaseHolder { started_with: Some(map), .. }) => Some(map),
            Some(leader) => self.in_namespace("ConfigMap", leader.pod.namespace()).next(),
            None => self.all("ConfigMap").next(),
        };
        map.map_or(&NONE, ConfigMap::config)
    }

    pub(crate) fn config_at_start(&self, pod: &Pod) -> Option<&Config> {
        Some(self.history_of(pod)?.started_with.as_ref()?.config())
    }

    /// A time of the manager's by the recorder's clock, once a manager has renewed its lease.
    pub(crate) fn ms_at(&self, unix_ms: i64) -> Option<i64> {
        Some(unix_ms.saturating_sub(self.epoch_ms?))
    }

    /// A time of the manager's by the recorder's clock, or 0 if it is from before recording began.
    pub(crate) fn ms_from_start(&self, unix_ms: i64) -> Option<u64> {
        Some(self.ms_at(unix_ms)?.max(0).unsigned_abs())
    }

    pub(crate) fn backoff_is_over(&self, workload: &Workload, now_ms: u64) -> bool {
        workload
            .requeue_unix_ms()
            .and_then(|it| self.ms_from_start(it))
            .is_some_and(|it| it <= now_ms)
    }

    /// The manager's clock, in milliseconds since 1970.
    pub(crate) fn unix_ms(&self, now_ms: u64) -> Option<i64> {
        Some(self.epoch_ms?.saturating_add_unsigned(now_ms))
    }

    /// The unfinished Workloads whose backoff ends after a time of the manager's, each with that end
    /// by the recorder's clock. The earliest is first.
    pub(crate) fn backoffs_after(&self, unix_ms: Option<i64>) -> impl Iterator<Item = (&Id, u64)> {
        let first = unix_ms.map_or(i64::MIN, |it| it.saturating_add(1));
        let later = self.index.backoffs.range((first, ObjectId::new("", "", "").into())..);
        later.map_while(|(end, id)| Some((id, self.ms_from_start(*end)?)))
    }
}
