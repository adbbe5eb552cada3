//! `artifacts fetch`, against a real OCI registry on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rstest::rstest;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::{
    oci::*,
    user::{User, assert_says, entries, until},
};

const FETCH: &str = "artifacts fetch 0.12.2";
const TABLE: &str = "store/releases.yaml";
const STORED: &str = "store/subjects/pinned/0.12.2";

/// Large enough to be cut in the middle.
fn manager() -> Vec<u8> {
    (0u32..20_000).flat_map(|count| Sha256::digest(count.to_be_bytes())).collect()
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

        registry.push("chart", CHART, &[kueue_chart()]);
        let on = |architecture: &str, mut image: Value| {
            image["platform"] = json!({"os": "linux", "architecture": architecture});
            image
        };
        let (other, ours) = (
            registry.push("image", LAYER, &[archive(&[("manager", b"other")])]),
            registry.push("image", LAYER, layers),
        );
        let images = [on("s390x", other), on("amd64", ours.clone()), on("arm64", ours)];
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": images});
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
        Publisher::plain(&self.address).push(&format!("{repository}:v1"), media_type, layers)
    }

    fn tag(&self, repository: &str, manifest: &Value, blobs: &[Vec<u8>]) -> Value {
        Publisher::plain(&self.address).tag(&format!("{repository}:v1"), manifest, blobs)
    }

    /// Leads to the registry, but for the requests to which `answer` gives a status and headers.
    /// It gets a request's head. Returns the heads that came.
    fn behind(
        &self,
        answer: impl Fn(&str) -> Option<String> + Send + 'static,
    ) -> Arc<Mutex<Vec<String>>> {
        let (registry, heads) = (self.address.clone(), Arc::<Mutex<Vec<String>>>::default());
        let seen = heads.clone();
        let front = serve(move |head| {
            let mut seen = seen.lock().unwrap();
            seen.push(head.into());
            answer(head).map(|it| reply(&it, b"")).unwrap_or_else(|| {
                let (mut onward, mut bytes) = (TcpStream::connect(&registry).unwrap(), Vec::new());
                write!(onward, "{}connection: close\r\n\r\n", head.strip_suffix("\r\n").unwrap())
                    .unwrap();
                onward.read_to_end(&mut bytes).unwrap();
                bytes
            })
        });
        self.pin(&front, None);
        heads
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
        self.user.write(TABLE, json!({"format": 1, "releases": [row, unpublished]}).to_string());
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

    fn pinned_address(&self) -> String {
        let table: Value =
            serde_json::from_slice(&fs::read(self.user.file(TABLE)).unwrap()).unwrap();
        table["releases"][0]["image"]["repository"].as_str().unwrap().replace("/image", "")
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
        "chart": {"repository": format!("{}/operator", chart_repository("operator", "1.9.0", package, &listed)), "tag": "1.9.0"},
    });
    registry.user.write(TABLE, json!({"format": 1, "releases": [row]}).to_string());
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

#[rstest]
#[ignore = "needs docker-registry"]
fn a_busy_or_failing_registry_is_tried_again(
    #[values("429 Too Many Requests", "500 Oops", "503 Unavailable")] status: &'static str,
    #[values("/manifests/", "/blobs/")] path: &'static str,
) {
    let ((registry, _), refusals) = (Registry::with_manager(), Mutex::new(0..2));
    registry.behind(move |head| {
        (head.contains(path) && refusals.lock().unwrap().next().is_some()).then(|| status.into())
    });
    assert_eq!(registry.user.run(FETCH, 0).matches("trying again").count(), 2);
}

#[test]
#[ignore = "needs docker-registry"]
fn a_registry_that_stays_down_is_given_up_on_and_a_missing_tag_is_asked_for_once() {
    let (registry, _) = Registry::with_manager();
    for (status, tries) in [("502 Bad Gateway", 4), ("404 Not Found", 1)] {
        let heads =
            registry.behind(move |head| head.contains("/manifests/").then(|| status.into()));
        assert_says(&registry.user.run(FETCH, 3), &status[..3]);
        assert_eq!(
            heads.lock().unwrap().iter().filter(|it| it.contains("/manifests/")).count(),
            tries
        );
        registry.assert_store_is_empty();
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_redirect_to_a_blob_store_is_followed_without_the_password() {
    let (registry, _) = Registry::with_manager();
    let at_store = registry.behind(|head| {
        let path = head.split(' ').nth(1).unwrap().strip_prefix("/first")?;
        Some(format!("307 Again\r\nlocation: {path}"))
    });
    let store = registry.pinned_address();
    let at_front = registry.behind(move |head| match head.split(' ').nth(1).unwrap() {
        "/v2/" => Some("401 Unauthorized\r\nwww-authenticate: Basic realm=\"test\"".into()),
        path if path.contains("/blobs/") => {
            Some(format!("307 Elsewhere\r\nlocation: http://{store}/first{path}"))
        }
        _ => None,
    });
    log_in(&registry.user, &registry.pinned_address(), "me:secret");
    registry.user.run(FETCH, 0);
    let with_password = |heads: Arc<Mutex<Vec<String>>>| {
        let heads = heads.lock().unwrap();
        let blobs = Vec::from_iter(heads.iter().filter(|it| it.contains("/blobs/")));
        (blobs.iter().filter(|it| it.contains("authorization: Basic")).count(), blobs.len())
    };
    assert_eq!([with_password(at_front), with_password(at_store)], [(3, 3), (0, 6)]);
}

#[test]
#[ignore = "needs docker-registry"]
fn an_index_within_an_index_and_a_zstd_layer_are_read() {
    let (registry, _) = Registry::with_manager();
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&archive(&[("manager", b"packed")])[..])
        .read_to_end(&mut plain)
        .unwrap();
    let layer = zstd::encode_all(&plain[..], 1).unwrap();
    let mut inner = registry.push("image", "application/vnd.oci.image.layer.v1.tar+zstd", &[layer]);
    for _ in 0..2 {
        inner = registry.tag(
            "image",
            &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [inner]}),
            &[],
        );
    }
    registry.pin(&registry.address, inner["digest"].as_str());
    registry.user.run(FETCH, 0);
    assert_eq!(fs::read(registry.user.file(STORED).join("manager")).unwrap(), b"packed");
}

#[test]
#[ignore = "needs docker-registry"]
fn an_unknown_type_and_an_index_for_other_machines_are_passed_over() {
    let (registry, _) = Registry::with_manager();
    let index = |manifests: Value| {
        registry.tag(
            "image",
            &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}),
            &[],
        )
    };
    let image = |content: &[u8]| registry.push("image", LAYER, &[archive(&[("manager", content)])]);
    let (mut unknown, mut other) = (image(b"unknown"), image(b"other"));
    unknown["mediaType"] = json!("application/xml");
    other["platform"] = json!({"os": "linux", "architecture": "s390x"});
    index(json!([unknown, index(json!([other])), index(json!([image(b"ours")]))]));
    registry.pin(&registry.address, None);
    registry.user.run(FETCH, 0);
    assert_eq!(fs::read(registry.user.file(STORED).join("manager")).unwrap(), b"ours");
}

#[rstest]
#[case(-1, "has a negative size")]
#[case(1, "is longer than")]
#[case(9999, "is shorter than")]
#[ignore = "needs docker-registry"]
fn a_layer_of_another_size_than_stated_is_refused(#[case] size: i64, #[case] words: &str) {
    let (registry, _) = Registry::with_manager();
    let layer = archive(&[("manager", b"ours")]);
    let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest(b"{}"), "size": 2});
    let layers = [json!({"mediaType": LAYER, "digest": digest(&layer), "size": size})];
    let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": layers});
    registry.tag("image", &manifest, &[b"{}".into(), layer]);
    registry.pin(&registry.address, None);
    assert_says(&registry.user.run(FETCH, 3), words);
    registry.assert_store_is_empty();
}

#[test]
#[ignore = "needs docker-registry"]
fn a_pinned_build_is_still_pinned_only_if_its_bundles_digest_is_given() {
    let (registry, _) = Registry::with_manager();
    registry.user.run(FETCH, 0);
    registry.user.run("artifacts export all.bundle 0.12.2", 0);
    let (user, bundle) = (User::new(), fs::read(registry.user.file("all.bundle")).unwrap());
    user.write("all.bundle", &bundle);
    user.run("artifacts import all.bundle", 0);
    assert_says(
        &user.run("doctor", 3),
        "0.12.2: local build (from a bundle that was imported without",
    );
    user.run(&format!("artifacts import all.bundle --digest {}", digest(&bundle)), 0);
    assert_says(&user.run("doctor", 3), "0.12.2: pinned");
}

#[test]
#[ignore = "needs docker-registry"]
fn an_index_with_no_image_for_this_machine_is_refused() {
    let (registry, _) = Registry::with_manager();
    let mut image = registry.push("image", LAYER, &[archive(&[("manager", b"other")])]);
    image["platform"] = json!({"os": "linux", "architecture": "s390x"});
    registry.tag(
        "image",
        &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [image]}),
        &[],
    );
    registry.pin(&registry.address, None);
    assert_says(&registry.user.run(FETCH, 3), "has no image for this machine");
}

#[rstest]
#[case(EntryType::Regular, "../../../../planted", "", "leaves the image's root")]
#[case(EntryType::Link, "manager", "../../../../home/mine", "leaves the image's root")]
#[case(EntryType::Symlink, "manager", "../../../../home/mine", "is not a regular file")]
#[ignore = "needs docker-registry"]
fn a_layer_that_points_outside_its_root_is_refused(
    #[case] kind: EntryType,
    #[case] path: &str,
    #[case] target: &str,
    #[case] words: &str,
) {
    let (registry, _) = Registry::with_image(&[raw_entry(kind, path, target)]);
    registry.user.write("home/mine", "private");
    assert_says(&registry.user.run(FETCH, 3), words);
    registry.assert_store_is_empty();
    assert!(!registry.user.file("planted").exists());
}

#[test]
#[ignore = "needs docker-registry"]
fn a_chart_from_a_helm_repository_is_pinned_only_by_its_packages_digest() {
    let (registry, _) = Registry::with_manager();
    let package = digest(&kueue_chart());
    let mirror = chart_repository("chart", "v1", kueue_chart(), &package);
    let fetch_with = |field: &str, pinned: &str, code| {
        let mut table: Value =
            serde_json::from_slice(&fs::read(registry.user.file(TABLE)).unwrap()).unwrap();
        table["releases"][0]["chart"][field] = json!(pinned);
        registry.user.write(TABLE, table.to_string());
        registry.user.run(&format!("{FETCH} --chart-mirror {mirror}"), code)
    };
    assert_says(
        &fetch_with("digest", &digest(b"a manifest"), 0),
        "that no pinned digest vouches for",
    );
    assert_says(
        &registry.user.run("run fault-flattened-cohorts --require-pinned --offline", 3),
        "0.12.2 must be pinned",
    );
    assert_says(&fetch_with("package_digest", &digest(b"another package"), 3), "and must have");
    assert_says(&fetch_with("package_digest", &package, 0), "0.12.2: pinned");
}
