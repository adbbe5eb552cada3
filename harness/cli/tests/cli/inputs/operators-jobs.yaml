# A job for each operator in the release table, one whose operator is not, and one of an unknown kind.
apiVersion: v1
kind: List
items:
  - apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    metadata: {namespace: studio, name: simulate, labels: &queue {kueue.x-k8s.io/queue-name: main}}
    spec:
      replicatedJobs:
        - name: solvers
          replicas: 2
          template:
            spec:
              template: &pod
                spec:
                  containers:
                    - name: pytorch
                      image: registry.invalid/learn:3
                      args: [--password=hunter2]
                      resources: {requests: {cpu: "1"}}
  - apiVersion: ray.io/v1
    kind: RayCluster
    metadata: {namespace: studio, name: notebook, labels: *queue}
    spec: &ray
      headGroupSpec: {rayStartParams: {redis-password: hunter2}, template: *pod}
      workerGroupSpecs: [{groupName: small, replicas: 2, minReplicas: 2, maxReplicas: 2, rayStartParams: {}, template: *pod}]
  - apiVersion: ray.io/v1
    kind: RayJob
    metadata: {namespace: studio, name: denoise, labels: *queue}
    spec: {entrypoint: python denoise.py hunter2, submissionMode: HTTPMode, shutdownAfterJobFinishes: true, rayClusterSpec: *ray}
  - apiVersion: kubeflow.org/v1
    kind: PyTorchJob
    metadata: {namespace: studio, name: upscale, labels: *queue}
    spec:
      pytorchReplicaSpecs: {Master: {replicas: 1, template: *pod}, Worker: {replicas: 3, template: *pod}}
  - apiVersion: kubeflow.org/v2beta1
    kind: MPIJob
    metadata: {namespace: studio, name: fluids, labels: *queue}
    spec:
      mpiReplicaSpecs: {Launcher: {replicas: 1, template: *pod}}
  - apiVersion: render.example/v1
    kind: Shot
    metadata: {namespace: studio, name: opening, labels: *queue}
    spec: {token: hunter2}
