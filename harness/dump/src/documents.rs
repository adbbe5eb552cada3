//! Splits a file into its JSON or YAML documents, and reads each.

use std::{collections::BTreeMap, iter};

use rayon::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use super::lists;
use queueproof_model::yaml::{
    aliases::{Expansion, may_have_aliases},
    users::{self as yaml, Content, Outline},
};

const BATCH: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    /// Where it begins, counted from 1.
    pub(super) line: usize,
    /// Whether it is an item of a `List`.
    pub(super) is_item: bool,
    pub(super) text: &'a str,
}

type Documents<'a> = Vec<(Document<'a>, Value)>;
type Problem = (usize, String);

impl Document<'_> {
    pub(super) fn line_of(&self, path: &[String]) -> usize {
        let outline = (!path.is_empty()).then(|| yaml::parse::<Outline>(self.text).ok()).flatten();
        let has_content = |line: &str| !matches!(line.trim().chars().next(), None | Some('#'));
        let inner = outline.and_then(|it| it.line_of(path)).map(|line| line - 1);
        self.line + inner.or_else(|| self.text.lines().position(has_content)).unwrap_or(0)
    }
}

/// This comes before any reading, which would expand them.
pub(super) fn measure_aliases(text: &str, expansion: &mut Expansion) -> Result<(), Problem> {
    if !may_have_aliases(text) {
        return Ok(());
    }
    let is_json =
        |text| Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|it| it.is_ok());
    parts(text).into_iter().filter(|it| !is_json(it.text)).try_for_each(|part| {
        expansion.add(part.text).map_err(|(line, cause)| (part.line + line - 1, cause))
    })
}

/// Those that are empty are left out.
pub(super) fn split(text: &str) -> Result<Documents<'_>, Problem> {
    Ok(parts(text)
        .into_iter()
        .map(read)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// Works on the documents of a text on all cores, some at a time, and returns the results in order.
/// Each item of a `List` counts as a document of its own.
pub(super) fn in_batches<'a, T: Send>(
    text: &'a str,
    work: impl Fn(&[Document<'a>]) -> T + Sync,
) -> Vec<T> {
    let parts = parts(text);
    let mut pieces = parts.iter().flat_map(|&part| {
        let items = items_of_list(part);
        items.is_none().then_some(Some(part)).into_iter().chain(items.into_iter().flatten())
    });
    let next_batch =
        || Some(Vec::from_iter(pieces.by_ref().take(BATCH))).filter(|it| !it.is_empty());
    let numbered = |(number, batch): (usize, Vec<_>)| {
        Some((number, work(&batch.into_iter().collect::<Option<Vec<_>>>()?)))
    };
    let done: Option<BTreeMap<_, _>> =
        iter::from_fn(next_batch).fuse().enumerate().par_bridge().map(numbered).collect();
    // Two lists in a row begin and end as one does, and so does one with a mistake in it.
    done.map_or_else(|| vec![work(&parts)], |it| it.into_values().collect())
}

pub(super) fn read(part: Document<'_>) -> Result<Documents<'_>, Problem> {
    let as_json = part.text.trim_start().starts_with(['{', '[']).then(|| json_stream(part));
    let mut documents = match as_json {
        Some(Ok(documents)) => documents,
        other => {
            // YAML may begin with a brace too. With a quoted key next, JSON's error is the one to give.
            let is_json =
                part.text.trim_start_matches(['{', '[', ' ', '\t', '\n']).starts_with('"');
            let Content(value) = yaml::parse(part.text).map_err(|(line, cause)| {
                let own = (part.line + line - 1, cause);
                let of_json = other.and_then(Result::err).filter(|_| is_json);
                let likelier = of_json.or_else(|| template_in(part, own.0));
                likelier.or_else(|| no_break_space_in(part, own.0)).unwrap_or(own)
            })?;
            // An alias can add its depth to that of its place.
            if depth(&value) > yaml::DEEPEST {
                return Err((part.line, yaml::too_deep()));
            }
            vec![(part, value)]
        }
    };
    documents.retain(|(_, value)| !value.is_null());
    Ok(documents)
}

fn items_of_list(part: Document<'_>) -> Option<impl Iterator<Item = Option<Document<'_>>>> {
    let (mut line, mut counted) = (part.line, 0);
    Some(lists::items(part.text)?.map(move |item| {
        let item = item?;
        line += line_ends(&part.text[counted..item.start]);
        counted = item.start;
        Some(Document { line, is_item: true, text: &part.text[item] })
    }))
}

fn line_ends(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// As kubectl does, at each line that begins with three dashes.
fn parts(text: &str) -> Vec<Document<'_>> {
    let (mut parts, mut start, mut first_line) = (Vec::new(), 0, 1);
    let starts_of =
        |mark: &'static str| memchr::memmem::find_iter(text.as_bytes(), mark).map(|it| it + 1);
    let mut marked =
        Vec::from_iter([0].into_iter().chain(starts_of("\n---")).chain(starts_of("\n...")));
    marked.sort_unstable();
    for at in marked {
        let rest = text[at..].strip_prefix("---").or(text[at..].strip_prefix("..."));
        if rest.is_some_and(|it| it.is_empty() || it.starts_with([' ', '\t', '\n', '#'])) {
            parts.push(Document { line: first_line, is_item: false, text: &text[start..at] });
            (start, first_line) = (at + 3, first_line + line_ends(&text[start..at]));
        }
    }
    parts.push(Document { line: first_line, is_item: false, text: &text[start..] });
    // What stands before the first dashes may be a directive.
    parts.retain(|it| !it.text.trim_start().starts_with("%YAML"));
    parts
}

/// One value, or many after each other, as in JSON Lines.
fn json_stream(part: Document<'_>) -> Result<Documents<'_>, Problem> {
    let mut stream = Deserializer::from_str(part.text).into_iter::<Value>();
    let (mut documents, mut start, mut line) = (Vec::new(), 0, part.line);
    while let Some(value) = stream.next() {
        let value = value.map_err(|error| {
            let said = error.to_string();
            let cause = match said.split(" at line ").next().unwrap_or_default() {
                _ if error.is_eof() => "the file is cut short: its JSON does not end".into(),
                "recursion limit exceeded" => yaml::too_deep(),
                cause => cause.into(),
            };
            (part.line + error.line().max(1) - 1, cause)
        })?;
        let text = &part.text[start..stream.byte_offset()];
        documents.push((Document { line, text, ..part }, value));
        (start, line) = (stream.byte_offset(), line + line_ends(text));
    }
    Ok(documents)
}

/// A valid document may hold `{{`, as Spark's settings do, so this is asked only of one that is not.
fn template_in(part: Document, up_to_line: usize) -> Option<Problem> {
    let is_action = |line: &str| {
        let line = line.trim_start();
        let opening = line.find("{{").or(line.find("{%"));
        !line.starts_with('#') && opening.is_some_and(|at| !line[..at].contains(['"', '\'']))
    };
    let line = part.line + part.text.lines().position(is_action)?;
    (line <= up_to_line + 1).then(|| (line, super::objects::TEMPLATE.into()))
}

/// Text from a web page has them, and they look like the spaces that YAML needs.
fn no_break_space_in(part: Document, up_to_line: usize) -> Option<Problem> {
    let has_one = |line: &str| {
        line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
    };
    let line = part.line + part.text.lines().position(has_one)?;
    (line <= up_to_line).then(|| (line, "a no-break space stands where YAML needs a space".into()))
}
