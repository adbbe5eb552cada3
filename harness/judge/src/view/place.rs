//! Where in a topology a Workload is placed.

use queueproof_model::{convert, object::Object};
use serde::Deserialize;
use serde_json::Value;

use super::parts::Name;

/// The key and the value of a node's label.
pub(crate) type Label = (Name, Name);

/// The node labels that make up a domain of a topology, from its highest level down.
pub(crate) type Domain = Vec<Label>;

/// It is empty for a domain with no levels.
pub(crate) fn lowest_label(domain: &Domain) -> Label {
    domain.last().cloned().unwrap_or_default()
}

/// The domains of a topology assignment in either of its encodings, each with its number of pods.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Domains(pub(crate) Vec<(Domain, i64)>);

impl From<Value> for Domains {
    fn from(assignment: Value) -> Self {
        let names =
            |list: &[Value]| Vec::from_iter(list.iter().filter_map(Value::as_str).map(Name::from));
        let levels = names(assignment.list("levels"));
        let sliced = assignment.list("slices").iter().flat_map(convert::domains);
        let each = assignment.list("domains").iter().cloned().chain(sliced).map(|it| {
            let domain = levels.iter().cloned().zip(names(it.list("values"))).collect();
            (domain, it["count"].as_i64().unwrap_or(0))
        });
        Self(each.collect())
    }
}
