//! Who is preempted, and who must be.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::{Check::*, Verdict};
use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{scheduling::*, story::Story};

/// Queues `own` and `other` have 4 CPU each. The Workloads of `other` take 2 each, and one of `own` waits.
fn contest(config: Value, preemption: Value, others: u32, cpu: u32) -> (Story, Vec<Value>, Value) {
    let holders =
        Vec::from_iter((0..others).map(|it| task(&format!("h{it}"), "other", 2, 5).running()));
    let preemptor = task("p", "own", cpu, 7);
    let story = Story::configured(config).put(member("own", 4, preemption)).put(member(
        "other",
        4,
        json!({}),
    ));
    (story.put(holders.clone()).wait(A_VIEW).put([preemptor.clone()]), holders, preemptor)
}

#[rstest]
#[case::reclaims(Value::Null, reclaims(), 4, 2, 1, None)]
#[case::no_policy(Value::Null, json!({}), 4, 2, 1, Some("reclaimWithinCohort is Never"))]
#[case::not_borrowing(Value::Null, reclaims(), 2, 4, 1, Some("was not borrowing"))]
#[case::one_too_many(Value::Null, reclaims(), 4, 2, 2, Some("did not need its quota"))]
#[case::borrows(Value::Null, reclaims(), 3, 5, 1, Some("has to borrow"))]
#[case::may_borrow(Value::Null, json!({"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}), 3, 5, 1, None)]
#[case::above_threshold(Value::Null, json!({"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 4}}), 3, 5, 1, Some("has to borrow"))]
#[case::smaller_share(fair(), reclaims(), 4, 5, 1, None)]
#[case::larger_share(fair(), reclaims(), 3, 7, 1, Some("the larger share"))]
fn a_preemption_must_be_allowed_and_needed(
    #[case] config: Value,
    #[case] preemption: Value,
    #[case] others: u32,
    #[case] cpu: u32,
    #[case] victims: usize,
    #[case] words: Option<&str>,
) {
    let (story, holders, preemptor) = contest(config, preemption, others, cpu);
    let story =
        story.put(holders[..victims].iter().map(|it| it.preempted_for(&preemptor))).wait(A_VIEW);
    match words {
        Some(words) => story.fails(PreemptionIsJust, "Workload/team/h0", words),
        None => story.passes(),
    }
}

#[rstest]
#[case::no_policy(json!({}), Verdict::Fail)]
#[case::nobody_ranks_higher(json!({"withinClusterQueue": "LowerPriority"}), Verdict::Fail)]
#[case::somebody_may_have(reclaims(), Verdict::Inconclusive)]
fn a_preemption_that_names_no_preemptor_is_never_a_pass(
    #[case] preemption: Value,
    #[case] verdict: Verdict,
) {
    let (story, holders, _) = contest(Value::Null, preemption, 4, 2);
    let story = story.put([holders[0].says("Evicted", true, "Preempted", 0)]).wait(A_VIEW);
    let report = story.clone().judge();
    assert_eq!(report.verdict, verdict);
    match verdict {
        Verdict::Fail => story.fails(PreemptionIsJust, "Workload/team/h0", "names no preemptor"),
        _ => assert!(
            report.doubts[0].starts_with("Workload/team/h0 was preempted with a message that")
        ),
    }
}

#[test]
fn a_victim_has_a_preemptor_in_its_tree() {
    let (story, holders, _) = contest(Value::Null, reclaims(), 4, 2);
    let stranger = task("stranger", "main", 1, 9);
    story.clone().put([holders[0].preempted_for(&stranger)]).fails(
        PreemptionIsJust,
        "Workload/team/h0",
        "which was not waiting",
    );
    story.clone().put([holders[0].preempted_for(&holders[1])]).fails(
        PreemptionIsJust,
        "Workload/team/h0",
        "which was not waiting",
    );
    let story = story.put([stranger.clone(), holders[0].preempted_for(&stranger)]);
    story.wait(A_VIEW).fails(PreemptionIsJust, "Workload/team/h0", "share no Cohort");
}

#[test]
fn a_policy_that_has_just_been_withdrawn_excuses_a_preemption() {
    let (story, holders, preemptor) = contest(Value::Null, reclaims(), 4, 2);
    story
        .put(member("own", 4, json!({})))
        .wait(1)
        .put([holders[0].preempted_for(&preemptor)])
        .wait(A_VIEW)
        .passes();
}

#[rstest]
#[case::nominal(Value::Null, reclaims(), 4, Some("reclaim its nominal quota"))]
#[case::no_policy(Value::Null, json!({}), 4, None)]
#[case::would_borrow(Value::Null, reclaims(), 5, None)]
#[case::fair_and_nominal(fair(), reclaims(), 4, Some("reclaim its nominal quota"))]
fn what_is_within_the_nominal_quota_is_reclaimed(
    #[case] config: Value,
    #[case] preemption: Value,
    #[case] cpu: u32,
    #[case] words: Option<&str>,
) {
    let story = contest(config, preemption, 4, cpu).0.wait(THE_BOUND);
    match words {
        Some(words) => story.fails(PreemptsInTime, "Workload/team/p", words),
        None => story.passes(),
    }
}

#[rstest]
#[case::fair_share(fair(), reclaims(), "fair-share")]
#[case::lower_priority(Value::Null, json!({"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}), "while-borrowing")]
fn a_borrower_may_be_owed_a_preemption_too(
    #[case] config: Value,
    #[case] preemption: Value,
    #[case] right: &str,
) {
    let queues =
        [member("own", 0, preemption), member("other", 0, json!({})), member("idle", 8, json!({}))];
    let holders = (0..4).map(|it| task(&format!("h{it}"), "other", 2, 0).running());
    let story =
        Story::configured(config).put(queues.concat()).put(holders).put([task("p", "own", 2, 5)]);
    assert_eq!(story.violations(PreemptsInTime, THE_BOUND)[0].1["right"], right);
}

#[test]
fn nothing_is_owed_while_a_victim_stops() {
    let (story, holders, preemptor) = contest(Value::Null, reclaims(), 4, 2);
    assert!(
        story.put([holders[0].preempted_for(&preemptor)]).codes(PreemptsInTime, 600).is_empty()
    );
}

/// A Cohort of two queues. The preemptor is in the first.
#[derive(Clone, Debug)]
struct World {
    nominal: [u32; 2],
    /// `withinClusterQueue` and `reclaimWithinCohort`.
    policies: [&'static str; 2],
    /// The queue, the size and the priority of each.
    holders: Vec<(usize, u32, u32)>,
    cpu: u32,
    priority: u32,
}

fn worlds(largest: u32) -> impl Strategy<Value = World> {
    let policies = (
        prop::sample::select(&["Never", "LowerPriority"][..]),
        prop::sample::select(&["Never", "LowerPriority", "Any", "Any"][..]),
    );
    let holders =
        vec((prop::bool::weighted(0.65).prop_map(usize::from), 1..=largest, 0..3u32), 2..6);
    (1..4u32, 0..2u32, policies, holders, 1..4u32, 1..4u32).prop_map(
        |(own, spare, policies, holders, cpu, priority)| {
            let used: u32 = holders.iter().map(|it| it.1).sum();
            World {
                nominal: [own, (used + spare).saturating_sub(own)],
                policies: policies.into(),
                holders,
                cpu,
                priority,
            }
        },
    )
}

impl World {
    fn holder(&self, number: usize) -> Value {
        let (queue, cpu, priority) = self.holders[number];
        task(&format!("h{number}"), ["own", "other"][queue], cpu, priority).running()
    }

    fn preemptor(&self) -> Value {
        task("p", "own", self.cpu, self.priority)
    }

    fn story(&self) -> Story {
        let preemption = json!({"withinClusterQueue": self.policies[0], "reclaimWithinCohort": self.policies[1]});
        let story = Story::new().put(member("own", self.nominal[0], preemption)).put(member(
            "other",
            self.nominal[1],
            json!({}),
        ));
        story
            .put((0..self.holders.len()).map(|it| self.holder(it)))
            .wait(A_VIEW)
            .put([self.preemptor()])
    }

    fn used(&self, queue: usize, gone: &[usize]) -> u32 {
        self.holders
            .iter()
            .enumerate()
            .filter(|(number, it)| it.0 == queue && !gone.contains(number))
            .map(|it| it.1.1)
            .sum()
    }

    fn fits(&self, gone: &[usize]) -> bool {
        self.used(0, gone) + self.used(1, gone) + self.cpu <= self.nominal[0] + self.nominal[1]
    }

    fn borrows(&self, gone: &[usize]) -> bool {
        self.used(0, gone) + self.cpu > self.nominal[0]
    }

    fn may_take(&self, number: usize, gone: &[usize]) -> bool {
        let (queue, _, priority) = self.holders[number];
        let policy = self.policies[queue];
        (policy == "Any" || policy == "LowerPriority" && priority < self.priority)
            && (queue == 0 || self.used(1, gone) > self.nominal[1])
    }

    /// Those of its own queue that it may take.
    fn at_home(&self) -> Vec<usize> {
        (0..self.holders.len())
            .filter(|it| self.holders[*it].0 == 0 && self.may_take(*it, &[]))
            .collect()
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn victims_are_just_if_some_order_allows_each_and_none_can_be_spared(world in worlds(2), chosen in vec(0..5usize, 1..3)) {
        let victims = Vec::from_iter((0..world.holders.len()).filter(|it| chosen.iter().any(|chosen| chosen % world.holders.len() == *it)));
        let is_allowed = orders(victims.len()).iter().any(|order| {
            let order = Vec::from_iter(order.iter().map(|it| victims[*it]));
            (0..order.len()).all(|at| world.may_take(order[at], &order[..at]))
        });
        let takes_abroad = victims.iter().any(|it| world.holders[*it].0 == 1);
        let can_be_spared = |spared: &usize| {
            let others = Vec::from_iter(victims.iter().copied().filter(|it| it != spared));
            world.fits(&others) && !(world.holders[*spared].0 == 0 && world.borrows(&others))
        };
        let is_needless = world.fits(&[]) || victims.iter().any(can_be_spared);
        let reclaims_to_borrow = takes_abroad && world.borrows(&world.at_home());
        let is_just = is_allowed && !reclaims_to_borrow && !is_needless;

        let story = world.story().put(victims.iter().map(|it| world.holder(*it).preempted_for(&world.preemptor())));
        prop_assert_eq!(story.codes(PreemptionIsJust, A_VIEW).is_empty(), is_just);
    }

    /// With victims of one size it is demanded just then. With others it is never demanded in vain.
    #[test]
    fn a_preemption_is_owed_if_every_order_of_victims_makes_room(world in prop_oneof![worlds(1), worlds(3)]) {
        let home = world.at_home();
        let is_below_nominal = world.used(0, &[]) < world.nominal[0];
        let every_order_reclaims = orders(world.holders.len()).iter().all(|order| {
            let mut gone = if is_below_nominal { home.clone() } else { Vec::new() };
            for number in order.iter().filter(|it| world.holders[**it].0 == 1) {
                gone.extend(world.may_take(*number, &gone).then_some(number));
            }
            world.fits(&gone) && !world.borrows(&gone)
        });
        let is_owed = !world.fits(&[]) && (world.cpu <= world.nominal[0] && world.fits(&home) || every_order_reclaims);

        let found = world.story().violations(PreemptsInTime, THE_BOUND);
        prop_assert!(found.iter().all(|it| it.0 == world.preemptor().id().to_string()));
        prop_assert!(found.is_empty() || is_owed);
        prop_assert!(!found.is_empty() || !is_owed || world.holders.iter().any(|it| it.1 > 1));
    }
}
