//! The harness's own quota arithmetic, up the Cohort tree.

mod branches;
mod ledger;
mod tree;

pub(crate) use branches::{Branch, Share};
pub(crate) use ledger::{Ledger, Root};
pub(crate) use tree::QuotaTree;
