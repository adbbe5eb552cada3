//! A kind configuration, and what the harness adds to it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use include_dir::{Dir, include_dir};
use queueproof_model::{
    BadInput,
    object::{Object, add_item},
    yaml,
};
use queueproof_store::Sources;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::docker;
use crate::KindCluster;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/kind-configs");
pub(super) const ETCD_PORT: u16 = 2379;

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    config: Value,
    /// What the paths in a user's file are relative to.
    home: Option<PathBuf>,
}

impl Plan {
    /// Fails unless Docker can start it.
    pub(crate) async fn checked(wanted: &KindCluster, sources: &Sources) -> Result<Self> {
        let plan = Self::read(wanted, sources)?;
        docker::check().await?;
        for image in plan.config.list("nodes").iter().map(|it| it.text("image")) {
            // kind would pull it.
            ensure!(
                !sources.offline || docker::run(&["image", "inspect", "--", image]).await.is_ok(),
                "the run is offline, and Docker does not have the node image {image}; \
                 load it, or name another with --node-image"
            );
        }
        Ok(plan)
    }

    fn read(wanted: &KindCluster, sources: &Sources) -> Result<Self> {
        let default = if sources.offline { "air-gapped" } else { "single-node" };
        let name = wanted.config.as_deref().unwrap_or(default.as_ref());
        let bad =
            |cause: String| BadInput(format!("kind configuration {}: {cause}", name.display()));
        let (text, home) = match built_in(name) {
            Some(text) => (text.to_owned(), None),
            None => {
                let hint = "the built-in ones are single-node, three-nodes and air-gapped";
                let text = fs::read_to_string(name).map_err(|it| bad(format!("{it}; {hint}")))?;
                (text, std::path::absolute(name)?.parent().map(Into::into))
            }
        };
        let mut config: Value = yaml::parse(&text).map_err(|it| bad(it.to_string()))?;
        ensure!(config.kind() == "Cluster", bad("its kind is not Cluster".into()));
        if config.list("nodes").is_empty() {
            config["nodes"] = json!([{}]);
        }
        let pinned: Value = yaml::parse(built_in("single-node".as_ref()).unwrap_or_default())?;
        let pinned = pinned["nodes"][0].text("image");
        for node in config["nodes"].as_array_mut().into_iter().flatten() {
            ensure!(node.is_object(), bad("a node is not a map".into()));
            let own = node["image"].as_str().unwrap_or(pinned);
            let image = match &wanted.node_image {
                Some(image) => image.clone(),
                None if own == pinned && sources.mirrors.images.is_some() => {
                    sources.mirrors.image(&format!("docker.io/{own}"))
                }
                None => own.into(),
            };
            node["image"] = json!(image);
        }
        if config.list("nodes").iter().filter(|it| is_control_plane(it)).count() != 1 {
            bail!(bad("it must have exactly one control-plane node".into()));
        }
        Ok(Self { config, home })
    }

    /// Writes the file for kind, and returns it with the folder in which kind is to run.
    pub(super) fn write(&self, folder: &Path) -> Result<(PathBuf, PathBuf)> {
        let (file, mark, configs) =
            (folder.join("kind.json"), folder.join("owner"), folder.join("kind-configs"));
        fs::create_dir(&mark)?;
        fs::create_dir(&configs)?;
        BUILT_IN.extract(&configs)?;
        fs::write(&file, self.completed(&mark).to_string())?;
        Ok((file, self.home.clone().unwrap_or(configs)))
    }

    fn completed(&self, mark: &Path) -> Value {
        let mut config = self.config.clone();
        let alone = json!({"extraArgs": {"leader-elect": "false"}});
        let patches = [
            json!({
                "kind": "ClusterConfiguration",
                // JSON storage and no compaction let the recorder read every revision.
                "apiServer": {"extraArgs": {"storage-media-type": "application/json", "etcd-compaction-interval": "0"}},
                "etcd": {"local": {"extraArgs": {"unsafe-no-fsync": "true"}}},
                // One that is restarted then has no lease to wait for.
                "controllerManager": alone,
                "scheduler": alone,
            }),
            // Kueue waits for its certificate to show in a volume, which by default takes a minute.
            // By default, an API server that is killed a third time stays down for 40 s.
            json!({"kind": "KubeletConfiguration", "syncFrequency": "4s", "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"}}),
            json!({"kind": "KubeProxyConfiguration", "iptables": {"minSyncPeriod": "10ms"}}),
        ];
        for patch in patches {
            add_item(&mut config, "kubeadmConfigPatches", json!(patch.to_string()));
        }
        config["featureGates"]["KubeletCrashLoopBackOffMax"] = json!(true);
        // For the policy that gives the nodes their size.
        config["featureGates"]["MutatingAdmissionPolicy"] = json!(true);
        config["runtimeConfig"]["admissionregistration.k8s.io/v1beta1"] = json!("true");
        let mark =
            json!({"hostPath": mark, "containerPath": docker::owner_mount(), "readOnly": true});
        for node in config["nodes"].as_array_mut().into_iter().flatten() {
            add_item(node, "extraMounts", mark.clone());
            if is_control_plane(node) {
                let etcd = json!({"containerPort": ETCD_PORT, "listenAddress": "127.0.0.1"});
                add_item(node, "extraPortMappings", etcd);
            }
        }
        config
    }
}

fn built_in(name: &Path) -> Option<&'static str> {
    BUILT_IN.get_file(format!("{}.yaml", name.display()))?.contents_utf8()
}

fn is_control_plane(node: &Value) -> bool {
    matches!(node.text("role"), "" | "control-plane")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn read(config: &Path, node_image: Option<&str>) -> Result<Plan> {
        let wanted =
            KindCluster { config: Some(config.into()), node_image: node_image.map(Into::into) };
        Plan::read(&wanted, &Sources { mirrors: Default::default(), ..Sources::from_environment() })
    }

    #[rstest]
    fn every_node_is_pinned_unless_overridden_and_bears_our_mark(
        #[values("single-node", "three-nodes", "air-gapped")] name: &str,
    ) {
        for node in read(name.as_ref(), None).unwrap().config.list("nodes") {
            assert!(node.text("image").contains("kindest/node:v1.34.3@sha256:"), "{node}");
        }
        let config = read(name.as_ref(), Some("mine:1")).unwrap().completed("/mark".as_ref());
        for node in config.list("nodes") {
            assert_eq!(node["image"], "mine:1");
            assert_eq!(node.list("extraMounts").last().unwrap()["hostPath"], "/mark");
        }
    }

    #[rstest]
    #[case("kind: Pod", "its kind is not Cluster")]
    #[case("{kind: Cluster, nodes: [{}, {}]}", "exactly one control-plane node")]
    #[case("{kind: Cluster, nodes: [worker]}", "a node is not a map")]
    fn a_file_that_cannot_be_used_is_bad_input(#[case] text: &str, #[case] cause: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let error = read(file.path(), None).err().unwrap();
        assert!(error.is::<BadInput>() && error.to_string().ends_with(cause), "{error}");
    }
}
