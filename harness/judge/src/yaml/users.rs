//! Reads a user's document as kubectl would, within limits.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Spanned};

/// Limits for a user's document, far above those of any real cluster's dump.
pub(crate) const DEEPEST: usize = 100;
const MOST_EXPANDED_NODES: usize = 2_000_000;

/// Reads one document of a user's. The error has a line, and quotes nothing, as that could be a password.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    let mut text = Cow::Borrowed(text);
    loop {
        let error = match parse_as_is(&text) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        // To kubectl, a commit such as 12e4567 is text, since no float is that large.
        let word =
            text.lines().nth(error.0 - 1).and_then(|it| it.rsplit(' ').next()).unwrap_or_default();
        let is_too_large = word.contains('e') && word.parse().is_ok_and(f64::is_infinite);
        let quoted = text.replace(&format!(" {word}\n"), &format!(" '{word}'\n"));
        if !error.1.contains("non-finite") || !is_too_large || quoted == text {
            return Err(error);
        }
        text = quoted.into();
    }
}

fn parse_as_is<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: crate::dump::MOST_BYTES as usize,
            max_total_comment_bytes: usize::MAX,
            max_aliases: 1_000_000,
            max_anchors: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_EXPANDED_NODES },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |it| it.line().max(1) as usize);
        let said = error.without_snippet().to_string();
        // Its own line is counted from the start of the document, and not of the file.
        (line, said.split(" at line ").next().unwrap_or_default().into())
    })
}

/// The keys and positions of a document, with the line of each.
#[derive(Default)]
pub(crate) struct Outline(BTreeMap<String, Spanned<Outline>>);

impl Outline {
    /// The line of the deepest part of a path that is there.
    pub(crate) fn line_of(&self, path: &[String]) -> Option<usize> {
        let (step, rest) = path.split_first()?;
        let inner = self.0.get(step)?;
        inner.value.line_of(rest).or(Some(inner.referenced.line().max(1) as usize))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    (|$it:pat_param| $leaf:expr) => {
        leaves!(|$it| $leaf, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("any value")
        }

        fn visit_unit<E>(self) -> Result<Self, E> {
            Ok(self)
        }

        fn visit_none<E>(self) -> Result<Self, E> {
            Ok(self)
        }
    };
    (|$it:pat_param| $leaf:expr, $($visit:ident: $type:ty),+) => {
        $(fn $visit<E>(self, $it: $type) -> Result<Self, E> {
            Ok($leaf)
        })+
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    leaves!(|_| Self::default());

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.insert(self.0.len().to_string(), item);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, field)) = fields.next_entry()? {
            self.0.insert(key, field);
        }
        Ok(self)
    }
}

/// A value in whose maps the last word wins, be it a key or a merge. That is kubectl's way, and not YAML's.
#[derive(Default)]
pub(crate) struct Content(pub(crate) Value);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Content {
    type Value = Self;

    leaves!(|it| Self(it.into()));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut all = Vec::new();
        while let Some(Self(item)) = items.next_element()? {
            all.push(item);
        }
        Ok(Self(all.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut all = Map::new();
        while let Some((key, Self(field))) = fields.next_entry::<String, _>()? {
            let merged = match field {
                _ if key != "<<" => {
                    all.insert(key, field);
                    continue;
                }
                Value::Array(maps) => maps,
                map => vec![map],
            };
            for map in merged.into_iter().rev() {
                let Value::Object(map) = map else {
                    return Err(Error::custom("only a map can be merged"));
                };
                all.extend(map);
            }
        }
        Ok(Self(all.into()))
    }
}
