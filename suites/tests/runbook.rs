//! The platform chart and the phases, in stories that are not scenarios of their own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use queueproof_judge::{CauseCode, Check, Expectation, Report, Severity, Verdict};
use queueproof_lab::{Job, Lab, Migration, Phase::*, Platform, Scenario, Settings, Step, Subjects};
use rstest::rstest;
use serde_json::json;

const RELEASES: [&str; 3] = ["0.12.2", "0.18.1", "0.20.3"];

async fn run(subjects: Subjects, story: impl AsyncFn(&Lab) -> Result<()> + 'static) -> Report {
    run_scenario(subjects, Scenario::new("story", "", &RELEASES, story)).await
}

async fn run_scenario(subjects: Subjects, scenario: Scenario) -> Report {
    let (mut settings, folder) = (Settings::default(), tempfile::tempdir().unwrap());
    settings.subjects = subjects;
    scenario.run(&settings, folder.path()).await.unwrap()
}

fn refused(outcome: Result<()>, words: &str) -> Result<()> {
    let said = outcome.err().map_or("nothing".into(), |error| format!("{error:#}"));
    ensure!(said.contains(words), "expected a refusal with {words:?}, and got {said}");
    Ok(())
}

#[rstest]
#[case::on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue in the store, or its registry"]
#[case::core_on_real_subjects(Subjects::Real)]
#[tokio::test]
async fn each_phase_can_run_twice_and_steps_out_of_order_are_refused(#[case] subjects: Subjects) {
    let report = run(subjects, async |lab| {
        let platform = Platform::install(lab, "5.1").await?;
        lab.seed(include_str!("../../fixtures/queues/seed.yaml")).await?;
        lab.start_running(Job::new("analytics", "etl", "other", "1")).await?;
        lab.checkpoint("before", "0.12.2").await?;

        let migration = Migration::new(&platform, "0.18.1", "0.20.3")?;
        let admitted = "admitted work has not finished: Workload/analytics/job-etl";
        refused(migration.run(&[Preflight]).await, admitted)?;
        refused(migration.run(&[ReplaceAlphaCrds]).await, "the bundled Kueue still runs")?;
        refused(migration.run(&[UpgradeKueue]).await, "still bundles Kueue 0.12.2")?;
        refused(migration.run(&[Verify]).await, "there must be one manager, in kueue-system")?;
        refused(platform.upgrade("5.3").await, "the bundled Kueue still runs")?;

        let migration = migration.allow_admitted();
        for phase in
            [Preflight, Backup, RemoveBundled, ReplaceAlphaCrds, InstallKueue, EnablePlatform]
        {
            migration.run(&[phase, phase]).await?;
        }
        platform.upgrade("5.3").await?;
        refused(migration.run(&[UpgradeKueue]).await, "must store only v1beta2")?;
        for phase in [MigrateStorage, Verify, ExportQueues, UpgradeKueue] {
            migration.run(&[phase, phase]).await?;
        }
        lab.checkpoint("after", "0.20.3").await
    });
    let report = report.await;
    assert_eq!(report.verdict, Verdict::Pass, "{:#?} {:#?}", report.doubts, report.findings);
}

#[tokio::test]
async fn a_story_that_panics_is_inconclusive() {
    let report = run(Subjects::StandIns, async |_| panic!("a slip")).await;
    assert_eq!(report.outcome, Verdict::Inconclusive);
    assert!(report.doubts[0].ends_with("panicked: a slip"), "{:?}", report.doubts);
}

#[tokio::test]
async fn the_start_of_the_cluster_does_not_count_against_a_refusal() {
    let report = run(Subjects::StandIns, async |lab| {
        lab.refuses("*is invalid*", async {
            // A pod needs its service account, so this lasts until the controller manager is at work.
            let pod = json!({"spec": {"containers": [{"name": "work", "image": "work"}]}});
            let deadline = Instant::now() + Duration::from_secs(60);
            while lab.propose("Pod/default/any", pod.clone()).await.is_err() {
                ensure!(Instant::now() < deadline, "no pod can be made");
            }
            lab.propose("Namespace/Not_a_name", json!({})).await
        })
        .await
    });
    let findings = report.await.findings;
    let [only] = &findings[..] else { panic!("{findings:#?}") };
    assert_eq!((only.check, only.severity), (Check::RefusalsHold, Severity::Note), "{only:#?}");
}

#[tokio::test]
async fn steps_that_were_generated_and_saved_are_replayed() {
    let create = |object: &str, fields| Step::Create { object: object.into(), fields };
    let checkpoint = |name: &str| Step::Checkpoint { name: name.into(), release: "0.18.1".into() };
    let quotas =
        json!([{"name": "cpu", "nominalQuota": 2}, {"name": "memory", "nominalQuota": "4Gi"}]);
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "plain", "resources": quotas}]});
    let queue = json!({"spec": {"namespaceSelector": {}, "resourceGroups": [group]}});
    let mut steps = vec![
        Step::Install("0.18.1".into()),
        create("Namespace/team", json!({})),
        create("ResourceFlavor/plain", json!({})),
        create("ClusterQueue/main", queue),
        create("LocalQueue/team/main", json!({"spec": {"clusterQueue": "main"}})),
    ];
    let submit = |name| Step::Submit(Job::new("team", name, "main", "2"));
    steps.extend([submit("first"), submit("second"), checkpoint("before")]);
    // The demand is wrong on purpose: the job gets quota as soon as the other has ended.
    let end = Step::End { job: "Job/first".into(), pods: None };
    steps.extend([Step::MustWait("Job/second".into()), end, checkpoint("after")]);
    let steps = serde_json::from_str(&json!(steps).to_string()).unwrap();

    let scenario = Scenario::from_steps("replayed", "", steps)
        .expects(Expectation::of(CauseCode::NotHeldBack, "Workload/team/job-second-*"));
    let report = run_scenario(Subjects::StandIns, scenario).await;
    assert_eq!((report.outcome, report.verdict), (Verdict::Pass, Verdict::Fail), "{report:#?}");
}
