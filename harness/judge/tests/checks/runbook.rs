//! Failed steps, refusals and faults.

use queueproof_judge::{Check::*, Verdict};
use queueproof_model::{
    history::{Event, Intent},
    object::Object,
};
use rstest::rstest;
use serde_json::json;

use crate::{objects::*, story::Story};

fn in_step() -> Story {
    Story::new().event(Event::Step("phase".into()))
}

fn setback() -> Event {
    Event::Setback { object: None, error: "Helm said no".into() }
}

#[test]
fn a_step_that_fails_is_a_violation_unless_the_machine_stalled() {
    in_step().event(setback()).fails(RunbookCompletes, "Step/phase", "Helm said no");
    assert_eq!(
        in_step().event(Event::Stall(20_000)).event(setback()).judge().verdict,
        Verdict::Inconclusive
    );
}

fn attempt(refusal: Option<&str>, meanwhile: impl FnOnce(Story) -> Story) -> Story {
    let answer = Intent::Attempted { refusal: refusal.map(Into::into), wanted: "too *".into() };
    meanwhile(in_step().intend(Intent::Attempts)).intend(answer)
}

#[test]
fn a_refusal_for_the_right_reason_passes_whatever_changes_outside_it() {
    attempt(Some("too early"), |it| it).event(Event::Touch("/registry/secrets/a".into())).passes();
}

#[rstest]
#[case::not_refused(None, |it| it, "went through")]
#[case::another_reason(Some("no Helm"), |it| it, "was refused with: no Helm")]
#[case::a_change(Some("too early"), |it: Story| it.event(Event::Touch("/registry/secrets/a".into())), "the first to /registry/secrets/a")]
#[case::pruned(
    Some("too early"),
    |it: Story| it.put([crd("cohorts.kueue.x-k8s.io").with("status.storedVersions", json!([]))]),
    "the stored versions of cohorts"
)]
fn any_other_attempt_fails(
    #[case] refusal: Option<&str>,
    #[case] meanwhile: fn(Story) -> Story,
    #[case] words: &str,
) {
    attempt(refusal, meanwhile).fails(RefusalsHold, "Step/phase", words);
}

#[test]
fn an_attempt_with_no_end_is_inconclusive() {
    assert_eq!(in_step().intend(Intent::Attempts).judge().verdict, Verdict::Inconclusive);
}

#[test]
fn only_an_outage_gives_the_controllers_their_time_again_and_no_more() {
    let waits = || Story::new().put([job("b"), waiting("b", "main", 1)]).wait(20);
    let outage = || {
        waits()
            .event(Event::Fault("restart".into()))
            .event(Event::ApiServerDown(true))
            .wait(99)
            .event(Event::ApiServerDown(false))
    };
    let admit = |story: Story| story.put([admitted("b", "main", 1), pod("b", 1)]);
    admit(outage().wait(29)).passes();
    admit(outage().wait(31)).fails(AdmittedInTime, "Workload/team/b", "fits");
    admit(waits().event(Event::Fault("stop".into())).wait(11)).fails(
        AdmittedInTime,
        "Workload/team/b",
        "fits",
    );
    assert_eq!(admit(outage()).judge().faults, ["restart"]);
}

#[test]
fn a_rollback_takes_back_the_excuses_of_its_hop() {
    let story =
        Story::new().intend(Intent::Deletes(local_queue("main").id())).delete(local_queue("main"));
    story.intend(Intent::RollsBack).checkpoint().fails(
        ObjectsKept,
        "LocalQueue/team/main",
        "is gone",
    );
}

#[test]
fn an_object_that_goes_with_its_crd_is_said_to() {
    let owned = crd("localqueues.kueue.x-k8s.io")
        .with("metadata.annotations", json!({"meta.helm.sh/release-name": "kueue"}));
    let story = Story::new()
        .put([terminating(owned.clone())])
        .delete(local_queue("main"))
        .put([owned])
        .checkpoint();
    story.fails(
        ObjectsKept,
        "LocalQueue/team/main",
        "is gone, because its CRD, which Helm release kueue owned, was deleted",
    );
}

#[test]
fn a_conversion_webhook_that_the_release_lacks_fails() {
    let mut story = Story::new();
    let kinds = queueproof_model::object::KINDS.iter().map(|it| it.0.to_owned());
    story.manifest.subjects[0].release.api.webhook_kinds =
        Some(kinds.filter(|it| it != "Topology").collect());
    story.fails(
        StoredVersions,
        "CustomResourceDefinition/topologies.kueue.x-k8s.io",
        "leftover conversion webhook",
    );
}
