//! The checks across a MultiKueue manager and its two workers.

use queueproof_judge::{Check, Policy, Report, Severity, Verdict, fleet::Fleet};
use queueproof_model::{
    history::{Event, Intent, Record},
    object::{MULTIKUEUE_CONTROLLER, Object},
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

const MANAGER: usize = 0;
const EAST: usize = 1;
const WEST: usize = 2;
const NAMES: [&str; 2] = ["east", "west"];
const CHECKS: [Check; 5] = [
    Check::JobsDispatched,
    Check::RunsOnce,
    Check::SidesAgree,
    Check::LostWorkerRetried,
    Check::WorkersLeftClean,
];
/// The bound, and the ten seconds in which the manager collects its garbage.
const LONG: u64 = THE_BOUND + 10;

#[derive(Clone)]
struct FleetStory {
    clusters: Vec<Story>,
    /// The records of them all, in the order in which they were written.
    records: Vec<(usize, Record)>,
}

impl FleetStory {
    /// The manager gives a lost worker 100 s.
    fn new() -> Self {
        let settings = json!({"gcInterval": "10s", "workerLostTimeout": "100s"});
        let config = object("ConfigMap", "kueue-system", "config").with("multiKueue", settings);
        let check = object("AdmissionCheck", "", "multikueue")
            .with("spec.controllerName", json!(MULTIKUEUE_CONTROLLER));
        let mut manager =
            Story::new().put([config, check]).put(NAMES.map(|it| cluster(it).marked("Active")));
        manager.manifest.workers = NAMES.map(String::from).into();
        let clusters = vec![manager, Story::new(), Story::new()];
        let each = clusters.iter().enumerate();
        let records =
            each.flat_map(|(place, it)| it.records.iter().map(move |it| (place, it.clone())));
        Self { records: records.collect(), clusters }.link(EAST, false).link(WEST, false)
    }

    /// Job `a` has run on `east` for a minute.
    fn busy() -> Self {
        Self::new().put(MANAGER, [job("a"), dispatched("Ready")]).runs(EAST, "first").wait(60)
    }

    fn on(mut self, cluster: usize, write: impl FnOnce(Story) -> Story) -> Self {
        let story = write(self.clusters[cluster].clone());
        let new = &story.records[self.clusters[cluster].records.len()..];
        self.records.extend(new.iter().map(|it| (cluster, it.clone())));
        self.clusters[cluster] = story;
        self
    }

    fn put(self, cluster: usize, objects: impl IntoIterator<Item = Value>) -> Self {
        self.on(cluster, |it| it.put(objects))
    }

    fn runs(self, worker: usize, uid: &str) -> Self {
        self.put(worker, run(uid))
    }

    fn clears(self, worker: usize, uid: &str) -> Self {
        self.on(worker, |it| run(uid).into_iter().rev().fold(it, Story::delete))
    }

    fn succeeds(self, worker: usize, uid: &str) -> Self {
        let [workload, job, pod] = run(uid);
        let pod = pod.with("status.phase", json!("Succeeded"));
        self.put(worker, [pod, job.marked("Complete"), workload.marked("Finished")])
    }

    fn link(self, worker: usize, is_cut: bool) -> Self {
        self.on(MANAGER, |it| it.event(Event::Link { worker: NAMES[worker - 1].into(), is_cut }))
    }

    /// A lease is renewed each second, so no time passes without a record.
    fn wait(mut self, seconds: u64) -> Self {
        for _ in 0..seconds {
            self.clusters = self.clusters.into_iter().map(|it| it.wait(1)).collect();
            self = self.on(MANAGER, |it| it.put_only(lease("manager_1")));
        }
        self
    }

    fn judge(self) -> Report {
        let ended = [MANAGER, EAST, WEST]
            .into_iter()
            .fold(self, |all, it| all.on(it, |it| it.event(Event::End)));
        let mut manifests = ended.clusters.into_iter().map(|it| it.manifest);
        let mut fleet = Fleet::new(manifests.next().unwrap(), manifests.collect());
        ended.records.into_iter().for_each(|(cluster, it)| fleet.observe(cluster, it));
        fleet.conclude(&Policy::default())
    }

    /// The codes of the violations across the fleet, once that many more seconds have passed.
    fn codes(self, seconds: u64) -> Vec<String> {
        let findings = self.wait(seconds).judge().findings.into_iter();
        let own =
            findings.filter(|it| CHECKS.contains(&it.check) && it.severity == Severity::Violation);
        own.map(|it| it.cause.code().to_string()).collect()
    }

    fn doubts_the_order(self) -> bool {
        self.judge().doubts.iter().any(|it| it.contains("within the margin"))
    }
}

fn cluster(name: &str) -> Value {
    object("MultiKueueCluster", "", name)
}

/// The Workload of Job `a` on the manager.
fn dispatched(state: &str) -> Value {
    let check = json!({"name": "multikueue", "state": state, "message": "why"});
    reserving("a", "main", 1).with("status.admissionChecks", json!([check]))
}

fn evicted() -> Value {
    dispatched("Pending").with("status.admission", Value::Null).marked("Evicted")
}

fn copy(mut object: Value) -> Value {
    object["metadata"]["labels"]["kueue.x-k8s.io/multikueue-origin"] = json!("multikueue");
    object
}

/// The Workload, the Job and the pod of one run of Job `a` on a worker.
fn run(uid: &str) -> [Value; 3] {
    let job = copy(job("a")).with("metadata.uid", json!(uid));
    let part = |it: Value| {
        let own = json!(format!("{}-{uid}", it.kind()));
        owned_by(it, &job).with("metadata.uid", own)
    };
    [part(copy(admitted("a", "main", 1))), job.clone(), part(pod("a", 1))]
}

fn ended_on_manager() -> [Value; 2] {
    [job("a").marked("Complete"), dispatched("Ready").marked("Finished")]
}

#[test]
fn a_job_that_runs_and_ends_on_one_worker_exercises_each_check_and_fails_none() {
    let story =
        FleetStory::busy().link(EAST, true).wait(5).link(EAST, false).succeeds(EAST, "first");
    let report = story.put(MANAGER, ended_on_manager()).clears(EAST, "first").wait(LONG).judge();
    assert!(report.findings.iter().all(|it| !CHECKS.contains(&it.check)), "{:#?}", report.findings);
    assert!(
        report.checks.iter().filter(|it| CHECKS.contains(&it.check)).all(|it| it.exercised > 0)
    );
    assert_eq!(Vec::from_iter(report.timeline.workers.iter().map(|it| &it.0)), NAMES);
    assert_eq!(report.timeline.workers[0].1.cuts, [(60_000, Some(65_000))]);
}

#[test]
fn a_worker_that_can_be_reached_is_used() {
    let inactive = FleetStory::new().put(MANAGER, [cluster("east")]);
    assert_eq!(inactive.clone().codes(LONG), ["worker-unusable"]);
    assert!(inactive.clone().link(EAST, true).codes(LONG).is_empty());
    // After a minute with no answer, the manager may wait as long again.
    let mended = inactive.link(EAST, true).wait(60).link(EAST, false);
    assert!(mended.clone().codes(60 + THE_BOUND).is_empty());
    assert_eq!(mended.codes(60 + LONG), ["worker-unusable"]);
}

#[test]
fn a_job_with_quota_reaches_a_worker() {
    let story = FleetStory::new().put(MANAGER, [job("a"), dispatched("Pending")]);
    assert_eq!(story.clone().codes(LONG), ["not-dispatched"]);
    assert!(story.clone().link(EAST, true).link(WEST, true).codes(LONG).is_empty());
    let unowned = |it: Value| copy(it).with("metadata.ownerReferences", Value::Null);
    assert!(story.clone().put(EAST, [unowned(waiting("a", "main", 1))]).codes(LONG).is_empty());
    assert_eq!(
        story.clone().put(EAST, [unowned(admitted("a", "main", 1))]).codes(LONG),
        ["job-not-copied"]
    );
    assert_eq!(story.put(MANAGER, [dispatched("Rejected")]).codes(0), ["dispatch-refused"]);
}

#[rstest]
#[case("Pending", &["ran-before-check"])]
#[case("Ready", &[])]
fn a_job_waits_for_its_other_checks(#[case] state: &str, #[case] codes: &[&str]) {
    let mut workload = dispatched("Ready");
    let checks = workload["status"]["admissionChecks"].as_array_mut().unwrap();
    checks.push(json!({"name": "budget", "state": state}));
    assert_eq!(
        FleetStory::new().put(MANAGER, [job("a"), workload]).runs(EAST, "first").codes(10),
        codes
    );
}

#[test]
fn a_job_runs_on_one_worker_unless_that_is_lost() {
    let twice = FleetStory::busy().runs(WEST, "second");
    assert_eq!(twice.clone().codes(3), ["retried-early", "runs-on-two-workers"]);
    assert!(twice.clears(EAST, "first").doubts_the_order());
    let lost = FleetStory::busy().link(EAST, true).wait(100).runs(WEST, "second").wait(LONG);
    assert!(lost.clone().codes(0).is_empty());
    assert_eq!(lost.link(EAST, false).codes(200 + LONG), ["left-on-worker"]);
}

#[test]
fn a_dispatched_job_has_no_pod_on_the_manager() {
    let bound = pod("a", 1).with("spec.nodeName", json!("node"));
    assert_eq!(FleetStory::busy().put(MANAGER, [bound]).codes(0), ["runs-on-manager"]);
}

#[rstest]
fn a_job_that_has_succeeded_does_not_start_again(#[values(EAST, WEST)] worker: usize) {
    let story = FleetStory::busy().succeeds(EAST, "first").clears(EAST, "first");
    assert_eq!(story.clone().wait(2).runs(worker, "second").codes(0), ["ran-again"]);
    assert_eq!(story.clone().wait(1).runs(worker, "second").doubts_the_order(), worker == WEST);
    let namesake = job("a").with("metadata.uid", json!("next"));
    let workload = owned_by(dispatched("Ready"), &namesake).with("metadata.uid", json!("its"));
    let again = story.put(MANAGER, [namesake, workload]).wait(2).runs(worker, "second");
    assert!(again.codes(0).is_empty());
}

#[test]
fn a_job_has_one_workload_on_the_worker_that_the_manager_names() {
    let second = owned_by(admitted("own", "main", 1), &run("first")[1]);
    assert_eq!(FleetStory::busy().put(EAST, [second]).codes(LONG), ["charged-twice"]);
    let names = |worker| {
        let workload = dispatched("Ready").with("status.clusterName", json!(worker));
        FleetStory::busy().put(MANAGER, [workload]).codes(LONG)
    };
    assert!(names("east").is_empty());
    assert_eq!(names("west"), ["wrong-worker"]);
}

#[test]
fn an_end_reaches_the_manager_and_none_is_made_up() {
    let (ended, [_, finished]) = (FleetStory::busy().succeeds(EAST, "first"), ended_on_manager());
    assert_eq!(ended.clone().codes(LONG), ["end-not-reported"]);
    assert!(ended.clone().link(EAST, true).codes(LONG).is_empty());
    let finish = |story: FleetStory| story.put(MANAGER, [finished.clone()]).clears(EAST, "first");
    assert_eq!(finish(ended).codes(LONG), ["end-not-reported"]);
    assert_eq!(finish(FleetStory::busy()).codes(LONG), ["job-lost"]);
}

#[rstest]
#[case::with_the_link_up(None, &["retried-early"])]
#[case::early(Some(50), &["retried-early"])]
#[case::by_whole_seconds(Some(99), &[])]
#[case::in_time(Some(120), &[])]
#[case::late(Some(140), &["retry-overdue"])]
fn a_lost_workers_job_is_retried_after_the_timeout(
    #[case] lost: Option<u64>,
    #[case] codes: &[&str],
) {
    let story =
        lost.into_iter().fold(FleetStory::busy(), |it, seconds| it.link(EAST, true).wait(seconds));
    assert_eq!(story.put(MANAGER, [dispatched("Retry")]).codes(0), codes);
}

#[test]
fn a_retry_is_a_doubt_just_before_the_timeout_and_right_after_an_eviction_on_the_worker() {
    let retry = |story: FleetStory| story.put(MANAGER, [dispatched("Retry")]);
    assert!(retry(FleetStory::busy().link(EAST, true).wait(98)).doubts_the_order());
    let [workload, ..] = run("first");
    assert!(retry(FleetStory::busy().put(EAST, [workload.marked("Evicted")])).codes(0).is_empty());
}

#[rstest]
fn nothing_is_left_on_a_worker(
    #[values(0, 1, 2)] kept: usize,
    #[values(true, false)] is_deleted: bool,
) {
    let story = FleetStory::busy().on(MANAGER, |it| match is_deleted {
        true => it.delete(job("a")).delete(dispatched("Ready")),
        false => it.put([evicted()]),
    });
    let mut gone = Vec::from(run("first"));
    let left = gone.remove(kept);
    let story = story.on(EAST, |it| gone.into_iter().fold(it, Story::delete));
    assert!(story.clone().codes(THE_BOUND).is_empty());
    assert!(story.clone().link(EAST, true).codes(2 * LONG).is_empty());
    let report = story.wait(LONG).judge();
    let found = report.findings.iter().find(|it| it.check == Check::WorkersLeftClean).unwrap();
    assert_eq!(json!(found.cause)["kind"], left.kind());
}

#[test]
fn somebody_elses_job_on_a_worker_stays() {
    let story = FleetStory::busy().put(WEST, [job("a")]);
    assert_eq!(story.clone().on(WEST, |it| it.delete(job("a"))).codes(0), ["foreign-job-deleted"]);
    let meant = story.on(WEST, |it| it.intend(Intent::Deletes(job("a").id())).delete(job("a")));
    assert!(meant.codes(0).is_empty());
}

#[test]
fn what_a_workers_own_judge_finds_or_doubts_is_in_the_report_under_its_name() {
    let report = FleetStory::new().put(WEST, [job("b"), admitted("b", "main", 9)]).judge();
    let found = report.findings.iter().find(|it| it.check == Check::WithinQuota).unwrap();
    assert!(found.subject().ends_with(" on west"));
    assert_eq!(report.verdict, Verdict::Fail);

    let broken = FleetStory::busy().on(EAST, |it| it.event(Event::Gap("why".into())));
    let report = broken.runs(WEST, "second").wait(5).judge();
    assert!(report.findings.iter().all(|it| !CHECKS.contains(&it.check)));
    assert!(report.doubts.contains(&"on east, the history has a gap: why".into()));
}

#[test]
fn a_copy_is_not_taken_away_while_the_manager_counts_it_as_running() {
    let stopped = || FleetStory::busy().clears(EAST, "first");
    assert!(stopped().codes(10).contains(&"run-stopped".into()));
    assert_eq!(stopped().put(MANAGER, [evicted()]).codes(LONG), [""; 0]);
}
