//! Tells a change to any object, recorded or not, from the writes of a cluster at rest.

use std::collections::HashMap;

use queueproof_model::object::{Object, take};
use serde_json::Value;

/// As etcd names them, and as a watch of the API does.
const ALWAYS_CHANGING: [&str; 5] = [
    "/registry/leases/",
    "/registry/events/",
    "/registry/masterleases/",
    "/registry/Lease/",
    "/registry/Event/",
];

/// The last value of each key. It is parsed only when a change matters.
#[derive(Default)]
pub(super) struct ChangedKeys(HashMap<String, Vec<u8>>);

impl ChangedKeys {
    /// Takes a write, or with no value a deletion. Says whether it changed more than a status, if asked to.
    pub(super) fn follow(&mut self, key: &str, value: Option<Vec<u8>>, is_asked: bool) -> bool {
        if ALWAYS_CHANGING.iter().any(|it| key.starts_with(it)) {
            return false;
        }
        // A Secret is not read, so each write to one counts.
        let Some(value) = value.filter(|_| !key.starts_with("/registry/secrets/")) else {
            self.0.remove(key);
            return is_asked;
        };
        let old = self.0.insert(key.into(), value);
        is_asked
            && old
                .and_then(|it| without_status(&it))
                .is_none_or(|old| Some(old) != without_status(&self.0[key]))
    }
}

fn without_status(stored: &[u8]) -> Option<Value> {
    let mut object: Value = serde_json::from_slice(stored).ok()?;
    take(&mut object, "status");
    if let Some(Value::Array(entries)) = object.pointer_mut("/metadata/managedFields") {
        entries.retain(|it| !it.has("subresource"));
    }
    Some(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_a_status_or_a_lease_is_a_change() {
        let mut touches = ChangedKeys::default();
        let mut write = |key: &str, value: Option<&str>| {
            touches.follow(&format!("/registry/{key}"), value.map(Into::into), true)
        };
        assert!(write("deployments/a", Some(r#"{"spec": 1}"#)));
        assert!(!write("deployments/a", Some(r#"{"spec": 1, "status": 2}"#)));
        assert!(write("deployments/a", Some(r#"{"spec": 2, "status": 2}"#)));
        assert!(write("deployments/a", None));
        assert!(write("secrets/a", Some("{}")) && write("secrets/a", Some("{}")));
        assert!(!write("leases/a", Some("{}")));
    }
}
