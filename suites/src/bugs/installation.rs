//! Bugs that show only after a change to how Kueue is installed.

use anyhow::{Result, ensure};
use queueproof_judge::{CauseCode::*, Expectation};
use queueproof_lab::{
    Job, Kueue, Scenario,
    rules::{Case, Predicate, QUEUE},
};
use queueproof_model::object::{Object, ObjectId};
use serde_json::json;

use super::{bug, on};
use crate::{
    queues::{add_flavor, quota},
    releases::*,
};

/// Enough that a manager that starts comes to some flavor before it has read that flavor's queue.
const DELETED_FLAVORS: usize = 60;

pub(super) fn scenarios() -> Vec<Scenario> {
    let mut all = on(&[BRIDGE], &[NEXT], |release| {
        let about = "A Job in an excluded namespace is suspended for good (#13375)";
        let only_team = json!({"matchLabels": {"kubernetes.io/metadata.name": "team"}});
        let kueue = Kueue::new(release).setting("managedJobsNamespaceSelector", only_team);
        bug(("a14", about), kueue, None, excluded_namespace)
            .expects(Expectation::of(SuspendedOutsideScope, "Job/outside/late"))
    });
    let about = "A manager that starts lets go of deleted flavors that queues still use";
    all.push(
        bug(("flavor-release", about), Kueue::new(BRIDGE), None, flavors_let_go)
            .denies("flavor-released-on-start")
            .expects(Expectation::of(FlavorReleasedInUse, "ResourceFlavor/old-*")),
    );
    all
}

async fn excluded_namespace(case: &Case<'_>) -> Result<()> {
    let lab = case.lab();
    lab.start_running(Job::new("team", "early", QUEUE, "1")).await?;
    Kueue::widen_job_webhook(lab).await?;
    lab.create("Namespace/outside", json!({})).await?;
    lab.create("LocalQueue/outside/default", json!({"spec": {"clusterQueue": "team"}})).await?;
    lab.outlast_stale_views().await?;
    case.submit(&Job::new("outside", "late", "", "1").with("metadata.labels", ())).await
}

async fn flavors_let_go(case: &Case<'_>) -> Result<()> {
    let (lab, names) =
        (case.lab(), Vec::from_iter((0..DELETED_FLAVORS).map(|it| format!("old-{it}"))));
    let flavor = |name| Predicate::of(ObjectId::new("ResourceFlavor", "", name), "ResourceFlavor");
    for name in &names {
        add_flavor(lab, name, json!({})).await?;
        let spec = json!({"resourceGroups": quota(&[(name, "1")])});
        lab.create(&format!("ClusterQueue/{name}"), json!({"spec": spec})).await?;
    }
    lab.settle().await?;
    for name in &names {
        case.wait_for(&flavor(name).with("metadata.finalizers", json!(["*"]))).await?;
        lab.delete(&format!("ResourceFlavor/{name}")).await?;
    }
    lab.outlast_stale_views().await?;
    // A manager that has to wait for the lease has read the queues by then.
    Kueue::uninstall(lab).await?;
    Kueue::free_lease(lab).await?;
    Kueue::new(&case.bench.release.name).install(lab).await?;
    lab.outlast_stale_views().await?;
    let flavors = lab.api.list_stored("ResourceFlavor").await?;
    let has_let_go = flavors.iter().filter(|it| it.is_terminating()).count() < DELETED_FLAVORS;
    ensure!(has_let_go, "the manager won the race, and read every queue before its flavor");
    Ok(())
}
