//! Every report, from one result whose names and messages are hostile.

use std::{fs, path::Path};

use queueproof_judge::Policy;
use queueproof_model::trial::{Attempt, Fate, ProbeResult, Standing, State};
use serde_json::Value;

use super::*;

const HOSTILE: &str = "<script>alert(1)</script>]]>\"'`|\n# \u{1b}[2J\u{202e}\0";

fn results() -> Results {
    let recording =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/recordings/release-job-0.18.1");
    let mut policy = Policy::default();
    policy.strict = true;
    let mut report = queueproof_judge::check(&recording, &policy).unwrap().remove(0);
    let text = || HOSTILE.to_owned();
    let finding = &mut report.findings[0];
    (finding.object, finding.message, finding.step, finding.events[0].text) =
        (text(), text(), text(), text());
    (report.timeline.lanes[0].object, report.timeline.quotas[0].queue) = (text(), text());
    (report.timeline.steps[0].1, report.snapshots.preserved) = (text(), text());
    report.remarks.push(text());
    let (intake, attempt) = (
        ProbeResult { because: text(), nominal: Some(text()), ..ProbeResult::default() },
        Attempt { fate: Fate::Refused, charge: None, because: text() },
    );
    let standing =
        |state| Standing { state, because: text(), place: Some(1), alone: attempt.clone() };
    report.findings[0].job = Some(text());
    report.trials = vec![
        Trial::Backlog {
            object: text(),
            workload: text(),
            before: standing(State::Runs),
            after: standing(State::Stopped),
        },
        Trial::Queue { object: text(), resource: text(), before: intake.clone(), after: intake },
        Trial::Spark {
            object: text(),
            asks: None,
            may_be_running: true,
            before: attempt.clone(),
            after: attempt.clone(),
        },
        Trial::Job {
            object: text(),
            alike: vec![text()],
            is_suspendable: true,
            may_be_running: true,
            before: attempt.clone(),
            after: attempt,
        },
    ];
    report.left_out = vec![LeftOut { why: text(), objects: vec![text()] }];
    Results::new(vec![report])
}

#[test]
fn text_stays_text() {
    let (results, folder) = (results(), tempfile::tempdir().unwrap());
    results.write_files(folder.path()).unwrap();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for page in ["report.html", "junit.xml"].map(read) {
        assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script>alert"));
    }
    assert!(!read("junit.xml").contains(['\0', '\u{1b}']));
    for text in [read("report.md"), printable(&results.for_terminal())] {
        assert!(text.contains("alert(1)") && !text.contains(['\0', '\u{1b}', '\u{202e}']));
        assert!(!text.lines().any(|it| it.starts_with("# ")), "{text}");
    }
}

#[test]
fn the_summary_fits_a_screen_and_leads_with_the_verdict_and_the_violations() {
    let summary = results().for_terminal();
    let lines = Vec::from_iter(summary.lines());
    assert!(
        lines.len() <= 50
            && lines[0].starts_with("FAIL release-job")
            && lines[1].starts_with("  Not probed, so what they admit is not judged")
            && lines[..6].iter().any(|it| it.starts_with("  violation"))
            && lines.iter().any(|it| it.starts_with("    next: "))
            && lines.iter().any(|it| it.starts_with("  ran Kueue")),
        "{summary}"
    );
}

#[test]
fn the_page_marks_an_early_release_and_loads_nothing() {
    let results = results();
    let page = html::page(&results.scenarios, results.outcome);
    assert!(page.contains("<b class=\"early\"") && page.contains("<path class=\"limit\""));
    assert!(!page.contains(" src=") && !page.contains("href=\"http"));
}

/// Each field of `value` must be described, and each that is required must be there.
fn is_described(value: &Value, schema: &Value, whole: &Value) -> bool {
    let all = |key: &str| schema[key].as_array().into_iter().flatten();
    if let Some(name) = schema["$ref"].as_str() {
        return is_described(value, whole.pointer(&name[1..]).unwrap(), whole);
    }
    match value {
        _ if schema["oneOf"].is_array() => all("oneOf").any(|it| is_described(value, it, whole)),
        _ if schema["enum"].is_array() => all("enum").any(|it| it == value),
        Value::Array(items) if schema["type"] == "array" => {
            items.iter().all(|it| is_described(it, &schema["items"], whole))
        }
        Value::Object(fields) if schema["type"] == "object" => {
            all("required").all(|it| fields.contains_key(it.as_str().unwrap()))
                && fields
                    .iter()
                    .all(|(key, it)| is_described(it, &schema["properties"][key], whole))
        }
        _ => schema.is_object(),
    }
}

#[test]
fn the_schema_describes_every_field() {
    let schema =
        fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/report.schema.json"));
    let schema: Value = serde_json::from_slice(&schema.unwrap()).unwrap();
    let mut report = serde_json::to_value(results()).unwrap();
    assert!(is_described(&report, &schema, &schema));
    report["scenarios"][0]["findings"][0]["novel"] = true.into();
    assert!(!is_described(&report, &schema, &schema));
}
