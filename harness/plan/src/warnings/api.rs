//! What follows from the versions of Kueue's API.

use std::collections::BTreeSet;

use queueproof_model::object::{GROUP, Object, crd_name, kueue_kinds};
use serde_json::Value;

use super::{
    rule::{Found, Level, Note, Rule, WarningId, objects_of, warn},
    upgrade::{Upgrade, among_the_queues, ids},
};
use crate::route::alpha_kinds;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("alpha-objects"),
        harm: "Cohorts and Topologies at v1alpha1 are lost with their CRDs.",
        handling: "It converts them in place.",
        find: |upgrade| {
            let kinds = upgrade.alpha_kinds();
            let harm = "No release converts v1alpha1. The new CRD is refused, and deleting the old one deletes these objects.";
            let fix = "The script converts them in place while no manager runs.";
            warn(Level::Handled, kinds.into_iter().flat_map(|it| upgrade.all(it)), harm, fix)
        },
        notes: &[
            Note {
                since: &["0.13.0"],
                says: "Cohorts leave v1alpha1, and their parent becomes parentName.",
                affects: |it| it.all("Cohort"),
                unseen: among_the_queues,
                advice: None,
            },
            Note {
                since: &["0.14.0"],
                says: "Topologies leave v1alpha1.",
                affects: |it| it.all("Topology"),
                unseen: among_the_queues,
                advice: None,
            },
        ],
    },
    Rule {
        id: WarningId("stored-version"),
        harm: "The API server refuses the new CRDs while objects are stored in a version that those lack.",
        handling: "It writes every object again.",
        find: |it| it.stored_versions(),
        notes: &[Note {
            since: &["0.15.0"],
            says: "The API gets the version v1beta2, in which objects are stored from 0.16.",
            affects: |it| objects_of(it.stored_versions()),
            unseen: among_the_queues,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("stale-managed-fields"),
        harm: "Server-side apply fails on objects whose managedFields name a version that is gone, so Workloads never finish.",
        handling: "It moves those entries to the new version.",
        find: |it| it.managed_fields(),
        notes: &[],
    },
    Rule {
        id: WarningId("version-not-served"),
        harm: "Your manifests and clients still write a version that is no longer served.",
        handling: "Nothing.",
        find: |it| it.version_not_served(),
        notes: &[Note {
            since: &["0.20.0"],
            says: "v1beta1 is no longer served.",
            affects: |it| objects_of(it.version_not_served()),
            unseen: |_| {
                Some("kubectl get --raw /metrics | grep 'apiserver_request_total.*kueue.*v1beta1'")
            },
            advice: None,
        }],
    },
];

impl Upgrade<'_> {
    fn alpha_kinds(&self) -> Vec<&'static str> {
        let (from, to) = self.ends();
        alpha_kinds(from, to)
    }

    fn stored_versions(&self) -> Vec<Found> {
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
        let objects = kinds.iter().map(|it| format!("CustomResourceDefinition/{it}"));
        let harm = format!(
            "Objects may be stored as {versions}, which {} cannot read, so the API server refuses its CRDs.",
            to.title()
        );
        let fix = "The script writes every object again under a release that reads both versions, and only then edits storedVersions.";
        warn(Level::Handled, objects, harm, fix)
    }

    /// The entries of an object's `managedFields` whose version the target does not have.
    fn stale_entries<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        let entries = object.list("metadata.managedFields").iter();
        entries.filter(|it| !self.route.to().api.reads(object.kind(), it.version())).collect()
    }

    fn managed_fields(&self) -> Vec<Found> {
        let (to, alpha) = (self.route.to(), self.alpha_kinds());
        let is_stale = |it: &Value| {
            !self.stale_entries(it).is_empty() || !to.api.reads(it.kind(), it.version())
        };
        let converted = self.cluster.of_kueue(GROUP).filter(|it| !alpha.contains(&it.kind()));
        let harm = format!(
            "Their managedFields name a version that {} does not have. Server-side apply then fails on them, so a Workload never finishes.",
            to.title()
        );
        let fix = "The script moves those entries to the new version while the old one can still be converted.";
        warn(Level::Handled, ids(converted.filter(|it| is_stale(it))), harm, fix)
    }

    fn version_not_served(&self) -> Vec<Found> {
        let to = self.route.to();
        let is_kueues = |entry: &Value| {
            ["kueue", "manager"].iter().any(|it| entry.text("manager").starts_with(it))
        };
        let mut writers = BTreeSet::new();
        let objects = self.cluster.of_kueue(GROUP).filter(|object| {
            let others =
                Vec::from_iter(self.stale_entries(object).into_iter().filter(|it| !is_kueues(it)));
            writers.extend(others.iter().map(|it| it.text("manager").to_owned()));
            !others.is_empty()
                || object.uid().is_empty() && !to.api.reads(object.kind(), object.version())
        });
        let objects = ids(objects);
        let writers = match writers.is_empty() {
            true => "their manifests".into(),
            false => Vec::from_iter(writers).join(", "),
        };
        let harm = format!(
            "They were written in a version that {} does not serve, by {writers}. Such writes will fail.",
            to.title()
        );
        let fix = format!(
            "Move your clients to {}, and your manifests with `queueproof convert --to {}`.",
            to.api.stored, to.name
        );
        warn(Level::Note, objects, harm, fix)
    }
}
