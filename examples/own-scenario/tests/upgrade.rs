//! A scenario in a project of its own. `QUEUEPROOF_PROVIDER` chooses its cluster.

use queueproof_judge::{Check, Verdict};
use queueproof_lab::{Job, Kueue, Scenario, Settings};

#[tokio::test]
#[ignore = "needs Kueue"]
async fn our_queues_survive_the_upgrade_on_real_kueue() {
    let scenario =
        Scenario::new("ours", "Our queues go to 0.19.2", &["0.18.1", "0.19.2"], async |lab| {
            Kueue::new("0.18.1").install(lab).await?;
            lab.seed(include_str!("queues.yaml")).await?;
            let running = lab.start_running(Job::new("team", "running", "main", "3")).await?;
            let waiting = lab.start_waiting(Job::new("team", "waiting", "main", "3")).await?;
            lab.checkpoint("before", "0.18.1").await?;

            Kueue::new("0.19.2").install(lab).await?;
            lab.checkpoint("after", "0.19.2").await?;
            lab.end(&running).await?;
            lab.must_start(&[&waiting]).await
        });
    let scenario = scenario.requires(&[Check::WorkUndisturbed, Check::QuotaReturned]);

    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep();
    let report = scenario.run(&Settings::default(), &folder).await.unwrap();
    assert_eq!(report.outcome, Verdict::Pass, "{report:#?}\nsee {}", folder.display());
}
