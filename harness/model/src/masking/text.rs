//! Masks within running text: errors, refusals and logs.

use serde_json::Value;

use super::{Area, Masker, is_mask, parse_settings};

/// A shorter value is too likely a word of the text itself.
const SHORTEST_SECRET: usize = 5;
/// No part of these is a secret, and without them no error could be understood.
const COMMON_NAMES: &str = "kueue-system kueue-controller-manager default hopsworks";
/// The API server quotes what it refuses after these.
const QUOTATIONS: [&str; 2] = ["Invalid value: ", "Duplicate value: "];
const API_VERSIONS: [&str; 3] = ["v1alpha1", "v1beta1", "v1beta2"];

impl Masker {
    /// Learns the hidden ones among values that are given to Helm as they are.
    pub fn learn_values(&mut self, values: &Value) {
        let mut values = values.clone();
        parse_settings(Area::Values, &mut values);
        self.learn(Area::Values, &values);
        self.secrets
            .retain(|it| it.len() >= SHORTEST_SECRET && !COMMON_NAMES.contains(it.as_str()));
        self.secrets.sort_by(|left, right| right.len().cmp(&left.len()).then(left.cmp(right)));
        self.secrets.dedup();
    }

    fn learn(&mut self, area: Area, value: &Value) {
        match value {
            _ if area == Area::Clear => {}
            Value::Array(items) => items.iter().for_each(|it| self.learn(area, it)),
            Value::Object(fields) => {
                fields.iter().for_each(|(key, it)| self.learn(area.below(key), it))
            }
            Value::String(text) => {
                for line in text.lines().map(str::trim) {
                    let escaped = Value::from(line).to_string();
                    self.secrets.extend([line.into(), escaped[1..escaped.len() - 1].into()]);
                }
            }
            Value::Number(number) => {
                // Helm reads each number as a float, and Go writes a large one as 9.18e+11.
                let float = format!("{:e}", number.as_f64().unwrap_or_default());
                let (digits, power) = float.split_once('e').unwrap_or_default();
                self.secrets.extend([number.to_string(), format!("{digits}e+{power:0>2}")]);
            }
            _ => {}
        }
    }

    pub fn knows_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Masks the values that it has learnt. That is all that can be done for a log.
    pub fn log(&self, text: &str) -> String {
        let mask_each = |text: String, secret: &String| match text.contains(secret) {
            true => text.replace(secret, &self.mask(&secret.as_str().into())),
            false => text,
        };
        self.secrets.iter().fold(text.into(), mask_each)
    }

    /// Masks those, all of a URL but its host, and what the API server quotes in a refusal.
    pub fn text(&self, text: &str) -> String {
        let text = self.urls(&self.log(text));
        QUOTATIONS.iter().fold(text, |text, opening| self.quotations(&text, opening))
    }

    pub(super) fn urls(&self, mut text: &str) -> String {
        let mut masked = String::new();
        while let Some((before, rest)) = text.split_once("://") {
            let end = rest.find(|it: char| it.is_whitespace() || "\"<>\\".contains(it));
            let (address, after) = rest.split_at(end.unwrap_or(rest.len()));
            masked += &format!("{before}://{}", self.address(address));
            text = after;
        }
        masked + text
    }

    /// A credential may be in the user's part, the path, the query or a JDBC property.
    fn address(&self, address: &str) -> String {
        let (authority, rest) =
            address.split_at(address.find(['/', '?', '#', ';', '&']).unwrap_or(address.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        if host == authority && (rest.len() <= 1 || is_mask(&rest[1..])) {
            return address.into();
        }
        // A password may hold a slash, and then what seems to be the host is its first part.
        let host = if rest.contains('@') { "" } else { host };
        format!("{host}/{}", self.mask(&address.into()))
    }

    fn quotations(&self, mut text: &str, opening: &str) -> String {
        let mut masked = String::new();
        while let Some((before, rest)) = text.split_once(opening) {
            let (quoted, after) = rest.split_at(quotation_length(rest));
            let mut value = Value::from(quoted);
            if !API_VERSIONS.contains(&quoted.trim_matches('"')) {
                self.hide(&mut value);
            }
            masked += &format!("{before}{opening}{}", value.as_str().unwrap_or_default());
            text = after;
        }
        masked + text
    }
}

/// It ends at the first colon and space that is in no string or bracket.
fn quotation_length(text: &str) -> usize {
    let (mut depth, mut is_in_string, mut is_escaped) = (0, false, false);
    for (at, character) in text.char_indices() {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = true,
            '"' => is_in_string = !is_in_string,
            '\n' => return at,
            _ if is_in_string => {}
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth -= 1,
            ':' if depth <= 0 && text[at..].starts_with(": ") => return at,
            _ => {}
        }
    }
    text.len()
}
