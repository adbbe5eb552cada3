//! What a user must be told of: the same cases before the upgrade and after it. The new charge for
//! Spark is in `spark-kubeflow-recharged`.

use anyhow::Result;
use queueproof_judge::Check::*;
use queueproof_lab::{
    Job, Kueue, Needs, Scenario,
    rules::{Case, QUEUE, RuleLab},
};
use serde_json::json;

use crate::releases::*;

pub(crate) fn scenario() -> Scenario {
    let about = "From 0.18.1 to 0.20, unready work is evicted, Ray costs more, a default priority applies and v1beta1 goes";
    Scenario::new("settings-changes", about, &[BRIDGE, TARGET], async |lab| {
        lab.seed(include_str!("../fixtures/queues/ray-kinds.yaml")).await?;
        let bench = RuleLab::new(lab, &Kueue::new(BRIDGE), None, AdmissionRules).await?;
        lab.create("WorkloadPriorityClass/default", json!({"value": 77})).await?;
        cases(&bench, false).await?;
        lab.step("upgrade Kueue").await?;
        Kueue::new(TARGET).install(lab).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        cases(&bench, true).await
    })
    .needs(Needs::RealSubjects)
    .requires(&[AdmissionRules, RefusalsHold])
}

async fn cases(bench: &RuleLab<'_>, is_upgraded: bool) -> Result<()> {
    let when = if is_upgraded { "after the upgrade" } else { "before the upgrade" };
    let about = |what| format!("{what}, {when}");
    let unready = async |case: &Case| unready(case, is_upgraded).await;
    bench.case("C1", &about("work that is not ready"), unready).await?;
    let ray = async |case: &Case| ray(case, is_upgraded).await;
    bench.case("C2", &about("Ray's submitter sidecar"), ray).await?;
    let priority = async |case: &Case| priority(case, is_upgraded).await;
    bench.case("C3", &about("a job with no priority class"), priority).await?;
    let old_manifest = async |case: &Case| old_manifest(case, is_upgraded).await;
    bench.case("C4", &about("a v1beta1 manifest"), old_manifest).await
}

async fn unready(case: &Case<'_>, is_upgraded: bool) -> Result<()> {
    let job =
        case.competing_job().with("spec.template.spec.nodeSelector", json!({"hardware": "absent"}));
    let evicted = job.workload().marked("Evicted", "PodsReadyTimeout");
    case.submit(&job).await?;
    case.see(job.pod()).await?;
    case.will_stop(&job).await?;
    case.lab().jobs.backdate(&job).await?;
    if is_upgraded {
        case.see(evicted).await?;
    } else {
        case.never([evicted.clone()]).await?;
        case.watch_for(evicted).await?;
    }
    case.delete(&job).await
}

async fn ray(case: &Case<'_>, is_upgraded: bool) -> Result<()> {
    let head = json!({"containers": [{"name": "head", "image": "ray", "resources": {"requests": {"cpu": "1"}}}]});
    let job = Job::from_manifest(json!({
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"namespace": case.namespace, "name": "train"},
        "spec": {
            "submissionMode": "SidecarMode",
            "shutdownAfterJobFinishes": true,
            "rayClusterSpec": {"headGroupSpec": {"template": {"spec": head}}},
        },
    }));
    let charge = json!([{"resourceUsage": {"cpu": if is_upgraded { "1500m" } else { "1" }}}]);
    case.submit(&job.clone().queue(QUEUE)).await?;
    case.see(job.is_admitted().with("status.admission.podSetAssignments", charge)).await?;
    case.delete(&job).await?;
    case.see(job.workload().none()).await.map(drop)
}

async fn priority(case: &Case<'_>, is_upgraded: bool) -> Result<()> {
    let job = case.run(case.competing_job()).await?;
    case.see(job.workload().with("spec.priority", if is_upgraded { 77 } else { 0 })).await.map(drop)
}

async fn old_manifest(case: &Case<'_>, is_upgraded: bool) -> Result<()> {
    let proposal =
        case.lab().propose("ClusterQueue/old", json!({"apiVersion": "kueue.x-k8s.io/v1beta1"}));
    if is_upgraded { case.lab().refuses("*not f*nd*", proposal).await } else { proposal.await }
}
