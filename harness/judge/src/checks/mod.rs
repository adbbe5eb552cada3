//! The third stage: the checks. Each runs on every history.

use std::collections::BTreeMap;

use queueproof_model::check::Check;

use self::{
    checker::{About, Checker},
    rules as admission_rules, rules as release_rules,
};

mod admitted_before_pods;
mod admitted_in_order;
mod admitted_in_time;
mod behaviour_kept;
mod charge_covers_pods;
pub(crate) mod checker;
mod checks_before_admission;
mod checks_take_effect;
mod deactivation_holds;
mod frameworks_kept;
mod held_back;
mod makes_progress;
mod managed_fields;
mod manager_leads;
mod meaning_kept;
mod milestones;
mod new_job_runs;
mod objects_kept;
mod overlap;
mod preemption_is_just;
mod preempts_in_time;
mod queues_stay_active;
mod quota_returned;
mod refusals_hold;
mod released_after_pods;
mod right_flavor;
mod right_nodes;
mod right_queue;
mod rules;
mod runbook_completes;
mod settings_kept;
mod spark_arithmetic;
mod started_in_time;
mod status_is_true;
mod stored_versions;
mod timers_fire;
mod topology_holds;
mod webhooks_reachable;
mod within_quota;
mod work_undisturbed;

/// The checker of `held-back` is the type `HeldBack` of the module `held_back`, and so on.
macro_rules! checkers {
    ($($check:ident)+) => {
        pastey::paste! { vec![$((Check::$check, Box::<[<$check:snake>]::$check>::default())),+] }
    };
}

pub(crate) fn all() -> Vec<(Check, Box<dyn Checker>)> {
    queueproof_model::with_every_check!(checkers)
}

pub(crate) fn descriptions() -> BTreeMap<Check, About> {
    all().iter().map(|(check, checker)| (*check, checker.about())).collect()
}
