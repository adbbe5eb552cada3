//! Makes a user's job, be it a manifest or live and masked, into one that can be submitted here. What
//! Kueue reads of it stays, and its program does not.

use queueproof_cluster::job_pod;
use queueproof_model::{
    jobs::{
        self, BATCH_JOB, CRON_JOB, DEPLOYMENT, Hold, JobKind, KUBEFLOW_APPLICATION, POD, RAY_JOB,
        STATEFUL_SET, pods,
    },
    masking::Masker,
    object::{GROUP, Object, PRIORITY_LABEL, QUEUE_LABEL, pick, put, take},
};
use serde_json::{Value, json};

use super::{dump::Dump, manifest::manifest, selectors::wanted_labels};

/// The label that takes the place of a selector's own labels, which are masked.
const SELECTED_LABEL: &str = "queueproof/trial";
/// Kueue's labels and annotations that a controller writes, or that make a job wait for one.
const NOT_THE_USERS: [&str; 22] = [
    "admission-gated-by",
    "cluster-queue-name",
    "job-owner-gvk",
    "job-owner-name",
    "job-uid",
    "local-queue-name",
    "managed",
    "multikueue-origin",
    "multikueue-origin-uid",
    "pod-group-pod-index",
    "pod-group-pod-index-label",
    "pod-index-offset",
    "pod-suspending-parent",
    "podset",
    "prebuilt-workload-name",
    "raycluster-generation",
    "raycluster-podset-replica-sizes",
    "role-hash",
    "stopping",
    "tas",
    "workload",
    "workload-slice-name",
];
/// What a cluster writes into a pod.
const OF_ITS_CLUSTER: [&str; 5] =
    ["nodeName", "priority", "preemptionPolicy", "schedulingGates", "overhead"];

/// A job's manifest with no name, so that jobs of one shape are equal. `levels` are the topologies' labels.
pub(super) fn trial_manifest(job: &Value, dump: &Dump, levels: &[&str], masker: &Masker) -> Value {
    let is_live = !job.uid().is_empty();
    let mut job = manifest(&as_submitted(job), masker);
    take(&mut job, "metadata.name");
    let is_whole_queued = job.label(QUEUE_LABEL).is_some();
    each_map(&mut job, &mut |part| {
        if part.has("metadata") {
            keep_the_users_marks(part, is_whole_queued, dump);
        }
        if is_template(part) {
            stand_in_for_program(part, dump);
            // Kueue has told it where to run among the user's own nodes.
            if let Some(Value::Object(selector)) =
                part.pointer_mut("/spec/nodeSelector").filter(|_| is_live)
            {
                selector.retain(|key, _| {
                    key != "kubernetes.io/hostname" && !levels.contains(&key.as_str())
                });
            }
        }
    });
    fill_in(&mut job);
    job
}

/// One run of a Kubeflow application or of a schedule, which hands its labels to each run.
pub(super) fn spark_manifest(object: &Value, masker: &Masker) -> Value {
    let (mut run, mut own) = (manifest(object, masker), &object["spec"]);
    if !KUBEFLOW_APPLICATION.is_kind_of(object) {
        run["spec"] = take(&mut run, "spec.template").unwrap_or_default();
        (run["kind"], own) = (json!(KUBEFLOW_APPLICATION.kind), &own["template"]);
    }
    for field in ["spec.suspend", "spec.restartPolicy", "spec.timeToLiveSeconds"] {
        take(&mut run, field);
    }
    // No pod of it really runs, but it cannot be submitted without these.
    for (field, stand_in) in [("mainApplicationFile", "local:///masked"), ("mainClass", "Masked")] {
        if own.has(field) {
            put(&mut run, &format!("spec.{field}"), json!(stand_in));
        }
    }
    run
}

/// The pod itself, or the templates of a job's pods.
pub(super) fn templates(job: &Value) -> Vec<&Value> {
    match job {
        _ if is_template(job) => vec![job],
        Value::Object(fields) => fields.values().flat_map(templates).collect(),
        Value::Array(items) => items.iter().flat_map(templates).collect(),
        _ => Vec::new(),
    }
}

/// Names the manifests of one try. The name of each object that is made for them then begins with `name`.
pub(super) fn named(manifests: &[Value], name: &str) -> Vec<Value> {
    let name_one = |(number, manifest): (usize, &Value)| {
        let mut job = manifest.clone();
        job["metadata"]["name"] = json!(name);
        if POD.is_kind_of(&job) && pods::group_name(&job).is_some() {
            job["metadata"]["name"] = json!(format!("{name}-{number}"));
            set_group(&mut job, name);
        }
        if job.has("spec.selector") {
            for labels in ["spec.selector.matchLabels", "spec.template.metadata.labels"] {
                put(&mut job, &format!("{labels}.{SELECTED_LABEL}"), json!(name));
            }
        }
        job
    };
    manifests.iter().enumerate().map(name_one).collect()
}

fn set_group(pod: &mut Value, name: &str) {
    for map in ["labels", "annotations"] {
        if let Some(group) =
            pod["metadata"].get_mut(map).and_then(|it| it.get_mut(pods::GROUP_NAME))
        {
            *group = json!(name);
        }
    }
}

fn is_template(part: &Value) -> bool {
    part.at("spec.containers").is_array()
}

fn each_map(value: &mut Value, change: &mut impl FnMut(&mut Value)) {
    if value.is_object() {
        change(value);
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|it| each_map(it, change)),
        Value::Array(items) => items.iter_mut().for_each(|it| each_map(it, change)),
        _ => {}
    }
}

/// A CronJob is tried by one of its runs.
fn as_submitted(job: &Value) -> Value {
    if !CRON_JOB.is_kind_of(job) {
        return job.clone();
    }
    let mut run = pick(job.at("spec.jobTemplate"), &["metadata", "spec"]);
    (run["apiVersion"], run["kind"]) = (json!(BATCH_JOB.api_version()), json!(BATCH_JOB.kind));
    put(&mut run, "metadata.namespace", job.namespace().into());
    run
}

/// Keeps only the labels and annotations of Kueue's that a user writes. Other tools' are masked, and
/// a mask may not be a valid value.
fn keep_the_users_marks(part: &mut Value, is_whole_queued: bool, dump: &Dump) {
    let is_by_parent = is_whole_queued && part.annotation(pods::PARENT_FRAMEWORK).is_some();
    // Kueue cannot make the Workload of a job whose class is missing.
    let has_class =
        part.label(PRIORITY_LABEL).is_some_and(|it| dump.has("WorkloadPriorityClass", it));
    let is_kept = |key: &str| match key.strip_prefix(GROUP).and_then(|it| it.strip_prefix('/')) {
        None => false,
        Some(name) if NOT_THE_USERS.contains(&name) => false,
        Some(_) if key == PRIORITY_LABEL => has_class && !is_by_parent,
        // Kueue's webhook has copied these into the template.
        Some(name) if key == QUEUE_LABEL || name.starts_with("pod-group-") => !is_by_parent,
        Some(_) => true,
    };
    let mut metadata = pick(&part["metadata"], &["namespace"]);
    for map in ["labels", "annotations"] {
        for (key, value) in part["metadata"].entries(map).filter(|it| is_kept(it.0)) {
            metadata[map][key] = value.clone();
        }
    }
    match metadata == json!({}) {
        true => drop(take(part, "metadata")),
        false => part["metadata"] = metadata,
    }
}

/// On real nodes, the user's own image would be pulled and run.
fn stand_in_for_program(pod: &mut Value, dump: &Dump) {
    for (key, value) in wanted_labels(dump.config.at("integrations.podOptions.podSelector")) {
        pod["metadata"]["labels"][key] = value;
    }
    let spec = &mut pod["spec"];
    OF_ITS_CLUSTER.into_iter().for_each(|it| drop(take(spec, it)));
    let class = spec.text("priorityClassName");
    if !class.starts_with("system-") && !dump.has("PriorityClass", class) {
        take(spec, "priorityClassName");
    }
    if !dump.has("RuntimeClass", spec.text("runtimeClassName")) {
        take(spec, "runtimeClassName");
    }
    // The strictest namespace takes these.
    spec["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}});
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            *container = pick(container, &["name", "resources", "restartPolicy"]);
            container["image"] = json!(job_pod::IMAGES[0]);
            container["securityContext"] =
                json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        }
    }
}

/// What its kind demands and masking has dropped, and what would keep it from starting.
fn fill_in(job: &mut Value) {
    let Some(kind) = JobKind::of(job) else { return };
    if let Hold::Suspension(path) = kind.hold {
        take(job, path);
    }
    if *kind == POD {
        set_group(job, "");
    } else if *kind == BATCH_JOB {
        take(job, "spec.selector");
        take(job, "spec.manualSelector");
    } else if *kind == RAY_JOB {
        put(job, "spec.entrypoint", json!("true"));
    } else if *kind == DEPLOYMENT || *kind == STATEFUL_SET {
        put(job, "spec.selector", json!({}));
        // Each pod of a Deployment is a job of its own, so one stands for all.
        let is_one_by_one =
            *kind == DEPLOYMENT && pods::group_name(job.at("spec.template")).is_none();
        if is_one_by_one || jobs::pod_count(job) == 0 {
            put(job, "spec.replicas", json!(1));
        }
    }
    if kind.group == RAY_JOB.group {
        each_map(job, &mut |part| {
            if is_template(&part["template"]) {
                part["rayStartParams"] = json!({});
            }
        });
    }
}
