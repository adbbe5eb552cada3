//! Cuts an object down to what the history may hold.

use anyhow::Result;
use queueproof_judge::{
    history::MASK,
    jobs,
    object::{GROUP, MANAGER_CONFIG_KEY, Object, pick, put, take},
    yaml,
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::kueue::CONFIG;

/// The etcd keys whose values are read. Secrets are not among them.
const RECORDED: [&str; 16] = [
    "/registry/kueue.x-k8s.io/",
    "/registry/sparkoperator.k8s.io/sparkapplications/",
    "/registry/spark.apache.org/",
    "/registry/statefulsets/",
    "/registry/services/specs/",
    "/registry/networkpolicies/",
    "/registry/poddisruptionbudgets/",
    "/registry/events/",
    "/registry/apiextensions.k8s.io/customresourcedefinitions/",
    "/registry/jobs/",
    "/registry/pods/",
    "/registry/minions/",
    "/registry/namespaces/",
    "/registry/priorityclasses/",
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

const POD: [&str; 15] = [
    "metadata.labels",
    "metadata.annotations",
    "metadata.ownerReferences",
    "metadata.deletionGracePeriodSeconds",
    "spec.containers",
    "spec.initContainers",
    "spec.resources",
    "spec.overhead",
    "spec.nodeName",
    "spec.nodeSelector",
    "spec.tolerations",
    "spec.schedulingGates",
    "status.phase",
    "status.conditions",
    "status.containerStatuses",
];

/// The settings of the manager that bear on admission.
const MANAGER_CONFIG: [&str; 11] = [
    "apiVersion",
    "integrations.frameworks",
    "integrations.externalFrameworks",
    "resources",
    "featureGates",
    "fairSharing",
    "admissionFairSharing",
    "waitForPodsReady",
    "objectRetentionPolicies",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
];

const HELM_OWNERSHIP: [&str; 2] = ["meta.helm.sh/release-name", "helm.sh/resource-policy"];
/// Maps in which users write what they like.
const FREE_FORM: [&str; 3] = ["annotations", "labels", "parameters"];
/// In the names of the Spark settings that decide what pods are made. Any other may hold a password,
/// as a JDBC address does.
const ABOUT_PODS: [&str; 9] = [
    "memory",
    ".cores",
    ".instances",
    ".dynamicallocation.",
    ".node.selector.",
    ".container.image",
    ".driver.master",
    ".resource.",
    ".deleteontermination",
];
const POD_GROUPS: [&str; 5] = ["driver", "executor", "kubernetes", "dynamicallocation", "memory"];
const CREDENTIAL_WORDS: [&str; 12] = [
    "javaoptions",
    "driverenv",
    "executorenv",
    "password",
    "passwd",
    "secret",
    "token",
    "credential",
    "accesskey",
    "apikey",
    "privatekey",
    "lastapplied",
];

pub(super) fn is_recorded(key: &str) -> bool {
    RECORDED.iter().any(|prefix| key.starts_with(prefix))
}

/// Hides values behind a digest, which still shows when they change.
#[derive(Clone)]
pub struct Redactor {
    /// Never written down, so that a short password cannot be found by trying.
    salt: [u8; 32],
}

impl Redactor {
    /// With a salt that is not kept.
    pub fn new() -> Result<Self> {
        Ok(Self { salt: crate::random_secret()? })
    }

    /// One that masks alike whenever it is given the same seed.
    pub(crate) fn seeded(seed: &str) -> Self {
        Self { salt: Sha256::new_with_prefix("queueproof").chain_update(seed).finalize().into() }
    }

    /// What the history holds of an object, if anything.
    pub(crate) fn redact(&self, mut object: Value) -> Option<Value> {
        let only = |object: &Value, fields: &[&str]| pick(object, &[&IDENTITY, fields].concat());
        if object.text("apiVersion").starts_with(GROUP) {
            narrow(
                &mut object,
                "metadata.managedFields",
                &["manager", "operation", "apiVersion", "subresource"],
            );
        } else {
            take(&mut object, "metadata.managedFields");
        }
        match object.kind() {
            "Lease" | "CustomResourceDefinition" if !object.name().ends_with(GROUP) => return None,
            "CustomResourceDefinition" => {
                let annotations = object["metadata"]["annotations"].take();
                object = only(
                    &object,
                    &["spec.versions", "spec.conversion.strategy", "status.storedVersions"],
                );
                for key in HELM_OWNERSHIP.into_iter().filter(|key| !annotations[key].is_null()) {
                    object["metadata"]["annotations"][key] = annotations[key].clone();
                }
                narrow(&mut object, "spec.versions", &["name", "served", "storage"]);
            }
            "ConfigMap" => {
                let config = manager_settings(&object)?;
                object = only(&object, &[]);
                object["managerConfig"] = config;
            }
            "Event" if object.text("involvedObject.kind").starts_with("Spark") => {
                object = only(&object, &["involvedObject", "type", "reason"]);
            }
            "Event" => return None,
            "StatefulSet" | "Service" | "NetworkPolicy" | "PodDisruptionBudget" => {
                jobs::named_by(&object)?;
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
                for containers in ["spec.containers", "spec.initContainers"] {
                    narrow(
                        &mut object,
                        containers,
                        &["name", "image", "resources", "restartPolicy", "env"],
                    );
                }
            }
            _ => {}
        }
        self.mask_within(&mut object);
        Some(object)
    }

    /// What a checkpoint holds of a Helm release's values. The manager's configuration begins
    /// as a copy of its chart's, so its text is masked too.
    pub(crate) fn redact_values(&self, mut values: Value) -> Value {
        if let Some(text) = values.at(CONFIG).as_str() {
            let mut config = yaml::parse(text).unwrap_or_default();
            self.mask_leaves(&mut config, true);
            put(&mut values, CONFIG, config);
        }
        self.mask_leaves(&mut values, false);
        self.mask_within(&mut values);
        values
    }

    fn mask_leaves(&self, value: &mut Value, is_hidden: bool) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.mask_leaves(it, is_hidden)),
            Value::Object(fields) => fields
                .iter_mut()
                .for_each(|(key, it)| self.mask_leaves(it, is_hidden || is_credential_like(key))),
            Value::String(_) if is_hidden => self.mask(value),
            _ => {}
        }
    }

    /// Masks what may be a credential, and leaves out nothing.
    pub fn mask_within(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_within(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match (name.as_str(), field) {
                        ("env" | "httpHeaders", Value::Array(items)) => {
                            items
                                .iter_mut()
                                .filter_map(|it| it.get_mut("value"))
                                .for_each(|it| self.mask(it));
                        }
                        ("args" | "command" | "arguments" | "driverArgs", Value::Array(words)) => {
                            words.iter_mut().for_each(|it| self.mask(it))
                        }
                        ("envVars", Value::Object(variables)) => {
                            variables.values_mut().for_each(|it| self.mask(it))
                        }
                        ("javaOptions", options) => self.mask(options),
                        ("sparkConf" | "hadoopConf", Value::Object(settings)) => {
                            let hidden = settings.iter_mut().filter(|(key, _)| !is_about_pods(key));
                            hidden.for_each(|(_, it)| self.mask(it));
                        }
                        (name, Value::Object(settings)) if FREE_FORM.contains(&name) => {
                            let hidden =
                                settings.iter_mut().filter(|(key, _)| is_credential_like(key));
                            hidden.for_each(|(_, it)| self.mask(it));
                        }
                        (_, other) => self.mask_within(other),
                    }
                }
            }
            _ => {}
        }
    }

    fn mask(&self, value: &mut Value) {
        if value.as_str().is_some_and(|it| it.starts_with(MASK)) {
            return;
        }
        // By the mark, values that were masked with different salts are not taken for different.
        let mark = hex::encode(&Sha256::digest(self.salt)[..2]);
        let digest = Sha256::new_with_prefix(self.salt).chain_update(value.to_string()).finalize();
        *value = json!(format!("{MASK}{mark}.{}", hex::encode(&digest[..8])));
    }
}

/// Those that bear on admission, if this is the manager's ConfigMap.
pub(crate) fn manager_settings(map: &Value) -> Option<Value> {
    let text = map["data"][MANAGER_CONFIG_KEY].as_str()?;
    Some(pick(&yaml::parse(text).unwrap_or_default(), &MANAGER_CONFIG))
}

/// The one part of a pod's arguments that is kept.
pub(crate) fn feature_gates(pod: &Value) -> Map<String, Value> {
    let words =
        pod.list("spec.containers").iter().flat_map(|it| it.list("args")).filter_map(Value::as_str);
    let gates =
        words.filter_map(|it| it.strip_prefix("--feature-gates=")).flat_map(|it| it.split(','));
    gates
        .filter_map(|it| it.split_once('='))
        .map(|(name, on)| (name.trim().into(), json!(on.trim() == "true")))
        .collect()
}

fn is_about_pods(setting: &str) -> bool {
    let setting = setting.to_lowercase();
    let group = setting.strip_prefix("spark.").and_then(|it| it.split('.').next());
    group.is_some_and(|it| POD_GROUPS.contains(&it))
        && ABOUT_PODS.iter().any(|it| setting.contains(it))
        && !is_credential_like(&setting)
}

fn is_credential_like(key: &str) -> bool {
    let letters = key.to_lowercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    CREDENTIAL_WORDS.iter().any(|word| letters.contains(word))
}

/// Keeps only these fields of each item of a list.
fn narrow(object: &mut Value, list: &str, fields: &[&str]) {
    if let Some(Value::Array(items)) = take(object, list) {
        put(object, list, items.iter().map(|item| pick(item, fields)).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sparks_own_settings_about_pods_stay_readable() {
        let keys =
            ["spark.executor.memory", "spark.redis.memorystore.auth", "spark.executorEnv.MEMORY"];
        assert_eq!(keys.map(is_about_pods), [true, false, false]);
    }

    fn job(password: &str) -> Value {
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"annotations": {
                "kubectl.kubernetes.io/last-applied-configuration": password,
                "db.example/API-Key": password,
                "team": "search",
            }},
            "spec": {"template": {"spec": {"containers": [{
                "args": [format!("--password={password}")],
                "env": [{"name": "DB", "value": password}],
            }]}}},
        })
    }

    #[test]
    fn a_planted_password_is_hidden_and_its_change_still_shows() {
        let redactor = Redactor::new().unwrap();
        let redact = |password| redactor.redact(job(password)).unwrap().to_string();
        assert!(!redact("hunter2").contains("hunter2"));
        assert!(redact("hunter2").contains("search"));
        assert_eq!(redact("hunter2"), redact("hunter2"));
        assert_ne!(redact("hunter2"), redact("hunter3"));
    }

    #[test]
    fn a_spark_job_keeps_its_sizes_and_hides_its_passwords() {
        let application = json!({"kind": "SparkApplication", "spec": {
            "arguments": ["hunter2"],
            "driverArgs": ["hunter2"],
            "driver": {"envVars": {"DB": "hunter2"}, "javaOptions": "-Ddb=hunter2"},
            "hadoopConf": {"fs.s3a.access.key": "hunter2"},
            "sparkConf": {
                "spark.executorEnv.DB": "hunter2",
                "spark.kubernetes.driverEnv.DB": "hunter2",
                "spark.driver.extraJavaOptions": "-Ddb=hunter2",
                "spark.sql.catalog.sales.url": "jdbc:mysql://db?pw=hunter2",
                "spark.executor.memory": "4g",
            },
        }});
        let redacted = Redactor::new().unwrap().redact(application).unwrap();
        assert!(!redacted.to_string().contains("hunter2"), "{redacted}");
        assert_eq!(redacted["spec"]["sparkConf"]["spark.executor.memory"], "4g");
    }

    #[test]
    fn a_releases_values_hide_their_passwords() {
        let values = json!({
            "database": {"password": {"plain": "hunter2"}, "host": "db"},
            "env": [{"name": "DB", "value": "hunter2"}],
            "managerConfig": {"controllerManagerConfigYaml": "clientConnection: {qps: 7, proxy: hunter2}"},
        });
        let redacted = Redactor::new().unwrap().redact_values(values);
        assert!(!redacted.to_string().contains("hunter2"), "{redacted}");
        assert_eq!(
            [redacted.at("database.host"), redacted.at(CONFIG).at("clientConnection.qps")],
            [&json!("db"), &json!(7)]
        );
    }

    #[test]
    fn a_crd_loses_its_schema() {
        let crd = json!({
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "cohorts.kueue.x-k8s.io"},
            "spec": {"versions": [{"name": "v1", "storage": true, "schema": {"description": "text"}}]},
        });
        let redacted = Redactor::new().unwrap().redact(crd).unwrap();
        assert_eq!(redacted["spec"], json!({"versions": [{"name": "v1", "storage": true}]}));
    }

    #[test]
    fn secrets_and_other_config_maps_are_left_out() {
        assert!(!is_recorded("/registry/secrets/default/password"));
        let map = json!({"kind": "ConfigMap", "data": {"password": "hunter2"}});
        assert_eq!(Redactor::new().unwrap().redact(map), None);
    }
}
