//! The table of the checks, each with its family and the causes of its findings. Run folders and users'
//! files hold these names, so a name and its fields are stable. A message may be reworded at will,
//! since no decision reads it.

mod details;
mod table;

pub use details::*;
use details::{optional, when};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use table::causes;
pub(crate) use table::print_as_serialized;

use crate::quantity::Quantity;

/// A group of checks that answers one question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Family {
    /// Are the queues and the running work kept?
    Preservation,
    /// Is the right work admitted?
    Admission,
    /// Is quota given back at the right time?
    Release,
}

const LIMIT_RANGE: &str =
    ", because Kueue charges a LimitRange's default request in place of a limit";

fn change(field: &str, before: &Value, after: &Value) -> String {
    let show = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
    format!("{field} was {} and is {}", show(before), show(after))
}

/// The first five of a list, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    first_of(5, names)
}

/// The first `most` of a list, and how many more there are.
pub fn first_of(most: usize, names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = names.into_iter();
    let mut shown = Vec::from_iter(names.by_ref().take(most).map(|it| it.to_string()));
    shown.extend(Some(names.count()).filter(|rest| *rest > 0).map(|rest| format!("{rest} more")));
    shown.join(", ")
}

fn threat(release: &str, timeout: &str) -> String {
    format!(
        "{release} began to wait for pods, and can evict a healthy job that was admitted over \
         {timeout} earlier. Before that manager starts, give each admitted Workload the condition \
         PodsReady=True. From 0.19, the feature gate DisableWaitForPodsReady prevents it too"
    )
}

causes! {
    Preservation: ObjectsKept {
        /// An object that was there is gone. If its CRD was deleted, `crd` says so.
        Gone { crd: Option<DeletedCrd> } => ("is gone{}", optional(", because ", crd));
        /// An object has been deleted, and only a finalizer still keeps it. The deletion cannot be
        /// undone, so save the object and make it again once it has gone.
        Terminating { crd: Option<DeletedCrd> }
            => ("is terminating, and goes with its finalizers{}", optional(", because ", crd));
        /// A Workload has a new UID, so it has lost its admission and its place in the queue.
        WorkloadReplaced => ("was replaced by another of the same name");
        /// A queue object was deleted and made again. This is a note.
        Recreated => ("was re-created, and has a new UID");
        /// A queue object is there that was not before. This is a note.
        Added => ("is new");
        /// The API server cannot list a kind, most often because a conversion webhook fails.
        Unreadable { error: String } => ("its objects cannot be read: {error}");
        /// One of Kueue's CRDs has been deleted, which deletes all its objects.
        CrdGone => ("is gone or terminating");
        /// etcd holds an object that the API server does not list.
        NotServed => ("is in etcd, and the API server does not return it");
        /// A CRD belongs to a Helm release. Give it the annotation `helm.sh/resource-policy: keep`.
        /// This is a note.
        CrdOwnedByRelease { helm_release: String }
            => ("belongs to Helm release {helm_release}, whose uninstall would delete all its objects");
        /// A PriorityClass is gone, so the API server refuses every pod that names it.
        PriorityClassGone => ("is gone, so no pod that names it can be made");
        /// A run of a job is gone, as runs do once they have ended. This is a note.
        RunRemoved { why: Removal } => ("is gone, {why}");
        /// A Workload has gone because its job has ended or gone. This is a note.
        GoneWithJob => ("has gone with its job");
        /// A Workload was preempted between two dumps. This is a note.
        Preempted => ("has been preempted");
    }
    Preservation: MeaningKept {
        /// A field has another value, and no conversion explains it. With an `excuse` it is a note.
        FieldChanged { field: String, before: Value, after: Value, excuse: Option<Excuse> }
            => ("{}{}", change(field, before, after), optional(", ", excuse));
        /// A field that the upgrade was to remove is still set.
        FieldNotDropped { field: String, value: Value } => ("{field} was to be dropped, and is {value}");
        /// v1beta2 has no place for a priority class name that has no source. This is a note.
        PriorityNameDiscarded => ("spec.priorityClassName with no source is discarded by the conversion");
        /// A flavor's `topologyName` did nothing before and now keeps ordinary jobs out of it. Make
        /// the flavor again without the field, or keep topology-aware scheduling off.
        TopologyTakesEffect { from: String, to: String }
            => ("spec.topologyName did nothing under {from}, and takes effect under {to}");
        /// A PriorityClass has another value. This is a note.
        PriorityValueChanged { before: Value, after: Value } => ("{}", change("value", before, after));
        /// A namespace's labels have changed, so that its ClusterQueue no longer takes its jobs.
        NamespaceDeselected { queue: String } => ("has lost the labels by which {queue} selects it");
        /// A change that `--expect` declares did not happen. Mark it `optional` if it need not.
        DeclaredChangeMissing { change: String } => ("{change} was declared, and did not happen");
    }
    Preservation: QueuesStayActive {
        /// A queue that was active is not, and admits nothing. `said` is Kueue's own reason.
        QueueInactive { said: String } => ("is no longer active: {said}");
        /// One of your ClusterQueues was not active when a rehearsal began. This is a note.
        QueueInactiveAtStart { said: String } => ("is not active from the start, so what it admits is not judged: {said}");
        /// A manager that had just started let a deleted flavor go while a ClusterQueue still used it.
        /// That queue admits nothing until the flavor is made again.
        FlavorReleasedInUse { queue: String } => ("was let go by a manager that had just started, though {queue} uses it");
    }
    Preservation: WorkUndisturbed {
        /// A Workload was deleted while its job still had work to do.
        WorkloadDeleted => ("was deleted before its work had ended");
        /// A Workload was marked as finished while its job went on, which then runs outside quota.
        FinishedEarly { state: Option<String>, finished: Condition }
            => ("was finished before its work had ended{}: {finished}", optional(", in state ", state));
        /// A Workload lost its quota, so its job has to start over.
        QuotaLost { evicted: Condition } => ("lost its quota before its work had ended: {evicted}");
        /// The later dump shows a Workload as evicted.
        Evicted { evicted: Condition } => ("was evicted: {evicted}");
        /// A Workload was evicted between two dumps, even if it has been admitted again.
        EvictedBetweenDumps { reasons: Vec<String> }
            => ("was evicted between the dumps: {}", reasons.join(", "));
        /// A Workload was evicted for pods that were not ready, and they all were.
        /// With `lately`, they had all been ready for less than the bound.
        EvictedThoughReady { lately: bool } => ("was evicted for PodsReadyTimeout, though all its pods were ready");
        /// A Workload still has its quota, and has lost its admission.
        NoLongerAdmitted => ("is no longer admitted");
        /// An admission check that was ready is pending again.
        AdmissionCheckReset { admission_check: String }
            => ("had passed admission check {admission_check}, and has to again");
        /// A running pod was stopped or restarted, or failed.
        PodDisrupted { how: Disruption } => ("{how}");
        /// Kueue began to queue a kind of job, and stopped one that was running without a Workload.
        /// Let such jobs end before the integration is turned on.
        PodTakenOver { how: Disruption, kind: &'static str }
            => ("{how}, because Kueue began to queue its kind; its application starts over");
        /// A Spark executor was stopped, and not because its driver had ended.
        ExecutorStopped => ("was stopped while it ran, and its driver goes on");
        /// A manager that waits for pods took over while an old Workload had no `PodsReady`
        /// condition. It counts the timeout from the admission, and may evict the job at once.
        OldWorkExposed { release: String, timeout: String }
            => ("was left exposed: {}", threat(release, timeout));
        /// The same in a rehearsal without `--to`, which assumes that your cluster has old jobs.
        OldWorkUnguarded { release: String, timeout: String } => (
            "leaves old work exposed: {}. With --to, a rehearsal has an old job for your script to mark",
            threat(release, timeout)
        );
        /// The dumps show that the Spark integration was turned on under a running application.
        ApplicationRestarted => ("ran when Kueue began to queue its kind, which starts it over");
        /// The new release charges a Spark application differently, and restarts it if it is running.
        ApplicationWillRestart => (
            "WILL RESTART from its beginning if it runs during the upgrade, as its charge changes. Let it end first"
        );
    }
    Preservation: StoredVersions {
        /// A CRD's storage version is not that of the release, so the CRD is another release's.
        WrongStorageVersion { version: String, release: String, wanted: String }
            => ("stores {version}, and {release} stores {wanted}");
        /// A CRD keeps an older chart's conversion webhook. Replace CRDs whole, and do not merge them.
        LeftoverWebhook { release: String }
            => ("has a leftover conversion webhook, and {release} has none for this kind");
        /// A CRD serves a version that the release's webhook does not know.
        ServedVersionUnknown { version: String, release: String }
            => ("serves {version}, which {release} cannot convert");
        /// A CRD says that objects may still be stored at a version that the release cannot read.
        StoredVersionUnknown { version: String, release: String }
            => ("status.storedVersions lists {version}, which {release} cannot read");
        /// etcd holds an object at a version that the release cannot read.
        StoredAtUnknownVersion { version: String, release: String }
            => ("etcd holds it as {version}, which {release} cannot read");
        /// A version was taken out of `status.storedVersions` while objects were still stored at it.
        PrunedBeforeRewrite { version: String } => (
            "etcd holds it as {version}, which was pruned from its CRD's status.storedVersions before the rewrite"
        );
    }
    Preservation: ManagedFields {
        /// A `managedFields` entry is at a version that the release cannot convert. The object looks
        /// fine, and Kueue can no longer write its status.
        StaleManagedFields { manager: String, version: String, release: String } => (
            "the managedFields entry of {manager:?} is at {version}, which {release} cannot convert, \
             so every server-side apply to it fails"
        );
        /// The same where the API server converts without a webhook. This is a note.
        HarmlessManagedFields { manager: String, version: String } => (
            "the managedFields entry of {manager:?} is at {version}, which is harmless while its CRD names it"
        );
    }
    Preservation: ManagerLeads {
        /// No manager holds the lease, so nothing is admitted.
        NoLeader { release: String } => ("no manager leads, where {release} should");
        /// Two installs of Kueue run at once, and each admits work.
        SeveralLeaders { count: usize } => ("is one of {count} managers that lead");
        /// The manager that leads is not of the release that should run by now.
        WrongLeader { release: String, wanted_image: String, image: String }
            => ("leads, and is not {release} ({wanted_image})");
        /// The manager that leads has been restarted three times or more.
        LeaderCrashes { restarts: u64 } => ("leads, and has crashed {restarts} times");
        /// The manager that leads fails its readiness probe, so its webhooks are not called.
        LeaderNotReady => ("holds the lease, and is not ready");
        /// The manager that leads has been restarted once or twice. This is a note.
        LeaderRestarted => ("leads, and has been restarted");
        /// A manager does not stay up, though an older one may still lead. `log` holds its last lines.
        ManagerCrashes { log: Vec<String> } => ("is a manager, and keeps crashing");
        /// A manager's container cannot be started, for the kubelet's `reason`.
        ManagerCannotStart { reason: String } => ("is a manager, and cannot start: {reason}");
        /// No pod of a manager is ready.
        ManagerGone => ("is gone: no manager of Kueue's is ready");
    }
    Preservation: WebhooksReachable {
        /// The API server cannot call Kueue's webhooks, and so refuses new jobs and queues.
        NoWebhookEndpoint { problem: String }
            => ("serves Kueue's webhooks, and has no ready endpoint: {problem}");
        /// Kueue's webhook configurations are gone, so nothing suspends a new job.
        NoAdmissionWebhook => ("no admission webhook leads to it, so new jobs start outside quota");
    }
    Preservation: SettingsKept {
        /// A setting of the manager has another value. With an `excuse` it is a note.
        SettingChanged { field: String, before: Value, after: Value, excuse: Option<Excuse> }
            => ("{}{}", change(field, before, after), optional(", ", excuse));
        /// A list in the manager's configuration has lost an item.
        SettingItemLost { field: String, item: Value } => ("{field} has lost {item}");
        /// The manager no longer queues these kinds of job, and none was seen in use. This is a note,
        /// unless it is batch Jobs.
        FrameworksDropped { frameworks: Vec<String> } => ("no longer queues {}", frameworks.join(", "));
        /// The manager no longer queues a kind of job that is in use. New ones run outside quota, and
        /// those that wait are never started. Put the framework back into `integrations.frameworks`.
        KindNoLongerQueued { framework: String, jobs: Vec<String> }
            => ("integrations.frameworks has lost {framework}, so Kueue no longer queues {}", some_of(jobs));
        /// A Helm release has been uninstalled.
        HelmReleaseGone => ("is gone");
        /// A Helm release went back to an older version.
        Downgraded { from: String, to: String } => ("was downgraded from {from} to {to}");
        /// A value that was given to a Helm release is gone or has changed.
        HelmValueChanged { field: String, before: Value, after: Value }
            => ("its own value {}", change(field, before, after));
        /// A list that was given to a Helm release has lost an item.
        HelmItemLost { field: String, item: Value } => ("its own value {field} has lost {item}");
    }
    Preservation: RunbookCompletes {
        /// A step of the upgrade, or your script, failed. With `refused`, the API server rejected an
        /// object that the step was to create.
        StepFailed { error: String, refused: bool } => ("the runbook failed: {error}");
    }
    Preservation: RefusalsHold {
        /// A step that must be refused went through.
        NotRefused { wanted: String } => ("must be refused with {wanted:?}, and went through");
        /// A step was refused, but for another reason than the scenario is about.
        RefusedOtherwise { wanted: String, said: String }
            => ("must be refused with {wanted:?}, and was refused with: {said}");
        /// A step was refused only after it had changed the cluster.
        RefusedTooLate { changes: usize, first: String }
            => ("was refused only after {changes} changes, the first to {first}");
        /// A step was refused as it should be. This is a note.
        Refused { said: String } => ("changed nothing, and said: {said}");
    }
    Admission: AdmittedBeforePods {
        /// A queued job made a pod without an admission, so the pod runs outside quota.
        PodBeforeAdmission { pod: String, circumstance: Option<Circumstance> }
            => ("has pod {pod} with no admitted Workload{}", optional(", ", circumstance));
    }
    Admission: ChecksBeforeAdmission {
        /// A Workload was admitted while an admission check of its queue was not ready.
        AdmittedBeforeCheck { admission_check: String }
            => ("was admitted before its admission check {admission_check} was ready");
    }
    Admission: WithinQuota {
        /// A Workload got more than its ClusterQueue and Cohorts allow. With `at_checkpoint`, it fits
        /// only because a limit has been lost since the last checkpoint.
        OverQuota { shortage: Shortage, at_checkpoint: bool } => (
            "got quota, though {}{shortage}",
            when(at_checkpoint, "with the queues of the last checkpoint ")
        );
    }
    Admission: RightQueue {
        /// A Workload got quota in a ClusterQueue, or on a flavor, that should not have taken it.
        WrongQueue { queue: String, why: Misplacement } => ("got quota in ClusterQueue/{queue}, though {why}");
        /// A Workload with `spec.active: false` got quota.
        DeactivatedGotQuota => ("got quota, though it is deactivated");
    }
    Admission: RightNodes {
        /// Pods lack a node selector that their job or their flavor has.
        SelectorMissing { role: Option<String>, label: String, source: Source }
            => ("its{} pods do not select {label}, which {source} demands", optional(" ", role));
        /// Pods select the nodes of a flavor in which they have no quota.
        ForeignSelector { role: Option<String>, label: String, source: Source }
            => ("its{} pods select {label} of {source}, which they were not given", optional(" ", role));
        /// Pods lack a toleration that their job or their flavor has.
        TolerationMissing { role: Option<String>, toleration: String, source: Source }
            => ("its{} pods do not tolerate {toleration}, which {source} demands", optional(" ", role));
        /// More is assigned to a topology domain than its nodes have.
        DomainOverfull { domain: String, resource: String, assigned: Quantity, capacity: Quantity } => (
            "was placed in domain {domain}, which then has {assigned} {resource} assigned, and {capacity} on its nodes"
        );
    }
    Admission: HeldBack {
        /// A job that cannot fit, and so must wait, got quota.
        NotHeldBack { queue: String } => ("must wait, and got quota in ClusterQueue/{queue}");
    }
    Admission: ChargeCoversPods {
        /// A job's running pods ask for more than its Workload is charged.
        PodsUndercharged { resource: String, charged: Quantity, asked: Quantity, by_limit_range: bool } => (
            "is charged {charged} {resource}, and its running pods ask for {asked}{}",
            when(by_limit_range, LIMIT_RANGE)
        );
        /// A pod set was admitted with less than its own template asks for.
        PodSetUndercharged { pod_set: String, resource: String, charged: Quantity, asked: Quantity, by_limit_range: bool } => (
            "is charged {charged} {resource} for pod set {pod_set}, which asks for {asked}{}",
            when(by_limit_range, LIMIT_RANGE)
        );
        /// A pod set is charged more than the manager's `resources.transformations` make of its requests.
        PodSetOvercharged { pod_set: String, resource: String, charged: Quantity, asked: Quantity }
            => ("is charged {charged} {resource} for pod set {pod_set}, whose transformed requests come to {asked}");
        /// A Spark application is charged too little, by just what this release leaves out.
        SparkUndercharged { resource: String, charged: Quantity, asked: Quantity, short: Quantity, omission: Omission } => (
            "is charged {charged} {resource}, and its pods ask for {asked}: {short} too little, because Kueue {omission}"
        );
    }
    Admission: AdmittedInTime {
        /// A Workload fits in its queue and gets no quota. `said` is Kueue's own reason.
        FitsAndWaits { queue: String, said: String } => ("fits in {queue} and is not admitted ({said})");
        /// Kueue has made no Workload for a job that it should queue.
        WorkloadMissing => ("has no Workload");
        /// A Workload holds quota, has nothing left to wait for, and is not admitted.
        ReservedNotAdmitted => ("has quota and no admission check to wait for, and is not admitted");
    }
    Admission: StartedInTime {
        /// Kueue has admitted a job and has not resumed it.
        StillSuspended => ("is admitted, and still suspended");
        /// Kueue has admitted a job and has not taken its scheduling gate off a pod. With
        /// `selects_other_domain`, the pod's own selector rules out a domain above the level of hosts in
        /// which it was placed.
        PodStillGated { pod: String, selects_other_domain: bool }
            => ("is admitted, and its pod {pod} is still gated");
        /// The webhook suspended a job in a namespace that the manager ignores, so nothing resumes it.
        SuspendedOutsideScope => ("is suspended and has a queue label, in a namespace that Kueue leaves alone");
        /// A job that the scenario says must start did not.
        NotStarted { progress: Progress } => ("must be admitted and start, and {progress}");
        /// An admitted job has made no pod yet, which is not up to Kueue. This is a note.
        NoPodYet => ("is admitted and has made no pod, which is for its own controller to do");
    }
    Admission: StatusIsTrue {
        /// The manager has written no status for a ClusterQueue.
        StatusMissing => ("has no status");
        /// A count in a queue's status disagrees with its Workloads.
        WrongCount { counter: String, claimed: u64, actual: u64, counts_deactivated: bool } => (
            "{counter} says {claimed}, and there are {actual}{}",
            when(counts_deactivated, ", and more that are deactivated")
        );
        /// A ClusterQueue's reserved total disagrees with what its Workloads hold.
        WrongReservation { flavor: String, resource: String, claimed: Quantity, actual: Quantity }
            => ("status says {claimed} {resource} of flavor {flavor} is reserved, and Workloads hold {actual}");
        /// A queue that has been stopped says that it is active.
        ActiveThoughStopped => ("status says that it is active, and it is stopped");
        /// A queue that is being deleted says that it is active.
        ActiveThoughDeleted => ("status says that it is active, and it is being deleted");
    }
    Admission: SparkArithmetic {
        /// A Spark pod asks for other amounts than its job's settings come to.
        WrongPodSize { asks: String, wanted: String }
            => ("asks for {asks}, and by its job's settings Spark asks for {wanted}");
        /// A Spark job's Workload has no pod set for one of its roles.
        PodSetMissing { pod_set: String } => ("its pod set {pod_set} is missing");
        /// A pod set has another count or size than the release's arithmetic gives.
        WrongPodSet { pod_set: String, count: i64, each: String, wanted_count: i64, wanted: String }
            => ("its pod set {pod_set} has {count} pods of {each}, and must have {wanted_count} of {wanted}");
        /// A pod set is charged another amount than its pods come to.
        WrongPodSetCharge { pod_set: String, resource: String, charged: Quantity, wanted: Quantity }
            => ("its pod set {pod_set} is charged {charged} {resource}, and comes to {wanted}");
        /// The harness cannot work out what a Spark job should be charged. This is a note.
        ChargeUnknown => ("has a charge that cannot be worked out, from its job's sizes or its release's row");
    }
    Admission: AdmissionRules {
        /// Something came true that the rule forbids.
        ForbiddenState { state: String } => ("{state}, which must never be so");
        /// Two things happened in the wrong order.
        OutOfOrder { early: String, awaited: String } => ("{early} before {awaited}");
        /// Something that the rule demands did not happen.
        NeverCameTrue { state: String } => ("it has not come true that {state}");
        /// A known deviation no longer shows, so the release table is out of date.
        DeviationMissing { deviation: String }
            => ("the known deviation {deviation} did not show; if it is mended, take it off the release table");
        /// The API server refused a request that the rule allows.
        RequestRefused { request: String, said: String } => ("{request} must be accepted, and was refused: {said}");
        /// The API server accepted a request that the rule forbids.
        RequestAccepted { request: String, wanted: String }
            => ("{request} must be refused with {wanted:?}, and was accepted");
        /// The API server refused a request for another reason than the rule's.
        RequestRefusedOtherwise { request: String, wanted: String, said: String }
            => ("{request} must be refused with {wanted:?}, and was refused with: {said}");
    }
    Admission: BehaviourKept {
        /// A ClusterQueue admits more or less than before the upgrade, or after other checks.
        QueueAdmitsOtherwise { before: String, after: String, because: Option<String> }
            => ("admitted {before} before and {after} now{}", optional(", because ", because));
        /// An edit takes some of a ClusterQueue's own quota, though it may still borrow as much.
        QueueLosesOwnQuota { resource: String, before: String, after: String }
            => ("had {before} {resource} of its own before and has {after} now, so it must borrow the rest");
        /// A ClusterQueue admitted no probe even before the upgrade. This is a note.
        QueueAdmittedNothing { resource: String, because: String }
            => ("admitted no {resource} even at the start, because {because}");
        /// A job preempts that did not, or the reverse, or the priority classes rank in another order.
        RankedOtherwise { what: String, before: String, after: String }
            => ("{what}: before the change \"{before}\", and now \"{after}\"");
        /// A generated history in your queues ends differently on the new release. This is a note unless that
        /// release stops, evicts or refuses work which goes on today.
        BehavesOtherwise { steps: String, before: String, after: String }
            => ("will behave differently after these steps: {steps}. Today {before}. After the upgrade {after}");
        /// A Spark application that started before the upgrade does not now.
        ApplicationBroken { before: String, after: String } => ("before the change it {before}, and now it {after}");
        /// A Spark application starts neither before the upgrade nor after it. This is a note.
        ApplicationNeverStarted { after: String } => ("did not start before the change either, and now it {after}");
        /// A Spark application that is not running is charged differently. This is a note.
        ApplicationRecharged
            => ("WILL RESTART from its beginning if it runs during the upgrade, as its charge changes");
        /// A job of your own that started before the upgrade does not now.
        JobBroken { before: String, after: String } => ("before the change it {before}, and now it {after}");
        /// A job of your own that Kueue queued before the upgrade now starts with no Workload.
        JobLeavesQuota { before: String } => ("before the change it {before}, and now it starts outside quota");
        /// A job of your own starts neither before the upgrade nor after it. This is a note.
        JobNeverStarted { after: String } => ("did not start before the change either, and now it {after}");
        /// A job of your own gets another Workload than before, so Kueue restarts it if it is running.
        /// This is a note if the input shows it as ended or suspended.
        JobRecharged { before: String, after: String } => (
            "WILL RESTART from its beginning if it runs during the upgrade: before it {before}, and now it {after}"
        );
        /// A Workload that runs or waits in your cluster was evicted, finished or deleted.
        BacklogEvicted { because: String } => ("would be evicted: {because}");
        /// A Workload of your cluster fitted its empty queue before, and does not now.
        BacklogNoLongerFits { because: String } => ("would no longer fit its queue, even alone: {because}");
        /// A Workload of your cluster gets another amount or flavor the next time that it is admitted.
        /// After an edit of the queues this is a note.
        BacklogRecharged { before: String, after: String } => ("would be charged {after}, and not {before}");
        /// A Workload that waits in your cluster has another place in its line. This is a note.
        BacklogReordered { before: usize, after: usize }
            => ("would be admitted in another order: it goes from place {before} in its line to place {after}");
    }
    Admission: NewJobRuns {
        /// A new job that nothing should hold back got stuck. `failure` says where.
        NewJobStuck { failure: String } => ("is a new job in a queue of its own, and {failure}");
    }
    Admission: AdmittedInOrder {
        /// A Workload got quota ahead of one that its queue puts first. That one would have fitted, or
        /// with `strict` the queue is StrictFIFO and must wait for it.
        AdmittedOutOfTurn { queue: String, passed: String, strict: bool } => (
            "got quota in {queue} ahead of {passed}, which comes first {}",
            if *strict { "under StrictFIFO" } else { "and would have fitted" }
        );
        /// Quota was freed in a Cohort tree, and went to a Workload that the scheduler puts after the
        /// first one of another ClusterQueue. That one would have fitted.
        AdmittedAheadInCohort { queue: String, passed: String, why: Precedence }
            => ("got quota in {queue} ahead of {passed} of another queue, which {why} and would have fitted");
    }
    Admission: PreemptionIsJust {
        /// A Workload was preempted for one that did not exist, or was not waiting for quota.
        NoPreemptor { uid: String } => ("was preempted for the Workload with UID {uid}, which was not waiting");
        /// A Workload was preempted with a message that names no preemptor, and no Workload that waited may preempt it.
        PreemptedByNobody => ("was preempted, though Kueue names no preemptor and no waiting Workload may preempt it");
        /// The policies of the preemptor's ClusterQueue do not let it take this Workload's quota.
        PreemptionForbidden { preemptor: String, why: Injustice } => ("was preempted for {preemptor}, though {why}");
        /// The preemptor would have fitted without this Workload's quota.
        PreemptionNeedless { preemptor: String } => ("was preempted for {preemptor}, which did not need its quota");
    }
    Admission: PreemptsInTime {
        /// A Workload would fit if it preempted what its policies let it, and it waits.
        PreemptionOwed { queue: String, right: Entitlement, said: String }
            => ("waits in {queue}, though it may {right} and would then fit ({said})");
    }
    Admission: MakesProgress {
        /// A Workload is preempted for the same other one again and again, while no work comes or goes.
        PreemptionLoop { preemptor: String }
            => ("is preempted for {preemptor} again and again, while the demand stays the same");
        /// A job starts over again and again, though nothing about it or its queue changes.
        RestartLoop { how: Restart } => ("{how} again and again, while the demand stays the same");
        /// A preempted Workload got its quota back, and the one for which it was preempted still waits.
        PreemptorPassedOver { preemptor: String } => ("got back the quota that was freed for {preemptor}, which still waits");
    }
    Admission: RightFlavor {
        /// A pod set got another flavor than the order and `flavorFungibility` call for.
        WrongFlavor { pod_set: String, flavor: String, wanted: String, why: Preference }
            => ("got flavor {flavor} for pod set {pod_set}, though {wanted} {why}");
        /// A partly admitted pod set got fewer pods than its minimum, or than there was room for.
        TooFewPods { pod_set: String, count: i64, wanted: i64 }
            => ("was admitted with {count} pods of pod set {pod_set}, where at least {wanted} were due");
    }
    Admission: TopologyHolds {
        /// A pod set was placed in a domain in which no node suits it. With `above_hosts`, the lowest
        /// level of its Topology is not `kubernetes.io/hostname`.
        UnsuitableDomain { pod_set: String, domain: String, why: Mismatch, above_hosts: bool }
            => ("has pod set {pod_set} placed in {domain}, where {why}");
        /// A pod set that must be within one domain of a level was spread over several.
        LevelIgnored { pod_set: String, level: String, domains: usize }
            => ("has pod set {pod_set} spread over {domains} domains of {level}, and it requires one");
        /// A topology assignment has places for more or fewer pods than were admitted.
        WrongPlaceCount { pod_set: String, placed: i64, admitted: i64 }
            => ("has {placed} pods of pod set {pod_set} placed, and {admitted} admitted");
        /// A Workload has room in its quota and on the nodes of its topology, and waits.
        FitsOnNodesAndWaits { queue: String, flavor: String, said: String }
            => ("fits in {queue} and on the nodes of flavor {flavor}, and is not admitted ({said})");
        /// Kueue has tied a pod to nodes on which it cannot run. It holds its quota meanwhile.
        PodPinnedInVain { pod: String, why: Mismatch, above_hosts: bool }
            => ("has pod {pod} unschedulable where Kueue put it: {why}");
    }
    Admission: ChecksTakeEffect {
        /// An admission check asks for a retry, and the Workload keeps its quota.
        RetryIgnored { admission_check: String } => ("is not evicted, though admission check {admission_check} says Retry");
        /// An admission check has rejected a Workload, and it is not deactivated.
        RejectionIgnored { admission_check: String }
            => ("is not deactivated, though admission check {admission_check} says Rejected");
        /// A Workload that has given its quota back still has a check at `Retry`, which keeps it out of
        /// its queue for good. Set the check to `Pending`.
        CheckNotReset { admission_check: String }
            => ("has no quota, and stays out of its queue as admission check {admission_check} is never reset from Retry");
        /// A Workload got quota again with the approval that a check gave to its earlier attempt.
        CheckCarriedOver { admission_check: String }
            => ("got quota again, with admission check {admission_check} still Ready from before its eviction");
    }
    Admission: TimersFire {
        /// A timer is up, and the Workload is neither evicted nor deactivated.
        TimerOverdue { timer: Timer } => ("goes on, though {timer} is up");
        /// A timer took effect before it was up.
        TimerEarly { timer: Timer, early_seconds: i64 } => ("had {timer} end {early_seconds} s too soon");
        /// A backoff is not `backoffBaseSeconds`, doubled for each earlier one, up to `backoffMaxSeconds`.
        WrongBackoff { count: i64, seconds: i64, wanted_seconds: i64 }
            => ("got {seconds} s for backoff {count}, and must get {wanted_seconds} s");
        /// A Workload was requeued more often than `backoffLimitCount`, or deactivated sooner.
        WrongRequeueCount { count: i64, limit: i64, deactivated: bool } => (
            "was {} after {count} requeues, and the limit is {limit}",
            if *deactivated { "deactivated" } else { "requeued" }
        );
        /// The time for which a Workload was admitted was not added to its execution time.
        ExecutionTimeMiscounted { seconds: i64, wanted_seconds: i64 }
            => ("has {seconds} s of execution time on record, and has used {wanted_seconds} s");
        /// The condition `PodsReady` disagrees with the pods. One that has succeeded counts as ready.
        PodsReadyWrong { says: bool, ready: i64, wanted: i64, kind: &'static str, some_succeeded: bool }
            => ("says that its pods are {}ready, and {ready} of {wanted} are", when(&!says, "not "));
        /// A Workload got quota while `blockAdmission` should have held it back.
        AdmittedWhileBlocked { unready: String } => ("got quota, though the pods of {unready} are not ready and block admission");
    }
    Admission: DeactivationHolds {
        /// A deactivated job got quota, under a new Workload or one that Kueue has written anew.
        DeactivationLost { job: String } => ("got quota for {job}, which was deactivated");
        /// Kueue has marked a Workload for deactivation, and has not deactivated it.
        DeactivationPending { reason: String } => ("is still active, though it is to be deactivated for {reason}");
    }
    Admission: FollowsJob {
        /// A job has work to do and all its Workloads are finished, so Kueue neither starts it nor charges it.
        JobStranded { finished: Condition } => ("has work to do, and its Workload is finished: {finished}");
        /// A job has work to do, and its Workload was taken out of its queue for a `reason` that no longer
        /// holds. The scheduler never looks at it again.
        NotRequeued { reason: String } => ("stays out of its queue, which it left for {reason}, though nothing keeps it out any more");
        /// A job's label names another LocalQueue than its Workload does. With `evicted`, that Workload
        /// has been evicted and has had no quota since.
        QueueNotFollowed { queue: String, wanted: String, evicted: bool }
            => ("names LocalQueue {wanted}, and its {}Workload is in {queue}", when(evicted, "evicted "));
        /// A job's label names another priority class than its Workload has.
        PriorityNotFollowed { class: Option<String>, wanted: String, evicted: bool } => (
            "names priority class {wanted}, and its {}Workload has {}",
            when(evicted, "evicted "),
            class.as_deref().unwrap_or("none")
        );
        /// A Workload got another priority than its priority class has.
        WrongPriority { priority: i64, class: String, wanted: i64 } => ("got priority {priority}, and {class} has {wanted}");
        /// No Workload of a Job asks for as many pods as the Job runs at once.
        SizeNotFollowed { pods: i64, wanted: i64 } => ("runs {wanted} pods at once, and its Workload asks for {pods}");
    }
    Admission: RestartChangesNothing {
        /// The cluster was at rest, and a new manager of the same release then decided something.
        ChangedByRestart { decision: Decision } => ("{decision} once the manager had restarted, though nothing else had changed");
    }
    Admission: ManagerNotStuck {
        /// A controller has failed on this object again and again, for longer than the bound. If another
        /// check has found the same work overdue, this explains that finding and is a note.
        KeepsFailing { controller: String, error: String } => ("makes the manager fail again and again, in {controller}: {error}");
        /// The status of a queue or a Workload is written many times a second, while nothing else happens.
        KeepsWriting => ("is written again and again without a pause, though nothing has changed");
        /// By the manager's metrics, a controller has been at work on one object for longer than the bound.
        ControllerHangs { controller: String } => ("hangs: {controller} has been at work on one object for longer than the bound");
    }
    Admission: GaugesAreTrue {
        /// A gauge of the leader, or its visibility API, has disagreed with a queue at rest for longer than the bound.
        /// With `since_start`, the queue is older than the leader, whose gauges of it have never been seen to be right.
        WrongGauge { metric: String, series: String, claimed: String, actual: String, since_start: bool } => ("has {claimed} by {series}, and {actual} in truth");
        /// A queue had a gauge that was not zero, and has none after an upgrade, though it is as it was.
        SeriesGone { metric: String, series: String } => ("had the series {series} before the upgrade, and has it no more");
    }
    Admission: ProvisioningHolds {
        /// A Workload has quota and waits for a provisioning check, and Kueue makes no request for it.
        RequestMissing { admission_check: String, after_failure: bool, said: String } => (
            "waits for admission check {admission_check}, and gets no {}ProvisioningRequest ({said})",
            when(after_failure, "new ")
        );
        /// A Workload has several requests for one check, so the autoscaler may get its nodes several times.
        SeveralRequests { admission_check: String, count: usize }
            => ("has {count} ProvisioningRequests for admission check {admission_check} at once");
        /// A request is for more or fewer pods than its Workload has quota for.
        WrongRequestSize { request: String, pods: i64, admitted: i64 } => ("has quota for {admitted} pods, and {request} asks for {pods}");
        /// The autoscaler has answered a request, and the admission check does not show that.
        AnswerIgnored { request: String, says: &'static str } => ("goes on as it was, though its request {request} says {says}");
        /// A Workload was admitted, and nothing was provisioned since it got its quota. `earlier` is the
        /// request that was provisioned for an earlier attempt, whose nodes may be gone.
        AdmittedUnprovisioned { admission_check: String, earlier: Option<String> } => (
            "passed admission check {admission_check} with nothing provisioned since it got quota{}",
            optional(", by the old answer to ", earlier)
        );
        /// The request after a failed one does not have the next number, by which Kueue counts the attempts.
        WrongAttempt { attempt: i64, failed: i64 } => ("makes attempt {attempt} after attempt {failed} has failed");
        /// A failed request was retried before its backoff was over.
        RetriedTooSoon { attempt: i64, seconds: u64, wanted_seconds: i64 }
            => ("makes attempt {attempt} after {seconds} s, and its backoff is {wanted_seconds} s");
        /// A request was retried more often than `backoffLimitCount`, or rejected sooner.
        WrongRetryCount { failures: i64, limit: i64, rejected: bool } => (
            "was {} after {failures} failed requests, and the limit of retries is {limit}",
            if *rejected { "rejected" } else { "retried" }
        );
        /// A pod does not name the request that was provisioned for it, so it may not get those nodes.
        PodNamesOtherRequest { named: Option<String>, request: String }
            => ("names {} as its ProvisioningRequest, and {request} was provisioned", named.as_deref().unwrap_or("none"));
        /// A request stays after its Workload has lost its quota, so the autoscaler may keep its nodes.
        /// With `is_over`, that Workload has finished or gone.
        RequestLeft { is_over: bool } => ("is still there, though its Workload {}", if *is_over { "is over" } else { "has no quota" });
        /// A PodTemplate that Kueue has made stays, and no request names it.
        TemplateLeft => ("is still there, and no ProvisioningRequest names it");
    }
    Admission: JobsDispatched {
        /// The manager can reach a worker, and does not use it. `said` is Kueue's own reason.
        WorkerUnusable { said: String } => ("can be reached, and is not active: {said}");
        /// A job has quota on the manager, and no worker gets a copy of its Workload.
        NotDispatched { said: String } => ("has quota on the manager, and is offered to no worker ({said})");
        /// A worker has admitted a job's Workload, and does not get the job. With `name_is_taken`, it has
        /// somebody else's job of that name.
        JobNotCopied { worker: String, name_is_taken: bool }
            => ("is admitted on {worker}, and is not copied there{}", when(name_is_taken, ", where another job has its name"));
        /// MultiKueue's admission check has rejected a job, which deactivates its Workload.
        DispatchRefused { said: String } => ("is rejected by MultiKueue: {said}");
        /// A job runs on a worker while another of its admission checks on the manager is not ready.
        RanBeforeCheck { worker: String, admission_check: String }
            => ("runs on {worker}, though admission check {admission_check} is not ready");
    }
    Admission: RunsOnce {
        /// A job has pods on several workers at once, and the manager can reach them all.
        RunsOnTwoWorkers { workers: Vec<String> } => ("runs on {} at once", workers.join(" and "));
        /// A job that is meant for the workers has a pod on one of the manager's nodes.
        RunsOnManager { pod: String } => ("has pod {pod} running on the manager");
        /// A job's running copy was deleted on its worker, and the manager has not evicted the job.
        RunStopped { worker: String } => ("was taken off {worker} as it ran, and has kept its quota on the manager");
        /// A job has succeeded on a worker, and has started again.
        RanAgain { worker: String, succeeded_on: String } => ("has succeeded on {succeeded_on}, and runs again on {worker}");
    }
    Admission: SidesAgree {
        /// A job has several Workloads on its worker, and needs quota for each.
        ChargedTwice { worker: String, workloads: Vec<String> } => ("has Workloads {} on {worker}", workloads.join(" and "));
        /// A job has ended on its worker and not on the manager. With `is_finished`, its Workload there is
        /// finished, and only the job's own status is missing.
        EndNotReported { worker: String, is_finished: bool } => (
            "has ended on {worker}, and not on the manager{}",
            when(is_finished, ", though its Workload is finished there")
        );
        /// A job's Workload is finished on the manager, and the job has not ended on any worker.
        JobLost { finished: Condition } => ("has ended on no worker, and its Workload is finished: {finished}");
        /// A Workload's `status.clusterName` is not the worker that has its job.
        WrongWorker { named: String, worker: String } => ("is on {worker}, and the manager says {named}");
    }
    Admission: LostWorkerRetried {
        /// The manager has given up a job that is well on its worker, before `workerLostTimeout` was over.
        /// With `by_check` it has set its admission check to `Retry`. Otherwise it has copied the job to another worker.
        RetriedEarly { worker: String, lost_seconds: u64, timeout_seconds: u64, by_check: bool }
            => ("was retried after {worker} had been out of reach for {lost_seconds} s, and the timeout is {timeout_seconds} s");
        /// A worker has been out of reach for `workerLostTimeout`, and its job is not retried.
        RetryOverdue { worker: String, timeout_seconds: u64 }
            => ("is not retried, though {worker} has been out of reach for the timeout of {timeout_seconds} s");
    }
    Release: WorkersLeftClean {
        /// A worker still has a Workload, a job or a pod for a job that is not to run there.
        LeftOnWorker { worker: String, kind: String, name: String } => ("is not to run on {worker}, which still has its {kind} {name}");
        /// A job on a worker that the manager had not made is gone, and no step deleted it.
        ForeignJobDeleted { worker: String } => ("was somebody else's job on {worker}, and was deleted");
    }
    Release: QuotaReturned {
        /// A Workload holds quota that its job cannot use.
        QuotaHeld { queue: String, kind: &'static str, job: String, state: Holder, pods: HolderPods, amount: String, obstacle: Option<Obstacle> } => (
            "holds quota in ClusterQueue/{queue}, though {kind} {job} {state} and {pods} ({amount}){}",
            optional("; ", obstacle)
        );
        /// A Job is still charged for pods that have finished and will not be replaced. With
        /// `partly_admitted`, it got fewer pods than it asked for.
        QuotaHeldForEndedPods { charged: i64, job: String, needed: i64, partly_admitted: bool }
            => ("holds quota for {charged} pods, and Job {job} has only {needed} left to run");
    }
    Release: ReleasedAfterPods {
        /// Quota was freed while its pods were still there, so the next job may not find room on the
        /// nodes. With `just_started`, their Job did not count them yet when it was suspended, or those of a
        /// group were all still pending at the eviction. With an `exemption` it is a note.
        EarlyRelease { pods: PodsLeft, kind: &'static str, job: Stage, freed_by: FreedBy, on_takeover: bool, on_resize: bool, just_started: bool, exemption: Option<Exemption>, overlap: Option<Overlap> } => (
            "freed its quota while pods were {pods} ({kind} {job}; {freed_by}{}{}){}{}",
            when(on_takeover, ", as soon as a new manager led"),
            when(on_resize, ", as it was resized"),
            optional(", as it may: ", exemption),
            optional(": ", overlap)
        );
        /// Quota was freed, and nothing stops the pods that it was for.
        PodsNotStopped { pod: String, kind: &'static str, job: Stage } => ("has freed its quota, and pod {pod} has not been told to stop");
        /// Pods were deleted with no grace period, so when they really ended is unknown. This is a note.
        PodsForceDeleted { pods: Vec<String> } => (
            "freed its quota after {} was deleted by force, whose containers may have run on",
            pods.join(", ")
        );
    }
    // It has the causes of `AdmissionRules`.
    Release: ReleaseRules {}
}

impl Cause {
    /// The field that differs, with what it held and what it holds, if that is the cause.
    pub fn difference(&self) -> Option<(&str, &Value, &Value)> {
        match self {
            Self::FieldChanged { field, before, after, .. }
            | Self::SettingChanged { field, before, after, .. } => Some((field, before, after)),
            _ => None,
        }
    }
}

print_as_serialized!(CauseCode, Check, Family);
serde_plain::derive_fromstr_from_deserialize!(Family);
