//! A range of releases.

use std::fmt;

use semver::Version;
use serde::{Deserialize, Serialize};

/// `FROM..UNTIL`, which leaves out the second. Either may be missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Option<Version>, pub Option<Version>);

impl Span {
    pub fn holds(&self, version: &Version) -> bool {
        self.0.iter().all(|it| it <= version) && self.1.iter().all(|it| version < it)
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bad = || format!("{text:?} is no range of versions, such as 0.18.0..0.18.5");
        let (from, until) = text.split_once("..").ok_or_else(bad)?;
        let end = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        end(from).and_then(|from| Ok(Self(from, end(until)?))).map_err(|_| bad())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = |end: &Option<Version>| end.as_ref().map(Version::to_string).unwrap_or_default();
        write!(f, "{}..{}", end(&self.0), end(&self.1))
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}
