# Added to a cluster that has examples/queues.yaml. Two of the Jobs run, and the others wait.
apiVersion: v1
kind: LimitRange
metadata: {name: sizes, namespace: vision}
spec:
  limits: [{type: Container, defaultRequest: {memory: 1Gi}, default: {memory: 1Gi}, max: {cpu: 3}}]
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: pods, namespace: vision}
spec:
  hard: {pods: 9}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sealed}
handler: runc
overhead:
  podFixed: {cpu: 250m}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: WorkloadPriorityClass
metadata: {name: rush, finalizers: [example.com/audit]}
value: 100
---
apiVersion: v1
kind: List
items:
  - &job
    apiVersion: batch/v1
    kind: Job
    metadata: {name: train, namespace: vision, labels: &queue {kueue.x-k8s.io/queue-name: main}}
    spec:
      template:
        spec:
          restartPolicy: Never
          runtimeClassName: sealed
          containers: [{name: main, image: job, env: [{name: DB, value: hunter2}], resources: {requests: {cpu: 2}}}]
  - {<<: *job, metadata: {name: tune, namespace: vision, labels: *queue}}
  - {<<: *job, metadata: {name: wait-a, namespace: vision, labels: *queue}}
  - {<<: *job, metadata: {name: wait-b, namespace: vision, labels: *queue}}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: Workload
metadata:
  name: flow-etl
  namespace: reports
  ownerReferences: [{apiVersion: own.example/v1, kind: Flow, name: etl, uid: flow-1, controller: true}]
spec:
  queueName: main
  podSets:
    - name: main
      template:
        spec:
          containers: [{name: main, resources: {requests: {cpu: 1}}}]
