//! Patterns that match findings by their object and their cause.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::{
    cause::CauseCode,
    check::Check,
    finding::{Finding, Severity},
    format_1,
    object::Object,
};

/// A cause's `code`, and some of its fields by their dotted paths. In text, `*` stands for any
/// text, and a list for any one of its items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct CausePattern(BTreeMap<String, Value>);

impl TryFrom<BTreeMap<String, Value>> for CausePattern {
    type Error = String;

    /// A pattern with a typo would never match, and nobody would know why.
    fn try_from(fields: BTreeMap<String, Value>) -> Result<Self, String> {
        let pattern = Self(fields);
        if pattern.0.contains_key(format_1::WORDING) {
            return pattern.check().map(|_| pattern).ok_or("a pattern names no check".into());
        }
        let code =
            pattern.code().ok_or("a cause needs a `code` that `queueproof explain` lists")?;
        let is_known = |path: &&String| {
            *path == "code" || code.fields().contains(&path.split('.').next().unwrap_or_default())
        };
        match pattern.0.keys().find(|it| !is_known(it)) {
            Some(path) => Err(format!("the cause {code} has no field {path}")),
            None => Ok(pattern),
        }
    }
}

impl CausePattern {
    /// The first, if it has several.
    pub fn code(&self) -> Option<CauseCode> {
        self.0.get("code").and_then(|it| CauseCode::deserialize(it.get(0).unwrap_or(it)).ok())
    }

    /// The titles of the kinds of job that it names.
    pub fn kinds(&self) -> Vec<&str> {
        let Some(named) = self.0.get("kind") else { return Vec::new() };
        let named = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        named.iter().filter_map(Value::as_str).collect()
    }

    pub fn check(&self) -> Option<Check> {
        self.code().map(CauseCode::check).or_else(|| Check::deserialize(self.0.get("check")?).ok())
    }

    pub fn matches(&self, object: &str, finding: &Finding) -> bool {
        if !WildMatch::new(object).matches(&finding.object) {
            return false;
        }
        if let Some(wording) = self.0.get(format_1::WORDING) {
            return self.check() == Some(finding.check)
                && is_like(&format_1::wording(finding).into(), wording);
        }
        // The code alone rules out most, and is far cheaper than all the fields.
        is_like(&json!(finding.cause.code()), &self.0["code"]) && {
            let cause = json!(finding.cause);
            self.0.iter().all(|(path, pattern)| is_like(cause.at(path), pattern))
        }
    }
}

fn is_like(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::Array(choices)) => choices.iter().any(|it| is_like(value, it)),
        (Value::String(text), Value::String(pattern)) => WildMatch::new(pattern).matches(text),
        // A quantity is text, and YAML reads `cpu: 4` as a number.
        (Value::String(text), Value::Number(number)) => *text == number.to_string(),
        _ => value == pattern,
    }
}

impl fmt::Display for CausePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.0.iter().filter(|(path, _)| !["code", "check"].contains(&path.as_str()));
        let words = fields.map(|(path, it)| format!("{path}={it}"));
        let code = self.code().map(|it| it.to_string());
        f.write_str(&Vec::from_iter(code.into_iter().chain(words)).join(" "))
    }
}

/// A violation that a scenario exists to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub object: String,
    pub cause: CausePattern,
}

impl Expectation {
    /// In `object`, `*` stands for any text.
    pub fn of(cause: CauseCode, object: &str) -> Self {
        Self { object: object.into(), cause: CausePattern([("code".into(), json!(cause))].into()) }
    }

    /// Demands a value of one of the cause's fields, which `queueproof explain CAUSE` lists.
    ///
    /// # Panics
    ///
    /// If the cause has no such field.
    pub fn with(mut self, field: &str, pattern: impl Into<Value>) -> Self {
        self.cause.0.insert(field.into(), pattern.into());
        Self { cause: self.cause.0.try_into().unwrap_or_else(|error| panic!("{error}")), ..self }
    }

    /// Lets another cause with the same fields meet it, where a race decides between the two.
    pub fn or(self, other: CauseCode) -> Self {
        let codes = json!([self.cause.code(), other]);
        self.with("code", codes)
    }

    pub fn is_met_by(&self, finding: &Finding) -> bool {
        finding.severity == Severity::Violation && self.cause.matches(&self.object, finding)
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.cause, self.object)
    }
}
