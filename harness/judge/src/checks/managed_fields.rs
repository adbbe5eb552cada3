//! Can the release that should run still write to every object?

use queueproof_model::object::{KINDS, Object as _};

use super::checker::*;
use crate::{state::change::Hop, view::Object};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Checkpoint],
    holds_when: "No `managedFields` entry is at a version that the release cannot convert. Where \
        no webhook is needed to convert it, that is a note.",
    what_to_do: "Before the upgrade, while the old manager can still convert them, change the \
        `apiVersion` of those entries to the new version, as `queueproof upgrade` does. Do not \
        remove them: nobody would then own a Workload's `status.admission`, and no eviction could \
        clear it.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct ManagedFields;

impl Checker for ManagedFields {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::Checkpoint(Hop { subject, .. }) = change else { return };
        for (kind, _) in KINDS.into_iter().filter(|_| !subject.is_unlisted()) {
            let Some(crd) = now.cluster.live_crd_of(kind) else { continue };
            // Without a webhook the API server converts by itself, to any version that the CRD names.
            let is_harmless = |version: &str| {
                !crd.has_webhook() && crd.spec.versions.iter().any(|it| it.name == version)
            };
            for object in now.cluster.all::<Object>(kind) {
                out.exercise(Check::ManagedFields);
                let whole = object.json();
                let entries = whole.list("metadata.managedFields").iter();
                for entry in entries.filter(|it| !subject.release.api.reads(kind, it.version())) {
                    let (manager, version) = (entry.text("manager").into(), entry.version().into());
                    if is_harmless(entry.version()) {
                        out.note(&object.id, Cause::HarmlessManagedFields { manager, version });
                    } else {
                        let release = subject.short_name();
                        out.violation(
                            &object.id,
                            Cause::StaleManagedFields { manager, version, release },
                        );
                    }
                }
            }
        }
    }
}
