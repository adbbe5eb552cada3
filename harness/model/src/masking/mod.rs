//! Hides values behind a digest, which still shows when they change.

mod areas;
mod text;

use areas::Area;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{object::Object, yaml};

/// What stands before the digest of a hidden value.
pub const MASK: &str = "masked:";
/// The salt's mark, a dot and the digest.
const MASK_LENGTH: usize = MASK.len() + 4 + 1 + 16;
/// The judge tells a failed submission by these words in a Workload's message.
const SUBMIT: &str = "spark-submit";
/// Kueue writes the message of these itself.
const KUEUES_ENDINGS: [&str; 3] = ["OutOfSync", "WorkloadSliceReplaced", "OwnerNotFound"];
/// The messages of admission checks follow these.
const CHECK_STATES: [&str; 2] = ["in Retry state:", "in Rejected state:"];

#[derive(Clone, Default)]
pub struct Masker {
    /// Never written down, so that a short password cannot be found by trying.
    salt: [u8; 32],
    /// By this, values that were masked with different salts are not taken for different.
    mark: String,
    keeps_messages: bool,
    /// The user's values that a tool or the server may quote, longest first.
    secrets: Vec<String>,
}

impl Masker {
    pub fn new(salt: [u8; 32]) -> Self {
        Self { salt, mark: hex::encode(&Sha256::digest(salt)[..2]), ..Self::default() }
    }

    /// For a scenario, whose jobs are its own and whose claims read what their operators say.
    pub fn keeping_messages(self) -> Self {
        Self { keeps_messages: true, ..self }
    }

    /// Masks a Kubernetes object in place, and leaves out nothing.
    pub fn object(&self, object: &mut Value) {
        if object.kind() == "Workload" && !self.keeps_messages {
            self.quotations_in(object);
        }
        self.within(Area::of(object), object);
    }

    /// Masks a Helm release's values. The manager's configuration among them is parsed, so that
    /// its settings can be compared one by one.
    pub fn values(&self, values: &mut Value) {
        parse_settings(Area::Values, values);
        self.within(Area::Values, values);
    }

    /// Masks an object so that the API server still takes it: what a mask cannot stand for, in its
    /// pods and its Spark settings, is left out.
    pub fn manifest(&self, object: &mut Value) {
        drop_hidden(Area::of(object), object);
        self.object(object);
    }

    /// Masks what a field of a queue object is to hold, if that field is a masked one.
    pub fn field(&self, path: &str, value: &mut Value) {
        let area = match path.split_once("annotations.") {
            Some((_, key)) => Area::Annotations.below(key),
            None => path.split('.').fold(Area::Structured, Area::below),
        };
        self.within(area, value);
    }

    /// Kueue copies into a Workload's conditions the last words of its job, and those of a check.
    fn quotations_in(&self, workload: &mut Value) {
        let conditions = workload.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
        for condition in conditions.into_iter().flatten() {
            let message = condition.text("message");
            let is_the_jobs = condition["type"] == "Finished"
                && !KUEUES_ENDINGS.contains(&condition.text("reason"));
            let (kept, quoted) = if is_the_jobs {
                let hint = if message.contains(SUBMIT) { SUBMIT } else { "" };
                (hint, message.trim_start_matches(SUBMIT))
            } else {
                let ends = CHECK_STATES.iter().filter_map(|it| Some(message.find(it)? + it.len()));
                message.split_at(ends.min().unwrap_or(message.len()))
            };
            if !quoted.is_empty() && !is_mask(quoted.trim_start()) {
                let masked = format!("{kept} {}", self.mask(&condition["message"]));
                condition["message"] = masked.trim_start().into();
            }
        }
    }

    fn within(&self, area: Area, value: &mut Value) {
        let is_clear = matches!(area, Area::Clear | Area::Structured | Area::Reported)
            || area == Area::Message && self.keeps_messages;
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.within(area, it)),
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(key, it)| self.within(area.below(key), it))
            }
            Value::String(text) if area == Area::Settings => {
                if let Ok(mut settings @ Value::Object(_)) = yaml::parse(text) {
                    self.within(area, &mut settings);
                    *text = yaml::print(&settings).unwrap_or_default();
                } else {
                    self.hide(value);
                }
            }
            // Kueue passes on the server's refusals in its conditions.
            Value::String(text)
                if is_clear && !self.keeps_messages && text.contains(" value: ") =>
            {
                *text = self.text(text)
            }
            Value::String(text) if is_clear && text.contains("://") => *text = self.urls(text),
            Value::String(_) | Value::Number(_) if !is_clear => self.hide(value),
            _ => {}
        }
    }

    /// Masks one value, whatever it is.
    pub fn hide(&self, value: &mut Value) {
        if !value.as_str().is_some_and(|it| it.is_empty() || is_mask(it)) {
            *value = self.mask(value).into();
        }
    }

    fn mask(&self, value: &Value) -> String {
        let digest = Sha256::new_with_prefix(self.salt).chain_update(value.to_string()).finalize();
        format!("{MASK}{}.{}", self.mark, hex::encode(&digest[..8]))
    }
}

/// Whether this is a mask, and not a text that only begins like one.
pub fn is_mask(text: &str) -> bool {
    let digits = text.strip_prefix(MASK).and_then(|it| it.split_once('.'));
    text.len() == MASK_LENGTH
        && digits.is_some_and(|(mark, digest)| {
            mark.chars().chain(digest.chars()).all(|it| it.is_ascii_hexdigit())
        })
}

/// Whether two values differ only in masks of different salts, and so may be the same.
pub fn are_masked_apart(left: &Value, right: &Value) -> bool {
    let may_be_same = |(left, right)| left == right || are_masked_apart(left, right);
    match (left, right) {
        (Value::String(left), Value::String(right)) => {
            let [left, right] = [left, right].map(|it| it.split_once(MASK));
            left.zip(right).is_some_and(|(left, right)| {
                left.0 == right.0 && left.1.split('.').next() != right.1.split('.').next()
            })
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(may_be_same)
        }
        (Value::Object(left), Value::Object(right)) => {
            left.keys().eq(right.keys()) && left.values().zip(right.values()).all(may_be_same)
        }
        _ => false,
    }
}

fn parse_settings(area: Area, value: &mut Value) {
    match (area, &mut *value) {
        (Area::Settings, Value::String(text)) => {
            if let Ok(settings @ Value::Object(_)) = yaml::parse(text) {
                *value = settings;
            }
        }
        (Area::Values, Value::Object(fields)) => {
            fields.iter_mut().for_each(|(key, it)| parse_settings(area.below(key), it))
        }
        _ => {}
    }
}

fn drop_hidden(area: Area, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| drop_hidden(area, it)),
        Value::Object(fields) => fields.retain(|key, it| {
            drop_hidden(area.below(key), it);
            area.below(key) != Area::Hidden
        }),
        _ => {}
    }
}
