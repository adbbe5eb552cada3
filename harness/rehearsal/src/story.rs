//! The course of a rehearsal.

use std::{cell::RefCell, rc::Rc};

use anyhow::{Result, bail, ensure};
use queueproof_lab::{Lab, Operator, hopsworks::Runbook};
use queueproof_model::{
    config::frameworks,
    history::{Event, Intent},
    release::{Release, Trait},
    trial::{Fate, Trial},
};
use queueproof_plan::Plan;
use queueproof_store::Tools;
use serde_json::Value;

use super::{
    after_upgrade,
    backlog::Backlog,
    edit::Edit,
    input::Input,
    installation, job_trials, limits, own_queue, planned,
    probe_kind::Manager,
    probes::{ProbeJobs, Probes},
    request::Rehearsal,
    script, seed, spark,
    user_jobs::UserJob,
};

const ROLLED_BACK: &str = "rolled-back";

/// What the starting release has refused. It is filled while the scenario runs.
pub(crate) type Refusals = Rc<RefCell<Option<String>>>;

pub(super) struct Story {
    pub(super) wanted: Rehearsal,
    pub(super) input: Input,
    pub(super) edit: Option<Edit>,
    pub(super) platform_values: Value,
    pub(super) plan: Plan,
    pub(super) operators: Vec<String>,
    /// The tools for the user's script, if there is one.
    pub(super) tools: Option<Tools>,
    pub(super) refusals: Refusals,
}

impl Story {
    fn from(&self) -> &Release {
        &self.plan.route.from.release
    }

    /// The platform's runbook, if the platform bundles the first release.
    fn platform(&self) -> Result<Option<Runbook>> {
        let Some(version) = self.wanted.platform.clone() else { return Ok(None) };
        let (from, input) = (self.from(), &self.input);
        let mut hops = self.plan.route.hops.iter().map(|it| &it.release);
        Ok(Some(Runbook {
            version,
            values: self.platform_values.clone(),
            kueue_values: installation::values(&self.plan, input)?,
            from: from.name.clone(),
            bridge: hops.find(|it| it.api.stored != from.api.stored).map(|it| it.name.clone()),
            to: self.plan.route.to().name.clone(),
            keeps_topologies: from.has(Trait::TopologyAware) || input.turns_topology_on,
        }))
    }

    /// What the plan's script does about a warning says nothing of another script.
    fn plan_lines(&self) -> impl Iterator<Item = String> {
        let by_phases = |id| {
            self.wanted.script.is_none()
                && [queueproof_plan::TOPOLOGY_NAME, queueproof_plan::SPARK_RESTARTS].contains(&id)
        };
        let warnings = self.plan.warnings.iter().filter(|_| self.wanted.to.is_some());
        warnings.map(move |it| match self.wanted.runs_the_plan() || by_phases(it.id) {
            true => format!("{} {}", it.level, it.in_one_line()),
            false => format!("{}: {}", it.some_objects(), it.harm),
        })
    }

    async fn set_up(&self, lab: &Lab) -> Result<()> {
        for objects in self.input.left_out.groups() {
            lab.session.recorder.append(Event::LeftOut(objects)).await?;
        }
        for line in self.plan_lines() {
            lab.session.recorder.append(Event::Planned(line)).await?;
        }
        let mut operators = Vec::new();
        for release in &self.operators {
            operators.push(Operator::install(lab, release).await?);
        }
        match self.platform()? {
            Some(platform) => platform.install(lab).await?,
            None => installation::install(lab, &self.plan, &self.input).await?,
        }
        self.stop_at(seed::seed(lab, &self.input).await?)?;
        for operator in operators {
            operator.until_serving().await?;
        }
        self.declare_uses(lab).await
    }

    fn stop_at(&self, refusals: Vec<String>) -> Result<()> {
        let (Some(first), title) = (refusals.first(), self.from().title()) else { return Ok(()) };
        self.refusals.replace(Some(format!("{title} refuses:\n  {}", refusals.join("\n  "))));
        bail!("{title} refuses {first}")
    }

    fn later_limits(&self) -> &[Value] {
        &self.edit.as_ref().map_or(&self.input, |it| &it.after).limits
    }

    /// What is measured needs empty queues, so it comes before the work that goes through the change,
    /// and again when that has gone.
    pub(super) async fn tell(&self, lab: &Lab) -> Result<()> {
        let Input { applications, jobs, limits, .. } = &self.input;
        self.set_up(lab).await?;
        let probes = match self.wanted.compares_behaviour() {
            true => Some(Probes::measure(lab, "before").await?),
            false => None,
        };
        self.stop_at(seed::create(lab, limits).await?)?;
        limits::until_in_force(lab, limits).await?;
        let applications = if probes.is_some() { &applications[..] } else { &[] };
        let attempts = spark::try_all(lab, applications, "before").await?;
        let job_attempts = job_trials::try_all(lab, jobs, "before").await?;
        let backlog = Backlog::prepare(lab, &self.input.backlog).await?;

        backlog.restore(lab).await?;
        installation::add_leftovers(lab, &self.plan, &self.input).await?;
        let (mut probe_jobs, mut old_job) = (ProbeJobs::default(), None);
        match &probes {
            // More quota would admit the probe that has to wait.
            Some(_) if self.edit.is_some() => {}
            Some(probes) => {
                probe_jobs = probes.start_jobs(lab, "fits", limits).await?;
                if !probe_jobs.has_old_job() {
                    old_job = limits::without_those_at_home(
                        lab,
                        limits,
                        own_queue::start_an_old_job(lab),
                    )
                    .await?;
                }
            }
            None => lab.session.intend(Intent::PresumesOldWork).await?,
        }
        let before = backlog.look(lab).await?;
        lab.checkpoint("before", &self.from().name).await?;
        if !self.change(lab).await? {
            return Ok(());
        }
        let after = backlog.look(lab).await?;
        backlog.clear(lab, &after).await?;
        probe_jobs.end_jobs(lab).await?;
        if let Some(old_job) = old_job {
            old_job.end().await?;
        }

        let mut trials = backlog.compare(lab, &before, &after).await?;
        trials.extend(spark::pair(
            applications,
            attempts,
            spark::try_all(lab, applications, "after").await?,
        ));
        trials.extend(job_trials::pair(
            jobs,
            job_attempts,
            job_trials::try_all(lab, jobs, "after").await?,
        ));
        self.count_a_trial_as_new_job(lab, &trials).await?;
        record(lab, trials).await?;
        let Some(probes) = probes else { return Ok(()) };
        limits::lift(lab, self.later_limits()).await?;
        match self.edit {
            Some(_) => record(lab, probes.measure_anew(lab).await?).await?,
            None => record(lab, probes.measure_again(lab).await?).await?,
        }
        lab.checkpoint("end", self.wanted.to.as_ref().unwrap_or(&self.from().name)).await?;
        if self.wanted.and_back { self.go_back(lab, &probes).await } else { Ok(()) }
    }

    /// The judge then knows which frameworks the next manager must keep.
    async fn declare_uses(&self, lab: &Lab) -> Result<()> {
        let manager = Manager::read(lab).await?;
        let queued = frameworks(&manager.config);
        for (job, framework) in self.input.uses.clone() {
            if queued.contains(&framework.as_str()) {
                lab.session.intend(Intent::Uses { job, framework }).await?;
            }
        }
        Ok(())
    }

    /// Where the manager queues no kind of probe. A script earns no pass so: with no job in the queues
    /// while it ran, nothing shows what it would do to running work.
    async fn count_a_trial_as_new_job(&self, lab: &Lab, trials: &[Trial]) -> Result<()> {
        let was_admitted = |job: &&UserJob| {
            trials.iter().any(|it| {
                matches!(it, Trial::Job { object, after, .. }
                    if *object == job.id.to_string() && after.fate == Fate::Starts && after.charge.is_some())
            })
        };
        let Some(job) = self.input.jobs.iter().find(was_admitted) else { return Ok(()) };
        if self.wanted.script.is_some() || Manager::read(lab).await?.probe_kind().is_some() {
            return Ok(());
        }
        let remark = format!("{} stood for the new job: it was admitted and started.", job.id);
        lab.session.recorder.append(Event::Remark(remark)).await?;
        lab.session.recorder.append(Event::NewJob { object: job.id.clone(), failure: None }).await
    }

    /// Ends with a checkpoint and a new job, and returns whether the upgrade or the edit came to its end.
    async fn change(&self, lab: &Lab) -> Result<bool> {
        if let Some(edit) = &self.edit {
            edit.apply(lab).await?;
            return self.arrive(lab, Ok(()), "applied", Some(self.from().name.clone())).await;
        }
        let outcome = match (self.wanted.script.as_ref().zip(self.tools.as_ref()), self.platform()?)
        {
            (Some((script, tools)), _) => {
                script::run(lab, &self.wanted, &self.plan, script, tools).await?
            }
            (_, Some(platform)) => platform.upgrade(lab).await,
            _ => planned::run(lab, &self.plan, false, self.wanted.timeout).await?,
        };
        self.arrive(lab, outcome, "upgraded", self.wanted.to.clone()).await
    }

    /// Takes the way back under running work, and asks the queues the same questions once more.
    async fn go_back(&self, lab: &Lab, probes: &Probes) -> Result<()> {
        let probe_jobs = probes.start_jobs(lab, "stays", &[]).await?;
        lab.checkpoint("before-rollback", &self.plan.route.to().name).await?;
        lab.session.intend(Intent::RollsBack).await?;
        let outcome = planned::run(lab, &self.plan, true, self.wanted.timeout).await?;
        if !self.arrive(lab, outcome, ROLLED_BACK, Some(self.from().name.clone())).await? {
            return Ok(());
        }
        probe_jobs.end_jobs(lab).await?;
        record(lab, probes.measure_again(lab).await?).await?;
        lab.checkpoint("back", &self.from().name).await
    }

    /// Records what a change of release has left, and returns whether all of it went through.
    async fn arrive(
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
        lab.checkpoint(name, release.as_ref().unwrap_or(&self.from().name)).await?;
        ensure!(
            leading.is_some() && leading == release,
            "nothing more was tried, as the manager that should lead does not"
        );
        let in_force = if name == ROLLED_BACK { &[] } else { self.later_limits() };
        limits::without_those_at_home(lab, in_force, own_queue::try_a_new_job(lab)).await?;
        Ok(has_ended && is_healthy)
    }
}

async fn record(lab: &Lab, trials: Vec<Trial>) -> Result<()> {
    for trial in trials {
        lab.session.recorder.append(Event::Trial(trial)).await?;
    }
    Ok(())
}
