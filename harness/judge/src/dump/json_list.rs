//! Finds the items of a JSON `List` without reading them: read whole, it takes ten times its size.

use std::{collections::BTreeMap, ops::Range};

use serde::de::IgnoredAny;
use serde_json::Deserializer;

const SPACE: [char; 3] = [' ', '\t', '\n'];

/// Nothing, unless the text is just one list as kubectl writes it.
pub(super) fn items(text: &str) -> Option<Vec<Range<usize>>> {
    let (mut reader, mut items, mut others) = (Reader { text, at: 0 }, None, BTreeMap::new());
    reader.pass('{')?;
    reader.each_up_to('}', |reader| {
        let key = &text[reader.value()?];
        reader.pass(':')?;
        match key {
            r#""items""# => {
                reader.pass('[')?;
                items = Some(reader.each_up_to(']', Reader::value)?);
            }
            r#""apiVersion""# | r#""kind""# | r#""metadata""# => {
                others.insert(key.trim_matches('"'), &text[reader.value()?]);
            }
            _ => return None,
        }
        Some(())
    })?;
    let is_list = *others.get("kind")? == r#""List""# && *others.get("apiVersion")? == r#""v1""#;
    items.filter(|_| is_list && reader.rest().is_empty())
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start_matches(SPACE);
        self.at = self.text.len() - rest.len();
        rest
    }

    fn pass(&mut self, mark: char) -> Option<()> {
        self.rest().starts_with(mark).then(|| self.at += 1)
    }

    fn value(&mut self) -> Option<Range<usize>> {
        let mut stream = Deserializer::from_str(self.rest()).into_iter::<IgnoredAny>();
        stream.next()?.ok()?;
        let start = self.at;
        self.at += stream.byte_offset();
        Some(start..self.at)
    }

    fn each_up_to<T>(
        &mut self,
        end: char,
        mut one: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut all = vec![one(self)?];
        while self.pass(',').is_some() {
            all.push(one(self)?);
        }
        self.pass(end).map(|()| all)
    }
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
