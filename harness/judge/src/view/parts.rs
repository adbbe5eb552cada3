//! The building blocks of the views: names, labels, and parts that are decoded only once.

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    hash::{BuildHasher, Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use hashbrown::DefaultHashBuilder;
use serde::{Deserialize, Deserializer, de::DeserializeOwned, de::Error};
use serde_json::{Value, value::RawValue};

/// Text that is cheap to copy. Most names are short enough to need no allocation.
pub(crate) type Name = smol_str::SmolStr;

/// Declares the structs of a view. A field has Kubernetes' name for it, and may be left out.
macro_rules! fields {
    ($($(#[$own:meta])* struct $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })+) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$own])*
        pub(crate) struct $name {
            $(#[serde(deserialize_with = "super::parts::or_default")] $(#[$attribute])* pub(crate) $field: $type),*
        }
    )+};
}
pub(super) use fields;

/// A field of which only its presence matters.
pub(crate) type Present = Option<serde::de::IgnoredAny>;

/// Go writes an empty list or time as null, which means the same as leaving it out.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Labels, annotations or a node selector.
#[derive(Clone, Default, Hash, Deserialize)]
pub(crate) struct Labels(pub(crate) Value);

impl Labels {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0.as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
    }

    pub(crate) fn includes(&self, wanted: &Self) -> bool {
        wanted.iter().all(|(key, value)| self.get(key) == Some(value))
    }
}

/// An interned part of an object. Most writes leave the spec and the labels as they were, so bytes
/// that were decoded lately are not decoded again. Two are equal if their bytes are.
pub(crate) struct Shared<T>(Arc<Decoded<T>>);

struct Decoded<T> {
    text: Box<str>,
    value: T,
}

/// A part replaces the one with the same hash, which bounds the memory of a long `watch`.
const SLOTS: usize = 2048;

thread_local! {
    static HASHER: DefaultHashBuilder = DefaultHashBuilder::default();
    static RECENT: RefCell<Vec<Option<Arc<dyn Any + Send + Sync>>>> = RefCell::new(vec![None; SLOTS]);
}

pub(crate) trait Part: DeserializeOwned + Default + Send + Sync + 'static {}
impl<T: DeserializeOwned + Default + Send + Sync + 'static> Part for T {}

impl<T: Part> Shared<T> {
    pub(super) fn decode(text: &str) -> serde_json::Result<Self> {
        let slot = HASHER.with(|it| it.hash_one((TypeId::of::<T>(), text))) as usize % SLOTS;
        let recent = RECENT.with_borrow(|it| it[slot].clone()?.downcast::<Decoded<T>>().ok());
        if let Some(same) = recent.filter(|it| *it.text == *text) {
            return Ok(Self(same));
        }
        let value = serde_json::from_str::<Option<T>>(text)?.unwrap_or_default();
        let decoded = Arc::new(Decoded { text: text.into(), value });
        RECENT.with_borrow_mut(|it| it[slot] = Some(decoded.clone()));
        Ok(Self(decoded))
    }
}

impl<T: Part> Default for Shared<T> {
    fn default() -> Self {
        Self::decode("null").expect("null stands for the default")
    }
}

impl<'de, T: Part> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(<&RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.text == other.0.text
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.text.hash(hasher);
    }
}

#[test]
fn the_same_bytes_are_decoded_once() {
    let decode = |text| Shared::<Vec<u8>>::decode(text).unwrap();
    let (first, again, other) = (decode("[1]"), decode("[1]"), decode("[2]"));
    assert!(Arc::ptr_eq(&first.0, &again.0));
    assert!(first != other && other[0] == 2);
}
