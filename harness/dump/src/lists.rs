//! Finds the items of a `List` without reading them: read whole, it takes ten times its size.

use std::ops::Range;

use queueproof_model::{
    object::Object,
    yaml::{
        aliases::may_have_aliases,
        users::{Content, parse},
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct List<'a> {
    api_version: &'a str,
    kind: &'a str,
    items: Vec<&'a RawValue>,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
}

/// Nothing, unless the text is just one plain list.
pub(super) fn items(text: &str) -> Option<Vec<Range<usize>>> {
    if text.trim_start().starts_with('{') { in_json(text) } else { in_yaml(text) }
}

/// Each range reads as a list of one item. It runs from the line of a dash up to that of the next.
fn in_yaml(text: &str) -> Option<Vec<Range<usize>>> {
    const KEY: &str = "\nitems:\n";
    let key = text.find(KEY)?;
    let (mut starts, mut at) = (Vec::new(), key + KEY.len());
    let dash =
        text[at..].split_inclusive("- ").next().filter(|it| it.trim_start_matches(' ') == "- ")?;
    for line in text[at..].split_inclusive('\n') {
        let margin = line.len() - line.trim_start_matches(' ').len();
        match line.starts_with(dash) {
            true => starts.push(at),
            false if margin >= dash.len() || line[margin..].starts_with(['\n', '#']) => {}
            false => break,
        }
        at += line.len();
    }
    let Content(rest) = parse(&[&text[..=key], &text[at..]].concat()).ok()?;
    let is_list = (rest.text("apiVersion"), rest.kind()) == ("v1", "List")
        && rest.as_object()?.keys().all(|it| ["apiVersion", "kind", "metadata"].contains(&&**it));
    let ends = starts.iter().skip(1).chain([&at]);
    (is_list && !may_have_aliases(text))
        .then(|| starts.iter().zip(ends).map(|(start, end)| *start..*end).collect())
}

fn in_json(text: &str) -> Option<Vec<Range<usize>>> {
    let list: List = serde_json::from_str(text).ok()?;
    let place = |item: &&RawValue| {
        let start = item.get().as_ptr().addr() - text.as_ptr().addr();
        start..start + item.get().len()
    };
    let is_list = (list.api_version, list.kind) == ("v1", "List") && !list.items.is_empty();
    is_list.then(|| list.items.iter().map(place).collect())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const LIST: &str = r#" {"apiVersion": "v1", "items": [{"a": "],"} , 1], "kind": "List"} "#;

    #[test]
    fn each_item_is_found() {
        let found = Vec::from_iter(items(LIST).unwrap().into_iter().map(|it| &LIST[it]));
        assert_eq!(found, [r#"{"a": "],"}"#, "1"]);
    }

    const YAML: &str =
        "apiVersion: v1\nitems:\n- a: |\n\n    - x\n- b: 1\nkind: List\nmetadata: {}\n";

    #[test]
    fn each_item_of_yaml_is_a_list_of_its_own() {
        let found = Vec::from_iter(items(YAML).unwrap().into_iter().map(|it| &YAML[it]));
        assert_eq!(found, ["- a: |\n\n    - x\n", "- b: 1\n"]);
        let indented = "kind: 'List'\napiVersion: v1\nitems:\n  - a: 1\n# b\n    c: 2\n  - d\n";
        assert_eq!(items(indented).unwrap().len(), 2);
    }

    #[rstest]
    #[case::with_an_alias(YAML.replace("a: |", "a: &a |").replace("b: 1", "b: *a"))]
    #[case::with_another_key(YAML.replace("- b", "b"))]
    #[case::with_more_below(YAML.to_owned() + "spec: {}")]
    #[case::of_one_kind(LIST.replace("List", "CohortList"))]
    #[case::followed_by_another(LIST.repeat(2))]
    #[case::with_a_spec(LIST.replace(r#""kind""#, r#""spec": {}, "kind""#))]
    #[case::cut_short(LIST.replace("} ", ""))]
    #[case::without_a_comma(LIST.replace(" , ", " "))]
    fn any_other_text_is_left_to_be_read_whole(#[case] text: String) {
        assert_eq!(items(&text), None);
    }
}
