//! The faults that the target is known to have, and what it is known to do differently.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    config::TOPOLOGY_GATE,
    jobs::{JobKind, POD, STATEFUL_SET},
    object::Object,
    release::Circumstance,
};
use queueproof_store::KnownDifference;

use super::{
    rule::{Found, Level, Rule, WarningId, warn},
    upgrade::{MANAGER, Upgrade, manager_if},
};

pub(crate) const KNOWN_FAULT: WarningId = WarningId("known-fault");
pub(crate) const KNOWN_DIFFERENCE: WarningId = WarningId("known-difference");

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: KNOWN_FAULT,
        harm: "The target has a known fault that your configuration can meet.",
        handling: "Nothing. The plan names the first release that mends it.",
        find: |it| it.known_faults(),
        notes: &[],
    },
    Rule {
        id: KNOWN_DIFFERENCE,
        harm: "The target is known to treat some jobs differently, and your configuration can meet that.",
        handling: "Nothing. No setting brings the old behaviour back.",
        find: |it| it.known_differences(),
        notes: &[],
    },
];

impl Upgrade<'_> {
    fn known_faults(&self) -> Vec<Found> {
        let ((from, to), mut found) = (self.ends(), Vec::new());
        let met =
            self.route.faults.iter().filter(|it| self.can_meet(it.0.cause.kinds(), it.0.needs));
        let mut unchanged = BTreeSet::new();
        for (id, (fault, mended_in)) in BTreeMap::from_iter(met.map(|it| (&*it.0.id, it))) {
            let fix = match mended_in {
                Some(version) => format!("Kueue {version} mends it."),
                None if !from.deviates_by(id) => "No release is known to mend it.".into(),
                None => {
                    unchanged.insert(id);
                    continue;
                }
            };
            let harm = format!("{} has the fault {id}. {}", to.title(), fault.about);
            found.extend(warn(Level::Note, [MANAGER], harm, fix));
        }
        let ids = Vec::from_iter(unchanged).join(", ");
        let harm = format!("{} has these faults, as {} does: {ids}.", to.title(), from.title());
        let fix = "No release is known to mend them. `queueproof explain` says what each is.";
        found.extend(warn(Level::Note, manager_if(!ids.is_empty()), harm, fix));
        found
    }

    fn known_differences(&self) -> Vec<Found> {
        let (from, to) = self.ends();
        let all = KnownDifference::all().into_iter().filter(|it| {
            it.lies_between(&from.version, &to.version)
                && self.can_meet(it.kinds.iter().map(String::as_str).collect(), it.needs)
        });
        let note = |KnownDifference { name, about, changelog, .. }| {
            let fix = changelog.map_or("Kueue's changelog does not mention it.".into(), |it| {
                format!("Kueue's changelog has it as #{it}.")
            });
            warn(
                Level::Note,
                [MANAGER],
                format!("{} behaves differently in {name}. {about}", to.title()),
                fix,
            )
        };
        all.flat_map(note).collect()
    }

    /// What the input does not rule out may be there. `kinds` are titles of kinds of job.
    fn can_meet(&self, kinds: Vec<&str>, needs: Option<Circumstance>) -> bool {
        let (settings, to, cluster) = (self.last_settings(), self.route.to(), self.cluster);
        let has_framework = |kind: &JobKind| kind.integration.is_some_and(|it| settings.queues(it));
        let queues = |title: &str| match JobKind::served().find(|it| it.title == title) {
            Some(kind) if kind.is_spark => settings.queues_spark(to),
            Some(kind) if *kind != POD => has_framework(kind),
            // Pods, alone or in a group. Kueue queues those of a StatefulSet as a group.
            _ => has_framework(&POD) || has_framework(&STATEFUL_SET),
        };
        (kinds.is_empty() || kinds.into_iter().any(queues))
            && needs.is_none_or(|it| match it {
                Circumstance::AdmissionFairSharing => settings.config.has("admissionFairSharing"),
                Circumstance::AdmissionChecks => cluster.all("AdmissionCheck").next().is_some(),
                Circumstance::Cohorts => cluster
                    .all("ClusterQueue")
                    .any(|it| it.has("spec.cohort") || it.has("spec.cohortName")),
                Circumstance::ElasticJobs => {
                    self.settings[0].is_on("ElasticJobsViaWorkloadSlices", self.ends().0)
                }
                Circumstance::LabelledFlavors => {
                    cluster.all("ResourceFlavor").filter(|it| it.has("spec.nodeLabels")).count() > 1
                }
                Circumstance::LimitRanges => {
                    cluster.taken_at().is_none() || cluster.all("LimitRange").next().is_some()
                }
                Circumstance::Multikueue => cluster.all("MultiKueueCluster").next().is_some(),
                Circumstance::Spark => settings.queues_spark(to),
                Circumstance::StatefulSets => has_framework(&STATEFUL_SET),
                Circumstance::Topologies => {
                    settings.is_on(TOPOLOGY_GATE, to)
                        && !self.choices.drops_topology_names
                        && cluster.all("ResourceFlavor").any(|it| it.has("spec.topologyName"))
                }
                Circumstance::WaitingForPods => settings.waits_for_pods(to),
            })
    }
}
