//! The course of a run: find out where the cluster is, ask, save, take the hops, and compare.

use anyhow::{Context, Result, anyhow};
use queueproof_judge::Verdict;
use queueproof_model::intended::Intended;
use queueproof_plan::{EXPECT, EXPECT_BACK, SavedPlan};

use crate::{
    backup,
    cluster::{Client, Halt},
    comparison,
    hop::Hops,
    journal::Before,
    lock::Lock,
    options::{Goal, Options},
    position::Position,
    prepared::Prepared,
    questions::{self, fit, images, rights},
    run::Run,
    steps::manager::{self, Election},
};

/// How a run has ended whose manager serves, on the release that was asked for.
#[derive(Debug)]
pub enum Outcome {
    /// The cluster is as it was, but for what the plan changes.
    Verified,
    /// The comparison has left a doubt.
    Unsure,
    /// The comparison has found a change, which these words name.
    Changed(String),
}

/// An error says which release serves, if any.
pub async fn carry_out(
    plan: &SavedPlan,
    cluster: &Client<'_>,
    options: &Options<'_>,
) -> Result<Outcome> {
    let run = Run::new(plan, cluster, options)?;
    let begin = async {
        fit::is_the_plans_cluster(&run, options.watched.as_deref()).await?;
        rights::check(&run).await?;
        Lock::take(cluster, run.namespace()).await
    };
    let lock = begin.await.context("nothing was changed")?;
    let outcome = Box::pin(under_lock(&run, &lock)).await;
    lock.release(cluster).await;
    outcome
}

async fn under_lock(run: &Run<'_>, lock: &Lock) -> Result<Outcome> {
    let position = Position::find(run).await.context("nothing was changed")?;
    let saved = run.state.borrow().releases.clone();
    let mut releases: Vec<Prepared> = match saved {
        Some(saved) => run.journal().load(&saved).await?,
        None => Vec::new(),
    };
    let (legs, mut intended) = (position.legs(), run.plan.intended(EXPECT));
    if matches!(run.options.goal, Goal::RollBack(_)) {
        intended.extend(run.plan.intended(EXPECT_BACK));
    }
    let asked = async {
        if legs.is_empty() {
            let election = Election::of(run, position.manager.config());
            return manager::until_serving(run, position.goal, &election).await;
        }
        run.cluster.say("Checking the cluster.");
        lock.announce("check the cluster");
        let answers = questions::ask(run, &position, &releases).await?;
        intended.extend(answers.accepted_losses);
        if position.is_at_rest {
            save(run, &position, &answers.releases).await?;
            releases = answers.releases;
        }
        Ok(())
    };
    let asked = asked.await;
    let hops = Hops { run, lock, releases: &releases, steps_taken: 0.into() };
    if let Err(error) = asked {
        let is_under_way = run.state.borrow().hop.is_some();
        return Err(match legs.first().filter(|_| is_under_way) {
            Some(&(from, to)) => give_up(&hops, error, from, to).await,
            None => error.context("nothing was changed"),
        });
    }

    for &(from, to) in &legs {
        if let Err(error) = hops.take(from, to, to == position.goal).await {
            return Err(give_up(&hops, error, from, to).await);
        }
    }
    let (goal, name) = (position.goal, run.name(position.goal));
    let serves = || format!("Kueue {name} serves. Run this again to go on");
    if run.cluster.is_dry {
        run.cluster.say("This was a dry run, and nothing was written.");
        return Ok(Outcome::Verified);
    }
    if run.state.borrow().before.is_none() {
        // A run may have been killed before its first step, or after its last.
        images::tidy(run).await.with_context(serves)?;
        run.prune_journal().await.with_context(serves)?;
        run.cluster.say(format!("Kueue is on {name} already."));
        return Ok(Outcome::Verified);
    }
    lock.announce("compare the cluster with what it was");
    conclude(run, goal, &intended).await
}

async fn save(run: &Run<'_>, position: &Position, releases: &[Prepared]) -> Result<()> {
    let Position { stop, manager, .. } = position;
    if !run.cluster.would(|| format!("write a backup in {}", run.options.backup.display())) {
        let folder = backup::write(run, manager, &releases[*stop]).await?;
        run.cluster.say(format!("The backup is in {}.", folder.display()));
    }
    // One of another release has not been compared with the cluster yet.
    let mut before = run.state.borrow().before.clone().filter(|it| it.stop != *stop);
    if before.is_none() {
        let snapshot = run.journal().save(&comparison::snapshot(run).await?).await?;
        before = Some(Before { stop: *stop, snapshot });
    }
    let releases = Some(run.journal().save(&releases).await?);
    run.note(|state| {
        (state.releases, state.before, state.installed) = (releases, before, Some(*stop))
    })
    .await?;
    run.prune_journal().await
}

/// Leaves Kueue serving, and returns the error with the release that does.
async fn give_up(hops: &Hops<'_>, error: anyhow::Error, from: usize, to: usize) -> anyhow::Error {
    let run = hops.run;
    if run.cluster.is_dry || matches!(error.downcast_ref(), Some(Halt::LockLost)) {
        return error;
    }
    run.cluster.say(format!("Stopping, as {error:#}"));
    let ending = match hops.recover(from, to).await {
        Some(stop) if stop == from => {
            format!("It has returned to Kueue {}, which serves", run.name(stop))
        }
        Some(stop) => format!("It has finished the hop to Kueue {}, which serves", run.name(stop)),
        None => "KUEUE IS DOWN, and neither release could be brought up".into(),
    };
    anyhow!("{error:#}. {ending}. Run upgrade.sh to go on, or rollback.sh to go back")
}

async fn conclude(run: &Run<'_>, stop: usize, intended: &[Intended]) -> Result<Outcome> {
    let (before, name) =
        (run.state.borrow().before.clone().context("there is no copy")?, run.name(stop));
    run.cluster.say("Comparing the cluster with what it was.");
    let compare = async {
        let before: Vec<serde_json::Value> = run.journal().load(&before.snapshot).await?;
        comparison::with(run, &before, intended).await
    };
    let report = compare.await.with_context(|| {
        format!("Kueue {name} serves, and has not been compared. Run this again")
    })?;
    let violations = Vec::from_iter(comparison::violations(&report).map(|(_, words)| words));
    violations.iter().for_each(|it| run.cluster.say(format!("  violation: {it}")));
    if let Some(first) = violations.first() {
        return Ok(Outcome::Changed(format!(
            "Kueue {name} serves, but the cluster is not as it was: {first}. Mend that or declare it in {EXPECT}, and run this again"
        )));
    }
    if report.outcome != Verdict::Pass && report.checks.iter().any(|it| it.exercised > 0) {
        report.doubts.iter().for_each(|it| run.cluster.say(format!("  inconclusive: {it}")));
        run.cluster.say(format!("Kueue {name} serves, but the comparison has left a doubt."));
        return Ok(Outcome::Unsure);
    }
    let tidy = async {
        run.note(|state| {
            state.before = None;
            state.releases.take_if(|_| stop == 0);
        })
        .await?;
        run.prune_journal().await
    };
    tidy.await.with_context(|| format!("Kueue {name} serves, and the cluster is as it was"))?;
    let compared = report.checks.first().map_or(0, |it| it.exercised);
    run.cluster.say(format!(
        "Kueue is on {name}. Its manager serves, and {compared} objects are as they were."
    ));
    Ok(Outcome::Verified)
}
