//! What a check sees: the cluster at one point of the history.

use queueproof_model::{
    config::TOPOLOGY_GATE,
    jobs::{Hold, JOB_FRAMEWORK},
    manifest::Manifest,
    object::{MULTIKUEUE_CONTROLLER, Object, QUEUE_LABEL},
    queues::selects,
    release::{Origin, Subject, Trait},
};
use serde_json::Value;

use super::{
    cluster::Cluster, intents::Intents, quota::Ledger, recent::RecentChanges, rest::Rest,
    subjects::Subjects,
};
use crate::view::{CheckState, Config, ConfigMap, Job, Meta, Pod, Queue, Workload};

/// What is being judged, which decides what counts as a fault.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    /// A scenario, which declares all that it does on purpose.
    #[default]
    Scenario,
    /// A generated history. It goes on after its last checkpoint.
    Exploration,
    Rehearsal,
    Watch,
    /// Two dumps, with no history.
    Diff,
}

impl Mode {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        match manifest {
            Manifest { generated: true, .. } => Self::Exploration,
            _ if manifest.is_watched() => Self::Watch,
            Manifest { unscripted: true, .. } => Self::Rehearsal,
            _ => Self::Scenario,
        }
    }

    /// In the other modes jobs fail, are deleted and are preempted, and that alone is no fault.
    pub(crate) fn is_scripted(self) -> bool {
        self == Self::Scenario
    }

    /// Whether the question is what an upgrade does to a user's cluster, and not whether Kueue
    /// behaves as known.
    pub(crate) fn judges_upgrade(self) -> bool {
        matches!(self, Self::Rehearsal | Self::Watch | Self::Diff)
    }

    /// In a user's cluster a job's Workload comes, changes and goes, and each write to it is judged.
    pub(crate) fn lets_job_decide(self, object: &Value) -> bool {
        !matches!(self, Self::Scenario | Self::Diff)
            && object.kind() == "Workload"
            && object.has("metadata.ownerReferences")
    }
}

/// The cluster and the facts about the run that a check may read.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) manifest: Manifest,
    pub(crate) mode: Mode,
    pub(crate) cluster: Cluster,
    pub(crate) recent: RecentChanges,
    pub(crate) rest: Rest,
    pub(crate) intents: Intents,
    pub(crate) subjects: Subjects,
    pub(crate) ms: u64,
    /// When the objects that were there already were listed.
    pub(crate) found_ms: Option<u64>,
}

impl State {
    pub(crate) fn now(&self) -> Context<'_> {
        Context { state: self, cluster: &self.cluster }
    }
}

/// The state, with the cluster as it is or as a controller may still see it.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) state: &'a State,
    pub(crate) cluster: &'a Cluster,
}

impl<'a> std::ops::Deref for Context<'a> {
    type Target = &'a State;

    fn deref(&self) -> &&'a State {
        &self.state
    }
}

impl<'a> Context<'a> {
    pub(crate) fn config(self) -> &'a Config {
        self.cluster.manager_config(self.ms)
    }

    pub(crate) fn leader(self) -> Option<&'a Pod> {
        self.cluster.leaders(self.ms).next()
    }

    /// Whether a controller may be acting on what was true before recording began.
    pub(crate) fn is_early(self) -> bool {
        self.manifest.through_api
            && !self.mode.is_scripted()
            && self.found_ms.is_some_and(|ms| self.is_recent(ms))
    }

    /// Whether a controller may not yet have seen what happened at `ms`.
    pub(crate) fn is_recent(self, ms: u64) -> bool {
        self.ms.saturating_sub(ms) <= self.manifest.bounds.stale_ms
    }

    /// Whether a controller still has time to act on what happened at `ms`.
    pub(crate) fn is_within_bound(self, ms: u64) -> bool {
        self.ms.saturating_sub(ms) <= self.manifest.bounds.act_ms
    }

    /// A feature gate of the manager that leads, if its flags or its configuration set it.
    pub(crate) fn gate(self, name: &str) -> Option<bool> {
        let by_flag = self.leader().and_then(|pod| pod.feature_gates().get(name));
        by_flag.or_else(|| self.config().feature_gates.get(name)).copied()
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
        let is_new = self.recent.restart_ms.is_some_and(|ms| self.is_within_bound(ms));
        self.has_real_scheduler() && !is_new && !self.is_early()
    }

    /// Whether the scheduler may have chosen a Workload long ago, and waited for other pods since.
    pub(crate) fn was_blocked(self) -> bool {
        self.config().blocks_admission
            && self.recent.unblocked_ms.is_some_and(|ms| self.is_recent(ms))
    }

    /// Whether a Workload has kept its place in a queue for longer than a view can be stale.
    pub(crate) fn has_stood(self, workload: &Workload) -> bool {
        self.cluster.history_of(workload).is_some_and(|it| !self.is_recent(it.standing_ms))
    }

    /// Whether it had done so before its last write.
    pub(crate) fn had_stood(self, workload: &Workload) -> bool {
        self.cluster.history_of(workload).is_some_and(|it| !self.is_recent(it.earlier_standing_ms))
    }

    /// Whether a controller may not have seen the last change to a Workload's spec.
    pub(crate) fn is_just_edited(self, workload: &Workload) -> bool {
        let edited_ms = self.cluster.history_of(workload).and_then(|it| it.edited_ms);
        edited_ms.is_some_and(|ms| self.is_recent(ms))
    }

    /// Whether the manager had seen one Workload as it is before it saw another at all. It is told of
    /// them in order.
    pub(crate) fn stood_before(self, workload: &Workload, later: &Workload) -> bool {
        let histories = self.cluster.history_of(workload).zip(self.cluster.history_of(later));
        self.has_stood(workload)
            || histories.is_some_and(|(own, later)| own.standing_ms < later.first_ms)
    }

    /// At most what was in use while the scheduler decided on a Workload. It knows of the reservations
    /// that it had written when that one came.
    pub(crate) fn least_for(self, workload: &Workload, ledger: Ledger) -> Ledger {
        self.recent.least(ledger, self.cluster.history_of(workload).map_or(0, |it| it.first_ms))
    }

    /// Whether MultiKueue runs a Workload's pods in another cluster.
    pub(crate) fn runs_elsewhere(self, workload: &Workload) -> bool {
        self.multikueue_check(workload).is_some()
    }

    pub(crate) fn multikueue_check(self, workload: &Workload) -> Option<&CheckState> {
        self.checks_of(workload, MULTIKUEUE_CONTROLLER).next()
    }

    /// The states of those admission checks of a Workload that one controller answers.
    pub(crate) fn checks_of<'b>(
        self,
        workload: &'b Workload,
        controller: &'static str,
    ) -> impl Iterator<Item = &'b CheckState> + use<'a, 'b> {
        workload.status.admission_checks.iter().map(|it| &**it).filter(move |state| {
            let check = self.cluster.admission_check(&state.name);
            check.is_some_and(|it| it.spec.controller_name == controller)
        })
    }

    /// Whether this is a job that must go through Kueue, with a Workload of its own.
    pub(crate) fn is_queued(self, job: &Job) -> bool {
        if !job.row().has_workload() || self.cluster.job_ref(job).is_none_or(|it| it.uid != job.uid)
        {
            return false;
        }
        if job.row().makes_own_workloads() {
            return job.label(QUEUE_LABEL).is_some() && !self.intents.bypassing.contains(&job.id);
        }
        let is_integrated = match job.status.framework.as_deref() {
            Some(JOB_FRAMEWORK) => self.config().queues(JOB_FRAMEWORK),
            framework => framework.is_some_and(|it| self.subjects.queues(it)),
        };
        is_integrated && self.is_meant_for_kueue(job)
    }

    /// Whether a manager that has a job's framework takes that job.
    pub(crate) fn is_meant_for_kueue(self, job: &Job) -> bool {
        // An owner that is not recorded may be queued in its place.
        let is_on_top = job.controller().is_none() || self.cluster.parent_ref(job).is_some();
        let is_taken = if job.row().hold == Hold::Gate {
            let has_options = self.config().integrations.pod_options.is_some();
            job.status.is_managed_pod || is_on_top && !has_options
        } else if job.status.is_handed_to_kueue {
            is_on_top
                || job.row().is_spark
                || job.controller().is_some_and(|it| it.kind == "CronJob")
        } else {
            self.config().manage_jobs_without_queue_name && job.controller().is_none()
        };
        is_taken && !job.status.selects_cluster && self.is_in_scope(job)
    }

    /// Whether the Deployment or the like that made an object's job is going, or is being changed.
    pub(crate) fn parent_moves(self, object: &Meta) -> bool {
        self.cluster.parent_ref(object).filter(|it| !it.kind.has_workload()).is_some_and(|parent| {
            self.cluster.job(parent).is_none_or(|it| {
                it.is_terminating()
                    || self.cluster.resized_ms(it).is_some_and(|ms| self.is_within_bound(ms))
            })
        })
    }

    /// Whether Kueue manages the jobs of this one's namespace.
    pub(crate) fn is_in_scope(self, job: &Job) -> bool {
        let Some(selector) = &self.config().managed_jobs_namespace_selector else {
            // By default, Kueue leaves out this namespace and its own.
            let mut own = self.cluster.in_namespace::<ConfigMap>("ConfigMap", job.namespace());
            return job.namespace() != "kube-system" && own.next().is_none();
        };
        self.cluster.namespace(job.namespace()).is_none_or(|it| selects(selector, &it.labels().0))
    }

    /// What looks wrong in a decision for a ClusterQueue, unless the queues as they recently were
    /// explain it. A view from before that queue could admit anything explains nothing.
    pub(crate) fn suspect<T>(
        self,
        queue: &str,
        wrong: impl Fn(Context, &Queue) -> Option<T>,
    ) -> Option<T> {
        self.in_every_view(|cluster| {
            let has_flavors =
                |queue: &&Queue| queue.flavors().all(|it| cluster.flavor(&it.name).is_some());
            match cluster.cluster_queue(queue).filter(has_flavors) {
                Some(queue) => wrong(Context { cluster, ..self }, queue).map(Some),
                None => Some(None),
            }
        })?
    }

    /// The problem with the queues as they are, unless they had none at some recent moment.
    pub(crate) fn in_every_view<T>(self, problem: impl Fn(&Cluster) -> Option<T>) -> Option<T> {
        let current = problem(self.cluster).filter(|_| !self.is_early())?;
        let mut view = None;
        for edit in self.recent.edits.iter().rev() {
            let view = view.get_or_insert_with(|| self.cluster.clone());
            view.set(&edit.id, edit.replaced.clone(), edit.ms);
            problem(view)?;
        }
        Some(current)
    }
}
