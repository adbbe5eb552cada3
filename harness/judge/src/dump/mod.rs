//! Reads dumps and manifests as people have them, and as kubectl would.

mod documents;
mod json_list;
mod objects;
mod packed;
mod text;

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::{self, File},
    io::{self, Read},
    panic,
    path::{Path, PathBuf},
    thread,
};

use documents::Document;
pub use packed::Packed;
pub(crate) use packed::of_kind;
use serde_json::Value;

use crate::{
    comparison::is_same,
    object::{GROUP, Object, ObjectId},
};

/// Of one input, with all its files.
pub const MOST_BYTES: u64 = 1 << 30;
/// The API group of what a snapshot says about its cluster.
pub const OWN_GROUP: &str = "queueproof.dev";
const STANDARD_INPUT: &str = "-";
const EXTENSIONS: [&str; 5] = ["yaml", "yml", "json", "jsonl", "ndjson"];

/// An input that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct DumpError {
    /// The file, and the line if there is one.
    place: String,
    cause: String,
}

impl DumpError {
    fn of(file: &str, cause: impl ToString) -> Self {
        Self { place: file.into(), cause: cause.to_string() }
    }

    fn at(file: &str, (line, cause): (usize, String)) -> Self {
        Self { place: format!("{file}:{line}"), cause }
    }
}

/// Kueue's objects, and those of other kinds that bear on them, from files, folders and `-`. They
/// come in the order of their ids, and there is at least one of Kueue's or a `Snapshot`.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Value>, DumpError> {
    Ok(load_packed(paths, |_| {})?.iter().map(Packed::open).collect())
}

/// The same for dumps that may be large. `prepare` is given each object before it is packed.
pub fn load_packed(
    paths: &[PathBuf],
    prepare: impl Fn(&mut Value) + Sync,
) -> Result<Vec<Packed>, DumpError> {
    let (mut files, mut left) = (Vec::new(), MOST_BYTES);
    for path in paths {
        for file in files_at(path)? {
            let (name, bytes) = read(&file, &mut left)?;
            files.push((name, bytes));
        }
    }
    let objects = on_a_deep_stack(|| objects_in(files, &prepare))?;
    // A snapshot of a cluster that has lost its Kueue is evidence, and no mistake of the user's.
    let is_snapshot = |it: &Packed| it.group == OWN_GROUP && it.id.kind == "Snapshot";
    if !objects.iter().any(|it| it.group == GROUP || is_snapshot(it)) {
        let names = Vec::from_iter(paths.iter().map(|it| name_of(it))).join(", ");
        return Err(DumpError::of(
            &names,
            format!("there is no object of Kueue's API group, {GROUP}"),
        ));
    }
    Ok(objects)
}

/// One document that is not an object, such as a chart's values. An empty file is null.
pub fn load_document(path: &Path) -> Result<Value, DumpError> {
    let (name, bytes) = read(path, &mut { MOST_BYTES })?;
    let text = text::decode(bytes).map_err(|it| DumpError::at(&name, it))?;
    let documents = on_a_deep_stack(|| documents::split(&text));
    let mut documents = documents.map_err(|it| DumpError::at(&name, it))?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((second, _))) => {
            Err(DumpError::at(&name, (second.line, "there must be only one document".into())))
        }
        (only, None) => Ok(only.map(|it| it.1).unwrap_or_default()),
    }
}

/// The same as [`load`] for files that have been read, each with its name.
pub fn parse(files: Vec<(String, Vec<u8>)>) -> Result<Vec<Value>, DumpError> {
    Ok(on_a_deep_stack(|| objects_in(files, |_| {}))?.iter().map(Packed::open).collect())
}

/// The YAML reader needs more than a thread's usual stack to reach its limit on nesting.
fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work);
        thread.expect("a thread can start").join().unwrap_or_else(|it| panic::resume_unwind(it))
    })
}

fn objects_in(
    files: Vec<(String, Vec<u8>)>,
    prepare: impl Fn(&mut Value),
) -> Result<Vec<Packed>, DumpError> {
    let decode = |(name, bytes): (String, _)| match text::decode(bytes) {
        Ok(text) => Ok((name, text)),
        Err(problem) => Err(DumpError::at(&name, problem)),
    };
    let texts = files.into_iter().map(decode).collect::<Result<Vec<_>, _>>()?;
    let mut found = Found::new();
    for (file, text) in &texts {
        for documents in documents::stream(text) {
            for (document, value) in documents.map_err(|it| DumpError::at(file, it))? {
                let place = |path| Place { file, document, path };
                let objects =
                    objects::within(value).map_err(|(path, cause)| place(path).error(cause))?;
                for (path, mut object) in objects {
                    prepare(&mut object);
                    add(&mut found, &object, place(path))?;
                }
            }
        }
    }
    Ok(found.into_values().map(|(object, _)| object).collect())
}

/// By id and API group.
type Found<'a> = BTreeMap<(ObjectId, String), (Packed, Place<'a>)>;

fn add<'a>(found: &mut Found<'a>, object: &Value, place: Place<'a>) -> Result<(), DumpError> {
    match found.entry((object.id(), object.group().into())) {
        Entry::Vacant(entry) => drop(entry.insert((object.into(), place))),
        Entry::Occupied(first) if is_same(&first.get().0.open(), object) => {}
        Entry::Occupied(first) => {
            let other = first.get().1.error(String::new()).place;
            let cause = format!("{} is also at {other}, with different content", object.id());
            return Err(place.error(cause));
        }
    }
    Ok(())
}

/// Its line is looked for only when there is an error.
struct Place<'a> {
    file: &'a str,
    document: Document<'a>,
    path: Vec<String>,
}

impl Place<'_> {
    fn error(&self, cause: String) -> DumpError {
        DumpError::at(self.file, (self.document.line_of(&self.path), cause))
    }
}

fn name_of(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Hidden entries and links to folders are passed over, so that no walk goes in circles.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, DumpError> {
    if path == Path::new(STANDARD_INPUT) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path)
        .and_then(|it| it.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
    let mut entries = entries.map_err(|error| DumpError::of(&name_of(path), error))?;
    entries.retain(|it| {
        let name = it.file_name().unwrap_or_default().to_string_lossy();
        // kustomize's own file need not say what kind it is.
        !name.starts_with('.') && !name.starts_with("kustomization.")
    });
    entries.sort();
    let mut files = Vec::new();
    for entry in entries {
        let extension = entry.extension().unwrap_or_default();
        if entry.is_dir() && !entry.is_symlink() {
            files.extend(files_at(&entry)?);
        } else if !entry.is_dir() && EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
        {
            files.push(entry);
        }
    }
    Ok(files)
}

fn read(path: &Path, left: &mut u64) -> Result<(String, Vec<u8>), DumpError> {
    let (name, mut bytes) = (name_of(path), Vec::new());
    let too_large = || {
        DumpError::of(
            &name,
            format!("the input is larger than the limit of {} GiB", MOST_BYTES >> 30),
        )
    };
    let read = if path == Path::new(STANDARD_INPUT) {
        io::stdin().take(*left + 1).read_to_end(&mut bytes)
    } else if fs::metadata(path).is_ok_and(|it| it.len() > *left) {
        return Err(too_large());
    } else {
        File::open(path).and_then(|it| it.take(*left + 1).read_to_end(&mut bytes))
    };
    let size = read.map_err(|error| DumpError::of(&name, error))?;
    *left = left.checked_sub(size as u64).ok_or_else(too_large)?;
    Ok((name, bytes))
}
