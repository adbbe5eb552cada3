//! Fields that do nothing today, and take effect once a later release turns their gate on.

use queueproof_model::{config::TOPOLOGY_GATE, object::Object, queues::selects};
use serde_json::{Value, json};

use super::{Level, MANAGER, Warning, holds, ids, warn};
use crate::{
    cluster::Cluster,
    route::Route,
    settings::{Choices, Settings},
};

struct WakeUp {
    id: &'static str,
    gate: &'static str,
    /// The objects that it affects, given the manager's configuration.
    objects: fn(&Cluster, &Value) -> Vec<String>,
    harm: &'static str,
}

const WAKE_UPS: [WakeUp; 10] = [
    WakeUp {
        id: "default-priority-class",
        gate: "WorkloadPriorityClassDefaulting",
        objects: default_class,
        harm: "Each new job that has no class gets the one named default.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: TOPOLOGY_GATE,
        objects: |cluster, _| {
            annotated(cluster, |it| {
                it.starts_with("kueue.x-k8s.io/podset-") && it.ends_with("-topology")
            })
        },
        harm: "Their topology annotations and each flavor's topologyName take effect, and a job whose flavor has no such topology is never admitted.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "ManagedJobsNamespaceSelectorAlwaysRespected",
        objects: queues_out_of_scope,
        harm: "Their namespaces are outside managedJobsNamespaceSelector, so their jobs will no longer be admitted.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "ObjectRetentionPolicies",
        objects: |_, config| setting(config, "objectRetentionPolicies"),
        harm: "objectRetentionPolicies takes effect, and deletes finished Workloads and deactivated jobs.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "AdmissionFairSharing",
        objects: |cluster, config| {
            let queues = cluster
                .all("ClusterQueue")
                .filter(|it| it.text("spec.admissionScope.admissionMode").starts_with("Usage"));
            ids(queues.filter(|_| config.has("admissionFairSharing")))
        },
        harm: "Their admissionScope takes effect, so past usage and not priority decides which job is next.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "ElasticJobsViaWorkloadSlices",
        objects: |cluster, _| annotated(cluster, |it| it == "kueue.x-k8s.io/elastic-job"),
        harm: "Their elastic-job annotation takes effect, so their pods are gated and a resize makes a new Workload.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "AdmissionGatedBy",
        objects: |cluster, _| annotated(cluster, |it| it == "kueue.x-k8s.io/admission-gated-by"),
        harm: "Their admission-gated-by annotation takes effect, so they wait until something removes it.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "KueueDRAIntegration",
        objects: |cluster, config| {
            let has_claims = |it: &&Value| holds(&it["spec"], &|key, _| key == "resourceClaims");
            ids(work(cluster)
                .filter(has_claims)
                .filter(|_| !config.has("resources.deviceClassMappings")))
        },
        harm: "Their resourceClaims are counted, and a job whose device class is not mapped is never admitted.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "QuotaCheckStrategy",
        objects: |_, config| match config.text("resources.quotaCheckStrategy") {
            "IgnoreUndeclared" => vec![MANAGER.into()],
            _ => Vec::new(),
        },
        harm: "quotaCheckStrategy takes effect, so jobs are admitted that ask for what their queue does not cover.",
    },
    WakeUp {
        id: "field-wakes-up",
        gate: "MultiKueueKubeConfigPathValidation",
        objects: |cluster, _| {
            let is_elsewhere = |key: &str, it: &Value| {
                key == "kubeConfig"
                    && it["locationType"] == "Path"
                    && !it.text("location").starts_with("/etc/multikueue/kubeconfigs/")
            };
            ids(cluster.all("MultiKueueCluster").filter(|it| holds(it, &is_elsewhere)))
        },
        harm: "A kubeconfig outside /etc/multikueue/kubeconfigs is refused, so these clusters get no more work.",
    },
];

fn work<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = &'a Value> {
    cluster.jobs().chain(cluster.all("Workload").filter(|it| !it.is("Finished")))
}

fn annotated(cluster: &Cluster, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    ids(work(cluster).filter(|it| holds(it, &|key, _| is_wanted(key))))
}

fn setting(config: &Value, path: &str) -> Vec<String> {
    Vec::from_iter(config.has(path).then(|| MANAGER.into()))
}

/// With the value 0 it ranks as no class does, unless pods have priorities of their own.
fn default_class(cluster: &Cluster, _: &Value) -> Vec<String> {
    let pods_have_some = cluster.all("PriorityClass").any(|it| !it.name().starts_with("system-"));
    let classes = cluster.all("WorkloadPriorityClass");
    ids(classes.filter(|it| it.name() == "default" && (it["value"] != 0 || pods_have_some)))
}

fn outranked(cluster: &Cluster) -> String {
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

fn queues_out_of_scope(cluster: &Cluster, config: &Value) -> Vec<String> {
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

/// It also chooses how each is kept asleep.
pub(crate) fn wake_ups(
    cluster: &Cluster,
    start: &Settings,
    route: &Route,
    choices: &mut Choices,
) -> Vec<Warning> {
    let (from, to) = (&route.from.release, route.to());
    let later = start.on(to, &Choices::default(), true);
    let wakes = |gate| !start.is_on(gate, from) && later.is_on(gate, to);
    let mut found = Vec::new();
    for WakeUp { id, gate, objects, harm } in WAKE_UPS.iter().filter(|it| wakes(it.gate)) {
        let objects = objects(cluster, &start.config);
        let can_sleep = to.gates[*gate].state.can_be_set();
        choices.gates_kept_off.extend((can_sleep && !objects.is_empty()).then_some(gate));
        let fix = match can_sleep {
            true => format!(
                "The script sets the feature gate {gate}=false, which keeps today's behaviour. If you want the new one, drop that gate afterwards."
            ),
            false => format!("{} cannot turn that off, so change them first.", to.title()),
        };
        let more = if *id == WAKE_UPS[0].id { outranked(cluster) } else { String::new() };
        found.extend(warn(id, Level::Decide, objects, format!("{harm}{more}"), fix));
    }
    if wakes(TOPOLOGY_GATE) && !choices.gates_kept_off.contains(&TOPOLOGY_GATE) {
        let flavors = ids(cluster.all("ResourceFlavor").filter(|it| it.has("spec.topologyName")));
        // The script looks for them itself, as the input may not show all.
        choices.drops_topology_names = true;
        found.extend(warn(
            "topology-name",
            Level::Decide,
            flavors,
            "Its topologyName does nothing today and takes effect. Jobs that ask for no topology may then be unable to use the flavor.",
            format!("The script takes topologyName off the flavor. Remove the field from your manifests too. To keep it, turn {TOPOLOGY_GATE} on first, and make a new plan."),
        ));
    }
    found
}
