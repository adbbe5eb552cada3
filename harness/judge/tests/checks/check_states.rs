//! What follows from the state of an admission check.

use proptest::{collection::vec, prelude::*};
use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

fn checked(workload: Value, state: &str) -> Value {
    workload.with("status.admissionChecks", json!([{"name": "budget", "state": state}]))
}

fn own() -> Value {
    task("a", "main", 9, 0)
}

#[rstest]
#[case(own().running(), "Retry", "is not evicted")]
#[case(own().running(), "Rejected", "is not deactivated")]
#[case(own(), "Retry", "is never reset")]
fn a_check_that_says_no_has_its_effect(
    #[case] workload: Value,
    #[case] state: &str,
    #[case] words: &str,
) {
    Story::new().put([checked(workload, state)]).wait(THE_BOUND).fails(
        ChecksTakeEffect,
        "Workload/team/a",
        words,
    );
}

#[rstest]
#[case("Ready", 1)]
#[case("Pending", 0)]
fn an_approval_does_not_outlast_an_eviction(#[case] state: &str, #[case] count: usize) {
    let evicted = own().running().says("Evicted", true, "Preempted", 0);
    let writes = [
        checked(own().running(), "Ready"),
        checked(evicted, state),
        checked(own(), state),
        checked(own().running(), "Ready"),
    ];
    assert_eq!(
        Story::new().put(writes).codes(ChecksTakeEffect, 0),
        vec!["check-carried-over"; count]
    );
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Waits,
    Holds,
    Evicted,
    Deactivated,
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn a_no_is_late_if_it_stands_for_every_second_of_the_bound(steps in vec((
        prop::sample::select(&[Phase::Waits, Phase::Holds, Phase::Evicted, Phase::Deactivated][..]),
        prop::sample::select(&["Pending", "Retry", "Rejected"][..]),
        1..28usize,
    ), 1..6)) {
        let story = steps.iter().fold(Story::new(), |story, (phase, state, seconds)| {
            let workload = match phase {
                Phase::Waits => own(),
                Phase::Holds => own().running(),
                Phase::Evicted => own().running().says("Evicted", true, "AdmissionCheck", 0),
                Phase::Deactivated => own().with("spec.active", json!(false)),
            };
            story.put([checked(workload, state)]).wait(*seconds as u64)
        });
        let is_ignored = |(phase, state, seconds): &(_, &str, usize)| vec![matches!(phase, Phase::Waits | Phase::Holds) && *state != "Pending"; *seconds];
        let seconds = Vec::from_iter(steps.iter().flat_map(is_ignored));
        prop_assert_eq!(!story.codes(ChecksTakeEffect, 0).is_empty(), seconds.windows(31).any(|it| !it.contains(&false)));
    }
}
