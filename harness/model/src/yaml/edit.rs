//! Changes a user's document in its text, so that its comments, order and style stay.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use serde_json::{Value, json};
use serde_saphyr::granit_parser::ScalarStyle;

use super::{
    print,
    spans::{self, Node, Part, Shape},
    users::{Content, parse},
};
use crate::difference::differences;

/// Edits that touch each other take a pass each, and so does each use of an anchor that changes.
const MOST_PASSES: usize = 24;

/// Returns the text of one YAML or JSON document, changed so that it reads as `wanted`. The error is
/// the path of a field that no edit could change.
pub fn rewrite(text: &str, mut now: Value, wanted: &Value) -> Result<String, String> {
    let mut text = text.to_owned();
    for _ in 0..MOST_PASSES {
        if now == *wanted {
            return Ok(text);
        }
        let Some((top, comments)) = spans::read(&text) else { break };
        let mut pass = Pass { text: &text, comments, edits: Vec::new() };
        pass.change(&top, &now, wanted, Style::default());
        let edited = pass.apply();
        match parse(&edited) {
            Ok(Content(value)) if edited != text => (text, now) = (edited, value),
            _ => break,
        }
    }
    Err(differences(&now, wanted).into_iter().next().map(|it| it.path).unwrap_or_default())
}

#[derive(Clone, Copy, Default)]
struct Style {
    is_flow: bool,
    is_json: bool,
}

struct Pass<'a> {
    text: &'a str,
    comments: Vec<Range<usize>>,
    edits: Vec<(Range<usize>, String)>,
}

/// The entries of a map by their keys, and the items of a list by their names or else their places.
fn by_name<'v>(value: &'v Value, other: &Value) -> Vec<(String, &'v Value)> {
    let are_named = [value, other].iter().flat_map(|it| it.as_array()).all(|items| {
        BTreeSet::from_iter(items.iter().filter_map(|it| it["name"].as_str())).len() == items.len()
    });
    let name = |(at, it): (usize, &'v Value)| match it["name"].as_str().filter(|_| are_named) {
        Some(name) => (name.to_owned(), it),
        None => (at.to_string(), it),
    };
    match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        _ => value.as_array().into_iter().flatten().enumerate().map(name).collect(),
    }
}

impl Pass<'_> {
    fn apply(mut self) -> String {
        self.edits.sort_by_key(|it| it.0.start);
        let (mut edited, mut done) = (String::new(), None);
        for (span, text) in self.edits {
            if done.is_none_or(|it| it < span.start) {
                edited.extend([&self.text[done.unwrap_or(0)..span.start], &text]);
                done = Some(span.end);
            }
        }
        edited + &self.text[done.unwrap_or(0)..]
    }

    fn change(&mut self, node: &Node, old: &Value, new: &Value, style: Style) {
        let (span, written) = (node.span.clone(), &self.text[node.span.clone()]);
        let is_emptied = new.as_object().is_some_and(|it| it.is_empty()) || *new == json!([]);
        let is_alike = old.is_object() && new.is_object() || old.is_array() && new.is_array();
        let is_item = self.text[..span.start].trim_end_matches(' ').ends_with('-');
        let text = match (&node.shape, new) {
            _ if old == new => return,
            (Shape::Collection { is_flow, parts }, _)
                if is_alike && !is_emptied && !parts.is_empty() =>
            {
                let is_quoted =
                    parts[0].key.is_some() && self.text[parts[0].start..].starts_with('"');
                let style =
                    Style { is_flow: *is_flow, is_json: *is_flow && (style.is_json || is_quoted) };
                return self.change_parts(parts, old, new, style);
            }
            (Shape::Scalar(_) | Shape::Alias, Value::Object(fields))
                if fields.values().eq([old]) && (style.is_flow || is_item) =>
            {
                let entry = format!("{}: {written}", inline(&json!(fields.keys().next()), style));
                if style.is_flow { format!("{{{entry}}}") } else { entry }
            }
            // It changes with its anchor.
            (Shape::Alias, _) => return,
            (Shape::Scalar(ScalarStyle::Literal), Value::String(text)) => {
                let margin =
                    self.line_start(span.start + written.len() - written.trim_start().len());
                let first = text.trim_start_matches('\n');
                let own = first.len() - first.trim_start_matches(' ').len();
                let rest = &self.text[margin..];
                let depth = (rest.len() - rest.trim_start_matches(' ').len()).saturating_sub(own);
                let lines = format!("\n{}", first.trim_end());
                return self.edits.push((margin - 1..span.end, indented(&lines, depth)));
            }
            (Shape::Scalar(ScalarStyle::DoubleQuoted), Value::String(_)) => new.to_string(),
            (Shape::Scalar(ScalarStyle::SingleQuoted), Value::String(text))
                if !text.contains('\n') =>
            {
                format!("'{}'", text.replace('\'', "''"))
            }
            _ if span.is_empty() => format!(" {}", inline(new, style)),
            // A list may begin in its key's own column, and a value may not.
            (Shape::Collection { is_flow: false, .. }, _) => {
                format!("{}  {}", self.comments_in(&span), inline(new, style))
            }
            _ => self.comments_in(&span) + &inline(new, style),
        };
        self.edits.push((span, text));
    }

    fn change_parts(&mut self, parts: &[Part], old: &Value, new: &Value, style: Style) {
        let (olds, news) = (by_name(old, new), by_name(new, old));
        let [had, has] =
            [&olds, &news].map(|it| BTreeMap::from_iter(it.iter().map(|it| (&it.0, it.1))));
        let mut added = Vec::from_iter(news.iter().filter(|it| !had.contains_key(&it.0)));
        let (mut gone, mut own) = (Vec::new(), Vec::new());
        for (at, part) in parts.iter().enumerate() {
            let Some(name) = part.key.as_ref().map(|it| &it.0).or(olds.get(at).map(|it| &it.0))
            else {
                continue;
            };
            own.push(name);
            match (had.get(name), has.get(name)) {
                (Some(old), Some(new)) => self.change(&part.value, old, new, style),
                (Some(old), None) => {
                    // Two keys that only happen to have one value must not trade comments.
                    let is_its = |it: &&(String, &Value)| {
                        it.1 == *old && it.0.get(..3) == name.get(..3) || it.1.get(name).is_some()
                    };
                    match added.iter().position(is_its).filter(|_| part.key.is_some()) {
                        Some(at) => self.rename(part, added.remove(at), old, style),
                        None => gone.push(at),
                    }
                }
                _ => {}
            }
        }
        // What a merge key brings in changes with its anchor.
        if had.keys().any(|it| !has.contains_key(it) && !own.contains(it)) {
            return;
        }
        match added.first() {
            Some((name, value)) => self.append(parts, name, value, style),
            None => gone.into_iter().for_each(|at| self.remove(parts, at, style)),
        }
    }

    /// Gives an entry another key, or moves it below that key.
    fn rename(&mut self, part: &Part, (name, new): &(String, &Value), old: &Value, style: Style) {
        let name = inline(&json!(name), style);
        if let Some((_, end)) = part.key.as_ref().filter(|_| *new == old) {
            return self.edits.push((part.start..*end, name));
        }
        let span = part.start..part.value.span.end;
        let text = match (style.is_flow, &self.text[span.clone()]) {
            (true, entry) => format!("{name}: {{{entry}}}"),
            (false, entry) => {
                format!("{name}:{}", indented(&format!("{}{entry}", self.new_line(part.start)), 2))
            }
        };
        self.edits.push((span, text));
    }

    fn append(&mut self, parts: &[Part], name: &str, value: &Value, style: Style) {
        let last = &parts[parts.len() - 1];
        if style.is_flow {
            let key =
                last.key.as_ref().map(|_| inline(&json!(name), style) + ": ").unwrap_or_default();
            let gap =
                if self.begins_a_line(last.start) { self.new_line(last.start) } else { " ".into() };
            let end = last.value.span.end;
            return self.edits.push((end..end, format!(",{gap}{key}{}", inline(value, style))));
        }
        let whole = if last.key.is_some() { json!({name: value}) } else { json!([value]) };
        let lines = format!("\n{}", print(&whole).unwrap_or_default().trim_end());
        let (mut end, column) = (self.line_end(last.value.span.end), self.column(last.start));
        // These may be lines of the last entry that someone has commented out.
        let is_deeper = |line: &&str| {
            line.trim_start().starts_with('#')
                && line.len() - line.trim_start_matches([' ', '#']).len() > column + 2
        };
        end += self.text[end..]
            .split('\n')
            .skip(1)
            .take_while(is_deeper)
            .map(|it| it.len() + 1)
            .sum::<usize>();
        self.edits.push((end..end, indented(&lines, column)));
    }

    /// Removes an entry or an item, and keeps its comments.
    fn remove(&mut self, parts: &[Part], at: usize, style: Style) {
        let (start, end) = (parts[at].start, parts[at].value.span.end);
        let span = match (style.is_flow, parts.get(at + 1)) {
            (true, Some(next)) => start..next.start,
            (true, None) => at.checked_sub(1).map_or(start, |it| parts[it].value.span.end)..end,
            (false, _) => start..self.line_end(end),
        };
        let comments = self.comments_in(&span);
        self.edits.push(match (style.is_flow, comments.is_empty()) {
            (false, true) if self.begins_a_line(start) => match self.line_start(start) {
                0 => (0..(span.end + 1).min(self.text.len()), comments),
                line => (line - 1..span.end, comments),
            },
            (false, _) => (span, comments.trim_end().into()),
            (true, true) => (span, comments),
            (true, false) => (span, format!(" {comments}")),
        });
    }

    /// The comments of a span, each followed by a new line up to the column where the span begins.
    fn comments_in(&self, span: &Range<usize>) -> String {
        let later = &self.comments[self.comments.partition_point(|it| it.start < span.start)..];
        let within = later.iter().take_while(|it| it.start < span.end);
        within.map(|it| self.text[it.clone()].to_owned() + &self.new_line(span.start)).collect()
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |it| it + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find('\n').map_or(self.text.len(), |it| at + it)
    }

    fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }

    fn begins_a_line(&self, at: usize) -> bool {
        let before = self.text[..at].trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n')
    }

    fn new_line(&self, below: usize) -> String {
        format!("\n{}", " ".repeat(self.column(below)))
    }
}

/// Moves every line but the first, and leaves the empty ones empty.
fn indented(text: &str, depth: usize) -> String {
    let margin = |at, line: &str| " ".repeat(if at == 0 || line.is_empty() { 0 } else { depth });
    Vec::from_iter(text.split('\n').enumerate().map(|(at, line)| margin(at, line) + line))
        .join("\n")
}

/// A value on one line.
fn inline(value: &Value, style: Style) -> String {
    let is_plain = |text: &str| {
        text.chars().all(|it| it.is_ascii_alphanumeric() || "./_-".contains(it))
            && print(value).is_ok_and(|it| it.trim_end() == text)
    };
    let entry = |(key, it)| format!("{}: {}", inline(&json!(key), style), inline(it, style));
    match value {
        Value::Object(fields) => {
            format!("{{{}}}", Vec::from_iter(fields.iter().map(entry)).join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(|it| inline(it, style))).join(", "))
        }
        Value::String(text) if !style.is_json && is_plain(text) => text.clone(),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rstest::rstest;

    use super::*;

    fn read(text: &str) -> Value {
        parse::<Content>(text).unwrap().0
    }

    #[rstest]
    #[case::a_key(
        "z: 1 # one\n# two\nold: 'x' # three\na: 2\n",
        "z: 1 # one\n# two\nolder: 'x' # three\na: 2\n"
    )]
    #[case::quotes("a: 'x'\nb: \"x\"\nc: x\nd:\n", "a: 'z'\nb: \"z\"\nc: \"no\"\nd: 1\n")]
    #[case::below_a_key(
        "a:\n  checks: # one\n  - x # two\n\n  - 'w'\n  b: 1\n",
        "a:\n  all:\n    checks: # one\n    - name: x # two\n\n    - name: 'w'\n  b: 1\n"
    )]
    #[case::in_one_line(
        "a: {checks: [x, w], b: 1, c: 2}",
        "a: {all: {checks: [{name: x}, {name: w}]}, b: 1, d: 3}"
    )]
    #[case::json(
        "{\n\t\"old\": [\"x\"],\n\t\"a\": 1\n}",
        "{\n\t\"all\": {\"old\": [{\"name\": \"x\"}]}\n}"
    )]
    #[case::what_goes_leaves_its_comments(
        "a: 1\nb: # one\n  # two\n  c: 2 # three\nd:\ne: 4",
        "a: 1\n# one\n# two\n# three\ne: 4"
    )]
    #[case::the_first_line("a: 1\nb: 2\n", "b: 2\n")]
    #[case::more("- a: 1 # one\n  # two\n- 2", "- a: 1 # one\n  b:\n    c: 1\n  # two\n- 2\n- 3")]
    #[case::after_what_is_commented_out("a:\n  - x\n#  - w\n", "a:\n  - x\n#  - w\nb: 1\n")]
    #[case::named_items("- name: a\n- name: b # one\n", "- name: b # one\n- name: c\n")]
    #[case::a_block_of_text(
        "a: | # one\n\n    x: 1\n\n    w: 2\n\nb: 1\n",
        "a: | # one\n\n    x: 3\n\n    z:\n      w: 2\n\nb: 1\n"
    )]
    #[case::anchors(
        "- &a {old: x}\n- *a\n- {<<: *a, b: 1}\n",
        "- &a {older: x}\n- *a\n- {<<: *a, b: 1}\n"
    )]
    #[case::wide_characters("é: 日本 # ü\nold: ö\n", "é: 日本 # ü\nolder: ö\n")]
    fn only_what_changes_is_touched(#[case] old: &str, #[case] new: &str) {
        assert_eq!(rewrite(old, read(old), &read(new)).as_deref(), Ok(new));
    }

    #[test]
    fn an_anchor_whose_uses_would_differ_is_named() {
        let old = "a: &a x\nb: *a\n";
        assert_eq!(rewrite(old, read(old), &json!({"a": "z", "b": "x"})), Err("b".into()));
    }

    fn maps() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(json!(true)),
            (0..3).prop_map(Value::from),
            "[xy#:, -]{0,3}".prop_map(Value::from)
        ];
        let map = |it| prop::collection::btree_map("[a-c]", it, 1..4).prop_map(|it| json!(it));
        map(leaf
            .prop_recursive(3, 12, 3, move |it| {
                prop_oneof![map(it.clone()), prop::collection::vec(it, 0..3).prop_map(Value::from)]
            })
            .boxed())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_rewritten_document_reads_as_wanted_and_has_its_comments(old in maps(), new in maps()) {
            let lines = Vec::from_iter(format!("{old:#}").lines().chain(print(&old).unwrap().lines()).map(|it| format!("{it} # kept\n")));
            let (json, yaml) = lines.split_at(format!("{old:#}").lines().count());
            for text in [json.concat(), yaml.concat()] {
                let edited = rewrite(&text, old.clone(), &new);
                prop_assert!(edited.is_ok(), "{} {}", text, new);
                let edited = edited.unwrap();
                prop_assert_eq!(read(&edited), new.clone());
                prop_assert_eq!(edited.matches("# kept").count(), text.lines().count());
            }
        }
    }
}
