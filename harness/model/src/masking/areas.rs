//! What may stay readable. In the parts that users fill freely, that is only what a check or a
//! reviewer of queues needs: a field that is not named here is masked.

use serde_json::Value;

use crate::{
    config::{ADMISSION_SETTINGS, MULTIKUEUE_SETTINGS},
    jobs::{APACHE_GROUP, JOB_KINDS, JobKind, KUBEFLOW_GROUP, ROLE_LABEL, spark},
    object::{CONSUMED_REQUEST, GROUP, MANAGER_CONFIG_KEY, Object},
    work::POD_SET_LABELS,
};

/// A place in an object, which decides what happens to the fields below it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Area {
    Clear,
    /// Masked. A rehearsal seeds the object without it.
    Hidden,
    /// Masked. The mask is as valid there as what it hides.
    Text,
    /// What a job's controller, or a check's, has written for people. It may quote anything.
    Message,
    /// Kueue's objects and those of Kubernetes that hold no program: clear but for their free text.
    Structured,
    /// The same, where others than Kueue write the messages.
    Reported,
    Annotations,
    /// Of a ProvisioningRequestConfig.
    Parameters,
    QueueLabels,
    /// Of namespaces and nodes, where any may be selected by.
    SelectorLabels,
    WorkLabels,
    WorkMetadata,
    Workload,
    WorkloadStatus,
    Job,
    JobSpec,
    /// A pod, or a template of one.
    Pod,
    PodSpec,
    Container,
    Port,
    Variable,
    /// A job of any other kind.
    OtherJob,
    /// Its spec, and each level of the templates in it.
    Nested,
    /// A RayJob's is a map of the user's own.
    NestedMetadata,
    /// A map from the names of roles to their specs.
    Roles,
    OtherStatus,
    SparkJob,
    SparkSpec,
    SparkRole,
    SparkConf,
    SparkStatus,
    ConfigMap,
    ConfigMapData,
    /// The manager's configuration, as YAML text or parsed.
    Settings,
    Integrations,
    ClientConnection,
    Values,
    ControllerValues,
    ManagerValues,
    ImageValues,
}

const IDENTITY: [&str; 2] = ["apiVersion", "kind"];
/// What decides where a pod runs and for how long.
const SCHEDULING: [&str; 7] = [
    "nodeSelector",
    "tolerations",
    "affinity",
    "priorityClassName",
    "schedulerName",
    "terminationGracePeriodSeconds",
    "topologySpreadConstraints",
];

/// The way from a job's spec to those of its pods.
const NESTING: [&str; 16] = [
    "spec",
    "template",
    "jobTemplate",
    "replicatedJobs",
    "runPolicy",
    "rayClusterSpec",
    "rayClusterConfig",
    "headGroupSpec",
    "workerGroupSpecs",
    "submitterPodTemplate",
    "autoscalerOptions",
    "leaderWorkerTemplate",
    "leaderTemplate",
    "workerTemplate",
    "trainer",
    "components",
];
/// What decides how many pods a job has, and when they start and end.
const SHAPE: [&str; 34] = [
    "suspend",
    "managedBy",
    "name",
    "groupName",
    "replicas",
    "minReplicas",
    "maxReplicas",
    "numOfHosts",
    "size",
    "parallelism",
    "completions",
    "completionMode",
    "backoffLimit",
    "ttlSecondsAfterFinished",
    "schedule",
    "concurrencyPolicy",
    "podManagementPolicy",
    "serviceName",
    "startupPolicy",
    "successPolicy",
    "dependsOn",
    "rayVersion",
    "shutdownAfterJobFinishes",
    "submissionMode",
    "upgradeStrategy",
    "enableInTreeAutoscaling",
    "clusterSelector",
    "cleanPodPolicy",
    "nprocPerNode",
    "slotsPerWorker",
    "numNodes",
    "resourcesPerNode",
    "runtimeRef",
    "podSets",
];
/// What says how far a job has come.
const PROGRESS: [&str; 9] = [
    "phase",
    "state",
    "jobStatus",
    "jobDeploymentStatus",
    "replicas",
    "readyReplicas",
    "replicaStatuses",
    "replicatedJobsStatus",
    "jobsStatus",
];

impl Area {
    pub(super) fn of(object: &Value) -> Self {
        match (object.group(), object.kind()) {
            (KUBEFLOW_GROUP | APACHE_GROUP, _) => Self::SparkJob,
            (_, "Workload") => Self::Workload,
            (_, "Job") => Self::Job,
            (_, "Pod" | "Service" | "NetworkPolicy" | "PodDisruptionBudget") => Self::Pod,
            _ if JobKind::of(object).is_some() => Self::OtherJob,
            (_, "ConfigMap") => Self::ConfigMap,
            (
                _,
                "AdmissionCheck"
                | "MultiKueueCluster"
                | "ProvisioningRequest"
                | "Node"
                | "Namespace",
            ) => Self::Reported,
            _ => Self::Structured,
        }
    }

    pub(super) fn below(self, key: &str) -> Self {
        use Area::*;
        let clear_if = |is_needed: bool, other| if is_needed { Clear } else { other };
        match (self, key) {
            (Clear | Hidden | Text | Message, _) => self,
            (Annotations, _) => clear_if(is_needed_annotation(key), Text),
            (Parameters, _) => clear_if(key.ends_with("Seconds"), Text),
            (QueueLabels, _) => {
                clear_if(!names_a_credential(key, |name, it| name.contains(it)), Text)
            }
            (SelectorLabels, _) => {
                clear_if(!names_a_credential(key, |name, it| name.ends_with(it)), Text)
            }
            (WorkLabels, _) => clear_if(is_needed_label(key), Hidden),
            (SparkConf, _) => clear_if(sizes_spark_pods(key), Hidden),

            (Structured | Reported | WorkMetadata | SparkRole, "annotations") => Annotations,
            (Structured, "labels") => QueueLabels,
            (Reported, "labels") => SelectorLabels,
            (Structured, "parameters") => Parameters,
            (Structured, "description") => Text,
            (Structured | Reported, "template") => Pod,
            (Structured | Reported, "nodeLabels" | "nodeSelector" | "namespaceSelector") => Clear,
            (Reported, "message") => Message,
            (Structured | Reported, _) => self,

            (Workload | Job | Pod | OtherJob | SparkJob | ConfigMap, "metadata") => WorkMetadata,
            (WorkMetadata | SparkRole, "labels") => WorkLabels,
            (WorkMetadata, _) => Clear,
            (Workload, "status") => WorkloadStatus,
            (WorkloadStatus, "admissionChecks") => Reported,
            (WorkloadStatus, _) => Clear,
            (Workload, _) => Structured,
            (Job | Pod, "status") => Reported,
            (Job, "spec") => JobSpec,
            (JobSpec | SparkRole, "template") => Pod,
            (JobSpec, _) => Structured,
            (Pod, "spec") => PodSpec,
            (Pod, "featureGates") | (ConfigMap, MULTIKUEUE_SETTINGS) => Clear,
            (SparkJob, "spec") | (SparkSpec, "template") => SparkSpec,
            (SparkJob, "status") => SparkStatus,
            (ConfigMap, "data") => ConfigMapData,
            (ConfigMap, "managerConfig") | (ConfigMapData, MANAGER_CONFIG_KEY) => Settings,
            (OtherJob, "spec") | (Roles, _) => Nested,
            (OtherJob, "status") => OtherStatus,
            (Job | Pod | OtherJob | SparkJob | ConfigMap, _) => {
                clear_if(IDENTITY.contains(&key), Hidden)
            }

            (Nested, "metadata") => NestedMetadata,
            (NestedMetadata, "labels" | "annotations") => WorkMetadata.below(key),
            (Nested, _) if key.ends_with("ReplicaSpecs") => Roles,
            (Nested, _) if NESTING.contains(&key) => Nested,
            (Nested, _) if SHAPE.contains(&key) || IDENTITY.contains(&key) => Clear,
            (Nested, _) => PodSpec.below(key),
            (OtherStatus, "conditions") => Reported,
            (OtherStatus, _) => clear_if(PROGRESS.contains(&key), Hidden),

            (PodSpec | SparkRole, "containers" | "initContainers" | "sidecars") => Container,
            (PodSpec | SparkRole | SparkSpec, _) if SCHEDULING.contains(&key) => Clear,
            (
                PodSpec,
                "resources"
                | "overhead"
                | "resourceClaims"
                | "runtimeClassName"
                | "nodeName"
                | "schedulingGates"
                | "priority"
                | "preemptionPolicy"
                | "restartPolicy"
                | "activeDeadlineSeconds"
                | "dnsPolicy",
            ) => Clear,
            (Container | SparkRole, "env") => Variable,
            (Container, "ports") => Port,
            (
                Container,
                "name"
                | "image"
                | "resources"
                | "restartPolicy"
                | "imagePullPolicy"
                | "terminationMessagePath"
                | "terminationMessagePolicy",
            ) => Clear,
            (Variable, "name") | (Port, "containerPort" | "protocol") => Clear,

            (SparkSpec, "sparkConf") => SparkConf,
            (
                SparkSpec,
                "driver" | "executor" | "driverSpec" | "executorSpec" | "masterSpec" | "workerSpec",
            ) => SparkRole,
            (
                SparkSpec,
                "type"
                | "mode"
                | "deploymentMode"
                | "sparkVersion"
                | "pythonVersion"
                | "runtimeVersions"
                | "image"
                | "imagePullPolicy"
                | "suspend"
                | "restartPolicy"
                | "memoryOverheadFactor"
                | "dynamicAllocation"
                | "timeToLiveSeconds"
                | "schedule"
                | "concurrencyPolicy"
                | "applicationTolerations"
                | "clusterTolerations",
            ) => Clear,
            (SparkRole, "podTemplateSpec") => Pod,
            (SparkRole, "statefulSetSpec") => SparkRole,
            (
                SparkRole,
                "cores"
                | "coreRequest"
                | "coreLimit"
                | "memory"
                | "memoryLimit"
                | "memoryOverhead"
                | "gpu"
                | "instances"
                | "image"
                | "deleteOnTermination",
            ) => Clear,
            (SparkStatus, "applicationState" | "currentState") => SparkStatus,
            (SparkStatus, "message" | "errorMessage") => Message,
            (
                SparkStatus,
                "state"
                | "currentStateSummary"
                | "suspendReason"
                | "lastTransitionTime"
                | "submissionID"
                | "submissionAttempts"
                | "executionAttempts",
            ) => Clear,

            (Settings, "integrations") => Integrations,
            (Settings, "clientConnection") => ClientConnection,
            (ClientConnection, "qps" | "burst") => Clear,
            (Settings, _) => clear_if(key == "kind" || ADMISSION_SETTINGS.contains(&key), Hidden),
            (Integrations, "frameworks" | "externalFrameworks" | "podOptions") => Clear,
            (Values, "hw-kueue" | "kueue" | "managerConfig") => Values,
            (Values, "controllerManagerConfigYaml") => Settings,
            (Values, "controllerManager") => ControllerValues,
            (ControllerValues, "manager") => ManagerValues,
            (ControllerValues, "replicas" | "featureGates") | (ManagerValues, "resources") => Clear,
            (ManagerValues, "image") => ImageValues,
            (ImageValues, "repository" | "tag" | "pullPolicy") => Clear,
            _ => Hidden,
        }
    }
}

fn is_kueues_or_ours(key: &str) -> bool {
    key.split_once('/').is_some_and(|(domain, _)| [GROUP, "queueproof"].contains(&domain))
}

/// Beside Kueue's own, those that say which tool owns an object.
fn is_needed_annotation(key: &str) -> bool {
    is_kueues_or_ours(key)
        || [spark::RESERVE_MAX, CONSUMED_REQUEST].contains(&key)
        || ["meta.helm.sh/release-name", "meta.helm.sh/release-namespace"].contains(&key)
        || ["helm.sh/resource-policy", "helm.sh/hook", "argocd.argoproj.io/tracking-id"]
            .contains(&key)
}

fn is_needed_label(key: &str) -> bool {
    is_kueues_or_ours(key)
        || [ROLE_LABEL, "control-plane", "app.kubernetes.io/name"].contains(&key)
        || key == "batch.kubernetes.io/job-name"
        || POD_SET_LABELS.contains(&key)
        || JOB_KINDS.iter().any(|it| it.name_label == Some(key))
}

/// Selectors need these labels in clear, so only their names can speak against it.
fn names_a_credential(key: &str, has: fn(&str, &str) -> bool) -> bool {
    let letters = key.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let keys = ["accesskey", "apikey", "privatekey", "secretkey"];
    let words = ["password", "passwd", "secret", "token", "credential", "credentials"];
    words.iter().chain(&keys).any(|word| has(&letters, word))
}

fn sizes_spark_pods(setting: &str) -> bool {
    let parts = Vec::from_iter(setting.split('.'));
    let rest = match parts[..] {
        ["spark", "kubernetes", "driver" | "executor", ref rest @ ..]
        | ["spark", "kubernetes" | "driver" | "executor", ref rest @ ..] => rest,
        ["spark", "dynamicAllocation", name] => {
            return name == "enabled" || name.ends_with("Executors");
        }
        ["spark", "memory", "offHeap", "enabled" | "size"] => return true,
        _ => return false,
    };
    matches!(
        rest,
        ["memory" | "memoryOverhead" | "memoryOverheadFactor" | "minMemoryOverhead"]
            | ["cores" | "instances" | "master" | "deleteOnTermination"]
            | ["pyspark", "memory"]
            | ["request" | "limit", "cores"]
            | ["container", "image"]
            | ["resource", _, "amount" | "vendor"]
            | ["node", "selector", ..]
    )
}
