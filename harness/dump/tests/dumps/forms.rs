//! Each way of writing the same objects gives the same result.

use queueproof_judge::Verdict;
use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::json;

use crate::{CLEAN, clean, diff, edited, read, utf16};

fn json_list() -> String {
    format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": clean()}))
}

fn json_lines() -> String {
    clean().iter().map(|it| format!("{it}\n")).collect()
}

/// As the API server writes one, with no kind in its items.
fn list_of_one_kind() -> String {
    let item = |name| json!({"metadata": {"name": name, "namespace": "team"}, "spec": {"clusterQueue": "main"}});
    let list = json!({"apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "LocalQueueList", "items": [item("main"), item("spare")]});
    format!("{}---\n{list}", Vec::from_iter(CLEAN.split("---\n").take(2)).join("---\n"))
}

fn with_anchors() -> String {
    let list = "
apiVersion: v1
kind: List
items:
  - &queue
    apiVersion: kueue.x-k8s.io/v1beta1
    kind: LocalQueue
    metadata: &names {name: main, namespace: team}
    spec: {clusterQueue: main}
  - <<: *queue
    metadata: {<<: *names, name: spare}
";
    format!("{}---{list}", Vec::from_iter(CLEAN.split("---\n").take(2)).join("---\n"))
}

const OTHER_KINDS: &str = "
---
{apiVersion: v1, kind: Secret, metadata: {name: main}, stringData: {key: '{{ kept }}'}}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: LocalQueue, metadata: {name: main}}
";

#[rstest]
#[case::list(json_list())]
#[case::array(json!(clean()).to_string())]
#[case::lines(json_lines())]
#[case::typed_list(list_of_one_kind())]
#[case::crlf(CLEAN.replace('\n', "\r\n"))]
#[case::mark(format!("\u{feff}{CLEAN}"))]
#[case::marks_of_joined_files(CLEAN.replace("---\n", "---\n\u{feff}"))]
#[case::powershell(utf16(&format!("\u{feff}{}", json_list().replace('\n', "\r\n")), u16::to_le_bytes))]
#[case::big_endian(utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes))]
#[case::comments(CLEAN.replace('\n', " # {{ why }}\n"))]
#[case::anchors(with_anchors())]
#[case::empty_documents(format!("---\n---\n# nothing\n---\n{CLEAN}---\nnull\n...\n"))]
#[case::directive(format!("%YAML 1.1\n---\n{CLEAN}"))]
#[case::null_spec(edited("  name: plain\n", "  name: plain\nspec:\n"))]
#[case::other_kinds(format!("{CLEAN}{OTHER_KINDS}"))]
#[case::reversed(Vec::from_iter(CLEAN.rsplit("---\n")).join("---\n"))]
#[case::twice(format!("{CLEAN}---\n{}", edited("'1000'", "1k")))]
#[case::needless_namespace(edited("  name: main\n", "  name: main\n  namespace: team\n"))]
#[case::bare_dashes(CLEAN.replace("---\n", "---#next\n"))]
#[case::last_key_wins(edited("  cohort: all\n", "  cohort: none\n  cohort: all\n"))]
#[case::last_merge_wins(edited(
    "  cohort: all\n",
    "  cohort: none\n  <<: [{cohort: all}, {cohort: other}]\n"
))]
#[case::number(edited("'1000'", "1000"))]
#[case::float(edited("'1000'", "1.0e3"))]
#[case::suffix(edited("'1000'", "1k"))]
#[case::capped(edited("1000000000Ti", "'9223372036854775807'"))]
#[case::defaults(edited(
    "  cohort: all\n",
    "  cohort: all\n  stopPolicy: None\n  preemption: {withinClusterQueue: Never}\n"
))]
fn it_equals_the_clean_file(#[case] file: impl Into<Vec<u8>>) {
    let report = diff(clean(), read(file).unwrap());
    assert_eq!((report.outcome, &report.findings[..]), (Verdict::Pass, &[][..]));
    assert_eq!(report.checks[0].exercised, 4);
}

#[test]
fn a_namespace_that_is_left_out_is_the_default_one() {
    let objects = read(CLEAN.replace("  namespace: team\n", "")).unwrap();
    assert_eq!(objects, read(CLEAN.replace("team", "default")).unwrap());
}

#[test]
fn numbers_are_read_as_kubectl_reads_them() {
    let class = "apiVersion: kueue.x-k8s.io/v1beta1\nkind: WorkloadPriorityClass\nvalue: 1e6\n";
    let objects =
        read(format!("{class}metadata:\n  name: high\n  labels:\n    commit: 12e4567\n")).unwrap();
    assert_eq!(objects[0]["value"], json!(1_000_000));
    assert_eq!(objects[0]["metadata"]["labels"]["commit"], "12e4567");
}

#[rstest]
#[case("v1", "LimitRange", "team")]
#[case("v1", "ResourceQuota", "team")]
#[case("node.k8s.io/v1", "RuntimeClass", "")]
#[case("queueproof.dev/v1", "Snapshot", "")]
fn a_kind_that_bears_on_queues_is_kept(
    #[case] version: &str,
    #[case] kind: &str,
    #[case] namespace: &str,
) {
    let object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "one", "namespace": "team"}});
    let kept = &read(object.to_string()).unwrap()[0];
    assert_eq!((kept.kind(), kept.namespace(), kept.name()), (kind, namespace, "one"));
}

#[test]
fn a_commit_that_looks_like_a_float_is_text_wherever_it_stands() {
    let labels = "  name: plain\n  labels: {a: &commit 12e4567, b: *commit, c: 3E999} # why\n";
    let objects = read(edited("  name: plain\n", labels)).unwrap();
    let flavor = objects.iter().find(|it| it.kind() == "ResourceFlavor").unwrap();
    assert_eq!(flavor["metadata"]["labels"], json!({"a": "12e4567", "b": "12e4567", "c": "3E999"}));
}
