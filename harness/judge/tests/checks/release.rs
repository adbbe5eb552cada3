//! Quota that is freed too early, or too late.

use queueproof_judge::{Check::*, Verdict};
use queueproof_model::{history::Intent, object::Object};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

const APPLICATION: &str = "SparkApplication";
const CLUSTER: &str = "SparkCluster";

fn evicted() -> Value {
    waiting("a", "main", 3).marked("Evicted")
}

fn stopping() -> Story {
    let suspended = job("a").with("spec.suspend", json!(true));
    Story::busy().intend(Intent::Stops(job("a").id())).put([suspended, terminating(pod("a", 3))])
}

#[test]
fn quota_freed_after_the_last_pod_passes() {
    let mut story = stopping().delete(pod("a", 3)).put([
        evicted(),
        job("b"),
        admitted("b", "main", 3),
        pod("b", 3),
    ]);
    story.manifest.requires = vec![ReleasedAfterPods];
    story.passes();
}

#[test]
fn an_ordering_scenario_in_which_no_pod_was_terminating_is_inconclusive() {
    let ended = [
        pod("a", 3).with("status.phase", json!("Succeeded")),
        job("a").marked("Complete"),
        admitted("a", "main", 3).marked("Finished"),
    ];
    let mut story = Story::busy().put(ended);
    story.manifest.requires = vec![ReleasedAfterPods];
    assert_eq!(story.judge().verdict, Verdict::Inconclusive);
}

#[test]
fn an_early_release_shows_its_events_in_order_and_its_size() {
    let story =
        stopping().put([evicted()]).wait(2).put([job("b"), admitted("b", "main", 3), pod("b", 3)]);
    let finding = story.wait(5).delete(pod("a", 3)).judge().findings.remove(0);
    assert_eq!(
        finding.message,
        "freed its quota while pods were terminating (Job is stopping; evicted: Why): up to 3 cpu ran with no quota \
        for 7.0 s, and ClusterQueue/main ran up to 2 cpu over its quota for 5.0 s"
    );
    let events = Vec::from_iter(finding.events.iter().map(|it| it.text.replace("/team/", " ")));
    assert_eq!(
        events,
        [
            "Workload a gets quota",
            "Pod a runs",
            "Job a is suspended",
            "Pod a is told to stop",
            "Workload a frees its quota",
            "Workload b gets quota",
            "Pod b runs",
            "Pod a is gone"
        ]
    );
    assert!(finding.events.is_sorted_by_key(|it| it.revision));
}

#[test]
fn a_pod_that_loses_its_owner_still_counts() {
    let orphan = pod("a", 3).with("metadata.ownerReferences", json!([]));
    let story = Story::busy().put([orphan]).delete(job("a")).delete(admitted("a", "main", 3));
    story.fails(
        ReleasedAfterPods,
        "Workload/team/a",
        "were running (Job is gone; deleted): up to 3 cpu ran with no quota for at least",
    );
}

#[test]
fn the_known_early_release_excuses_no_look_alike() {
    let weights = |story: Story| {
        Vec::from_iter(
            story.judged_as("0.18.1").findings(ReleasedAfterPods).into_iter().map(|it| it.0),
        )
    };
    let suspended = job("a").with("spec.suspend", json!(true));
    let still_active = suspended.clone().with("status.active", json!(1));
    let deactivated = admitted("a", "main", 3).with("spec.active", json!(false));
    assert_eq!(weights(stopping().put([evicted()])), ["release-on-eviction"]);
    assert_eq!(weights(Story::busy().put([suspended, evicted()])), ["violation"]);
    assert_eq!(weights(stopping().put([still_active, evicted()])), ["violation"]);
    assert_eq!(
        weights(stopping().put([admitted("a", "main", 3).marked("Finished")])),
        ["violation"]
    );
    // The pods are never told to stop.
    assert_eq!(
        weights(Story::busy().put([deactivated]).wait(31)),
        ["violation", "release-on-deactivation"]
    );
}

#[rstest]
#[case::just_now(0, "release-on-eviction")]
#[case::long_ago(6, "violation")]
fn kueue_may_not_have_seen_a_pod_that_was_first_counted_after_the_suspension(
    #[case] seconds: u64,
    #[case] weight: &str,
) {
    let uncounted = job("a").with("spec.suspend", json!(true)).marked("Suspended");
    let story = stopping().put([uncounted.clone(), uncounted.with("status.active", json!(1))]);
    let findings =
        story.wait(seconds).put([evicted()]).judged_as("0.18.1").findings(ReleasedAfterPods);
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &it.0)), [weight]);
}

#[test]
fn a_job_that_went_long_ago_is_not_forgotten_while_its_pod_runs() {
    let story = Story::busy()
        .delete(job("a"))
        .wait(1000)
        .put([lease("manager_1")])
        .wait(1000)
        .put([lease("manager_1")]);
    story.delete(admitted("a", "main", 3)).fails(
        ReleasedAfterPods,
        "Workload/team/a",
        "were running (Job is gone",
    );
}

fn workload(kind: &str) -> Value {
    let role = if kind == CLUSTER { "master" } else { "driver" };
    let mut workload = owned_by(admitted("a", "main", 1), &apache(kind, ""));
    let set = &mut workload["spec"]["podSets"][0];
    set["name"] = json!(role);
    set["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("1408Mi");
    workload["status"]["admission"]["podSetAssignments"][0]["name"] = json!(role);
    workload
}

fn running(kind: &str) -> Story {
    let config = object("ConfigMap", "kueue-system", "config")
        .with("managerConfig.resources.excludeResourcePrefixes", json!(["memory"]));
    let story = Story::new().put([config]).intend(Intent::Stops(apache(kind, "").id()));
    story.put([apache(kind, "RunningHealthy"), workload(kind), apache_pod(kind, "p")])
}

/// Its pod is told to stop at once, with a grace period of 30 s, and is held.
#[rstest]
#[case::attempt_ends(apache(APPLICATION, "Succeeded"), 10)]
#[case::deleted(terminating(apache(APPLICATION, "RunningHealthy")).with("metadata.deletionGracePeriodSeconds", json!(0)), 10)]
#[case::suspended(apache(APPLICATION, "Suspended"), 40)]
#[case::cluster_fails(apache(CLUSTER, "SchedulingFailure"), 330)]
#[case::cluster_suspended(apache(CLUSTER, "Suspended"), 330)]
fn the_apache_operator_waits_up_to_its_deadline_and_no_longer(
    #[case] stopped: Value,
    #[case] deadline: u64,
) {
    let kind = stopped.kind();
    let held_for = |seconds| {
        running(kind).put([stopped.clone(), terminating(apache_pod(kind, "p"))]).wait(seconds)
    };
    let released_after = |seconds| held_for(seconds).delete(workload(kind));
    released_after(deadline - 3).fails(
        ReleasedAfterPods,
        "Workload/team/a",
        "were terminating (Apache Spark",
    );
    released_after(deadline).passes();
    released_after(deadline + 29).passes();
    held_for(deadline + 31).fails(
        QuotaReturned,
        "Workload/team/a",
        "the time to wait for its pods is up (1 cpu)",
    );
}

fn retaining(policy: &str, state: &str) -> Value {
    apache(APPLICATION, state)
        .with("spec.applicationTolerations.resourceRetainPolicy", json!(policy))
}

#[test]
fn only_resources_that_the_policy_retains_may_outlive_their_quota() {
    let finished =
        |job: Value| running(APPLICATION).put([job, workload(APPLICATION).marked("Finished")]);
    let fails = |job| finished(job).fails(ReleasedAfterPods, "Workload/team/a", "were running");
    finished(retaining("Always", "Succeeded")).wait(600).passes();
    finished(retaining("OnFailure", "Failed")).wait(600).passes();
    fails(retaining("OnFailure", "Succeeded"));
    fails(retaining("Always", "RunningHealthy"));
    fails(
        retaining("Always", "Failed")
            .with("spec.applicationTolerations.restartConfig.restartPolicy", json!("Always")),
    );
}

#[test]
fn retained_resources_keep_their_quota_until_the_retention_expires() {
    let retained = retaining("Always", "TerminatedWithoutReleaseResources");
    running(APPLICATION).put([retained.clone()]).wait(600).passes();
    let expiring =
        retained.with("spec.applicationTolerations.resourceRetainDurationMillis", json!(100_000));
    running(APPLICATION).put([expiring.clone()]).wait(99).passes();
    running(APPLICATION).put([expiring]).wait(131).fails(
        QuotaReturned,
        "Workload/team/a",
        "have not been told to stop",
    );
}

#[test]
fn a_forced_deletion_is_a_note_and_gives_the_check_no_chance() {
    let forced = terminating(apache_pod(APPLICATION, "p"))
        .with("metadata.deletionGracePeriodSeconds", json!(0));
    let story = || {
        running(APPLICATION)
            .put([apache(APPLICATION, "Failed"), forced.clone()])
            .delete(forced.clone())
            .delete(workload(APPLICATION))
    };
    let [(weight, message)] = &story().findings(ReleasedAfterPods)[..] else {
        panic!("not one finding")
    };
    assert_eq!((weight.as_str(), message.contains("p was deleted by force")), ("note", true));
    assert!(
        story().judge().checks.iter().any(|it| it.check == ReleasedAfterPods && it.exercised == 0)
    );
}

#[test]
fn quota_held_by_work_that_cannot_go_on_is_a_leak() {
    let leaks = |story: Story, words| story.wait(31).fails(QuotaReturned, "Workload/team/a", words);
    let evicted = || admitted("a", "main", 3).marked("Evicted");
    leaks(
        running(CLUSTER).put([apache(CLUSTER, "SchedulingFailure")]),
        "has ended and its pods have not been told to stop",
    );
    leaks(Story::busy().put([evicted()]), "is evicted and its pods have not been told to stop");
    leaks(stopping().put([evicted()]).delete(pod("a", 3)), "is evicted and no pod of it runs");
    leaks(
        Story::new().put([job("a"), admitted("a", "main", 3)]),
        "is admitted and has started no pod (3 cpu)",
    );
    stopping().put([evicted()]).wait(600).passes();
    Story::new()
        .put([job("a").with("status.failed", json!(1)), admitted("a", "main", 3)])
        .wait(600)
        .passes();
}
