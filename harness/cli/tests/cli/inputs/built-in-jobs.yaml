# A job of each kind that needs no operator. The batch Job is larger than its queue.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {namespace: studio, name: preview, labels: &queue {kueue.x-k8s.io/queue-name: main}}
    spec: &once
      restartPolicy: Never
      containers: &containers
        - name: main
          image: registry.invalid/render:3
          args: [--password=hunter2]
          env: [{name: TOKEN, value: hunter2}]
          ports: [{name: http, containerPort: 8080}]
          resources: {requests: {cpu: "1"}}
  - apiVersion: v1
    kind: Pod
    metadata:
      <<: &tile
        namespace: studio
        labels: {<<: *queue, kueue.x-k8s.io/pod-group-name: tiles}
        annotations: {kueue.x-k8s.io/pod-group-total-count: "2"}
      name: tile-a
    spec: *once
  - {apiVersion: v1, kind: Pod, metadata: {<<: *tile, name: tile-b}, spec: *once}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {namespace: studio, name: viewer, labels: *queue}
    spec:
      replicas: 2
      selector: {matchLabels: {app: viewer}}
      template: {metadata: {labels: {app: viewer}}, spec: {containers: *containers}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {namespace: studio, name: cache, labels: *queue}
    spec:
      replicas: 2
      selector: {matchLabels: {app: cache}}
      template: {metadata: {labels: {app: cache}}, spec: {containers: *containers}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {namespace: studio, name: feature, labels: *queue}
    spec: {suspend: true, parallelism: 20, completions: 20, template: {spec: *once}}
  - apiVersion: batch/v1
    kind: CronJob
    metadata: {namespace: studio, name: dailies}
    spec:
      schedule: "0 3 29 2 *"
      jobTemplate: {metadata: {labels: *queue}, spec: {template: {spec: *once}}}
