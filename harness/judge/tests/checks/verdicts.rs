use queueproof_judge::{
    CauseCode, Check, Expectation, Family, Policy, Report,
    Verdict::{self, *},
};
use queueproof_model::{
    history::{Event, Intent},
    object::Object,
    release::Deviation,
};
use serde_json::json;

use crate::{objects::*, story::Story};

fn loses_a_queue() -> Story {
    Story::new().delete(local_queue("main")).checkpoint()
}

#[track_caller]
fn assert_in_doubt(report: Report, words: &str) {
    assert_eq!((report.outcome, report.verdict), (Inconclusive, Inconclusive));
    assert!(report.doubts[0].contains(words), "{:?}", report.doubts);
}

#[test]
fn a_history_with_no_end_is_inconclusive() {
    assert_in_doubt(Story::busy().judge_as_is(&Policy::default()), "cut short");
}

#[test]
fn a_history_that_lacks_any_one_record_is_inconclusive() {
    for lost in 0..Story::busy().records.len() {
        let mut story = Story::busy().event(Event::End);
        story.records.remove(lost);
        assert_in_doubt(story.judge_as_is(&Policy::default()), "has a gap");
    }
}

#[test]
fn what_is_found_before_a_gap_stands_and_what_comes_after_does_not() {
    let gap = || Event::Gap("etcd closed the watch".into());
    assert_eq!(loses_a_queue().event(gap()).judge().verdict, Fail);
    assert_in_doubt(
        Story::new().event(gap()).delete(local_queue("main")).checkpoint().judge(),
        "etcd closed",
    );
}

#[test]
fn a_story_that_stopped_halfway_is_inconclusive_unless_something_was_lost_for_good() {
    let stopped = |story: Story| {
        story.delete(local_queue("main")).event(Event::Aborted("helm failed".into()))
    };
    let replacing = Story::busy().event(Event::Intent(Intent::Replaces(local_queue("main").id())));
    assert_in_doubt(stopped(replacing).judge(), "helm failed");
    stopped(Story::busy()).fails(Check::ObjectsKept, "LocalQueue/team/main", "is gone");
}

#[test]
fn an_empty_history_is_inconclusive() {
    let mut story = Story::new();
    story.records.clear();
    assert_in_doubt(story.judge(), "nothing in the history exercised");
}

#[test]
fn a_required_check_or_family_must_have_had_its_chance() {
    let mut story = Story::new();
    story.manifest.requires = vec![Check::MeaningKept];
    assert_in_doubt(story.judge(), "nothing exercised meaning-kept");

    let mut policy = Policy::default();
    policy.require = vec![Family::Admission, Family::Release];
    assert_in_doubt(
        Story::busy().event(Event::End).judge_as_is(&policy),
        "required family release",
    );
}

#[test]
fn only_a_subject_that_led_is_said_to_have_run() {
    let mut story = Story::new();
    let mut unused = story.manifest.subjects[0].clone();
    (unused.wanted, unused.image) = ("2.0".into(), "kueue:v2.0.0".into());
    story.manifest.subjects.push(unused);
    assert_eq!(story.judge().subjects, ["Kueue 1.0 (local build)"]);
}

#[test]
fn an_expected_failure_passes_only_if_exactly_that_is_found() {
    let expecting = |mut story: Story| {
        story.manifest.expects = vec![Expectation::of(CauseCode::Gone, "LocalQueue/*")];
        let report = story.judge();
        (report.outcome, report.verdict)
    };
    let and_more = loses_a_queue().put([main_queue().with("spec.cohortName", json!("x"))]);
    assert_eq!(expecting(loses_a_queue()), (Pass, Fail));
    assert_eq!(expecting(Story::new().checkpoint()), (Fail, Pass));
    assert_eq!(expecting(and_more), (Fail, Fail));
    assert_eq!(expecting(loses_a_queue().event(Event::Aborted("x".into()))), (Inconclusive, Fail));
}

fn with_deviation(object: &str, policy: impl FnOnce(&mut Policy)) -> Verdict {
    let mut story = loses_a_queue().event(Event::End);
    let subject = &mut story.manifest.subjects[0];
    subject.release.known_deviations = vec![Deviation {
        needs: None,
        harms_upgrade: false,
        id: "known".into(),
        reference: "upstream#1".into(),
        about: String::new(),
        object: object.into(),
        cause: Expectation::of(CauseCode::Gone, object).cause,
    }];
    let mut chosen = Policy::default();
    policy(&mut chosen);
    story.judge_as_is(&chosen).outcome
}

#[test]
fn a_known_deviation_passes_unless_it_is_denied() {
    assert_eq!(with_deviation("LocalQueue/*", |_| {}), Pass);
    assert_eq!(with_deviation("LocalQueue/*", |it| it.deny = vec!["another".into()]), Pass);
    assert_eq!(with_deviation("LocalQueue/*", |it| it.deny = vec!["known".into()]), Fail);
    assert_eq!(with_deviation("LocalQueue/*", |it| it.strict = true), Fail);
}

#[test]
fn a_known_deviation_excuses_no_other_object() {
    assert_eq!(with_deviation("Cohort/*", |_| {}), Fail);
}

#[test]
fn an_allowed_consequence_excuses_nothing_without_the_expected_failure() {
    let gone = |object| Expectation::of(CauseCode::Gone, object);
    let outcome = |expects| {
        let mut story = loses_a_queue();
        (story.manifest.expects, story.manifest.allows) = (expects, vec![gone("*")]);
        story.judge().outcome
    };
    assert_eq!(
        [vec![gone("LocalQueue/*")], vec![gone("Cohort/*")], vec![]].map(outcome),
        [Pass, Fail, Fail]
    );
}
