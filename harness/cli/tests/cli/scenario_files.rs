//! `run FILE`.

use rstest::rstest;

use crate::user::{User, assert_says, from_repository};

/// The example, with one part replaced.
fn example(part: &str, other: &str) -> String {
    let text = from_repository("examples/scenario.yaml");
    assert!(text.contains(part), "{part}");
    text.replacen(part, other, 1)
}

#[rstest]
#[case("format: 2", "format: 3", ":2: `format`: this queueproof reads 1 and 2")]
#[case("about:", "abuot:", ":3: `abuot`: unknown field")]
#[case("[0.18.1]", "[0.7.1]", ":4: `releases`: ")]
#[case("objects:", "denies: [none]\nobjects:", ":5: `denies`: none of its releases has")]
#[case("objects:", "expects:\n- {object: a, cause: {code: b}}\nobjects:", ":6: `expects`: a cause")]
#[case("kind: ResourceFlavor", "kind: Secret", ":6: `objects`: the kind of Secret/plain must")]
#[case("name: first,", "name: first, cpu: 1,", ":16: step 1: unknown field `cpu`")]
#[case(
    "name: first,",
    "name: first, patch: {spec: {template: 3}},",
    ":16: step 1: `spec.template`"
)]
#[case("make-old:", "make-odl:", ":18: step 3: unknown variant `make-odl`")]
#[case("old: Job/first", "old: Job/frist", ":18: step 3: Job/frist is made by nothing before")]
#[case("old: Job/first", "old: ClusterQueue/main", ":18: step 3: ClusterQueue/main is no job")]
#[case("- upgrade:", "  upgrade:", ":19: step 4: an entry has one step")]
#[case("upgrade: 0.19.2", "upgrade: 0.12.2", ":20: step 5: cannot upgrade from 0.18.1 to 0.12.2")]
fn a_mistake_is_named_with_its_line(#[case] part: &str, #[case] other: &str, #[case] said: &str) {
    let user = User::with_file("ours.yaml", example(part, other));
    assert_says(&user.run("run ours.yaml --offline --out runs", 2), &format!("ours.yaml{said}"));
    assert!(!user.file("runs").exists());
}

#[test]
fn a_file_runs_through_its_upgrade_and_fails_on_a_demand_that_is_not_met() {
    let user = User::with_tools();
    user.write("good.yaml", example("", ""));
    user.write("bad.yaml", example("- upgrade: 0.19.2", "- must-wait: Job/second"));
    assert_says(&user.run("run good.yaml --stand-ins", 0), "good-0.18.1");
    assert_says(&user.run("run bad.yaml --stand-ins", 1), "must wait, and got quota");
}

#[test]
fn a_replay_file_of_format_1_and_a_second_name_are_still_understood() {
    let user = User::new();
    let old =
        "{format: 1, release: 0.18.1, cause: {code: gone}, objects: [], steps: [fault: upgrade]";
    user.write("old.yaml", format!("{old}, to: 0.19.2}}"));
    user.write("open.yaml", format!("{old}}}"));
    assert_says(&user.run("explore --offline --replay open.yaml", 2), "no release to upgrade to");
    // They come as far as the empty store.
    assert_says(&user.run("explore --offline --replay open.yaml --to 0.19.2", 3), "0.19.2");
    user.run("run --offline old.yaml found-late-retry-0.18.1 --out runs", 3);
    for name in ["old", "found-late-retry"] {
        assert!(user.file(&format!("runs/{name}-0.18.1")).exists());
    }
}

#[test]
fn a_node_that_the_cluster_has_already_is_not_passed_over() {
    let user = User::with_tools();
    let nodes = "objects:\n- {kind: Node, metadata: {name: node-1}}\n- {kind: Node, metadata: {name: agent-1}}";
    user.write("ours.yaml", example("objects:", nodes));
    assert_says(&user.run("run ours.yaml --stand-ins", 3), "the cluster has Node/agent-1 already");
}
