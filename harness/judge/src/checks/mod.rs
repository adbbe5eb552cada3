//! The third stage: the checks. Each runs on every history.

use queueproof_model::check::Check;

use self::checker::{About, Checker};

mod admission_rules;
mod admitted_before_pods;
mod admitted_in_order;
mod admitted_in_time;
mod behaviour_kept;
mod charge_covers_pods;
pub(crate) mod checker;
mod checks_before_admission;
mod checks_take_effect;
mod deactivation_holds;
mod follows_job;
mod frameworks_kept;
mod gauges_are_true;
mod held_back;
mod jobs_dispatched;
mod lost_worker_retried;
mod makes_progress;
mod managed_fields;
mod manager_leads;
mod manager_not_stuck;
mod meaning_kept;
mod milestones;
mod new_job_runs;
mod objects_kept;
mod overlap;
mod preemption_is_just;
mod preempts_in_time;
mod provisioning_holds;
mod queues_stay_active;
mod quota_returned;
mod refusals_hold;
mod release_rules;
mod released_after_pods;
mod restart_changes_nothing;
mod right_flavor;
mod right_nodes;
mod right_queue;
mod runbook_completes;
mod runs_once;
mod settings_kept;
mod sides_agree;
mod spark_arithmetic;
mod started_in_time;
mod status_is_true;
mod stored_versions;
mod timers_fire;
mod topology_holds;
mod webhooks_reachable;
mod within_quota;
mod work_undisturbed;
mod workers_left_clean;

/// The module `held_back` has the `ABOUT` of that check and its checker `HeldBack`, and so on.
macro_rules! checkers {
    ($($check:ident)+) => {
        pastey::paste! {
            pub(crate) fn about(check: Check) -> About {
                [$([<$check:snake>]::ABOUT),+][check as usize]
            }

            pub(crate) fn all() -> Vec<(Check, Box<dyn Checker>)> {
                vec![$((Check::$check, Box::<[<$check:snake>]::$check>::default())),+]
            }
        }
    };
}

queueproof_model::with_every_check!(checkers);
