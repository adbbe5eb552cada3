//! Does the right manager lead at a checkpoint?

use super::{Moment, Tally};
use crate::{Check, object::Object, release::Subject};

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
        let restarts =
            restarts.saturating_sub(now.world.past(pod).map_or(0, |it| it.earlier_restarts));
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
