//! What is outside the model. A check that meets one of these says so in the report, and does not
//! count that decision as exercised.

use super::demand::{self, Demand, Size};
use crate::{
    state::context::Context,
    view::{Queue, Workload},
};

/// Words that complete "in ClusterQueue NAME, where …".
pub(crate) type Gap = &'static str;

pub(crate) const ON_NODES: Gap = "work is placed in a topology";
pub(crate) const BOOSTED: Gap = "work has a priority boost";
pub(crate) const GATED: Gap = "work has a preemption gate";
pub(crate) const GROWING: Gap = "an elastic job grows";
pub(crate) const CONCURRENT: Gap = "work is admitted on several flavors concurrently";
pub(crate) const CROWDED: Gap = "too many sorts of work compete in one Cohort tree";
pub(crate) const LONG_SEARCH: Gap = "the search for flavors may take several cycles";
const MANY_FLAVORS: Gap = "work has too many ways to choose its flavors";
pub(crate) const UNKNOWN_USE: Gap = "the history does not show which LocalQueue has used less";

/// Why quota alone does not tell whether a Workload fits, if it does not.
pub(crate) fn in_fitting(now: Context, workload: &Workload, queue: &Queue) -> Option<Gap> {
    demand::unmodelled(now, workload, queue)
        .or_else(|| demand::is_on_nodes(now, workload, queue).then_some(ON_NODES))
}

/// Why the model cannot weigh a Workload against others, if it cannot.
pub(crate) fn in_ranking(now: Context, workload: &Workload, queue: &Queue) -> Option<Gap> {
    in_fitting(now, workload, queue).or(workload.is_boosted().then_some(BOOSTED))
}

/// Why the model cannot tell what a Workload may and must preempt, if it cannot.
pub(crate) fn in_preempting(now: Context, workload: &Workload, queue: &Queue) -> Option<Gap> {
    in_ranking(now, workload, queue).or_else(|| {
        Demand::of(now, workload, queue, Size::Full)?
            .assignments()
            .is_none()
            .then_some(MANY_FLAVORS)
    })
}
