check_spark() {
  local crd=sparkapplications.sparkoperator.k8s.io found running
  found=$(kubectl get crd "$crd" --ignore-not-found --output name)
  [[ -n $found ]] || stop "the plan queues Spark applications, and this cluster has no CRD of them"
  running=$(list "$crd" '{.status.applicationState.state}' --selector "$group/queue-name" |
    awk -F '|' '$2 !~ /^(COMPLETED|FAILED|SUSPENDED)$/ { split($1, it, " "); print it[4] "/" it[3] }')
  [[ -z $running || ${KUEUE_RESTART_SPARK:-} == yes ]] ||
    stop "these Spark applications would restart. Let them end, or set KUEUE_RESTART_SPARK=yes: $running"
}
