//! Field-by-field differences between two meanings.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{object::Object, quantity::Quantity};

/// Lists that are maps, by the end of their path, with their key.
const KEYED: [(&str, &str); 6] = [
    ("flavors[].resources", "name"),
    ("admissionChecksStrategy.admissionChecks", "name"),
    ("podSetUpdates.nodeSelector", "key"),
    ("spec.podSets", "name"),
    ("admission.podSetAssignments", "name"),
    ("metadata.ownerReferences", "uid"),
];

/// Lists whose order means nothing. Every other list is compared in order.
const SETS: [&str; 5] = [
    "coveredResources",
    "onFlavors",
    "managedResources",
    "topologyAssignment.domains",
    "excludeResourcePrefixes",
];

const QUANTITIES: [&str; 4] =
    ["].nominalQuota", "].borrowingLimit", "].lendingLimit", "fairSharing.weight"];
const QUANTITY_MAPS: [&str; 4] =
    [".resources.requests.", ".resources.limits.", ".overhead.", ".resourceUsage."];

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub path: String,
    pub before: Value,
    pub after: Value,
}

pub fn differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare(&Place::default(), before, after, &mut found);
    found
}

#[derive(Default)]
struct Place {
    /// For people: `spec.podSets[main].count`.
    path: String,
    /// For the rules above: `spec.podSets[].count`.
    shape: String,
}

impl Place {
    fn field(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        let [path, shape] = [&self.path, &self.shape].map(|it| format!("{it}{dot}{key}"));
        Self { path, shape }
    }

    fn item(&self, key: &str) -> Self {
        Self { path: format!("{}[{key}]", self.path), shape: format!("{}[]", self.shape) }
    }

    fn ends_in(&self, endings: &[&str]) -> bool {
        endings.iter().any(|ending| self.shape.ends_with(ending))
    }

    fn holds_quantity(&self) -> bool {
        self.ends_in(&QUANTITIES) || QUANTITY_MAPS.iter().any(|map| self.shape.contains(map))
    }

    /// An empty selector selects everything, and an unset one nothing.
    fn tells_empty_from_unset(&self) -> bool {
        self.ends_in(&["namespaceSelector", "labelSelector", "[]"])
    }
}

fn compare(place: &Place, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    let both = |is: fn(&Value) -> bool| {
        let counts =
            |value: &Value| is(value) || value.is_null() && !place.tells_empty_from_unset();
        counts(before) && counts(after)
    };
    let same = if before == after {
        true
    } else if both(Value::is_object) {
        let maps = [before, after].into_iter().filter_map(Value::as_object);
        for key in maps.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
            compare(&place.field(key), &before[key], &after[key], found);
        }
        true
    } else if both(Value::is_array) {
        let [before, after] =
            [before, after].map(|it| it.as_array().map_or(&[][..], Vec::as_slice));
        compare_items(place, before, after, found)
    } else {
        place.holds_quantity()
            && Quantity::of(before).is_some_and(|it| Quantity::of(after) == Some(it))
    };
    if !same {
        let path = place.path.clone();
        found.push(Difference { path, before: before.clone(), after: after.clone() });
    }
}

/// Compares two lists item by item. Returns false if they can only be told apart as wholes.
fn compare_items(
    place: &Place,
    before: &[Value],
    after: &[Value],
    found: &mut Vec<Difference>,
) -> bool {
    let key = KEYED.iter().find(|(ending, _)| place.shape.ends_with(ending)).map(|(_, key)| *key);
    if let Some(key) = key.filter(|key| is_unique(before, key) && is_unique(after, key)) {
        for name in before.iter().chain(after).map(|it| it.text(key)).collect::<BTreeSet<_>>() {
            let [old, new] = [before, after]
                .map(|items| items.iter().find(|it| it.text(key) == name).unwrap_or(&Value::Null));
            compare(&place.item(name), old, new, found);
        }
        return true;
    }
    if place.ends_in(&SETS) {
        let [old, new] = [before, after].map(|items| {
            let mut sorted: Vec<_> = items.iter().map(Value::to_string).collect();
            sorted.sort();
            sorted
        });
        return old == new;
    }
    let pairs = || before.iter().zip(after);
    if before.len() != after.len() || pairs().any(|(old, new)| old["name"] != new["name"]) {
        return false;
    }
    for (index, (old, new)) in pairs().enumerate() {
        let key = old["name"].as_str().map_or_else(|| index.to_string(), str::to_owned);
        compare(&place.item(&key), old, new, found);
    }
    true
}

fn is_unique(items: &[Value], key: &str) -> bool {
    items.iter().map(|item| item.text(key)).collect::<BTreeSet<_>>().len() == items.len()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    fn flavors(flavors: Value) -> Value {
        json!({"spec": {"resourceGroups": [{"flavors": flavors}]}})
    }

    fn resources(resources: Value) -> Value {
        flavors(json!([{"name": "a", "resources": resources}]))
    }

    #[rstest]
    #[case::quantities(
        resources(json!([{"name": "cpu", "nominalQuota": "1000m"}])),
        resources(json!([{"name": "cpu", "nominalQuota": 1}]))
    )]
    #[case::keyed_list(
        resources(json!([{"name": "cpu"}, {"name": "memory"}])),
        resources(json!([{"name": "memory"}, {"name": "cpu"}]))
    )]
    #[case::set(json!({"onFlavors": ["a", "b"]}), json!({"onFlavors": ["b", "a"]}))]
    #[case::empty_and_unset(json!({"spec": {"nodeLabels": {}, "nodeTaints": []}}), json!({}))]
    fn the_same_meaning_is_no_difference(#[case] before: Value, #[case] after: Value) {
        assert_eq!(differences(&before, &after), []);
    }

    #[rstest]
    #[case::zero_is_not_unset(
        resources(json!([{"name": "cpu", "borrowingLimit": "0"}])),
        resources(json!([{"name": "cpu"}])),
        "spec.resourceGroups[0].flavors[a].resources[cpu].borrowingLimit"
    )]
    #[case::flavor_order(
        flavors(json!([{"name": "a"}, {"name": "b"}])),
        flavors(json!([{"name": "b"}, {"name": "a"}])),
        "spec.resourceGroups[0].flavors"
    )]
    #[case::empty_selector(json!({"namespaceSelector": {}}), json!({}), "namespaceSelector")]
    #[case::text_is_no_quantity(json!({"size": "1k"}), json!({"size": "1000"}), "size")]
    #[case::unknown_field(json!({}), json!({"spec": {"novel": false}}), "spec.novel")]
    #[case::repeated_key(
        resources(json!([{"name": "cpu"}, {"name": "cpu", "nominalQuota": "1"}])),
        resources(json!([{"name": "cpu"}])),
        "spec.resourceGroups[0].flavors[a].resources"
    )]
    fn another_meaning_is_found_at_its_path(
        #[case] before: Value,
        #[case] after: Value,
        #[case] path: &str,
    ) {
        let paths: Vec<_> = differences(&before, &after).into_iter().map(|it| it.path).collect();
        assert_eq!(paths, [path]);
    }
}
