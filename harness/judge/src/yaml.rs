//! The one place that knows which YAML library is in use.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// YAML that could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

fn as_kubectl_reads() -> serde_saphyr::Options {
    serde_saphyr::options! { legacy_octal_numbers: true }
}

/// Limits for a user's document, far above those of any real cluster's dump.
pub(crate) const DEEPEST: usize = 100;
const MOST_EXPANDED_NODES: usize = 2_000_000;

/// Reads one document of a user's. The error has a line, and quotes nothing, as that could be a password.
pub(crate) fn parse_document<T: DeserializeOwned>(text: &str) -> Result<T, (usize, String)> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: crate::dump::MOST_BYTES as usize,
            max_total_comment_bytes: usize::MAX,
            max_aliases: 1_000_000,
            max_anchors: 1_000_000,
            max_merge_keys: 1_000_000,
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
    ($($visit:ident: $type:ty),+) => {
        $(fn $visit<E>(self, _: $type) -> Result<Self, E> {
            Ok(self)
        })+
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("any value")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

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

/// Reads one document.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    serde_saphyr::from_str_with_options(text, as_kubectl_reads())
        .map_err(|error| YamlError(error.to_string()))
}

/// Reads every document that is not empty.
pub fn parse_all<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    serde_saphyr::from_multiple_with_options(text, as_kubectl_reads())
        .map_err(|error| YamlError(error.to_string()))
}

/// Writes one document.
pub fn print<T: Serialize>(value: &T) -> Result<String, YamlError> {
    serde_saphyr::to_string(value).map_err(|error| YamlError(error.to_string()))
}
