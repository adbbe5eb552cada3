# One of each kind whose fields differ between v1beta1 and v1beta2.
apiVersion: kueue.x-k8s.io/v1beta1
kind: AdmissionCheck
metadata: {name: budget}
spec:
  controllerName: own.example/budget
  retryDelayMinutes: 20 # asked for by finance
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: Cohort
metadata: {name: lab}
spec: {parentName: company, fairSharing: {weight: 2}}
---
apiVersion: "kueue.x-k8s.io/v1beta1"
kind: ClusterQueue
metadata:
  name: checked
spec:
  # Shares with the lab.
  cohort: lab # not the company
  admissionChecks:
  - budget # first
  flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: 'Preempt'}
  namespaceSelector: {}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: MultiKueueCluster
metadata: {name: worker}
spec:
  kubeConfig:
    locationType: Secret
    location: worker
---
apiVersion: v1
kind: ConfigMap
metadata: {name: unrelated, namespace: default}
data: {cohort: stays}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: Workload
metadata: {name: by-queue, namespace: vision}
spec:
  queueName: main
  priority: 5
  priorityClassName: rush
  priorityClassSource: kueue.x-k8s.io/workloadpriorityclass
  podSets: &pods
    - name: main
      template:
        spec:
          containers: [{name: main, resources: {requests: {cpu: 1}}}]
---
{"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "Workload", "metadata": {"name": "by-pods", "namespace": "vision"},
 "spec": {"queueName": "main", "priority": 7, "priorityClassName": "high", "priorityClassSource": "scheduling.k8s.io/priorityclass",
  "podSets": [{"name": "main", "template": {"spec": {"containers": [{"name": "main"}]}}}]}}
