//! Reads dumps and manifests as people have them, and as kubectl would.

mod collect;
mod documents;
mod editable;
mod files;
mod kustomization;
mod lists;
mod manager_config;
mod objects;
mod other_data;
mod outcome;
mod overlays;
mod reader;
mod text;
mod walk;

use std::path::{Path, PathBuf};

use collect::objects_in;
pub use editable::{Change, Editable, load_editable, rewrite};
pub use outcome::{DumpError, Loaded, MOST_BYTES, PassedOver, Renderer};
pub use queueproof_model::packed::Packed;
use queueproof_model::{object::GROUP, yaml::aliases::Expansion};
use reader::{Origin, Reader, Source};
use serde_json::Value;

/// Kueue's objects, and those of other kinds that bear on them, from files, folders and `-`. There
/// is at least one of Kueue's. `prepare` is given each object before it is packed.
pub fn load_packed(
    paths: &[PathBuf],
    render: &Renderer,
    // Not generic, so that the loader is compiled with this crate's optimization.
    prepare: &(dyn Fn(&mut Value) + Sync),
) -> Result<Loaded<Packed>, DumpError> {
    let loaded = on_a_deep_stack(|| {
        let (sources, passed_over) = files::read_all(paths, render)?;
        let mut loaded = objects_in(&sources, prepare)?;
        loaded.passed_over.extend(passed_over);
        loaded.passed_over.sort();
        Ok(loaded)
    })?;
    if !loaded.objects.iter().any(|it| it.id.group == GROUP) {
        let names = Vec::from_iter(paths.iter().map(|it| reader::name_of(it))).join(", ");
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
    Ok(on_a_deep_stack(|| objects_in(&sources, &|_| {}))?
        .objects
        .iter()
        .map(Packed::open)
        .collect())
}

/// The YAML reader needs more than a thread's usual stack to reach its limit on nesting.
fn on_a_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let threads = rayon::ThreadPoolBuilder::new().stack_size(64 << 20).build();
    threads.expect("a thread can start").install(work)
}
