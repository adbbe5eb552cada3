//! Loops, and victims that come back.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::Check::*;
use serde_json::json;

use crate::{objects::*, scheduling::*, story::Story};

/// The victim is preempted, gives its quota back and gets it again.
fn round(story: Story, preemptor: &str) -> Story {
    let victim = task("victim", "main", 3, 0);
    story
        .put([victim.running().preempted_for(&task(preemptor, "main", 9, 5)), victim.clone()])
        .wait(1)
        .put([victim.running()])
}

fn start() -> Story {
    Story::new().put([
        task("victim", "main", 3, 0).running(),
        task("a", "main", 9, 5),
        task("b", "main", 9, 5),
    ])
}

#[test]
fn the_third_preemption_for_the_same_workload_is_a_loop() {
    let twice = round(round(start(), "a"), "a");
    assert!(twice.clone().codes(MakesProgress, A_VIEW).is_empty());
    round(twice, "a").fails(
        MakesProgress,
        "Workload/team/victim",
        "is preempted for Workload/team/a again and again",
    );
}

#[test]
fn a_victim_does_not_get_back_what_its_preemptor_waits_for() {
    let (victim, preemptor) = (task("victim", "main", 3, 0), task("p", "main", 3, 5));
    let story = Story::new().put([victim.running(), preemptor.clone()]).wait(A_VIEW);
    let freed = story.put([victim.running().preempted_for(&preemptor), victim.clone()]);
    assert!(freed.clone().put([preemptor.running()]).codes(MakesProgress, A_VIEW).is_empty());
    assert_eq!(
        freed.put([victim.running()]).codes(MakesProgress, A_VIEW),
        ["preemptor-passed-over"]
    );
}

#[test]
fn a_preemption_that_was_undone_is_owed_again_whoever_came_first() {
    // Of one priority, so that either may be taken first.
    let (victim, preemptor) = (task("victim", "main", 3, 0), task("p", "main", 3, 0));
    let preempting =
        main_queue().with("spec.preemption.withinClusterQueue", json!("LowerPriority"));
    let start = Story::new().put([preempting.clone(), victim.running()]).wait(A_VIEW);
    let undo = |story: Story| {
        story
            .put([preemptor.clone(), victim.running().preempted_for(&preemptor), victim.clone()])
            .put([victim.running()])
    };
    let codes = |story: Story| story.codes(MakesProgress, THE_BOUND);
    assert_eq!(codes(undo(start.clone())), ["preemptor-passed-over"]);
    let again = [victim.running().preempted_for(&preemptor), victim.clone(), preemptor.running()];
    assert!(codes(undo(start.clone()).wait(A_VIEW).put(again)).is_empty());
    // The scheduler may not have seen the edit, and need not decide the same once it has.
    let edited = start.put([preempting.with("spec.fairSharing.weight", json!(2))]);
    assert!(codes(undo(edited)).is_empty());
}

#[test]
fn a_job_that_keeps_getting_a_new_workload_or_being_suspended_is_in_a_loop() {
    let remade = |times: u32, pause| {
        let again = |story: Story, number| {
            story
                .delete(waiting("a", "main", 9))
                .put([waiting("a", "main", 9).with("metadata.uid", json!(format!("w{number}")))])
                .wait(pause)
        };
        (0..times)
            .fold(Story::new().put([job("a"), waiting("a", "main", 9)]), again)
            .codes(MakesProgress, 0)
    };
    assert_eq!([remade(4, 1).len(), remade(5, 1).len(), remade(5, 60).len()], [0, 1, 0]);
    let flip =
        |story: Story, _| story.put([job("a").with("spec.suspend", json!(true)), job("a")]).wait(1);
    (0..5).fold(Story::busy(), flip).fails(
        MakesProgress,
        "Job/team/a",
        "is suspended and resumed again and again",
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Preempt(&'static str),
    NewWork,
    NewWorkElsewhere,
    EditQueue,
}

proptest! {
    #![proptest_config(cases(120))]

    #[test]
    fn a_loop_is_three_like_preemptions_in_any_stretch_of_unchanged_demand(acts in vec(prop_oneof![
        4 => Just(Act::Preempt("a")), 2 => Just(Act::Preempt("b")), 1 => Just(Act::NewWork), 1 => Just(Act::NewWorkElsewhere), 1 => Just(Act::EditQueue),
    ], 0..9)) {
        let apart = [queue("apart", json!({"nominalQuota": 1})), local_queue("apart")];
        let story = acts.iter().enumerate().fold(start().put(apart), |story, (at, act)| match act {
            Act::Preempt(preemptor) => round(story, preemptor),
            Act::NewWork => story.put([task(&format!("new{at}"), "main", 9, 0)]),
            Act::NewWorkElsewhere => story.put([task(&format!("new{at}"), "apart", 9, 0)]),
            Act::EditQueue => story.put([main_queue().with("spec.fairSharing.weight", json!(at))]),
        });
        let mut stretches = (0..acts.len()).flat_map(|from| (from..acts.len()).map(move |to| from..=to)).map(|it| &acts[it]);
        let has_loop = stretches.any(|stretch| {
            !stretch.iter().any(|it| matches!(it, Act::NewWork | Act::EditQueue))
                && ["a", "b"].iter().any(|name| stretch.iter().filter(|it| **it == Act::Preempt(name)).count() >= 3)
        });
        prop_assert_eq!(!story.codes(MakesProgress, A_VIEW).is_empty(), has_loop);
    }
}
