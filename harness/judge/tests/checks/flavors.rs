//! Which flavor a Workload gets, how many pods, and at what charge.

use proptest::prelude::*;
use queueproof_judge::Check::*;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

const FLAVORS: [&str; 3] = ["plain", "spot", "spare"];

fn groups(nominal: [u32; 3]) -> Value {
    let flavors = FLAVORS.iter().zip(nominal).map(
        |(name, it)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": it}]}),
    );
    json!([{"coveredResources": ["cpu"], "flavors": flavors.collect::<Value>()}])
}

/// The queue `main` has this much of each flavor, and its Cohort lends this much more.
fn with_flavors(nominal: [u32; 3], lent: [u32; 3], fungibility: Value) -> Story {
    let spec = json!({
        "namespaceSelector": {},
        "cohortName": "pool",
        "resourceGroups": groups(nominal),
        "flavorFungibility": fungibility,
        "preemption": {"withinClusterQueue": "LowerPriority"},
    });
    let cohort = object("Cohort", "", "pool").with("spec.resourceGroups", groups(lent));
    Story::new()
        .put(FLAVORS.map(|it| object("ResourceFlavor", "", it)))
        .put([cohort, main_queue().with("spec", spec)])
        .wait(A_VIEW)
}

fn codes(story: Story, workload: Value) -> Vec<String> {
    story.put([workload]).codes(RightFlavor, A_VIEW)
}

#[test]
fn the_first_flavor_with_room_is_chosen() {
    let story = with_flavors([2; 3], [0; 3], Value::Null).put([task("a", "main", 1, 0).on("spot")]);
    story.wait(A_VIEW).fails(
        RightFlavor,
        "Workload/team/a",
        "though plain comes first and had room",
    );
}

#[rstest]
#[case::respelled(1, 1)]
#[case::edited(2, 0)]
fn only_a_real_edit_of_the_workload_excuses_a_choice(
    #[case] generation: u32,
    #[case] count: usize,
) {
    let own = task("a", "main", 1, 0).with("metadata.generation", json!(1));
    let story = with_flavors([2; 3], [0; 3], Value::Null).put([own.clone()]);
    let changed =
        own.with("spec.active", json!(true)).with("metadata.generation", json!(generation));
    assert_eq!(codes(story, changed.on("spot")).len(), count);
}

#[test]
fn a_flavor_that_has_just_been_freed_or_is_about_to_be_taken_may_be_passed_over() {
    let (story, other, own) = (
        with_flavors([2; 3], [0; 3], Value::Null),
        task("other", "main", 2, 0).running(),
        task("a", "main", 1, 0).on("spot"),
    );
    assert!(
        codes(
            story.clone().put([other.clone()]).wait(A_VIEW).delete(other.clone()).wait(1),
            own.clone()
        )
        .is_empty()
    );
    assert!(codes(story.put([own]).wait(1), other).is_empty());
}

#[rstest]
#[case(json!({"whenCanPreempt": "TryNextFlavor"}), 0)]
#[case(json!({"whenCanPreempt": "MayStopSearch"}), 1)]
#[case(json!({"whenCanPreempt": "MayStopSearch", "whenCanBorrow": "TryNextFlavor"}), 0)]
fn a_queue_may_have_to_preempt_before_it_looks_further(
    #[case] policy: Value,
    #[case] count: usize,
) {
    let story = with_flavors([2; 3], [0; 3], policy)
        .put([task("low", "main", 2, 0).running()])
        .wait(A_VIEW);
    assert_eq!(codes(story, task("a", "main", 1, 5).on("spot")).len(), count);
}

#[rstest]
#[case::full(2, 2, 0)]
#[case::room_for_what_it_adds(2, 3, 1)]
#[case::room_for_only_what_it_gave_back(1, 2, 0)]
#[case::room_after_it_has_shrunk(1, 3, 1)]
fn an_elastic_job_grows_on_its_own_flavor(
    #[case] pods_left: u32,
    #[case] quota: u32,
    #[case] count: usize,
) {
    let slice = |name, pods: u32| {
        let mut slice = task(name, "main", 1, 0);
        slice["spec"]["podSets"][0]["count"] = json!(pods);
        slice
    };
    let new = slice("new", 3).with(
        "metadata.annotations",
        json!({"kueue.x-k8s.io/workload-slice-replacement-for": "team/old"}),
    );
    let old = slice("old", 2).running().with("spec", slice("old", pods_left)["spec"].take());
    let story = with_flavors([quota, 9, 9], [0; 3], Value::Null).put([old, new]);
    assert_eq!(story.codes(AdmittedInTime, THE_BOUND).len(), count);
}

fn shrinkable(count: u32) -> Value {
    let mut workload = task("a", "main", 1, 0);
    (workload["spec"]["podSets"][0]["count"], workload["spec"]["podSets"][0]["minCount"]) =
        (json!(count), json!(2));
    workload
}

#[rstest]
#[case(4, 0)]
#[case(3, 1)]
#[case(1, 1)]
fn a_partial_admission_is_as_large_as_there_is_room_for(
    #[case] count: u32,
    #[case] violations: usize,
) {
    let partly = shrinkable(count).running().with("spec", shrinkable(9)["spec"].take());
    assert_eq!(codes(Story::new().wait(A_VIEW), partly).len(), violations);
}

#[test]
fn a_workload_whose_minimum_fits_must_be_admitted() {
    Story::new().put([shrinkable(9)]).wait(THE_BOUND).fails(
        AdmittedInTime,
        "Workload/team/a",
        "fits in",
    );
}

/// Each card costs two of the queue's 4 CPU.
fn transformed(cards: u32) -> (Story, Value) {
    let rule = json!({"input": "example.com/card", "strategy": "Replace", "outputs": {"cpu": "2"}});
    let mut workload = task("a", "main", 0, 0);
    workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"example.com/card": cards});
    (Story::configured(json!({"resources": {"transformations": [rule]}})), workload)
}

#[rstest]
#[case(2, 1)]
#[case(3, 0)]
fn a_workload_fits_by_its_transformed_requests(#[case] cards: u32, #[case] violations: usize) {
    let (story, workload) = transformed(cards);
    assert_eq!(story.put([workload]).codes(AdmittedInTime, THE_BOUND).len(), violations);
}

#[rstest]
#[case(1, &["pod-set-undercharged"])]
#[case(2, &[])]
#[case(3, &["pod-set-overcharged"])]
fn a_workload_is_charged_its_transformed_requests(#[case] charged: u32, #[case] wanted: &[&str]) {
    let (story, workload) = transformed(1);
    let mut admitted = workload.running();
    admitted["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"] =
        json!(charged);
    assert_eq!(story.put([admitted]).codes(ChargeCoversPods, 0), wanted);
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn only_the_flavors_that_the_reference_ranks_first_are_right(
        nominal in [0..4u32, 0..4, 0..4], lent in [0..3u32, 0..3, 0..3], used in [0..3u32, 0..3, 0..3], cpu in 1..3u32, avoids_borrowing: bool, pick in 0..3usize,
    ) {
        let fitting = Vec::from_iter((0..3).filter(|it| used[*it] + cpu <= nominal[*it] + lent[*it]));
        prop_assume!(!fitting.is_empty());
        let (given, borrows) = (fitting[pick % fitting.len()], |it: usize| avoids_borrowing && used[it] + cpu > nominal[it]);
        // Among flavors that all borrow, releases differ.
        let is_right = fitting.iter().all(|other| (borrows(given), given) <= (borrows(*other), *other) || borrows(given) && borrows(*other));

        let policy = json!({"whenCanBorrow": if avoids_borrowing { "TryNextFlavor" } else { "MayStopSearch" }});
        let holders = (0..3).map(|it| task(&format!("h{it}"), "main", used[it], 0).on(FLAVORS[it]));
        let story = with_flavors(nominal, lent, policy).put(holders).wait(A_VIEW).put([task("a", "main", cpu, 0).on(FLAVORS[given])]);
        prop_assert_eq!(story.violations(RightFlavor, A_VIEW).iter().all(|it| it.0 != "Workload/team/a"), is_right);
    }
}
