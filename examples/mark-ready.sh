#!/usr/bin/env bash
# Run this just before Kueue begins to wait for pods, as it does from 0.19. Without the mark, the new
# manager may evict healthy jobs that were admitted over 30 minutes earlier. It needs jq.
set -euo pipefail
ready=$(jq --null-input --compact-output '[{op: "add", path: "/status/conditions/-", value: {
  type: "PodsReady", status: "True", reason: "Started", message: "Marked before an upgrade", lastTransitionTime: (now | todate)}}]')

kubectl get workloads.kueue.x-k8s.io --all-namespaces --output json |
  jq --raw-output '.items[] | (.status.conditions // [] | map({(.type): .status}) | add) as $is
    | select($is.Admitted == "True" and $is.Finished != "True" and $is.PodsReady == null)
    | "\(.metadata.namespace) \(.metadata.name)"' |
  while read -r namespace name; do
    kubectl patch workloads.kueue.x-k8s.io "$name" --namespace "$namespace" --subresource status --type json --patch "$ready"
  done
