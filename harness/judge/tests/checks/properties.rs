//! The release checks against a brute-force reference. The reference keeps a plain model of every
//! second of a generated history, and answers each question by scanning them all.

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use queueproof_judge::{Check::*, Verdict};
use queueproof_model::{
    claim::{Claim, Predicate},
    history::Intent,
    object::Object,
};
use serde_json::{Value, json};

use crate::{objects::*, rules::claiming, story::Story};

const BOUND: usize = 30;
const GRACE: usize = 10;
const SLACK: usize = 2;
const QUOTA: usize = 4;
/// What a Job beside the generated one always runs on.
const BYSTANDER: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pod {
    Running,
    Terminating,
    Ended,
    Gone,
}

#[derive(Clone, Copy, Debug)]
enum Act {
    Pod(usize, Pod),
    EndJob,
    Evict,
    /// In one of the four ways.
    Release(u8),
    Idle(usize),
}

/// One second. The job has three pods of 1 CPU.
#[derive(Clone, Copy)]
struct Second {
    pods: [Pod; 3],
    ended_at: Option<usize>,
    evicted: bool,
    holds: bool,
}

impl Second {
    fn count(&self, state: Pod) -> usize {
        self.pods.iter().filter(|it| **it == state).count()
    }

    fn live(&self) -> usize {
        self.count(Pod::Running) + self.count(Pod::Terminating)
    }
}

fn acts() -> impl Strategy<Value = Vec<Act>> {
    let state = prop_oneof![Just(Pod::Terminating), Just(Pod::Ended), Just(Pod::Gone)];
    let act = prop_oneof![
        8 => (0..3usize, state).prop_map(|(index, state)| Act::Pod(index, state)),
        2 => Just(Act::EndJob),
        1 => Just(Act::Evict),
        2 => (0..4u8).prop_map(Act::Release),
        3 => (1..35usize).prop_map(Act::Idle),
    ];
    vec(act, 0..20)
}

/// Writes the history, and the model of it.
fn play(is_apache: bool, acts: &[Act]) -> (Story, Vec<Second>) {
    let kind = "SparkApplication";
    let the_job = |ended: bool| match (is_apache, ended) {
        (true, _) => apache(kind, if ended { "Failed" } else { "RunningHealthy" }),
        (false, true) => job("a").marked("Failed"),
        (false, false) => job("a"),
    };
    let the_pod = |index: usize| match is_apache {
        true => apache_pod(kind, &format!("p{index}")),
        false => owned_by(pod(&format!("p{index}"), 1), &job("a")),
    };
    let workload = || owned_by(admitted("a", "main", 3), &the_job(false));
    let beside = [job("b"), admitted("b", "main", BYSTANDER as u32), pod("b", BYSTANDER as u32)];
    let mut story =
        Story::new().put(beside).put([the_job(false), workload()]).put((0..3).map(the_pod));
    let mut seconds =
        vec![Second { pods: [Pod::Running; 3], ended_at: None, evicted: false, holds: true }];
    for act in acts {
        let mut now = seconds[seconds.len() - 1];
        story = story.wait(1);
        match *act {
            Act::Pod(index, state) if (now.pods[index] as u8) < state as u8 => {
                now.pods[index] = state;
                story = match state {
                    Pod::Gone => story.delete(the_pod(index)),
                    Pod::Ended => story.put([the_pod(index).with("status.phase", json!("Failed"))]),
                    _ => story.put([terminating(the_pod(index))]),
                };
            }
            Act::EndJob if now.ended_at.is_none() => {
                now.ended_at = Some(seconds.len());
                story = story.put([the_job(true)]);
            }
            Act::Evict if now.holds => {
                now.evicted = true;
                story = story.put([workload().marked("Evicted")]);
            }
            Act::Release(way) if now.holds => {
                now.holds = false;
                story = match way {
                    0 => story.delete(workload()),
                    1 => story.put([workload().marked("Finished")]),
                    2 => story.put([workload().with("spec.active", json!(false))]),
                    _ => story.put([workload().with("status", Value::Null)]),
                };
            }
            Act::Idle(more) => {
                seconds.extend(vec![now; more]);
                story = story.wait(more as u64);
            }
            _ => {}
        }
        seconds.push(now);
    }
    (story, seconds)
}

/// Whether something is so for longer than the bound. The last second has no length.
fn outlasts_the_bound(seconds: &[Second], is_so: impl Fn(usize, &Second) -> bool) -> bool {
    let each = Vec::from_iter(
        seconds[..seconds.len() - 1].iter().enumerate().map(|(at, it)| is_so(at, it)),
    );
    each.windows(BOUND + 1).any(|window| window.iter().all(|it| *it))
}

/// The weight of the finding of an early release, and the parts of its message.
fn early_release(is_apache: bool, seconds: &[Second]) -> Option<(&'static str, [String; 3])> {
    let at = seconds.iter().position(|it| !it.holds).filter(|at| seconds[*at].live() > 0)?;
    let may = is_apache && seconds[at].ended_at.is_some_and(|ended| at + SLACK >= ended + GRACE);
    let level = if seconds[at].count(Pod::Running) > 0 { "running" } else { "terminating" };
    let lasting = |holds: &dyn Fn(&Second) -> bool| {
        seconds[at..seconds.len() - 1].iter().filter(|it| holds(it)).count()
    };
    let at_least = if seconds[seconds.len() - 1].live() > 0 { "at least " } else { "" };
    let over = match (BYSTANDER + seconds[at].live()).saturating_sub(QUOTA) {
        0 => "stayed within its quota".into(),
        most => format!(
            "up to {most} cpu over its quota for {at_least}{}.0 s",
            lasting(&|it| BYSTANDER + it.live() > QUOTA)
        ),
    };
    let uncharged = format!(
        "up to {} cpu ran with no quota for {at_least}{}.0 s",
        seconds[at].live(),
        lasting(&|it| it.live() > 0)
    );
    Some((if may { "note" } else { "violation" }, [format!("pods were {level}"), uncharged, over]))
}

fn leaks(is_apache: bool, at: usize, second: &Second) -> bool {
    let is_idle_or_unstopped = second.live() == 0 || second.count(Pod::Running) > 0;
    second.holds
        && match second.ended_at {
            Some(ended) if is_apache => is_idle_or_unstopped || at >= ended + GRACE,
            Some(_) => second.live() == 0,
            None if second.evicted => is_idle_or_unstopped,
            None => second.count(Pod::Gone) == 3,
        }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn early_releases_and_their_sizes_are_those_of_the_reference(is_apache: bool, acts in acts()) {
        let (story, seconds) = play(is_apache, &acts);
        let (unstopped, early): (Vec<_>, Vec<_>) =
            story.findings(ReleasedAfterPods).into_iter().partition(|it| it.1.contains("not been told to stop"));
        let wanted = early_release(is_apache, &seconds);
        prop_assert_eq!(Vec::from_iter(early.iter().map(|it| it.0.as_str())), Vec::from_iter(wanted.iter().map(|it| it.0)));
        for part in wanted.iter().flat_map(|it| &it.1) {
            prop_assert!(early[0].1.contains(part), "{part:?} is not in {:?}", early[0].1);
        }
        let runs_on = outlasts_the_bound(&seconds, |_, it| !it.holds && it.count(Pod::Running) > 0);
        prop_assert_eq!(!unstopped.is_empty(), runs_on);
    }

    #[test]
    fn leaks_are_those_of_the_reference(is_apache: bool, acts in acts()) {
        let (story, seconds) = play(is_apache, &acts);
        let wanted = outlasts_the_bound(&seconds, |at, it| leaks(is_apache, at, it));
        prop_assert_eq!(!story.findings(QuotaReturned).is_empty(), wanted);
    }

    /// An order holds if each predicate first comes true no earlier than the one before it.
    #[test]
    fn orders_are_judged_as_by_the_reference(writes in vec(any::<[bool; 3]>(), 0..6)) {
        let unqueued = object("Job", "team", "a");
        let predicate = |index| Predicate::of(unqueued.id(), "Job").with(&format!("spec.flag{index}"), true);
        let story = claiming(Story::new(), Claim::InOrder((0..3).map(predicate).collect()));
        let write = |[a, b, c]: &[bool; 3]| unqueued.clone().with("spec", json!({"flag0": a, "flag1": b, "flag2": c}));
        let report = story.put(writes.iter().map(write)).wait(31).intend(Intent::RuleEnds).judge();
        let firsts: Option<Vec<_>> = (0..3).map(|index| writes.iter().position(|it| it[index])).collect();
        let wanted = if firsts.is_some_and(|it| it.is_sorted()) { Verdict::Pass } else { Verdict::Fail };
        prop_assert_eq!(report.verdict, wanted);
    }
}
