# The findings that `queueproof explore` counts, and does not report. Its manual describes the fields.
format: 1
known:
  - name: cohort-cycle
    shows: hang
    needs: [cohort-cycle]
  - name: count-after-local-queue
    shows: {cause: {code: wrong-count, counter: status.pendingWorkloads}}
    needs: [step.stop-localqueue|step.delete-localqueue]
  - name: count-after-local-queue
    shows: {cause: {code: wrong-gauge, metric: kueue_pending_workloads}}
    needs: [step.stop-localqueue|step.delete-localqueue]
  - name: deleted-cluster-queue
    shows: {cause: {code: [active-though-deleted, wrong-count]}}
    needs: [subject.step.delete-clusterqueue]
    releases: [..0.18.5, 0.19.0..0.19.1]
  - name: drained-local-queue
    shows: {cause: {code: [fits-and-waits, preemption-owed], said: "*insufficient unused quota*"}}
    needs: [step.stop-localqueue|step.delete-localqueue, queue.cohort, several.jobs]
  - name: edited-deleted-flavor
    shows: {cause: {code: wrong-queue, why.code: flavor-unfit}}
    needs: [step.delete-resourceflavor, step.edit-resourceflavor]
  - name: edited-flavor
    shows: {cause: {code: fits-and-waits}}
    needs: [last.edit-resourceflavor]
    releases: [..0.18.5, 0.19.0..0.19.1]
  - name: elastic-job-ends-growing
    shows: {cause: {code: quota-held, kind: Job, state: ended}}
    needs: [subject.job.elastic, subject.step.resize]
  - name: elastic-job-regrows
    shows: {cause: {code: pods-undercharged}}
    needs: [subject.job.elastic, subject.step.resize]
    releases: [..0.18.3]
  - name: empty-stateful-set-admitted
    shows: {cause: {code: quota-held, kind: PodGroup, state: gone}}
    needs: [subject.job.StatefulSet, subject.step.resize]
  - name: failed-index
    shows: {cause: {code: quota-held-for-ended-pods, partly_admitted: false}}
    needs: [subject.job.backoffLimitPerIndex, subject.step.fail|subject.step.delete-pod]
    releases: [..0.18.5, 0.19.0..0.19.1]
  - name: flavor-passed-over
    shows: {cause: {code: fits-and-waits, said: "*insufficient*quota*"}}
    needs: [several.ResourceFlavor, several.ClusterQueue, queue.cohort, several.jobs]
    releases: [0.18.5..0.19.0, 0.19.1..]
  - name: flavors-share-nodes
    shows: {cause: {code: domain-overfull}}
    needs: [object.Topology, several.ResourceFlavor, several.jobs]
    releases: [..0.20.0-pre]
  - name: label-of-other-flavor
    shows: {cause: {code: fits-and-waits, said: "*node affinity*"}}
    needs: [several.ResourceFlavor, queue.nodeLabels, subject.job.nodeSelector|subject.job.affinity]
    releases: [..0.18.2]
  - name: late-retry
    shows: {cause: {code: check-not-reset}}
    needs: [subject.step.answer]
  - name: late-retry
    shows: {cause: {code: [fits-and-waits, preemption-owed]}}
    needs: [last.answer, queue.queueingStrategy, several.jobs]
  - name: new-leader-overadmits
    shows: {cause: {code: over-quota, shortage.code: over-limit}}
    needs: [queue.cohort, several.ClusterQueue, step.restart|step.kill-after|step.cut-off-after|step.upgrade]
  - name: no-requests-no-check
    shows: {cause: {code: admitted-before-check}}
    needs: [subject.job.no-requests|subject.job.pod-resources]
    releases: [..0.20.0-pre]
  - name: nodes-kept-for-other-queue
    shows: {cause: {code: fits-on-nodes-and-waits, said: "*doesn't allow to fit*"}}
    needs: [object.Topology, several.ClusterQueue, several.jobs]
  - name: only-pods-in-topology
    shows: {cause: {code: fits-on-nodes-and-waits}}
    needs: [queue.counts-pods, subject.job.no-requests|subject.job.pod-resources]
    releases: [..0.20.0-pre]
  - name: parallelism-above-completions
    shows: {cause: {code: pods-undercharged}}
    needs: [subject.job.parallelism-above-completions, subject.step.end]
  - name: partial-job-readmitted
    shows: {cause: {code: pods-ready-wrong, says: false, some_succeeded: true}}
    needs: [subject.job.min-parallelism, subject.step.end]
  - name: partial-job-readmitted
    shows: {cause: {code: evicted-though-ready}}
    needs: [subject.job.min-parallelism, subject.step.end]
  - name: partial-job-readmitted
    shows: {cause: {code: keeps-failing, error: "*status.reclaimablePods*"}}
    needs: [subject.job.min-parallelism, subject.step.end]
  - name: partial-jobs-loop
    shows: {cause: {code: preemption-loop}}
    needs: [settings.fairSharing, job.min-parallelism, queue.cohort, queue.preemption, several.jobs]
  - name: pod-level-limits
    shows: {cause: {code: pods-undercharged}}
    needs: [subject.job.pod-resources]
    releases: [..0.18.3]
  - name: resized-below-minimum
    shows: {cause: {code: workload-missing}}
    needs: [subject.job.min-parallelism, subject.step.resize]
  - name: transformed-resource
    shows: {cause: {code: [pod-set-undercharged, pods-undercharged]}}
    needs: [settings.resources.transformations]
    releases: [..0.18.5, 0.19.0..0.19.1]
  - name: cohort-loop
    shows: {cause: {code: preemption-loop}}
    needs: [settings.fairSharing, queue.parent, several.ResourceFlavor]
  - name: cohort-quota-not-reclaimed
    shows: {cause: {code: preemption-owed, right: reclaim-for-cohort}}
    needs: [settings.fairSharing, queue.parent]
  - name: relabelled-after-eviction
    shows: {cause: {code: queue-not-followed, evicted: true}}
    needs: [subject.step.edit]
  - name: second-flavor-only
    shows: {cause: {code: fits-and-waits, said: "*insufficient quota*maximum capacity*"}}
    needs: [several.ResourceFlavor, several.ClusterQueue, several.LocalQueue, queue.cohort, several.jobs]
    releases: [0.18.5..0.19.0, 0.19.1..]
  - name: resized-below-minimum
    shows: {cause: {code: [size-not-followed, job-stranded]}}
    needs: [subject.job.min-parallelism, subject.step.resize]
  - name: resized-below-minimum
    shows: {cause: {code: keeps-failing, error: "*minCount should be positive*"}}
    needs: [subject.job.min-parallelism, subject.step.resize]
  - name: relabelled-with-quota
    shows: {cause: {code: keeps-failing, error: "*queueName is immutable*"}}
    needs: [subject.step.edit]
  - name: slice-above-count
    shows: {cause: {code: keeps-failing, error: "*topologyAssignment.slices: Required*"}}
    needs: [object.Topology]
  - name: new-leader-unready
    shows: {cause: {code: changed-by-restart}}
    needs: [step.restart|step.kill-after|step.upgrade, queue.cohort|step.delete-clusterqueue]
  - name: new-leader-forgets-nodes
    shows: {cause: {code: [changed-by-restart, domain-overfull]}}
    needs: [step.restart|step.restart-at-rest|step.kill-after|step.upgrade, object.Topology, several.jobs]
  - name: usage-order-loop
    shows: {cause: {code: [preemption-loop, preemptor-passed-over]}}
    needs: [settings.admissionFairSharing, queue.admissionScope, several.LocalQueue]
  - name: two-resource-loop
    shows: {cause: {code: [preemption-loop, preemptor-passed-over]}}
    needs: [settings.fairSharing, queue.cohort, queue.preemption, queue.several-resources]
  - name: nodes-kept-for-other-queue
    shows: {cause: {code: preemption-owed, said: "*insufficient unused quota*"}}
    needs: [object.Topology, several.ClusterQueue, queue.cohort, several.jobs]
  - name: bug-a6
    shows: {cause: {code: size-not-followed}}
    needs: [subject.job.elastic, subject.step.resize, subject.step.end]
    releases: [..0.19.2]
  - name: bug-12994
    shows: {cause: {code: finished-early, finished.reason: FailedToStart}}
    needs: [subject.job.elastic]
    releases: [..0.18.4]
  - name: bug-13559
    shows: {cause: {code: admitted-out-of-turn}}
    needs: [queue.admissionScope, queue.weight]
    releases: [..0.18.5, 0.19.0..0.19.1]
  - name: eviction-crashes
    shows: {cause: {code: manager-crashes}}
    needs: [settings.featureGates.WorkloadRequestUseMergePatch, queue.preemption]
  - name: group-without-pods
    shows: {difference: {aspect: quota, stops_work_on: newer}}
    needs: [subject.job.PodGroup, queue.preemption|step.stop-clusterqueue|step.stop-localqueue|subject.step.deactivate|subject.step.fail|subject.step.delete-pod]
    releases: [..0.17.7, 0.18.0..0.18.3]
    against: [0.17.7..0.18.0, 0.18.3..]
  - name: gated-pod-stranded
    shows: {cause: {code: not-requeued, reason: [Preempted, NodeFailures]}}
    needs: [subject.job.Pod|subject.job.Deployment]
    releases: [0.19.0..]
  - name: gated-pod-stranded
    shows: {difference: {aspect: quota, stops_work_on: newer}}
    needs: [subject.job.Pod|subject.job.Deployment, object.AdmissionCheck, queue.preemption]
    releases: [..0.19.0]
    against: [0.19.0..]
  - name: label-of-other-flavor
    shows: {difference: {aspect: flavor}}
    needs: [several.ResourceFlavor, queue.nodeLabels, subject.job.nodeSelector|subject.job.affinity]
    releases: [..0.17.6, 0.18.0..0.18.2]
    against: [0.17.6..0.18.0, 0.18.2..]
  - name: label-of-other-flavor
    shows: {difference: {aspect: quota}}
    needs: [several.ResourceFlavor, queue.nodeLabels, subject.job.nodeSelector|subject.job.affinity]
    releases: [..0.17.6, 0.18.0..0.18.2]
    against: [0.17.6..0.18.0, 0.18.2..]
  - name: pod-level-limits
    shows: {difference: {aspect: eviction, stops_work_on: newer}}
    needs: [job.pod-resources, queue.preemption]
    releases: [..0.17.7, 0.18.0..0.18.3]
    against: [0.17.7..0.18.0, 0.18.3..]
  - name: pod-level-limits
    shows: {difference: {aspect: quota, stops_work_on: newer}}
    needs: [job.pod-resources]
    releases: [..0.17.7, 0.18.0..0.18.3]
    against: [0.17.7..0.18.0, 0.18.3..]
  - name: unready-node-keeps-job
    shows: {difference: {aspect: eviction, stops_work_on: older}}
    needs: [object.Topology, step.edit-node]
    releases: [..0.19.0]
    against: [0.19.0..]
  - name: topology-loop
    shows: {cause: {code: preemption-loop}}
    needs: [object.Topology, job.min-parallelism, queue.cohort, queue.preemption, several.jobs]
  - name: topology-loop
    shows: {difference: {aspect: eviction, stops_work_on: newer}}
    needs: [object.Topology, job.min-parallelism, queue.cohort, queue.preemption, several.jobs]
    releases: [..0.19.0]
    against: [0.19.0..]
