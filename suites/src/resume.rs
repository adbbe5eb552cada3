//! The migration is stopped or hit, and run again. Each story must end as `upgrade-5.1` does.

use anyhow::Result;
use itertools::Itertools;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Fault, Lab, Migration, Needs,
    Phase::{self, *},
    Scenario,
};

use crate::{hops::*, queues::*, releases::*};

pub(crate) fn scenarios() -> [Scenario; 7] {
    let sweep = |name: &str, phases: &'static [Phase]| {
        let about = format!("Stopped after each write of {}", phases.iter().join(", "));
        let run = async move |migration: &Migration<'_>, phase| match phases.contains(&phase) {
            true => migration.stop_after_each_write(phase).await,
            false => migration.run(&[phase]).await,
        };
        interrupted(&format!("sweep-{name}"), &about, run).needs(Needs::RealSubjects).nightly()
    };
    let stops = "Seven phases are stopped once each, and the runbook is run again";
    let kills = "The manager is killed in the middle of two phases";
    let restarts = "The API server is restarted in the middle of three phases";
    [
        interrupted("sample", stops, stopped_once),
        interrupted("manager-killed", kills, manager_killed).needs(Needs::RealSubjects),
        interrupted("api-server-restarted", restarts, api_server_restarted)
            .needs(Needs::RealSubjects),
        job_in_the_gap(),
        sweep(
            "move",
            &[Backup, RemoveBundled, ReplaceAlphaCrds, InstallKueue, EnablePlatform, ExportQueues],
        ),
        sweep("storage", &[MigrateStorage]),
        sweep("upgrade", &[UpgradeKueue]),
    ]
}

/// The path of `upgrade-5.1` without Spark, with each phase run by `run`.
fn interrupted(
    name: &str,
    about: &str,
    run: impl AsyncFn(&Migration, Phase) -> Result<()> + Copy + 'static,
) -> Scenario {
    Scenario::new(&format!("resume-{name}"), about, &[BUNDLED, BRIDGE, TARGET], async move |lab| {
        let (platform, tenants) = busy_platform(lab).await?;
        let migration = runbook(&platform)?;
        move_to_external_kueue(lab, &tenants, async |phase| run(&migration, phase).await).await?;
        run(&migration, ExportQueues).await?;
        platform.upgrade("5.3").await?;
        run(&migration, UpgradeKueue).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        migration.run(&[Verify]).await?;
        use_the_upgraded_kueue(lab, &tenants).await?;
        lab.checkpoint("end", TARGET).await
    })
    .requires(&checks_of_a_busy_upgrade())
    .remark(OWN_PLATFORM)
}

async fn stopped_once(migration: &Migration<'_>, phase: Phase) -> Result<()> {
    let write = match phase {
        // Helm is killed.
        RemoveBundled | EnablePlatform => 1,
        Backup => 2,
        // Some Cohorts are deleted.
        ReplaceAlphaCrds => 5,
        // Some objects are restored.
        InstallKueue => 25,
        MigrateStorage | UpgradeKueue => 30,
        _ => return migration.run(&[phase]).await,
    };
    migration.stop_after(phase, write).await?;
    match MOVE.iter().position(|it| *it == phase) {
        Some(last) => migration.run(&MOVE[..=last]).await,
        None => migration.run(&[phase]).await,
    }
}

async fn manager_killed(migration: &Migration<'_>, phase: Phase) -> Result<()> {
    match phase {
        MigrateStorage | UpgradeKueue => migration.run_under(Fault::KillManager, phase, 10).await,
        _ => migration.run(&[phase]).await,
    }
}

async fn api_server_restarted(migration: &Migration<'_>, phase: Phase) -> Result<()> {
    match phase {
        InstallKueue | MigrateStorage | UpgradeKueue => {
            migration.run_under(Fault::RestartApiServer, phase, 10).await
        }
        _ => migration.run(&[phase]).await,
    }
}

fn job_in_the_gap() -> Scenario {
    let about = "A job made while no Kueue runs starts outside quota, and the next Kueue stops it and starts it over";
    Scenario::new("resume-job-in-the-gap", about, &[BUNDLED, BRIDGE], in_the_gap)
        .needs(Needs::RealSubjects)
        .expects(
            Expectation::of(PodBeforeAdmission, "Job/analytics/in-the-gap")
                .with("circumstance", "no-leader"),
        )
        .expects(Expectation::of(PodDisrupted, "Pod/analytics/in-the-gap-*").with("how", "stopped"))
        .remark(OWN_PLATFORM)
}

async fn in_the_gap(lab: &Lab) -> Result<()> {
    let platform = small_platform(lab, "5.1").await?;
    let migration = runbook(&platform)?;
    migration.run(&MOVE[..3]).await?;
    lab.step("submit a job while no Kueue runs").await?;
    let job = lab.start_running(job("in-the-gap")).await?;
    migration.run(&MOVE[3..]).await?;
    lab.must_start(&[&job]).await?;
    lab.checkpoint("external", BRIDGE).await
}
