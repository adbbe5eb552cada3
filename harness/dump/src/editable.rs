//! A user's files as they are written, for a command that changes them.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use queueproof_model::yaml::{aliases::Expansion, edit};
use serde_json::Value;

use super::{
    documents, on_a_deep_stack,
    outcome::{DumpError, PassedOver},
    reader::{Origin, Reader, STANDARD_INPUT},
    text,
    walk::Walk,
};

/// Changes a document. It is given the line of any path in it, and its error has a line.
pub type Change<'a> =
    dyn FnMut(&mut Value, &dyn Fn(&[String]) -> usize) -> Result<(), (usize, String)> + Send + 'a;

pub struct Editable {
    pub path: PathBuf,
    pub name: String,
    /// With line feeds, and no byte order mark.
    pub text: String,
    /// The encoding, if the file has a byte order mark.
    marked: Option<&'static Encoding>,
    /// Whether the user gave its name, and not that of its folder.
    pub is_named: bool,
    /// The text with the file's own line ends.
    pub as_saved: String,
}

/// The files that are named, and the manifests in the folders that are, kustomizations too.
pub fn load_editable(paths: &[PathBuf]) -> Result<(Vec<Editable>, Vec<PassedOver>), DumpError> {
    let (mut walk, mut reader) = (Walk::of_raw_files(), Reader::default());
    for path in paths {
        if path != Path::new(STANDARD_INPUT) && path.is_dir() {
            walk.add(path)?;
        } else if walk.is_new(path) {
            walk.manifests.push(path.clone());
        }
    }
    let paths = std::collections::BTreeSet::from_iter(paths);
    let read = |path: PathBuf| {
        let source = reader.read(&path, Origin::Named)?;
        let text = text::decode(&source.bytes).map_err(|it| DumpError::at(&source.name, it))?;
        Ok(Editable {
            is_named: paths.contains(&path),
            path,
            text: text.into_owned(),
            marked: Encoding::for_bom(&source.bytes).map(|it| it.0),
            as_saved: UTF_8.decode(&source.bytes).0.into_owned(),
            name: source.name,
        })
    };
    Ok((walk.manifests.into_iter().map(read).collect::<Result<_, _>>()?, walk.passed_over))
}

impl Editable {
    pub fn rewritten(&self, change: &mut Change) -> Result<String, DumpError> {
        on_a_deep_stack(|| rewrite(&self.text, change)).map_err(|it| DumpError::at(&self.name, it))
    }

    /// Another text, in which each line ends as it does in this file, and a new one as the line before.
    pub fn with_own_line_ends(&self, text: &str) -> String {
        let ends = self
            .as_saved
            .split_inclusive('\n')
            .filter(|it| it.ends_with('\n'))
            .map(|it| it.split_at(it.trim_end_matches(['\r', '\n']).len()));
        let mut end = ends.clone().next().map_or("\n", |it| it.1);
        let ends = HashMap::<_, _>::from_iter(ends);
        let line = |line: &str| {
            let Some(line) = line.strip_suffix('\n') else { return line.to_owned() };
            end = ends.get(line).unwrap_or(&end);
            [line, end].concat()
        };
        text.split_inclusive('\n').map(line).collect()
    }

    /// Another text, in this file's encoding and with its line ends.
    pub fn bytes_of(&self, text: &str) -> Vec<u8> {
        let mark = if self.marked.is_some() { "\u{feff}" } else { "" };
        let text = mark.to_owned() + &self.with_own_line_ends(text);
        match self.marked {
            Some(it) if it == UTF_16LE => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Some(it) if it != UTF_8 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into(),
        }
    }
}

/// Changes each document of a text, and leaves what lies between them.
pub fn rewrite(text: &str, change: &mut Change) -> Result<String, (usize, String)> {
    documents::measure_aliases(text, &mut Expansion::default())?;
    let (mut rewritten, mut done) = (String::new(), 0);
    for documents in
        documents::in_batches(text, <[_]>::to_vec).into_iter().flatten().map(documents::read)
    {
        for (document, old) in documents? {
            let mut new = old.clone();
            change(&mut new, &|path| document.line_of(path))?;
            let edited = edit::rewrite(document.text, old, &new).map_err(|path| {
                let steps = path.split(['.', '[', ']']).filter(|it| !it.is_empty());
                let cause = format!(
                    "{path} cannot be changed as it is written; write it out with no anchor, alias or folded text"
                );
                (document.line_of(&Vec::from_iter(steps.map(String::from))), cause)
            })?;
            let start = document.text.as_ptr().addr() - text.as_ptr().addr();
            rewritten.extend([&text[done..start], &edited]);
            done = start + document.text.len();
        }
    }
    Ok(rewritten + &text[done..])
}
