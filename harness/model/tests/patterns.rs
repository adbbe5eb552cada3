//! Patterns of today, and those that format 1 wrote as messages.

use queueproof_model::{
    cause::{Cause, Condition, DeletedCrd, Shortage},
    finding::{Finding, Severity},
    format_1,
    history::{Event, Intent},
    jobs::{APACHE_APPLICATION, BATCH_JOB, KUBEFLOW_APPLICATION},
    object::ObjectId,
    pattern::Expectation,
    quantity::Quantity,
};
use rstest::rstest;
use serde_json::{Value, json};

fn finding(cause: Cause) -> Finding {
    let mut finding = Finding::new(cause.code().check(), "Workload/team/a".into(), cause);
    (finding.severity, finding.message) = (Severity::Violation, "reworded".into());
    finding
}

fn over_quota() -> Cause {
    let (node, flavor, resource) = ("Cohort/all".into(), "plain".into(), "cpu".into());
    let [used, limit] = [8, 4].map(Quantity::whole);
    Cause::OverQuota {
        shortage: Shortage::OverLimit { node, flavor, resource, used, limit },
        at_checkpoint: true,
    }
}

#[rstest]
#[case(json!({"code": "over-quota"}), true)]
#[case(json!({"code": "over-quota", "shortage.node": "Cohort/*", "shortage.used": 8}), true)]
#[case(json!({"code": "over-quota", "shortage.resource": ["memory", "cpu"]}), true)]
#[case(json!({"code": "over-quota", "at_checkpoint": false}), false)]
#[case(json!({"code": "gone"}), false)]
fn a_pattern_matches_by_code_and_fields(#[case] cause: Value, #[case] matches: bool) {
    let pattern: Expectation =
        serde_json::from_value(json!({"object": "Workload/*", "cause": cause})).unwrap();
    assert_eq!(pattern.is_met_by(&finding(over_quota())), matches);
}

#[rstest]
#[case(json!({"code": "over-qouta"}), "needs a `code`")]
#[case(json!({"code": "over-quota", "limit": 4}), "has no field limit")]
fn a_pattern_with_a_typo_is_refused(#[case] cause: Value, #[case] words: &str) {
    let error = serde_json::from_value::<Expectation>(json!({"object": "*", "cause": cause}));
    assert!(error.unwrap_err().to_string().contains(words));
}

#[rstest]
#[case(Cause::Gone { crd: None }, "is gone")]
#[case(Cause::Gone { crd: Some(DeletedCrd { helm_release: Some("kueue".into()) }) }, "is gone, because its CRD, which Helm release kueue owned, was deleted")]
#[case(Cause::QuotaLost { evicted: Condition::Unstated }, "lost its quota before its work had ended: no condition says why")]
#[case(Cause::StepFailed { error: "a[0] {b}".into(), refused: false }, "the runbook failed: a[0] {b}")]
#[case(
    over_quota(),
    "got quota, though with the queues of the last checkpoint Cohort/all would use 8 cpu of flavor plain, and may use 4"
)]
fn a_message_of_format_1_matches_what_it_did(#[case] cause: Cause, #[case] message: &str) {
    let matches = |check: Value, message: &str| {
        let mut manifest =
            json!({"expects": [{"check": check, "object": "*", "message": message}]});
        format_1::migrate_manifest(&mut manifest);
        let pattern: Expectation = serde_json::from_value(manifest["expects"][0].take()).unwrap();
        pattern.is_met_by(&finding(cause.clone()))
    };
    let check = json!(cause.code().check());
    assert!(matches(check.clone(), message));
    assert!(!matches(check, "reworded") && !matches(json!("held-back"), message));
}

#[test]
fn a_name_of_format_1_gets_the_group_of_its_object() {
    let mut groups = format_1::Groups::new(false, Default::default);
    let written = json!({"apiVersion": "spark.apache.org/v1", "kind": "SparkApplication", "metadata": {"namespace": "team", "name": "a"}});
    groups.migrate(&mut Event::Put(written.into()));
    let ids = [
        APACHE_APPLICATION.id("team", "a"),
        KUBEFLOW_APPLICATION.id("team", "b"),
        BATCH_JOB.id("team", "a"),
        ObjectId::new("Workload", "team", "a"),
    ];
    for id in ids {
        let mut event = Event::Intent(Intent::Stops(ObjectId { group: "".into(), ..id.clone() }));
        groups.migrate(&mut event);
        assert!(matches!(event, Event::Intent(Intent::Stops(migrated)) if migrated == id), "{id}");
    }
}
