# yaml-language-server: $schema=../docs/scenario.schema.json
format: 2
about: A job that waits through an upgrade starts when the running one ends
releases: [0.18.1]
objects:
- {kind: ResourceFlavor, metadata: {name: plain}}
- kind: ClusterQueue
  metadata: {name: main}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 2}]}]
- {kind: LocalQueue, metadata: {name: main}, spec: {clusterQueue: main}}
steps:
- submit: {name: first, queue: main, requests: {cpu: 2}}
- wait-for: {object: Job/first, kind: Pod, fields: {status.phase: Running}}
- make-old: Job/first
- submit: {name: second, queue: main, requests: {cpu: 2}}
- upgrade: 0.19.2
- end: {job: Job/first}
- must-start: Job/second
