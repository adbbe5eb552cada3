//! Helm releases and feature gates from one checkpoint to the next.

use queueproof_judge::Check::*;
use queueproof_model::history::{HelmRelease, Intent};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn at(story: Story, versions: &[&str], values: Value) -> Story {
    let release =
        HelmRelease { versions: versions.iter().map(|it| it.to_string()).collect(), values };
    story.checkpoint_with(|it| drop(it.helm.insert("app".into(), release)))
}

fn tuned() -> Story {
    at(Story::new(), &["5.9"], json!({"replicas": 2, "gates": [{"name": "A", "on": false}]}))
}

#[test]
fn a_release_may_gain_values_and_versions() {
    let more =
        json!({"replicas": 2, "new": 1, "gates": [{"name": "B"}, {"name": "A", "on": false}]});
    at(tuned(), &["5.9", "5.10"], more).passes();
}

#[rstest]
#[case(json!({"gates": [{"name": "A", "on": false}]}), "replicas was 2 and is unset")]
#[case(json!({"replicas": 1, "gates": [{"name": "A", "on": false}]}), "replicas was 2 and is 1")]
#[case(json!({"replicas": 2, "gates": [{"name": "A", "on": true}]}), "gates has lost")]
#[case(json!({"replicas": 2, "gates": [{"name": "A", "on": false}, {"name": "A", "on": true}]}), "gates has lost")]
fn a_lost_value_fails_unless_just_that_was_to_be_set(#[case] values: Value, #[case] words: &str) {
    let after = |path: &str| {
        at(
            tuned().intend(Intent::Sets { release: "app".into(), path: path.into() }),
            &["5.9"],
            values.clone(),
        )
    };
    after("other").fails(SettingsKept, "HelmRelease/app", words);
    after(words.split(' ').next().unwrap()).passes();
}

#[test]
fn a_downgrade_fails_though_it_is_undone_by_the_checkpoint() {
    let story =
        at(at(Story::new(), &["5.2.1"], Value::Null), &["5.2.1", "5.1", "5.3"], Value::Null);
    story.fails(SettingsKept, "HelmRelease/app", "was downgraded from 5.2.1 to 5.1");
}

fn with_topology_gate(story: Story, is_on: bool) -> Story {
    story
        .put([manager("kueue:v1.0.0").with("featureGates.TopologyAwareScheduling", json!(is_on))])
        .checkpoint()
}

#[test]
fn topology_aware_scheduling_that_was_turned_off_must_stay_off() {
    let off = || with_topology_gate(Story::new(), false);
    with_topology_gate(off(), false).passes();
    with_topology_gate(off(), true).fails(
        SettingsKept,
        "Configuration",
        "TopologyAwareScheduling was false and is true",
    );
}

#[test]
fn a_topology_name_that_comes_into_effect_fails() {
    let flavor = object("ResourceFlavor", "", "racks").with("spec.topologyName", json!("racks"));
    with_topology_gate(Story::new(), true).passes();
    with_topology_gate(Story::new().put([flavor]).checkpoint(), true).fails(
        MeaningKept,
        "ResourceFlavor/racks",
        "takes effect",
    );
}

#[test]
fn a_release_that_goes_or_comes_back_older_fails() {
    tuned().checkpoint().fails(SettingsKept, "HelmRelease/app", "is gone");
    at(at(Story::new(), &["5.3"], Value::Null), &["5.1"], Value::Null).fails(
        SettingsKept,
        "HelmRelease/app",
        "from 5.3 to 5.1",
    );
}

#[test]
fn a_declared_rollback_may_return_to_where_it_was_and_no_further() {
    let back_to = |version| {
        at(
            at(Story::new(), &["5.2"], Value::Null).intend(Intent::RollsBack),
            &["5.2", "5.3", version],
            Value::Null,
        )
    };
    back_to("5.2").passes();
    back_to("5.1").fails(SettingsKept, "HelmRelease/app", "from 5.3 to 5.1");
}

#[test]
fn a_choice_that_the_manager_no_longer_runs_with_fails() {
    let running_with = |story: Story, is_on: bool| {
        story.put([manager("kueue:v1.0.0").with("featureGates.A", json!(is_on))]).checkpoint()
    };
    running_with(running_with(Story::new(), false), true).fails(
        SettingsKept,
        "Configuration",
        "featureGates.A was false and is true",
    );
}
