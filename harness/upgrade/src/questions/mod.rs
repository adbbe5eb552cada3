//! The questions that can refuse a run, asked before it changes anything.

pub(crate) mod fit;
pub(crate) mod images;
mod losses;
pub(crate) mod rights;
mod writes;

use anyhow::{Context, Result, bail};
use queueproof_model::intended::Intended;
use queueproof_plan::{ALONE, Step};

use crate::{
    cluster::LEAST_WAIT,
    installers,
    position::Position,
    prepared::Prepared,
    run::Run,
    steps::{
        drain,
        manager::{self, Election},
    },
};

pub(crate) struct Answers {
    /// One for each stop of the plan, as it would be installed now.
    pub(crate) releases: Vec<Prepared>,
    /// The accepted losses, as the comparison at the end will find them.
    pub(crate) accepted_losses: Vec<Intended>,
}

/// `saved` are the releases that the journal has.
pub(crate) async fn ask(run: &Run<'_>, position: &Position, saved: &[Prepared]) -> Result<Answers> {
    let (Position { stop, goal, manager, is_at_rest, .. }, legs) = (position, position.legs());
    let (stop, is_forward) = (*stop, legs[0].0 < *goal);
    let election = Election::of(run, manager.config());
    let is_accepted = run.options.accepted.iter().any(|it| it == ALONE);
    if let Some(why) = run.plan.fleet.as_ref().filter(|_| *is_at_rest && !is_accepted) {
        bail!("{why} To move this cluster by itself, give --accept {ALONE}");
    }
    if is_forward {
        fit::has_the_plans_gates(run, manager, stop)?;
        let has_settings_of = |stop| fit::has_the_plans_settings(run, manager, stop);
        match *is_at_rest {
            true => has_settings_of(stop)?,
            // An installer that was killed may have written the configuration and not the Deployment.
            false => has_settings_of(legs[0].1).or_else(|_| has_settings_of(legs[0].0))?,
        }
    }
    if is_forward && *is_at_rest {
        let serves = async || manager::serves(run, stop, &election).await;
        run.cluster.persist(LEAST_WAIT, serves).await.context("the manager does not serve")?;
        fit::may_go_forward(run, *goal == run.plan.hops.len()).await?;
    }
    let is_serving = manager::is_serving(run, stop, &election).await;
    let (mut surveyed, mut lost, mut accepted_losses) = (saved.to_vec(), Vec::new(), Vec::new());
    for step in legs.iter().flat_map(|it| &run.steps(it.0, it.1).switch) {
        if let Step::Drain { work } = step
            && *is_at_rest
            && is_serving
        {
            drain::require(run.cluster, run.options, *work).await?;
        }
    }
    if is_serving {
        lost.extend(losses::of_deletions(run, &legs).await?);
    }
    if *is_at_rest {
        let last = if is_forward { run.plan.hops.len() } else { stop };
        let installers::Survey { releases: mut found, undone } =
            installers::survey(run, manager, stop, last).await?;
        lost.extend(undone.iter().map(|it| format!("the new release would undo an edit of {it}")));
        if let Some(saved) = saved.get(stop) {
            lost.extend(losses::of_settings(saved, &found[0]).filter(|_| !is_forward));
            found[0].commits.clone_from(&saved.commits);
            if !is_forward {
                found[0].commits_back.clone_from(&saved.commits_back);
            }
            // A step that was killed may have left them changed.
            if run.state.borrow().hop.is_some() {
                found[0].crds.clone_from(&saved.crds);
            }
        }
        surveyed.splice(stop..(last + 1).min(saved.len()), found);
    }
    if !is_forward && (is_serving || *is_at_rest) {
        let path = Vec::from_iter((*goal..=legs[0].0).rev().map(|it| (it, &surveyed[it])));
        let losses = losses::of_objects(run, &path).await?;
        lost.extend(losses.in_words);
        accepted_losses = losses.intended;
    }
    lost.iter().for_each(|it| run.cluster.say(format!("  would be lost: {it}")));
    if let Some(first) = lost.first().filter(|_| !run.options.accepts_loss) {
        let more = match lost.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more losses"),
        };
        bail!("{first}{more}. Mend that, or give --accept-loss");
    }

    for &(from, to) in &legs {
        let tried = writes::try_out(run, &surveyed, (from, to), is_serving);
        tried.await.with_context(|| format!("Kueue {} would be refused", run.name(to)))?;
    }
    if is_serving {
        writes::try_owner_references(run, &legs).await?;
    }
    images::check(run, &Vec::from_iter(legs.iter().map(|it| &surveyed[it.1])), &manager.deployment)
        .await?;
    Ok(Answers { releases: surveyed, accepted_losses })
}
