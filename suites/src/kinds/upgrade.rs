//! A running and a waiting job of every kind, through both steps of the upgrade.

use anyhow::Result;
use futures::future::try_join_all;
use queueproof_judge::{
    CauseCode::{NotStarted, QuotaHeld},
    Check::*,
    Expectation,
};
use queueproof_lab::{Job, Lab, Needs, Scenario, upgrade::Upgrade};
use queueproof_model::jobs::{JobKind, STATEFUL_SET};
use queueproof_plan::Step;
use serde_json::json;

use super::{install_operators, job_of, queueing_all, runnable, with_operators};
use crate::{queues::*, releases::*};

const FLAVOR: &str = "default-flavor";
const LEAKED: &str = "Workload/statefulset/statefulset-running-*";

pub(crate) fn scenarios() -> [Scenario; 2] {
    [all_kinds(), stuck_pods()]
}

fn all_kinds() -> Scenario {
    let about = "A running and a waiting job of every kind go from Kueue 0.12.2 by 0.18.1 to 0.20";
    with_operators("upgrade-all-kinds", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        install_operators(lab).await?;
        lab.step("install Kueue").await?;
        queueing_all(BUNDLED).install(lab).await?;
        add_flavor(lab, FLAVOR, json!({"nodeLabels": {REGION: "europe"}})).await?;
        lab.step("start two jobs of each kind").await?;
        let teams = try_join_all(runnable().map(|it| Team::start(lab, it))).await?;
        lab.checkpoint("before", BUNDLED).await?;

        lab.upgrade(TARGET).await?;
        lab.checkpoint("upgraded", TARGET).await?;

        lab.step("end the running jobs").await?;
        try_join_all(teams.iter().map(|it| lab.end(&it.running))).await?;
        lab.must_start(&Vec::from_iter(teams.iter().map(|it| &it.waiting))).await?;
        lab.step("submit a new job of each kind, for which there is no quota").await?;
        try_join_all(teams.iter().map(|it| it.submit_one_too_many(lab))).await?;
        lab.checkpoint("end", TARGET).await
    })
    .requires(&[
        WorkUndisturbed,
        SettingsKept,
        AdmittedBeforePods,
        WithinQuota,
        StartedInTime,
        HeldBack,
        QuotaReturned,
    ])
}

fn stuck_pods() -> Scenario {
    let about = "A StatefulSet's pods keep the finalizer of 0.12.2, so under 0.20 they never go, and its quota leaks";
    Scenario::new("fault-kept-pod-finalizers", about, &[BUNDLED, BRIDGE, TARGET], async |lab| {
        queueing_all(BUNDLED).install(lab).await?;
        add_flavor(lab, FLAVOR, json!({"nodeLabels": {REGION: "europe"}})).await?;
        let team = Team::start(lab, &STATEFUL_SET).await?;
        lab.checkpoint("before", BUNDLED).await?;
        lab.step("upgrade Kueue, by a plan that lacks a step").await?;
        let mut upgrade = Upgrade::to(lab, TARGET).await?;
        for hop in &mut upgrade.plan.hops {
            hop.forward.before.retain(|it| *it != Step::FreeStatefulPods);
        }
        upgrade.forward(lab).await?;
        lab.checkpoint("upgraded", TARGET).await?;
        lab.end(&team.running).await?;
        lab.must_start(&[&team.waiting]).await
    })
    .needs(Needs::RealSubjects)
    .needs_own_cluster()
    .denies("statefulset-pods-stuck")
    .expects(Expectation::of(NotStarted, "StatefulSet/statefulset/waiting"))
    .expects(Expectation::of(QuotaHeld, LEAKED).with("obstacle", "pod-finalizer"))
}

/// The users of one kind. Their namespace and queue have its name, and room for one job.
struct Team {
    kind: &'static JobKind,
    running: Job,
    waiting: Job,
}

impl Team {
    async fn start(lab: &Lab, kind: &'static JobKind) -> Result<Self> {
        let name = &kind.title.to_lowercase();
        lab.create(&format!("Namespace/{name}"), json!({})).await?;
        add_queue(lab, name, name, &[(FLAVOR, "4")]).await?;
        let running = lab.start_running(job(kind, "running")).await?;
        Ok(Self { kind, running, waiting: lab.start_waiting(job(kind, "waiting")).await? })
    }

    async fn submit_one_too_many(&self, lab: &Lab) -> Result<()> {
        let late = job(self.kind, "late");
        lab.must_wait(&late).await?;
        lab.start_waiting(late).await.map(drop)
    }
}

fn job(kind: &JobKind, name: &str) -> Job {
    let team = kind.title.to_lowercase();
    job_of(kind, &team, name, &team)
}
