//! What a controller has yet to do.

use queueproof_model::{cause::Cause, check::Check, manifest::Bounds};

use crate::view::Id;

/// A duty that stays open past its bound is a violation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Duty {
    pub(crate) check: Check,
    pub(crate) object: Id,
    /// What is wrong if it is not done.
    pub(crate) cause: Cause,
    pub(crate) bound: Bound,
    /// For how long a controller may rightly wait before its bound begins.
    pub(crate) delay_ms: u64,
    /// Whether its time runs only while a manager leads.
    pub(crate) needs_leader: bool,
    /// Its time starts over when this changes.
    pub(crate) round: u64,
    /// For a Workload in a long line of others that are alike: that line, and since when it is in it.
    pub(crate) line: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bound {
    Act,
    StaleView,
}

impl Bound {
    pub(crate) fn ms(self, bounds: Bounds) -> u64 {
        if self == Self::Act { bounds.act_ms } else { bounds.stale_ms }
    }
}

impl Duty {
    /// A duty of the manager's.
    pub(crate) fn new(object: &Id, cause: Cause) -> Self {
        let (check, object) = (cause.code().check(), object.clone());
        Self {
            check,
            object,
            cause,
            bound: Bound::Act,
            delay_ms: 0,
            needs_leader: true,
            round: 0,
            line: None,
        }
    }

    pub(crate) fn after(self, delay_ms: u64) -> Self {
        Self { delay_ms, ..self }
    }

    /// A duty whose time runs whether or not a manager leads.
    pub(crate) fn of_anyone(object: &Id, cause: Cause) -> Self {
        Self { needs_leader: false, ..Self::new(object, cause) }
    }
}
