//! Lateness on a machine that had no CPU to spare.

use queueproof_judge::Verdict;
use queueproof_model::{
    history::{CpuWait, Event},
    object::ObjectId,
};
use rstest::rstest;

use crate::{objects::*, story::Story};

/// For this many seconds, the cluster's programs wait and run for so many milliseconds in each.
fn under_load(story: Story, seconds: u64, waited_ms: u64, ran_ms: u64) -> Story {
    let second = |story: Story, _| {
        story.wait(1).event(Event::CpuWait(CpuWait {
            over_ms: 1000,
            lost_ms: waited_ms.min(1000),
            waited_ms,
            ran_ms,
        }))
    };
    (0..seconds).fold(story, second)
}

fn unadmitted() -> Story {
    Story::new().put([job("a"), waiting("a", "main", 1)])
}

#[test]
fn time_spent_waiting_for_a_cpu_is_added_to_the_bound() {
    let late = |seconds| {
        under_load(unadmitted(), seconds, 500, 500).put([admitted("a", "main", 1), pod("a", 1)])
    };
    assert_eq!(late(59).judge().verdict, Verdict::Pass);
    assert_eq!(late(62).judge().verdict, Verdict::Fail);
}

#[rstest]
#[case::busy(1000, 1000)]
#[case::starved(3000, 100)]
fn a_deadline_that_never_had_the_cpu_is_inconclusive(#[case] waited_ms: u64, #[case] ran_ms: u64) {
    let report = under_load(unadmitted(), 120, waited_ms, ran_ms).judge();
    assert_eq!(report.verdict, Verdict::Inconclusive);
    assert!(report.doubts[0].contains("starved"), "{:?}", report.doubts);
}

#[rstest]
#[case::starved(10, Verdict::Inconclusive)]
#[case::for_a_moment(5, Verdict::Fail)]
fn a_manager_that_loses_its_lease_while_starved_is_not_blamed(
    #[case] seconds: u64,
    #[case] verdict: Verdict,
) {
    let story = under_load(Story::new(), seconds, 3000, 100).delete(lease("manager_1"));
    assert_eq!(story.checkpoint().judge().verdict, verdict);
}

#[test]
fn a_stale_view_on_a_starved_machine_is_inconclusive() {
    let overbooked =
        |story: Story| story.put([job("b"), admitted("b", "main", 3), pod("b", 3)]).judge().verdict;
    assert_eq!(overbooked(under_load(Story::busy(), 10, 3000, 100)), Verdict::Inconclusive);
    assert_eq!(overbooked(under_load(Story::busy(), 10, 3000, 100).wait(10)), Verdict::Fail);
}

#[test]
fn starvation_excuses_no_loss() {
    let story = under_load(Story::new(), 30, 3000, 100).delete(local_queue("main"));
    assert_eq!(story.checkpoint().judge().verdict, Verdict::Fail);
}

#[rstest]
#[case(None, Verdict::Inconclusive)]
#[case(Some(ObjectId::new("ClusterQueue", "", "main")), Verdict::Fail)]
fn starvation_excuses_a_failed_step_but_no_refused_object(
    #[case] object: Option<ObjectId>,
    #[case] verdict: Verdict,
) {
    let starved = under_load(Story::new(), 20, 950, 50);
    assert_eq!(
        starved.event(Event::Setback { object, error: "no".into() }).judge().verdict,
        verdict
    );
}
