//! Can the release that should run read what etcd holds?

use queueproof_model::{
    cause::Cause,
    check::Check,
    object::{KINDS, Object},
    release::Subject,
};
use serde_json::Value;

use crate::{
    checker::{About, Checker, Hop},
    findings::Findings,
    moment::Moment,
};

pub(super) struct StoredVersions;

impl Checker for StoredVersions {
    fn about(&self) -> About {
        About {
            check: Check::StoredVersions,
            holds_when: "Each CRD stores the release's version, serves none that its webhook cannot \
                convert, and has no webhook that the release lacks. `status.storedVersions` and \
                the bytes in etcd are at versions that the release reads, and the first lists \
                the second.",
            what_to_do: "While a release runs that serves both versions, rewrite every object with an \
                empty patch. Only then take the old version out of `status.storedVersions`. \
                Replace CRDs whole, because a merge keeps parts of the old ones.",
            needs_every_write: false,
            timed_by: None,
            needs_manager: true,
        }
    }

    fn on_checkpoint(&mut self, now: Moment, Hop { subject, .. }: Hop, out: &mut Findings) {
        for (kind, _) in KINDS.into_iter().filter(|_| !subject.is_unlisted()) {
            let Some(crd) = now.cluster.live_crd_of(kind) else { continue };
            check_crd(crd, kind, subject, out);
            for object in now.cluster.all(kind) {
                out.exercise(Check::StoredVersions);
                // The API server converts what it returns, so there only the CRD tells what is stored.
                if now.manifest.through_api {
                    continue;
                }
                let version = object.version().to_owned();
                if !subject.release.api.reads(kind, &version) {
                    let release = subject.short_name();
                    out.violation(object.id(), Cause::StoredAtUnknownVersion { version, release });
                } else if !crd.list("status.storedVersions").iter().any(|it| *it == version) {
                    out.violation(object.id(), Cause::PrunedBeforeRewrite { version });
                }
            }
        }
    }
}

fn check_crd(crd: &Value, kind: &str, subject: &Subject, out: &mut Findings) {
    let (api, release, versions) =
        (&subject.release.api, || subject.short_name(), crd.list("spec.versions"));
    let mut violation = |cause| out.violation(crd.id(), cause);
    let storage =
        versions.iter().find(|it| it["storage"] == true).map_or("nothing", |it| it.text("name"));
    let wanted = api.stored_version(kind);
    if storage != wanted {
        violation(Cause::WrongStorageVersion {
            version: storage.into(),
            release: release(),
            wanted: wanted.into(),
        });
    }
    let has_webhook = crd.text("spec.conversion.strategy") == "Webhook";
    let is_foreign =
        api.webhook_kinds.as_ref().is_some_and(|kinds| !kinds.iter().any(|it| it == kind));
    if has_webhook && is_foreign && versions.len() > 1 {
        violation(Cause::LeftoverWebhook { release: release() });
    }
    let is_unknown = |version: &&str| !api.reads(kind, version);
    let converted = versions.iter().filter(|it| has_webhook && it["served"] == true);
    for version in converted.map(|it| it.text("name")).filter(is_unknown) {
        violation(Cause::ServedVersionUnknown { version: version.into(), release: release() });
    }
    for version in
        crd.list("status.storedVersions").iter().filter_map(Value::as_str).filter(is_unknown)
    {
        violation(Cause::StoredVersionUnknown { version: version.into(), release: release() });
    }
}
