//! Can a node pull a release's image? A pod that only prints the manager's help finds out.

use anyhow::{Result, bail};
use queueproof_api::Kind;
use queueproof_model::object::{IMAGE_TRIAL, Object, UPGRADE, pick};
use serde_json::{Value, json};

use crate::{
    cluster::{Halt, Write},
    edits::manager_container,
    prepared::Prepared,
    run::Run,
};

const CANNOT_PULL: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
/// What decides where the manager runs, and with which login its image is pulled.
const OF_THE_POD: [&str; 7] = [
    "nodeSelector",
    "tolerations",
    "affinity.nodeAffinity",
    "imagePullSecrets",
    "serviceAccountName",
    "securityContext",
    "runtimeClassName",
];

/// `running` is the manager's Deployment.
pub(crate) async fn check(run: &Run<'_>, releases: &[&Prepared], running: &Value) -> Result<()> {
    let pull = async |release: &&Prepared| {
        let mut pod = trial_pod(release.deployment(running.name())?, running);
        let suffix = hex::encode(&queueproof_host::random_secret()?[..3]);
        pod["metadata"] = json!({"namespace": run.namespace(), "name": format!("{UPGRADE}-image-{suffix}"), "labels": {IMAGE_TRIAL: "true"}});
        run.cluster.write(Write::Create, &pod).await?;
        let image = release.image(running.name())?;
        let is_pulled = async || is_pulled(&run.cluster.api.get_again(&pod).await?);
        run.cluster.until(&format!("a node to pull {image}"), is_pulled).await?;
        run.cluster.write(Write::Delete, &pod).await
    };
    let outcome = run.cluster.each("images", releases, pull).await;
    let must_go_on = run.cluster.must_go_on.replace(true);
    let tidied = tidy(run).await;
    run.cluster.must_go_on.set(must_go_on);
    outcome.and(tidied)
}

/// Deletes the trial pods of this run, and those of any that was killed.
pub(crate) async fn tidy(run: &Run<'_>) -> Result<()> {
    let left = run.cluster.select(&Kind::core("Pod"), run.namespace(), IMAGE_TRIAL).await?;
    let delete = async |it| run.cluster.write(Write::Delete, it).await;
    run.cluster.each("pods", left.iter().filter(|it| !it.is_terminating()), delete).await.map(drop)
}

/// The pod has no token, so even a program that ignored `--help` could do nothing.
fn trial_pod(new: &Value, running: &Value) -> Value {
    let [mut spec, stated] =
        [running, new].map(|it| pick(it.at("spec.template.spec"), &OF_THE_POD));
    json_patch::merge(&mut spec, &stated);
    let own = ["name", "image", "imagePullPolicy", "command", "securityContext"];
    let mut container = manager_container(&mut new.clone()).map_or(json!({}), |it| pick(it, &own));
    let little = json!({"cpu": "50m", "memory": "64Mi"});
    (container["args"], container["resources"]) =
        (json!(["--help"]), json!({"requests": little, "limits": little}));
    let rest = json!({
        "containers": [container], "restartPolicy": "Never",
        "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
    });
    json_patch::merge(&mut spec, &rest);
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec})
}

fn is_pulled(pod: &Value) -> Result<()> {
    let mut containers = pod.list("status.containerStatuses").iter();
    let Some(status) = containers.find(|it| it["name"] == "manager") else {
        let why = pod.condition("PodScheduled").and_then(|it| it["message"].as_str());
        bail!("{}", why.unwrap_or("its pod has not started"));
    };
    match status.text("state.waiting.reason") {
        reason if CANNOT_PULL.contains(&reason) => {
            bail!(Halt::Hopeless(format!("{reason}: {}", status.text("state.waiting.message"))))
        }
        reason @ ("ContainerCreating" | "PodInitializing") => bail!("{reason}"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(state: Value) -> Value {
        json!({"status": {"containerStatuses": [{"name": "manager", "state": state}]}})
    }

    #[test]
    fn a_container_that_has_run_was_pulled_and_one_that_backs_off_never_will_be() {
        let waiting = |reason| is_pulled(&pod(json!({"waiting": {"reason": reason}}))).unwrap_err();
        assert!(waiting("ImagePullBackOff").is::<Halt>());
        assert!(!waiting("ContainerCreating").is::<Halt>());
        assert!(is_pulled(&json!({})).is_err());
        assert!(is_pulled(&pod(json!({"terminated": {"exitCode": 2}}))).is_ok());
    }
}
