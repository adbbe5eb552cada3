//! The migration is given up after a phase. Back on 0.12.2, nothing may be lost and admission must work.

use queueproof_lab::{
    Needs,
    Phase::{self, *},
    Scenario,
};

use crate::{hops::*, releases::*};

/// From here on Helm cannot go back, because the bundled Kueue's Cohorts and Topologies are gone.
const POINT_OF_NO_RETURN: Phase = ReplaceAlphaCrds;

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    let all = [&MOVE[..], &[Verify, ExportQueues, UpgradeKueue]].concat();
    (0..all.len()).map(move |last| after(all[..=last].to_vec()))
}

fn after(phases: Vec<Phase>) -> Scenario {
    let (last, by_helm) = (phases[phases.len() - 1], !phases.contains(&POINT_OF_NO_RETURN));
    let how = if by_helm { "by helm rollback" } else { "from a snapshot of etcd" };
    let about = format!("Given up after {last}, {how}");
    let releases: &[_] =
        if last == UpgradeKueue { &[BUNDLED, BRIDGE, TARGET] } else { &[BUNDLED, BRIDGE] };
    Scenario::new(&format!("rollback-{last}"), &about, releases, async move |lab| {
        let (platform, tenants) = busy_platform(lab).await?;
        let (migration, snapshot) = (runbook(&platform)?, lab.snapshot(BUNDLED).await?);
        for &phase in &phases {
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
