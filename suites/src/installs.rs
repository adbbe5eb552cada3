//! Fresh installs, and a cluster that is rebuilt from exported queues.

use anyhow::Result;
use queueproof_judge::Check::{self, *};
use queueproof_lab::{Kueue, Lab, Needs, Operator, Phase::*, Platform, Scenario};
use serde_json::json;

use crate::{hops::*, queues::*, releases::*, spark_users::SparkUsers};

pub(crate) const CHECKS: &[Check] = &[
    ObjectsKept,
    MeaningKept,
    QueuesStayActive,
    WorkUndisturbed,
    WithinQuota,
    StartedInTime,
    SparkArithmetic,
];

pub(crate) fn scenarios() -> [Scenario; 3] {
    [by_helm(), rendered(), exported()].map(|it| it.needs(Needs::RealSubjects).remark(OWN_PLATFORM))
}

pub(crate) fn kueue() -> Kueue {
    Kueue::new(TARGET).queueing_spark()
}

pub(crate) async fn platform_with_projects(lab: &Lab) -> Result<Platform<'_>> {
    let platform = Platform::install(lab, "5.3").await?;
    lab.step("start the projects and a job").await?;
    for project in PROJECTS {
        add_project(lab, project).await?;
    }
    lab.start_running(job("etl")).await?;
    lab.checkpoint("installed", TARGET).await?;
    Ok(platform)
}

pub(crate) async fn end_with_spark_jobs(operator: &Operator<'_>) -> Result<()> {
    operator.until_serving().await?;
    SparkUsers::run_all_queued(operator.lab).await?;
    operator.lab.checkpoint("end", TARGET).await
}

fn by_helm() -> Scenario {
    let about = "Kueue 0.20 and then platform 5.3. Defaults are made only when missing, and an uninstall keeps the queues";
    Scenario::new("fresh-install", about, &[TARGET, KUBEFLOW], async |lab| {
        let operator = Operator::install(lab, KUBEFLOW).await?;
        kueue().install(lab).await?;
        let platform = platform_with_projects(lab).await?;

        // The Topology must come back, and the Cohort must keep its 8 CPU.
        lab.lose("Topology/default").await?;
        platform.set("5.3", "hw-kueue.defaults.quota.cpu", "2").await?;
        lab.checkpoint("other-values", TARGET).await?;

        Kueue::uninstall(lab).await?;
        kueue().install(lab).await?;
        lab.checkpoint("reinstalled", TARGET).await?;

        end_with_spark_jobs(&operator).await
    })
    .requires(CHECKS)
}

fn rendered() -> Scenario {
    let about = "Kueue's chart is rendered and applied with its CRDs, as Argo CD does, and then comes platform 5.3";
    Scenario::new("fresh-install-rendered", about, &[TARGET, KUBEFLOW], async |lab| {
        let operator = Operator::install(lab, KUBEFLOW).await?;
        kueue().install_rendered(lab).await?;
        platform_with_projects(lab).await?;

        lab.step("sync again").await?;
        kueue().install_rendered(lab).await?;
        end_with_spark_jobs(&operator).await
    })
    .requires(CHECKS)
}

fn exported() -> Scenario {
    let about =
        "The file of export-queues rebuilds the queues on a cluster with no Kueue object or CRD";
    Scenario::new("fresh-install-exported", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        let platform = Platform::install(lab, "5.1").await?;
        lab.seed(crate::tenants::QUEUES).await?;
        lab.checkpoint("bundled", BUNDLED).await?;
        let migration = runbook(&platform)?;
        migration.run(&MOVE).await?;
        migration.run(&[ExportQueues]).await?;
        lab.checkpoint("external", BRIDGE).await?;

        Kueue::uninstall(lab).await?;
        lab.erase_kueue().await?;
        Kueue::new(TARGET).install(lab).await?;
        migration.import_queues().await?;
        activate_check(lab, "budget").await?;
        activate_check(lab, "audit").await?;
        lab.checkpoint("rebuilt", TARGET).await?;

        // This queue and its Cohorts have no quota, so it admits only if the tree is whole.
        lab.create("LocalQueue/analytics/other", json!({"spec": {"clusterQueue": "ranking"}}))
            .await?;
        lab.probe(&[job("after-rebuild")]).await
    })
    .requires(&[ObjectsKept, MeaningKept, QueuesStayActive, WithinQuota])
}
