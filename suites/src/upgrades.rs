//! The upgrade paths.

use anyhow::Result;
use futures::try_join;
use queueproof_judge::{CauseCode::*, Check::*, Expectation};
use queueproof_lab::{
    Flux, Kueue, Lab, Migration, Needs, Operator,
    Phase::{self, *},
    Scenario,
    hyperpod::migrate_as_hyperpod_does,
};
use serde_json::json;

use crate::{
    expected::{failure, lost_field},
    hops::*,
    queues::*,
    releases::*,
    spark_users::SparkUsers,
    tenants::Tenants,
};

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let from_platforms = ["5.1", "5.2.0", "5.2.1"].map(|version| from_bundled(version, 1));
    from_platforms.into_iter().chain([direct(), hyperpod()])
}

/// With this many copies of the seed.
pub(crate) fn from_bundled(version: &'static str, copies: usize) -> Scenario {
    let about = format!(
        "Platform {version} moves from its bundled Kueue to 0.20, under live queues and jobs"
    );
    platform_upgrade(&format!("upgrade-{version}"), &about, &[], async move |lab| {
        let run = async |migration: &Migration, phase| migration.run(&[phase]).await;
        upgrade_platform(lab, version, copies, run).await
    })
}

/// `more` are the releases that it needs beside Kueue's and the Spark operator.
pub(crate) fn platform_upgrade(
    name: &str,
    about: &str,
    more: &[&str],
    story: impl AsyncFn(&Lab) -> Result<()> + 'static,
) -> Scenario {
    Scenario::new(name, about, &[&[BUNDLED, BRIDGE, TARGET, KUBEFLOW], more].concat(), story)
        .requires(&checks_of_a_busy_upgrade())
        .requires(&[SparkArithmetic])
        .remark(OWN_PLATFORM)
}

/// `run` runs one phase that changes the cluster.
pub(crate) async fn upgrade_platform(
    lab: &Lab,
    version: &str,
    copies: usize,
    run: impl AsyncFn(&Migration, Phase) -> Result<()>,
) -> Result<()> {
    let (operator, (platform, tenants)) =
        try_join!(Operator::install(lab, KUBEFLOW), crowded_platform(lab, version, copies))?;
    operator.until_serving().await?;
    let spark = SparkUsers::start_jobs(lab).await?;
    spark.run_unqueued(lab, "bundled").await?;

    // Only 5.1 ships the migration. To end on its chart would downgrade a later platform.
    let migration = runbook(&platform)?;
    let migration = if version == "5.1" { migration } else { migration.enabling("5.3") };
    move_to_external_kueue(lab, &tenants, async |phase| run(&migration, phase).await).await?;
    // After the checkpoint, so that a loss is judged and does not merely stop the story.
    migration.run(&[Verify]).await?;
    spark.run_unqueued(lab, "external").await?;
    let is_in_git = Flux::of(lab).is_some();
    if version == "5.1" || is_in_git {
        migration.run(&[ExportQueues]).await?;
    }
    if version == "5.1" {
        platform.upgrade("5.3").await?;
    }
    let restarted = spark.start_between_the_steps(lab).await?;
    run(&migration, UpgradeKueue).await?;
    lab.must_start(&[&restarted]).await?;
    lab.checkpoint("upgraded", TARGET).await?;
    migration.run(&[Verify]).await?;
    if is_in_git {
        migration.import_queues().await?;
    }

    use_the_upgraded_kueue(lab, &tenants).await?;
    SparkUsers::run_all_queued(lab).await?;
    lab.checkpoint("end", TARGET).await
}

fn direct() -> Scenario {
    let about = "Kueue 0.18.1 goes to 0.19.2 in one step, and then refuses a slice size below 1";
    Scenario::new("upgrade-direct-0.19", about, &[BRIDGE, NEXT], async |lab| {
        Kueue::new(BRIDGE).install(lab).await?;
        add_defaults(lab).await?;
        let tenants = Tenants::start_jobs(lab).await?;
        let empty_slices =
            bare_workload(json!({"podSetSliceRequiredTopology": RACK, "podSetSliceSize": 0}));
        lab.propose("Workload/sandbox/sliced", empty_slices.clone()).await?;
        lab.checkpoint("before", BRIDGE).await?;

        lab.step("upgrade Kueue").await?;
        // Without the gate, it could evict the jobs that are hours old.
        Kueue::new(NEXT).gate("DisableWaitForPodsReady", true).install(lab).await?;
        lab.checkpoint("upgraded", NEXT).await?;

        tenants.serve_those_who_wait(lab).await?;
        tenants.submit_new_work(lab, "after-upgrade", |job| job).await?;
        lab.step("propose a Workload with a slice size of 0").await?;
        let proposal = lab.propose("Workload/sandbox/sliced", empty_slices);
        lab.refuses("*podSetSliceSize*greater than 0*", proposal).await?;
        lab.checkpoint("end", NEXT).await
    })
    .needs(Needs::RealSubjects)
    .requires(&checks_of_a_busy_upgrade())
    .requires(&[RefusalsHold])
}

fn hyperpod() -> Scenario {
    let about = "AWS HyperPod's manual procedure loses ClusterQueues and admission checks on upstream Kueue, and stops its jobs";
    let (workload, refused) =
        ("Workload/analytics/job-etl-*", "*whenCanBorrow: Unsupported value: \"Borrow\"*");
    Scenario::new("upgrade-hyperpod", about, &[BUNDLED, BRIDGE], async |lab| {
        Kueue::new(BUNDLED).install(lab).await?;
        add_defaults(lab).await?;
        one_busy_project(lab).await?;
        add_checked_queue(lab).await?;
        // Only a queue that does not have the default policy is restored, and so can lose its checks.
        let spec = json!({
            "admissionChecks": ["budget"],
            "flavorFungibility": {"whenCanBorrow": "TryNextFlavor"},
            "resourceGroups": quota(&[("default-flavor", "4")]),
        });
        add_queue_with(lab, "analytics", "audited", spec).await?;
        lab.create("Cohort/team", json!({"spec": {"parent": "cluster"}})).await?;
        lab.create("Topology/zones", json!({"spec": {"levels": [{"nodeLabel": ZONE}]}})).await?;
        lab.checkpoint("before", BUNDLED).await?;

        migrate_as_hyperpod_does(lab, BRIDGE).await?;
        lab.checkpoint("restored", BRIDGE).await
    })
    .needs(Needs::RealSubjects)
    .expects(failure("ClusterQueue/invoicing", refused))
    .expects(failure("ClusterQueue/other", refused))
    .expects(Expectation::of(Gone, "ClusterQueue/invoicing"))
    .expects(Expectation::of(Gone, "ClusterQueue/other"))
    .expects(lost_field(
        "ClusterQueue/audited",
        "spec.admissionChecksStrategy.admissionChecks[budget]",
    ))
    .expects(Expectation::of(QueueInactive, "LocalQueue/analytics/invoicing"))
    .expects(Expectation::of(QueueInactive, "LocalQueue/analytics/other"))
    .expects(Expectation::of(PodDisrupted, "Pod/analytics/etl-*").with("how", "stopped"))
    .expects(Expectation::of(WorkloadDeleted, workload))
    .expects(failure(workload, "*unknown field \"spec.priorityClassSource\""))
    .expects(Expectation::of(WorkloadReplaced, workload))
    .expects(lost_field(workload, "status.admission.*"))
    // Whether the Workload or the pod goes first is a race.
    .allows(
        Expectation::of(EarlyRelease, workload)
            .with("kind", "Job")
            .with("freed_by.code", "deletion"),
    )
    .remark("The procedure was written for HyperPod's own build of Kueue, and this is upstream's.")
}
