//! Objects kept as JSON text, in which they take a tenth of the memory.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::object::{Object, ObjectId};

/// One object of a dump.
#[derive(Clone, Debug)]
pub struct Packed {
    pub id: ObjectId,
    pub uid: String,
    pub revision: Option<u64>,
    json: Box<str>,
}

impl From<&Value> for Packed {
    fn from(object: &Value) -> Self {
        Self {
            id: object.id(),
            uid: object.uid().into(),
            revision: object.text("metadata.resourceVersion").parse().ok(),
            // A copy has no spare room, and the string may have as much again.
            json: serde_json::to_string(object).expect("a value can be written")[..].into(),
        }
    }
}

impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.open().serialize(serializer)
    }
}

impl Packed {
    /// Whether its JSON holds a word, which is far cheaper to learn than it is to open.
    pub fn mentions(&self, word: &str) -> bool {
        memchr::memmem::find(self.json.as_bytes(), word.as_bytes()).is_some()
    }

    pub fn text(&self) -> &str {
        &self.json
    }

    pub fn open(&self) -> Value {
        serde_json::from_str(&self.json).expect("what was within the limits can be read again")
    }
}

/// Packs some objects, and puts them in the order of their ids.
pub fn in_order(objects: &[Value]) -> Vec<Packed> {
    let mut all = Vec::from_iter(objects.iter().map(Packed::from));
    all.sort_by(|left, right| left.id.cmp(&right.id));
    all
}

/// The objects of one kind, among some that are in the order of their ids.
pub fn of_kind<'a>(all: &'a [Packed], kind: &str) -> impl Iterator<Item = &'a Packed> {
    let first = all.partition_point(|it| *it.id.kind < *kind);
    all[first..].iter().take_while(move |it| it.id.kind == kind)
}
