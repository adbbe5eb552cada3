//! Was what must be refused refused, and with no change?

use queueproof_model::history::{Event, Intent};
use wildmatch::WildMatch;

use super::checker::*;
use crate::view::Crd;

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::Event],
    holds_when: "What must be refused is refused in the given words, and meanwhile nothing changes \
        in etcd but statuses, leases and events. A CRD's `storedVersions` counts as a change.",
    what_to_do: "Make the step check its conditions before its first write. The check cannot tell \
        who wrote, so another controller's write during the attempt fails it too.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct RefusalsHold {
    /// What has changed in the attempt that is under way.
    attempt: Option<Vec<String>>,
}

impl Checker for RefusalsHold {
    fn on(&mut self, _: Context, change: Change, out: &mut Findings) {
        match (change, &mut self.attempt) {
            // These are the one part of any status that a runbook writes.
            (Change::Written(write), Some(changed)) if let Some(crd) = write.of::<Crd>() => {
                let [old, new] =
                    [crd.old, crd.new].map(|it| it.map(|it| &it.status.stored_versions));
                changed.extend(
                    (old != new).then(|| format!("the stored versions of {}", write.id.name)),
                );
            }
            (Change::Event(event), _) => self.on_event(event, out),
            _ => {}
        }
    }
}

impl RefusalsHold {
    fn on_event(&mut self, event: &Event, out: &mut Findings) {
        match (event, &mut self.attempt) {
            (Event::Touch(key), Some(changed)) => changed.push(key.clone()),
            (Event::Intent(Intent::Attempts), None) => self.attempt = Some(Vec::new()),
            (Event::Intent(Intent::Attempted { refusal, wanted }), Some(changed)) => {
                changed.dedup();
                out.exercise(Check::RefusalsHold);
                let (step, wanted) = (format!("Step/{}", out.step), wanted.clone());
                match (refusal.clone(), changed.first().cloned()) {
                    (None, _) => out.violation(step, Cause::NotRefused { wanted }),
                    (Some(said), _) if !WildMatch::new(&wanted).matches(&said) => {
                        out.violation(step, Cause::RefusedOtherwise { wanted, said })
                    }
                    (Some(said), None) => out.note(step, Cause::Refused { said }),
                    (_, Some(first)) => {
                        out.violation(step, Cause::RefusedTooLate { changes: changed.len(), first })
                    }
                }
                self.attempt = None;
            }
            (Event::Intent(Intent::Attempts | Intent::Attempted { .. }), _) => {
                out.doubt("the history has an attempt with no beginning, or inside another".into())
            }
            (Event::End, Some(_)) if out.doubts.is_empty() => {
                out.doubt("the history ends in the middle of an attempt".into())
            }
            _ => {}
        }
    }
}
