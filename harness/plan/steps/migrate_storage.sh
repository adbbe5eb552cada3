# An empty patch is enough: the server writes whatever it would now encode differently.
migrate_storage() {
  local crd crds version stored
  crds=$(kueue_crds) || return
  for crd in $crds; do
    version=$(kubectl get crd "$crd" --output 'jsonpath={.spec.versions[?(@.storage==true)].name}') || return
    stored=$(kubectl get crd "$crd" --output 'jsonpath={.status.storedVersions[*]}') || return
    [[ $stored != "$version" ]] || continue
    list "${crd%%.*}.$version.$group" '' | patch_each --type merge --patch '{}' || return
    kubectl patch crd "$crd" --subresource status --type merge --patch "{\"status\": {\"storedVersions\": [\"$version\"]}}" || return
  done
}
