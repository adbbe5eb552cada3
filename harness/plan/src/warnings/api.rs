//! What follows from the versions of Kueue's API.

use std::collections::BTreeSet;

use queueproof_model::object::{Object, crd_name, kueue_kinds};
use serde_json::Value;

use super::{Level, Upgrade, Warning, ids, warn};
use crate::route::alpha_kinds;

impl Upgrade<'_> {
    fn alpha_kinds(&self) -> Vec<&'static str> {
        let (from, to) = self.ends();
        alpha_kinds(from, to)
    }

    pub(super) fn alpha_objects(&self) -> Option<Warning> {
        let kinds = self.alpha_kinds();
        warn(
            "alpha-objects",
            Level::Handled,
            ids(self.cluster.of_kueue().filter(|it| kinds.contains(&it.kind()))),
            "No release converts v1alpha1. The new CRD is refused, and deleting the old one deletes these objects.",
            "The script converts them in place while no manager runs.",
        )
    }

    pub(super) fn stored_versions(&self) -> Option<Warning> {
        let ((from, to), alpha) = (self.ends(), self.alpha_kinds());
        let (mut kinds, mut versions) = (Vec::new(), BTreeSet::new());
        for kind in kueue_kinds().filter(|it| !alpha.contains(it)) {
            let seen = self.cluster.installation.stored_versions.get(kind).into_iter().flatten();
            let all = seen.map(String::as_str).chain([from.api.stored_version(kind)]);
            let unread = Vec::from_iter(all.filter(|it| !to.api.reads(kind, it)));
            kinds.extend(crd_name(kind).filter(|_| !unread.is_empty()));
            versions.extend(unread);
        }
        let versions = Vec::from_iter(versions).join(" and ");
        warn(
            "stored-version",
            Level::Handled,
            kinds.iter().map(|it| format!("CustomResourceDefinition/{it}")),
            format!(
                "Objects may be stored as {versions}, which {} cannot read, so the API server refuses its CRDs.",
                to.title()
            ),
            "The script writes every object again under a release that reads both versions, and only then edits storedVersions.",
        )
    }

    /// The entries of an object's `managedFields` whose version the target does not have.
    fn stale_entries<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        let entries = object.list("metadata.managedFields").iter();
        entries.filter(|it| !self.route.to().api.reads(object.kind(), it.version())).collect()
    }

    pub(super) fn managed_fields(&self) -> Option<Warning> {
        let (to, alpha) = (self.route.to(), self.alpha_kinds());
        let is_stale = |it: &&Value| {
            !self.stale_entries(it).is_empty() || !to.api.reads(it.kind(), it.version())
        };
        warn(
            "stale-managed-fields",
            Level::Handled,
            ids(self.cluster.of_kueue().filter(|it| !alpha.contains(&it.kind())).filter(is_stale)),
            format!(
                "Their managedFields name a version that {} does not have. Server-side apply then fails on them, so a Workload never finishes.",
                to.title()
            ),
            "The script moves those entries to the new version while the old one can still be converted.",
        )
    }

    pub(super) fn version_not_served(&self) -> Option<Warning> {
        let to = self.route.to();
        let is_kueues = |entry: &Value| {
            ["kueue", "manager"].iter().any(|it| entry.text("manager").starts_with(it))
        };
        let mut writers = BTreeSet::new();
        let objects = self.cluster.of_kueue().filter(|object| {
            let others =
                Vec::from_iter(self.stale_entries(object).into_iter().filter(|it| !is_kueues(it)));
            writers.extend(others.iter().map(|it| it.text("manager")));
            !others.is_empty()
                || object.uid().is_empty() && !to.api.reads(object.kind(), object.version())
        });
        let objects = ids(objects);
        let writers = if writers.is_empty() {
            "their manifests".into()
        } else {
            Vec::from_iter(writers).join(", ")
        };
        warn(
            "version-not-served",
            Level::Note,
            objects,
            format!(
                "They were written in a version that {} does not serve, by {writers}. Such writes will fail.",
                to.title()
            ),
            format!("Move your manifests and clients to {}.", to.api.stored),
        )
    }
}
