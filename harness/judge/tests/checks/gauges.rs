//! `gauges-are-true`.

use queueproof_judge::Check::GaugesAreTrue;
use queueproof_model::{history::Event, object::Object};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

const MAIN: &str = "ClusterQueue/main";

fn series(name: &str, labels: Value, value: u32) -> Value {
    json!({"name": format!("kueue_{name}"), "labels": labels, "value": value.to_string()})
}

fn of_cpu(name: &str, value: u32) -> Value {
    series(name, json!({"flavor": "plain", "resource": "cpu"}), value)
}

fn tell(story: Story, event: Value) -> Story {
    story.event(serde_json::from_value::<Event>(event).unwrap())
}

/// The manager in `pod` says that one Workload runs in `main`, and all this.
fn says(story: Story, pod: &str, more: &[Value], listed: Option<u8>) -> Story {
    let counts = ["reserving_active_workloads", "admitted_active_workloads"];
    let all = [&counts.map(|it| series(it, json!({}), 1)), more].concat();
    let pod = object("Pod", "kueue-system", pod).id();
    tell(
        story,
        json!({"gauges": {"object": main_queue().id(), "pod": pod, "series": all, "listed": listed}}),
    )
}

fn scraped(story: Story, pod: &str, seconds: u64) -> Story {
    let scrape = json!({"scrape": {"pod": object("Pod", "kueue-system", pod).id(), "took_ms": 5}});
    (0..seconds / 2).fold(story, |story, _| tell(story.wait(2), scrape.clone()))
}

#[test]
fn true_gauges_pass() {
    let all = [
        of_cpu("cluster_queue_nominal_quota", 4),
        of_cpu("cluster_queue_resource_reservation", 3),
        series("cluster_queue_status", json!({"status": "active"}), 1),
        series("cluster_queue_status", json!({"status": "pending"}), 0),
    ];
    let story = scraped(says(Story::busy(), "manager", &all, Some(0)), "manager", 40);
    assert_eq!(story.clone().exercised(GaugesAreTrue), 1);
    story.passes();
}

#[rstest]
#[case(series("pending_workloads", json!({"status": "active"}), 1), None, "1 by kueue_pending_workloads, and 0")]
#[case(series("admitted_active_workloads", json!({"kind": "other"}), 1), None, "has 2 by kueue_admitted")]
#[case(series("cluster_queue_status", json!({"status": "active"}), 0), None, "has 0 by kueue_cluster_queue_status")]
#[case(
    of_cpu("cluster_queue_nominal_quota", 5),
    None,
    r#"quota{flavor="plain",resource="cpu"}, and 4"#
)]
#[case(of_cpu("cluster_queue_resource_reservation", 0), None, "and 3 in truth")]
#[case(series("pending_workloads", json!({}), 0), Some(2), "has 2 by the visibility API")]
fn a_gauge_may_be_wrong_only_for_the_bound(
    #[case] wrong: Value,
    #[case] listed: Option<u8>,
    #[case] words: &str,
) {
    let story = scraped(says(Story::busy(), "manager", &[wrong], listed), "manager", 20);
    assert_eq!(story.clone().undecided().len(), 1);
    scraped(says(story.clone(), "manager", &[], None), "manager", 20).passes();
    scraped(story, "manager", 20).fails(GaugesAreTrue, MAIN, words);
}

#[rstest]
fn a_wrong_gauge_says_whether_its_leader_has_ever_had_it_right(
    #[values(false, true)] was_right: bool,
) {
    let story = Story::busy().takeover("new", json!({}));
    let story = scraped(says(story, "new", &[], None), "new", if was_right { 4 } else { 0 });
    let twice = series("admitted_active_workloads", json!({"kind": "other"}), 1);
    let report = scraped(says(story, "new", &[twice], None), "new", 40).judge();
    let found = report.findings.iter().find(|it| it.check == GaugesAreTrue).unwrap();
    assert_eq!(json!(found.cause)["since_start"], !was_right);
}

#[test]
fn a_cluster_queue_with_no_series_counts_nothing_and_a_local_queue_may_have_none() {
    scraped(Story::new(), "manager", 40).passes();
    scraped(Story::busy(), "manager", 40).fails(GaugesAreTrue, MAIN, "has 0 by kueue_reserving");
}

#[rstest]
#[case::left_out_of_the_queue(0, 0)]
#[case::counted_by_the_status(1, 1)]
fn waiting_work_counts_if_the_status_counts_it(#[case] pending: u8, #[case] findings: usize) {
    let queue = main_queue().with("status.pendingWorkloads", json!(pending));
    let story =
        says(Story::busy().put([job("b"), waiting("b", "main", 2), queue]), "manager", &[], None);
    assert_eq!(scraped(story, "manager", 40).findings(GaugesAreTrue).len(), findings);
}

#[test]
fn the_work_of_a_stopped_local_queue_need_not_count_though_the_status_counts_it() {
    let stopped = local_queue("main").with("spec.stopPolicy", json!("Hold"));
    let counted = main_queue().with("status.pendingWorkloads", json!(1));
    let story = Story::busy().put([job("b"), waiting("b", "main", 2), stopped, counted]);
    let story = scraped(says(story, "manager", &[], Some(0)), "manager", 40);
    assert_eq!(story.findings(GaugesAreTrue), []);
}

#[rstest]
#[case("main", 1)]
#[case("missing", 0)]
fn a_local_queue_counts_its_work_only_if_it_has_a_cluster_queue(
    #[case] leads_to: &str,
    #[case] findings: usize,
) {
    let queue = local_queue("late").with("spec.clusterQueue", json!(leads_to));
    let queue = queue.with("status.pendingWorkloads", json!(1)).marked("Active");
    let none = [series("local_queue_pending_workloads", json!({}), 0)];
    let gauges = json!({"gauges": {"object": queue.id(), "pod": manager("").id(), "series": none}});
    let story = tell(Story::new().put([queue, job("b"), waiting("b", "late", 9)]), gauges);
    assert_eq!(scraped(story, "manager", 40).findings(GaugesAreTrue).len(), findings);
}

#[test]
fn nothing_is_judged_of_a_follower_or_of_a_manager_that_gives_no_metrics() {
    let follower = scraped(Story::busy(), "other", 40);
    assert_eq!(follower.clone().exercised(GaugesAreTrue), 0);
    follower.passes();
    let failed =
        json!({"scrape": {"pod": manager("").id(), "took_ms": 5, "failure": "it answers 403"}});
    let report = tell(Story::busy().wait(40), failed).judge();
    assert!(report.remarks.iter().any(|it| it.ends_with("could not be read: it answers 403.")));
}

/// The first manager had `before`, and one of release `version` then has `after`.
fn hop(before: Value, version: &str, after: &[Value]) -> Story {
    let mut story = scraped(says(Story::busy(), "manager", &[before], None), "manager", 4);
    let mut next = story.manifest.subjects[0].clone();
    (next.image, next.release.version) = ("kueue:next".into(), version.parse().unwrap());
    story.manifest.subjects.push(next);
    let pod = manager("kueue:next")
        .with("metadata.name", json!("new"))
        .with("metadata.uid", json!("new"));
    scraped(says(story.put([pod, lease("new_1")]), "new", after, None), "new", 40)
}

#[test]
fn a_series_outlasts_an_upgrade() {
    let usage = |value| of_cpu("cluster_queue_resource_usage", value);
    let renamed =
        series("cluster_queue_resource_usage", json!({"flavour": "plain", "resource": "cpu"}), 3);
    for after in [&[][..], &[renamed]] {
        hop(usage(3), "2.0.0", after).fails(
            GaugesAreTrue,
            MAIN,
            "had the series kueue_cluster_queue_resource_usage{",
        );
    }
    let with_new_label = usage(3).with("labels.priority_class", json!("low"));
    for story in [
        hop(usage(3), "2.0.0", &[with_new_label]),
        hop(usage(0), "2.0.0", &[]),
        hop(usage(3), "0.9.0", &[]),
    ] {
        assert_eq!(story.findings(GaugesAreTrue), []);
    }
}
