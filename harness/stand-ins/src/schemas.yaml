# The shape of each kind, from which schema.rs makes the stand-in's CRDs.
#
# A map is an object, and a list holds its item's shape. A scalar is a type, then `=` and a default,
# or `:` and the values allowed, of which one marked `*` is the default. `$default` is an object's
# default and `$key` makes its list a map. A field ending in `@old` is there only before v1beta2,
# and one ending in `@new` only from then on.

shapes:
  - &conditions
    - {$key: type, type: text, status: text, reason: text, message: text, lastTransitionTime: text, observedGeneration: int}
  - &status {conditions: *conditions}
  - &fairSharing {weight: quantity=1}
  - &stopPolicy "text:None* Hold HoldAndDrain"
  - &tolerations [{key: text, operator: text, value: text, effect: text, tolerationSeconds: int}]
  - &kubeConfig {location: text, locationType: "text:Secret* Path"}
  - &resourceGroups
    - coveredResources: [text]
      flavors:
        - $key: name
          name: text
          resources: [{$key: name, name: text, nominalQuota: quantity, borrowingLimit: quantity, lendingLimit: quantity}]

AdmissionCheck:
  spec: {controllerName: text, parameters: {apiGroup: text, kind: text, name: text}, retryDelayMinutes@old: int=15}
  status: *status

ClusterQueue:
  spec:
    cohort@old: text
    cohortName@new: text
    admissionChecks@old: [text]
    admissionChecksStrategy: {admissionChecks: [{name: text, onFlavors: [text]}]}
    admissionScope: {admissionMode: text}
    concurrentAdmissionPolicy@new: {migration: {mode: text, constraints: {lastAcceptableFlavorName: text}}}
    fairSharing: *fairSharing
    flavorFungibility:
      $default: {}
      whenCanBorrow@old: "text:Borrow* TryNextFlavor"
      whenCanBorrow@new: "text:MayStopSearch* TryNextFlavor"
      whenCanPreempt@old: "text:Preempt TryNextFlavor*"
      whenCanPreempt@new: "text:MayStopSearch TryNextFlavor*"
      preference@new: text
    namespaceSelector: {matchLabels: texts, matchExpressions: [{key: text, operator: text, values: [text]}]}
    preemption:
      $default: {}
      borrowWithinCohort: {$default: {}, policy: "text:Never* LowerPriority", maxPriorityThreshold: int}
      reclaimWithinCohort: "text:Never* LowerPriority Any"
      withinClusterQueue: "text:Never* LowerPriority LowerOrNewerEqualPriority"
    queueingStrategy: "text:StrictFIFO BestEffortFIFO*"
    resourceGroups: *resourceGroups
    stopPolicy: *stopPolicy
  status:
    conditions: *conditions
    reservingWorkloads: int
    admittedWorkloads: int
    flavorsReservation: [{name: text, resources: [{name: text, total: quantity}]}]

Cohort:
  spec: {parent@old: text, parentName@new: text, fairSharing: *fairSharing, resourceGroups: *resourceGroups}
  status: *status

LocalQueue:
  spec: {clusterQueue: text, fairSharing: *fairSharing, stopPolicy: *stopPolicy}
  status: {conditions: *conditions, reservingWorkloads: int, admittedWorkloads: int}

MultiKueueCluster:
  spec:
    kubeConfig@old: *kubeConfig
    clusterSource@new: {kubeConfig: *kubeConfig, clusterProfileRef: {name: text}}
  status: *status

MultiKueueConfig:
  spec: {clusters: [text], quotaManagement@new: text}

ProvisioningRequestConfig:
  spec:
    provisioningClassName: text
    parameters: texts
    managedResources: [text]
    podSetMergePolicy: text
    podSetUpdates: {nodeSelector: [{key: text, valueFromProvisioningClassDetail: text}]}
    retryStrategy:
      $default: {backoffBaseSeconds: 60, backoffLimitCount: 3, backoffMaxSeconds: 1800}
      backoffBaseSeconds: int=60
      backoffLimitCount: int=3
      backoffMaxSeconds: int=1800

ResourceFlavor:
  spec:
    nodeLabels: texts
    nodeTaints: [{key: text, value: text, effect: text, timeAdded: text}]
    tolerations: *tolerations
    topologyName: text

Topology:
  spec: {levels: [{nodeLabel: text}]}

WorkloadPriorityClass: {value: int, description: text}

Workload:
  spec:
    active: bool=true
    maximumExecutionTimeSeconds: int
    queueName: text
    priority: int
    priorityClassName@old: text
    priorityClassSource@old: text=
    priorityClassRef@new: {group: text, kind: text, name: text}
    preemptionGates@new: [{name: text}]
    podSets:
      - $key: name
        name: text=main
        count: int=1
        minCount: int
        # Unlike Kueue's, this keeps whatever a pod template holds.
        template: any
        topologyRequest:
          required: text
          preferred: text
          unconstrained: bool
          podIndexLabel: text
          subGroupIndexLabel: text
          subGroupCount: int
          podSetGroupName@new: text
          podSetSliceRequiredTopology@new: text
          podSetSliceSize@new: int
          podsetSliceRequiredTopologyConstraints@new: [{topology: text, size: int}]
  status:
    conditions: *conditions
    accumulatedPastExexcutionTimeSeconds@old: int
    accumulatedPastExecutionTimeSeconds@new: int
    admissionChecks: [{$key: name, name: text, state: text, message: text, lastTransitionTime: text}]
    admission:
      clusterQueue: text
      podSetAssignments:
        - $key: name
          name: text=main
          count: int
          flavors: texts
          resourceUsage: any
          topologyAssignment: {levels: [text], domains@old: [{values: [text], count: int}], slices@new: [any]}
