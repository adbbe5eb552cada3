//! Reads a user's document as kubectl would, within limits.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Spanned};

pub use super::errors::{DEEPEST, too_deep};
use super::{
    aliases::{BYTES_PER_EVENT, MOST_EXPANDED_BYTES},
    errors,
};

/// Reads one document of a user's, whose aliases have been measured. The error has a line.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        emit_comments: false,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: 2 * text.len() + MOST_EXPANDED_BYTES,
            max_aliases: 1_000_000,
            max_anchors: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! {
            max_total_replayed_events: MOST_EXPANDED_BYTES / BYTES_PER_EVENT,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| errors::explain(&error))
}

/// To kubectl a commit such as 12e4567 is text, since no float is that large, and it writes one with
/// no quotes. The library takes it for a float, and has its spelling only in the error.
fn too_large_for_a_float(error: &impl Error) -> Option<String> {
    let said = error.to_string();
    let word = said.strip_prefix("non-finite float `")?.split('`').next()?;
    word.parse::<f64>().is_ok().then(|| word.into())
}

/// The keys and positions of a document, with the line of each.
#[derive(Default)]
pub struct Outline(BTreeMap<String, Spanned<Outline>>);

impl Outline {
    /// The line of the deepest part of a path that is there.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        let (step, rest) = path.split_first()?;
        let inner = self.0.get(step)?;
        inner.value.line_of(rest).or(Some(inner.referenced.line().max(1) as usize))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = deserializer.deserialize_any(Self::default());
        read.or_else(|error| too_large_for_a_float(&error).map(|_| Self::default()).ok_or(error))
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
pub struct Content(pub Value);

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = deserializer.deserialize_any(Self::default());
        read.or_else(|error| too_large_for_a_float(&error).map(|it| Self(it.into())).ok_or(error))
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
