//! The fields of causes that are more than a name or a number.

use std::fmt;

use serde::Serialize;

use super::table::details;
use crate::{
    quantity::Quantity,
    work::{Requests, in_words},
};

/// `text` if it is so, and else nothing.
pub(super) fn when(is_so: &bool, text: &'static str) -> &'static str {
    if *is_so { text } else { "" }
}

pub(super) fn optional(before: &str, part: &Option<impl fmt::Display>) -> String {
    part.as_ref().map(|it| format!("{before}{it}")).unwrap_or_default()
}

/// The CRD with which an object was deleted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct DeletedCrd {
    pub helm_release: Option<String>,
}

impl fmt::Display for DeletedCrd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner =
            self.helm_release.as_ref().map(|it| format!(", which Helm release {it} owned,"));
        write!(f, "its CRD{} was deleted", owner.unwrap_or_default())
    }
}

/// What pods took after their quota was freed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Overlap {
    pub queue: String,
    pub uncharged: Requests,
    pub uncharged_ms: u64,
    /// The most by which the queue ran over its quota.
    pub excess: Requests,
    pub excess_ms: u64,
    /// Whether the history ended first.
    pub goes_on: bool,
}

impl fmt::Display for Overlap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at_least = when(&self.goes_on, "at least ");
        let seconds = |ms: u64| format!("{at_least}{:.1} s", ms as f64 / 1000.0);
        let (amount, time) = (in_words(&self.uncharged), seconds(self.uncharged_ms));
        write!(f, "up to {amount} ran with no quota for {time}, and ClusterQueue/{} ", self.queue)?;
        if self.excess.is_empty() {
            return f.write_str("stayed within its quota");
        }
        let (amount, time) = (in_words(&self.excess), seconds(self.excess_ms));
        write!(f, "ran up to {amount} over its quota for {time}")
    }
}

details! {
    /// What a manager has done to a Workload.
    #[serde(tag = "code")]
    Decision {
        Made => ("was made");
        Reserved { queue: String } => ("got quota in ClusterQueue/{queue}");
        Admitted => ("was admitted");
        Evicted { reason: String } => ("was evicted as {reason}");
        Released => ("lost its quota");
        Finished { reason: String } => ("was finished as {reason}");
        Rewritten { field: String, before: String, after: String } => ("had {field} rewritten from {before} to {after}");
        Deleted => ("was deleted, and its job stopped,");
    }

    /// What a condition of a Workload says.
    #[serde(tag = "code")]
    Condition {
        Stated { reason: String, message: String } => ("{reason}, {message}");
        Unstated => ("no condition says why");
    }

    /// Why a difference is only a note.
    Excuse {
        MaskedApart => ("and these were masked apart, so they cannot be compared");
        DeploymentTool => ("which is a deployment tool's own");
        MayBeMeant => ("which may be meant");
    }

    /// Why a run of a job may be gone.
    Removal {
        HadEnded => ("and had ended");
        Expires => ("as it would be once it had ended");
        GeneratedName => ("or runs under a generated name");
    }

    /// What happened to a running pod.
    Disruption {
        Stopped => ("was stopped while it ran");
        Failed => ("failed while it ran");
        Restarted => ("was restarted");
    }

    /// How a pod came to be made with no admission.
    Circumstance {
        NoLeader => ("while no manager led");
        FailedSubmission => ("after a failed submission had finished the one that it had");
    }

    /// Why a ClusterQueue has no room.
    #[serde(tag = "code")]
    Shortage {
        NoQuota { queue: String, flavor: String, resource: String }
            => ("{queue} has no quota of {resource} in flavor {flavor}");
        CohortCycle { queue: String } => ("the Cohorts above {queue} form a cycle");
        OverLimit { node: String, flavor: String, resource: String, used: Quantity, limit: Quantity }
            => ("{node} would use {used} {resource} of flavor {flavor}, and may use {limit}");
    }

    /// Why a Workload does not belong where it got quota.
    #[serde(tag = "code")]
    Misplacement {
        NoLocalQueue => ("its LocalQueue does not exist");
        NoClusterQueue => ("that does not exist");
        LeadsElsewhere { local_queue: String, to: String } => ("{local_queue} leads to {to}");
        QueueStopped { queue: String } => ("{queue} is stopped");
        NamespaceNotSelected => ("that does not select its namespace");
        FlavorUnfit { flavor: String, pod_set: String }
            => ("flavor {flavor} is missing, or its taints or labels rule out pod set {pod_set}");
    }

    /// Who wants a selector or a toleration on a pod.
    #[serde(tag = "code")]
    Source {
        Job => ("the job as it was written");
        Flavor { name: String } => ("flavor {name}");
    }

    /// What Kueue leaves out when it charges a Spark application.
    Omission {
        Executors => ("counts only the executors in spec.executor.instances");
        CoresAndOverhead => ("leaves out Spark's cores and memory overhead");
    }

    /// How far a job that must start has come.
    #[serde(tag = "code")]
    Progress {
        NoJob => ("the job does not exist");
        NoWorkload => ("it has no Workload");
        NotAdmitted { said: String } => ("its Workload is not admitted ({said})");
        NoRunningPod => ("no pod of it runs");
    }

    /// The state of a job that holds quota in vain.
    Holder {
        Admitted => ("is admitted");
        Evicted => ("is evicted");
        Stopping => ("is stopping");
        Ended => ("has ended");
        BeingDeleted => ("is being deleted");
        Gone => ("is gone");
    }

    /// The state of its pods.
    HolderPods {
        NoneStarted => ("has started no pod");
        NoneRunning => ("no pod of it runs");
        NotStopped => ("its pods have not been told to stop");
        Overdue => ("the time to wait for its pods is up");
    }

    /// What is known to make Kueue lose its hold on a job.
    Obstacle {
        LabelRemoved => ("it has lost its queue label");
        SparkVersion => ("its sparkVersion has more than three parts");
        InstancesUnset => ("its spec.executor.instances is unset");
        PodFinalizer => ("its deleted pods still have Kueue's finalizer");
    }

    /// The state of the pods that outlive their quota.
    PodsLeft {
        Running => ("running");
        Terminating => ("terminating");
    }

    /// How far a job has come.
    #[derive(Copy)]
    Stage {
        Active => ("is active");
        /// Suspended, though its own status still says that it runs.
        Suspended => ("is suspended");
        /// Suspended, and its own status agrees.
        Stopping => ("is stopping");
        Ended => ("has ended");
        BeingDeleted => ("is being deleted");
        Gone => ("is gone");
    }

    /// What freed a Workload's quota.
    #[serde(tag = "code")]
    FreedBy {
        Finish { reason: String } => ("finished: {reason}");
        Deactivation => ("deactivated");
        Deletion => ("deleted");
        Eviction { reason: String } => ("evicted: {reason}");
        Hold => ("put on hold");
        Unstated => ("no condition says why");
    }

    /// Why an operator may free quota under pods.
    Exemption {
        Retained => ("its resources are retained on purpose");
        GracePeriodOver => ("the time to wait for them is up");
    }

    /// Why a preemption was not allowed.
    #[serde(tag = "code")]
    Injustice {
        OtherCohort => ("their queues share no Cohort");
        Policy { field: &'static str, policy: String } => ("{field} is {policy}, which spares it");
        WithinNominal => ("its own queue was not borrowing what was taken");
        WhileBorrowing => ("that one has to borrow, and borrowWithinCohort spares it");
        FairShare => ("that one's queue would then have the larger share");
    }

    /// By which policy a Workload may preempt.
    Entitlement {
        WithinQueue => ("preempt within its queue");
        Reclaim => ("reclaim its nominal quota");
        ReclaimForCohort => ("reclaim its Cohort's own quota");
        WhileBorrowing => ("preempt in its Cohort while it borrows");
        FairShare => ("preempt for its fair share");
    }

    /// Why one queue's Workload comes before another's in a Cohort tree.
    Precedence {
        BorrowsLess => ("has quota of its own or nearer to it");
        SmallerShare => ("would have the smaller share");
        PriorityOrAge => ("comes first by priority or age");
    }

    /// How a job starts over.
    Restart {
        WorkloadRemade => ("gets a new Workload");
        Suspended => ("is suspended and resumed");
        PodsRemade => ("has its pods stopped and made anew");
    }

    /// Why a flavor should have been chosen.
    Preference {
        ComesFirst => ("comes first and had room");
        NeedsNoBorrowing => ("had room without borrowing, and whenCanBorrow says to look for that");
        ByPreemption => ("comes first, and whenCanPreempt says to preempt in it");
    }

    /// Why a pod cannot run on a node.
    Mismatch {
        Selector => ("no node has the labels that it selects");
        Affinity => ("no node meets its required affinity");
        Taint => ("it does not tolerate the nodes' taints");
        Cordon => ("the nodes are cordoned");
        Room => ("no node has room for it");
    }

    /// A limit on time.
    Timer {
        PodsReady => ("the timeout of waitForPodsReady");
        Recovery => ("the recovery timeout of waitForPodsReady");
        Backoff => ("its backoff");
        ExecutionTime => ("its maximum execution time");
    }
}
