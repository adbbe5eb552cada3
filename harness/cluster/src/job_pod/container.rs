//! The program of a job's container on a real node. It reads its controls from its own pod.

use std::fs;

use anyhow::{Context, Result};
use queueproof_api::Api;
use queueproof_model::object::Object;
use serde_json::{Value, json};
use tokio::task::LocalSet;

use super::{KILLED_BY_SIGTERM, PodLifecycle, Reflector, read_plan};

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Lets the default service account of a namespace do what a Spark driver does.
pub fn rbac_objects(namespace: &str) -> [Value; 2] {
    let metadata = json!({"namespace": namespace, "name": "queueproof-jobs"});
    let resources = ["pods", "configmaps", "services", "persistentvolumeclaims"];
    let rule = json!({"apiGroups": [""], "resources": resources, "verbs": ["*"]});
    [
        json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": RBAC,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": "default"}],
        }),
    ]
}

/// Returns the container's exit code. As the first process of its container it does not get
/// SIGTERM, so that a held pod lasts until the kubelet kills it.
pub async fn run_container() -> Result<i32> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let (uid, container) = identity(&mounts).context("no kubelet has started this container")?;
    let namespace = fs::read_to_string(NAMESPACE_FILE).context("the pod has no service account")?;
    let api = Api::inside_pod()?;
    let lifecycle = async {
        let mut pods = Reflector::start(&api, "Pod", &namespace, "");
        let spec = loop {
            match pods.all().into_iter().find(|it| it.uid() == uid) {
                Some(own) => break own,
                None => pods.changed().await,
            }
        };
        let is_own = |it: &Value| it["name"] == container;
        let ends_at_once = |it: &Value| is_own(it) && it["restartPolicy"] != "Always";
        if spec.list("spec.initContainers").iter().any(ends_at_once) {
            return Ok(0);
        }
        let is_driver = spec.list("spec.containers").first().is_some_and(is_own)
            && !queueproof_stand_ins::Driver::config_maps(&spec).is_empty();
        let driver = match is_driver {
            true => read_plan(&spec, Reflector::start(&api, "ConfigMap", &namespace, "")).await?,
            false => None,
        };
        Ok(PodLifecycle { pods, spec }.play(&api, driver).await.unwrap_or(KILLED_BY_SIGTERM))
    };
    LocalSet::new().run_until(lifecycle).await
}

/// The pod's UID and the container's name, from where the kubelet keeps its termination log. A
/// host name would not do: Indexed Jobs and Spark set their own.
fn identity(mounts: &str) -> Option<(&str, &str)> {
    mounts.lines().find_map(|line| {
        match line.split(' ').nth(3)?.rsplit('/').take(5).collect::<Vec<_>>()[..] {
            [_, container, "containers", uid, "pods"] => Some((uid, container)),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_container_finds_its_pod_among_its_mounts() {
        let mounts = "1 0 8:1 /lib/kubelet/pods/1f-2e/etc-hosts /etc/hosts rw - ext4 /dev/a rw\n\
                      2 0 8:1 /lib/kubelet/pods/1f-2e/containers/work/9c /dev/termination-log rw - ext4";
        assert_eq!(super::identity(mounts), Some(("1f-2e", "work")));
        assert_eq!(super::identity("1 0 8:1 / / rw - ext4 /dev/a rw"), None);
    }
}
