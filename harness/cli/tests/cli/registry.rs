//! `artifacts fetch`, against a real OCI registry on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use oci_client::{
    Client,
    client::{ClientConfig, ClientProtocol},
};
use rstest::rstest;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::user::{User, assert_says, entries, until};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
const FETCH: &str = "artifacts fetch 0.12.2";
const STORED: &str = "store/subjects/pinned/0.12.2";

/// Large enough to be cut in the middle.
fn manager() -> Vec<u8> {
    (0u32..20_000).flat_map(|count| Sha256::digest(count.to_be_bytes())).collect()
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, *content).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

struct Registry {
    user: User,
    process: Child,
    address: String,
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Registry {
    /// Holds the chart, and an image of these layers behind an index. Returns the index's digest.
    fn with_image(layers: &[Vec<u8>]) -> (Self, String) {
        let user = User::new();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let storage = json!({"filesystem": {"rootdirectory": user.file("registry")}});
        user.write(
            "registry.yml",
            json!({"version": "0.1", "storage": storage, "http": {"addr": address}}).to_string(),
        );
        let mut command = Command::new("docker-registry");
        command
            .arg("serve")
            .arg(user.file("registry.yml"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let registry = Self {
            process: command.spawn().expect("docker-registry must be on PATH"),
            user,
            address,
        };
        until("the registry", || TcpStream::connect(&registry.address).is_ok());

        let chart = archive(&[
            ("kueue/Chart.yaml", b"appVersion: v0.12.2"),
            ("kueue/templates/crd/a.yaml", b""),
        ]);
        registry.push("chart", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", &[chart]);
        let on = |architecture: &str, mut image: Value| {
            image["platform"] = json!({"os": "linux", "architecture": architecture});
            image
        };
        let (other, ours) = (
            registry.push("image", LAYER, &[archive(&[("manager", b"other")])]),
            registry.push("image", LAYER, layers),
        );
        let images = [on("s390x", other), on("amd64", ours.clone()), on("arm64", ours)];
        let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": images});
        let digest = registry.tag("image", &index, &[])["digest"].as_str().unwrap().to_owned();
        registry.pin(&registry.address, Some(&digest));
        (registry, digest)
    }

    fn with_manager() -> (Self, String) {
        let layers = [
            archive(&[("manager", b"old")]),
            archive(&[("./manager", &manager())]),
            archive(&[("etc/passwd", b"")]),
        ];
        Self::with_image(&layers)
    }

    fn push(&self, repository: &str, media_type: &str, layers: &[Vec<u8>]) -> Value {
        let describe = |media_type: &str, blob: &[u8]| json!({"mediaType": media_type, "digest": digest(blob), "size": blob.len()});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("application/vnd.oci.image.config.v1+json", b"{}"),
            "layers": layers.iter().map(|layer| describe(media_type, layer)).collect::<Value>(),
        });
        self.tag(repository, &manifest, &[layers, &[b"{}".to_vec()]].concat())
    }

    /// Pushes blobs and a manifest as tag `v1`, and returns the manifest's descriptor.
    fn tag(&self, repository: &str, manifest: &Value, blobs: &[Vec<u8>]) -> Value {
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::new(ClientConfig {
            protocol: ClientProtocol::Http,
            use_monolithic_push: true,
            ..Default::default()
        });
        let reference = format!("{}/{repository}:v1", self.address).parse().unwrap();
        let (bytes, media_type) =
            (manifest.to_string().into_bytes(), manifest["mediaType"].as_str().unwrap());
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for blob in blobs {
                client.push_blob(&reference, blob.clone(), &digest(blob)).await.unwrap();
            }
            client
                .push_manifest_raw(&reference, bytes.clone(), media_type.parse().unwrap())
                .await
                .unwrap();
        });
        json!({"mediaType": media_type, "digest": digest(&bytes), "size": bytes.len()})
    }

    fn pin(&self, address: &str, image_digest: Option<&str>) {
        let row = json!({
            "name": "0.12.2", "version": "0.12.2", "app_version": "v0.12.2", "entry_point": "/manager",
            "api": {"stored": "v1beta1", "config": "v1beta1"}, "stand_in": 1,
            "image": {"repository": format!("{address}/image"), "tag": "v1", "digest": image_digest},
            "chart": {"repository": format!("{address}/chart"), "tag": "v1"},
        });
        // With no image, the other release of the scenario is not looked for anywhere.
        let unpublished = json!({
            "name": "0.18.1", "version": "0.18.1", "app_version": "v0.18.1", "entry_point": "/manager",
            "api": {"stored": "v1beta2", "config": "v1beta2"}, "stand_in": 2,
        });
        self.user.write(
            "store/releases.yaml",
            json!({"format": 1, "releases": [row, unpublished]}).to_string(),
        );
    }

    /// Leads to the registry, and after 300 kB of one connection's answers hangs up or falls silent.
    fn behind_bad_line(&self, hangs_up: bool) {
        let (line, registry) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.address.clone());
        self.pin(&line.local_addr().unwrap().to_string(), None);
        thread::spawn(move || {
            for mut client in line.incoming().flatten() {
                let server = TcpStream::connect(&registry).unwrap();
                let (mut requests, mut onward) =
                    (client.try_clone().unwrap(), server.try_clone().unwrap());
                thread::spawn(move || std::io::copy(&mut requests, &mut onward));
                thread::spawn(move || {
                    let (mut answers, mut buffer) = (server.take(300_000), [0; 8192]);
                    while let Ok(count @ 1..) = answers.read(&mut buffer) {
                        let _ = client.write_all(&buffer[..count]);
                    }
                    hangs_up.then(|| client.shutdown(Shutdown::Both))
                });
            }
        });
    }

    #[track_caller]
    fn assert_store_is_empty(&self) {
        assert!(!self.user.file(STORED).exists());
        assert_eq!(entries(&self.user.file("store/staging")), Vec::<PathBuf>::new());
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn fetch_takes_this_machines_manager_from_the_topmost_layer_that_has_it() {
    let (registry, digest) = Registry::with_manager();
    let printed = registry.user.run(FETCH, 0);
    assert_says(&printed, "downloading a layer of");
    assert_says(&printed, &format!("0.12.2: pinned, image {digest}"));
    assert!(fs::read(registry.user.file(STORED).join("manager")).unwrap() == manager());
    assert!(registry.user.file(STORED).join("chart/templates/crd/a.yaml").exists());
    assert!(!registry.user.run(FETCH, 0).contains("downloading"));
}

#[test]
#[ignore = "needs docker-registry"]
fn a_manager_that_a_later_layer_deletes_is_not_taken() {
    let (registry, _) =
        Registry::with_image(&[archive(&[("manager", b"old")]), archive(&[(".wh.manager", b"")])]);
    assert_says(&registry.user.run(FETCH, 3), "has no /manager");
    registry.assert_store_is_empty();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_wrong_digest_is_refused_and_never_falls_back() {
    let (registry, actual) = Registry::with_manager();
    registry.pin(&registry.address, Some(&digest(b"another image")));
    assert_says(&registry.user.run(FETCH, 3), &format!("has digest {actual}, and must have"));
    let printed = registry.user.run("run fault-flattened-cohorts --allow-stand-ins", 3);
    assert_says(&printed, "and must have");
    assert!(!printed.contains("Kueue 0.12.2 is not in the store"), "{printed}");
    registry.assert_store_is_empty();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_layer_that_the_registry_has_damaged_is_refused() {
    let (registry, _) = Registry::with_manager();
    let mut layer = archive(&[("./manager", &manager())]);
    let hex = digest(&layer).replace("sha256:", "");
    layer[1000] ^= 1;
    registry.user.write(
        &format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]),
        layer,
    );
    assert_says(&registry.user.run(FETCH, 3), &format!("must have sha256:{hex}"));
    registry.assert_store_is_empty();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_tag_with_no_digest_is_locked_by_the_first_download() {
    let (registry, first) = Registry::with_manager();
    registry.pin(&registry.address, None);
    registry.user.run(FETCH, 0);
    registry.push("image", LAYER, &[archive(&[("manager", b"moved")])]);
    registry.user.write(&format!("{STORED}/manager"), "damaged");
    assert_says(&registry.user.run(FETCH, 3), &format!("must have {first}"));
}

#[test]
#[ignore = "needs docker-registry"]
fn a_cut_download_leaves_nothing_and_counts_as_a_missing_subject() {
    let (registry, _) = Registry::with_manager();
    registry.behind_bad_line(true);
    assert_says(&registry.user.run(FETCH, 3), "was cut");
    registry.assert_store_is_empty();
    let printed = registry.user.run("run fault-flattened-cohorts", 3);
    assert_says(&printed, "Kueue 0.12.2 is not in the store, and the download failed");
}

#[rstest]
#[ignore = "needs docker-registry"]
fn an_interrupted_download_leaves_no_entry(
    #[values(Signal::SIGINT, Signal::SIGKILL)] signal: Signal,
) {
    let (registry, _) = Registry::with_manager();
    registry.behind_bad_line(false);
    let mut fetch = registry.user.command(FETCH).stderr(Stdio::null()).spawn().unwrap();
    let is_halfway =
        |staged: &PathBuf| fs::metadata(staged.join("blob")).is_ok_and(|it| it.len() > 100_000);
    until("the download", || entries(&registry.user.file("store/staging")).iter().any(is_halfway));
    kill(Pid::from_raw(fetch.id() as i32), signal).unwrap();
    assert!(!fetch.wait().unwrap().success());

    let left = if signal == Signal::SIGKILL { "removed" } else { "nothing to remove" };
    assert_says(&registry.user.run("clean", 0), left);
    registry.assert_store_is_empty();
    registry.pin(&registry.address, None);
    registry.user.run(FETCH, 0);
}

/// Serves a Helm repository that holds one chart, and returns the chart's address.
fn chart_repository(package: Vec<u8>, listed_digest: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}/charts/operator", listener.local_addr().unwrap());
    let entry = json!({"version": "1.9.0", "urls": ["operator.tgz"], "digest": listed_digest.replace("sha256:", "")});
    let index = json!({"entries": {"operator": [entry]}}).to_string().into_bytes();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap();
            let wants_index = request[..length].starts_with(b"GET /charts/index.yaml ");
            let body = if wants_index { &index } else { &package };
            let head = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            client.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    address
}

#[rstest]
#[ignore = "needs docker-registry"]
fn a_whole_image_comes_with_a_chart_from_a_helm_repository(#[values(true, false)] is_intact: bool) {
    let layers = [archive(&[("bin/java", b"java")]), archive(&[("operator.jar", b"jar")])];
    let (registry, _) = Registry::with_image(&layers);
    let package = archive(&[("operator/Chart.yaml", b"appVersion: 1.1.0")]);
    let listed = digest(if is_intact { &package } else { b"another chart" });
    let row = json!({
        "name": "apache-1.1.0", "program": "apache-operator", "version": "1.1.0", "app_version": "1.1.0",
        "entry_point": "/bin/java", "whole_image": {},
        "image": {"repository": format!("{}/image", registry.address), "tag": "v1"},
        "chart": {"repository": chart_repository(package, &listed), "tag": "1.9.0"},
    });
    registry.user.write("store/releases.yaml", json!({"format": 1, "releases": [row]}).to_string());
    let printed = registry.user.run("artifacts fetch apache-1.1.0", if is_intact { 0 } else { 3 });
    let stored = registry.user.file("store/subjects/pinned/apache-1.1.0");
    if is_intact {
        assert!(
            ["0000", "0001"].map(|it| fs::read(stored.join("manager").join(it)).unwrap()) == layers
        );
        assert!(stored.join("chart/Chart.yaml").exists());
    } else {
        assert_says(&printed, &format!("must have {listed}"));
        assert!(!stored.exists());
    }
}
