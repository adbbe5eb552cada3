//! Which Workload of a queue gets quota first.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn with_both(strategy: &str, first_cpu: u32) -> (Story, Value, Value) {
    let (first, second) = (task("first", "main", first_cpu, 9), task("second", "main", 1, 0));
    let queue = main_queue().with("spec.queueingStrategy", json!(strategy));
    let story = Story::new().put([
        queue,
        task("busy", "main", 2, 0).running(),
        first.clone(),
        second.clone(),
    ]);
    (story.wait(A_VIEW), first, second)
}

#[rstest]
#[case("BestEffortFIFO", 2, Some("and would have fitted"))]
#[case("BestEffortFIFO", 3, None)]
#[case("StrictFIFO", 3, Some("under StrictFIFO"))]
fn the_first_may_be_passed_only_if_it_does_not_fit(
    #[case] strategy: &str,
    #[case] cpu: u32,
    #[case] words: Option<&str>,
) {
    let (story, _, second) = with_both(strategy, cpu);
    let story = story.put([second.running()]).wait(A_VIEW);
    match words {
        Some(words) => story.fails(AdmittedInOrder, "Workload/team/second", words),
        None => assert!(story.codes(AdmittedInOrder, 0).is_empty()),
    }
}

#[test]
fn a_reservation_that_is_written_late_explains_the_order() {
    let (story, first, second) = with_both("BestEffortFIFO", 1);
    assert!(
        story
            .put([second.running()])
            .wait(1)
            .put([first.running()])
            .codes(AdmittedInOrder, A_VIEW)
            .is_empty()
    );
    let (story, _, second) = with_both("BestEffortFIFO", 2);
    let third = task("third", "main", 1, 20);
    assert!(
        story
            .put([third.clone(), second.running()])
            .wait(1)
            .put([third.running()])
            .codes(AdmittedInOrder, A_VIEW)
            .is_empty()
    );
}

#[test]
fn a_rival_that_came_first_is_known_at_once() {
    let story = Story::new().wait(A_VIEW).put([task("first", "main", 1, 9)]).wait(1);
    let second = task("second", "main", 1, 0);
    assert_eq!(
        story.put([second.clone(), second.running()]).codes(AdmittedInOrder, A_VIEW).len(),
        1
    );
}

#[test]
fn a_manager_that_has_just_started_reads_its_queue_in_any_order() {
    let (story, _, second) = with_both("StrictFIFO", 3);
    assert!(
        story
            .takeover("next", Value::Null)
            .wait(10)
            .put([second.running()])
            .codes(AdmittedInOrder, A_VIEW)
            .is_empty()
    );
}

#[rstest]
#[case::as_large(3, 1)]
#[case::larger(4, 0)]
fn a_preemptor_keeps_what_it_freed_from_a_larger_rival(#[case] cpu: u32, #[case] count: usize) {
    let (victim, minor) = (task("victim", "main", 4, 0).running(), task("minor", "main", 3, 1));
    let story = Story::new().put([
        victim.clone(),
        minor.clone(),
        victim.preempted_for(&minor),
        task("major", "main", cpu, 9),
    ]);
    let story = story.wait(A_VIEW).delete(victim).put([minor.running()]);
    assert_eq!(story.codes(AdmittedInOrder, A_VIEW).len(), count);
}

#[derive(Clone, Copy, Debug)]
struct Waiter {
    cpu: u32,
    priority: u32,
    created: u64,
    is_new: bool,
}

fn waiters() -> impl Strategy<Value = Vec<Waiter>> {
    let one = (1..4u32, 0..3u32, 0..3u64, prop::bool::weighted(0.25));
    vec(
        one.prop_map(|(cpu, priority, created, is_new)| Waiter { cpu, priority, created, is_new }),
        2..5,
    )
}

proptest! {
    #![proptest_config(cases(200))]

    /// The reference looks for any view of the queue, and any order of equals, in which the scheduler
    /// rightly comes to the one that it admitted.
    #[test]
    fn a_passing_is_a_violation_if_no_view_explains_it(is_strict: bool, held in 0..5usize, freed in 0..3usize, waiters in waiters()) {
        let freed = freed.min(held);
        let workload = |(number, it): (usize, &Waiter)| {
            task(&format!("w{number}"), "main", it.cpu, it.priority).with("metadata.creationTimestamp", time(it.created))
        };
        let arrivals = |are_new| Vec::from_iter(waiters.iter().enumerate().filter(|it| it.1.is_new == are_new).map(workload));
        let holder = |number| task(&format!("h{number}"), "main", 1, 0).running();
        let queue = main_queue().with("spec.queueingStrategy", json!(if is_strict { "StrictFIFO" } else { "BestEffortFIFO" }));
        let story = Story::new().put([queue]).put((0..held).map(holder)).put(arrivals(false)).wait(A_VIEW).put(arrivals(true));
        let story = (0..freed).map(holder).fold(story, Story::delete).put([workload((0, &waiters[0])).running()]);

        // One release wakes together all that were waiting.
        let first_view = if freed == 1 && !waiters[0].is_new { 1 } else { 0 };
        let is_explained = (first_view..=freed).any(|seen| orders(waiters.len()).into_iter().any(|order| {
            let is_sorted = order.is_sorted_by_key(|it| (std::cmp::Reverse(waiters[*it].priority), waiters[*it].created));
            let mut passed = order.iter().take_while(|it| **it != 0).map(|it| waiters[*it]).filter(|it| !it.is_new);
            is_sorted && passed.all(|it| !is_strict && it.cpu as usize + held - seen > 4)
        }));
        prop_assert_eq!(story.codes(AdmittedInOrder, A_VIEW).is_empty(), is_explained);
    }
}
