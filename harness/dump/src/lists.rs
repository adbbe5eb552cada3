//! Finds the items of a `List` without reading them: read whole, it takes ten times its size.

use std::{iter, ops::Range};

use queueproof_model::{
    object::{Object, take},
    yaml::{
        aliases::may_have_aliases,
        users::{Content, parse},
    },
};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

/// The places of the items. One that is `None` means that the text is no plain list after all.
type Items<'a> = Box<dyn Iterator<Item = Option<Range<usize>>> + Send + 'a>;

/// There are none unless the text begins and ends as one plain list does.
pub(super) fn items(text: &str) -> Option<Items<'_>> {
    match text.trim_start().starts_with('{') {
        true => in_json(text),
        false => Some(Box::new(in_yaml(text)?.into_iter().map(Some))),
    }
}

fn is_list(without_items: &Value) -> bool {
    let is_known = |key: &String| ["apiVersion", "kind", "metadata"].contains(&key.as_str());
    (without_items.text("apiVersion"), without_items.kind()) == ("v1", "List")
        && without_items.as_object().is_some_and(|it| it.keys().all(is_known))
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
    let ends = starts.iter().skip(1).chain([&at]);
    (is_list(&rest) && !may_have_aliases(text))
        .then(|| starts.iter().zip(ends).map(|(start, end)| *start..*end).collect())
}

/// Each item is looked for only when it is wanted, so that others can be read meanwhile.
fn in_json(text: &str) -> Option<Items<'_>> {
    let key = text.find("\"items\"")?;
    let first = key + text[key..].find('[')? + 1;
    let end = first + text[first..].rfind(']')?;
    let mut rest: Value = serde_json::from_str(&[&text[..first], &text[end..]].concat()).ok()?;
    if take(&mut rest, "items") != Some(Value::Array(Vec::new())) || !is_list(&rest) {
        return None;
    }
    let skip_spaces = move |at| end - text[at..end].trim_start_matches([' ', '\t', '\n']).len();
    let item_at = move |at| {
        let start = skip_spaces(at);
        let mut values = Deserializer::from_str(&text[start..end]).into_iter::<IgnoredAny>();
        values.next()?.ok().map(|_| start..start + values.byte_offset())
    };
    Some(Box::new(iter::successors(Some(item_at(first)), move |last| {
        let after = skip_spaces(last.as_ref()?.end);
        (after < end).then(|| text[after..].starts_with(',').then(|| item_at(after + 1))?)
    })))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn items(text: &str) -> Option<Vec<Range<usize>>> {
        super::items(text)?.collect()
    }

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
    #[case::with_a_comma_too_many(LIST.replace("1]", "1,]"))]
    #[case::with_other_items(LIST.replace(r#""items""#, r#""metadata": {"items": []}, "spec""#))]
    #[case::without_a_comma(LIST.replace(" , ", " "))]
    fn any_other_text_is_left_to_be_read_whole(#[case] text: String) {
        assert_eq!(items(&text), None);
    }
}
