# All that `queueproof snapshot`, `plan` and `watch` need. It cannot write, or read a Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: queueproof-reader
rules:
  - apiGroups:
      - kueue.x-k8s.io
      - sparkoperator.k8s.io
      - spark.apache.org
      - jobset.x-k8s.io
      - leaderworkerset.x-k8s.io
      - ray.io
      - kubeflow.org
      - trainer.kubeflow.org
      - workload.codeflare.dev
    resources: ["*"]
    verbs: &read [get, list, watch]
  - {apiGroups: [""], resources: [namespaces, nodes, pods, services, events, configmaps], verbs: *read}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: *read}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: *read}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: *read}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: *read}
  - {apiGroups: [argoproj.io], resources: [applications], verbs: *read}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: *read}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: *read}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: *read}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read}
