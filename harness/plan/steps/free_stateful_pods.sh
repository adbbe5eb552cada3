free_stateful_pods() {
  local parent='{.metadata.annotations.kueue\.x-k8s\.io/pod-suspending-parent}'
  list pods "$parent|{.metadata.ownerReferences[?(@.controller==true)].kind}|{.metadata.finalizers[*]}" --selector "$group/managed=true" |
    awk -F '|' -v own="$group/managed" '$2 && $3 == "StatefulSet" && index($4, own)' |
    patch_each --patch "{\"metadata\": {\"\$deleteFromPrimitiveList/finalizers\": [\"$group/managed\"]}}"
}
