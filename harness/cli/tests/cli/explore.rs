//! `explore`.

use queueproof_model::object::Object;
use rstest::rstest;

use crate::user::{User, assert_hides, assert_private, assert_says, entries, from_repository};

const NO_STEPS: &str = "format: 1\nrelease: 0.18.1\nobjects: []\nsteps: []\n";

#[rstest]
#[case::no_release("", "--release")]
#[case::unknown_release("--release 0.7.1", "0.7.1")]
#[case::a_downgrade("--release 0.18.1 --to 0.12.2", "must be the later release")]
#[case::no_time("--release 0.18.1 --duration 0", "--duration")]
#[case::no_queues("--release 0.18.1 flavor.yaml", "no ClusterQueue")]
#[case::no_configuration("--release 0.18.1 --config empty.yaml", "empty.yaml")]
#[case::no_replay("--replay flavor.yaml", "flavor.yaml: it is no scenario file")]
#[case::a_seed_for_a_replay("--replay replay.yaml --seed 1", "cannot be used with")]
#[case::no_upgrade_to_replay("--replay replay.yaml --to 0.19.2", "has no `upgrade` step")]
fn bad_input_is_refused_before_anything_is_made(#[case] words: &str, #[case] said: &str) {
    let user = User::new();
    let flavor = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: f}}";
    user.write("flavor.yaml", flavor);
    user.write("empty.yaml", "");
    user.write("replay.yaml", NO_STEPS);
    assert_says(&user.run(format!("explore --offline --out found {words}").trim(), 2), said);
    assert!(!user.file("found").exists());
}

#[test]
fn without_the_release_nothing_passes() {
    let user = User::with_file("replay.yaml", NO_STEPS);
    for words in ["--release 0.18.1", "--replay replay.yaml"] {
        assert_says(&user.run(&format!("explore --offline {words}"), 3), "0.18.1");
    }
}

/// Kueue 0.12.2 never says of a ClusterQueue in use that it is being deleted (#13680), nor gives a
/// Workload to a Job that lists a variable twice (#7425).
#[test]
#[ignore = "needs Kueue, and takes long"]
fn on_real_kueue_a_bug_is_found_in_a_users_queues_and_shrunk_and_replayed() {
    let user = User::new();
    let queues = from_repository("examples/queues.yaml");
    let secret = "\n---\n{apiVersion: kueue.x-k8s.io/v1beta1, kind: WorkloadPriorityClass, metadata: {name: own, annotations: {note: hunter2}}, value: 7}";
    user.write("queues.yaml", queues + secret);
    let line = "queueproof explore queues.yaml --release 0.12.2 --seed 1 --duration 40 --out found";
    let printed = user.run_shell(line, 1);
    let summary = user.read_json("found/summary.json");
    let finding = &summary["findings"][0];
    assert!(finding["steps"].as_u64().unwrap() <= 10, "{printed}");
    assert_eq!(entries(&user.file("found/findings")).len(), 3 * summary.list("findings").len());
    assert_hides("hunter2", &user.file("found"), &printed);
    assert_private(&user.file("found"));
    let name = format!("found/findings/{}", finding.text("name"));
    assert_says(&user.read(&format!("{name}.md")), "kubectl create");
    user.run(&format!("check {name}"), 1);
    user.run_shell(&format!("queueproof explore --replay {name}.yaml"), 1);
}
