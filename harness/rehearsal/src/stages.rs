//! What a rehearsal does on its cluster: install, seed, probe, upgrade, probe again, and restart.

use std::cell::OnceCell;

use anyhow::{Result, anyhow, bail, ensure};
use queueproof_lab::{Lab, Operator, hopsworks::Runbook};
use queueproof_model::{
    config::{TOPOLOGY_GATE, frameworks},
    history::{Event, Intent},
    intended::Intended,
    release::Trait,
    trial::{Attempt, JobOutcome, Trial},
};
use queueproof_plan::{Plan, SPARK_RESTARTS, TOPOLOGY_NAME};
use serde_json::Value;

use super::{
    after_upgrade, autoscaler,
    backlog::{Backlog, Seen},
    installation, job_trials, limits,
    load::Loaded,
    own_queue::{self, IsolatedJob},
    planned,
    probe_kind::Manager,
    probes::{ProbeJobs, Probes},
    script, seed,
};

const ROLLED_BACK: &str = "rolled-back";

pub(super) struct Stages {
    pub(super) loaded: Loaded,
    pub(super) plan: Plan,
    /// The user's objects that the first release refuses, in words. They are bad input, and no verdict.
    pub(super) refusal: OnceCell<String>,
}

/// What the first release did with the probes and with the user's work, each in empty queues.
struct Measured {
    probes: Option<Probes>,
    attempts: Vec<Attempt>,
    backlog: Backlog,
}

/// The work that is in the queues during the upgrade.
struct Work<'a> {
    probe_jobs: ProbeJobs,
    old_job: Option<IsolatedJob<'a>>,
    backlog: Seen,
}

impl Stages {
    pub(super) async fn run(&self, lab: &Lab) -> Result<()> {
        if self.autoscaler_serves(lab).is_empty() {
            return self.take_all(lab).await;
        }
        tokio::select! {
            outcome = Box::pin(self.take_all(lab)) => outcome,
            failure = autoscaler::provision(lab, &self.loaded.input) => failure.and(Err(anyhow!("the recording has ended"))),
        }
    }

    /// A cluster that is only borrowed may have an autoscaler of its own.
    fn autoscaler_serves(&self, lab: &Lab) -> Vec<&'static str> {
        let mut versions = autoscaler::versions(&self.loaded.input, &self.plan.installation);
        versions.retain(|_| lab.session.cluster.owns_control_plane());
        versions
    }

    /// Probes need empty queues, so they come before the work that goes through the upgrade, and
    /// again when that work has gone.
    async fn take_all(&self, lab: &Lab) -> Result<()> {
        let operators = self.install(lab).await?;
        self.seed(lab, operators).await?;
        let before = self.probe(lab).await?;
        let work = self.start_work(lab, &before).await?;
        if !self.upgrade(lab).await? {
            return Ok(());
        }
        self.probe_again(lab, &before, work).await?;
        if let Some(probes) = before.probes.as_ref().filter(|_| self.loaded.wanted.and_back)
            && !self.go_back(lab, probes).await?
        {
            return Ok(());
        }
        self.restart(lab, before.probes.as_ref()).await
    }

    /// The changes that the user or the plan has declared.
    pub(super) fn intended(&self) -> Vec<Intended> {
        let (Loaded { wanted, edit, from, .. }, plan) = (&self.loaded, &self.plan);
        let mut intended = wanted.intended.clone();
        intended.extend(edit.iter().flat_map(|it| it.intended(&wanted.intended)));
        intended.extend(Intended::dormant_topology(from).filter(|_| !self.turns_topology_on()));
        intended.extend(plan.intended_back().into_iter().filter(|_| wanted.and_back));
        intended.extend(plan.intended().into_iter().filter(|_| wanted.platform.is_none()));
        intended.extend(plan.accepted_losses().into_iter().filter(|_| wanted.runs_the_plan()));
        intended
    }

    async fn install<'a>(&self, lab: &'a Lab) -> Result<Vec<Operator<'a>>> {
        let (Loaded { wanted, input, .. }, mut operators) = (&self.loaded, Vec::new());
        for objects in input.left_out.groups() {
            lab.session.recorder.append(Event::LeftOut(objects)).await?;
        }
        for warning in self.plan.warnings.iter().filter(|_| wanted.to.is_some()) {
            // What the plan does about a warning says nothing of a script, and little of the runbook.
            let is_in_runbook =
                wanted.script.is_none() && [TOPOLOGY_NAME, SPARK_RESTARTS].contains(&warning.id);
            let line = match wanted.runs_the_plan() || is_in_runbook {
                true => format!("{} {}", warning.level, warning.in_one_line()),
                false => format!("{}: {}", warning.some_objects(), warning.harm),
            };
            lab.session.recorder.append(Event::Planned(line)).await?;
        }
        for release in &self.loaded.operators {
            operators.push(Operator::install(lab, release).await?);
        }
        let versions = self.autoscaler_serves(lab);
        if !versions.is_empty() {
            queueproof_lab::autoscaler::install(lab, &versions).await?;
        }
        match self.runbook()? {
            Some(runbook) => runbook.install(lab).await?,
            None => installation::install(lab, &self.plan, input).await?,
        }
        if !versions.is_empty() {
            // The requests of a probe go with its Workload.
            lab.session
                .until_collectable(&Vec::from_iter(lab.api.stored_kind("Workload").await?))
                .await?;
        }
        Ok(operators)
    }

    async fn seed(&self, lab: &Lab, operators: Vec<Operator<'_>>) -> Result<()> {
        self.stop_if_refused(seed::seed(lab, &self.loaded.input).await?)?;
        for operator in operators {
            operator.until_serving().await?;
        }
        // The judge then knows which frameworks the next manager must keep.
        let manager = Manager::read(lab).await?;
        for (job, framework) in self.loaded.input.uses.clone() {
            if frameworks(&manager.config).contains(&framework.as_str()) {
                lab.session.intend(Intent::Uses { job, framework }).await?;
            }
        }
        Ok(())
    }

    async fn probe(&self, lab: &Lab) -> Result<Measured> {
        let Loaded { wanted, input, .. } = &self.loaded;
        let probes = match wanted.compares_behaviour() {
            true => Some(Probes::measure(lab, "before").await?),
            false => None,
        };
        self.stop_if_refused(seed::create(lab, &input.limits).await?)?;
        limits::until_in_force(lab, &input.limits).await?;
        let attempts = job_trials::try_all(lab, &input.jobs, "before").await?;
        Ok(Measured { probes, attempts, backlog: Backlog::prepare(lab, &input.backlog).await? })
    }

    async fn start_work<'a>(&self, lab: &'a Lab, before: &Measured) -> Result<Work<'a>> {
        let Loaded { input, edit, from, .. } = &self.loaded;
        before.backlog.restore(lab).await?;
        installation::add_leftovers(lab, &self.plan, input).await?;
        let (mut probe_jobs, mut old_job) = (ProbeJobs::default(), None);
        match &before.probes {
            // More quota would admit the probe that has to wait.
            Some(_) if edit.is_some() => {}
            Some(probes) => {
                probe_jobs = probes.start_jobs(lab, "fits", &input.limits).await?;
                if !probe_jobs.has_old_job() {
                    let start = own_queue::start_an_old_job(lab);
                    old_job = limits::lifted_for_own_job(lab, &input.limits, start).await?;
                }
            }
            None => lab.session.intend(Intent::PresumesOldWork).await?,
        }
        let backlog = before.backlog.look(lab).await?;
        lab.checkpoint("before", &from.name).await?;
        Ok(Work { probe_jobs, old_job, backlog })
    }

    /// Runs the plan, the script or the runbook, or applies the edit. Returns whether that came to its end.
    async fn upgrade(&self, lab: &Lab) -> Result<bool> {
        let Loaded { wanted, edit, tools, from, .. } = &self.loaded;
        if let Some(edit) = edit {
            edit.apply(lab).await?;
            return self.record_arrival(lab, Ok(()), "applied", Some(from.name.clone())).await;
        }
        let outcome = match (wanted.script.as_ref().zip(tools.as_ref()), self.runbook()?) {
            (Some((script, tools)), _) => {
                script::run(lab, wanted, &self.plan, script, tools).await?
            }
            (_, Some(runbook)) => runbook.upgrade(lab).await,
            _ => planned::run(lab, &self.plan, false, wanted.timeout).await?,
        };
        self.record_arrival(lab, outcome, "upgraded", wanted.to.clone()).await
    }

    async fn probe_again(&self, lab: &Lab, before: &Measured, work: Work<'_>) -> Result<()> {
        let Loaded { input, edit, to, .. } = &self.loaded;
        let backlog = before.backlog.look(lab).await?;
        before.backlog.clear(lab, &backlog).await?;
        work.probe_jobs.end_jobs(lab).await?;
        if let Some(old_job) = work.old_job {
            old_job.end().await?;
        }
        let mut trials = before.backlog.compare(lab, &work.backlog, &backlog).await?;
        let attempts = job_trials::try_all(lab, &input.jobs, "after").await?;
        self.count_an_attempt_as_new_job(lab, &attempts).await?;
        trials.extend(job_trials::pair(&input.jobs, before.attempts.clone(), attempts));
        record(lab, trials).await?;
        let Some(probes) = &before.probes else { return Ok(()) };
        limits::lift(lab, self.later_limits()).await?;
        match edit {
            Some(_) => record(lab, probes.measure_anew(lab).await?).await?,
            None => record(lab, probes.measure_again(lab).await?).await?,
        }
        lab.checkpoint("end", &to.name).await
    }

    /// Takes the way back under running work, and asks the queues the same questions once more.
    /// Returns whether the way back came to its end.
    async fn go_back(&self, lab: &Lab, probes: &Probes) -> Result<bool> {
        let Loaded { wanted, from, .. } = &self.loaded;
        let probe_jobs = probes.start_jobs(lab, "stays", &[]).await?;
        lab.checkpoint("before-rollback", &self.plan.route.to().name).await?;
        lab.session.intend(Intent::RollsBack).await?;
        let outcome = planned::run(lab, &self.plan, true, wanted.timeout).await?;
        if !self.record_arrival(lab, outcome, ROLLED_BACK, Some(from.name.clone())).await? {
            return Ok(false);
        }
        probe_jobs.end_jobs(lab).await?;
        record(lab, probes.measure_again(lab).await?).await?;
        lab.checkpoint("back", &from.name).await.map(|()| true)
    }

    /// Restarts the manager under work that runs and waits. This comes last, because a restart also
    /// cures faults that the other stages are there to find.
    async fn restart(&self, lab: &Lab, probes: Option<&Probes>) -> Result<()> {
        let Some(release) = after_upgrade::leading_release(lab).await? else { return Ok(()) };
        // The probes were sized for the queues as they were before an edit.
        if let Some(probes) = probes.filter(|_| self.loaded.edit.is_none()) {
            probes.start_jobs(lab, "last", &[]).await?;
        }
        lab.restart_manager_at_rest(&release).await
    }

    /// Records what a change of release has left, and returns whether all of it went through.
    async fn record_arrival(
        &self,
        lab: &Lab,
        outcome: Result<()>,
        name: &str,
        meant: Option<String>,
    ) -> Result<bool> {
        let has_ended = outcome.is_ok();
        lab.carry_on(async { outcome }).await?;
        let leading = after_upgrade::leading_release(lab).await?;
        let is_healthy = after_upgrade::record_health(lab).await?;
        // After a failure, the release that is meant would only add findings that follow from it.
        let release = meant.filter(|_| has_ended).or(leading.clone());
        lab.checkpoint(name, release.as_ref().unwrap_or(&self.loaded.from.name)).await?;
        ensure!(
            leading.is_some() && leading == release,
            "nothing more was tried, as the manager that should lead does not"
        );
        let in_force = if name == ROLLED_BACK { &[] } else { self.later_limits() };
        limits::lifted_for_own_job(lab, in_force, own_queue::try_a_new_job(lab)).await?;
        Ok(has_ended && is_healthy)
    }

    /// If the manager queues no kind of probe, one of the user's jobs shows that Kueue still works.
    /// A script gets no pass from it, since no job was in the queues to show what it does to running work.
    async fn count_an_attempt_as_new_job(&self, lab: &Lab, attempts: &[Attempt]) -> Result<()> {
        let mut tried = self.loaded.input.jobs.iter().zip(attempts);
        let admitted = tried.find(|(job, it)| {
            !job.kind.is_spark && it.fate == JobOutcome::Starts && it.charge.is_some()
        });
        let Some((job, _)) = admitted else { return Ok(()) };
        if self.loaded.wanted.script.is_some() || Manager::read(lab).await?.probe_kind().is_some() {
            return Ok(());
        }
        let remark = format!("{} stood for the new job: it was admitted and started.", job.id);
        lab.session.remark(remark).await?;
        lab.session.recorder.append(Event::NewJob { object: job.id.clone(), failure: None }).await
    }

    /// The platform's runbook, if the platform bundles the first release.
    fn runbook(&self) -> Result<Option<Runbook>> {
        let Loaded { wanted, input, platform_values, .. } = &self.loaded;
        let Some(version) = wanted.platform.clone() else { return Ok(None) };
        let from = &self.plan.route.from.release;
        let mut hops = self.plan.route.hops.iter().map(|it| &it.release);
        Ok(Some(Runbook {
            version,
            values: platform_values.clone(),
            kueue_values: installation::values(&self.plan, input)?,
            from: from.name.clone(),
            bridge: hops.find(|it| it.api.stored != from.api.stored).map(|it| it.name.clone()),
            to: self.plan.route.to().name.clone(),
            keeps_topologies: from.has(Trait::TopologyAware) || self.turns_topology_on(),
        }))
    }

    fn turns_topology_on(&self) -> bool {
        self.plan.settings[0].gates().get(TOPOLOGY_GATE) == Some(&true)
    }

    fn later_limits(&self) -> &[Value] {
        &self.loaded.edit.as_ref().map_or(&self.loaded.input, |it| &it.after).limits
    }

    fn stop_if_refused(&self, refusals: Vec<String>) -> Result<()> {
        let (Some(first), title) = (refusals.first(), self.loaded.from.title()) else {
            return Ok(());
        };
        self.refusal.get_or_init(|| format!("{title} refuses:\n  {}", refusals.join("\n  ")));
        bail!("{title} refuses {first}")
    }
}

async fn record(lab: &Lab, trials: Vec<Trial>) -> Result<()> {
    for trial in trials {
        lab.session.recorder.append(Event::Trial(trial)).await?;
    }
    Ok(())
}
