//! Finds the items of a JSON `List` without reading them: read whole, it takes ten times its size.

use std::ops::Range;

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

/// Nothing, unless the text is just one list as kubectl writes it.
pub(super) fn items(text: &str) -> Option<Vec<Range<usize>>> {
    let list: List =
        text.trim_start().starts_with('{').then(|| serde_json::from_str(text).ok())??;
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

    #[rstest]
    #[case::of_one_kind(LIST.replace("List", "CohortList"))]
    #[case::followed_by_another(LIST.repeat(2))]
    #[case::with_a_spec(LIST.replace(r#""kind""#, r#""spec": {}, "kind""#))]
    #[case::cut_short(LIST.replace("} ", ""))]
    #[case::without_a_comma(LIST.replace(" , ", " "))]
    fn any_other_text_is_left_to_be_read_whole(#[case] text: String) {
        assert_eq!(items(&text), None);
    }
}
