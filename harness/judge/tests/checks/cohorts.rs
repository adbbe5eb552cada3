//! The order between ClusterQueues, and preemption in nested Cohorts.

use queueproof_judge::Check::*;
use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn cohort(name: &str, parent: &str, cpu: u32) -> Value {
    with_quota(object("Cohort", "", name), json!({"nominalQuota": cpu}))
        .with("spec.parentName", json!(parent))
}

fn under(cohort: &str, name: &str, cpu: u32, preemption: Value) -> [Value; 2] {
    let [queue, local] = member(name, cpu, preemption);
    [queue.with("spec.cohortName", json!(cohort)), local]
}

/// Adds a second flavor, `spot`, to a queue or a Cohort.
fn with_spot(mut node: Value, cpu: u32) -> Value {
    let spot = json!({"name": "spot", "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    node["spec"]["resourceGroups"][0]["flavors"].as_array_mut().unwrap().push(spot);
    node
}

/// The Cohort `pool` holds the queue `guest` and the Cohort `lab`, which holds `member` and `sibling`.
/// Only the Cohorts have quota.
fn tree(config: Value, [pool, lab]: [u32; 2], preemption: Value) -> Story {
    Story::configured(config)
        .put([cohort("pool", "", pool), cohort("lab", "pool", lab)])
        .put(under("lab", "member", 0, preemption.clone()))
        .put(under("lab", "sibling", 0, json!({})))
        .put(under("pool", "guest", 0, preemption))
}

/// One release frees 2 CPU, for which both have waited, and `winner` gets them.
fn race(story: Story, winner: &Value, loser: &Value) -> Story {
    let first = task("first", "guest", 2, 0).running();
    let story = story.put([first.clone(), winner.clone(), loser.clone()]);
    story.wait(A_VIEW).delete(first).put([winner.running()])
}

fn why(story: Story) -> Option<String> {
    let found = story.violations(AdmittedInOrder, A_VIEW);
    assert!(found.len() <= 1, "{found:?}");
    found.first().map(|(_, cause)| cause.text("why").into())
}

#[rstest]
#[case::the_cohorts_own_quota(Value::Null, [0, 2], 9, Some("borrows-less"))]
#[case::the_same_with_fair_sharing(fair(), [0, 2], 9, Some("borrows-less"))]
#[case::lower_priority(Value::Null, [2, 0], 1, Some("priority-or-age"))]
#[case::equal_shares(fair(), [2, 0], 1, Some("priority-or-age"))]
#[case::higher_priority(Value::Null, [2, 0], 9, None)]
#[case::a_tie(Value::Null, [2, 0], 5, None)]
#[case::priority_is_off(json!({"featureGates": {"PrioritySortingWithinCohort": false}}), [2, 0], 1, None)]
fn freed_quota_goes_to_the_queue_that_comes_first(
    #[case] config: Value,
    #[case] quotas: [u32; 2],
    #[case] priority: u32,
    #[case] wanted: Option<&str>,
) {
    let (winner, loser) = (task("w", "guest", 2, priority), task("l", "member", 2, 5));
    let story = race(tree(config, quotas, json!({})), &winner, &loser);
    assert_eq!(story.clone().exercised(AdmittedInOrder), 1);
    assert_eq!(why(story).as_deref(), wanted);
}

#[rstest]
#[case::the_cohort_has_used_more(1, Some("smaller-share"))]
#[case::its_weight_makes_up_for_that(3, None)]
fn a_queue_is_compared_by_the_share_of_its_cohort(
    #[case] weight: u32,
    #[case] wanted: Option<&str>,
) {
    let lab = cohort("lab", "pool", 0).with("spec.fairSharing.weight", json!(weight));
    let story = tree(fair(), [4, 0], json!({})).put([lab, task("s", "sibling", 2, 0).running()]);
    let story = race(story, &task("w", "member", 2, 9), &task("l", "guest", 2, 0));
    assert_eq!(why(story).as_deref(), wanted);
}

#[test]
fn only_the_heads_of_the_queues_meet_and_only_when_they_are_woken_together() {
    let (winner, loser) = (task("w", "guest", 2, 0), task("l", "member", 2, 5));
    let story = || tree(Value::Null, [2, 0], json!({}));
    assert!(why(race(story(), &winner, &loser)).is_some());

    let too_large = task("head", "member", 3, 9);
    assert_eq!(why(race(story().put([too_large.clone()]), &winner, &loser)), None);

    let [guest, _] = under("pool", "guest", 0, json!({}));
    let strict = guest.with("spec.queueingStrategy", json!("StrictFIFO"));
    assert_eq!(why(race(story().put([strict]), &winner, &loser)), None);

    let first = task("first", "guest", 2, 0).running();
    let waited = story().put([first.clone(), loser.clone()]);
    let newcomer = waited.clone().wait(A_VIEW).delete(first.clone()).put([winner.clone()]);
    assert_eq!(why(newcomer.put([winner.running()])), None);

    let just_left = waited.put([too_large.clone(), winner.clone()]).wait(A_VIEW).delete(too_large);
    assert_eq!(why(just_left.delete(first).put([winner.running()])), None);
}

#[test]
fn what_waited_behind_a_preemptor_or_in_a_stopped_queue_sees_a_release_first() {
    let (winner, loser) = (task("w", "guest", 1, 0), task("l", "member", 1, 5));
    let (victim, preemptor) = (task("v", "guest", 2, 0).running(), task("p", "guest", 1, 9));
    let story = |first: Value| {
        let waiting = [first, preemptor.clone(), winner.clone(), loser.clone()];
        let story = tree(Value::Null, [2, 0], json!({})).put([victim.clone()]).put(waiting);
        story.wait(A_VIEW).delete(victim.clone()).put([preemptor.running(), winner.running()])
    };
    assert!(why(story(victim.clone())).is_some());
    assert_eq!(why(story(victim.preempted_for(&preemptor))), None);

    let (winner, stopped) = (task("w", "guest", 2, 0), json!("Hold"));
    let story = tree(Value::Null, [2, 0], json!({}))
        .put([
            victim.clone(),
            winner.clone(),
            loser,
            local_queue("guest").with("spec.stopPolicy", stopped),
        ])
        .wait(A_VIEW)
        .delete(victim)
        .put([local_queue("guest"), winner.running()]);
    assert_eq!(why(story), None);
}

#[test]
fn quota_that_is_kept_for_a_third_queue_explains_the_order() {
    let story = tree(Value::Null, [4, 0], json!({})).put([task("s", "sibling", 2, 0).running()]);
    let (winner, loser) = (task("w", "guest", 1, 0), task("l", "member", 2, 5));
    assert!(why(race(story.clone(), &winner, &loser)).is_some());
    assert_eq!(why(race(story.put([task("large", "sibling", 3, 9)]), &winner, &loser)), None);
}

#[test]
fn an_order_that_is_outside_the_model_is_named_and_not_counted() {
    let boost = json!({"kueue.x-k8s.io/priority-boost": "9"});
    for queue in ["member", "guest"] {
        let loser = task("l", queue, 2, 5).with("metadata.annotations", boost.clone());
        let story = race(tree(Value::Null, [2, 0], json!({})), &task("w", "guest", 2, 0), &loser);
        assert_eq!(story.clone().exercised(AdmittedInOrder), 0);
        story.wait(A_VIEW).leaves_unjudged(
            AdmittedInOrder,
            "in ClusterQueue guest, where work has a priority boost",
        );
    }
}

fn right(story: Story) -> Option<String> {
    story.violations(PreemptsInTime, THE_BOUND).first().map(|it| it.1.text("right").into())
}

#[rstest]
#[case::from_outside(Value::Null, "guest", 2, Some("reclaim-for-cohort"))]
#[case::with_fair_sharing(fair(), "guest", 2, Some("reclaim-for-cohort"))]
#[case::not_from_a_sibling(Value::Null, "sibling", 2, None)]
#[case::not_more_than_it_has(Value::Null, "guest", 3, None)]
fn a_cohort_reclaims_its_own_quota(
    #[case] config: Value,
    #[case] holder: &str,
    #[case] cpu: u32,
    #[case] wanted: Option<&str>,
) {
    let story = tree(config, [1, 2], reclaims()).put([task("h", holder, 3, 9).running()]);
    assert_eq!(right(story.put([task("p", "member", cpu, 0)])).as_deref(), wanted);
}

#[rstest]
#[case::by_default(json!({}), Some("reclaim-for-cohort"))]
#[case::shares_alone(json!({"FairSharingPreemptWithinNominal": false}), None)]
fn to_borrow_another_flavor_costs_a_cohort_none_of_its_own(
    #[case] gates: Value,
    #[case] wanted: Option<&str>,
) {
    let [member, _] = under("lab", "member", 0, reclaims());
    let story = tree(fair().with("featureGates", gates), [0, 2], reclaims())
        .put([object("ResourceFlavor", "", "spot"), with_spot(cohort("pool", "", 0), 6)])
        .put([with_spot(member, 0), task("borrower", "member", 6, 0).on("spot")])
        .put([task("h", "guest", 2, 0).running(), task("p", "member", 2, 0)]);
    assert_eq!(right(story).as_deref(), wanted);
}

#[rstest]
#[case::its_cohort_borrows(0, Some("reclaim"))]
#[case::its_cohort_covers_it(2, None)]
fn a_victim_is_safe_within_its_cohorts_quota(#[case] lab: u32, #[case] wanted: Option<&str>) {
    let lower = json!({"reclaimWithinCohort": "LowerPriority"});
    let story = tree(Value::Null, [2 - lab, lab], json!({})).put(under("pool", "owner", 2, lower));
    let holders = [task("low", "member", 2, 0).running(), task("high", "guest", 2, 9).running()];
    assert_eq!(right(story.put(holders).put([task("p", "owner", 2, 5)])).as_deref(), wanted);
}

#[rstest]
fn the_work_of_a_stopped_queue_runs_on(#[values(Value::Null, fair())] config: Value) {
    let [guest, _] = under("pool", "guest", 0, json!({}));
    let story = tree(config, [0, 2], reclaims())
        .put([task("h", "guest", 2, 0).running(), guest.with("spec.stopPolicy", json!("Hold"))]);
    assert_eq!(right(story.put([task("p", "member", 2, 0)])), None);
}

/// The Cohort `lab` holds all 6 CPU, in Workloads of these sizes and in both its queues.
#[rstest]
#[case::any_victim_will_do(&[1, 2, 3], 1, &[], Some("fair-share"))]
#[case::the_shares_end_up_equal(&[3, 3], 3, &[], Some("fair-share"))]
#[case::by_the_initial_share(&[6], 2, &[], Some("fair-share"))]
#[case::by_the_final_share_alone(&[6], 2, &["LessThanOrEqualToFinalShare"], None)]
#[case::it_would_have_more(&[2, 2, 2], 5, &[], None)]
fn a_fair_share_is_owed_if_every_order_of_victims_makes_room(
    #[case] sizes: &[u32],
    #[case] cpu: u32,
    #[case] strategies: &[&str],
    #[case] wanted: Option<&str>,
) {
    let config = fair().with("fairSharing.preemptionStrategies", json!(strategies));
    let holder = |(number, cpu): (usize, &u32)| {
        task(&format!("h{number}"), ["member", "sibling"][number % 2], *cpu, 0).running()
    };
    let story = tree(config, [6, 0], reclaims()).put(sizes.iter().enumerate().map(holder));
    assert_eq!(right(story.put([task("p", "guest", cpu, 0)])).as_deref(), wanted);
}

#[test]
fn too_many_sorts_of_victim_are_named() {
    let holders = (1..10).map(|cpu| task(&format!("h{cpu}"), "member", cpu, 0).running());
    let refused = task("p", "guest", 1, 0).says("QuotaReserved", false, "Pending", 0);
    let story = tree(fair(), [45, 0], reclaims()).put(holders).put([refused]).wait(THE_BOUND);
    story.leaves_unjudged(
        PreemptsInTime,
        "a preemption was owed in ClusterQueue guest, where too many sorts",
    );
}

/// The guest holds 3 CPU and loses one of them, and the sibling holds `beside` at a high priority.
#[rstest]
#[case::the_cohort_covers_it(Value::Null, [0, 3], 0, None)]
#[case::the_cohort_borrows(Value::Null, [3, 0], 0, Some("while-borrowing"))]
#[case::the_smaller_share(fair(), [4, 0], 1, None)]
#[case::the_cohort_has_the_larger_share(fair(), [6, 0], 3, Some("fair-share"))]
fn a_preemptor_is_judged_with_its_cohort(
    #[case] config: Value,
    #[case] quotas: [u32; 2],
    #[case] beside: u32,
    #[case] wanted: Option<&str>,
) {
    let (victim, preemptor) = (task("v", "guest", 1, 0).running(), task("p", "member", 1, 5));
    let story = tree(config, quotas, json!({"reclaimWithinCohort": "LowerPriority"}))
        .put([victim.clone(), task("h", "guest", 2, 9).running()])
        .put([task("s", "sibling", beside, 9).running()])
        .wait(A_VIEW)
        .put([preemptor.clone(), victim.preempted_for(&preemptor)]);
    let found = story.violations(PreemptionIsJust, A_VIEW);
    assert_eq!(found.first().map(|it| it.1.text("why.code")), wanted);
}

/// Both queues have weight 0, and the victim's borrows only what is taken from it.
#[rstest]
#[case::borrows_less(1, None)]
#[case::borrows_as_much(2, Some("preemption-forbidden"))]
fn queues_of_weight_0_are_compared_by_what_they_borrow(
    #[case] cpu: u32,
    #[case] wanted: Option<&str>,
) {
    let weightless = |name| {
        let [queue, local] = member(name, 0, reclaims());
        [queue.with("spec.fairSharing.weight", json!(0)), local]
    };
    let (victim, preemptor) = (task("v", "other", 2, 0).running(), task("p", "own", cpu, 0));
    let story = Story::configured(fair())
        .put([cohort("pool", "", 2)])
        .put(["own", "other"].map(weightless).concat())
        .put([victim.clone()])
        .wait(A_VIEW)
        .put([preemptor.clone(), victim.preempted_for(&preemptor)]);
    assert_eq!(story.codes(PreemptionIsJust, A_VIEW).first().map(String::as_str), wanted);
}

#[rstest]
#[case::room_beside_the_head(1, 1)]
#[case::kept_for_all_its_pods(2, 0)]
fn quota_is_kept_for_all_the_pods_of_a_strict_head(#[case] pods: u32, #[case] findings: usize) {
    let [guest, local] = under("pool", "guest", 0, json!({}));
    let mut head = task("head", "guest", 3, 0);
    let set = &mut head["spec"]["podSets"][0];
    (set["count"], set["minCount"]) = (json!(pods), json!(1));
    let story = Story::new()
        .put([
            cohort("pool", "", 3),
            guest.with("spec.queueingStrategy", json!("StrictFIFO")),
            local,
        ])
        .put(under("pool", "member", 3, json!({"withinClusterQueue": "LowerPriority"})))
        .put([task("low", "member", 4, 0).running(), head, task("urgent", "member", 3, 9)]);
    assert_eq!(story.codes(PreemptsInTime, 40).len(), findings);
}
