linked_flavors() { list "resourceflavors.$group" '{.spec.topologyName}' | awk -F '|' '$2'; }

unpin() { patch_each --type merge --patch '{"metadata": {"finalizers": null}}'; }

unpin_flavors() { linked_flavors | unpin; }

# as_new FIELDS KUBECTL_GET_ARGUMENTS... prints objects as they can be created, with these fields.
as_new() {
  local made='"uid": null, "resourceVersion": null, "creationTimestamp": null, "generation": null, "finalizers": null'
  kubectl get "${@:2}" --output json >"$work/old.json"
  if grep -q '"uid"' "$work/old.json"; then
    echo "{$1, \"metadata\": {$made}, \"status\": null}" >"$work/renew.json"
    merged "$work/old.json" "$work/renew.json" json | sed 's/^        "parent":/        "parentName":/'
  fi
}

# save_objects WHAT..., each of which is `flavors` or RESOURCE/NEW_VERSION. They are kept in the
# cluster, so that a run on another machine can go on.
save_objects() {
  local what name names
  for what in "$@"; do
    if [[ $what == flavors ]]; then
      names=$(linked_flavors | cut -d ' ' -f 3)
      for name in $names; do as_new '"spec": {"topologyName": null}' "resourceflavors.$group" "$name"; done
    else
      as_new "\"apiVersion\": \"$group/${what#*/}\"" "${what%/*}.v1alpha1.$group"
    fi
  done >"$work/objects.json"
  gzip --force "$work/objects.json"
  kubectl create configmap kueue-upgrade-objects "--from-file=objects=$work/objects.json.gz" --dry-run=client --output json |
    kubectl apply --server-side --filename - >/dev/null
}

create_missing() {
  kubectl create --filename "$work/objects.json" 2>"$work/errors" ||
    { grep -q AlreadyExists "$work/errors" && ! grep -iE '^(error|the) ' "$work/errors" | grep -v AlreadyExists >&2; } ||
    { cat "$work/errors" >&2 && return 1; }
}

# make_again VERSION WHAT... No manager runs that would remove a finalizer or answer a webhook.
make_again() {
  local what kind name names crd versions
  kubectl get configmap kueue-upgrade-objects --output 'go-template={{.binaryData.objects | base64decode}}' | gunzip >"$work/objects.json"
  for what in "${@:2}"; do
    if [[ $what == flavors ]]; then
      # The new release sets these back. Those of jobs stay, so that none starts without quota.
      for kind in mutating validating; do
        kubectl patch "${kind}webhookconfiguration" "${deployment%-controller-manager}-$kind-webhook-configuration" \
          --patch "{\"webhooks\": [{\"name\": \"${kind:0:1}resourceflavor.kb.io\", \"failurePolicy\": \"Ignore\"}]}" >/dev/null
      done
      wait_for 'the flavors to lose their finalizers' unpin_flavors
      names=$(linked_flavors | cut -d ' ' -f 3)
      for name in $names; do anywhere delete "resourceflavors.$group" "$name"; done
      continue
    fi
    crd=${what%/*}.$group
    versions=$(kubectl get crd "$crd" --ignore-not-found --output 'jsonpath={.spec.versions[*].name}')
    if [[ $versions == v1alpha1 ]]; then
      list "${what%/*}.v1alpha1.$group" '{.metadata.finalizers}' | awk -F '|' '$2' | unpin
      anywhere delete crd "$crd"
    fi
    kubectl apply --server-side --force-conflicts --filename "$work/$1/crds/$crd"
  done
  if [[ -s $work/objects.json ]]; then wait_for 'the objects to be made again' create_missing; fi
}
