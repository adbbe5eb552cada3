//! Finds what is Kueue's anywhere in a document, and converts it.

use std::collections::BTreeSet;

use queueproof_dump::{self as dump, DumpError, Editable};
use queueproof_model::{
    convert::{LAST_APPLIED, to_version},
    object::{GROUP, Object, put, take},
    release::{Release, Trait},
    values::{CONFIG, GATE_FLAGS},
    versions, yaml,
};
use serde_json::{Value, json};

use super::{
    Remark,
    configuration::{Answer, Question},
    references,
};

/// A configuration in a chart's values in an Application is two deep.
const DEEPEST_TEXT: usize = 3;

type Path = Vec<String>;

pub(super) struct Walk<'a> {
    to: &'a Release,
    pub(super) has_seen_kueue: bool,
    /// The configurations that were met and have no answer yet.
    pub(super) questions: Vec<Question>,
    pub(super) answers: Vec<(Question, Answer)>,
    path: Path,
    remarks: Vec<(Path, Remark)>,
    /// How many texts within texts lead to the document.
    depth: usize,
}

fn as_pointer(field: &str) -> String {
    format!("/{}", field.replace('.', "/"))
}

impl<'a> Walk<'a> {
    pub(super) fn new(to: &'a Release) -> Self {
        let (questions, answers, path, remarks) = Default::default();
        Self { to, has_seen_kueue: false, questions, answers, path, remarks, depth: 0 }
    }

    /// Returns its new text, and each remark with its line.
    pub(super) fn file(
        &mut self,
        file: &Editable,
    ) -> Result<(String, Vec<(usize, Remark)>), DumpError> {
        let (mut found, mut is_kueues) = (Vec::new(), false);
        let text = file.rewritten(&mut |document, line_of| {
            let outcome = self.visit(document);
            is_kueues |= outcome.is_err();
            outcome.map_err(|cause| (line_of(&self.path), cause))?;
            // Finding a line takes a reading of the whole document.
            let mut seen = BTreeSet::new();
            self.remarks.retain(|it| seen.insert(it.1.clone()));
            found.extend(self.remarks.drain(..).map(|(path, it)| (line_of(&path), it)));
            Ok(())
        });
        is_kueues |= references::left_in_text(&file.text, &self.to.api).is_some();
        match text {
            // A folder may hold templates and other tools' files, with nothing in them to convert.
            Err(_) if !is_kueues && !file.is_named => Ok((file.text.clone(), Vec::new())),
            text => Ok((text?, found)),
        }
    }

    fn remark(&mut self, remark: Remark) {
        self.remarks.push((self.path.clone(), remark));
    }

    /// After an error, `self.path` leads to its cause.
    fn visit(&mut self, value: &mut Value) -> Result<(), String> {
        let in_values = value.at(CONFIG).as_str().and_then(|it| yaml::parse::<Value>(it).ok());
        if let Some(config) = in_values.filter(is_configuration) {
            return self.values(value, config);
        } else if is_configuration(value) {
            if let Some(answer) = self.ask(Question { config: value.clone(), flags: None }) {
                *value = answer.config;
            }
            return Ok(());
        } else if value.group() == GROUP && !value.kind().is_empty() {
            self.object(value)?;
        } else if value.is_object() {
            self.has_seen_kueue |= references::convert_target(value, &self.to.api);
            self.leave(references::left_in_map(value, &self.to.api));
        }
        let is_kueues_crd =
            value.kind() == "CustomResourceDefinition" && value.text("spec.group") == GROUP;
        let parts: Vec<(String, &mut Value)> = match value {
            Value::String(text) => {
                self.text(text);
                Vec::new()
            }
            Value::Object(fields) if !is_kueues_crd => {
                let is_own = |it: &(&String, _)| ![LAST_APPLIED, "apiVersion"].contains(&&**it.0);
                fields.iter_mut().filter(is_own).map(|(key, it)| (key.clone(), it)).collect()
            }
            Value::Array(items) => (0..).map(|it: usize| it.to_string()).zip(items).collect(),
            _ => Vec::new(),
        };
        for (step, part) in parts {
            self.path.push(step);
            self.visit(part)?;
            self.path.pop();
        }
        Ok(())
    }

    /// An object of Kueue's, a patch of one, or a reference to one.
    fn object(&mut self, object: &mut Value) -> Result<(), String> {
        self.has_seen_kueue = true;
        let (kind, old) = (object.kind().to_owned(), object.clone());
        let own_kind = kind.strip_suffix("List").unwrap_or(&kind);
        let version = self.to.api.stored_version(own_kind);
        if let Some((path, cause)) = versions::first_mismatch(object) {
            self.path.extend(path);
            return Err(cause);
        } else if old.version() > version && !self.to.api.reads(own_kind, old.version()) {
            self.path.push("apiVersion".into());
            let (to, own) = (self.to.title(), old.version());
            return Err(format!(
                "{to} does not read {own}, and nothing is converted to an older version"
            ));
        } else if old.version() >= version {
            return Ok(());
        }
        if old.has("spec.admissionChecks") && !old.at("spec.admissionChecks").is_array()
            || !old.list("spec.admissionChecks").is_empty()
                && old.has("spec.admissionChecksStrategy")
        {
            self.path.extend(["spec", "admissionChecks"].map(String::from));
            return Err(
                "spec.admissionChecks must be a list, and cannot go with admissionChecksStrategy"
                    .into(),
            );
        } else if old.has("spec.priorityClassName")
            && !old.has("spec.priorityClassSource")
            && kind == "Workload"
        {
            self.remark(Remark::Note("A Workload's priorityClassName with no priorityClassSource is taken out, as Kueue does.".into()));
        }
        // A policy that generates an object has its body beside its kind, as Kyverno's has in `data`.
        if let Some(body) = object.get_mut("data").filter(|it| it.has("spec") && !it.has("kind")) {
            (body["apiVersion"], body["kind"]) = (old["apiVersion"].clone(), own_kind.into());
            *body = to_version(body.take(), version);
            ["apiVersion", "kind"].into_iter().for_each(|it| drop(take(body, it)));
        }
        // The API server leaves these out of the items of a list of one kind.
        for item in object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
            if item.is_object() && !item.has("kind") {
                (item["apiVersion"], item["kind"]) = (old["apiVersion"].clone(), own_kind.into());
            }
        }
        *object = to_version(object.take(), version);
        // They name the old version, and the API server writes them anew.
        take(object, "metadata.managedFields");
        // In a patch, an empty field clears what the base has set.
        for (field, new) in versions::renamed_fields() {
            let is_cleared = old.pointer(&as_pointer(field)).is_some_and(|it| {
                it.is_null()
                    || !old.has("spec.resourceGroups") && [json!(""), json!([])].contains(it)
            });
            if is_cleared && object.pointer(&as_pointer(field)).is_none() && !object.has(new) {
                put(object, new, Value::Null);
            }
        }
        if old.has("spec.topologyName") && self.to.has(Trait::TopologyAware) {
            self.remark(Remark::Note(format!(
                "A flavor's topologyName takes effect on {}. If topology-aware scheduling is off today, take the field out, as the plan's script does.",
                self.to.title()
            )));
        }
        Ok(())
    }

    fn leave(&mut self, why: Option<String>) {
        why.into_iter().for_each(|it| self.remark(Remark::Left(it)));
    }

    /// A text may hold documents, as a patch, a ConfigMap and an Application's values do.
    fn text(&mut self, text: &mut String) {
        let (place, known) = (self.path.clone(), self.remarks.len());
        let may_be_documents =
            text.contains(':') && [GROUP, "spec"].iter().any(|it| text.contains(it));
        self.depth += 1;
        let rewritten = (may_be_documents && self.depth <= DEEPEST_TEXT).then(|| {
            dump::rewrite(text, &mut |document, _| self.visit(document).map_err(|it| (0, it)))
        });
        (self.depth, self.path) = (self.depth - 1, place);
        self.remarks[known..].iter_mut().for_each(|it| it.0.clone_from(&self.path));
        match rewritten {
            Some(Ok(new)) => *text = new,
            _ => {
                self.remarks.truncate(known);
                self.leave(references::left_in_text(text, &self.to.api));
            }
        }
    }

    /// The values of Kueue's chart, which hold the configuration and the manager's gates.
    fn values(&mut self, values: &mut Value, config: Value) -> Result<(), String> {
        let old = values.list(GATE_FLAGS).to_vec();
        let depth = self.path.len();
        self.path.extend(CONFIG.split('.').map(String::from));
        let answer = self.ask(Question { config, flags: Some(old.clone()) });
        self.path.truncate(depth);
        let Some(answer) = answer else { return Ok(()) };
        let text = dump::rewrite(values.text(CONFIG), &mut |config, _| {
            config.clone_from(&answer.config);
            Ok(())
        });
        let text = text.map_err(|it| format!("in the manager's configuration, {}", it.1))?;
        put(values, CONFIG, text.into());
        if answer.flags != old {
            put(values, GATE_FLAGS, answer.flags.into());
        }
        Ok(())
    }

    fn ask(&mut self, question: Question) -> Option<Answer> {
        self.has_seen_kueue = true;
        let answer = self.answers.iter().find(|it| it.0 == question).map(|it| it.1.clone());
        match &answer {
            Some(answer) => answer.remarks.iter().for_each(|it| self.remark(it.clone())),
            None if self.questions.contains(&question) => {}
            None => self.questions.push(question),
        }
        answer
    }
}

fn is_configuration(value: &Value) -> bool {
    value.group().strip_prefix("config.") == Some(GROUP)
}
