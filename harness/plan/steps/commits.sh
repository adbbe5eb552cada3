commits=${KUEUE_COMMITS:-$here}

check_release() {
  local found
  found=$(anywhere --namespace "${reconciled%/*}" get "$reconciler" "${reconciled#*/}" --ignore-not-found --output name)
  [[ -n $found ]] || stop "there is no $reconciler $reconciled, which the plan was made for"
}

# prepare VERSION CHART... gets a release for its CRDs, and completes its commit with the manager's
# whole configuration. It changes nothing in the cluster.
prepare() {
  local folder=$work/$1 crd
  mkdir "$folder"
  if [[ -n ${KUEUE_FILES:-} ]]; then
    tar -xzf "$KUEUE_FILES/kueue-$1.tgz" -C "$folder"
  else
    helm pull "${@:2}" --untar --untardir "$folder"
  fi
  helm template kueue "$folder/kueue" --namespace "$namespace" --set "fullnameOverride=${deployment%-controller-manager}" >"$folder/all.yaml"
  split_crds "$1"
  edit_config "$1"
  {
    printf '%s' "$values_key" | awk -F . '{ for (n = 1; n <= NF; n++) printf "%*s%s:\n", n, "", $n }'
    printf '%s\n' '        managerConfig:' '          controllerManagerConfigYaml: |'
    sed 's/^/            /' "$folder/config.yaml"
  } >"$folder/values.yaml"
  merged "$here/commit-$1.yaml" "$folder/values.yaml" yaml >"$folder/commit.yaml"
  if [[ $crds == in-git ]]; then
    for crd in "$folder/crds/"*; do
      echo ---
      kubectl annotate --local --filename "$crd" kustomize.toolkit.fluxcd.io/prune=disabled --output yaml
    done >"$folder/crds.yaml"
  fi
}

# ask_for NAME FILE WHAT. KUEUE_COMMIT may name a program that makes the commit.
ask_for() {
  cp "$2" "$commits/$1.new"
  mv "$commits/$1.new" "$commits/$1"
  if [[ -n ${KUEUE_COMMIT:-} ]]; then
    "$KUEUE_COMMIT" "$commits/$1"
  else
    echo "Now commit $commits/$1: $3. This script waits for that."
  fi
}

is_paused() {
  local state
  state=$(anywhere --namespace "${reconciled%/*}" get "$reconciler" "${reconciled#*/}" \
    --output 'jsonpath={.kind} {.spec.suspend}{.spec.syncPolicy.automated}{.operation}') || return
  [[ $state == 'HelmRelease true' || $state == 'Application ' ]]
}

# Or it would start the old manager again, and bring back the CRDs that are replaced.
pause() {
  ask_for pause.yaml "$here/commit-pause.yaml" "merge it into $reconciled"
  wait_for "the commit that pauses $reconciled" is_paused
}

has_crds() { anywhere diff --server-side --force-conflicts --filename "$work/$1/crds.yaml" >/dev/null; }

has_image() {
  image=$(of_manager '{.spec.template.spec.containers[?(@.name=="manager")].image}') && runs "$@"
}

# deploy VERSION API_VERSION TAG...
deploy() {
  if [[ $crds == in-git ]]; then
    ask_for "crds-$1.yaml" "$work/$1/crds.yaml" "it takes the place of Kueue's CRDs"
    wait_for 'the commit of the CRDs' has_crds "$1"
  elif [[ $crds == by-hand ]]; then
    apply_crds "$1"
  fi
  if [[ -f $here/commit-$1-source.yaml ]]; then
    ask_for "source-$1.yaml" "$here/commit-$1-source.yaml" 'merge it into its OCIRepository, in one commit with the next'
  fi
  ask_for "kueue-$1.yaml" "$work/$1/commit.yaml" "merge it into $reconciled, and sync that if nothing else does"
  wait_for "the commit of Kueue $1 to take effect" has_image "${@:3}"
  kubectl scale deployment "$deployment" --replicas "$replicas" >/dev/null
  wait_for "Kueue $1 to serve" is_serving "$2"
}
