//! Objects kept as JSON text, in which they take a tenth of the memory.

use serde_json::Value;

use queueproof_model::object::{Object, ObjectId};

use super::outcome::Loaded;

/// One object of a dump.
#[derive(Clone, Debug)]
pub struct Packed {
    pub id: ObjectId,
    pub(crate) uid: String,
    pub(crate) revision: Option<u64>,
    json: Box<[u8]>,
}

impl From<&Value> for Packed {
    fn from(object: &Value) -> Self {
        Self {
            id: object.id(),
            uid: object.uid().into(),
            revision: object.text("metadata.resourceVersion").parse().ok(),
            // A copy has no spare room, and the vector may have as much again.
            json: serde_json::to_vec(object).expect("a value can be written")[..].into(),
        }
    }
}

impl Packed {
    /// Whether its JSON holds a word, which is far cheaper to learn than it is to open.
    pub fn mentions(&self, word: &str) -> bool {
        memchr::memmem::find(&self.json, word.as_bytes()).is_some()
    }

    pub fn open(&self) -> Value {
        serde_json::from_slice(&self.json).expect("what was within the limits can be read again")
    }
}

pub(crate) fn of_kind<'a>(all: &'a [Packed], kind: &str) -> impl Iterator<Item = &'a Packed> {
    all.iter().filter(move |it| it.id.kind == kind)
}

impl Loaded<Packed> {
    pub fn open(self) -> Loaded<Value> {
        let [objects, others] =
            [self.objects, self.others].map(|it| it.into_iter().map(|it| it.open()).collect());
        Loaded { objects, others, passed_over: self.passed_over }
    }
}
