//! The upgrade to 0.19 against jobs that have run for longer than its new timeout.

use anyhow::{Result, ensure};
use queueproof_judge::{CauseCode::*, Check::*, Expectation};
use queueproof_lab::{
    Job, Kueue, Lab, Needs, Scenario,
    rules::{QUEUE, RuleLab},
};
use queueproof_model::object::Object;
use serde_json::json;

use crate::{expected::lost_field, releases::*};

/// The eviction races the first report that the pods are ready, so one job would prove little.
const JOBS: u32 = 25;

pub(super) fn scenarios() -> Vec<Scenario> {
    let about =
        "Upgrading evicts healthy jobs that were admitted over 30 minutes earlier (predicted)";
    let shows = Scenario::new("bug-d1-0.19.2", about, &[BRIDGE, NEXT], async |lab| {
        let evicted = upgrade(lab, Kueue::new(NEXT)).await?;
        ensure!(evicted > 0, "no job lost the race this time, which does not show that none can");
        Ok(())
    })
    .expects(
        Expectation::of(QuotaLost, "Workload/team/*").with("evicted.reason", "PodsReadyTimeout"),
    )
    .expects(Expectation::of(OldWorkExposed, "Workload/team/*"))
    .expects(Expectation::of(PodDisrupted, "Pod/team/old-*").with("how", "stopped"))
    // Those that have not been admitted again by the checkpoint.
    .allows(lost_field("Workload/team/*", "status.admission.*"));
    let about = "With the gate DisableWaitForPodsReady, the upgrade evicts no old job";
    let remedy = Scenario::new("bug-d1-remedy-0.19.2", about, &[BRIDGE, NEXT], async |lab| {
        upgrade(lab, Kueue::new(NEXT).gate("DisableWaitForPodsReady", true)).await.map(drop)
    });
    [shows, remedy].map(|it| it.needs(Needs::RealSubjects).requires(&[WorkUndisturbed])).into()
}

/// Returns how many of the old jobs were evicted.
async fn upgrade(lab: &Lab, to: Kueue) -> Result<usize> {
    let bench = RuleLab::new(lab, &Kueue::new(BRIDGE), None, AdmissionRules).await?;
    let new_case = bench.new_case("team").await?;
    lab.step("start jobs, and make them hours old").await?;
    let old_job = |number| Job::new("team", &format!("old-{number}"), QUEUE, "100m");
    let jobs = Vec::from_iter((0..JOBS).map(old_job));
    for job in &jobs {
        new_case.submit(job).await?;
    }
    for job in &jobs {
        new_case.wait_for(&job.runs_all_pods()).await?;
        lab.jobs.backdate(job).await?;
    }
    lab.checkpoint("before", BRIDGE).await?;
    lab.step("upgrade Kueue").await?;
    // A manager that starts as a follower puts off its Workloads for up to a lease, and so mostly
    // loses the race. This one finds the lease free, and mostly has it in time.
    let no_overlap =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    to.value("controllerManager.strategy", no_overlap).install(lab).await?;
    // It starts only once the new manager has caught up with what was there before.
    lab.start_running(Job::new("team", "new", QUEUE, "0")).await?;
    lab.checkpoint("upgraded", NEXT).await?;
    let mut evicted = 0;
    for job in &jobs {
        // The condition stays, even if the job has been admitted again.
        evicted += usize::from(lab.jobs.workload_of(job).await?.condition("Evicted").is_some());
    }
    Ok(evicted)
}
