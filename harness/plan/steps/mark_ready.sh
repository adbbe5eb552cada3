# A manager that begins to wait for pods times a Workload with no PodsReady condition from its
# admission. With the condition, it looks at the pods first.
mark_ready() {
  local states='' type ready
  for type in Admitted Finished PodsReady; do states+="{.status.conditions[?(@.type==\"$type\")].status}|"; done
  ready="\"type\": \"PodsReady\", \"status\": \"True\", \"reason\": \"Started\", \"lastTransitionTime\": \"$(date -u +%FT%TZ)\""
  list "workloads.$1.$group" "$states" | awk -F '|' '$2 == "True" && $3 != "True" && $4 == ""' |
    patch_each --subresource status --type json \
      --patch "[{\"op\": \"add\", \"path\": \"/status/conditions/-\", \"value\": {$ready, \"message\": \"Marked before an upgrade\"}}]"
}
