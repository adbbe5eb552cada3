has_stopped() {
  local pods
  pods=$(kubectl get pods --selector "$manager" --output name) && [[ -z $pods ]]
}

stop_manager() {
  kubectl scale deployment "$deployment" --replicas 0
  wait_for 'the manager to stop' has_stopped
}
