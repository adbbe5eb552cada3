//! Did each step of the upgrade complete?

use queueproof_model::history::Event;

use super::checker::*;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::Checkpoint],
    holds_when: "No step fails that the scenario goes on from, and a rehearsed script ends with \
        exit code 0. A step that stops the scenario makes it inconclusive.",
    what_to_do: "The finding quotes the error. A script's own output is in `logs/script.log` in \
        the run folder.",
    needs_every_write: false,
    timed_by: Some(Bound::Act),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct RunbookCompletes {
    /// For how long the machine has stalled in this step.
    stalled_ms: u64,
}

impl Checker for RunbookCompletes {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let event = match change {
            Change::Event(event) => event,
            Change::Checkpoint(hop) if hop.before.is_some() => {
                return out.exercise(Check::RunbookCompletes);
            }
            _ => return,
        };
        match event {
            Event::Step(_) => self.stalled_ms = 0,
            Event::Stall(for_ms) => self.stalled_ms = self.stalled_ms.saturating_add(*for_ms),
            Event::Setback { object: None, error }
                if self.stalled_ms > now.manifest.bounds.act_ms / 4 =>
            {
                out.doubt(format!("Step/{} failed while the machine stalled: {error}", out.step));
            }
            Event::Setback { object, error } => {
                out.exercise(Check::RunbookCompletes);
                let cause = Cause::StepFailed { error: error.clone(), refused: object.is_some() };
                let object =
                    object.as_ref().map_or(format!("Step/{}", out.step), ToString::to_string);
                out.violation(object, cause);
            }
            _ => {}
        }
    }
}
