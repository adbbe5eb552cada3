//! Can the release that should run at a checkpoint work with what etcd holds?

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Moment, Tally, Write};
use crate::{
    Check,
    history::Checkpoint,
    object::{GROUP, KINDS, Object, ObjectId, crd_name},
    release::Subject,
};

pub(crate) fn check(
    now: Moment,
    checkpoint: &Checkpoint,
    subject: &Subject,
    through_api: bool,
    tally: &mut Tally,
) {
    let served: BTreeSet<_> = checkpoint.objects.iter().map(|it| it.id()).collect();
    for (kind, plural) in KINDS {
        let id = ObjectId::new("CustomResourceDefinition", "", &format!("{plural}.{GROUP}"));
        let unreadable = checkpoint.unreadable.get(kind);
        if let Some(error) = unreadable {
            tally.violation(
                Check::ObjectsKept,
                &id,
                format!("its objects cannot be read: {error}"),
            );
        }
        let Some(crd) = now.world.get(&id).filter(|crd| !crd.is_terminating()) else {
            tally.violation(Check::ObjectsKept, &id, "is gone or terminating".into());
            continue;
        };
        definition(crd, kind, subject, tally);
        for object in now.world.all(kind) {
            if unreadable.is_none() && !through_api && !served.contains(&object.id()) {
                let message = "is in etcd, and the API server does not return it".into();
                tally.violation(Check::ObjectsKept, object.id(), message);
            }
            // The API server converts what it returns, so only the CRD speaks of what is stored.
            if through_api {
                tally.exercise(Check::StoredVersions);
            } else {
                bytes(object, crd, subject, tally);
            }
            managed_fields(object, crd, subject, tally);
        }
    }
}

/// The Helm release whose uninstall would delete a CRD.
fn owning_release(crd: &Value) -> Option<&str> {
    let annotations = crd.at("metadata.annotations");
    annotations["meta.helm.sh/release-name"]
        .as_str()
        .filter(|_| annotations["helm.sh/resource-policy"] != "keep")
}

/// Notes each object that is deleted because its CRD is.
pub(crate) fn on_write(now: Moment, write: Write, tally: &mut Tally) {
    let is_going = write.new.is_none_or(Object::is_terminating);
    let crd = crd_name(&write.id.kind)
        .filter(|_| is_going)
        .and_then(|it| now.world.find("CustomResourceDefinition", "", &it));
    if let Some(crd) = crd.filter(|it| it.is_terminating()) {
        let owner = owning_release(crd)
            .map(|it| format!(", which Helm release {it} owned,"))
            .unwrap_or_default();
        tally.causes.insert(write.id.clone(), format!(", because its CRD{owner} was deleted"));
    }
}

fn definition(crd: &Value, kind: &str, subject: &Subject, tally: &mut Tally) {
    let (check, api, name) = (Check::StoredVersions, &subject.release.api, subject.short_name());
    let storage = crd.list("spec.versions").iter().find(|it| it["storage"] == true);
    let (storage, wanted) =
        (storage.map_or("nothing", |it| it.text("name")), api.stored_version(kind));
    if storage != wanted {
        tally.violation(check, crd.id(), format!("stores {storage}, and {name} stores {wanted}"));
    }
    let has_webhook = crd.text("spec.conversion.strategy") == "Webhook";
    let is_foreign =
        api.webhook_kinds.as_ref().is_some_and(|kinds| !kinds.iter().any(|it| it == kind));
    if has_webhook && is_foreign && crd.list("spec.versions").len() > 1 {
        tally.violation(
            check,
            crd.id(),
            format!("has a leftover conversion webhook, and {name} has none for this kind"),
        );
    }
    if let Some(release) = owning_release(crd) {
        let message = format!(
            "belongs to Helm release {release}, whose uninstall would delete all its objects"
        );
        tally.note(Check::ObjectsKept, crd.id(), message);
    }
    for version in
        crd.list("spec.versions").iter().filter(|it| it["served"] == true).map(|it| it.text("name"))
    {
        if has_webhook && !api.reads(kind, version) {
            tally.violation(
                check,
                crd.id(),
                format!("serves {version}, which {name} cannot convert"),
            );
        }
    }
    for version in crd.list("status.storedVersions").iter().filter_map(Value::as_str) {
        if !api.reads(kind, version) {
            let message =
                format!("status.storedVersions lists {version}, which {name} cannot read");
            tally.violation(check, crd.id(), message);
        }
    }
}

fn bytes(object: &Value, crd: &Value, subject: &Subject, tally: &mut Tally) {
    tally.exercise(Check::StoredVersions);
    let version = object.version();
    let problem = if !subject.release.api.reads(object.kind(), version) {
        format!("which {} cannot read", subject.short_name())
    } else if !crd.list("status.storedVersions").iter().any(|it| it == version) {
        "which was pruned from its CRD's status.storedVersions before the rewrite".into()
    } else {
        return;
    };
    tally.violation(
        Check::StoredVersions,
        object.id(),
        format!("etcd holds it as {version}, {problem}"),
    );
}

fn managed_fields(object: &Value, crd: &Value, subject: &Subject, tally: &mut Tally) {
    let check = Check::ManagedFields;
    tally.exercise(check);
    for entry in object.list("metadata.managedFields") {
        let version = entry.version();
        if subject.release.api.reads(object.kind(), version) {
            continue;
        }
        let stale =
            format!("the managedFields entry of {:?} is at {version}", entry.text("manager"));
        // Without a webhook the API server converts by itself, to any version that the CRD names.
        let harmless = crd.text("spec.conversion.strategy") != "Webhook"
            && crd.list("spec.versions").iter().any(|it| it["name"] == version);
        if harmless {
            tally.note(
                check,
                object.id(),
                format!("{stale}, which is harmless while its CRD names it"),
            );
        } else {
            let name = subject.short_name();
            let message = format!(
                "{stale}, which {name} cannot convert, so every server-side apply to it fails"
            );
            tally.violation(check, object.id(), message);
        }
    }
}
