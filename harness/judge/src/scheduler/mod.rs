//! The harness's own model of Kueue's scheduler, from its documentation and KEPs. It does not say
//! what Kueue will do, but what it must and must not do. Where more than one answer is right, or the
//! model cannot tell, it demands nothing.

pub(crate) mod contest;
pub(crate) mod demand;
pub(crate) mod domains;
pub(crate) mod entitlement;
mod fair_share;
pub(crate) mod gaps;
pub(crate) mod grace;
pub(crate) mod limits;
pub(crate) mod nodes;
pub(crate) mod order;
pub(crate) mod past_use;
pub(crate) mod placement;
pub(crate) mod policies;
pub(crate) mod suspicions;
pub(crate) mod timers;
pub(crate) mod transformations;
pub(crate) mod turn;
pub(crate) mod waiting;
