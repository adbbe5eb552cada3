//! Can the release that should run read what etcd holds?

use queueproof_model::{object::KINDS, release::Subject};

use super::checker::*;
use crate::{
    state::change::Hop,
    view::{Crd, Name, Object},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Checkpoint],
    holds_when: "Each CRD stores the release's version, serves none that its webhook cannot \
        convert, and has no webhook that the release lacks. `status.storedVersions` and the bytes \
        in etcd are at versions that the release reads, and the first lists the second.",
    what_to_do: "While a release runs that serves both versions, rewrite every object with an \
        empty patch. Only then take the old version out of `status.storedVersions`. Replace CRDs \
        whole, because a merge keeps parts of the old ones.",
    needs_every_write: false,
    timed_by: None,
    needs_manager: true,
};

#[derive(Default)]
pub(super) struct StoredVersions;

impl Checker for StoredVersions {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let Change::Checkpoint(Hop { subject, .. }) = change else { return };
        for (kind, _) in KINDS.into_iter().filter(|_| !subject.is_unlisted()) {
            let Some(crd) = now.cluster.live_crd_of(kind) else { continue };
            check_crd(crd, kind, subject, out);
            for object in now.cluster.all::<Object>(kind) {
                out.exercise(Check::StoredVersions);
                // The API server converts what it returns, so there only the CRD tells what is stored.
                if now.manifest.through_api {
                    continue;
                }
                let version = object.api_version.rsplit('/').next().unwrap_or_default().to_owned();
                if !subject.release.api.reads(kind, &version) {
                    let release = subject.short_name();
                    out.violation(&object.id, Cause::StoredAtUnknownVersion { version, release });
                } else if !crd.status.stored_versions.iter().any(|it| *it == version) {
                    out.violation(&object.id, Cause::PrunedBeforeRewrite { version });
                }
            }
        }
    }
}

fn check_crd(crd: &Crd, kind: &str, subject: &Subject, out: &mut Findings) {
    let (api, release, versions) =
        (&subject.release.api, || subject.short_name(), &crd.spec.versions);
    let mut violation = |cause| out.violation(&crd.id, cause);
    let storage = versions.iter().find(|it| it.storage).map_or("nothing", |it| &it.name);
    let wanted = api.stored_version(kind);
    if storage != wanted {
        violation(Cause::WrongStorageVersion {
            version: storage.into(),
            release: release(),
            wanted: wanted.into(),
        });
    }
    let has_webhook = crd.has_webhook();
    let is_foreign =
        api.webhook_kinds.as_ref().is_some_and(|kinds| !kinds.iter().any(|it| it == kind));
    if has_webhook && is_foreign && versions.len() > 1 {
        violation(Cause::LeftoverWebhook { release: release() });
    }
    let is_unknown = |version: &&str| !api.reads(kind, version);
    let converted = versions.iter().filter(|it| has_webhook && it.served);
    for version in converted.map(|it| it.name.as_str()).filter(is_unknown) {
        violation(Cause::ServedVersionUnknown { version: version.into(), release: release() });
    }
    for version in crd.status.stored_versions.iter().map(Name::as_str).filter(is_unknown) {
        violation(Cause::StoredVersionUnknown { version: version.into(), release: release() });
    }
}
