//! The upgrade from 0.12.2 to 0.20, and the way back, with a fault at each of their writes in turn.
//!
//! `QUEUEPROOF_SWEEP=3/16` picks the third of 16 shares of all trials, and `QUEUEPROOF_SWEEP_SEED`
//! another way to deal them.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    iter,
    path::Path,
    sync::Mutex,
    thread,
};

use itertools::Itertools;
use queueproof_lab::Subjects;
use rstest::rstest;

use crate::{
    proxy::{Effect, Fault},
    trial::{Trial, Way, Writes},
};

/// A trial's place in the order, and its share. Neither depends on the other trials, which differ a
/// little from one count of the writes to the next.
fn lot(trial: &Trial) -> u64 {
    let seed: u64 = std::env::var("QUEUEPROOF_SWEEP_SEED").map_or(1, |it| it.parse().unwrap());
    let mut hasher = DefaultHasher::new();
    (seed, trial).hash(&mut hasher);
    hasher.finish()
}

/// Each trial has a cluster of its own, and spends half of its time waiting for that.
fn at_once() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The folder of a trial that fails is kept.
fn run(trial: Trial, subjects: Subjects) -> Result<Writes, String> {
    let name = format!("{subjects:?}-{:016x}", lot(&trial));
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sweep").join(name);
    let _ = fs::remove_dir_all(&folder);
    let outcome = tokio::runtime::Runtime::new().unwrap().block_on(trial.run(subjects, &folder));
    let writes = outcome.map_err(|error| format!("{error:#}\n  in {}", folder.display()))?;
    fs::remove_dir_all(&folder).unwrap();
    Ok(writes)
}

/// In a seeded order, for an upgrade and a way back that make these writes.
fn all_trials(forward: &[String], back: &[String]) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (first, other, writes) in
        [(Way::Forward, Way::Back, forward), (Way::Back, Way::Forward, back)]
    {
        for write in writes {
            let write: &str = write.clone().leak();
            let trial = |effect, then| Trial { first, fault: Some(Fault::At(write, effect)), then };
            // The run itself must get over a lost reply.
            trials.push(trial(Effect::LosesReply, first));
            for effect in [Effect::Refused, Effect::Killed] {
                trials.extend([first, other].map(|then| trial(effect, then)));
            }
        }
    }
    trials.sort_by_cached_key(lot);
    trials
}

fn sweep(subjects: Subjects, pick: impl FnOnce(Vec<Trial>) -> Vec<Trial>) {
    let plain = Trial { first: Way::Forward, fault: None, then: Way::Back };
    let Writes { first, then, .. } = run(plain, subjects).unwrap_or_else(|it| panic!("{it}"));
    let all = all_trials(&first, &then);
    let (total, trials) = (all.len(), pick(all));
    println!("{} of {total} trials, for {} and {} writes", trials.len(), first.len(), then.len());
    let left = Mutex::new(trials.iter());
    let next = || left.lock().unwrap().next().copied();
    let try_one = |trial: Trial| {
        let outcome = run(trial, subjects).map(|it| it.hit);
        println!("{trial:?}: {outcome:?}");
        outcome.map_err(|error| format!("{trial:?}: {error}"))
    };
    let (hits, failures): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let work = || Vec::from_iter(iter::from_fn(next).map(try_one));
        let workers = Vec::from_iter((0..at_once()).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(|it| it.join().unwrap()).partition_result()
    });
    assert_eq!(failures.join("\n"), "");
    let hits = hits.concat().len();
    // A run may have a few writes fewer than the one that was counted.
    assert!(hits * 2 > trials.len(), "only {hits} faults have hit a write");
}

#[test]
#[ignore = "takes minutes"]
fn sweep_sample_on_stand_ins() {
    sweep(Subjects::StandIns, |all| {
        let ways = [Way::Forward, Way::Back];
        let one = |ways| *all.iter().find(|it| (it.first, it.then) == ways).unwrap();
        ways.into_iter().flat_map(|first| ways.map(|then| one((first, then)))).collect()
    });
}

#[test]
#[ignore = "needs Kueue"]
fn sweep_share_on_real_kueue() {
    let share = std::env::var("QUEUEPROOF_SWEEP").unwrap_or("1/250".into());
    let (own, shares) = share.split_once('/').expect("a share, such as 3/16");
    let [own, shares] = [own, shares].map(|it| it.parse::<u64>().unwrap());
    sweep(Subjects::Real, |all| all.into_iter().filter(|it| lot(it) % shares == own - 1).collect());
}

/// Helm goes on after a refusal, so the new manager runs, and writes, behind the old webhooks.
#[test]
#[ignore = "needs Kueue"]
fn a_hop_is_undone_if_the_new_webhooks_are_refused_on_real_kueue() {
    let fault = Fault::AtHelms("mutatingwebhookconfigurations");
    let trial = Trial { first: Way::Forward, fault: Some(fault), then: Way::Back };
    assert!(!run(trial, Subjects::Real).unwrap_or_else(|it| panic!("{it}")).hit.is_empty());
}

/// In one cluster, so each fault meets what those before it have left.
#[rstest]
#[ignore = "needs Kueue"]
fn sweep_in_a_row_on_real_kueue(
    #[values(Way::Forward, Way::Back)] way: Way,
    #[values(Effect::LosesReply, Effect::Killed)] effect: Effect,
) {
    // After each kill, the run asks all its questions again.
    let every = if effect == Effect::Killed { 5 } else { 1 };
    let trial = Trial { first: way, fault: Some(Fault::AtEach(every, effect)), then: way };
    let hit = run(trial, Subjects::Real).unwrap_or_else(|it| panic!("{it}")).hit;
    println!("{way:?}: {effect:?} at {} writes", hit.len());
    assert!(hit.len() * every > 50, "{hit:#?}");
}
