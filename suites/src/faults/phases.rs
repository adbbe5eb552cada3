//! Mistakes in what the phases do to objects and CRDs.

use anyhow::Result;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{Lab, Mistake, Needs, Phase, Platform, Scenario};
use serde_json::json;

use super::FLAVOR;
use crate::{
    expected::{failure, lost_field},
    hops::*,
    queues::*,
    releases::*,
};

pub(super) fn scenarios() -> impl Iterator<Item = Scenario> {
    let on_real_kueue = [
        early_pruning(),
        dropped_admission_checks(),
        kept_topology_name(),
        restore_over_terminating(),
        leftover_conversion(),
    ];
    [stale_managed_fields(), flattened_cohorts()]
        .into_iter()
        .chain(on_real_kueue.map(|it| it.needs(Needs::RealSubjects)))
}

fn stale_managed_fields() -> Scenario {
    let about = "Without the managedFields clean-up, every object looks fine and admission jams";
    let running = "Workload/analytics/job-nightly-etl-*";
    Scenario::new("fault-stale-managed-fields", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        let (platform, tenants) = busy_platform(lab).await?;
        let migration = runbook(&platform)?.with(Mistake::KeepManagedFields);

        move_to_external_kueue(lab, &tenants, async |phase| migration.run(&[phase]).await).await?;
        platform.upgrade("5.3").await?;
        migration.run(&[Phase::UpgradeKueue]).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        migration.run(&[Phase::Verify]).await?;
        tenants.hand_over_quota(lab).await
    })
    // Which other objects keep such an entry depends on which the managers happened to rewrite.
    .expects(Expectation::of(StaleManagedFields, "*").with("version", "v1beta1"))
    .expects(Expectation::of(StaleManagedFields, running).with("version", "v1beta1"))
    .expects(Expectation::of(QuotaHeld, running).with("job", "nightly-etl").with("state", "ended"))
    .expects(Expectation::of(NotStarted, "Job/analytics/report"))
    // The manager cannot write that condition to those Workloads either.
    .allows(Expectation::of(PodsReadyWrong, "Workload/*").with("says", false))
    .remark(OWN_PLATFORM)
}

fn flattened_cohorts() -> Scenario {
    let about = "A restore that forgets Cohort parents cuts queues off from their quota";
    let orphan = |cohort: &str, parent: &str| {
        lost_field(&format!("Cohort/{cohort}"), "spec.parentName").with("before", parent)
    };
    Scenario::new("fault-flattened-cohorts", about, &[BUNDLED, BRIDGE], async |lab| {
        let (platform, tenants) = busy_platform(lab).await?;
        let migration = runbook(&platform)?.with(Mistake::ForgetCohortParents);
        move_to_external_kueue(lab, &tenants, async |phase| migration.run(&[phase]).await).await
    })
    // Kueue refuses a Cohort that has limits and no parent.
    .expects(failure("Cohort/research", "*parent*"))
    .expects(failure("Cohort/production", "*parent*"))
    .expects(Expectation::of(Gone, "Cohort/research"))
    .expects(Expectation::of(Gone, "Cohort/production"))
    .expects(orphan("perception", "research"))
    .expects(orphan("language", "research"))
    .expects(orphan("reporting", "production"))
    .expects(Expectation::of(NotStarted, "Job/search/after-move"))
    .remark(OWN_PLATFORM)
}

async fn nothing(_: &Lab) -> Result<()> {
    Ok(())
}

fn topology_takes_effect() -> Expectation {
    Expectation::of(TopologyTakesEffect, FLAVOR)
        .with("from", "Kueue 0.12.2")
        .with("to", "Kueue 0.18.1")
}

/// The move to the external Kueue with one mistake, and with `then` before its checkpoint.
fn mistaken(
    name: &str,
    about: &str,
    mistake: Mistake,
    set_up: impl AsyncFn(&Lab) -> Result<()> + Copy + 'static,
    then: impl AsyncFn(&Lab) -> Result<()> + Copy + 'static,
) -> Scenario {
    Scenario::new(&format!("fault-{name}"), about, &[BUNDLED, BRIDGE], async move |lab| {
        let platform = Platform::install(lab, "5.1").await?;
        one_busy_project(lab).await?;
        set_up(lab).await?;
        lab.checkpoint("bundled", BUNDLED).await?;
        lab.carry_on(runbook(&platform)?.with(mistake).run(&MOVE)).await?;
        then(lab).await?;
        lab.checkpoint("external", BRIDGE).await
    })
    .remark(OWN_PLATFORM)
}

fn early_pruning() -> Scenario {
    let about = "storedVersions says v1beta2 while etcd still holds v1beta1";
    let pruned = |object| Expectation::of(PrunedBeforeRewrite, object).with("version", "v1beta1");
    mistaken("early-pruning", about, Mistake::PruneBeforeRewrite, nothing, nothing)
        .expects(pruned("Workload/analytics/job-etl-*"))
        // Which others are left depends on which the new manager happened to rewrite.
        .allows(pruned("*"))
}

fn dropped_admission_checks() -> Scenario {
    let about = "A rewrite that drops admission checks lets work in unchecked";
    let unchecked = async |lab: &Lab| lab.probe(&[job("unchecked").queue("invoicing")]).await;
    let mistake = Mistake::DropAdmissionChecks;
    let check = "spec.admissionChecksStrategy.admissionChecks[budget]";
    mistaken("dropped-admission-checks", about, mistake, add_checked_queue, unchecked)
        .expects(lost_field("ClusterQueue/invoicing", check))
}

fn kept_topology_name() -> Scenario {
    let about =
        "A topologyName that did nothing takes effect, and shuts plain jobs out of its flavor";
    let mixed_queue = async |lab: &Lab| {
        add_flavor(lab, "plain", json!({})).await?;
        add_queue(lab, "analytics", "mixed", &[("default-flavor", "4"), ("plain", "0")]).await?;
        lab.probe(&[job("before").queue("mixed")]).await
    };
    let same_job = async |lab: &Lab| lab.probe(&[job("after").queue("mixed")]).await;
    mistaken("kept-topology-name", about, Mistake::KeepTopologyName, mixed_queue, same_job)
        .expects(topology_takes_effect())
        .expects(
            Expectation::of(NotStarted, "Job/analytics/after")
                .with("progress.said", "*supports only TopologyAwareScheduling*"),
        )
}

fn restore_over_terminating() -> Scenario {
    let about =
        "A restore over a flavor that is terminating succeeds, and does not stop its deletion";
    // Kueue's own finalizer is no sure hold, as `bug-flavor-release-*` shows.
    let hold = async |lab: &Lab| {
        let finalizers = ["kueue.x-k8s.io/resource-in-use", "example.com/hold"];
        lab.edit(FLAVOR, json!({"metadata": {"finalizers": finalizers}})).await
    };
    mistaken("restore-over-terminating", about, Mistake::RestoreOverTerminating, hold, nothing)
        .expects(Expectation::of(Terminating, FLAVOR))
        .expects(Expectation::of(FieldNotDropped, FLAVOR).with("field", "spec.topologyName"))
        .expects(topology_takes_effect())
}

fn leftover_conversion() -> Scenario {
    let about =
        "CRDs that are merged keep the old conversion webhook, so that flavors cannot be read";
    let plain_flavor = async |lab: &Lab| add_flavor(lab, "plain", json!({})).await;
    mistaken("leftover-conversion", about, Mistake::MergeCrds, plain_flavor, nothing)
        .expects(Expectation::of(LeftoverWebhook, "CustomResourceDefinition/*"))
        .expects(
            Expectation::of(Unreadable, "*/resourceflavors.*")
                .with("error", "conversion webhook *"),
        )
        // The new manager cannot read them either, so the runbook never comes to its restore.
        .expects(Expectation::of(NoLeader, "Lease"))
        .expects(failure("Step/install-kueue", "* for Kueue 0.18.1 to serve*"))
        .expects(Expectation::of(Gone, "Topology/default"))
        .expects(Expectation::of(Gone, FLAVOR))
        .expects(Expectation::of(Gone, "Cohort/cluster"))
        .expects(
            Expectation::of(HelmValueChanged, "HelmRelease/hopsworks")
                .with("field", "*kueue.enabled")
                .with("before", true)
                .with("after", false),
        )
}
