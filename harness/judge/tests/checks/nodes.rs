//! Where pods are sent.

use queueproof_judge::Check::*;
use queueproof_model::{
    history::{Event, Intent},
    object::Object,
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

fn asking(selector: Value, is_suspended: bool) -> Value {
    job("a")
        .with("spec.suspend", json!(is_suspended))
        .with("spec.template.spec.nodeSelector", selector)
}

fn flavored() -> Story {
    let flavor = |name, label| object("ResourceFlavor", "", name).with("spec.nodeLabels", label);
    let mut story = Story::new()
        .put([flavor("plain", json!({"pool": "plain"})), flavor("spot", json!({"spot": "yes"}))]);
    // The flavor has had its label from the first.
    story.records.iter_mut().for_each(|record| {
        if matches!(record.event, Event::Checkpoint(_)) {
            record.event = Event::Step(String::new());
        }
    });
    story.checkpoint().wait(6).put([asking(json!({"disk": "fast"}), true)])
}

fn started(story: Story, selector: Value) -> Story {
    story.put([
        admitted("a", "main", 1),
        asking(selector.clone(), false),
        pod("a", 1).with("spec.nodeSelector", selector),
    ])
}

#[rstest]
#[case(json!({"pool": "plain"}), "do not select disk=fast, which the job as it was written demands")]
#[case(json!({"disk": "fast"}), "do not select pool=plain, which flavor plain demands")]
#[case(json!({"disk": "fast", "pool": "plain", "spot": "yes"}), "select spot=yes of flavor spot, which they were not given")]
fn pods_select_what_their_job_and_their_flavor_say(#[case] selector: Value, #[case] words: &str) {
    started(flavored(), json!({"disk": "fast", "pool": "plain", "other": "x"})).passes();
    started(flavored(), selector).fails(RightNodes, "Job/team/a", words);
}

#[rstest]
#[case("spot", 0)]
#[case("other", 1)]
fn a_runtime_class_may_add_the_label_of_another_flavor(#[case] key: &str, #[case] findings: usize) {
    let class =
        object("RuntimeClass", "", "kata").with("scheduling.nodeSelector", json!({key: "yes"}));
    let selector = json!({"disk": "fast", "pool": "plain", "spot": "yes"});
    let pod = pod("a", 1)
        .with("spec.nodeSelector", selector)
        .with("spec.runtimeClassName", json!("kata"));
    assert_eq!(
        flavored().put([class, admitted("a", "main", 1), pod]).findings(RightNodes).len(),
        findings
    );
}

#[test]
fn the_owner_may_drop_a_selector_and_kueue_may_not() {
    started(flavored().put([asking(json!({}), true)]), json!({"pool": "plain"})).passes();
    let first_run = started(flavored(), json!({"disk": "fast", "pool": "plain"}))
        .intend(Intent::Stops(job("a").id()));
    let evicted =
        first_run.put([asking(json!({}), true)]).delete(pod("a", 1)).put([waiting("a", "main", 1)]);
    started(evicted, json!({"pool": "plain"})).fails(RightNodes, "Job/team/a", "disk=fast");
}

#[test]
fn pods_tolerate_what_their_job_and_their_flavor_do() {
    let flavor =
        object("ResourceFlavor", "", "plain").with("spec.tolerations", json!([{"key": "gpu"}]));
    let story = Story::new().put([flavor, asking(json!({}), true)]).wait(6);
    started(story, json!({})).fails(
        RightNodes,
        "Job/team/a",
        "do not tolerate gpu=:, which flavor plain",
    );
    let tolerant =
        asking(json!({}), true).with("spec.template.spec.tolerations", json!([{"key": "spot"}]));
    started(Story::new().put([tolerant]), json!({})).fails(
        RightNodes,
        "Job/team/a",
        "spot=:, which the job",
    );
}

#[test]
fn a_flavor_that_was_edited_a_moment_ago_may_not_have_been_seen() {
    let edited = object("ResourceFlavor", "", "plain").with("spec.nodeLabels.pool", json!("new"));
    let story = Story::new().wait(60).put([edited, asking(json!({}), true)]).wait(4);
    assert_eq!(started(story, json!({})).findings(RightNodes), []);
}

#[test]
fn a_domain_takes_no_more_than_its_nodes_have() {
    let node = object("Node", "", "one")
        .with("metadata.labels.host", json!("one"))
        .with("status.allocatable.cpu", json!(3));
    let placed = |name, cpu| {
        let mut workload = admitted(name, "main", cpu);
        let domain = json!({"domainCount": 1, "valuesPerLevel": [{"universal": "one"}], "podCounts": {"universal": 1}});
        workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
            json!({"levels": ["host"], "slices": [domain]});
        [job(name), workload, pod(name, cpu)]
    };
    let beside = |cpu| Story::new().put([node.clone()]).put(placed("a", 2)).put(placed("b", cpu));
    beside(1).passes();
    beside(2).fails(RightNodes, "Workload/team/b", "has 4 cpu assigned, and 3 on its nodes");
    Story::new().put(placed("a", 1)).fails(RightNodes, "Workload/team/a", "and 0 on its nodes");
}
