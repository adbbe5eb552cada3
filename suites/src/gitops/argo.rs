//! Under Argo CD, with self-heal and pruning on.

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{Argo, Kueue, Lab, Operator, Scenario, helm::KUEUE};
use queueproof_model::{gitops::RESOURCES_FINALIZER, object::Object};
use serde_json::{Value, json};

use crate::{
    faults::with_alpha_crds_refused,
    hops::*,
    installs::{CHECKS, end_with_spark_jobs, kueue, platform_with_projects},
    queues::*,
    releases::*,
    tenants::Tenants,
};

pub(super) fn scenarios() -> [Scenario; 4] {
    [
        fresh_install(),
        upgrade(),
        resources_finalizer(),
        with_alpha_crds_refused(straight_bump(), "Step/change the Application's version"),
    ]
}

fn scenario(
    name: &str,
    about: &str,
    releases: &[&str],
    story: impl AsyncFn(&Lab, &Argo) -> Result<()> + 'static,
) -> Scenario {
    Scenario::new(name, about, &[releases, &Argo::RELEASES].concat(), async move |lab| {
        story(lab, &Argo::install(lab).await?).await
    })
}

fn fresh_install() -> Scenario {
    let about = "Argo CD syncs Kueue 0.20 and then platform 5.3. Deleting Kueue's Application keeps every queue";
    scenario("fresh-install-argocd", about, &[TARGET, KUBEFLOW], async |lab, argo| {
        let operator = Operator::install(lab, KUBEFLOW).await?;
        let no_disk =
            kueue().setting("resources.excludeResourcePrefixes", json!(["ephemeral-storage"]));
        argo.sync_kueue(&no_disk.value("fullnameOverride", KUEUE.name), &json!({})).await?;
        platform_with_projects(lab).await?;
        argo.delete(KUEUE).await?;
        lab.outlast_stale_views().await?;
        lab.checkpoint("without-application", TARGET).await?;
        end_with_spark_jobs(&operator).await
    })
    .requires(CHECKS)
    .remark(OWN_PLATFORM)
}

/// Those that Kueue has written into its CRDs and webhooks.
async fn certificates(lab: &Lab) -> Result<Vec<Value>> {
    let mut found = Vec::new();
    for crd in lab.api.list(&Kind::crd(), "").await? {
        found.push(crd.at("spec.conversion.webhook.clientConfig.caBundle").clone());
    }
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let all = lab.api.list(&Kind::new("admissionregistration.k8s.io/v1", kind), "").await?;
        for webhook in all.iter().flat_map(|it| it.list("webhooks")) {
            found.push(webhook.at("clientConfig.caBundle").clone());
        }
    }
    found.retain(Value::is_string);
    Ok(found)
}

/// It is a fight if Argo CD sees a difference, syncs again, or takes a certificate away.
async fn leave_the_certificates_alone(lab: &Lab, argo: &Argo<'_>) -> Result<()> {
    lab.step("let Argo CD compare again").await?;
    let (first, written) = (argo.refresh(KUEUE).await?, certificates(lab).await?);
    lab.outlast_stale_views().await?;
    let last = argo.refresh(KUEUE).await?;
    let differing = last.list("status.resources").iter().filter(|it| it["status"] != "Synced");
    let differing = Vec::from_iter(differing.map(|it| it.text("name")));
    ensure!(differing.is_empty(), "Argo CD wants to change {differing:?}");
    let started = "status.operationState.startedAt";
    ensure!(first.at(started) == last.at(started), "Argo CD synced again");
    let are_kept = !written.is_empty() && certificates(lab).await? == written;
    ensure!(are_kept, "the certificates have changed");
    let remark = format!(
        "Argo CD left alone the {} certificates that Kueue had written, and stayed in sync.",
        written.len()
    );
    lab.session.remark(remark).await
}

fn upgrade() -> Scenario {
    let about = "Argo CD takes Kueue from 0.18.1 to 0.20 under running work, and leaves Kueue's certificates alone";
    scenario("upgrade-argocd", about, &[BRIDGE, TARGET], async |lab, argo| {
        argo.sync_kueue(&Kueue::new(BRIDGE), &json!({})).await?;
        add_defaults(lab).await?;
        let tenants = Tenants::start_jobs(lab).await?;
        lab.checkpoint("before", BRIDGE).await?;
        lab.upgrade(TARGET).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        lab.carry_on(leave_the_certificates_alone(lab, argo)).await?;
        tenants.serve_those_who_wait(lab).await?;
        tenants.submit_new_work(lab, "after-upgrade", |job| job).await?;
        lab.checkpoint("end", TARGET).await
    })
    .requires(&checks_of_a_busy_upgrade())
}

fn resources_finalizer() -> Scenario {
    let about = "Deleting an Application that has the resources finalizer takes the manager, though not the CRDs";
    scenario("fault-argocd-finalizer", about, &[TARGET], async |lab, argo| {
        let finalizer = json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}});
        argo.sync_kueue(&Kueue::new(TARGET), &finalizer).await?;
        add_defaults(lab).await?;
        add_project(lab, "analytics").await?;
        lab.checkpoint("before", TARGET).await?;
        argo.delete(KUEUE).await?;
        lab.releases.until_gone(KUEUE.namespace).await?;
        lab.checkpoint("deleted", TARGET).await
    })
    .expects(Expectation::of(NoLeader, "Lease"))
}

fn straight_bump() -> Scenario {
    let about = "An Application that goes from 0.12.2 straight to 0.18.1 is refused for two CRDs";
    scenario("fault-argocd-straight-bump", about, &[BUNDLED, BRIDGE], async |lab, argo| {
        argo.sync_kueue(&Kueue::new(BUNDLED), &json!({})).await?;
        make_busy(lab, BUNDLED).await?;
        lab.step("change the Application's version").await?;
        lab.carry_on(argo.sync_kueue(&Kueue::new(BRIDGE), &json!({}))).await?;
        lab.checkpoint("upgraded", BRIDGE).await
    })
}
