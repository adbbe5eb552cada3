//! The harness's own quota arithmetic, up the Cohort tree.

mod ledger;
mod tree;

pub(crate) use ledger::{Ledger, Root};
pub(crate) use tree::QuotaTree;
