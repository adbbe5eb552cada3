//! Finds what is Kueue's anywhere in a document, and converts it.

use std::collections::BTreeSet;

use queueproof_judge::dump::{self, DumpError, Editable};
use queueproof_model::{
    convert::{LAST_APPLIED, to_version},
    object::{GROUP, Object, put, take},
    release::Release,
    values::{CONFIG, GATE_FLAGS},
    versions::{self, VERSIONS},
    yaml,
};
use serde_json::{Value, json};

use super::{
    Remark,
    configuration::{Answer, Question},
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

/// Any other file is not parsed, so it may be a template.
pub(super) fn may_bear_on_kueue(text: &str) -> bool {
    text.contains(GROUP) || versions::renamed_fields().any(|it| text.contains(&as_pointer(it.0)))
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
        let mut found = Vec::new();
        let text = file.rewritten(&mut |document, line_of| {
            self.visit(document).map_err(|cause| (line_of(&self.path), cause))?;
            // Finding a line takes a reading of the whole document.
            let mut seen = BTreeSet::new();
            self.remarks.retain(|it| seen.insert(it.1.clone()));
            found.extend(self.remarks.drain(..).map(|(path, it)| (line_of(&path), it)));
            Ok(())
        })?;
        Ok((text, found))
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
            self.reference(value);
        }
        let is_kueues_crd =
            value.kind() == "CustomResourceDefinition" && value.text("spec.group") == GROUP;
        let parts: Vec<(String, &mut Value)> = match value {
            Value::String(text) => return self.text(text),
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
            return Err(format!(
                "{} does not read {}, and nothing is converted to an older version",
                self.to.title(),
                old.version()
            ));
        } else if old.version() >= version {
            return Ok(());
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
        if old.has("spec.topologyName") && self.to.topology_aware {
            self.remark(Remark::Note(format!(
                "A flavor's topologyName takes effect on {}. If topology-aware scheduling is off today, take the field out, as the plan's script does.",
                self.to.title()
            )));
        }
        Ok(())
    }

    /// The other ways in which a map names a version of Kueue's, or a field of one.
    fn reference(&mut self, map: &mut Value) {
        let version = self.to.api.stored_version(map.kind());
        if map["group"] == GROUP && self.is_old(map.text("version")) {
            self.has_seen_kueue = true;
            map["version"] = version.into();
        }
        if map.list("apiGroups").contains(&json!(GROUP)) {
            let named = Vec::from_iter(map.list("apiVersions").iter().filter_map(Value::as_str));
            if !named.contains(&version) && named.iter().any(|it| self.is_old(it)) {
                self.remark(Remark::Left(format!("A rule matches Kueue's objects by an old version. Add {version}, and check the fields that it reads.")));
            }
        }
        if map.has("apiVersion") && !map.has("manager") {
            self.name_old_version(map.text("apiVersion"));
        }
        let paths = ["path", "from"].map(|it| map.text(it)).into_iter().filter(|_| map.has("op"));
        let fields =
            map.list("fieldPaths").iter().chain(map.get("fieldPath")).filter_map(Value::as_str);
        for path in Vec::from_iter(
            paths.map(|it| format!("{it}/")).chain(fields.map(|it| as_pointer(it) + "/")),
        ) {
            let mut renamed = versions::renamed_fields().filter(|_| self.is_old(VERSIONS[1]));
            if let Some((old, new)) = renamed.find(|it| path.starts_with(&(as_pointer(it.0) + "/")))
            {
                self.remark(Remark::Left(format!(
                    "A patch names {old}. If it is for one of Kueue's objects, write it for {new}."
                )));
            }
        }
    }

    fn is_old(&self, version: &str) -> bool {
        let api = &self.to.api;
        VERSIONS.contains(&version)
            && *version < *api.stored
            && !api.stored_by_kind.values().any(|it| it == version)
    }

    fn name_old_version(&mut self, text: &str) {
        let mut named = VERSIONS.into_iter().filter(|it| text.contains(&format!("{GROUP}/{it}")));
        if let Some(old) = named.find(|it| self.is_old(it)) {
            self.remark(Remark::Left(format!(
                "This names {GROUP}/{old}, and is no manifest that can be read. Convert it by hand."
            )));
        }
    }

    /// A text may hold documents, as a patch, a ConfigMap and an Application's values do.
    fn text(&mut self, text: &mut String) -> Result<(), String> {
        if !may_bear_on_kueue(text) {
            return Ok(());
        }
        let (place, known) = (self.path.clone(), self.remarks.len());
        self.depth += 1;
        let rewritten = (self.depth <= DEEPEST_TEXT && text.contains(':')).then(|| {
            dump::rewrite(text, &mut |document, _| self.visit(document).map_err(|it| (0, it)))
        });
        (self.depth, self.path) = (self.depth - 1, place);
        self.remarks[known..].iter_mut().for_each(|it| it.0.clone_from(&self.path));
        match rewritten {
            Some(Ok(new)) => *text = new,
            _ => self.name_old_version(text),
        }
        Ok(())
    }

    /// The values of Kueue's chart, which hold the configuration and the manager's gates.
    fn values(&mut self, values: &mut Value, config: Value) -> Result<(), String> {
        let old = values.list(GATE_FLAGS).to_vec();
        let Some(answer) = self.ask(Question { config, flags: Some(old.clone()) }) else {
            return Ok(());
        };
        let text = dump::rewrite(values.text(CONFIG), &mut |config, _| {
            config.clone_from(&answer.config);
            Ok(())
        });
        put(
            values,
            CONFIG,
            text.map_err(|it| format!("in the manager's configuration, {}", it.1))?.into(),
        );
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
