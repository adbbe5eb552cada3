//! The seed's queue objects, and renamed copies of them.

use std::{collections::BTreeSet, ops::Range};

use anyhow::Result;
use queueproof_model::{
    object::{GROUP, Object},
    yaml,
};
use serde_json::{Value, json};

use crate::tenants::QUEUES;

/// The seed, as a `List` that kubectl takes.
pub fn seed() -> Result<Value> {
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": yaml::parse::<Value>(QUEUES)?["items"]}))
}

/// The seed's queue objects again for each number, which goes into their names.
pub(crate) fn copies_of_the_seed(numbers: Range<usize>) -> Result<Value> {
    let seed = seed()?;
    let originals = Vec::from_iter(seed.list("items").iter().filter(|it| it.group() == GROUP));
    let names = BTreeSet::from_iter(originals.iter().map(|it| it.name()));
    let copy = |number| {
        let (names, originals) = (&names, originals.iter());
        originals.map(move |it| renamed((*it).clone(), names, number))
    };
    Ok(json!({"items": Vec::from_iter(numbers.flat_map(copy))}))
}

/// Renames an object, and all that it says of the others.
pub fn renamed(mut object: Value, names: &BTreeSet<&str>, number: usize) -> Value {
    fn rename(value: &mut Value, names: &BTreeSet<&str>, number: usize) {
        match value {
            Value::String(text) if names.contains(text.as_str()) => *text += &format!("-{number}"),
            Value::Array(items) => items.iter_mut().for_each(|it| rename(it, names, number)),
            Value::Object(fields) => {
                let own = fields.iter_mut().filter(|(key, _)| *key != "namespace");
                own.for_each(|(_, it)| rename(it, names, number));
            }
            _ => {}
        }
    }
    rename(&mut object, names, number);
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_copy_has_its_own_names_and_refers_to_its_own_objects() {
        let copies = copies_of_the_seed(1..3).unwrap();
        assert_eq!(BTreeSet::from_iter(copies.list("items").iter().map(Object::id)).len(), 212);
        let queue = copies.list("items").iter().find(|it| it.name() == "training-2").unwrap();
        assert_eq!(queue.text("spec.cohort"), "perception-2");
    }
}
