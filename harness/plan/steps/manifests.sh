check_release() {
  local chart
  chart=$(of_manager '{.metadata.labels.helm\.sh/chart}')
  [[ -z $chart ]] || stop "the manager comes from the chart $chart, and the plan was made for plain manifests"
}

# prepare VERSION URL GATES gets and renders a release, and changes nothing. The manager keeps its
# configuration, registry, replicas and resources.
prepare() {
  local folder=$work/$1 source=$2 repository=${image%@*} resources file
  mkdir "$folder"
  if [[ -n $kustomization ]]; then cp -RL "$kustomization" "$folder/base"; else mkdir "$folder/base"; fi
  if [[ -n ${KUEUE_FILES:-} ]]; then
    source=kueue-manifests.yaml
    cp "$KUEUE_FILES/manifests-$1.yaml" "$folder/base/$source"
  fi
  if [[ -n $kustomization ]]; then
    for file in "$folder/base/"[Kk]ustomization*; do
      sed -E -e "s#[^ '\"[]*github\.com/kubernetes-sigs/kueue/(releases/download/v[^/]+/manifests\.yaml|/?config/default\?ref=[^] ,'\"]+)#$source#" \
        -e "s#(newTag: *['\"]?v)${from//./\\.}#\1$1#" "$file" >"$work/edited"
      grep -qF "$source" "$work/edited" || stop "the kustomization in $kustomization does not list Kueue's manifests"
      mv "$work/edited" "$file"
    done
  else
    echo "resources: ['$source']" >"$folder/base/kustomization.yaml"
  fi
  edit_config "$1"
  resources=$(of_manager '{.spec.template.spec.containers[?(@.name=="manager")].resources}')
  cat >"$folder/kustomization.yaml" <<END
resources: [base]
images: [{name: registry.k8s.io/kueue/kueue, newName: "${repository%:*}"}]
configMapGenerator:
  - name: $config_map
    namespace: $namespace
    behavior: replace
    files: [controller_manager_config.yaml=config.yaml]
    options: {disableNameSuffixHash: true}
patches:
  - target: {kind: Deployment, name: $deployment}
    patch: |-
      - {op: add, path: /spec/replicas, value: $replicas}
      - {op: add, path: /spec/template/spec/containers/0/resources, value: $resources}
END
  if [[ -n $3 ]]; then
    echo "      - {op: add, path: /spec/template/spec/containers/0/args/-, value: '--feature-gates=$3'}" >>"$folder/kustomization.yaml"
  fi
  kubectl kustomize "$folder" >"$folder/all.yaml"
  split_crds "$1"
}

# deploy VERSION API_VERSION
deploy() {
  local service services
  apply_crds "$1"
  anywhere apply --server-side --force-conflicts --filename "$work/$1/all.yaml" >/dev/null
  # One that nothing serves any more would keep every namespace from being deleted.
  services=$(kubectl get apiservices --output name | sed -n "s|^.*/\(.*\.visibility\.$group\)$|\1|p")
  for service in $services; do
    grep -q "^  name: $service$" "$work/$1/all.yaml" || anywhere delete apiservice "$service"
  done
  wait_for "Kueue $1 to serve" is_serving "$2"
}
