//! What a scenario says that a rule of a contract demands, as data in the history.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::object::{ObjectId, add_item, put};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Claim {
    /// These come true one after the other, each within the bound. Only the first may be true
    /// already.
    InOrder(Vec<Predicate>),
    /// This is not true at any revision until the rule's case ends.
    Never(Predicate),
    /// The API server's answer to a request. No `refusal` means that it was accepted, and no
    /// `wanted` that it must be.
    Answer { request: String, refusal: Option<String>, wanted: Option<String> },
    /// If the release declares this known deviation, it shows before the case ends.
    Shows(String),
}

/// Something that is true or false of a job at each revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predicate {
    pub job: ObjectId,
    /// The job's own kind, or that of objects which belong to it.
    pub kind: String,
    /// The fields that they must have. `*` in text stands for any text, null for an unset field
    /// and `{"$not": …}` for anything else. Each item of a list must match some item.
    pub like: Value,
    /// The same in words.
    pub facts: Vec<String>,
    /// How many there must be. Without it, any but none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
}

impl Predicate {
    /// That a job has an object of a kind, or with its own kind that it exists.
    pub fn of(job: ObjectId, kind: &str) -> Self {
        Self { job, kind: kind.into(), like: json!({}), facts: Vec::new(), count: None }
    }

    /// With a field at a dotted path.
    pub fn with(mut self, path: &str, pattern: impl Into<Value>) -> Self {
        let pattern = pattern.into();
        let field = path.rsplit('.').next().unwrap_or(path);
        self.facts.push(match pattern.get("$not") {
            Some(Value::Null) => format!("{field} set"),
            Some(other) => format!("{field} other than {other}"),
            None => format!("{field} {pattern}"),
        });
        put(&mut self.like, path, pattern);
        self
    }

    pub fn without(self, path: &str, pattern: impl Into<Value>) -> Self {
        self.with(path, json!({"$not": pattern.into()}))
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.facts.push(format!("label {key}={value}"));
        self.like["metadata"]["labels"][key] = json!(value);
        self
    }

    /// With a condition that is true, for a reason in which `*` stands for any text.
    pub fn marked(mut self, condition: &str, reason: &str) -> Self {
        let because = if reason == "*" { String::new() } else { format!(" ({reason})") };
        self.facts.push(format!("{condition}{because}"));
        let wanted = json!({"type": condition, "status": "True", "reason": reason});
        add_item(&mut self.like, "status.conditions", wanted);
        self
    }

    pub fn exactly(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    pub fn none(self) -> Self {
        self.exactly(0)
    }

    /// Whether an object has the fields that it asks for.
    pub fn describes(&self, object: &Value) -> bool {
        is_like(object, &self.like)
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (job, kind, facts) = (&self.job, &self.kind, self.facts.join(" and "));
        let with = if facts.is_empty() { String::new() } else { format!(" with {facts}") };
        match self.count {
            Some(0) if *kind == job.kind => write!(f, "{job}{with} is gone"),
            _ if *kind == job.kind && !facts.is_empty() => write!(f, "{job} has {facts}"),
            Some(0) => write!(f, "{job} has no {kind}{with}"),
            Some(count) => write!(f, "{job} has exactly {count} of kind {kind}{with}"),
            None => write!(f, "{job} has some {kind}{with}"),
        }
    }
}

fn is_like(value: &Value, pattern: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields.iter().all(|(name, part)| match name.as_str() {
            "$not" => !is_like(value, part),
            _ => is_like(&value[name], part),
        }),
        Value::Array(parts) => parts
            .iter()
            .all(|part| value.as_array().into_iter().flatten().any(|it| is_like(it, part))),
        Value::String(text) => value.as_str().is_some_and(|it| WildMatch::new(text).matches(it)),
        _ => value == pattern,
    }
}
