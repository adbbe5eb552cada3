# How format 1 worded each violation, by its cause. Its patterns were written against these words, so
# this file never changes.
#
# {a} is a field, {a:json} the same as JSON or "unset", {a:words} the entry of its code, and {a:b} the
# entry b. A part in [brackets] is left out if the first field in it is null or false.
gone: "is gone[{crd:crd}]"
terminating: "is terminating, and goes with its finalizers[{crd:crd}]"
crd: ", because its CRD[, which Helm release {helm_release} owned,] was deleted"
workload-replaced: was replaced by another of the same name
unreadable: "its objects cannot be read: {error}"
crd-gone: is gone or terminating
not-served: is in etcd, and the API server does not return it
priority-class-gone: is gone, so no pod that names it can be made
field-changed: "{field} was {before:json} and is {after:json}"
field-not-dropped: "{field} was to be dropped, and is {value:json}"
topology-takes-effect: spec.topologyName did nothing under {from}, and takes effect under {to}
namespace-deselected: has lost the labels by which {queue} selects it
declared-change-missing: "{change} was declared, and did not happen"
queue-inactive: "is no longer active: {said}"
workload-deleted: was deleted before its work had ended
finished-early: "was finished before its work had ended[, in state {state}]: {finished:words}"
quota-lost: "lost its quota before its work had ended: {evicted:words}"
evicted-though-ready: was evicted for PodsReadyTimeout, though all its pods were ready
admission-check-reset: had passed admission check {admission_check}, and has to again
pod-disrupted: "{how:words}"
pod-taken-over: "{how:words}, because Kueue began to queue its kind; its application starts over"
executor-stopped: was stopped while it ran, and its driver goes on
old-work-exposed: "was left exposed: {release} began to wait for pods"
wrong-storage-version: stores {version}, and {release} stores {wanted}
leftover-webhook: has a leftover conversion webhook, and {release} has none for this kind
served-version-unknown: serves {version}, which {release} cannot convert
stored-version-unknown: status.storedVersions lists {version}, which {release} cannot read
stored-at-unknown-version: etcd holds it as {version}, which {release} cannot read
pruned-before-rewrite: etcd holds it as {version}, which was pruned from its CRD's status.storedVersions before the rewrite
stale-managed-fields: the managedFields entry of {manager:json} is at {version}, which {release} cannot convert, so every server-side apply to it fails
no-leader: no manager leads, where {release} should
several-leaders: is one of {count} managers that lead
wrong-leader: leads, and is not {release} ({wanted_image})
leader-crashes: leads, and has crashed {restarts} times
leader-not-ready: holds the lease, and is not ready
setting-changed: "{field} was {before:json} and is {after:json}"
setting-item-lost: "{field} has lost {item:json}"
helm-release-gone: is gone
downgraded: was downgraded from {from} to {to}
helm-value-changed: its own value {field} was {before:json} and is {after:json}
helm-item-lost: its own value {field} has lost {item:json}
step-failed: "the runbook failed: {error}"
not-refused: must be refused with {wanted:json}, and went through
refused-otherwise: "must be refused with {wanted:json}, and was refused with: {said}"
refused-too-late: was refused only after {changes} changes, the first to {first}
pod-before-admission: has pod {pod} with no admitted Workload[, {circumstance:words}]
admitted-before-check: was admitted before its admission check {admission_check} was ready
over-quota: got quota, though [{at_checkpoint}with the queues of the last checkpoint ]{shortage:words}
wrong-queue: got quota in ClusterQueue/{queue}, though {why:words}
deactivated-got-quota: got quota, though it is deactivated
selector-missing: its[ {role}] pods do not select {label}, which {source:words} demands
foreign-selector: its[ {role}] pods select {label} of {source:words}, which they were not given
toleration-missing: its[ {role}] pods do not tolerate {toleration}, which {source:words} demands
domain-overfull: was placed in domain {domain}, which then has {assigned} {resource} assigned, and {capacity} on its nodes
not-held-back: must wait, and got quota in ClusterQueue/{queue}
pods-undercharged: is charged {charged} {resource}, and its running pods ask for {asked}[{by_limit_range:limit-range}]
pod-set-undercharged: is charged {charged} {resource} for pod set {pod_set}, which asks for {asked}[{by_limit_range:limit-range}]
limit-range: ", because Kueue charges a LimitRange's default request in place of a limit"
spark-undercharged: "is charged {charged} {resource}, and its pods ask for {asked}: {short} too little, because Kueue {omission:words}"
fits-and-waits: fits in {queue} and is not admitted ({said})
workload-missing: has no Workload
reserved-not-admitted: has quota and no admission check to wait for, and is not admitted
still-suspended: is admitted, and still suspended
pod-still-gated: is admitted, and its pod {pod} is still gated
suspended-outside-scope: is suspended and has a queue label, in a namespace that Kueue leaves alone
not-started: must be admitted and start, and {progress:words}
status-missing: has no status
wrong-count: "{counter} says {claimed}, and there are {actual}[{counts_deactivated}, and more that are deactivated]"
wrong-reservation: status says {claimed} {resource} of flavor {flavor} is reserved, and Workloads hold {actual}
active-though-stopped: status says that it is active, and it is stopped
active-though-deleted: status says that it is active, and it is being deleted
wrong-pod-size: asks for {asks}, and by its job's settings Spark asks for {wanted}
pod-set-missing: its pod set {pod_set} is missing
wrong-pod-set: its pod set {pod_set} has {count} pods of {each}, and must have {wanted_count} of {wanted}
wrong-pod-set-charge: its pod set {pod_set} is charged {charged} {resource}, and comes to {wanted}
forbidden-state: "{state}, which must never be so"
out-of-order: "{early} before {awaited}"
never-came-true: it has not come true that {state}
deviation-missing: the known deviation {deviation} did not show; if it is mended, take it off the release table
request-refused: "{request} must be accepted, and was refused: {said}"
request-accepted: "{request} must be refused with {wanted:json}, and was accepted"
request-refused-otherwise: "{request} must be refused with {wanted:json}, and was refused with: {said}"
queue-admits-otherwise: admitted {before} before and {after} now[, because {because}]
application-broken: before the upgrade it {before}, and now it {after}
quota-held: holds quota in ClusterQueue/{queue}, though {kind} {job} {state:words} and {pods:words} ({amount})[; {obstacle:words}]
quota-held-for-ended-pods: holds quota for {charged} pods, and Job {job} has only {needed} left to run
early-release: freed its quota while pods were {pods} ({kind} {job:words}; {freed_by:words}[{on_takeover}, as soon as a new manager led])
pods-not-stopped: has freed its quota, and pod {pod} has not been told to stop

# The fields that have a code of their own, as field.code.
finished.stated: &stated "{reason}, {message}"
evicted.stated: *stated
finished.unstated: &unstated no condition says why
evicted.unstated: *unstated
how.stopped: was stopped while it ran
how.failed: failed while it ran
how.restarted: was restarted
circumstance.no-leader: while no manager led
circumstance.failed-submission: after a failed submission had finished the one that it had
shortage.no-quota: "{queue} has no quota of {resource} in flavor {flavor}"
shortage.cohort-cycle: the Cohorts above {queue} form a cycle
shortage.over-limit: "{node} would use {used} {resource} of flavor {flavor}, and may use {limit}"
why.no-local-queue: its LocalQueue does not exist
why.no-cluster-queue: that does not exist
why.leads-elsewhere: "{local_queue} leads to {to}"
why.queue-stopped: "{queue} is stopped"
why.namespace-not-selected: that does not select its namespace
why.flavor-unfit: flavor {flavor} is missing, or its taints or labels rule out pod set {pod_set}
source.job: the job as it was written
source.flavor: flavor {name}
omission.executors: counts only the executors in spec.executor.instances
omission.cores-and-overhead: leaves out Spark's cores and memory overhead
progress.no-job: the job does not exist
progress.no-workload: it has no Workload
progress.not-admitted: its Workload is not admitted ({said})
progress.no-running-pod: no pod of it runs
state.admitted: is admitted
state.evicted: is evicted
state.stopping: is stopping
state.ended: has ended
state.being-deleted: is being deleted
state.gone: is gone
pods.none-started: has started no pod
pods.none-running: no pod of it runs
pods.not-stopped: its pods have not been told to stop
pods.overdue: the time to wait for its pods is up
obstacle.label-removed: it has lost its queue label
obstacle.spark-version: its sparkVersion has more than three parts
obstacle.instances-unset: its spec.executor.instances is unset
job.active: is active
job.suspended: is suspended
job.stopping: is stopping
job.ended: has ended
job.being-deleted: is being deleted
job.gone: is gone
freed_by.finish: "finished: {reason}"
freed_by.deactivation: deactivated
freed_by.deletion: deleted
freed_by.eviction: "evicted: {reason}"
freed_by.unstated: *unstated
