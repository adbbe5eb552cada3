//! What the engine promises, in one story each.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_api::{Access, Kind, Method, manager};
use queueproof_lab::{Job, Kueue, Lab, Scenario, Subjects, upgrade::Upgrade};
use queueproof_model::object::{MANAGER_CONFIG_KEY, Object, UPGRADE, UPGRADE_STEP, pick, put};
use queueproof_upgrade::Goal;
use rand::{RngExt, SeedableRng, distr::Alphanumeric, rngs::Xoshiro256PlusPlus};
use rstest::rstest;
use serde_json::{Value, json};

use crate::cluster::{RELEASES, must_pass, owned_by, passes};

const HOME: &str = "kueue-system";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

async fn deployment(lab: &Lab) -> Result<Value> {
    manager::deployment(&lab.api, HOME).await?.context("there is no manager")
}

/// The run must end with these words, and leave the manager and the CRDs as they were.
async fn refuses(lab: &Lab, run: impl Future<Output = Result<()>>, words: &str) -> Result<()> {
    let generations = async || {
        let mut all = lab.api.metadata(&Kind::crd(), |_| true).await?;
        all.push(deployment(lab).await?);
        anyhow::Ok(Vec::from_iter(all.iter().map(|it| pick(it, &["metadata.generation"]))))
    };
    let before = generations().await?;
    let said = Box::pin(run).await.err().map_or("nothing".into(), |error| format!("{error:#}"));
    let is_refusal = said.contains(words) && said.starts_with("nothing was changed");
    ensure!(is_refusal, "expected a refusal with {words:?}, and got {said}");
    ensure!(before == generations().await?, "it has changed something, and said {said}");
    Ok(())
}

/// As a user who may only read namespaces.
async fn as_guest(lab: &Lab) -> Result<Access> {
    let mut role = Kind::new(RBAC, "ClusterRole").named("", "guest");
    role["rules"] = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}]);
    let mut binding = Kind::new(RBAC, "ClusterRoleBinding").named("", "guest");
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": "guest"});
    binding["subjects"] = json!([{"kind": "User", "name": "guest"}]);
    lab.api.create(&role).await?;
    lab.api.create(&binding).await?;
    let mut config: Value = serde_json::from_str(&lab.releases.helm.access.alone()?)?;
    config["users"][0]["user"]["as"] = json!("guest");
    let file = lab.session.scratch_folder()?.join("guest");
    std::fs::write(&file, config.to_string())?;
    Ok(Access::own(file))
}

#[rstest]
#[case::on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Subjects::Real)]
#[tokio::test]
async fn whatever_can_refuse_does_so_before_a_change(#[case] subjects: Subjects) {
    passes(subjects, async |lab| {
        let mut upgrade = Upgrade::to(lab, RELEASES[2]).await?;
        let (plan, goal) = (upgrade.plan.clone(), Goal::Upgrade(2));
        let edits: [(fn(&mut Upgrade), _); 7] = [
            (|it| it.plan.installation.cluster = Some("other".into()), "not the cluster that"),
            (|it| it.plan.cluster_queues.push("absent".into()), "no ClusterQueue absent"),
            (|it| it.plan.installation.splits_crds = true, "the CRDs are in the Helm release"),
            (|it| it.plan.blocks.push("It blocks.".into()), "It blocks."),
            (|it| it.plan.lost_settings.push("a.b".into()), "give --accept a.b"),
            (|it| it.plan.stops[1].tags.clear(), "the manager would run"),
            (|it| it.plan.stops[0].gate_flags.extend([("A".into(), true)]), "manager's gates"),
        ];
        for (edit, words) in edits {
            edit(&mut upgrade);
            refuses(lab, upgrade.run(lab, goal), words).await?;
            upgrade.plan = plan.clone();
        }
        upgrade.access = Some(as_guest(lab).await?);
        refuses(lab, upgrade.run(lab, goal), "you lack the right to create configmaps").await?;
        upgrade.access = None;

        let owners =
            |it: Value| json!({"metadata": {"ownerReferences": it["metadata"]["ownerReferences"]}});
        let operator = lab.api.get(&Kind::core("Namespace"), "", HOME).await?;
        lab.api.merge(&deployment(lab).await?, owners(owned_by(&operator))).await?;
        refuses(lab, upgrade.run(lab, goal), "managed by the operator of Namespace/").await?;
        lab.api.merge(&deployment(lab).await?, owners(Value::Null)).await?;

        // No run that was refused has turned off the checks of the next.
        let map = lab.api.get(&Kind::core("ConfigMap"), HOME, "kueue-manager-config").await?;
        let config = map["data"][MANAGER_CONFIG_KEY].as_str().unwrap_or_default();
        let with = |config: &str| json!({"data": {MANAGER_CONFIG_KEY: config}});
        lab.api.merge(&map, with(&format!("{config}\nmanageJobsWithoutQueueName: true\n"))).await?;
        refuses(lab, upgrade.run(lab, goal), "in manageJobsWithoutQueueName").await?;
        lab.api.merge(&map, with(config)).await?;

        for (kind, words) in [("ResourceFlavor", "may let them go"), ("Cohort", "Cohort/dying")] {
            let name = format!("{kind}/dying");
            lab.create(&name, json!({"metadata": {"finalizers": ["example.com/own"]}})).await?;
            lab.delete(&name).await?;
            refuses(lab, upgrade.run(lab, goal), words).await?;
            lab.edit(&name, json!({"metadata": {"finalizers": null}})).await?;
        }

        let grace = json!({"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 9}}}});
        lab.api.merge(&deployment(lab).await?, grace).await?;
        refuses(lab, upgrade.run(lab, goal), "would undo an edit of Deployment/").await?;
        lab.checkpoint("end", RELEASES[0]).await
    })
    .await;
}

async fn until_at(lab: &Lab, step: &str) -> Result<()> {
    let lock = async || lab.api.get(&Kind::lease(), HOME, UPGRADE).await;
    let is_at = async || Ok(lock().await?.annotation(UPGRADE_STEP) == Some(step));
    lab.session.until_true(step, "it is at another", is_at).await
}

/// As a kubelet leaves one that it has evicted.
async fn leave_an_ended_manager_pod(lab: &Lab) -> Result<()> {
    let own = manager::leader(&lab.api).await?.context("no manager leads")?;
    let mut pod = pick(&own, &["apiVersion", "kind", "metadata.namespace", "spec"]);
    put(&mut pod, "metadata.name", json!("evicted"));
    put(&mut pod, "spec.nodeName", Value::Null);
    put(&mut pod, "spec.schedulerName", json!("none"));
    lab.api.create(&pod).await?;
    let status = format!("{}/status", lab.api.path_of(&pod).await?);
    lab.api.call(Method::PATCH, &status, Some(&json!({"status": {"phase": "Failed"}}))).await?;
    lab.api.merge(&pod, pick(&own, &["metadata.labels", "metadata.ownerReferences"])).await
}

#[rstest]
#[case::on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Subjects::Real)]
#[tokio::test]
async fn an_interrupted_run_finishes_its_hop_and_lets_no_second_begin(#[case] subjects: Subjects) {
    let report = passes(subjects, async |lab| {
        leave_an_ended_manager_pod(lab).await?;
        lab.checkpoint("before", RELEASES[0]).await?;
        let (mut first, second) =
            (Upgrade::to(lab, RELEASES[2]).await?, Upgrade::to(lab, RELEASES[2]).await?);
        // Every wait of this run is longer, and makes progress.
        first.pace.patience = Duration::from_secs(1);
        let meddle = async {
            until_at(lab, "start Kueue 0.18.1").await?;
            first.interrupted.store(true, Ordering::Relaxed);
            anyhow::Ok(second.run(lab, Goal::Upgrade(2)).await)
        };
        let (outcome, meddled) = tokio::join!(first.forward(lab), meddle);
        let [first, second] = [outcome, meddled?].map(|it| format!("{it:?}"));
        ensure!(first.contains("It has finished the hop to Kueue 0.18.1, which serves"), first);
        ensure!(second.contains("another run is at work on this cluster"), second);
        lab.checkpoint("after", RELEASES[1]).await
    })
    .await;
    let timeline = report.timeline;
    assert!(timeline.upgrade_steps.iter().any(|it| it.1.as_deref() == Some("stop Kueue 0.12.2")));
    assert_eq!(timeline.leaders.iter().filter(|it| it.1.is_some()).count(), 2);
    assert!(matches!(timeline.outages.last(), Some((from, Some(to))) if from < to));
}

#[rstest]
#[case::on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Subjects::Real)]
#[tokio::test]
async fn exit_0_needs_a_comparison_that_passes(#[case] subjects: Subjects) {
    passes(subjects, async |lab| {
        let upgrade = Upgrade::to(lab, RELEASES[2]).await?;
        let set =
            async |value| lab.edit("WorkloadPriorityClass/rush", json!({"value": value})).await;
        let meddle = async { until_at(lab, "start Kueue 0.18.1").await.and(set(51).await) };
        let (outcome, meddled) = tokio::join!(upgrade.run(lab, Goal::Upgrade(1)), meddle);
        let said = format!("{:?}", meddled.map(|()| outcome)?);
        ensure!(said.contains("is not as it was: WorkloadPriorityClass/rush"), said);
        ensure!(upgrade.run(lab, Goal::Upgrade(1)).await.is_err(), "it has dropped its copy");
        set(50).await?;
        upgrade.run(lab, Goal::Upgrade(1)).await?;
        lab.checkpoint("end", RELEASES[1]).await
    })
    .await;
}

#[rstest]
#[case::on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Subjects::Real)]
#[tokio::test]
async fn a_later_plan_leaves_an_earlier_one_its_way_back(#[case] subjects: Subjects) {
    passes(subjects, async |lab| {
        lab.checkpoint("before", RELEASES[0]).await?;
        let first = Upgrade::to(lab, RELEASES[1]).await?;
        first.forward(lab).await?;
        lab.upgrade(RELEASES[2]).await?;
        let later = lab.start_running(Job::new("vision", "later", "main", "1")).await?;
        lab.roll_back().await?;
        first.back(lab).await?;
        lab.checkpoint("after", RELEASES[0]).await?;
        lab.jobs.until_running(&later).await
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn slow_a_copy_that_no_secret_can_hold_is_saved_in_parts() {
    passes(Subjects::StandIns, async |lab| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1).sample_iter(Alphanumeric);
        let mut word = || String::from_iter(random.by_ref().take(63).map(char::from));
        for number in 0..8 {
            let labels = Value::from_iter((0..2000).map(|_| (word(), word())));
            lab.create(&format!("Cohort/c{number}"), json!({"metadata": {"labels": labels}}))
                .await?;
        }
        lab.checkpoint("before", RELEASES[0]).await?;
        let upgrade = Upgrade::to(lab, RELEASES[1]).await?;
        let look = async {
            until_at(lab, "start Kueue 0.18.1").await?;
            lab.api.list(&Kind::core("Secret"), HOME).await
        };
        let ((), secrets) = tokio::try_join!(upgrade.forward(lab), look)?;
        let is_second_part =
            |it: &Value| it.name().starts_with(UPGRADE) && it.name().ends_with("-2");
        ensure!(secrets.iter().any(is_second_part), "the copy has fitted in one Secret");
        lab.checkpoint("after", RELEASES[1]).await
    })
    .await;
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn slow_crds_outside_the_release_are_rendered_with_its_values() {
    let story = async |lab: &Lab| {
        Kueue::new(RELEASES[1]).value("enableCertManager", true).install(lab).await?;
        lab.create("ResourceFlavor/spot", json!({})).await?;
        lab.checkpoint("before", RELEASES[1]).await?;
        lab.upgrade(RELEASES[2]).await?;
        let crd = lab.api.crd("cohorts.kueue.x-k8s.io").await?.unwrap_or_default();
        ensure!(crd.annotation("cert-manager.io/inject-ca-from").is_some(), "no CA is injected");
        lab.checkpoint("after", RELEASES[2]).await
    };
    must_pass(Scenario::new("story", "", &RELEASES[1..], story), Subjects::StandIns).await;
}
