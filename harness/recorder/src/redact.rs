//! Cuts an object down to what the history may hold.

use queueproof_model::{
    config::{MULTIKUEUE_SETTINGS, feature_gates, manager_config_in, manager_settings},
    history::{Event, Failure, Lapse},
    jobs::{self, JobKind, pods::MANAGED_LABEL},
    masking::Masker,
    object::{GROUP, Object, PROVISIONING_CRD, UPGRADE, UPGRADE_STEP, pick, put, take},
    trial::Trial,
};
use serde_json::Value;

/// The etcd keys whose values are read, beside those of jobs. Secrets are not among them.
const RECORDED: [&str; 16] = [
    "/registry/autoscaling.x-k8s.io/provisioningrequests/",
    "/registry/podtemplates/",
    "/registry/kueue.x-k8s.io/",
    "/registry/services/specs/",
    "/registry/networkpolicies/",
    "/registry/poddisruptionbudgets/",
    "/registry/events/",
    "/registry/apiextensions.k8s.io/customresourcedefinitions/",
    "/registry/minions/",
    "/registry/namespaces/",
    "/registry/priorityclasses/",
    "/registry/limitranges/",
    "/registry/resourcequotas/",
    "/registry/runtimeclasses/",
    "/registry/leases/",
    "/registry/configmaps/",
];

const IDENTITY: [&str; 6] = [
    "apiVersion",
    "kind",
    "metadata.namespace",
    "metadata.name",
    "metadata.uid",
    "metadata.deletionTimestamp",
];

const POD: [&str; 19] = [
    "metadata.generateName",
    "metadata.labels",
    "metadata.annotations",
    "metadata.ownerReferences",
    "metadata.finalizers",
    "metadata.deletionGracePeriodSeconds",
    "spec.containers",
    "spec.initContainers",
    "spec.resources",
    "spec.overhead",
    "spec.runtimeClassName",
    "spec.nodeName",
    "spec.nodeSelector",
    "spec.tolerations",
    "spec.affinity.nodeAffinity",
    "spec.schedulingGates",
    "status.phase",
    "status.conditions",
    "status.containerStatuses",
];

/// The reason of the Event by which Kueue says that it could not create an object for a Workload.
const FAILED_CREATE: &str = "FailedCreate";
/// The labels of gauges that stay readable. A user can add any of a queue's labels and annotations.
const GAUGE_LABELS: &str = "status active reason underlying_cause flavor resource cluster_queue cohort \
    parent_cohort root_cohort priority_class";
/// An error may quote a whole object.
const LONGEST_ERROR: usize = 600;

const CONTAINER: [&str; 5] = ["name", "image", "resources", "restartPolicy", "env"];
const CRD: [&str; 3] = ["spec.versions", "spec.conversion.strategy", "status.storedVersions"];
const MANAGED_FIELDS: [&str; 4] = ["manager", "operation", "apiVersion", "subresource"];
const HELM_OWNERSHIP: [&str; 2] = ["meta.helm.sh/release-name", "helm.sh/resource-policy"];

pub(super) fn is_recorded(key: &str) -> bool {
    // Kubernetes stores its own kinds without their group.
    let is_of = |kind: &JobKind| {
        let mut parts = key.split('/').skip(2);
        (!kind.is_custom() || parts.next() == Some(kind.group)) && parts.next() == Some(kind.plural)
    };
    RECORDED.iter().any(|prefix| key.starts_with(prefix))
        || key.starts_with("/registry/") && JobKind::served().any(is_of)
}

/// What the history holds of an object, if anything.
pub fn redact(masker: &Masker, mut object: Value) -> Option<Value> {
    let only = |object: &Value, fields: &[&str]| pick(object, &[&IDENTITY, fields].concat());
    if object.text("apiVersion").starts_with(GROUP) {
        narrow(&mut object, "metadata.managedFields", &MANAGED_FIELDS);
    } else {
        take(&mut object, "metadata.managedFields");
    }
    match object.kind() {
        "Lease" if object.name() == UPGRADE => {
            let step = object.annotation(UPGRADE_STEP).map(|it| masker.text(it));
            object = only(&object, &[]);
            object["step"] = step.into();
        }
        "Lease" | "CustomResourceDefinition"
            if !object.name().ends_with(GROUP) && object.name() != PROVISIONING_CRD =>
        {
            return None;
        }
        "PodTemplate" if object.label(MANAGED_LABEL).is_none() => return None,
        "PodTemplate" => object = only(&object, &["metadata.ownerReferences"]),
        "ProvisioningRequest" => {
            object =
                only(&object, &["metadata.ownerReferences", "spec.podSets", "status.conditions"])
        }
        "CustomResourceDefinition" => {
            let annotations = object["metadata"]["annotations"].take();
            object = only(&object, &CRD);
            for key in HELM_OWNERSHIP.into_iter().filter(|key| !annotations[key].is_null()) {
                object["metadata"]["annotations"][key] = annotations[key].clone();
            }
            narrow(&mut object, "spec.versions", &["name", "served", "storage"]);
        }
        "ConfigMap" => {
            let (config, whole) = (manager_settings(&object)?, manager_config_in(&object)?);
            object = only(&object, &[]);
            object["managerConfig"] = config;
            if let Some(own) = whole.get(MULTIKUEUE_SETTINGS) {
                object[MULTIKUEUE_SETTINGS] =
                    pick(own, &["gcInterval", "workerLostTimeout", "origin"]);
            }
        }
        "Event" if jobs::is_spark(&object["involvedObject"]) || tells_of_failure(&object) => {
            object = only(&object, &["involvedObject", "type", "reason"]);
        }
        "Event" => return None,
        "ResourceQuota" => object = only(&object, &[]),
        // It is among what a snapshot's masks are salted with.
        "Namespace" if object.name() == "kube-system" => {
            masker.hide(&mut object["metadata"]["uid"])
        }
        "Deployment" | "StatefulSet" | "CronJob" if jobs::is_job(&object) => {}
        "Deployment"
        | "StatefulSet"
        | "CronJob"
        | "Service"
        | "NetworkPolicy"
        | "PodDisruptionBudget" => {
            // It ties pods to the job that made it.
            let is_between =
                JobKind::of(&object).and(object.controller()).and_then(JobKind::of).is_some();
            if !is_between {
                jobs::named_by(&object)?;
            }
            object = only(&object, &["metadata.labels", "metadata.ownerReferences"]);
        }
        "Pod" => {
            let gates = feature_gates(&object);
            object = only(&object, &POD);
            if !gates.is_empty() {
                object["featureGates"] = gates.into();
            }
            // A container's last words are among the rest, and may be anything.
            narrow(&mut object, "status.containerStatuses", &["name", "ready", "restartCount"]);
            narrow(&mut object, "spec.containers", &CONTAINER);
            narrow(&mut object, "spec.initContainers", &CONTAINER);
        }
        _ => {}
    }
    masker.object(&mut object);
    Some(object)
}

/// Kueue's other warnings say why work waits, or what is wrong with a user's job.
fn tells_of_failure(event: &Value) -> bool {
    event.text("involvedObject.kind") == "Workload" && event["reason"] == FAILED_CREATE
}

/// Masks what an event quotes from a server or a tool.
pub(super) fn mask_quotations(masker: &Masker, event: &mut Event) {
    let texts = match event {
        Event::Failure(Failure { error, .. }) => {
            return *error = masker.text(error).chars().take(LONGEST_ERROR).collect();
        }
        Event::Gauges(gauges) => {
            let labels = gauges.series.iter_mut().flat_map(|it| &mut it.labels);
            for (_, text) in labels.filter(|(key, _)| !GAUGE_LABELS.split(' ').any(|it| it == *key))
            {
                let mut value = Value::from(std::mem::take(text));
                masker.hide(&mut value);
                *text = value.as_str().unwrap_or_default().into();
            }
            return;
        }
        Event::Scrape(scrape) => scrape.failure.iter_mut().collect(),
        Event::Aborted(text) | Event::Gap(text) | Event::Setback { error: text, .. } => vec![text],
        Event::NewJob { failure: Some(text), .. } | Event::Crash { log: text, .. } => vec![text],
        Event::Lapse(Lapse { why: text, .. }) | Event::Refused(text) | Event::Doubt(text) => {
            vec![text]
        }
        Event::Checkpoint(checkpoint) => checkpoint.unreadable.values_mut().collect(),
        Event::Trial(Trial::Queue { before, after, .. }) => {
            vec![&mut before.because, &mut after.because]
        }
        Event::Trial(Trial::Spark { before, after, .. } | Trial::Job { before, after, .. }) => {
            vec![&mut before.because, &mut after.because]
        }
        _ => Vec::new(),
    };
    texts.into_iter().for_each(|it| *it = masker.text(it));
}

/// Keeps only these fields of each item of a list.
fn narrow(object: &mut Value, list: &str, fields: &[&str]) {
    if let Some(Value::Array(items)) = take(object, list) {
        put(object, list, items.iter().map(|item| pick(item, fields)).collect());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redacted(object: Value) -> Option<Value> {
        redact(&Masker::new([1; 32]), object)
    }

    #[test]
    fn a_pod_is_masked_and_the_seed_of_a_snapshots_salt_is_not_recorded() {
        let container = json!({"env": [{"name": "DB", "value": "hunter2"}]});
        let pod = json!({"kind": "Pod", "spec": {"containers": [container]}});
        let system =
            json!({"kind": "Namespace", "metadata": {"name": "kube-system", "uid": "hunter2"}});
        for object in [pod, system] {
            assert!(redacted(object).unwrap().to_string().contains("masked:"));
        }
    }

    #[test]
    fn a_refusal_is_masked_before_it_is_recorded() {
        let mut event = Event::Aborted(r#"env: Invalid value: "hunter2": too short"#.into());
        mask_quotations(&Masker::new([1; 32]), &mut event);
        assert!(
            matches!(event, Event::Aborted(it) if !it.contains("hunter2") && it.ends_with(": too short"))
        );
    }

    #[test]
    fn what_a_manager_says_is_masked_before_it_is_recorded() {
        let (object, error) =
            (json!({"kind": "Job", "name": "a"}), r#"env: Invalid value: "hunter2": no"#);
        let series = json!([{"name": "a", "labels": {"custom_key": "hunter2", "flavor": "plain"}, "value": "1"}]);
        for (event, kept) in [
            (
                json!({"failure": {"object": object, "controller": "job", "error": error, "times": 1}}),
                ": no",
            ),
            (json!({"gauges": {"object": object, "pod": object, "series": series}}), "plain"),
        ] {
            let mut event = serde_json::from_value(event).unwrap();
            mask_quotations(&Masker::new([1; 32]), &mut event);
            let text = json!(event).to_string();
            assert!(!text.contains("hunter2") && text.contains(kept), "{text}");
        }
    }

    #[test]
    fn of_a_workloads_events_only_a_failure_is_recorded_and_without_its_message() {
        let event = |reason| json!({"kind": "Event", "involvedObject": {"kind": "Workload"}, "reason": reason, "message": "hunter2"});
        assert_eq!(redacted(event("Pending")), None);
        assert!(!redacted(event("FailedCreate")).unwrap().has("message"));
    }

    #[test]
    fn a_crd_loses_its_schema() {
        let crd = json!({
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "cohorts.kueue.x-k8s.io"},
            "spec": {"versions": [{"name": "v1", "storage": true, "schema": {"description": "text"}}]},
        });
        let redacted = redacted(crd).unwrap();
        assert_eq!(redacted["spec"], json!({"versions": [{"name": "v1", "storage": true}]}));
    }

    #[test]
    fn secrets_and_other_config_maps_are_left_out() {
        assert!(!is_recorded("/registry/secrets/default/password"));
        let map = json!({"kind": "ConfigMap", "data": {"password": "hunter2"}});
        assert_eq!(redacted(map), None);
    }
}
