//! What cannot be used is refused with its line and its cause.

use std::time::{Duration, Instant};

use queueproof_model::yaml;
use rstest::rstest;
use serde_json::json;

use crate::{CLEAN, clean, edited, read, utf16};

fn cut(text: &str, before: &str) -> String {
    text[..text.rfind(before).unwrap()].into()
}

fn list() -> String {
    format!("{:#}", json!({"apiVersion": "v1", "items": clean(), "kind": "List"}))
}

#[rstest]
#[case::helm_value(edited("'1000'", "{{ .Values.cpu }}"), 19, "unrendered template")]
#[case::helm_action(
    edited("  cohort: all\n", "  {{- if .Values.cohort }}\n"),
    11,
    "unrendered template"
)]
#[case::quoted_name(edited("name: plain", "name: '{{ .Release.Name }}'"), 4, "unrendered template")]
#[case::variable(edited("cohort: all", "cohort: ${COHORT}"), 11, "unrendered template")]
#[case::node_label(
    edited("  name: plain\n", "  name: plain\nspec:\n  nodeLabels: {pool: '${POOL}'}\n"),
    6,
    "unrendered template"
)]
#[case::once_terminating(
    edited("spare", "main\n  deletionTimestamp: now"),
    31,
    "with different content"
)]
#[case::quantity(
    edited("'1000'", "4 cores"),
    19,
    "ClusterQueue/main, spec.resourceGroups.0.flavors.0.resources.0.nominalQuota: this is not a quantity"
)]
#[case::quantity_in_json(list().replace("1000000000Ti", "1GB"), 29, "is not a quantity")]
#[case::cut_json(cut(&list(), "\"spare\""), 53, "cut short")]
#[case::cut_flow(cut(CLEAN, ", memory]"), 14, "")]
#[case::cut_in_a_queue(
    cut(CLEAN, "              nominalQuota: 1000000000Ti"),
    20,
    "has no nominalQuota"
)]
#[case::cut_list(format!("apiVersion: v1\nitems:\n- {}\n", clean()[0]), 3, "cut short")]
#[case::cut_utf16([utf16("\u{feff}a:\nb", u16::to_le_bytes), vec![b':']].concat(), 2, "cut short")]
#[case::twice(edited("clusterQueue: main", "clusterQueue: other").replace("spare", "main"), 31, "LocalQueue/team/main is also at queues:23, with different content")]
#[case::no_name(edited("name: plain", "name: 12"), 4, "no name that is text")]
#[case::label(
    edited("  name: plain\n", "  name: plain\n  labels:\n    spot: yes\n"),
    6,
    "spot must be text"
)]
#[case::version(edited("v1beta1", "v2"), 1, "not a known version")]
#[case::prose("No resources found\n", 1, "not a Kubernetes object")]
#[case::latin1(b"a: b\n# caf\xe9\n".to_vec(), 2, "neither UTF-8 nor UTF-16")]
#[case::utf16_with_no_mark(utf16(CLEAN, u16::to_le_bytes), 1, "with a byte order mark")]
#[case::nul(edited("kind: ClusterQueue", "\0"), 7, "neither UTF-8 nor UTF-16")]
#[case::no_break_space(edited("kind: ", "kind:\u{a0}"), 2, "no-break space")]
#[case::markdown(format!("```yaml\n{CLEAN}```"), 1, "must be in quotes")]
#[case::punctuated_kind(edited("Flavor", "Flavor."), 2, "only ASCII letters")]
#[case::infinity(edited("'1000'", ".inf"), 19, "not finite")]
#[case::settings(
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: m}\ndata:\n  controller_manager_config.yaml: 'a: ['",
    5,
    "in the manager's configuration, line 1"
)]
fn it_is_refused(#[case] file: impl Into<Vec<u8>>, #[case] line: usize, #[case] cause: &str) {
    let error = read(file).unwrap_err();
    assert!(error.starts_with(&format!("queues:{line}: ")) && error.contains(cause), "{error}");
}

fn laughs() -> String {
    let level =
        |it: usize| format!("a{}: &a{0} [{}]\n", it + 1, vec![format!("*a{it}"); 10].join(","));
    format!("a0: &a0 [ha]\n{}", String::from_iter((0..12).map(level)))
}

#[rstest]
#[case::aliases(laughs(), "aliases expand past the limit")]
#[case::yaml(format!("a: {}", "[".repeat(100_000)), "nested deeper than the limit")]
#[case::aliases_in_each_other(
    format!("a: &a {0}1{1}\nb: {0}*a{1}\n", "[".repeat(80), "]".repeat(80)),
    "nested deeper than the limit"
)]
#[case::item(list().replace(r#""all""#, &("[".repeat(200) + &"]".repeat(200))), "nested deeper than the limit")]
#[case::json(r#"{"a":"#.repeat(100_000), "nested deeper than the limit")]
fn past_a_limit_it_is_refused_quickly(#[case] file: String, #[case] cause: &str) {
    let start = Instant::now();
    let error = read(file).unwrap_err();
    assert!(error.contains(cause), "{error}");
    assert!(start.elapsed() < Duration::from_secs(60));
}

#[rstest]
#[case::syntax("password: hunter2\n  - : hunter2: [\n".into())]
#[case::alias("password: *hunter2".into())]
#[case::tag("password: !!int hunter2".into())]
#[case::handle("password: !hunter2!x y".into())]
#[case::bracket("{hunter2: 1, a: [hunter2}".into())]
#[case::quantity(edited("'1000'", "hunter2"))]
fn an_error_does_not_quote_the_file(#[case] file: String) {
    let of_settings = yaml::parse::<Vec<u8>>(&file).unwrap_err().to_string();
    for error in [read(file).unwrap_err(), of_settings] {
        assert!(!error.contains("hunter2"), "{error}");
    }
}
