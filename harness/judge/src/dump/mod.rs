//! Reads dumps and manifests as people have them, and as kubectl would.

mod documents;
mod files;
mod json_list;
mod kustomization;
mod manager_config;
mod objects;
mod other_data;
mod overlays;
mod packed;
mod text;
mod walk;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fmt, panic,
    path::{Path, PathBuf},
    thread,
};

use documents::Document;
use files::{Origin, Reader, Source};
use other_data::is_other_data;
pub use packed::Packed;
pub(crate) use packed::of_kind;
use serde::Serialize;
use serde_json::Value;

use crate::{
    comparison::is_same,
    object::{GROUP, Object, ObjectId},
    yaml::aliases::Expansion,
};

/// Of one input, with all its files.
pub const MOST_BYTES: u64 = 1 << 30;

/// Renders the kustomization in a folder to at most so many bytes, or says why it cannot.
pub type Renderer<'a> = dyn Fn(&Path, u64) -> Result<Vec<u8>, String> + Sync + 'a;

/// An input that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct DumpError {
    /// The file, and the line if there is one.
    place: String,
    cause: String,
}

impl DumpError {
    fn of(file: impl ToString, cause: impl ToString) -> Self {
        Self { place: file.to_string(), cause: cause.to_string() }
    }

    fn at(file: impl fmt::Display, (line, cause): (usize, String)) -> Self {
        Self { place: format!("{file}:{line}"), cause }
    }
}

/// What an input holds.
#[derive(Debug)]
pub struct Loaded<T> {
    /// In the order of their ids.
    pub objects: Vec<T>,
    pub passed_over: Vec<PassedOver>,
}

/// An entry of a folder that was not used, although a user might think so.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PassedOver {
    pub path: String,
    /// With the path, it makes a sentence.
    pub reason: &'static str,
}

impl PassedOver {
    fn new(path: impl AsRef<Path>, reason: &'static str) -> Self {
        Self { path: path.as_ref().display().to_string(), reason }
    }
}

impl fmt::Display for PassedOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.reason)
    }
}

/// Kueue's objects, and those of other kinds that bear on them, from files, folders and `-`. There
/// is at least one of Kueue's.
pub fn load(paths: &[PathBuf], render: &Renderer) -> Result<Loaded<Value>, DumpError> {
    let Loaded { objects, passed_over } = load_packed(paths, render, |_| {})?;
    Ok(Loaded { objects: objects.iter().map(Packed::open).collect(), passed_over })
}

/// The same for dumps that may be large. `prepare` is given each object before it is packed.
pub fn load_packed(
    paths: &[PathBuf],
    render: &Renderer,
    prepare: impl Fn(&mut Value) + Sync,
) -> Result<Loaded<Packed>, DumpError> {
    let loaded = on_a_deep_stack(|| {
        let (sources, passed_over) = files::read_all(paths, render)?;
        let mut loaded = objects_in(&sources, &prepare)?;
        loaded.passed_over.extend(passed_over);
        loaded.passed_over.sort();
        Ok(loaded)
    })?;
    if !loaded.objects.iter().any(|it| it.group == GROUP) {
        let names = Vec::from_iter(paths.iter().map(|it| files::name_of(it))).join(", ");
        let hints = String::from_iter(loaded.passed_over.iter().map(|it| format!("\n  {it}")));
        let cause = format!("there is no object of Kueue's API group, {GROUP}{hints}");
        return Err(DumpError::of(names, cause));
    }
    Ok(loaded)
}

/// One document that is not an object, such as a chart's values. An empty file is null.
pub fn load_document(path: &Path) -> Result<Value, DumpError> {
    let Source { name, bytes, .. } = Reader::default().read(path, Origin::Named)?;
    let read = || {
        let (text, mut expansion) = (text::decode(&bytes)?, Expansion::default());
        documents::measure_aliases(&text, &mut expansion)?;
        let mut documents = documents::split(&text)?.into_iter();
        let Some((document, value)) = documents.next() else { return Ok(Value::Null) };
        if let Some((second, _)) = documents.next() {
            return Err((second.line, "there must be only one document".into()));
        }
        manager_config::check(&value, &mut expansion)
            .map_err(|(path, cause)| (document.line_of(&path), cause))?;
        Ok(value)
    };
    on_a_deep_stack(read).map_err(|it| DumpError::at(name, it))
}

/// The objects in files that have been read, each with its name.
pub fn parse(files: Vec<(String, Vec<u8>)>) -> Result<Vec<Value>, DumpError> {
    let source = |(name, bytes)| Source { name, bytes, origin: Origin::Named };
    let sources = Vec::from_iter(files.into_iter().map(source));
    Ok(on_a_deep_stack(|| objects_in(&sources, |_| {}))?.objects.iter().map(Packed::open).collect())
}

/// The YAML reader needs more than a thread's usual stack to reach its limit on nesting.
fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work);
        thread.expect("a thread can start").join().unwrap_or_else(|it| panic::resume_unwind(it))
    })
}

fn objects_in(
    sources: &[Source],
    prepare: impl Fn(&mut Value),
) -> Result<Loaded<Packed>, DumpError> {
    // All aliases are measured before any is expanded, so that a refusal comes at once.
    let (mut found, mut texts) = (Found::default(), Vec::new());
    for source in sources {
        let at = |problem| DumpError::at(&source.name, problem);
        let text = text::decode(&source.bytes).map_err(at)?;
        documents::measure_aliases(&text, &mut found.expansion).map_err(at)?;
        texts.push(text);
    }
    for (source, text) in sources.iter().zip(&texts) {
        found.add_file(source, text, &prepare)?;
    }
    let objects = found.objects.into_values().map(|(object, _)| object).collect();
    Ok(Loaded { objects, passed_over: found.passed_over })
}

#[derive(Default)]
struct Found<'a> {
    /// By id and API group.
    objects: BTreeMap<(ObjectId, String), (Packed, Place<'a>)>,
    passed_over: Vec<PassedOver>,
    expansion: Expansion,
}

impl<'a> Found<'a> {
    fn add_file(
        &mut self,
        source: &'a Source,
        text: &'a str,
        prepare: impl Fn(&mut Value),
    ) -> Result<(), DumpError> {
        let in_folder = source.origin == Origin::InFolder;
        let (mut has_objects, mut has_wanted, mut other_data) = (false, false, None);
        for documents in documents::stream(text) {
            for (document, value) in documents.map_err(|it| DumpError::at(&source.name, it))? {
                let place = |path| Place { source, document, path };
                let is_other = in_folder && !document.is_item && is_other_data(&value);
                has_objects |= !is_other;
                let objects = match objects::within(value) {
                    Ok(objects) => objects,
                    Err((path, cause)) if is_other => {
                        other_data.get_or_insert((place(path), cause));
                        continue;
                    }
                    Err((path, cause)) => return Err(place(path).error(cause)),
                };
                for (path, mut object) in objects {
                    has_wanted = true;
                    if object.kind() == "ConfigMap" {
                        manager_config::check(&object, &mut self.expansion).map_err(
                            |(inner, cause)| place([&path[..], &inner].concat()).error(cause),
                        )?;
                    }
                    prepare(&mut object);
                    self.add(&object, place(path))?;
                }
            }
        }
        let reason = match other_data {
            // Beside an object, it may be a part of that object which a stray `---` has cut off.
            Some((place, cause)) if has_wanted => return Err(place.error(cause)),
            Some(_) if has_objects => "has a document that is no Kubernetes object",
            _ if in_folder && !has_objects => "holds no Kubernetes object",
            _ => return Ok(()),
        };
        self.passed_over.push(PassedOver::new(&source.name, reason));
        Ok(())
    }

    fn add(&mut self, object: &Value, place: Place<'a>) -> Result<(), DumpError> {
        match self.objects.entry((object.id(), object.group().into())) {
            Entry::Vacant(entry) => drop(entry.insert((object.into(), place))),
            Entry::Occupied(first) if is_same(&first.get().0.open(), object) => {}
            Entry::Occupied(first) => {
                let first = &first.get().1;
                let other = first.error(String::new()).place;
                let mut cause =
                    format!("{} is also at {other}, with different content", object.id());
                if [first, &place].iter().any(|it| it.source.origin == Origin::Rendered) {
                    cause += "; give only the folder that you apply";
                }
                return Err(place.error(cause));
            }
        }
        Ok(())
    }
}

/// Its line is looked for only when there is an error.
struct Place<'a> {
    source: &'a Source,
    document: Document<'a>,
    path: Vec<String>,
}

impl Place<'_> {
    fn error(&self, cause: String) -> DumpError {
        DumpError::at(&self.source.name, (self.document.line_of(&self.path), cause))
    }
}
