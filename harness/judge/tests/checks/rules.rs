//! What a scenario claims for a rule.

use queueproof_judge::{Check::*, Verdict};
use queueproof_model::{
    claim::{Claim, Predicate},
    history::Intent,
    object::Object,
};
use rstest::rstest;
use serde_json::json;

use crate::{objects::*, story::Story};

pub(crate) fn claiming(story: Story, claim: Claim) -> Story {
    story
        .intend(Intent::Rule { name: "B0".into(), check: ReleaseRules })
        .intend(Intent::Claims(claim))
}

fn of_a(kind: &str) -> Predicate {
    Predicate::of(job("a").id(), kind)
}

fn pods_then_workload() -> Story {
    let story = Story::busy().intend(Intent::Deletes(job("a").id())).delete(job("a"));
    claiming(story, Claim::InOrder(vec![of_a("Pod").none(), of_a("Workload").none()]))
}

#[test]
fn signs_must_come_true_in_order_and_each_within_the_bound() {
    let (pod, workload) = (|| pod("a", 3), || admitted("a", "main", 3));
    let sound = pods_then_workload()
        .wait(29)
        .delete(pod())
        .wait(29)
        .delete(workload())
        .intend(Intent::RuleEnds)
        .judge();
    assert_eq!((sound.verdict, sound.rules), (Verdict::Pass, vec!["B0".into()]));
    pods_then_workload().delete(workload()).delete(pod()).fails(
        ReleaseRules,
        "Rule/B0",
        "Job/team/a has no Workload before Job/team/a has no Pod",
    );
    pods_then_workload().delete(pod()).wait(31).fails(
        ReleaseRules,
        "Rule/B0",
        "has not come true that Job/team/a has no Workload",
    );
}

#[test]
fn a_case_that_ends_too_soon_or_not_at_all_is_inconclusive() {
    assert_eq!(
        pods_then_workload().intend(Intent::RuleEnds).judge().verdict,
        Verdict::Inconclusive
    );
    let endless = claiming(Story::busy(), Claim::Never(of_a("Service"))).judge();
    assert_eq!((endless.verdict, endless.rules), (Verdict::Inconclusive, Vec::new()));
}

#[test]
fn what_must_never_be_so_fails_even_for_one_revision_and_only_within_its_case() {
    let story = || claiming(Story::busy(), Claim::Never(of_a("Job").with("spec.suspend", true)));
    let flicker = || [job("a").with("spec.suspend", json!(true)), job("a")];
    story().put(flicker()).fails(
        ReleaseRules,
        "Rule/B0",
        "has suspend true, which must never be so",
    );
    story().intend(Intent::RuleEnds).put(flicker()).passes();
}

#[rstest]
#[case(None, None, true)]
#[case(Some("no: too big"), Some("*too big"), true)]
#[case(Some("no: too small"), Some("*too big"), false)]
#[case(Some("no"), None, false)]
#[case(None, Some("*"), false)]
fn an_answer_must_be_the_one_that_is_wanted(
    #[case] refusal: Option<&str>,
    #[case] wanted: Option<&str>,
    #[case] passes: bool,
) {
    let answer = Claim::Answer {
        request: "creating".into(),
        refusal: refusal.map(Into::into),
        wanted: wanted.map(Into::into),
    };
    let verdict = claiming(Story::new(), answer).intend(Intent::RuleEnds).judge().verdict;
    assert_eq!(verdict, if passes { Verdict::Pass } else { Verdict::Fail });
}

#[test]
fn a_case_fails_when_its_known_deviation_stops_showing() {
    let story = |release| {
        claiming(
            Story::busy().judged_as(release),
            Claim::Shows("release-while-job-is-deleted".into()),
        )
    };
    let shown = story("0.18.1").intend(Intent::Deletes(job("a").id())).put([
        terminating(job("a")),
        admitted("a", "main", 3).with(
            "status.conditions",
            json!([{"type": "Finished", "status": "True", "reason": "OwnerNotFound"}]),
        ),
    ]);
    shown.delete(pod("a", 3)).intend(Intent::RuleEnds).passes();
    story("0.18.1").intend(Intent::RuleEnds).fails(ReleaseRules, "Rule/B0", "did not show");
    story("0.20.3")
        .put([admitted("a", "main", 3).marked("PodsReady")])
        .intend(Intent::RuleEnds)
        .passes();
}
