//! `explore`.

use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::json;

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
#[case::an_upgrade_and_a_comparison(
    "--release 0.18.1 --to 0.19.2 --against 0.19.2",
    "cannot be used with"
)]
#[case::unknown_other_release("--release 0.18.1 --against 0.7.1", "0.7.1")]
#[case::a_missing_baseline("--release 0.18.1 --baseline known.yaml", "known.yaml")]
#[case::no_baseline(
    "--release 0.18.1 --baseline flavor.yaml --write-baseline",
    "it is no baseline"
)]
#[case::nowhere_to_write(
    "--release 0.18.1 --baseline no/known.yaml --write-baseline",
    "no folder for"
)]
#[case::no_shard("--merge .", "summary.json")]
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

/// A folder of `explore` with findings of one cause, each given by its needs and its number of steps.
fn write_shard(user: &User, name: &str, findings: &[(&[&str], usize)]) {
    let finding = |(number, (needs, steps)): (usize, &(&[&str], usize))| {
        let own = ["workload-missing", "workload-missing-2"][number];
        for file in [".md", ".yaml", "/history.jsonl"] {
            user.write(&format!("{name}/findings/{own}{file}"), format!("of {name}"));
        }
        let known =
            json!({"name": own, "shows": {"cause": {"code": "workload-missing"}}, "needs": needs});
        json!({"name": own, "about": "", "histories": 2, "objects": 3, "steps": steps, "shown": [5, 5], "queue": "", "acts": [], "known_as": known})
    };
    let findings = Vec::from_iter(findings.iter().enumerate().map(finding));
    let outcome = if findings.is_empty() { "pass" } else { "fail" };
    let summary = json!({"format": 1, "outcome": outcome, "seed": 1, "search_seconds": 60, "passed": 10, "acts": {"submit": 7}, "findings": findings, "suspects": []});
    user.write(&format!("{name}/summary.json"), summary.to_string());
}

#[test]
fn shards_are_joined_and_a_finding_that_two_have_is_kept_at_its_smallest() {
    let user = User::new();
    write_shard(&user, "a", &[(&["step.resize", "queue.cohort"], 9)]);
    write_shard(&user, "b", &[(&["job.env"], 1), (&["step.resize"], 2)]);
    write_shard(&user, "c", &[]);
    assert_says(&user.run("explore --merge a b c --out all", 1), "30 passed");
    let summary = user.read_json("all/summary.json");
    let kept = summary.list("findings").iter().map(|it| (&it["steps"], &it["histories"]));
    assert_eq!(json!(Vec::from_iter(kept)), json!([[1, 2], [2, 4]]));
    assert_eq!(summary["acts"]["submit"], 21);
    assert_eq!(user.read("all/findings/workload-missing-2/history.jsonl"), "of b");
    user.run("explore --merge c --out clean", 0);
    assert_says(&user.run("explore --merge a a --out twice", 2), "given twice");
    std::fs::remove_file(user.file("a/findings/workload-missing.md")).unwrap();
    assert_says(&user.run("explore --merge a --out broken", 2), "lacks the files");
}

#[rstest]
#[case::missing(None, "name: late-retry")]
#[case::empty(Some("# ours\nformat: 1\nknown: []\n"), "# ours\n")]
#[case::from_windows(
    Some(
        "format: 1\r\nknown:\r\n  # see ticket 7\r\n  - {name: old, shows: hang, needs: [x]}\r\n"
    ),
    "ticket 7\r\n"
)]
fn a_baseline_gains_each_new_finding_once_and_loses_nothing(
    #[case] text: Option<&str>,
    #[case] kept: &str,
) {
    let user = User::new();
    write_shard(&user, "a", &[(&["job.env"], 1)]);
    text.into_iter().for_each(|it| user.write("known.yaml", it));
    for added in [1, 0] {
        let line =
            format!("explore --merge a --baseline known.yaml --write-baseline --out {added}");
        assert_says(&user.run(&line, 1), &format!("{added} findings added"));
    }
    assert_says(&user.read("known.yaml"), "job.env");
    assert_says(&user.read("known.yaml"), kept);
}

#[test]
#[ignore = "needs Kueue, and takes long"]
fn on_real_kueue_what_is_announced_outlives_a_kill() {
    let user = User::new();
    let line = "queueproof explore --release 0.18.1 --seed 1 --strict --out found";
    let mut command = user.shell(&format!("exec {line}"));
    let mut child = user.start(&mut command, "found: ");
    child.kill().unwrap();
    child.wait().unwrap();
    let name = user.read_json("found/summary.json")["findings"][0].text("name").to_owned();
    user.run(&format!("check found/findings/{name}"), 1);
    assert_says(&user.run("explore --merge found --out all", 1), "has not ended");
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
    let line = "queueproof explore queues.yaml --release 0.12.2 --seed 1 --duration 40 --no-baseline --out found";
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
