//! Fields that do nothing today, and take effect once a later release turns their gate on.

use queueproof_model::{config::TOPOLOGY_GATE, object::Object, queues::selects};
use serde_json::{Value, json};

use super::{
    rule::{Found, Level, Note, Rule, WarningId, warn},
    upgrade::{Upgrade, among_the_queues, among_the_work, ids, manager_if},
};
use crate::{
    cluster::{ClusterDescription, holds},
    route::Route,
    settings::{Choices, ManagerSettings},
};

pub const TOPOLOGY_NAME: WarningId = WarningId("topology-name");

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("default-priority-class"),
        harm: "From 0.20, jobs with no priority class get the one named default.",
        handling: "It keeps that gate off.",
        find: |it| DEFAULT_CLASS.warning(it, &outranked(it.cluster)),
        notes: &[],
    },
    Rule {
        id: WarningId("field-wakes-up"),
        harm: "A field, an annotation or a setting that does nothing today takes effect, because a later release turns its gate on.",
        handling: "It keeps that gate off, if the target still can.",
        find: |it| FIELDS.iter().flat_map(|field| field.warning(it, "")).collect(),
        notes: &[
            Note {
                since: &["0.19.0"],
                says: "A worker's kubeconfig that is a file should be under /etc/multikueue/kubeconfigs, and from 0.20 it must.",
                affects: |it| kubeconfigs_elsewhere(it.cluster, &Value::Null),
                unseen: among_the_queues,
                advice: Some((Level::Note, "Move the files there, or use Secrets.")),
            },
            Note {
                since: &["0.20.0"],
                says: "A ClusterQueue whose onFlavors names a flavor that it lacks can no longer be updated.",
                affects: |it| unknown_flavors(it.cluster, &Value::Null),
                unseen: among_the_queues,
                advice: None,
            },
            Note {
                since: &["0.20.0"],
                says: "A queued RayService must be elastic, or have no upgrades with zero downtime.",
                affects: |it| ray_services(it.cluster, &Value::Null),
                unseen: among_the_work,
                advice: None,
            },
        ],
    },
    Rule {
        id: TOPOLOGY_NAME,
        harm: "From 0.14, a flavor's topologyName takes effect.",
        handling: "It takes the field off the flavor.",
        find: topology_names,
        notes: &[],
    },
];

struct WakeUp {
    gate: &'static str,
    /// The objects that it affects, given the manager's configuration.
    objects: fn(&ClusterDescription, &Value) -> Vec<String>,
    harm: &'static str,
}

const DEFAULT_CLASS: WakeUp = WakeUp {
    gate: "WorkloadPriorityClassDefaulting",
    objects: default_class,
    harm: "Each new job that has no class gets the one named default.",
};

const FIELDS: [WakeUp; 11] = [
    WakeUp {
        gate: TOPOLOGY_GATE,
        objects: |cluster, _| {
            cluster.work_with("kueue.x-k8s.io/podset-", |key, it| {
                key.ends_with("-topology") && it.is_string()
            })
        },
        harm: "Their topology annotations and each flavor's topologyName take effect, and a job whose flavor has no such topology is never admitted.",
    },
    WakeUp {
        gate: "ManagedJobsNamespaceSelectorAlwaysRespected",
        objects: queues_out_of_scope,
        harm: "Their namespaces are outside managedJobsNamespaceSelector, so their jobs will no longer be admitted.",
    },
    WakeUp {
        gate: "ObjectRetentionPolicies",
        objects: |_, config| manager_if(config.has("objectRetentionPolicies")),
        harm: "objectRetentionPolicies takes effect, and deletes finished Workloads and deactivated jobs.",
    },
    WakeUp {
        gate: "AdmissionFairSharing",
        objects: |cluster, config| {
            ids(cluster.queues_ordered_by_usage().filter(|_| config.has("admissionFairSharing")))
        },
        harm: "Their admissionScope takes effect, so past usage and not priority decides which job is next.",
    },
    WakeUp {
        gate: "ElasticJobsViaWorkloadSlices",
        objects: |cluster, _| annotated(cluster, "kueue.x-k8s.io/elastic-job"),
        harm: "Their elastic-job annotation takes effect, so their pods are gated and a resize makes a new Workload.",
    },
    WakeUp {
        gate: "AdmissionGatedBy",
        objects: |cluster, _| annotated(cluster, "kueue.x-k8s.io/admission-gated-by"),
        harm: "Their admission-gated-by annotation takes effect, so they wait until something removes it.",
    },
    WakeUp {
        gate: "KueueDRAIntegration",
        objects: |cluster, config| {
            let is_mapped = config.has("resources.deviceClassMappings");
            cluster.work_with("resourceClaims", |_, it| !is_mapped && it.is_array())
        },
        harm: "Their resourceClaims are counted, and a job whose device class is not mapped is never admitted.",
    },
    WakeUp {
        gate: "QuotaCheckStrategy",
        objects: |_, config| {
            manager_if(config.text("resources.quotaCheckStrategy") == "IgnoreUndeclared")
        },
        harm: "quotaCheckStrategy takes effect, so jobs are admitted that ask for what their queue does not cover.",
    },
    WakeUp {
        gate: "MultiKueueKubeConfigPathValidation",
        objects: kubeconfigs_elsewhere,
        harm: "A kubeconfig outside /etc/multikueue/kubeconfigs is refused, so these clusters get no more work.",
    },
    WakeUp {
        gate: "RejectUpdatesToCQWithInvalidOnFlavors",
        objects: unknown_flavors,
        harm: "Their onFlavors names a flavor that they lack, so they can no longer be updated.",
    },
    WakeUp {
        gate: "RayServiceValidateUpgradeStrategy",
        objects: ray_services,
        harm: "They are refused unless they are elastic, or have the upgradeStrategy None.",
    },
];

fn kubeconfigs_elsewhere(cluster: &ClusterDescription, _: &Value) -> Vec<String> {
    let is_elsewhere = |key: &str, it: &Value| {
        key == "kubeConfig"
            && it["locationType"] == "Path"
            && !it.text("location").starts_with("/etc/multikueue/kubeconfigs/")
    };
    ids(cluster.all("MultiKueueCluster").filter(|it| holds(it, &is_elsewhere)))
}

fn annotated(cluster: &ClusterDescription, name: &str) -> Vec<String> {
    cluster.work_with(name, |key, _| key == name)
}

/// With the value 0 it ranks as no class does, unless pods have priorities of their own.
fn default_class(cluster: &ClusterDescription, _: &Value) -> Vec<String> {
    let pods_have_some = cluster.all("PriorityClass").any(|it| !it.name().starts_with("system-"));
    let classes = cluster.all("WorkloadPriorityClass");
    ids(classes.filter(|it| it.name() == "default" && (it["value"] != 0 || pods_have_some)))
}

fn outranked(cluster: &ClusterDescription) -> String {
    let value = |class: &Value| class["value"].as_i64().unwrap_or(0);
    let own =
        cluster.all("WorkloadPriorityClass").find(|it| it.name() == "default").map_or(0, value);
    let classes = cluster.all("WorkloadPriorityClass").chain(cluster.all("PriorityClass"));
    let passed = classes
        .filter(|it| (own.min(0)..=own.max(0)).contains(&value(it)) && it.name() != "default");
    match ids(passed).join(", ") {
        passed if passed.is_empty() => {
            format!(" Its priority becomes {own}, whatever its pods' is.")
        }
        passed if own > 0 => format!(
            " With priority {own} it will no longer wait behind {passed}, and may preempt what it outranks."
        ),
        passed => format!(" With priority {own} it will no longer go before {passed}."),
    }
}

fn queues_out_of_scope(cluster: &ClusterDescription, config: &Value) -> Vec<String> {
    let selector = config.at("managedJobsNamespaceSelector");
    let mut outside = std::collections::BTreeSet::new();
    if selector.is_null() {
        outside.extend(["kube-system", &cluster.installation.namespace]);
    }
    for namespace in cluster.all("Namespace").filter(|_| !selector.is_null()) {
        let mut labels = namespace.at("metadata.labels").clone();
        labels["kubernetes.io/metadata.name"] = json!(namespace.name());
        outside.extend((!selects(selector, &labels)).then_some(namespace.name()));
    }
    ids(cluster.all("LocalQueue").filter(|it| outside.contains(it.namespace())))
}

fn unknown_flavors(cluster: &ClusterDescription, _: &Value) -> Vec<String> {
    let names_another = |queue: &&Value| {
        let own = queue.list("spec.resourceGroups").iter().flat_map(|it| it.list("flavors"));
        let own = Vec::from_iter(own.map(|it| &it["name"]));
        let checks = queue.list("spec.admissionChecksStrategy.admissionChecks").iter();
        checks.flat_map(|it| it.list("onFlavors")).any(|it| !own.contains(&it))
    };
    ids(cluster.all("ClusterQueue").filter(names_another))
}

fn ray_services(cluster: &ClusterDescription, _: &Value) -> Vec<String> {
    let is_refused = |it: &Value| {
        it.kind() == "RayService"
            && it.text("spec.upgradeStrategy.type") != "None"
            && it.annotation("kueue.x-k8s.io/elastic-job") != Some("true")
    };
    ids(cluster.jobs("RayService").filter(is_refused))
}

/// Chooses the gates to keep off, so that fields which do nothing today go on doing nothing.
pub(crate) fn keep_asleep(
    cluster: &ClusterDescription,
    start: &ManagerSettings,
    route: &Route,
    choices: &mut Choices,
) {
    let (from, to) = (&route.from.release, route.to());
    let later = start.on(from, route.last_stop(), &Choices::default(), true);
    let wakes = |gate| !start.is_on(gate, from) && later.is_on(gate, to);
    let all = [DEFAULT_CLASS].into_iter().chain(FIELDS);
    for WakeUp { gate, objects, .. } in all.filter(|it| wakes(it.gate)) {
        let objects = objects(cluster, &start.config);
        let can_sleep = to.gates[gate].state.can_be_set();
        choices.gates_kept_off.extend((can_sleep && !objects.is_empty()).then_some(gate));
        choices.woken.insert(gate, objects);
    }
    // The script looks for the flavors itself, as the input may not show all.
    choices.drops_topology_names =
        wakes(TOPOLOGY_GATE) && !choices.gates_kept_off.contains(&TOPOLOGY_GATE);
}

impl WakeUp {
    /// `more` is added to its harm.
    fn warning(&self, upgrade: &Upgrade, more: &str) -> Vec<Found> {
        let (Self { gate, harm, .. }, to) = (self, upgrade.route.to().title());
        let fix = match upgrade.choices.gates_kept_off.contains(gate) {
            true => format!(
                "The script sets the feature gate {gate}=false, which keeps today's behaviour. If you want the new one, drop that gate afterwards."
            ),
            false => format!("{to} cannot turn that off, so change them first."),
        };
        let objects = upgrade.choices.woken.get(gate).into_iter().flatten();
        warn(Level::Decide, objects, format!("{harm}{more}"), fix)
    }
}

fn topology_names(upgrade: &Upgrade) -> Vec<Found> {
    let flavors = upgrade.cluster.all("ResourceFlavor").filter(|it| it.has("spec.topologyName"));
    let harm = "Its topologyName does nothing today and takes effect. Jobs that ask for no topology may then be unable to use the flavor.";
    let fix = format!(
        "The script takes topologyName off the flavor. Remove the field from your manifests too. To keep it, turn {TOPOLOGY_GATE} on first, and make a new plan."
    );
    warn(Level::Decide, ids(flavors.filter(|_| upgrade.choices.drops_topology_names)), harm, fix)
}
