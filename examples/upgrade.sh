#!/usr/bin/env bash
# Takes Kueue from 0.12.2 to 0.18.1, where its CRDs are outside its Helm release. It needs jq.
set -euo pipefail
new=$QUEUEPROOF_CHARTS/0.18.1
saved=$(mktemp -d)
echo "If this stops halfway, the Cohorts and Topologies are in $saved."

helm get values kueue --namespace kueue-system --output json |
  jq 'del(.controllerManager.manager.image)' >"$saved/values.json"
kubectl get cohorts,topologies --output json >"$saved/alpha.json"

# No release converts v1alpha1, so those two kinds are made again while no manager runs.
kubectl scale deployment kueue-controller-manager --namespace kueue-system --replicas 0
kubectl wait pod --all --namespace kueue-system --for delete --timeout 2m
kubectl get topologies --output name |
  xargs --no-run-if-empty kubectl patch --type merge --patch '{"metadata": {"finalizers": null}}'
kubectl delete crd cohorts.kueue.x-k8s.io topologies.kueue.x-k8s.io

# Applying makes the missing ones. Only replacing takes the old conversion webhooks off the others.
kubectl apply --server-side --force-conflicts --filename "$new/crds.yaml"
kubectl replace --filename "$new/crds.yaml"
helm upgrade kueue "$new/kueue-without-crds" --namespace kueue-system --values "$saved/values.json" --wait

jq '.items |= map({apiVersion: "kueue.x-k8s.io/v1beta2", kind, metadata: .metadata | {name, labels, annotations}, spec}
  | if .spec.parent then .spec.parentName = .spec.parent | del(.spec.parent) else . end)' "$saved/alpha.json" >"$saved/new.json"
if jq --exit-status '.items[0]' "$saved/new.json" >/dev/null; then
  kubectl create --filename "$saved/new.json"
fi

for crd in $(kubectl get crd --output name | grep '\.kueue\.x-k8s\.io$'); do
  kubectl get "${crd#*/}" --all-namespaces --output json >"$saved/objects.json"
  if jq --exit-status '.items[0]' "$saved/objects.json" >/dev/null; then
    kubectl patch --filename "$saved/objects.json" --type merge --patch '{}'
  fi
  kubectl patch "$crd" --subresource status --type merge --patch '{"status": {"storedVersions": ["v1beta2"]}}'
done
rm -r "$saved"
