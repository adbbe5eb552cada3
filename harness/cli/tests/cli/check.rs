//! `check`, `list` and bad arguments: all that needs no cluster.

use std::fs;

use rstest::rstest;
use serde_json::Value;

use crate::user::{User, assert_says, expect, in_repository};

/// Copies a recording to `run`, with its history edited.
fn recorded(name: &str, edit: impl FnOnce(String) -> String) -> User {
    let recording = in_repository("fixtures/recordings").join(name);
    let packed = fs::File::open(recording.join("history.jsonl.gz")).unwrap();
    let history = std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap();
    let user = User::with_file("run/history.jsonl", edit(history));
    user.write("run/scenario.json", fs::read(recording.join("scenario.json")).unwrap());
    user
}

/// Edits a good history from its second checkpoint on, as if the upgrade had made the change, and
/// returns what `check` prints as it fails.
fn changed_by_the_first_hop(from: &str, to: &str) -> String {
    let edit = |history: String| {
        let hop = history.find(r#"{"checkpoint":{"name":"external""#).unwrap();
        let (before, after) = history.split_at(hop);
        assert!(after.contains(from));
        [before, &after.replace(from, to)].concat()
    };
    recorded("upgrade-5.1", edit).run("check run", 1)
}

#[test]
fn a_good_run_passes_and_names_what_ran() {
    let printed = recorded("upgrade-5.1", |it| it).run("check run --require release", 0);
    assert!(
        printed.starts_with("PASS upgrade-5.1, WITH KNOWN DEVIATIONS: spark-restart"),
        "{printed}"
    );
    assert_says(&printed, "RESTARTS, from the beginning, every running application");
    assert_says(&printed, "ran Kueue 0.20-pre in place of 0.20.3 (local build");
}

#[rstest]
#[case("--strict", 1)]
#[case("--deny spark-restart-when-queued", 1)]
#[case("--deny release-on-eviction", 0)]
fn a_known_deviation_fails_a_run_that_denies_it(#[case] flags: &str, #[case] code: i32) {
    let printed = recorded("upgrade-5.1", |it| it).run(&format!("check run {flags}"), code);
    assert_eq!(printed.starts_with("FAIL"), code == 1, "{printed}");
}

#[test]
fn an_early_release_is_shown_with_its_events_and_its_size() {
    let printed = recorded("release-kubeflow-0.18.1", |it| it).run("check run", 0);
    for words in
        ["frees its quota", "is told to stop", "ran with no quota for", "over its quota for"]
    {
        assert_says(&printed, words);
    }
}

#[test]
fn an_expected_failure_shows_both_the_verdict_and_the_outcome() {
    let printed = recorded("fault-flattened-cohorts", |it| it).run("check run --json", 0);
    let scenario = &serde_json::from_str::<Value>(&printed).unwrap()["scenarios"][0];
    assert_eq!([&scenario["outcome"], &scenario["verdict"]], ["pass", "fail"]);
    let findings = scenario["findings"].as_array().unwrap();
    let finding = findings.iter().find(|it| it["object"] == "Cohort/language").unwrap();
    assert_eq!([&finding["family"], &finding["severity"]], ["preservation", "violation"]);
    assert_eq!(finding["message"], "spec.parentName was \"research\" and is unset");
}

#[rstest]
#[case(
    "fault-stale-managed-fields",
    "holds quota in ClusterQueue/other, though Job nightly-etl has ended"
)]
#[case(
    "fault-flattened-cohorts",
    "Cohort/perception: spec.parentName was \"research\" and is unset"
)]
fn a_mistake_that_nobody_expects_is_exit_1(#[case] name: &str, #[case] words: &str) {
    let user = recorded(name, |it| it);
    let mut manifest = user.read_json("run/scenario.json");
    manifest["expects"] = Value::Array(Vec::new());
    user.write("run/scenario.json", manifest.to_string());
    assert_says(&user.run("check run", 1), words);
}

#[test]
fn one_changed_limit_in_a_good_run_fails() {
    let printed =
        changed_by_the_first_hop(r#""borrowingLimit":"1500m""#, r#""borrowingLimit":"1501m""#);
    let path = "spec.resourceGroups[0].flavors[standard].resources[cpu].borrowingLimit";
    let words = format!(r#"ClusterQueue/dashboards: {path} was "1500m" and is "1501m""#);
    assert_says(&printed, &words);
}

#[test]
fn text_from_a_cluster_cannot_drive_the_terminal() {
    let printed = changed_by_the_first_hop(r#""example.com/pager""#, r#""\u001b[2J""#);
    assert_says(&printed, r"\u001b[2J");
    assert!(!printed.contains('\u{1b}'));
}

#[rstest]
#[case::empty(|_| String::new(), "cut short")]
#[case::no_end(|it: String| it[..it.trim_end().rfind('\n').unwrap() + 1].into(), "cut short")]
#[case::torn(|it: String| it[..it.len() - 9].into(), "damaged at line")]
#[case::twice(|it: String| it.repeat(2), "goes on after its end marker")]
fn a_damaged_history_is_inconclusive(#[case] edit: fn(String) -> String, #[case] words: &str) {
    assert_says(&recorded("upgrade-5.1", edit).run("check run", 3), words);
}

#[rstest]
#[case::manifest_is_torn("run/scenario.json", r#"{"format": 1, "scen"#, 2, "scenario.json: EOF")]
#[case::manifest_is_empty("run/scenario.json", r#"{"format": 1}"#, 2, "missing field")]
#[case::history_is_zeros("run/history.jsonl", "\0\0\0\0", 3, "damaged at line 1")]
fn a_damaged_file_is_named(
    #[case] file: &str,
    #[case] content: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = recorded("upgrade-5.1", |it| it);
    user.write(file, content);
    assert_says(&user.run("check run", code), words);
}

#[test]
fn a_run_that_lacks_one_of_its_scenarios_is_inconclusive() {
    let user = recorded("upgrade-5.1", |it| it);
    user.write("index.json", r#"{"format": 1, "scenarios": ["run", "lost"]}"#);
    assert_says(&user.run("check .", 3), "INCONCLUSIVE lost");
}

#[test]
fn a_folder_of_a_later_format_is_refused() {
    let user = User::with_file("run/scenario.json", r#"{"format": 3}"#);
    let printed = user.run("check run", 2);
    assert_says(&printed, "has format 3, and this queueproof reads up to format 2");
}

#[rstest]
#[case("check absent", "No such file")]
#[case("check home", "not a run folder")]
#[case("check home --require nothing", "expected one of `preservation`")]
#[case("run upgrade-5.1 upgrade-9 --offline", "no scenario matches \"upgrade-9\"")]
#[case("run --offline --deny nothing", "no known deviation \"nothing\"")]
#[case("run --offline --out .", "it is not empty")]
#[case("run --offline --jobs 0", "--jobs")]
#[case("run --offline --stand-ins --require-pinned", "cannot be used with")]
#[case("run --offline --defect nothing", "releases-first")]
#[case("run upgrade-5.1 --offline --defect releases-first", "does not run the Apache operator")]
#[case("artifacts fetch 9.9", "the release table has no \"9.9\"")]
#[case("artifacts fetch 0.20-pre", "is not published")]
fn bad_input_is_exit_2_with_the_cause(#[case] line: &str, #[case] words: &str) {
    assert_says(&User::new().run(line, 2), words);
}

#[test]
fn list_says_what_each_scenario_needs() {
    let listed: Value = serde_json::from_str(&User::new().run("list --json", 0)).unwrap();
    assert_eq!(listed[0]["name"], "upgrade-5.1");
    assert_eq!(listed[0]["needs"][2], serde_json::json!({"release": "0.20.3", "stored": null}));
}

#[test]
fn completions_name_the_commands_and_their_flags() {
    let script = User::new().run("completions bash", 0);
    assert_says(&script, "--require-pinned");
    expect(std::process::Command::new("bash").args(["-n", "-c", &script]), 0);
}
