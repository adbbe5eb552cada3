helm() { command helm --kube-context "$context" --namespace "$namespace" "$@"; }

check_release() {
  local owner status
  owner=$(of_manager '{.metadata.annotations.meta\.helm\.sh/release-name} {.metadata.labels.helm\.sh/chart}')
  [[ $owner == "$release kueue-"* ]] || stop "the manager is not part of the Helm release $release"
  status=$(helm status "$release" | sed -n 's/^STATUS: //p')
  [[ $status == deployed ]] || stop "the Helm release $release is $status"
  helm get manifest "$release" >"$work/manifest.yaml"
  if grep '^# Source: ' "$work/manifest.yaml" | grep -v '^# Source: kueue/' >&2; then
    stop "the Helm release $release is of another chart than Kueue's, whose objects an upgrade would delete"
  fi
  # Helm deletes what leaves a release, and a CRD takes its objects with it.
  if grep -q '^kind: CustomResourceDefinition' "$work/manifest.yaml"; then
    [[ $splits_crds == no ]] || stop "the CRDs are in the Helm release, and the plan was made for CRDs outside it"
  else
    [[ $splits_crds == yes ]] || stop "the CRDs are outside the Helm release. Make the plan with --split-crds"
  fi
}

# The release's own values, but for a tag that would keep the old manager.
read_values() {
  helm get values "$release" --output json >"$work/values.json"
  printf '{"apiVersion": "v1", "kind": "Values", "values": %s}' "$(cat "$work/values.json")" >"$work/wrapped.json"
  echo '{"values": {"controllerManager": {"manager": {"image": {"tag": null}}}}}' >"$work/untag.json"
  merged "$work/wrapped.json" "$work/untag.json" 'jsonpath-as-json={.values}' | sed '1d;$d' >"$work/own-values.json"
}

# with_values VERSION COMMAND [FLAG...]
with_values() {
  helm "$2" "$release" "$work/$1/kueue" --values "$work/own-values.json" --values "$here/values-$1.yaml" \
    --set-file "managerConfig.controllerManagerConfigYaml=$work/$1/config.yaml" "${@:3}"
}

# prepare VERSION CHART... gets and renders a release, and changes nothing.
prepare() {
  mkdir "$work/$1"
  if [[ -n ${KUEUE_FILES:-} ]]; then
    tar -xzf "$KUEUE_FILES/kueue-$1.tgz" -C "$work/$1"
  else
    helm pull "${@:2}" --untar --untardir "$work/$1"
  fi
  edit_config "$1"
  with_values "$1" template >"$work/$1/all.yaml"
  split_crds "$1"
  if [[ $splits_crds == yes ]]; then rm -r "$work/$1/kueue/templates/crd"; fi
}

# deploy VERSION API_VERSION
deploy() {
  local flags=(--reset-values)
  # Applied by the server, the chart would conflict with what Kueue and this script have written.
  [[ $(helm version --short) == v3.* ]] || flags+=(--server-side=false)
  # A Helm that is killed leaves its revision pending, and the next refuses to go on.
  kubectl delete secrets --selector "owner=helm,name=$release,status=pending-upgrade" >/dev/null
  if [[ $splits_crds == yes ]]; then apply_crds "$1"; fi
  with_values "$1" upgrade "${flags[@]}" >/dev/null
  kubectl scale deployment "$deployment" --replicas "$replicas" >/dev/null
  wait_for "Kueue $1 to serve" is_serving "$2"
}
