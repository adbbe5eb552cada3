//! Does the right manager lead at a checkpoint, with the settings that it had?

use serde_json::{Value, json};

use super::{Intents, Moment, Tally};
use crate::{
    Check,
    diff::differences,
    object::{Object, pick, take},
    placement::blocks_admission,
    release::Subject,
};

const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

pub(crate) fn leads(now: Moment, subject: &Subject, tally: &mut Tally) {
    let check = Check::ManagerLeads;
    tally.exercise(check);
    let leaders: Vec<_> = now.world.leaders(now.ms).collect();
    let name = subject.short_name();
    if leaders.is_empty() {
        tally.violation(check, "Lease", format!("no manager leads, where {name} should"));
    }
    for pod in &leaders {
        let statuses = pod.list("status.containerStatuses").iter();
        let restarts = statuses.filter_map(|it| it["restartCount"].as_u64()).max().unwrap_or(0);
        let problem = if leaders.len() > 1 {
            format!("is one of {} managers that lead", leaders.len())
        } else if !subject.runs_in(pod) {
            format!("leads, and is not {name} ({})", subject.image)
        } else if restarts >= RESTARTS_OF_A_CRASH_LOOP {
            format!("leads, and has crashed {restarts} times")
        } else if !pod.is("Ready") {
            "holds the lease, and is not ready".into()
        } else {
            if restarts > 0 {
                tally.note(check, pod.id(), "leads, and has been restarted".into());
            }
            continue;
        };
        tally.violation(check, pod.id(), problem);
    }
}

/// The settings that the admission checks take on trust. Were they to change unseen, they would
/// excuse the very damage that they do.
pub(crate) fn trusted_settings(now: Moment) -> Value {
    let config = now.world.manager_config(now.ms);
    let mut settings = pick(config, &["resources", "managedJobsNamespaceSelector"]);
    settings["manageJobsWithoutQueueName"] = json!(config["manageJobsWithoutQueueName"] == true);
    settings["waitForPodsReady"] = json!({"blockAdmission": blocks_admission(config)});
    settings["queuesSpark"] = json!(now.queues_spark);
    settings
}

pub(crate) fn settings_kept(before: &Value, after: &Value, intents: &Intents, tally: &mut Tally) {
    tally.exercise(Check::SettingsKept);
    // To begin to queue Spark excuses nothing, and to cease would.
    let queued_spark = before["queuesSpark"] == true;
    let [before, after] = [before, after].map(|settings| {
        let mut settings = settings.clone();
        if !queued_spark {
            take(&mut settings, "queuesSpark");
        }
        if let Some(Value::Array(excluded)) =
            settings.pointer_mut("/resources/excludeResourcePrefixes")
        {
            excluded.retain(|it| !intents.excluded.iter().any(|intended| it == intended));
        }
        settings
    });
    for difference in differences(&before, &after) {
        tally.violation(Check::SettingsKept, "Configuration", difference.to_string());
    }
}
