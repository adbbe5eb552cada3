//! The last stage: what has been found, and the report that is made of it.

pub(crate) mod findings;
pub(crate) mod snapshot;
mod summary;
pub mod timeline;

pub use summary::{Conversion, Coverage, Report, RootCause, Verdict};
