//! Follows a kustomization to all that it uses, before it is rendered. kustomize would download
//! what is remote, and expand aliases without limit.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    documents,
    outcome::DumpError,
    reader::{Reader, real},
    text,
};
use queueproof_model::object::Object;

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// kustomize reads its keys in any case, so these are in lower case.
const RESOURCE_KEYS: [&str; 2] = ["resources", "bases"];
const PLUGIN_KEYS: [&str; 3] = ["generators", "transformers", "validators"];
/// The other keys that name files, at any depth of a kustomization or of a plugin's settings.
const FILE_KEYS: [&str; 9] = [
    "path",
    "paths",
    "files",
    "env",
    "envs",
    "crds",
    "configurations",
    "patchesstrategicmerge",
    "targetfilepath",
];
/// Below these, the keys are the user's own.
const FREE_KEYS: [&str; 5] =
    ["metadata", "annotations", "commonannotations", "labels", "commonlabels"];

/// It may be a link that leads nowhere, which must not make its folder a plain one.
pub(super) fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|it| folder.join(it)).find(|it| it.symlink_metadata().is_ok())
}

/// The folder to render, if the path is of a kustomization's own file.
pub(super) fn folder_of(file: &Path) -> Option<&Path> {
    let is_one = NAMES.iter().any(|it| file.ends_with(it)) && file.is_file();
    let folder = file.parent().filter(|_| is_one)?;
    Some(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
}

/// The files and folders that one kustomization uses, by their real paths.
#[derive(Default)]
pub(super) struct Uses {
    pub(super) all: BTreeSet<PathBuf>,
    /// Those that its objects come from, with its own folder.
    pub(super) resources: BTreeSet<PathBuf>,
    /// A component means something only as a part of another.
    pub(super) is_component: bool,
    visited: BTreeSet<(PathBuf, Role)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Resource,
    Component,
    Plugin,
    /// A patch, or the content of a ConfigMap.
    Other,
}

impl Uses {
    pub(super) fn of(folder: &Path, reader: &mut Reader) -> Result<Self, DumpError> {
        let mut uses = Self::default();
        uses.follow(folder, Role::Resource, reader)?;
        if let Some(file) = file_in(folder) {
            let own = reader.read_used(&file)?;
            let text = text::decode(&own).unwrap_or_default();
            let documents = documents::split(&text).unwrap_or_default();
            uses.is_component = documents.iter().any(|it| it.1.kind() == "Component");
        }
        Ok(uses)
    }

    fn follow(&mut self, path: &Path, role: Role, reader: &mut Reader) -> Result<(), DumpError> {
        let target = real(path);
        if !self.visited.insert((target.clone(), role)) {
            return Ok(());
        }
        self.resources.extend((role == Role::Resource).then(|| target.clone()));
        self.all.insert(target);
        if let Some(file) = file_in(path).filter(|_| role != Role::Other) {
            self.all.insert(real(&file));
            self.follow_names_in(&file, path, role, reader)
        } else if path.is_file() {
            reader.read_used(path).map(drop)
        } else {
            Ok(())
        }
    }

    /// The file is a kustomization or a plugin's settings, and its names are relative to `folder`.
    fn follow_names_in(
        &mut self,
        file: &Path,
        folder: &Path,
        role: Role,
        reader: &mut Reader,
    ) -> Result<(), DumpError> {
        let bytes = reader.read_used(file)?;
        let at = |problem| DumpError::at(file.display(), problem);
        let text = text::decode(&bytes).map_err(at)?;
        for (document, value) in documents::split(&text).map_err(at)? {
            let mut names = Vec::new();
            collect_names(&value, &mut Vec::new(), None, &mut names);
            while let Some((steps, own_role, name)) = names.pop() {
                let refuse = |cause: &str| at((document.line_of(&steps), cause.into()));
                let path = folder.join(&name);
                // A folder of plugins lists their settings as its resources.
                let is_plugin = role == Role::Plugin && own_role != Role::Other;
                let role = if is_plugin { Role::Plugin } else { own_role };
                if is_remote(&name, role) {
                    return Err(refuse(
                        "this is remote, and is not downloaded for you; render the folder with `kubectl kustomize`, and give the output",
                    ));
                } else if role == Role::Plugin && path.is_file() {
                    if self.visited.insert((real(&path), role)) {
                        self.all.insert(real(&path));
                        self.follow_names_in(&path, folder, role, reader)?;
                    }
                } else if path.exists() {
                    self.follow(&path, role, reader)?;
                } else if matches!(role, Role::Resource | Role::Component) {
                    return Err(refuse("there is no such file or folder"));
                } else {
                    // A patch or a plugin's settings may stand in place of a file's name.
                    reader.measure_aliases(&name).map_err(|(_, cause)| refuse(&cause))?;
                    let inline = documents::split(&name).unwrap_or_default();
                    for (_, settings) in inline.iter().filter(|_| role == Role::Plugin) {
                        collect_names(settings, &mut steps.clone(), None, &mut names);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Each text that may name a file, with the keys and positions that lead to it.
fn collect_names(
    value: &Value,
    steps: &mut Vec<String>,
    role: Option<Role>,
    names: &mut Vec<(Vec<String>, Role, String)>,
) {
    let mut descend = |step: String, inner: &Value, role| {
        steps.push(step);
        collect_names(inner, steps, role, names);
        steps.pop();
    };
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, it)| descend(index.to_string(), it, role))
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let role = match key.to_lowercase().as_str() {
                    key if FREE_KEYS.contains(&key) => continue,
                    key if RESOURCE_KEYS.contains(&key) => Some(Role::Resource),
                    key if PLUGIN_KEYS.contains(&key) => Some(Role::Plugin),
                    key if FILE_KEYS.contains(&key) || key == "patch" => Some(Role::Other),
                    "components" => Some(Role::Component),
                    _ => None,
                };
                descend(key.clone(), field, role);
            }
        }
        Value::String(text) => {
            // A generator's file may be given as `key=file`.
            let is_keyed = steps.iter().rev().take(2).any(|it| it.eq_ignore_ascii_case("files"));
            let name = text.split_once('=').filter(|_| is_keyed).map_or(text.as_str(), |it| it.1);
            names.extend(role.map(|role| (steps.clone(), role, name.into())));
        }
        _ => {}
    }
}

/// Any file may come over HTTP, and a folder from Git as well.
fn is_remote(name: &str, role: Role) -> bool {
    let first_word = name.split_whitespace().next().unwrap_or_default().to_lowercase();
    let host = first_word.split('/').next().unwrap_or_default();
    let is_git = first_word.contains("://")
        || host.contains('@')
        || ["github.com", "git::"].iter().any(|it| host.starts_with(it));
    ["http:", "https:"].contains(&host) || role != Role::Other && is_git
}
