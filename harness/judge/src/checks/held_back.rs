//! Does a job that must wait get no quota?

use super::checker::*;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Reserved, Topic::Checkpoint],
    holds_when: "A Job that the scenario says must wait gets no quota. In a rehearsal, that is a \
        probe which is larger than its queue.",
    what_to_do: "The queue admits more than it did. Look for a lost borrowing limit, or a resource \
        that the manager now leaves out of quota.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct HeldBack;

impl Checker for HeldBack {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let must_wait = &now.intents.must_wait;
        match change {
            Change::Reserved(workload, _)
                if now.cluster.belongs_to(workload, |job| must_wait.contains(job)) =>
            {
                out.violation(
                    &workload.id,
                    Cause::NotHeldBack { queue: workload.cluster_queue().to_string() },
                );
            }
            Change::Checkpoint(_) => {
                for _ in must_wait.iter().filter_map(|job| now.cluster.get(job)) {
                    out.exercise(Check::HeldBack);
                }
            }
            _ => {}
        }
    }
}
