//! The migration is given up after a phase. Back on 0.12.2, nothing may be lost and admission must work.

use queueproof_lab::{
    Needs,
    Phase::{self, *},
    Scenario,
};

use crate::{hops::*, releases::*};

/// From here on Helm cannot go back, because the bundled Kueue's Cohorts and Topologies are gone.
const POINT_OF_NO_RETURN: Phase = ReplaceAlphaCrds;

fn all_phases() -> Vec<Phase> {
    [&MOVE[..], &[Verify, ExportQueues, UpgradeKueue]].concat()
}

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    (0..all_phases().len()).map(after)
}

fn after(last: usize) -> Scenario {
    let phases = all_phases();
    let by_helm = !phases[..=last].contains(&POINT_OF_NO_RETURN);
    let about = format!(
        "Given up after {}, {}",
        phases[last],
        if by_helm { "by helm rollback" } else { "from a snapshot of etcd" }
    );
    let releases = if phases[last] == UpgradeKueue {
        &[BUNDLED, BRIDGE, TARGET][..]
    } else {
        &[BUNDLED, BRIDGE]
    };
    Scenario::new(&format!("rollback-{}", phases[last]), &about, releases, async move |lab| {
        let (platform, tenants) = busy_platform(lab, "5.1").await?;
        let (migration, snapshot) = (runbook(&platform)?, lab.snapshot(BUNDLED).await?);
        for &phase in &all_phases()[..=last] {
            if phase == UpgradeKueue {
                platform.upgrade("5.3").await?;
            }
            migration.run(&[phase]).await?;
        }

        if by_helm {
            platform.roll_back().await?
        } else {
            lab.restore(&snapshot).await?
        }
        lab.checkpoint("rolled-back", BUNDLED).await?;
        tenants.serve_those_who_wait(lab).await?;
        tenants.submit_new_work(lab, "after-rollback", |job| job).await?;
        lab.checkpoint("end", BUNDLED).await
    })
    .needs(Needs::RealSubjects)
    .requires(&checks_of_a_busy_upgrade())
    .remark(OWN_PLATFORM)
}
