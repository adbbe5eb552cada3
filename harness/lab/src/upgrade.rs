//! Carries out a plan in a lab, with the engine that `queueproof upgrade` has.

use std::{
    io::Write,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use queueproof_api::{Access, Api};
use queueproof_host::process::open_log;
use queueproof_live::Live;
use queueproof_model::{
    history::Intent, installation::InstalledBy, object::kueue_kinds, release::Program,
};
use queueproof_plan::{
    ClusterDescription, EXPECT, Given, Plan, Route, SavedFleet, SavedPlan, Stop,
};
use queueproof_upgrade::{
    Goal, Member, Options, Outcome, Pace, carry_out, carry_out_fleet,
    steps::{storage, work},
};

use crate::{chart::KueueChart, commits, lab::Lab, published};

impl Lab {
    /// Plans the upgrade of the Kueue that is installed, and carries it out as `queueproof upgrade`
    /// does. If the two releases need one between them, the scenario must list that too.
    pub async fn upgrade(&self, release: &str) -> Result<()> {
        self.begin_upgrade(release).await?.forward(self).await
    }

    /// Plans an upgrade, and keeps the plan for `roll_back`.
    pub(crate) async fn begin_upgrade(&self, release: &str) -> Result<Upgrade> {
        self.step(&format!("upgrade Kueue to {release}")).await?;
        let upgrade = Upgrade::to(self, release).await?;
        self.last_plan.replace(Some(upgrade.plan.clone()));
        Ok(upgrade)
    }

    /// Undoes the last upgrade, as `queueproof rollback` does.
    pub async fn roll_back(&self) -> Result<()> {
        self.step("roll Kueue back").await?;
        let plan = self.last_plan.take().context("there is no upgrade to undo")?;
        Upgrade::of(self, plan).await?.back(self).await
    }
}

/// A plan, with the files that it needs.
pub struct Upgrade {
    pub plan: SavedPlan,
    pub pace: Pace,
    /// The user's own Helm, in place of the store's.
    pub helm: Option<PathBuf>,
    /// Another way to the lab's cluster, on which a test lets requests go wrong.
    pub access: Option<Access>,
    /// Where the engine's progress is written too.
    pub log: Option<PathBuf>,
    /// For a cluster that is meant to be in disorder: no loss stops the run, and only the judge
    /// says what has changed.
    pub accepts_disorder: bool,
    /// What `--accept` would name. At first that is all that the plan asks for.
    pub accepted: Vec<String>,
    /// Set, it ends a run as Ctrl-C does.
    pub interrupted: Arc<AtomicBool>,
    home: PathBuf,
}

impl Upgrade {
    /// Plans from a snapshot of the lab's cluster, through the releases that the scenario lists.
    pub async fn to(lab: &Lab, release: &str) -> Result<Self> {
        let objects =
            Live::of(lab.api.clone(), lab.releases.helm.access.clone()).await?.objects().await?;
        let cluster =
            ClusterDescription::new(objects.iter().map(Into::into).collect(), Given::default())?;
        let (mut stops, mut from, table) = (Vec::new(), None, &lab.releases.store.table);
        for subject in lab.releases.builds.iter().map(|it| &it.subject) {
            if subject.release.program == Program::Kueue {
                let chart = KueueChart::with_crds(lab, &subject.wanted)?.folder;
                let stop = Stop::played_by(
                    table.release(&subject.wanted)?,
                    &subject.release,
                    Some(&chart),
                )?;
                if subject.image == cluster.installation.image {
                    from.get_or_insert_with(|| stop.clone());
                }
                stops.push(stop);
            }
        }
        let to = stops.iter().find(|it| it.release.name == release).cloned();
        let to = to.with_context(|| format!("the scenario does not list release {release}"))?;
        let from = from.context("none of the scenario's releases is installed")?;
        let route = Route::among(from, to, &stops)?;
        Self::of(lab, Plan::new(&cluster, route).await?.saved()?).await
    }

    pub async fn of(lab: &Lab, plan: SavedPlan) -> Result<Self> {
        let home = lab.session.scratch_folder()?.canonicalize()?;
        match plan.installation.installed_by {
            InstalledBy::Manifests => drop(published::publish_manifests(lab, &home).await?),
            _ => drop(published::publish_charts(lab, &home)?),
        }
        commits::publish(lab).await?;
        Ok(Self {
            accepted: plan.acceptable().collect(),
            plan,
            pace: lab.session.pace(),
            helm: None,
            access: None,
            log: None,
            accepts_disorder: false,
            interrupted: Arc::default(),
            home,
        })
    }

    /// Upgrades to the plan's last release.
    pub async fn forward(&self, lab: &Lab) -> Result<()> {
        for it in self.plan.intended(EXPECT) {
            let (Some((kind, name)), Some(field)) = (it.object.split_once('/'), it.field) else {
                continue;
            };
            let intent = match kind {
                "HelmRelease" => Intent::Sets { release: name.into(), path: field },
                _ => Intent::Drops { kind: kind.into(), field },
            };
            lab.session.intend(intent).await?;
        }
        self.run(lab, Goal::Upgrade(self.plan.hops.len())).await
    }

    /// Rolls back to the plan's first release.
    pub async fn back(&self, lab: &Lab) -> Result<()> {
        lab.session.intend(Intent::RollsBack).await?;
        self.run(lab, Goal::RollBack(0)).await
    }

    /// Runs the engine, and declares no intent to the judge.
    pub async fn run(&self, lab: &Lab, goal: Goal) -> Result<()> {
        let Member { cluster, options } = self.member(lab, goal).await?;
        let outcome = Box::pin(carry_out(&self.plan, &cluster, &options)).await?;
        if self.accepts_disorder { Ok(()) } else { verified(outcome) }
    }

    async fn member<'a>(&'a self, lab: &'a Lab, goal: Goal) -> Result<Member<'a>> {
        let helm = &lab.releases.helm;
        let (access, api) = match &self.access {
            Some(access) => (access, Api::connect(access).await?),
            None => (&helm.access, lab.api.clone()),
        };
        let options = Options {
            goal,
            access: access.clone(),
            watched: None,
            helm: Box::new(move || helm.command(access, self.helm.as_deref())),
            files: Some(self.home.clone()),
            backup: self.home.clone(),
            commits: self.home.clone(),
            committer: Some(lab),
            restarts_spark: false,
            accepts_loss: self.accepts_disorder,
            accepted: self.accepted.clone(),
        };
        let log = self.log.as_deref().map(open_log).transpose()?;
        let say = move |line: &str| {
            let line = lab.session.masker.text(line);
            tracing::info!("  {line}");
            // The history is what is judged, and this only helps to read it.
            let _ = log.as_ref().map(|mut it| writeln!(it, "{line}"));
        };
        let mut cluster = queueproof_upgrade::Client::new(api, self.pace, say);
        cluster.interrupted = self.interrupted.clone();
        Ok(Member { cluster, options })
    }
}

fn verified(outcome: Outcome) -> Result<()> {
    match outcome {
        Outcome::Verified => Ok(()),
        Outcome::Unsure => bail!("its comparison has left a doubt"),
        Outcome::Changed(words) => bail!(words),
    }
}

/// A fleet's plan, for a lab and its workers.
pub struct FleetUpgrade {
    fleet: SavedFleet,
    upgrades: Vec<Upgrade>,
}

impl FleetUpgrade {
    pub async fn of(lab: &Lab, fleet: SavedFleet) -> Result<Self> {
        let each = lab.clusters().zip(&fleet.plans).map(|(lab, it)| Upgrade::of(lab, it.clone()));
        Ok(Self { upgrades: try_join_all(each).await?, fleet })
    }

    /// The goal counts the fleet's hops.
    pub async fn run(&self, lab: &Lab, goal: Goal) -> Result<()> {
        let each = lab.clusters().zip(&self.upgrades).map(|(lab, it)| it.member(lab, goal));
        verified(
            Box::pin(carry_out_fleet(&self.fleet, &mut try_join_all(each).await?, goal)).await?,
        )
    }
}

/// The engine's steps for running work, ahead of a change of version that a scenario makes by hand.
pub async fn prepare_for(lab: &Lab, target: &str) -> Result<()> {
    lab.step("prepare the running work").await?;
    let (cluster, api) = (lab.session.engine(), &lab.releases.row(target)?.api);
    for kind in kueue_kinds() {
        storage::catch_up(&cluster, kind, "v1beta1", &api.stored).await?;
    }
    work::mark_ready(&cluster).await
}
