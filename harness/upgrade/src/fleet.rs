//! Carries out a fleet's plan, one hop of one cluster at a time.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use queueproof_model::{cause::some_of, object::Object};
use queueproof_plan::{ALONE, MANAGER, Move, SavedFleet, SavedPlan};

use crate::{
    cluster::Client,
    engine::{Outcome, carry_out},
    options::{Goal, Options},
    position::Position,
    questions::{fit, rights},
    run::Run,
    steps::drain,
};

/// One of a fleet's clusters. The goal among its options is set for each hop.
pub struct Member<'a> {
    pub cluster: Client<'a>,
    pub options: Options<'a>,
}

/// Where in its own plan a cluster is.
struct Standing {
    /// The stops on either side of a hop that is under way, or else the cluster's own stop twice.
    between: (usize, usize),
    /// Whether a run has ended before it had compared the cluster with what it was.
    owes_comparison: bool,
}

impl Standing {
    fn is_past(&self, stop: usize, is_back: bool) -> bool {
        let (low, high) = self.between;
        let is_beyond = if is_back { high <= stop } else { low >= stop };
        is_beyond && !(self.between == (stop, stop) && self.owes_comparison)
    }
}

/// `members` are in the order of the plans. The goal counts the fleet's hops that are then taken.
pub async fn carry_out_fleet(
    fleet: &SavedFleet,
    members: &mut [Member<'_>],
    goal: Goal,
) -> Result<Outcome> {
    let (Goal::Upgrade(hops) | Goal::RollBack(hops)) = goal;
    let is_back = matches!(goal, Goal::RollBack(_));
    let goal_at = |stop| if is_back { Goal::RollBack(stop) } else { Goal::Upgrade(stop) };
    let mut standings = Vec::new();
    for (place, member) in members.iter_mut().enumerate() {
        member.options.goal = goal_at(fleet.stop_after(hops, place));
        member.options.accepted.push(ALONE.into());
        let found = survey(&fleet.plans[place], member).await;
        standings.push(
            found.with_context(|| format!("nothing was changed: on {}", fleet.title(place)))?,
        );
    }
    let stop_of = |hop: &Move| hop.stop - usize::from(is_back);
    let numbered = Vec::from_iter((1..).zip(fleet.moves.iter().copied()));
    let mut left = match is_back {
        true => Vec::from_iter(numbered[hops..].iter().rev()),
        false => Vec::from_iter(&numbered[..hops]),
    };
    left.retain(|(_, hop)| !standings[hop.cluster].is_past(stop_of(hop), is_back));

    let is_at_rest = standings.iter().all(|it| it.between.0 == it.between.1);
    let must_connect = !is_back && !left.is_empty() && is_at_rest && !fleet.lacks_a_connection;
    let mut excused = BTreeSet::new();
    // A manager whose own hop is under way may not serve these objects.
    if must_connect {
        are_connected(&members[MANAGER].cluster, &excused).await.context("nothing was changed")?;
    } else if is_at_rest {
        excused.extend(unconnected(&members[MANAGER].cluster).await?.into_iter().map(|it| it.0));
    }

    for (index, &&(number, hop)) in left.iter().enumerate() {
        let (title, (low, high)) = (fleet.hop_title(hop, is_back), standings[hop.cluster].between);
        let is_dry = members[hop.cluster].cluster.is_dry;
        // A dry run changes nothing, so it takes all of a cluster's hops from where that is.
        if is_dry && left[..index].iter().any(|it| it.1.cluster == hop.cluster) {
            continue;
        } else if !is_dry {
            members[hop.cluster].options.goal = goal_at(stop_of(&hop));
        }
        let (manager, own) = (&members[MANAGER], &members[hop.cluster]);
        let taken = async {
            manager.cluster.check_interruption()?;
            own.cluster.say(format!("Hop {number} of {}: take {title}.", numbered.len()));
            // The manager's own plan sees to its hops.
            let has_begun = low != high || low == stop_of(&hop);
            let wanted = if is_back { hop.drain_back } else { hop.drain };
            if let Some(wanted) = wanted.filter(|_| hop.cluster != MANAGER && !has_begun) {
                drain::require(&manager.cluster, &manager.options, wanted).await?;
            }
            let outcome =
                Box::pin(carry_out(&fleet.plans[hop.cluster], &own.cluster, &own.options)).await?;
            let reconnects = async || are_connected(&manager.cluster, &excused).await;
            manager.cluster.until("the manager to connect", reconnects).await?;
            anyhow::Ok(outcome)
        };
        match taken.await.with_context(|| format!("paused at hop {number}, {title}"))? {
            Outcome::Verified => {}
            Outcome::Changed(words) => {
                return Ok(Outcome::Changed(format!("on {}, {words}", fleet.title(hop.cluster))));
            }
            Outcome::Unsure => return Ok(Outcome::Unsure),
        }
        standings[hop.cluster].between = (stop_of(&hop), stop_of(&hop));
    }
    let manager = &members[MANAGER].cluster;
    if !manager.is_dry {
        let at = standings.iter().zip(&fleet.plans).enumerate();
        let at = at.map(|(place, (it, plan))| {
            format!("{} on {}", fleet.title(place), plan.stops[it.between.0].name)
        });
        manager.say(format!("The fleet has {}.", Vec::from_iter(at).join(", ")));
    }
    Ok(Outcome::Verified)
}

/// Asks of one cluster what can be asked before any hop. It writes nothing.
async fn survey(plan: &SavedPlan, Member { cluster, options }: &Member<'_>) -> Result<Standing> {
    let run = Run::new(plan, cluster, options)?;
    fit::is_the_plans_cluster(&run, None).await?;
    rights::check(&run).await?;
    let position = Position::find(&run).await?;
    let (hop, owes_comparison) = {
        let state = run.state.borrow();
        (state.hop, state.before.is_some())
    };
    if hop.is_none() && position.goal > position.stop {
        fit::has_the_plans_gates(&run, &position.manager, position.stop)?;
        fit::has_the_plans_settings(&run, &position.manager, position.stop)?;
        fit::may_go_forward(&run, position.goal == plan.hops.len()).await?;
    }
    let between = hop.map_or((position.stop, position.stop), |it| (it, it + 1));
    Ok(Standing { between, owes_comparison })
}

/// The manager's workers that are not active, each with its reason. Kueue's message may quote a kubeconfig.
async fn unconnected(manager: &Client<'_>) -> Result<Vec<(String, String)>> {
    let all = manager.list("MultiKueueCluster").await?;
    let reason = |it: &serde_json::Value| {
        it.condition("Active").map_or("no status", |it| it.text("reason")).to_owned()
    };
    Ok(all.iter().filter(|it| !it.is("Active")).map(|it| (it.name().into(), reason(it))).collect())
}

async fn are_connected(manager: &Client<'_>, excused: &BTreeSet<String>) -> Result<()> {
    let lost = unconnected(manager).await?.into_iter().filter(|it| !excused.contains(&it.0));
    let lost = some_of(lost.map(|(name, reason)| format!("{name} ({reason})")));
    ensure!(lost.is_empty(), "the manager cannot reach worker {lost}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::not_begun((0, 0), false, [false, true])]
    #[case::on_the_way_there((0, 1), false, [false, true])]
    #[case::there((1, 1), false, [true, true])]
    #[case::there_and_not_compared((1, 1), true, [false, false])]
    #[case::in_the_next_hop((1, 2), true, [true, false])]
    #[case::beyond((2, 2), true, [true, false])]
    fn a_hop_to_the_middle_stop_is_left_out_once_it_is_done(
        #[case] between: (usize, usize),
        #[case] owes_comparison: bool,
        #[case] forwards_and_back: [bool; 2],
    ) {
        let standing = Standing { between, owes_comparison };
        assert_eq!([false, true].map(|it| standing.is_past(1, it)), forwards_and_back);
    }
}
