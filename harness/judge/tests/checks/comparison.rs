//! What `compare` tells apart, and what it ignores.

use queueproof_judge::{
    Check, Policy,
    behaviour::{self, Aspect, Behaviour, Comparison},
    judge::Judge,
};
use queueproof_model::{history::Event, trial::Trial};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::*, story::Story};

impl Story {
    fn step(self, name: &str) -> Self {
        self.wait(1).event(Event::Step(name.into()))
    }

    fn behaviour(self) -> Behaviour {
        let story = self.wait(A_VIEW).event(Event::End);
        let mut judge = Judge::new(story.manifest).noting_behaviour();
        story.records.iter().for_each(|record| judge.observe(record));
        judge.conclude(&Policy::default()).behaviour.unwrap()
    }
}

fn compare(first: Story, second: Story) -> Comparison {
    behaviour::compare([&first.behaviour(), &second.behaviour()])
}

/// Each difference as its object and its aspect.
fn differences(first: Story, second: Story) -> Vec<(String, Aspect)> {
    compare(first, second).differences.into_iter().map(|it| (it.object, it.aspect)).collect()
}

fn submitted() -> Story {
    Story::new().step("submit").put([job("a"), waiting("a", "main", 3)])
}

fn started() -> Story {
    submitted().put([admitted("a", "main", 3), pod("a", 3)])
}

fn running() -> Value {
    admitted("a", "main", 3)
}

#[rstest]
#[case(waiting("a", "main", 3), Aspect::Quota, Some(1))]
#[case(reserving("a", "main", 3), Aspect::Quota, Some(1))]
#[case(admitted("a", "other", 3), Aspect::Queue, None)]
#[case(waiting("a", "main", 3).on("spot"), Aspect::Flavor, None)]
#[case(admitted("a", "main", 2), Aspect::Charge, None)]
#[case(running().with("spec.priority", json!(5)), Aspect::Priority, None)]
#[case(running().says("Evicted", true, "Preempted", 0), Aspect::Eviction, Some(1))]
#[case(running().says("Finished", true, "FailedToStart", 0), Aspect::Ending, Some(1))]
#[case(pod("a", 3).with("status.phase", json!("Pending")), Aspect::Pods, Some(1))]
#[case(terminating(job("a")), Aspect::Stage, None)]
#[case(job("a").with("spec.parallelism", json!(2)), Aspect::Spec, None)]
fn what_users_would_notice_is_a_difference(
    #[case] written: Value,
    #[case] aspect: Aspect,
    #[case] stops_work_in: Option<usize>,
) {
    let found = compare(started().step("act"), started().step("act").put([written])).differences;
    let found = found.iter().map(|it| (&*it.object, it.aspect, &*it.after, it.stops_work_in));
    assert_eq!(Vec::from_iter(found), [("Job/team/a", aspect, "act", stops_work_in)]);
}

#[test]
fn a_refusal_a_crash_and_a_job_that_is_never_made_are_differences() {
    let acted = || started().step("act");
    let aspects = |other| Vec::from_iter(differences(acted(), other).into_iter().map(|it| it.1));
    assert_eq!(aspects(acted().event(Event::Refused("no".into()))), [Aspect::Refusal]);
    let pod = queueproof_model::object::ObjectId::new("Pod", "kueue-system", "manager");
    assert_eq!(aspects(acted().event(Event::Crash { pod, log: String::new() })), [Aspect::Crash]);
    assert_eq!(aspects(Story::new().step("submit").step("act")), [Aspect::Creation]);
}

#[test]
fn speed_passing_states_and_wording_make_no_difference() {
    let evicted = |reason: &str| running().says("Evicted", true, reason, 0);
    let quick = started().put([evicted("Deactivated")]);
    let slow = submitted().wait(20).put([reserving("a", "main", 3)]).wait(2).put([running()]);
    let slow =
        slow.wait(9).put([pod("a", 3)]).wait(7).put([evicted("DeactivatedDueToAdmissionCheck")]);
    let Comparison { jobs, differences, doubts, .. } = compare(quick, slow);
    assert_eq!((jobs, differences.len(), doubts.len()), (1, 0, 0));
}

#[test]
fn a_state_that_lasts_counts_though_both_runs_end_alike() {
    let recharged =
        |seconds| started().put([admitted("a", "main", 2)]).wait(seconds).put([running()]);
    assert_eq!(differences(started(), recharged(1)), []);
    assert_eq!(differences(started(), recharged(A_VIEW)), [("Job/team/a".into(), Aspect::Charge)]);
}

#[test]
fn a_job_that_starts_a_step_later_differs_at_the_earlier_step() {
    let late = submitted().wait(A_VIEW).step("act").put([running(), pod("a", 3)]);
    assert_eq!(compare(started().step("act"), late).differences[0].after, "submit");
}

#[test]
fn generated_names_are_matched_by_their_order() {
    let run = |name: &str, cpu| {
        let job = job(name).with("metadata.generateName", json!("sweep-"));
        Story::new().step("submit").put([job, admitted(name, "main", cpu), pod(name, cpu)])
    };
    assert_eq!(differences(run("sweep-x7k2p", 3), run("sweep-b9zq4", 3)), []);
    let found = differences(run("sweep-x7k2p", 3), run("sweep-b9zq4", 2));
    assert_eq!(found, [("Job/team/sweep-#1".into(), Aspect::Charge)]);
}

/// Two Workloads that do not fit together, of which `b` is so many seconds younger.
fn rivals(seconds: u64) -> [Value; 2] {
    let younger = task("b", "main", 3, 0).with("metadata.creationTimestamp", time(seconds));
    [task("a", "main", 3, 0), younger]
}

#[rstest]
#[case::tied(0, 0, 1)]
#[case::not_tied(1, 2, 0)]
fn who_goes_first_counts_unless_kueue_chose_at_random(
    #[case] seconds: u64,
    #[case] count: usize,
    #[case] ties: usize,
    #[values(false, true)] both_run: bool,
) {
    let run = |first: usize| {
        let all = rivals(seconds);
        let story =
            Story::new().step("script").put(all.clone()).wait(1).put([all[first].running()]);
        let next =
            [all[first].running().says("Finished", true, "Succeeded", 9), all[1 - first].running()];
        let last = all[1 - first].running().says("Finished", true, "Succeeded", 9);
        if both_run { story.wait(1).put(next).wait(1).put([last]) } else { story }
    };
    let found = compare(run(0), run(1));
    assert_eq!((found.differences.len(), found.ties.len()), (count, ties), "{found:#?}");
    let aspect = if both_run { Aspect::Order } else { Aspect::Quota };
    assert!(found.differences.iter().all(|it| it.aspect == aspect));
}

#[rstest]
#[case(0, "Workload/team/a")]
#[case(1, "Workload/team/b")]
fn of_two_jobs_that_swap_the_one_that_is_stopped_is_the_main_difference(
    #[case] first: usize,
    #[case] stopped: &str,
) {
    let all = rivals(1);
    let run = |it: usize| Story::new().step("script").put(all.clone()).put([all[it].running()]);
    let found = compare(run(first), run(1 - first));
    let main = found.main_difference().unwrap();
    assert_eq!((&*main.object, main.stops_work_in), (stopped, Some(1)));
}

#[test]
fn another_flavor_stops_work_if_the_pods_do_not_run_on_it() {
    let elsewhere = submitted().put([waiting("a", "main", 3).on("spot")]);
    let found = compare(started(), elsewhere).differences;
    assert_eq!((found[0].aspect, found[0].stops_work_in), (Aspect::Flavor, Some(1)));
}

#[test]
fn a_run_that_leaves_a_question_open_does_not_pass() {
    let mut judge = Judge::new(started().manifest);
    let story = started().event(Event::Doubt("a manager has hung".into())).event(Event::End);
    story.records.iter().for_each(|record| judge.observe(record));
    assert!(judge.conclude(&Policy::default()).doubts.contains(&"a manager has hung".into()));
}

#[test]
fn a_tie_excuses_no_job_that_simply_gets_no_quota() {
    let all = rivals(0);
    let both = || Story::new().step("script").put(all.clone());
    let found = differences(both().put([all[0].running()]), both());
    assert_eq!(found, [("Workload/team/a".into(), Aspect::Quota)]);
}

#[test]
fn the_order_of_two_that_both_fit_is_no_difference() {
    let all = [task("a", "main", 1, 0), task("b", "main", 1, 5)];
    let run = |order: [usize; 2]| {
        let story = Story::new().step("script").put(all.clone());
        order.into_iter().fold(story, |it, next| it.wait(1).put([all[next].running()]))
    };
    assert_eq!(differences(run([0, 1]), run([1, 0])), []);
}

#[test]
fn other_steps_are_refused_and_a_run_that_stopped_is_in_doubt() {
    let why = |first: Story, second: Story| {
        behaviour::other_steps([&first.behaviour(), &second.behaviour()])
    };
    assert!(why(started().step("end"), started().step("stop")).unwrap().contains("step 2"));
    assert!(why(started().step("end"), started()).unwrap().contains("missing in the second"));
    let scripted = |digest: &str| {
        let mut story = started();
        story.manifest.script = Some(digest.into());
        story
    };
    assert!(why(scripted("1"), scripted("2")).is_some());
    let stopped = || started().event(Event::Aborted("it timed out".into()));
    assert_eq!(why(started().step("end"), stopped()), None);
    assert!(compare(started().step("end"), stopped()).doubts[0].contains("it timed out"));
    assert_eq!(compare(Story::new(), Story::new()).doubts, ["neither run has a job"]);
}

#[rstest]
#[case(true, "violation")]
#[case(false, "note")]
fn a_difference_fails_a_rehearsal_only_if_it_stops_work(
    #[case] stops_work: bool,
    #[case] severity: &str,
) {
    let trial = Trial::History {
        object: "ClusterQueue/main".into(),
        steps: vec!["submit Job/j1".into(), "end Job/j1".into()],
        before: "Job/j2 is admitted".into(),
        after: "Job/j2 holds no quota".into(),
        stops_work,
        file: "differences/quota-differs.md".into(),
    };
    let found = Story::new().unscripted().event(Event::Trial(trial)).findings(Check::BehaviourKept);
    let [(found, message)] = &found[..] else { panic!("{found:?}") };
    assert_eq!(found, severity);
    assert!(message.contains("submit Job/j1; end Job/j1"), "{message}");
}

#[test]
fn a_failed_pod_that_one_run_has_replaced_already_is_no_difference() {
    let failed = [
        pod("a", 3).with("status.phase", json!("Failed")),
        job("a").with("status.failed", json!(1)),
    ];
    let backing_off = || started().step("fail").put(failed.clone());
    let replacement =
        pod("a", 3).with("metadata.name", json!("next")).with("metadata.uid", json!("next"));
    assert_eq!(differences(backing_off(), backing_off().wait(10).put([replacement])), []);
}
