//! A rehearsal of a MultiKueue fleet: its manager and up to two of its workers go through the fleet's plan.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use itertools::Itertools;
use queueproof_judge::{Check, Verdict};
use queueproof_lab::{Lab, Needs, Scenario, Settings, upgrade::FleetUpgrade};
use queueproof_model::{
    BadInput,
    history::{Event, Intent},
    intended::Intended,
    object::Object,
};
use queueproof_plan::{ClusterDescription, FleetPlan, MANAGER, Member, Route, members};
use queueproof_store::Store;
use queueproof_upgrade::Goal;

use crate::{
    dispatched::DispatchedWork, installation, load::Loaded, request::Rehearsal, run::NAME, seed,
};

const ABOUT: &str = "Your manager and its workers go through the upgrade";
const MOST_WORKERS: usize = 2;
const QUEUE: &str = "queueproof-fleet";
/// A manager connects only to a worker that serves each kind of job which it queues.
const FRAMEWORKS: [&str; 4] = ["batch/job", "pod", "deployment", "statefulset"];

struct Fleet {
    /// The manager's, and then each worker's.
    clusters: Vec<Loaded>,
    plan: FleetPlan,
}

impl Rehearsal {
    /// As [`Self::run`], with one rehearsal for each snapshot, and that snapshot's file.
    pub async fn run_fleet(
        all: Vec<(PathBuf, Self)>,
        settings: &Settings,
        record_and_judge: impl AsyncFnOnce(Scenario) -> Result<Verdict>,
    ) -> Result<Verdict> {
        let (store, sources) = (Store::open()?, settings.sources());
        let (mut clusters, mut parts, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
        for (member, wanted) in chosen(all, &mut remarks)? {
            let mut loaded = Loaded::of(wanted, &store, settings).await?;
            let others = loaded.cluster.keep_frameworks(&FRAMEWORKS);
            if member.worker.is_none() && !others.is_empty() {
                remarks.push(format!("Not judged: the dispatch of {}.", others.join(", ")));
            }
            let route =
                Route::find(&store, &sources, loaded.from.clone(), loaded.to.clone()).await?;
            ensure!(route.missing.is_empty(), "{}", route.missing.join("\n"));
            remarks.extend(loaded.input.remarks.iter().cloned());
            clusters.push(loaded);
            parts.push((member, route));
        }
        let each = parts.iter().zip(&clusters).map(|((_, route), it)| it.releases(route, &store));
        let releases = each.flatten_ok().collect::<Result<Vec<_>>>()?;
        let (members, routes): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let described = clusters.iter().map(|it| &it.cluster);
        let plan = FleetPlan::new(itertools::izip!(&members, described, routes).collect()).await?;

        let workers = plan.saved().workers.clone();
        // The rehearsal's own links take the place of these.
        let is_linked = |it: &serde_json::Value| {
            it.kind() == "MultiKueueCluster" && workers.iter().any(|own| own == it.name())
        };
        clusters[MANAGER].input.queue_objects.retain(|it| !is_linked(it));
        let Rehearsal { intended, and_back, .. } = &clusters[MANAGER].wanted;
        let of_plan = |it: &queueproof_plan::Plan| {
            [
                it.intended(),
                it.accepted_losses(),
                if *and_back { it.intended_back() } else { Vec::new() },
            ]
            .concat()
        };
        // Each cluster is judged with them all, and makes only its own.
        let intended = intended.iter().cloned().chain(plan.plans.iter().flat_map(of_plan));
        let intended = intended.map(|it| Intended { optional: true, ..it }).collect();
        let mut masker = clusters[MANAGER].masker.clone();
        clusters.iter().for_each(|it| masker.learn_values(&it.input.values));
        let fleet = Fleet { clusters, plan };
        let releases = Vec::from_iter(releases.iter().map(String::as_str));
        let scenario = Scenario::new(NAME, ABOUT, &releases, async move |lab: &Lab| fleet.run(lab).await)
            .rehearsing(intended, masker)
            .with_workers(&Vec::from_iter(workers.iter().map(String::as_str)))
            .needs(Needs::RealSubjects)
            .requires(&[Check::ObjectsKept, Check::MeaningKept, Check::RunsOnce, Check::SidesAgree])
            .remark("Not judged: what your own queues admit, and your own jobs. The work ran in a queue of its own. A rehearsal of one snapshot judges those.");
        record_and_judge(remarks.iter().unique().fold(scenario, |it, remark| it.remark(remark)))
            .await
    }
}

/// The manager and the workers that stand for all. Workers on different releases come first.
fn chosen(
    all: Vec<(PathBuf, Rehearsal)>,
    remarks: &mut Vec<String>,
) -> Result<Vec<(Member, Rehearsal)>> {
    let (mut described, mut wanted) = (Vec::new(), Vec::new());
    for (file, it) in all {
        ensure!(
            it.to.is_some() && it.runs_the_plan(),
            BadInput("the rehearsal of a fleet runs its plan, so give --to, and no --script, --apply or --platform".into())
        );
        let objects = it.objects.iter().chain(&it.others).map(Into::into).collect();
        described.push((file, ClusterDescription::new(objects, it.given.clone())?));
        wanted.push(Some(it));
    }
    let (mut all, mut seen) = (members(&described)?, Vec::new());
    all[1..].sort_by_cached_key(|it| {
        let release = &described[it.snapshot].1.installation.release;
        seen.push(release);
        seen.iter().filter(|own| **own == release).count()
    });
    let left_out = all
        .split_off(all.len().min(1 + MOST_WORKERS))
        .into_iter()
        .flat_map(|it| it.worker)
        .join(", ");
    remarks.extend((!left_out.is_empty()).then(|| {
        format!("Not judged: worker {left_out}. A rehearsal has {MOST_WORKERS} workers.")
    }));
    let with_its_own = |it: Member| wanted[it.snapshot].take().map(|own| (it, own));
    Ok(all.into_iter().filter_map(with_its_own).collect())
}

impl Fleet {
    async fn run(&self, lab: &Lab) -> Result<()> {
        let all = lab.clusters().zip(&self.clusters).zip(&self.plan.plans);
        try_join_all(all.map(async |((lab, loaded), plan)| {
            installation::install(lab, plan, &loaded.input).await?;
            if let Some(refusal) = seed::seed(lab, &loaded.input).await?.first() {
                bail!("{} refuses {refusal}", loaded.from.title());
            }
            lab.session
                .until_collectable(&Vec::from_iter(lab.api.stored_kind("Workload").await?))
                .await
        }))
        .await?;
        for line in self.plan.lines() {
            lab.session.recorder.append(Event::Planned(line)).await?;
        }
        lab.connect_workers(&self.clusters[MANAGER].from.name, QUEUE).await?;
        let mut work = DispatchedWork::prepare(lab, QUEUE).await?;
        work.fill().await?;
        self.checkpoint(lab, "before", 0).await?;

        let (upgrade, hops) = (
            FleetUpgrade::of(lab, self.plan.saved().clone()).await?,
            self.plan.saved().moves.len(),
        );
        if !self.take(&upgrade, &mut work, false).await? {
            return Ok(());
        }
        self.checkpoint(lab, "upgraded", hops).await?;
        if self.clusters[MANAGER].wanted.and_back {
            try_join_all(lab.clusters().map(|it| it.session.intend(Intent::RollsBack))).await?;
            if !self.take(&upgrade, &mut work, true).await? {
                return Ok(());
            }
            self.checkpoint(lab, "rolled-back", 0).await?;
        }
        work.end_all().await?;
        lab.settle().await
    }

    /// Takes the hops one by one, each under as much work as the plan allows. Returns whether all went through.
    async fn take(
        &self,
        upgrade: &FleetUpgrade,
        work: &mut DispatchedWork<'_>,
        is_back: bool,
    ) -> Result<bool> {
        let (lab, fleet) = (work.lab, self.plan.saved());
        let mut hops = Vec::from_iter(fleet.moves.iter().enumerate());
        if is_back {
            hops.reverse();
        }
        for (earlier, hop) in hops {
            match if is_back { hop.drain_back } else { hop.drain } {
                Some(_) => work.drain().await?,
                None => work.turn_over().await?,
            }
            lab.step(&format!("take {}", fleet.hop_title(*hop, is_back))).await?;
            let goal = if is_back { Goal::RollBack(earlier) } else { Goal::Upgrade(earlier + 1) };
            let run =
                tokio::time::timeout(self.clusters[MANAGER].wanted.timeout, upgrade.run(lab, goal));
            let outcome = run.await.context("the hop did not end in time").flatten();
            if outcome.is_err() {
                // A manager that is down refuses this, and the queue then stays as it is.
                let _ = work.hold(false).await;
                return lab
                    .carry_on(async { outcome.context("the fleet's plan failed") })
                    .await
                    .map(|()| false);
            }
        }
        work.turn_over().await.map(|()| true)
    }

    /// Each cluster is to be where this many hops lead.
    async fn checkpoint(&self, lab: &Lab, name: &str, hops: usize) -> Result<()> {
        let fleet = self.plan.saved();
        let release = |place: usize| &fleet.plans[place].stops[fleet.stop_after(hops, place)].name;
        lab.settle().await?;
        try_join_all(
            lab.clusters().enumerate().map(|(place, it)| it.checkpoint(name, release(place))),
        )
        .await
        .map(drop)
    }
}
