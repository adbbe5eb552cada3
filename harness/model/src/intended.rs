//! The changes that a user declares with `--expect`.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    cause::{Cause, CauseCode, Check},
    finding::Finding,
    masking::{Masker, are_masked_apart},
    quantity::Quantity,
    release::{Release, Trait},
};

/// In `object` and `field`, `*` stands for any text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intended {
    pub object: String,
    /// This field changes, or one below it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// To this and nothing else. Null is unset.
    #[serde(default, deserialize_with = "even_null", skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    /// This check fails on the object, as a consequence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// Whether it is no violation if this does not happen.
    #[serde(default)]
    pub optional: bool,
}

fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

impl Intended {
    /// A list of them.
    pub fn all_in(document: Value) -> Result<Vec<Self>, String> {
        let Value::Array(items) = document else {
            return Err("it must be a list of changes".into());
        };
        let read = |(number, item): (usize, Value)| {
            let it: Self = serde_json::from_value(item)
                .map_err(|error| format!("change {number}: {}", without_values(&error)))?;
            let kinds = [it.field.is_some(), it.deleted, it.check.is_some()];
            if kinds.iter().filter(|it| **it).count() != 1 || it.to.is_some() && it.field.is_none()
            {
                return Err(format!(
                    "change {number} must have one of `field`, `deleted` and `check`, and `to` only with `field`"
                ));
            }
            Ok(it)
        };
        (1..).zip(items).map(read).collect()
    }

    /// The new value of a masked field is known only by its mask, and is as secret.
    pub fn mask(&mut self, masker: &Masker) {
        if let (Some(field), Some(to)) = (&self.field, &mut self.to) {
            masker.field(field, to);
        }
    }

    /// Where a flavor's topology does nothing, it is right to drop it before a release in which it would.
    pub fn dormant_topology(from: &Release) -> Option<Self> {
        (!from.has(Trait::TopologyAware)).then(|| Self {
            object: "ResourceFlavor/*".into(),
            field: Some("spec.topologyName".into()),
            to: Some(Value::Null),
            optional: true,
            ..Self::default()
        })
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        let matches = |pattern: &str, text: &str| WildMatch::new(pattern).matches(text);
        let of_field = |field: &String| {
            let path = match &finding.cause {
                Cause::SettingItemLost { field, .. } => field,
                _ => finding.field.as_deref().unwrap_or_default(),
            };
            let is_wanted = |to: &Value| {
                let after = finding.after.as_ref();
                after == Some(to)
                    || after.is_some_and(|it| are_masked_apart(it, to))
                    || after.and_then(Quantity::of).is_some_and(|it| Quantity::of(to) == Some(it))
            };
            !path.is_empty()
                && ["", ".*", "[*"].iter().any(|below| matches(&format!("{field}{below}"), path))
                && self.to.as_ref().is_none_or(is_wanted)
        };
        use CauseCode::{CrdGone, Gone, PriorityClassGone, Terminating};
        let is_deletion =
            matches!(finding.cause.code(), Gone | Terminating | CrdGone | PriorityClassGone);
        finding.job.iter().chain([&finding.object]).any(|it| matches(&self.object, it))
            && (self.field.as_ref().is_some_and(of_field)
                || self.deleted && is_deletion
                || self.check == Some(finding.check))
    }
}

/// serde quotes a value of the wrong type, and it could be a password.
fn without_values(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.strip_prefix("invalid type").and_then(|it| it.rsplit_once(", expected ")) {
        Some((_, wanted)) => format!("a value is not {wanted}"),
        None => text,
    }
}
