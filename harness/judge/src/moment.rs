//! What a check sees: the cluster at one point of the history.

use std::{collections::VecDeque, sync::Arc};

use queueproof_model::{
    config::{TOPOLOGY_GATE, queues_jobs},
    jobs::{self, Hold, JOB_FRAMEWORK, JobKind, JobRef, SPARK_FRAMEWORK, Stage, pods, state},
    manifest::Manifest,
    object::{Object, ObjectId, QUEUE_LABEL},
    queues::selects,
    release::{Origin, Subject, Trait},
    work,
};
use serde_json::Value;

use crate::{
    cluster::Cluster, intents::Intents, ledger::Ledger, recent_use::RecentUse, subjects::Subjects,
};

#[derive(Clone, Copy)]
pub(crate) struct Moment<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) recent: &'a RecentChanges,
    pub(crate) intents: &'a Intents,
    pub(crate) subjects: &'a Subjects,
    pub(crate) manifest: &'a Manifest,
    pub(crate) ms: u64,
    /// Whether a controller may be acting on what was true before recording began.
    pub(crate) is_early: bool,
}

/// One write. The cluster of its moment already holds `new`.
#[derive(Clone, Copy)]
pub(crate) struct Write<'a> {
    pub(crate) id: &'a ObjectId,
    pub(crate) old: Option<&'a Value>,
    pub(crate) new: Option<&'a Value>,
    /// `new`, if it is a Workload that holds quota.
    pub(crate) holder: Option<&'a Value>,
    /// `old`, if it was one.
    pub(crate) former_holder: Option<&'a Value>,
}

impl<'a> Write<'a> {
    pub(crate) fn new(id: &'a ObjectId, old: Option<&'a Value>, new: Option<&'a Value>) -> Self {
        let holds = |it: &&Value| id.kind == "Workload" && work::holds_quota(it);
        Self { id, old, new, holder: new.filter(holds), former_holder: old.filter(holds) }
    }

    pub(crate) fn is_to(&self, kind: &str) -> bool {
        self.id.kind == kind
    }

    /// `new`, if this write has made something true of it.
    pub(crate) fn became(&self, holds: impl Fn(&Value) -> bool) -> Option<&'a Value> {
        self.new.filter(|it| holds(it) && !self.old.is_some_and(&holds))
    }

    /// The Workload as it was, if it held quota in the same ClusterQueue already.
    pub(crate) fn held_before(&self) -> Option<&'a Value> {
        let queue = work::cluster_queue(self.holder?);
        self.former_holder.filter(|it| work::cluster_queue(it) == queue)
    }

    /// The Workload, if this write gives it quota.
    pub(crate) fn reserves(&self) -> Option<&'a Value> {
        self.holder.filter(|_| self.held_before().is_none() && !self.only_reactivates())
    }

    /// In the middle of its eviction, a Workload still has the admission that it is about to lose.
    fn only_reactivates(&self) -> bool {
        self.old.zip(self.new).is_some_and(|(old, new)| {
            !work::is_active(old) && old.is("Evicted") && old["status"] == new["status"]
        })
    }

    /// The Workload, if this write admits it.
    pub(crate) fn admits(&self) -> Option<&'a Value> {
        let is_admitted = |it: &&Value| it.is("Admitted");
        let is_new = self.former_holder.filter(is_admitted).is_none() && !self.only_reactivates();
        self.holder.filter(|it| is_new && is_admitted(it))
    }
}

impl<'a> Moment<'a> {
    pub(crate) fn config(self) -> &'a Value {
        self.cluster.manager_config(self.ms)
    }

    pub(crate) fn leader(self) -> Option<&'a Value> {
        self.cluster.leaders(self.ms).next()
    }

    /// Whether a controller may not yet have seen what happened at `ms`.
    pub(crate) fn is_recent(self, ms: u64) -> bool {
        self.ms.saturating_sub(ms) <= self.manifest.bounds.stale_ms
    }

    /// A feature gate of the manager that leads, if its flags or its configuration set it.
    pub(crate) fn gate(self, name: &str) -> Option<bool> {
        let by_flag = self.leader().and_then(|pod| pod["featureGates"][name].as_bool());
        by_flag.or(self.config()["featureGates"][name].as_bool())
    }

    pub(crate) fn is_topology_aware(self, subject: &Subject) -> bool {
        self.gate(TOPOLOGY_GATE).unwrap_or(subject.release.has(Trait::TopologyAware))
    }

    /// Whether the manager that last led is Kueue itself. A stand-in neither orders, preempts nor
    /// times its work as Kueue does, so that is not judged.
    pub(crate) fn has_real_scheduler(self) -> bool {
        self.subjects.leader().is_some_and(|it| it.origin != Origin::StandIn)
    }

    /// Whether it has also had the time to read the whole cluster, which it does in any order.
    pub(crate) fn has_informed_scheduler(self) -> bool {
        let is_new =
            self.recent.restart_ms.is_some_and(|ms| self.ms <= ms + self.manifest.bounds.act_ms);
        self.has_real_scheduler() && !is_new && !self.is_early
    }

    /// Whether a Workload has been as it is, as to its place in a queue, for longer than a view lasts.
    pub(crate) fn has_stood(self, workload: &Value) -> bool {
        self.cluster.history_of(workload).is_some_and(|it| !self.is_recent(it.standing_ms))
    }

    /// Whether a controller may not have seen the last change to an object's spec.
    pub(crate) fn is_just_edited(self, object: &Value) -> bool {
        self.cluster
            .history_of(object)
            .and_then(|it| it.edited_ms)
            .is_some_and(|ms| self.is_recent(ms))
    }

    /// Whether the manager had seen one Workload as it is before it saw another at all. It is told of
    /// them in order.
    pub(crate) fn stood_before(self, workload: &Value, later: &Value) -> bool {
        let histories = self.cluster.history_of(workload).zip(self.cluster.history_of(later));
        self.has_stood(workload)
            || histories.is_some_and(|(own, later)| own.standing_ms < later.first_ms)
    }

    /// At most what was in use while the scheduler decided on a Workload. It knows of the reservations
    /// that it had written when that one came.
    pub(crate) fn least_for(self, workload: &Value, ledger: Ledger) -> Ledger {
        self.recent
            .usage
            .least(ledger, self.cluster.history_of(workload).map_or(0, |it| it.first_ms))
    }

    /// Whether MultiKueue runs a Workload's pods in another cluster.
    pub(crate) fn runs_elsewhere(self, workload: &Value) -> bool {
        let checks = workload.list("status.admissionChecks").iter();
        let mut checks =
            checks.filter_map(|it| self.cluster.find("AdmissionCheck", "", it.text("name")));
        checks.any(|it| it.text("spec.controllerName") == "kueue.x-k8s.io/multikueue")
    }

    /// Whether this is a job that must go through Kueue, with a Workload of its own.
    pub(crate) fn is_queued(self, job: &Value) -> bool {
        let own =
            self.cluster.job_ref(job).filter(|it| it.uid == job.uid() && it.kind.has_workload());
        let Some(JobRef { kind, .. }) = own else { return false };
        if kind.makes_own_workloads() {
            return job.label(QUEUE_LABEL).is_some() && !self.intents.bypassing.contains(&job.id());
        }
        let is_integrated = match jobs::framework_of(job) {
            Some(JOB_FRAMEWORK) => queues_jobs(self.config()),
            framework => framework.is_some_and(|it| self.subjects.queues(it)),
        };
        is_integrated && self.is_meant_for_kueue(job)
    }

    /// Whether a manager that has a job's framework takes that job.
    pub(crate) fn is_meant_for_kueue(self, job: &Value) -> bool {
        let Some(kind) = JobKind::of(job) else { return false };
        // An owner that is not recorded may be queued in its place.
        let is_on_top = job.controller().is_none() || self.cluster.parent_ref(job).is_some();
        let is_taken = if kind.hold == Hold::Gate {
            pods::is_managed(job) || is_on_top && !self.config().has("integrations.podOptions")
        } else if jobs::is_handed_to_kueue(job) {
            is_on_top || kind.is_spark || job.controller().is_some_and(|it| it.kind() == "CronJob")
        } else {
            self.config()["manageJobsWithoutQueueName"] == true && job.controller().is_none()
        };
        // Such a RayJob runs in a cluster that is there already.
        is_taken && job.entries("spec.clusterSelector").next().is_none() && self.is_in_scope(job)
    }

    /// Whether the Deployment or the like that made an object's job is going, or is being changed.
    pub(crate) fn parent_moves(self, object: &Value) -> bool {
        self.cluster.parent_ref(object).filter(|it| !it.kind.has_workload()).is_some_and(|parent| {
            self.cluster.job(parent).is_none_or(|it| {
                let edited_ms = self.cluster.history_of(it).and_then(|it| it.resized_ms);
                it.is_terminating()
                    || edited_ms.is_some_and(|ms| self.ms <= ms + self.manifest.bounds.act_ms)
            })
        })
    }

    pub(crate) fn queues_spark(self) -> bool {
        self.subjects.queues(SPARK_FRAMEWORK)
    }

    /// Whether Kueue manages the jobs of this one's namespace.
    pub(crate) fn is_in_scope(self, job: &Value) -> bool {
        let selector = self.config().at("managedJobsNamespaceSelector");
        if selector.is_null() {
            // By default, Kueue leaves out this namespace and its own.
            let mut own = self.cluster.all("ConfigMap").map(Object::namespace);
            return job.namespace() != "kube-system" && !own.any(|it| it == job.namespace());
        }
        let namespace = self.cluster.find("Namespace", "", job.namespace());
        namespace.is_none_or(|it| selects(selector, it.at("metadata.labels")))
    }

    /// What looks wrong in a decision for a ClusterQueue, unless the queues as they recently were
    /// explain it. A view from before that queue could admit anything explains nothing.
    pub(crate) fn suspect<T>(
        self,
        queue: &str,
        wrong: impl Fn(Moment, &Value) -> Option<T>,
    ) -> Option<T> {
        self.in_every_view(|cluster| {
            let has_flavors = |queue: &&Value| {
                let mut named =
                    queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors"));
                named.all(|it| cluster.find("ResourceFlavor", "", it.text("name")).is_some())
            };
            match cluster.find("ClusterQueue", "", queue).filter(has_flavors) {
                Some(queue) => wrong(Moment { cluster, ..self }, queue).map(Some),
                None => Some(None),
            }
        })?
    }

    /// The problem with the queues as they are, unless they had none at some recent moment.
    pub(crate) fn in_every_view<T>(self, problem: impl Fn(&Cluster) -> Option<T>) -> Option<T> {
        let current = problem(self.cluster).filter(|_| !self.is_early)?;
        let mut view = None;
        for (ms, id, old) in self.recent.rules.iter().rev() {
            let view = view.get_or_insert_with(|| self.cluster.clone());
            view.set(id, old.clone(), *ms);
            problem(view)?;
        }
        Some(current)
    }
}

/// Kueue suspends the jobs that it holds back. The Apache operator's are suspended to stay out of
/// the queue, and stay out of it while they wait to restart.
pub(crate) fn wants_to_run(job: &Value) -> bool {
    match Stage::of(Some(job)) {
        Stage::Active => state(job) != "ScheduledToRestart",
        Stage::Suspended | Stage::Stopping => {
            !JobKind::of(job).is_some_and(JobKind::makes_own_workloads)
        }
        Stage::Ended | Stage::BeingDeleted | Stage::Gone => false,
    }
}

/// The changes to the queues that a controller may not have seen yet, each with what it replaced.
#[derive(Default)]
pub(crate) struct RecentChanges {
    rules: VecDeque<(u64, ObjectId, Option<Arc<Value>>)>,
    pub(crate) usage: RecentUse,
    /// Who last held the lease. A manager whose container restarts holds it under a new name.
    holder: String,
    /// When a manager last took over from another.
    pub(crate) restart_ms: Option<u64>,
}

impl RecentChanges {
    const KINDS: [&str; 8] = [
        "Topology",
        "LimitRange",
        "ClusterQueue",
        "Cohort",
        "LocalQueue",
        "ResourceFlavor",
        "Namespace",
        "Node",
    ];

    /// Forgets those from before `since_ms`.
    pub(crate) fn follow(&mut self, write: Write, ms: u64, since_ms: u64) {
        fn rules(object: &Value) -> [&Value; 2] {
            [&object["spec"], object.at("metadata.labels")]
        }
        while self.rules.pop_front_if(|it| it.0 < since_ms).is_some() {}
        self.usage.forget_before(since_ms);
        if write.is_to("Workload") {
            self.usage.follow(write.old, write.new, ms);
        }
        let holder = write
            .new
            .filter(|_| write.is_to("Lease"))
            .map_or("", |it| it.text("spec.holderIdentity"));
        if !holder.is_empty() && holder != self.holder {
            self.restart_ms = Some(ms).filter(|_| !self.holder.is_empty());
            self.holder = holder.into();
        }
        if Self::KINDS.contains(&&*write.id.kind) && write.old.map(rules) != write.new.map(rules) {
            self.rules.push_back((ms, write.id.clone(), write.old.cloned().map(Arc::new)));
        }
    }

    pub(crate) fn last_ms(&self) -> Option<u64> {
        self.rules.back().map(|it| it.0)
    }
}
