//! The gates and settings that a later release refuses or loses.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    config::{TOPOLOGY_GATE, frameworks},
    effective::{POD_OPTIONS, WAITING_OFF},
    jobs::{self, JobKind},
    object::Object,
    release::Trait,
};
use serde_json::Value;

use super::{
    rule::{Found, Level, Note, Rule, WarningId, objects_of, warn},
    upgrade::{MANAGER, Upgrade, among_the_queues, among_the_settings, ids, manager_if},
};
use crate::{cluster::holds, keeping::Change, settings::REMOVED};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("setting-refused"),
        harm: "The manager does not start with your configuration.",
        handling: "It converts the configuration to the new version, and does not begin if a manager still refuses it.",
        find: |it| it.refused_settings(),
        notes: &[
            Note {
                since: &["0.18.7", "0.19.3", "0.20.0"],
                says: "No transformation or device class mapping may name the resource pods.",
                affects: |it| manager_if(it.maps_pods()),
                unseen: among_the_settings,
                advice: None,
            },
            Note {
                since: &["0.20.0"],
                says: "The manager does not start if the selector of its LocalQueue metrics is not valid.",
                affects: |it| {
                    let selector = "metrics.localQueueMetrics.localQueueSelector";
                    manager_if(it.cluster.config.as_ref().is_some_and(|it| it.has(selector)))
                },
                unseen: |it| {
                    (!it.cluster.has_whole_config).then_some("kubectl get configmaps --all-namespaces --output yaml | grep localQueueSelector")
                },
                advice: Some((Level::Note, "Make sure that yours is a valid label selector.")),
            },
        ],
    },
    Rule {
        id: WarningId("setting-lost"),
        harm: "A setting is ignored, or means something else, and nothing can keep it as it is.",
        handling: "It does not begin until you accept the loss with `--accept` and the setting's path.",
        find: |it| it.lost_settings(),
        notes: &[],
    },
    Rule {
        id: WarningId("setting-kept"),
        harm: "A default changes, and with it what happens to jobs.",
        handling: "It keeps today's behaviour, by writing the setting out or by a gate.",
        find: |it| it.kept_settings(),
        notes: &[Note {
            since: &["0.19.0"],
            says: "waitForPodsReady is on by default.",
            affects: |it| {
                let lost = manager_if(it.compared.lost.contains_key("waitForPodsReady"));
                [objects_of(it.waiting_kept_off()), lost].concat()
            },
            unseen: among_the_settings,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("setting-tuned"),
        harm: "A default changes that bears on no job, or the release has a new setting or gate.",
        handling: "Nothing.",
        find: |it| it.tuned_settings(),
        notes: &[Note {
            since: &["0.20.0"],
            says: "Admission fair sharing counts usage from the reservation of quota, and no longer from admission.",
            affects: |it| ids(it.cluster.queues_ordered_by_usage()),
            unseen: among_the_queues,
            advice: Some((
                Level::Note,
                "Expect another order where jobs wait long for their admission checks.",
            )),
        }],
    },
    Rule {
        id: WarningId("gate-refused"),
        harm: "The manager does not start with a gate that is gone or locked.",
        handling: "It leaves the gate out, or renames it.",
        find: |it| it.refused_gates(),
        notes: &[
            Note {
                since: &["0.13.0"],
                says: "The gate TASProfileMostFreeCapacity is gone.",
                affects: |it| it.sets_gate("TASProfileMostFreeCapacity", None),
                unseen: among_the_settings,
                advice: None,
            },
            Note {
                since: &["0.16.0"],
                says: "The gate FlavorFungibilityImplicitPreferenceDefault is gone.",
                affects: |it| {
                    it.sets_gate("FlavorFungibilityImplicitPreferenceDefault", Some(true))
                },
                unseen: among_the_settings,
                advice: Some((
                    Level::Note,
                    "Set spec.flavorFungibility.preference in the ClusterQueues that rest on it.",
                )),
            },
        ],
    },
    Rule {
        id: WarningId("gate-needs-another"),
        harm: "The manager does not start with a new gate that needs one which you have turned off.",
        handling: "It turns the new one off too.",
        find: |it| it.dependent_gates(),
        notes: &[
            Note {
                since: &["0.18.5", "0.19.1", "0.20.0"],
                says: "With topology-aware scheduling off, TASRecomputeAssignmentWithinSchedulingCycle must be off too.",
                affects: |it| it.sets_gate(TOPOLOGY_GATE, Some(false)),
                unseen: among_the_settings,
                advice: None,
            },
            Note {
                since: &["0.20.0"],
                says: "With AdmissionFairSharing off, AdmissionFairSharingAnchorAtQuotaReservation must be off too.",
                affects: |it| it.sets_gate("AdmissionFairSharing", Some(false)),
                unseen: among_the_settings,
                advice: None,
            },
        ],
    },
    Rule {
        id: WarningId("kind-not-queued"),
        harm: "The new chart's default leaves out a kind of job that you use.",
        handling: "It keeps your list of frameworks.",
        find: |it| it.kinds_dropped(),
        notes: &[],
    },
];

impl Upgrade<'_> {
    fn refused_gates(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for (name, wanted) in self.settings[0].gates() {
            let mut later = self.route.hops.iter().map(|it| &it.release).zip(&self.settings[1..]);
            let Some((release, settings)) =
                later.rfind(|it| it.1.gates().get(&name) != Some(&wanted))
            else {
                continue;
            };
            let renamed = release.gates.get(&name).and_then(|it| it.renamed.as_ref());
            let is_on = settings.is_on(renamed.unwrap_or(&name), release);
            let fix = match renamed {
                _ if is_on != wanted => format!(
                    "The script does not keep it, so the feature will be {}. Make sure that your queues can do with that.",
                    if is_on { "on" } else { "off" }
                ),
                Some(new) => format!("The script sets {new} in its place."),
                None => "The script leaves it out, which changes nothing.".into(),
            };
            let level = if is_on == wanted { Level::Handled } else { Level::Decide };
            let harm = format!("{} refuses the feature gate {name}={wanted}.", release.title());
            found.extend(warn(level, [MANAGER], harm, fix));
        }
        found
    }

    fn dependent_gates(&self) -> Vec<Found> {
        let (to, own) = (self.route.to(), self.settings[0].gates());
        let is_added = |(name, is_on): &(String, bool)| {
            let needs = to.gates.get(name).map(|it| &it.needs[..]).unwrap_or_default();
            !is_on && !own.contains_key(name) && needs.iter().any(|it| own.get(it) == Some(&false))
        };
        let added = self.last_settings().gates().into_iter().filter(is_added);
        let added = Vec::from_iter(added.map(|it| it.0));
        let harm = format!(
            "{} turns on {}, and does not start as you have turned off a gate that is needed for that.",
            to.title(),
            added.join(", ")
        );
        let fix = "The script turns these off too.";
        warn(Level::Handled, added.first().map(|_| MANAGER), harm, fix)
    }

    fn converted_settings(&self) -> Vec<Found> {
        let (start, version) = (&self.settings[0].config, self.last_settings().config.version());
        let whole = self.cluster.config.as_ref().unwrap_or(start);
        let switched = ["waitForPodsReady.enable", "fairSharing.enable"];
        let old = Vec::from_iter(switched.into_iter().chain(REMOVED).filter(|it| whole.has(it)));
        let harm =
            format!("The configuration becomes {version}, which has no {}.", old.join(" or "));
        let fix = "The script converts it, with the same features on.";
        warn(Level::Handled, manager_if(start.version() != version && !old.is_empty()), harm, fix)
    }

    fn refused_settings(&self) -> Vec<Found> {
        let ((from, to), start) = (self.ends(), &self.settings[0].config);
        let mut refusals = self.compared.refusals.clone();
        let mut found = self.converted_settings();
        // The table says what a manager would, where that cannot be asked or is another build.
        if refusals.is_empty() {
            let excludes = start.text("resources.quotaCheckStrategy") == "IgnoreUndeclared"
                && !start.list("resources.excludeResourcePrefixes").is_empty();
            if excludes && self.is_new(Trait::RefusesNeedlessExclusions) {
                let words =
                    "quotaCheckStrategy IgnoreUndeclared cannot go with excludeResourcePrefixes";
                refusals.push((to.title(), words.into()));
            }
            if self.maps_pods() && self.is_new(Trait::RefusesMappedPods) {
                let words = "no transformation or device class mapping may name the resource pods";
                refusals.push((to.title(), words.into()));
            }
        }
        for (release, words) in refusals {
            let harm = format!("{release} does not start with this configuration: {words}.");
            let fix = "Mend that in today's configuration.";
            found.extend(warn(Level::Blocks, [MANAGER], harm, fix));
        }
        let version = self.last_settings().config.version();
        let is_unconverted = version != to.api.config && from.api.config != to.api.config;
        found.extend(warn(
            Level::Decide,
            manager_if(is_unconverted && self.compared.unchecked.contains(&to.name)),
            format!("The configuration of {} is {}, and queueproof cannot convert yours from {version}.", to.title(), to.api.config),
            "A rehearsal shows whether the new manager still reads it.",
        ));
        found
    }

    fn maps_pods(&self) -> bool {
        let names_pods = |key: &str, it: &Value| {
            key == "pods" || ["name", "input"].contains(&key) && it == "pods"
        };
        holds(&self.settings[0].config["resources"], &names_pods)
    }

    fn lost_settings(&self) -> Vec<Found> {
        let of_one = |(path, change): (&String, &Change)| {
            let instead = match path == POD_OPTIONS {
                true => "Say which pods Kueue manages with managedJobsNamespaceSelector first. ",
                false => "",
            };
            let fix = format!(
                "{instead}The script cannot keep it, and does not begin unless you give it --accept {path}."
            );
            let harm = format!("On {}, {}.", change.release, change.in_words(path));
            warn(Level::Decide, [MANAGER], harm, fix)
        };
        self.compared.lost.iter().flat_map(of_one).collect()
    }

    fn kept_settings(&self) -> Vec<Found> {
        let of_one = |(path, change): (&String, &Change)| {
            let harm = format!("By default, on {} {}.", change.release, change.in_words(path));
            let fix =
                "The script writes out what it is today. Keep that in your own configuration too.";
            warn(Level::Handled, [MANAGER], harm, fix)
        };
        self.compared.kept.iter().flat_map(of_one).chain(self.waiting_kept_off()).collect()
    }

    fn waiting_kept_off(&self) -> Vec<Found> {
        let is_added = [&self.settings[0], self.last_settings()]
            .map(|it| it.gates().contains_key(WAITING_OFF))
            == [false, true];
        let external = self.settings[0].config.list("integrations.externalFrameworks").iter();
        let objects = external.filter_map(Value::as_str).chain([MANAGER]).filter(|_| is_added);
        let harm = format!(
            "By default {} has waitForPodsReady on. It evicts each job whose pods are not ready within 30 minutes, and so every long job of a framework that never reports them as ready.",
            self.route.to().title()
        );
        let fix = format!(
            "The script sets the feature gate {WAITING_OFF}=true. Upstream means to remove that in 0.21, so configure waitForPodsReady before then."
        );
        warn(Level::Handled, objects, harm, fix)
    }

    fn tuned_settings(&self) -> Vec<Found> {
        let (from, start) = (self.ends().0, &self.settings[0]);
        let gates = self.route.hops.last().into_iter().flat_map(|it| &it.unlisted_gates);
        let gates = gates.filter(|(name, is_on)| {
            !start.gates().contains_key(*name) && start.is_on(name, from) != **is_on
        });
        let gates = gates.map(|(name, is_on)| format!("the feature gate {name} becomes {is_on}"));
        let tuned = self.compared.tuned.iter().map(|(path, it)| it.in_words(path));
        let changes = Vec::from_iter(tuned.chain(gates));
        let harm = format!("Unless you have set them, {}.", changes.join("; "));
        let fix = "Set those that you want to keep.";
        warn(Level::Note, manager_if(!changes.is_empty()), harm, fix)
    }

    fn kinds_dropped(&self) -> Vec<Found> {
        let Some(target) = self.route.hops.last() else { return Vec::new() };
        let default = frameworks(&target.default_config);
        let with_framework = |job: Value| Some((job.id(), jobs::framework_of(&job)?.to_owned()));
        let of_jobs = self.cluster.jobs("").filter_map(with_framework);
        let of_owners = self.cluster.workloads("ownerReferences").filter_map(|workload| {
            let owner = workload.controller()?;
            let kind = JobKind::of(owner)?;
            Some((kind.id(workload.namespace(), owner.text("name")), kind.integration?.to_owned()))
        });
        // A configuration of the user's own stays as it is under any `helm upgrade`.
        let by_default = frameworks(&self.route.from.default_config);
        let is_dropped = |it: &str| {
            self.settings[0].queues(it) && by_default.contains(&it) && !default.contains(&it)
        };
        if !by_default.iter().any(|it| is_dropped(it)) {
            return Vec::new();
        }
        let dropped = BTreeMap::from_iter(of_jobs.chain(of_owners).filter(|it| is_dropped(&it.1)));
        let names = Vec::from_iter(BTreeSet::from_iter(dropped.values().cloned()));
        let harm = format!(
            "By default {} no longer queues {}. Such jobs would start without quota, or stay suspended.",
            target.release.title(),
            names.join(", ")
        );
        let fix =
            "The script keeps your integrations.frameworks. Keep that list in your own values too.";
        warn(Level::Handled, dropped.keys(), harm, fix)
    }
}
