here=$(cd "$(dirname "$0")" && pwd)
umask 077
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
group=kueue.x-k8s.io
number=0

anywhere() { command kubectl --context "$context" --cache-dir "$work/cache" "$@"; }

kubectl() { anywhere --namespace "$namespace" "$@"; }

stop() {
  echo "upgrade.sh: $*" >&2
  exit 1
}

# wait_for WHAT COMMAND...
wait_for() {
  local what=$1 deadline=$((SECONDS + ${KUEUE_WAIT:-600}))
  shift
  until "$@" 2>"$work/last-error"; do
    [[ ! -s $work/hopeless ]] || stop "$(cat "$work/hopeless")"
    ((SECONDS < deadline)) || stop "gave up waiting for $what. $(cat "$work/last-error")"
    sleep 1
  done
}

of_manager() { kubectl get deployment "$deployment" --output "jsonpath=$1"; }

kueue_crds() { kubectl get crds --output name | sed -n "s|^.*/\(.*\.$group\)$|\1|p"; }

# list RESOURCE JSONPATH [FLAG...] prints "apiVersion kind name namespace|value" for each object.
list() {
  local line="{.apiVersion} {.kind} {.metadata.name} {.metadata.namespace}|$2"
  kubectl get "$1" --all-namespaces --output "jsonpath={range .items[*]}$line{'\n'}{end}" "${@:3}"
}

# Merges the file $2 into the file $1, on this machine.
merged() { anywhere patch --local --filename "$1" --type merge --patch-file "$2" --output "$3"; }

# Whether the manager's image has one of these tags.
runs() {
  local tag
  for tag in "$@"; do
    if [[ ${image%@*} == *":$tag" ]]; then return 0; fi
  done
  return 1
}

check_cluster() {
  local uid rehearsed names queue
  uid=$(kubectl get namespace default --output 'jsonpath={.metadata.uid}')
  rehearsed=$(kubectl get namespace "$namespace" --ignore-not-found --output 'jsonpath={.metadata.annotations.queueproof\.dev/rehearsal-of}')
  if [[ -n $cluster ]]; then
    [[ $uid == "$cluster" || $rehearsed == "$cluster" ]] || stop "context $context is not the cluster that this plan was made for"
  fi
  image=$(of_manager '{.spec.template.spec.containers[?(@.name=="manager")].image}')
  manager=$(kubectl get deployment "$deployment" --output 'go-template={{range $key, $value := .spec.selector.matchLabels}}{{$key}}={{$value}},{{end}}')
  manager=${manager%,}
  begun=$(recall plan)
  [[ -z $begun || $begun == "$plan" ]] || stop "another plan, $begun, is under way. Run its script to the end"
  # Once the upgrade has begun, queues may be unreadable.
  if [[ -z $cluster && -z $begun ]]; then
    names=$(kubectl get "clusterqueues.$group" --output 'jsonpath={.items[*].metadata.name}')
    while read -r queue; do
      [[ " $names " == *" $queue "* ]] || stop "context $context has no ClusterQueue $queue, so it is not the cluster that this plan was made for"
    done <"$here/cluster-queues.txt"
  fi
  config_map=$(of_manager '{.spec.template.spec.volumes[?(@.name=="manager-config")].configMap.name}')
  kubectl get configmap "$config_map" --output 'jsonpath={.data.controller_manager_config\.yaml}' >"$work/config.yaml"
  replicas=$(recall replicas)
  replicas=${replicas:-$(of_manager '{.spec.replicas}')}
}

# check_settings GATES PATCH: the gates among the manager's arguments are GATES, and its
# configuration is the same if PATCH takes out what settings.yaml then puts back.
check_settings() {
  local flags
  flags=$(of_manager '{range .spec.template.spec.containers[*].args[*]}{@}{"\n"}{end}' |
    sed -n 's/^--feature-gates=//p' | tr -d ' ' | tr , '\n' | sed '/^$/d' | LC_ALL=C sort -u | paste -s -d , -)
  [[ $flags == "$1" ]] || stop "the manager's gates are '$flags', and the plan was made for '$1'. Make a plan from a new snapshot"
  echo '{}' >"$work/nothing.json"
  echo "$2" >"$work/without.json"
  merged "$work/config.yaml" "$work/without.json" json >"$work/bare.json"
  merged "$work/bare.json" "$here/settings.yaml" yaml >"$work/planned.yaml"
  merged "$work/config.yaml" "$work/nothing.json" yaml >"$work/running.yaml"
  diff "$work/planned.yaml" "$work/running.yaml" >&2 ||
    stop "the manager's settings (>) are not those of the plan (<). Make a plan from a new snapshot"
}

check_flavors() {
  local dying
  dying=$(list "resourceflavors.$group" '{.metadata.deletionTimestamp}' | awk -F '|' '$2 { split($1, it, " "); print it[3] }')
  [[ -z $dying ]] || stop "these ResourceFlavors are being deleted, and a new manager may let them go while queues use them: $dying"
}

# The next release's configuration is the last one's, with the plan's changes.
edit_config() {
  merged "$work/config.yaml" "$here/config-$1.yaml" yaml >"$work/$1/config.yaml"
  cp "$work/$1/config.yaml" "$work/config.yaml"
}

# Writes each CRD of Kueue's in $work/$1/all.yaml to $work/$1/crds/NAME.
split_crds() {
  mkdir "$work/$1/crds"
  awk -v folder="$work/$1/crds" '
    function flush(  line) {
      if (is_crd) { for (line = 1; line <= count; line++) print lines[line] >(folder "/" name); close(folder "/" name) }
      is_crd = count = 0; name = ""
    }
    /^---/ { flush(); next }
    /^kind: CustomResourceDefinition/ { is_crd = 1 }
    /^  name: / && !name { name = $2 }
    { lines[++count] = $0 }
    END { flush() }' "$work/$1/all.yaml"
  [[ -s $work/$1/crds/workloads.$group ]] || stop "Kueue $1 came without its CRDs"
}

back_up() {
  local folder crd crds
  folder=$(mktemp -d "${KUEUE_BACKUP:-$HOME}/kueue-backup-XXXXXX")
  crds=$(kueue_crds)
  for crd in $crds; do
    kubectl get crd "$crd" --output yaml >"$folder/crd-$crd.yaml"
    kubectl get "$crd" --all-namespaces --output yaml >"$folder/$crd.yaml"
  done
  kubectl get "deployment/$deployment" "configmap/$config_map" --output yaml >"$folder/manager.yaml"
  if [[ -f $work/values.json ]]; then cp "$work/values.json" "$folder"; fi
  kubectl create configmap kueue-upgrade "--from-literal=plan=$plan" "--from-literal=backup=$folder" \
    "--from-literal=replicas=$replicas" --from-literal=steps=0
}

recall() { kubectl get configmap kueue-upgrade --ignore-not-found --output "jsonpath={.data.$1}"; }

mark_done() { kubectl patch configmap kueue-upgrade --patch "{\"data\": {\"steps\": \"$1\"}}" >/dev/null; }

# If the old manager has been started again, what the first steps did and saved may be out of date.
begin_again() {
  local running
  running=$(of_manager '{.spec.replicas} {.status.readyReplicas}')
  if [[ $running == [1-9]*' '[1-9]* ]]; then mark_done 0; fi
}

# step TITLE COMMAND... runs the command, unless an earlier run has got past it.
step() {
  local steps
  number=$((number + 1))
  steps=$(recall steps)
  ((number > steps)) || return 0
  echo "Step $number: $1"
  "${@:2}"
  mark_done "$number"
}

# Whether only the new manager runs, and it leads and answers its webhooks. $1 is its API version.
is_serving() {
  local pods holders pod leads=
  if kubectl get pods --selector "$manager" --no-headers | awk '$3 == "CrashLoopBackOff" && $4 > 2 { found = 1 } END { exit !found }'; then
    echo "the new manager keeps crashing. See: kubectl logs --namespace $namespace --selector $manager" >"$work/hopeless"
    return 1
  fi
  kubectl rollout status deployment "$deployment" --timeout 5s >&2 || return
  pods=$(kubectl get pods --selector "$manager" --output 'jsonpath={range .items[*]}{.metadata.name}{.metadata.deletionTimestamp} {end}') || return
  [[ $pods != *:* ]] || return
  holders=$(kubectl get leases --output 'jsonpath={.items[*].spec.holderIdentity}') || return
  for pod in $pods; do
    if [[ $holders == *"${pod}_"* ]]; then leads=yes; fi
  done
  [[ -n $leads ]] || grep -q 'leaderElect: false' "$work/config.yaml" || return
  echo "{\"apiVersion\": \"$group/$1\", \"kind\": \"ResourceFlavor\", \"metadata\": {\"generateName\": \"probe-\"}}" |
    kubectl create --dry-run=server --validate=false --filename - >/dev/null
}

# Applying a CRD leaves a conversion webhook that the new release no longer has.
apply_crds() {
  local file
  for file in "$work/$1/crds/"*; do
    if ! grep -q '^    strategy: Webhook' "$file" && kubectl get crd "${file##*/}" >/dev/null 2>&1; then
      kubectl patch crd "${file##*/}" --type merge --patch '{"spec": {"conversion": {"strategy": "None", "webhook": null}}}' >/dev/null
    fi
    kubectl apply --server-side --force-conflicts --filename "$file"
  done
}

finish() {
  local backup
  backup=$(recall backup)
  kubectl delete configmap kueue-upgrade-objects kueue-upgrade --ignore-not-found >/dev/null
  echo "Kueue is on $1. The backup is in $backup."
}
