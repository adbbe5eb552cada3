//! The node agent, on a cluster with no Kueue.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::ensure;
use queueproof_api::{Api, Kind};
use queueproof_host::wait;
use queueproof_model::object::Object;
use queueproof_store::{Sources, Store};
use serde_json::{Value, json};

use super::*;
use crate::{
    Provider, cluster::Cluster as _, images::Image, job_pod::EXIT_CODE, supervised::Supervised,
};

/// Crashes once, then reports its volume until SIGTERM.
const CONTROLLER: &str = r#"#!/bin/sh
[ -e /scratch/ran ] || { touch /scratch/ran; exit 3; }
echo "interfaces: $(grep -c : /proc/net/dev), home: $(cat /var/run/secrets/kubernetes.io/serviceaccount/namespace)"
trap 'echo "got SIGTERM"; exit 0' TERM
while :; do echo "volume: $(cat /settings/mode)"; sleep 0.2; done
"#;

/// An image that has nothing but a shell, the shell's libraries and one file.
fn whole_image(home: &Path) -> Image {
    let (root, layers) = (home.join("root"), home.join("layers"));
    let libraries = Command::new("ldd").arg("/bin/sh").output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    for file in libraries.split_whitespace().filter(|it| it.starts_with('/')).chain(["/bin/sh"]) {
        let copy = root.join(&file[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    fs::create_dir(root.join("app")).unwrap();
    fs::write(root.join("app/own-file"), "").unwrap();
    queueproof_store::layers::pack_folder(&root, &layers).unwrap();
    Image {
        program: layers,
        entry_point: "/bin/sh".into(),
        working_folder: Some("/app".into()),
        ..Image::default()
    }
}

struct Bench {
    api: Api,
    cluster: Supervised,
    _files: tempfile::TempDir,
}

impl Bench {
    async fn start() -> Self {
        let (store, files) = (Store::open().unwrap(), tempfile::tempdir().unwrap());
        let program = files.path().join("controller");
        fs::write(&program, CONTROLLER).unwrap();
        fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let image = Image { program, entry_point: "/controller".into(), ..Image::default() };
        let tools =
            store.tools(Provider::Embedded.programs(), &Sources::from_environment()).await.unwrap();
        let cluster_spec = ClusterSpec {
            tools,
            images: [("controller".into(), image), ("whole".into(), whole_image(files.path()))]
                .into(),
            logs: files.path().join("logs"),
            kind: None,
            is_worker: false,
        };
        let cluster = Supervised::start(&store, cluster_spec).await.unwrap();
        Self { api: Api::connect(&cluster.access()).await.unwrap(), cluster, _files: files }
    }

    async fn until<T>(&self, what: &str, probe: impl AsyncFnMut() -> Result<T>) -> T {
        wait::until(what, Duration::from_secs(60), probe).await.unwrap()
    }

    async fn create(&self, kind: &str, name: &str, field: &str, value: Value) {
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "default", "name": name}, field: value});
        // Pods are forbidden until their namespace has its service account.
        let create = async || self.api.create(&object).await.map_err(|error| anyhow!("{error}"));
        self.until(name, create).await;
    }

    async fn pod(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.until(name, async || {
            let pod = self.api.find(&Kind::core("Pod"), "default", name).await?.unwrap_or_default();
            ensure!(condition(&pod), "{}", pod["status"]);
            Ok(pod)
        })
        .await
    }

    async fn job_pod(&self, name: &str) -> Value {
        let spec = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "any"}]});
        self.create("Pod", name, "spec", spec).await;
        self.pod(name, |pod| pod.is("Ready")).await
    }

    async fn annotate(&self, pod: &Value, key: &str, value: Value) {
        self.api.merge(pod, json!({"metadata": {"annotations": {key: value}}})).await.unwrap();
    }

    async fn delete_gracefully(&self, name: &str) {
        self.api.delete_with(&Kind::core("Pod").named("default", name), json!({})).await.unwrap();
    }

    async fn logged(&self, words: &str) -> String {
        self.until(words, async || {
            let log =
                fs::read_to_string(agent::pod_log(&self.cluster.logs, "default", "controller"))?;
            ensure!(log.contains(words), "{log}");
            Ok(log)
        })
        .await
    }
}

#[tokio::test]
async fn job_pods_run_until_told_and_can_be_held_while_terminating() {
    let bench = Bench::start().await;
    let (held, told) = (bench.job_pod("held").await, bench.job_pod("told").await);
    bench.annotate(&held, "queueproof/hold", json!("yes")).await;
    bench.delete_gracefully("held").await;

    // The agent sees writes in order, so by the time it has ended one pod it has spared the other.
    bench.annotate(&told, EXIT_CODE, json!("7")).await;
    let ended = bench.pod("told", |pod| pod.text("status.phase") == "Failed").await;
    assert_eq!(ended.at("status.containerStatuses")[0].at("state.terminated.exitCode"), 7);
    let held = bench.pod("held", Object::is_terminating).await;
    assert_eq!(held.text("status.phase"), "Running");

    bench.annotate(&held, "queueproof/hold", Value::Null).await;
    bench.pod("held", Value::is_null).await;

    // A kubelet kills even a held pod at the end of its grace period.
    let stubborn = bench.job_pod("stubborn").await;
    let kept =
        json!({"annotations": {"queueproof/hold": "yes"}, "finalizers": ["example.com/keep"]});
    bench.api.merge(&stubborn, json!({"metadata": kept})).await.unwrap();
    bench.api.delete_with(&stubborn, json!({"gracePeriodSeconds": 1})).await.unwrap();
    let killed = bench.pod("stubborn", |pod| pod.text("status.phase") == "Failed").await;
    assert_eq!(killed.at("status.containerStatuses")[0].at("state.terminated.exitCode"), 137);
}

#[tokio::test]
async fn a_controller_is_restarted_sees_its_volumes_change_and_gets_sigterm() {
    let bench = Bench::start().await;
    let mounts = json!([{"name": "settings", "mountPath": "/settings"}, {"name": "scratch", "mountPath": "/scratch"}]);
    let spec = json!({
        "containers": [{"name": "c", "image": "controller", "volumeMounts": mounts}],
        "volumes": [{"name": "settings", "secret": {"secretName": "settings"}}, {"name": "scratch", "emptyDir": {}}],
    });
    bench.create("Pod", "controller", "spec", spec).await;
    bench.create("Secret", "settings", "stringData", json!({"mode": "first"})).await;
    assert!(bench.logged("volume: first").await.starts_with("interfaces: 1, home: default"));
    bench.pod("controller", |pod| pod.at("status.containerStatuses")[0]["restartCount"] == 1).await;

    let secret = bench.api.get(&Kind::core("Secret"), "default", "settings").await.unwrap();
    bench.api.merge(&secret, json!({"stringData": {"mode": "second"}})).await.unwrap();
    bench.logged("volume: second").await;

    bench.delete_gracefully("controller").await;
    bench.logged("got SIGTERM").await;
    bench.pod("controller", Value::is_null).await;
}

#[tokio::test]
async fn a_whole_image_runs_on_its_own_files_and_not_the_hosts() {
    let bench = Bench::start().await;
    let container = json!({
        "name": "c", "image": "whole", "args": ["-c", "echo $(WHO) sees * /usr/bin/*"],
        "env": [{"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
    });
    bench.create("Pod", "controller", "spec", json!({"containers": [container]})).await;
    assert!(bench.logged("sees").await.starts_with("controller sees own-file /usr/bin/*\n"));
}
