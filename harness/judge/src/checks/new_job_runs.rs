//! Does Kueue still work at all?

use queueproof_model::history::Event;

use super::checker::*;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event],
    holds_when: "At the end of a rehearsal, a new Job in a queue of its own is suspended by the \
        webhook, admitted, run and released. Under a manager that does not queue Jobs, it is a \
        plain pod, or else one of your own jobs that must be admitted and start.",
    what_to_do: "The upgrade has left a Kueue that cannot run jobs. The finding says where the job \
        got stuck. Check the manager's log, its RBAC rules and its webhook configurations.",
    needs_every_write: false,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct NewJobRuns;

impl Checker for NewJobRuns {
    fn on(&mut self, _: Context, change: Change, out: &mut Findings) {
        let Change::Event(Event::NewJob { object, failure }) = change else { return };
        out.exercise(Check::NewJobRuns);
        if let Some(failure) = failure.clone() {
            out.violation(object, Cause::NewJobStuck { failure });
        }
    }
}
