kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: team}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: any}}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: main}
    spec:
      namespaceSelector: {}
      resourceGroups:
        - coveredResources: [cpu, memory]
          flavors:
            - name: any
              resources: [{name: cpu, nominalQuota: 4}, {name: memory, nominalQuota: 8Gi}]
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: LocalQueue
    metadata: {namespace: team, name: main}
    spec: {clusterQueue: main}
