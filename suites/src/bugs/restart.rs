//! A fault that only a restart of the manager brings out.

use queueproof_judge::{CauseCode::ChangedByRestart, Expectation};
use queueproof_lab::{Job, Kueue, Needs, Scenario};
use serde_json::json;

use crate::releases::BRIDGE;

/// It needs code because no step of a file edits a Workload.
pub(super) fn scenario() -> Scenario {
    let about = "A manager that starts undoes a priority that was set on a Workload (#14698)";
    Scenario::new("bug-14698-0.18.1", about, &[BRIDGE], async |lab| {
        Kueue::new(BRIDGE).install(lab).await?;
        lab.seed(QUEUES).await?;
        let job = Job::new("team", "raised", "team", "1").workload_priority("usual");
        let workload = lab.jobs.workload_of(&lab.start_running(job).await?).await?;
        lab.step("raise the priority of its Workload").await?;
        lab.api.merge(&workload, json!({"spec": {"priority": 900}})).await?;
        lab.restart_manager_at_rest(BRIDGE).await
    })
    .needs(Needs::RealSubjects)
    .expects(
        Expectation::of(ChangedByRestart, "Workload/team/job-raised-*")
            .with("decision.field", "spec.priority"),
    )
}

const QUEUES: &str = "
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: team}}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: plain}}
- {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: usual}, value: 1}
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: ClusterQueue
  metadata: {name: team}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [cpu, memory]
      flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 1}, {name: memory, nominalQuota: 1Gi}]}]
- apiVersion: kueue.x-k8s.io/v1beta2
  kind: LocalQueue
  metadata: {namespace: team, name: team}
  spec: {clusterQueue: team}
";
