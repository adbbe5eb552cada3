//! The third stage: the checks. Each runs on every history.

use std::collections::BTreeMap;

use queueproof_model::check::Check;

use checker::{About, Checker};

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

/// In the order of [`Check::ALL`].
pub(crate) fn all() -> Vec<Box<dyn Checker>> {
    vec![
        Box::new(objects_kept::ObjectsKept::default()),
        Box::new(meaning_kept::MeaningKept::default()),
        Box::new(queues_stay_active::QueuesStayActive),
        Box::new(work_undisturbed::WorkUndisturbed::default()),
        Box::new(stored_versions::StoredVersions),
        Box::new(managed_fields::ManagedFields),
        Box::new(manager_leads::ManagerLeads),
        Box::new(webhooks_reachable::WebhooksReachable),
        Box::new(settings_kept::SettingsKept::default()),
        Box::new(runbook_completes::RunbookCompletes::default()),
        Box::new(refusals_hold::RefusalsHold::default()),
        Box::new(admitted_before_pods::AdmittedBeforePods::default()),
        Box::new(checks_before_admission::ChecksBeforeAdmission),
        Box::new(within_quota::WithinQuota::default()),
        Box::new(right_queue::RightQueue),
        Box::new(right_nodes::RightNodes::default()),
        Box::new(held_back::HeldBack),
        Box::new(charge_covers_pods::ChargeCoversPods),
        Box::new(admitted_in_time::AdmittedInTime::default()),
        Box::new(started_in_time::StartedInTime::default()),
        Box::new(status_is_true::StatusIsTrue),
        Box::new(spark_arithmetic::SparkArithmetic),
        Box::new(rules::Rules::new(rules::ADMISSION)),
        Box::new(behaviour_kept::BehaviourKept::default()),
        Box::new(new_job_runs::NewJobRuns),
        Box::new(admitted_in_order::AdmittedInOrder::default()),
        Box::new(preemption_is_just::PreemptionIsJust::default()),
        Box::new(preempts_in_time::PreemptsInTime::default()),
        Box::new(makes_progress::MakesProgress::default()),
        Box::new(right_flavor::RightFlavor::default()),
        Box::new(topology_holds::TopologyHolds::default()),
        Box::new(checks_take_effect::ChecksTakeEffect::default()),
        Box::new(timers_fire::TimersFire::default()),
        Box::new(deactivation_holds::DeactivationHolds::default()),
        Box::new(quota_returned::QuotaReturned),
        Box::new(released_after_pods::ReleasedAfterPods::default()),
        Box::new(rules::Rules::new(rules::RELEASE)),
    ]
}

pub(crate) fn descriptions() -> BTreeMap<Check, About> {
    all().iter().map(|it| (it.about().check, it.about())).collect()
}

#[test]
fn each_check_is_in_the_list_once() {
    assert_eq!(Vec::from_iter(all().iter().map(|it| it.about().check)), Check::ALL);
}
