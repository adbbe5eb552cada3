//! What Kubernetes' garbage collector does after the upgrade and the way back, with no restart.

use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use queueproof_api::Kind;
use queueproof_lab::{Job, Lab, Subjects, upgrade::Upgrade};
use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::{Value, json};

use crate::cluster::{RELEASES, delete_with_dependents, owned_by, passes};

async fn live(lab: &Lab, kind: &str, name: &str) -> Result<Value> {
    let all = lab.api.list_stored(kind).await?;
    all.into_iter().find(|it| it.name() == name).with_context(|| format!("{name} has gone"))
}

/// A job whose Workload owns a ConfigMap, a Cohort that owns another, and one that stands alone.
async fn add_owners(lab: &Lab, name: &str) -> Result<Job> {
    let job = lab.start_running(Job::new("vision", name, "main", "1")).await?;
    let workload = lab.jobs.workload_of(&job).await?;
    lab.create(&format!("ConfigMap/vision/{name}"), owned_by(&workload)).await?;
    for role in ["owner", "alone"] {
        lab.create(&format!("Cohort/{name}-{role}"), json!({})).await?;
    }
    let owner = live(lab, "Cohort", &format!("{name}-owner")).await?;
    lab.create(&format!("Cohort/{name}-owned"), owned_by(&owner)).await.map(|()| job)
}

async fn delete_owners(lab: &Lab, job: &Job) -> Result<()> {
    let (name, workload) = (job.0.name(), lab.jobs.workload_of(job).await?);
    let map = lab.api.get(&Kind::core("ConfigMap"), "vision", name).await?;
    ensure!(map.list("metadata.ownerReferences").len() == 1, "its owners have changed: {map}");
    lab.end(job).await?;
    delete_with_dependents(lab, (&job.0, "Background"), &[&workload, &map]).await?;
    let cohort = async |role| live(lab, "Cohort", &format!("{name}-{role}")).await;
    let (owner, owned) = (cohort("owner").await?, cohort("owned").await?);
    delete_with_dependents(lab, (&owner, "Background"), &[&owned]).await?;
    delete_with_dependents(lab, (&cohort("alone").await?, "Foreground"), &[]).await
}

#[rstest]
#[ignore = "takes minutes"]
#[case::slow_on_stand_ins(Subjects::StandIns)]
#[ignore = "needs Kueue"]
#[case::on_real_kueue(Subjects::Real)]
#[tokio::test]
async fn what_is_owned_stays_until_its_owner_is_deleted(#[case] subjects: Subjects) {
    passes(subjects, async |lab| {
        let [first, second] = [add_owners(lab, "first").await?, add_owners(lab, "second").await?];
        lab.checkpoint("before", RELEASES[0]).await?;
        let mut upgrade = Upgrade::to(lab, RELEASES[2]).await?;
        // At this rate the collector reads the API's versions anew before all objects are done.
        let rate = std::mem::replace(&mut upgrade.pace.rate, NonZeroU32::new(2).unwrap());
        upgrade.forward(lab).await?;
        lab.checkpoint("upgraded", RELEASES[2]).await?;
        delete_owners(lab, &first).await?;
        let third = add_owners(lab, "third").await?;
        lab.checkpoint("before-rollback", RELEASES[2]).await?;
        upgrade.pace.rate = rate;
        upgrade.back(lab).await?;
        lab.checkpoint("back", RELEASES[0]).await?;
        delete_owners(lab, &second).await?;
        delete_owners(lab, &third).await
    })
    .await;
}
