//! The cluster that these tests begin with.

use std::path::Path;

use anyhow::{Result, ensure};
use queueproof_judge::{Report, Severity, Verdict};
use queueproof_lab::{Job, Kueue, Lab, Scenario, Settings, Subjects};
use queueproof_model::{
    history::Intent,
    object::{Object, pick},
    yaml,
};
use serde_json::{Value, json};

pub(crate) const RELEASES: [&str; 3] = ["0.12.2", "0.18.1", "0.20.3"];

/// Installs 0.12.2, with queues.
pub(crate) async fn install(lab: &Lab) -> Result<()> {
    // Each new leader is waited for as long as its lease lasts.
    let lease = json!({"leaseDuration": "8s", "renewDeadline": "7s", "retryPeriod": "1s"});
    Kueue::new(RELEASES[0]).setting("leaderElection", lease).install_with_crds(lab).await?;
    lab.create("Namespace/vision", json!({})).await?;
    let queues: Vec<Value> =
        yaml::parse_all(include_str!("../../../fixtures/queues/planned.yaml"))?;
    lab.seed(&json!({"items": queues}).to_string()).await
}

pub(crate) async fn run(scenario: Scenario, subjects: Subjects, folder: &Path) -> Result<Report> {
    let mut settings = Settings::default();
    settings.subjects = subjects;
    let report = scenario.run(&settings, folder).await?;
    let violations = report.findings.iter().filter(|it| it.severity == Severity::Violation);
    let violations = Vec::from_iter(violations.map(|it| format!("{} {}", it.object, it.message)));
    ensure!(report.outcome == Verdict::Pass, "{violations:?} {:?}", report.doubts);
    Ok(report)
}

/// The folder of a run that fails is kept.
pub(crate) async fn must_pass(scenario: Scenario, subjects: Subjects) -> Report {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let outcome = run(scenario, subjects, folder.path()).await;
    outcome.unwrap_or_else(|error| panic!("{error:#}\n  in {}", folder.keep().display()))
}

/// The story begins on 0.12.2, with queues and a job.
pub(crate) async fn passes(
    subjects: Subjects,
    story: impl AsyncFn(&Lab) -> Result<()> + 'static,
) -> Report {
    let story = async move |lab: &Lab| {
        install(lab).await?;
        lab.start_running(Job::new("vision", "runs", "main", "1")).await?;
        Box::pin(story(lab)).await
    };
    must_pass(Scenario::new("story", "", &RELEASES, story), subjects).await
}

/// The fields that make an object the dependent of this one.
pub(crate) fn owned_by(owner: &Value) -> Value {
    let mut reference = pick(owner, &["apiVersion", "kind"]);
    (reference["name"], reference["uid"]) = (owner.name().into(), owner.uid().into());
    json!({"metadata": {"ownerReferences": [reference]}})
}

/// The garbage collector can take the others only if it knows them in a version that is served.
pub(crate) async fn delete_with_dependents(
    lab: &Lab,
    (owner, policy): (&Value, &str),
    dependents: &[&Value],
) -> Result<()> {
    let all = [&[owner], dependents].concat();
    for object in &all {
        lab.session.intend(Intent::Deletes(object.id())).await?;
    }
    lab.api.delete_with(owner, json!({"propagationPolicy": policy})).await?;
    let are_gone = async || {
        for it in &all {
            let left = lab.api.find_again(it).await?;
            ensure!(left.is_none(), "{} is still there", it.id());
        }
        Ok(())
    };
    lab.session.until("the garbage collector", are_gone).await
}
