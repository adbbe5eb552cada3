//! Text that a person reviews: what was kept, and what each hop changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::Arc,
};

use serde_json::Value;

use queueproof_model::{
    masking::{MASK, Masker},
    object::{Object, ObjectId, pick},
};

const WIDTH: usize = 140;

/// The same for every run that behaves the same.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshots {
    /// The spec of every Kueue object at the last checkpoint, as the API server returned it.
    pub preserved: String,
    /// What changed from each checkpoint to the next.
    pub changes: String,
}

/// A job's Workload is named after the job's UID, which differs in every run.
pub(crate) fn stable_id(object: &Value) -> ObjectId {
    let mut id = object.id();
    if let Some(owner) = object.controller().filter(|_| id.kind == "Workload") {
        id.name = format!("<of {} {}>", owner.text("kind"), owner.text("name"));
    }
    id
}

fn name_within_kind(id: &ObjectId) -> String {
    [id.namespace.as_str(), &id.name].join("/").trim_start_matches('/').to_owned()
}

/// The changes of one hop, grouped by what happened.
#[derive(Default)]
pub(crate) struct Changes {
    names: BTreeMap<(String, String), BTreeSet<String>>,
}

impl Changes {
    pub(crate) fn add(&mut self, object: &Value, what: impl Into<String>) {
        let id = stable_id(object);
        self.add_named(&id.kind, &name_within_kind(&id), what.into());
    }

    pub(crate) fn add_named(&mut self, kind: &str, name: &str, what: String) {
        self.names.entry((kind.into(), what)).or_default().insert(name.into());
    }

    /// `after` tells whether a change touched all the objects of a kind.
    pub(crate) fn print(&self, title: &str, after: &[Arc<Value>]) -> String {
        let mut text = format!("{title}\n");
        for ((kind, what), names) in &self.names {
            let ids = after.iter().filter(|it| it.kind() == kind).map(|it| stable_id(it));
            let everyone: BTreeSet<_> = ids.map(|id| name_within_kind(&id)).collect();
            let names = match names.len() {
                count if count > 1 && *names == everyone => format!("all {count}"),
                _ => Vec::from_iter(names.iter().cloned()).join(", "),
            };
            let _ = writeln!(text, "  {kind}: {what}\n    {names}");
        }
        if self.names.is_empty() {
            text.push_str("  nothing\n");
        }
        text
    }
}

pub(crate) fn preserved(objects: &[Arc<Value>]) -> String {
    let mut sorted: Vec<_> = objects.iter().map(|it| (stable_id(it), it)).collect();
    sorted.sort_by(|(left, _), (right, _)| left.cmp(right));
    let mut text = String::new();
    for (id, object) in sorted {
        // An older history holds in clear some of what is masked today.
        let mut object = Value::clone(object);
        Masker::new([0; 32]).object(&mut object);
        let spec = object.get("spec").cloned();
        let mut spec = spec.unwrap_or_else(|| pick(&object, &["value", "description"]));
        if object.controller().is_some_and(|it| it.kind() == "SparkApplication") {
            // Their templates differ by release, and `spark-arithmetic` judges them.
            let sets = spec.list("podSets").iter();
            spec["podSets"] = sets.map(|it| pick(it, &["name", "count"])).collect();
        }
        print_field(&mut text, 0, &format!("{id}:"), &spec);
    }
    text
}

/// Prints a value on one line if it fits. Otherwise a list gets a line for each item, and a map's
/// fields share lines as far as they fit.
fn print_field(text: &mut String, indent: usize, head: &str, value: &Value) {
    let line = format!("{:indent$}{head} {}\n", "", one_line(value));
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, it)| (format!("{key}:"), it)).collect(),
        Value::Array(items) => items.iter().map(|it| ("-".into(), it)).collect(),
        _ => Vec::new(),
    };
    if line.len() <= WIDTH || parts.is_empty() {
        return text.push_str(&line);
    }
    let mut blocks: Vec<String> = Vec::new();
    for (head, part) in parts {
        let mut block = String::new();
        print_field(&mut block, indent + 2, &head, part);
        let is_line = |block: &str| value.is_object() && block.lines().count() == 1;
        match blocks.last_mut().filter(|last| is_line(last) && is_line(&block)) {
            Some(last) if last.len() + block.trim().len() < WIDTH => {
                *last = format!("{}, {}", last.trim_end(), block.trim_start());
            }
            _ => blocks.push(block),
        }
    }
    let _ = match head {
        "-" => write!(text, "{:indent$}- {}", "", blocks.concat().trim_start()),
        _ => write!(text, "{:indent$}{head}\n{}", "", blocks.concat()),
    };
}

fn one_line(value: &Value) -> String {
    match value {
        Value::Object(map) => {
            let fields: Vec<_> =
                map.iter().map(|(key, it)| format!("{key}: {}", one_line(it))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(one_line)).join(", "))
        }
        Value::String(text) if text.starts_with(MASK) => "<masked>".into(),
        Value::String(text) if is_plain_word(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Whether text can go without quotes and still not be read as anything else.
fn is_plain_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-./_".contains(c))
        && !["true", "false", "null"].contains(&text)
}
