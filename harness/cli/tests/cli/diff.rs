//! `diff`. The judge's own tests have the forms of a file.

use std::fs::File;

use rstest::rstest;
use serde_json::{Value, json};

use crate::user::{User, assert_says, expect, from_repository};

/// With the example's queues as `before.yaml`, and a careless upgrade of them as `after.yaml`.
fn user() -> User {
    let (user, before) = (User::new(), from_repository("examples/queues.yaml"));
    let after = before.replace("v1alpha1", "v1beta2").replace("v1beta1", "v1beta2");
    let new = "---\n{apiVersion: kueue.x-k8s.io/v1beta2, kind: Cohort, metadata: {name: new}}";
    let after = after.replace("cohort:", "cohortName:").replace("{parent: company}", "{}");
    user.write("before.yaml", before);
    user.write("after.yaml", after + new);
    user
}

const NO_MANAGER: &str = "Not judged: whether the manager runs and its webhooks can be reached. \
    `queueproof snapshot` records that.";

#[test]
fn it_prints_three_groups() {
    let wanted = format!(
        r#"FAIL: 7 objects compared
{NO_MANAGER}
`queueproof explain NAME` says what to do about: field-changed

violations (1)
  Cohort/research  spec.parentName: "company" -> unset

expected conversions (10)
"#
    );
    let printed = user().run("diff before.yaml after.yaml", 1);
    assert!(printed.starts_with(&wanted), "{printed}");
    assert_says(
        &printed,
        r#"ClusterQueue/vision  spec.cohort -> spec.cohortName: "research" -> "research""#,
    );
    assert!(printed.ends_with("notes (1)\n  Cohort/new  is new\n"), "{printed}");
}

#[test]
fn in_json_a_finding_has_its_field_before_and_after() {
    let printed = user().run("diff before.yaml after.yaml --json", 1);
    let found = &serde_json::from_str::<Value>(&printed).unwrap()["findings"][0];
    assert_eq!(
        json!(["family", "severity", "object", "field", "before", "after"].map(|it| &found[it])),
        json!(["preservation", "violation", "Cohort/research", "spec.parentName", "company", null])
    );
}

#[test]
fn a_declared_change_passes() {
    let user = user();
    user.write("meant.yaml", "- {object: Cohort/research, field: spec.parentName, to: null}");
    user.run("diff before.yaml after.yaml --expect meant.yaml", 0);
    assert_says(&user.run("diff before.yaml before.yaml --expect meant.yaml", 1), "did not happen");
}

#[test]
fn a_folder_and_standard_input_equal_the_file() {
    let user = user();
    let whole = user.read("before.yaml");
    for (number, document) in whole.split("---\n").enumerate() {
        user.write(&format!("folder/{}/{number}.YML", number % 2), document);
    }
    user.write("folder/README.md", "# Our queues");
    user.write("folder/.git/config.yaml", "[");
    user.write("folder/.hidden.yaml", "[");
    let mut diff = user.command("diff folder -");
    let printed = expect(diff.stdin(File::open(user.file("before.yaml")).unwrap()), 0);
    assert_eq!(printed, format!("PASS: 7 objects compared\n{NO_MANAGER}\n"));
}

#[test]
fn a_password_that_changes_is_a_difference_and_is_not_shown() {
    let user = User::new();
    for (file, password) in [("old", "hunter2"), ("new", "hunter3")] {
        let pod = json!({"spec": {"containers": [{"env": [{"name": "DB", "value": password}]}]}});
        let workload = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "metadata": {"name": "\u{1b}[2J"}, "spec": {"podSets": [{"template": pod}]}});
        user.write(file, workload.to_string());
    }
    for printed in ["diff old new", "diff old new --json"].map(|it| user.run(it, 1)) {
        assert_says(&printed, "masked:");
        assert!(!printed.contains("hunter") && !printed.contains('\u{1b}'), "{printed}");
    }
}

#[rstest]
#[case("diff before.yaml absent", 2, "absent: No such file")]
#[case("diff before.yaml other.yaml", 2, "other.yaml: there is no object of Kueue's")]
#[case("diff home before.yaml", 2, "home: there is no object of Kueue's")]
#[case("diff before.yaml huge.json", 2, "huge.json: the input is larger than the limit of 1 GiB")]
#[case("diff - -", 2, "only one side can be standard input")]
#[case("diff before.yaml before.yaml --expect other.yaml", 2, "other.yaml: it must be a list")]
#[case(
    "diff before.yaml before.yaml --require release",
    3,
    "nothing exercised the required family"
)]
fn what_cannot_be_compared_is_no_pass(#[case] line: &str, #[case] code: i32, #[case] words: &str) {
    let user = user();
    user.write("other.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: team}}");
    File::create(user.file("huge.json")).unwrap().set_len(2 << 30).unwrap();
    assert_says(&user.run(line, code), words);
}

#[test]
fn snapshots_in_the_wrong_order_are_refused() {
    let user = User::new();
    for day in ["01", "02"] {
        let status =
            json!({"takenAt": format!("2026-01-{day}T00:00:00Z"), "readyManagers": ["Pod/a"]});
        let own = json!({"apiVersion": "queueproof.dev/v1", "kind": "Snapshot", "metadata": {"name": "snapshot"}, "status": status});
        let notes = json!({"owner": format!("hunter{day}")});
        let flavor = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "a", "annotations": notes}});
        user.write(day, format!("{own}\n{flavor}"));
    }
    assert_says(&user.run("diff 02 01", 2), "the dumps are in the wrong order");

    // The right way round, a masked value's change shows and can be declared.
    let printed = user.run("diff 01 02", 1);
    assert_says(&printed, "annotations.owner: \"masked:");
    assert!(!printed.contains("hunter"), "{printed}");
    for (value, code) in [("hunter02", 0), ("hunter03", 1)] {
        let meant = format!("[{{object: '*', field: metadata.annotations.owner, to: {value}}}]");
        user.write("meant", meant);
        assert!(!user.run("diff 01 02 --expect meant", code).contains("hunter"));
    }
}

#[test]
fn other_yaml_in_a_folder_is_named() {
    let user = user();
    user.write("repo/queues.yaml", user.read("before.yaml"));
    user.write("repo/values.yaml", "replicas: 2");
    let rest = "passed over (1)\n  repo/values.yaml holds no Kubernetes object\n";
    let printed = user.run("diff repo before.yaml", 0);
    assert_eq!(printed, format!("PASS: 7 objects compared\n{NO_MANAGER}\n\n{rest}"));
    let printed: Value =
        serde_json::from_str(&user.run("diff before.yaml repo --json", 0)).unwrap();
    let values = json!({"path": "repo/values.yaml", "reason": "holds no Kubernetes object"});
    assert_eq!(printed["passed_over"], json!([values]));
    // With no tools, it ends before a cluster starts.
    user.run("rehearse repo --from 0.12.2 --to 0.18.1 --offline --out run", 3);
    let manifest = user.read("run/rehearsal/scenario.json");
    assert_says(&manifest, "Passed over: repo/values.yaml holds no Kubernetes object.");
}
