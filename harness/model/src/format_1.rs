//! The migration from format 1 of run folders and release tables, which is made on loading them.
//!
//! Format 1 matched findings by their messages, and named objects without their API group.

use std::{cell::LazyCell, collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use crate::{
    cause::Cause,
    claim::Claim,
    finding::Finding,
    history::{Event, Intent},
    jobs::{APACHE_APPLICATION, JOB_KINDS},
    object::{Object, ObjectId, take},
    yaml,
};

/// Under this key, a pattern matches a cause as format 1 worded it.
pub const WORDING: &str = "format_1_wording";

static MESSAGES: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| yaml::parse(include_str!("format_1_messages.yaml")).expect("it is built in"));

/// Migrates a `scenario.json`.
pub fn migrate_manifest(manifest: &mut Value) {
    items(manifest, "expects").for_each(migrate_pattern);
    items(manifest, "allows").for_each(migrate_pattern);
    items(manifest, "subjects").filter_map(|it| it.get_mut("release")).for_each(migrate_release);
}

pub fn migrate_table(table: &mut Value) {
    items(table, "releases").for_each(migrate_release);
}

fn migrate_release(release: &mut Value) {
    items(release, "known_deviations").for_each(migrate_pattern);
}

fn migrate_pattern(pattern: &mut Value) {
    if let Some(message) = take(pattern, "message") {
        pattern["cause"] = json!({"check": take(pattern, "check"), WORDING: message});
    }
}

fn items<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// A finding's message in format 1, whatever its message is today.
pub fn wording(finding: &Finding) -> String {
    let late = finding.overdue_after_ms.map(|ms| format!("after {} s, ", ms as f64 / 1000.0));
    let cause = json!(finding.cause);
    let size = match &finding.cause {
        Cause::EarlyRelease { overlap: Some(overlap), .. } => format!(": {overlap}"),
        _ => String::new(),
    };
    late.unwrap_or_default() + &entry(cause.text("code"), &cause) + &size
}

fn entry(name: &str, fields: &Value) -> String {
    let parts = MESSAGES.get(name).map_or("", String::as_str).split(['[', ']']).zip(0..);
    let is_set = |part: &str| {
        let name = part.split(['{', ':', '}']).nth(1).unwrap_or_default();
        !matches!(fields[name], Value::Null | Value::Bool(false))
    };
    let parts = parts.filter(|(part, index)| index % 2 == 0 || is_set(part));
    let pieces = parts.flat_map(|(part, _)| part.split(['{', '}']).zip(0..));
    pieces.map(|(it, index)| if index % 2 == 0 { it.into() } else { field(it, fields) }).collect()
}

fn field(placeholder: &str, fields: &Value) -> String {
    let (name, form) = placeholder.split_once(':').unwrap_or((placeholder, ""));
    match (form, &fields[name]) {
        ("json", Value::Null) => "unset".into(),
        ("words", it) => entry(&format!("{name}.{}", it.as_str().unwrap_or(it.text("code"))), it),
        ("", Value::String(text)) => text.clone(),
        ("", Value::Bool(_)) => String::new(),
        ("" | "json", it) => it.to_string(),
        (name, it) => entry(name, it),
    }
}

/// Gives each name in a history its API group. Only SparkApplication is a kind of two groups, and
/// no history of format 1 could be judged that had both under one name.
pub struct Groups<F> {
    /// For an application that has not been written yet.
    is_apache_run: bool,
    /// By namespace and name.
    applications: BTreeMap<(String, String), ObjectId>,
    /// By kind. Of a kind that is not recorded only Workloads tell the group, and perhaps later.
    owners: LazyCell<BTreeMap<String, String>, F>,
}

impl<F: FnOnce() -> BTreeMap<String, String>> Groups<F> {
    /// `owners` gives those of the whole history.
    pub fn new(is_apache_run: bool, owners: F) -> Self {
        Self { is_apache_run, applications: BTreeMap::new(), owners: LazyCell::new(owners) }
    }

    /// Takes note of an object that has been written.
    pub fn note(&mut self, id: &ObjectId) {
        if id.kind == APACHE_APPLICATION.kind {
            self.applications.insert((id.namespace.clone(), id.name.clone()), id.clone());
        }
    }

    pub fn migrate(&mut self, event: &mut Event) {
        use Intent::*;
        match event {
            Event::Put(it) | Event::Found(it) => self.note(&it.id()),
            Event::Delete(id) | Event::Setback { object: Some(id), .. } => self.complete(id),
            Event::Intent(
                Deletes(id) | Replaces(id) | MustStart(id) | MustWait(id) | Stops(id)
                | Bypasses(id) | Tries(id) | Adds(id),
            ) => self.complete_any(id),
            Event::Intent(Claims(Claim::Never(predicate))) => self.complete_any(&mut predicate.job),
            Event::Intent(Claims(Claim::InOrder(predicates))) => {
                predicates.iter_mut().for_each(|it| self.complete_any(&mut it.job))
            }
            _ => {}
        }
    }

    /// For a kind that need not be recorded.
    fn complete_any(&self, id: &mut ObjectId) {
        self.complete(id);
        if id.group.is_empty() {
            id.group = self.owners.get(&id.kind).cloned().unwrap_or_default().into();
        }
    }

    fn complete(&self, id: &mut ObjectId) {
        let ObjectId { kind, namespace, name, .. } = &*id;
        let mut rows = JOB_KINDS.iter().filter(|it| it.kind == kind);
        let row = if self.is_apache_run { rows.next_back() } else { rows.next() };
        let written = (kind == APACHE_APPLICATION.kind)
            .then(|| self.applications.get(&(namespace.clone(), name.clone())));
        *id = match (written.flatten(), row) {
            (Some(written), _) => written.clone(),
            (_, Some(row)) => row.id(namespace, name),
            _ => ObjectId::new(kind, namespace, name),
        };
    }
}
