//! One trial of the sweep: a busy cluster on 0.12.2, its upgrade under a fault, and what follows.

use std::{cell::RefCell, path::Path, rc::Rc, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_api::{Api, Kind, manager};
use queueproof_judge::Check;
use queueproof_lab::{Job, Lab, Scenario, Subjects, upgrade::Upgrade};
use queueproof_model::{
    history::Intent,
    object::{Object, UPGRADE, kueue_kinds},
};
use serde_json::json;

use crate::{
    cluster::{RELEASES, delete_with_dependents, install, owned_by, run},
    proxy::{Effect, Fault, Proxy},
};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum Way {
    Forward,
    Back,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Trial {
    /// The run that the fault hits. The way back follows an upgrade that nothing hits.
    pub(crate) first: Way,
    pub(crate) fault: Option<Fault>,
    pub(crate) then: Way,
}

/// The writes of the run under the fault, of the run after it, and those that were hit.
#[derive(Default)]
pub(crate) struct Writes {
    pub(crate) first: Vec<String>,
    pub(crate) then: Vec<String>,
    pub(crate) hit: Vec<String>,
}

impl Trial {
    pub(crate) async fn run(self, subjects: Subjects, folder: &Path) -> Result<Writes> {
        let writes = Rc::new(RefCell::new(Writes::default()));
        let (own, log) = (writes.clone(), folder.join("upgrade.log"));
        let story = async move |lab: &Lab| {
            own.replace(Box::pin(self.tell(lab, &log)).await?);
            Ok(())
        };
        let scenario = Scenario::new("sweep", "", &RELEASES, story).requires(&[
            Check::ObjectsKept,
            Check::MeaningKept,
            Check::WorkUndisturbed,
            Check::StartedInTime,
        ]);
        run(scenario, subjects, folder).await.map(|_| writes.take())
    }

    async fn tell(self, lab: &Lab, log: &Path) -> Result<Writes> {
        let [running, waiting] = set_up(lab).await?;
        lab.checkpoint("before", RELEASES[0]).await?;
        let (uids, proxy) = (uids(&lab.api).await?, Proxy::to(&lab.api).await?);
        let mut upgrade = Upgrade::to(lab, RELEASES[2]).await?;
        (upgrade.access, upgrade.log) = (Some(proxy.access()), Some(log.into()));
        upgrade.pace.lock = Duration::from_secs(2);
        let go = async |way| match way {
            Way::Forward => upgrade.forward(lab).await,
            Way::Back => upgrade.back(lab).await,
        };

        if self.first == Way::Back {
            go(Way::Forward).await?;
        }
        let (mut outcome, first) = proxy.under(self.fault, go(self.first)).await;
        while outcome.is_none() && matches!(self.fault, Some(Fault::AtEach(..))) {
            outcome = proxy.under(self.fault, go(self.first)).await.0;
        }
        match (outcome, self.fault) {
            (Some(Err(error)), Some(Fault::At(_, Effect::Refused) | Fault::AtHelms(..))) => {
                lab.session.intend(Intent::RollsBack).await?;
                serves(&lab.api).await.context(format!("it has left Kueue down: {error:#}"))?;
            }
            (outcome, _) => outcome.unwrap_or(Ok(()))?,
        }
        let (outcome, then) = proxy.under(None, go(self.then)).await;
        outcome.context("it was killed")?.context("in the run after the fault")?;

        let release = if self.then == Way::Back { RELEASES[0] } else { RELEASES[2] };
        lab.checkpoint("after", release).await?;
        ensure!(uids == self::uids(&lab.api).await?, "an object was made again, or lost");
        nothing_is_left(&lab.api, self.then).await?;
        lab.end(&running).await?;
        lab.must_start(&[&waiting]).await?;
        lab.checkpoint("end", release).await?;
        let workload = lab.jobs.workload_of(&running).await?;
        delete_with_dependents(lab, (&running.0, "Background"), &[&workload]).await?;
        Ok(Writes { first, then, hit: Vec::from_iter(proxy.hit().await) })
    }
}

/// Returns a job that has borrowed all that it can, and one that waits for it.
async fn set_up(lab: &Lab) -> Result<[Job; 2]> {
    install(lab).await?;
    lab.edit("Cohort/research", json!({"metadata": {"finalizers": ["example.com/billing"]}}))
        .await?;
    let cohort = lab.api.get(&Kind::kueue("v1alpha1", "Cohort"), "", "research").await?;
    lab.edit("ClusterQueue/speech", owned_by(&cohort)).await?;
    let job = |name| Job::new("vision", name, "main", "8");
    Ok([lab.start_running(job("runs")).await?, lab.start_waiting(job("waits")).await?])
}

async fn uids(api: &Api) -> Result<Vec<String>> {
    let mut all = api.list(&Kind::core("Pod"), "vision").await?;
    for kind in kueue_kinds() {
        all.extend(api.list_stored(kind).await?);
    }
    Ok(all.iter().map(|it| it.uid().into()).collect())
}

async fn serves(api: &Api) -> Result<()> {
    manager::leader(api).await?.context("no manager leads")?;
    api.dry_run(&Job::new("vision", "probe", "main", "1").0).await.map(drop)
}

/// After an upgrade the journal stays, as the way back needs it.
async fn nothing_is_left(api: &Api, way: Way) -> Result<()> {
    let admission = |kind| Kind::new("admissionregistration.k8s.io/v1", kind);
    let mut kinds = vec![Kind::core("ConfigMap"), Kind::core("Pod"), Kind::lease()];
    kinds.extend(["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"].map(admission));
    kinds.extend(["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"].map(admission));
    kinds.extend((way == Way::Back).then(|| Kind::core("Secret")));
    for kind in kinds {
        for object in api.list(&kind, "").await?.iter().filter(|it| !it.is_terminating()) {
            let is_own = object.name().starts_with(UPGRADE);
            let is_changed = object["webhooks"].to_string().contains(UPGRADE);
            ensure!(
                !is_own && !is_changed,
                "the upgrade has left {} behind, or changed",
                object.id()
            );
        }
    }
    Ok(())
}
