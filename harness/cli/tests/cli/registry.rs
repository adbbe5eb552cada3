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

use nix::sys::signal::Signal;
use queueproof_host::test_server::{path_of, reply, serve};
use rstest::rstest;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::{
    oci::*,
    user::{User, assert_empty, assert_says, entries, signal, until},
};

const FETCH: &str = "artifacts fetch 0.12.2";
const TABLE: &str = "store/releases.yaml";
const STORED: &str = "store/subjects/pinned/0.12.2";

/// Large enough to be cut in the middle.
fn manager() -> Vec<u8> {
    (0u32..20_000).flat_map(|count| Sha256::digest(count.to_be_bytes())).collect()
}

fn manager_layer(content: &[u8]) -> Vec<u8> {
    archive(&[("manager", content)])
}

fn on(architecture: &str, mut image: Value) -> Value {
    image["platform"] = json!({"os": "linux", "architecture": architecture});
    image
}

type Heads = Arc<Mutex<Vec<String>>>;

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
        let config = json!({"version": "0.1", "storage": storage, "http": {"addr": address}});
        user.write("registry.yml", config.to_string());
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(user.file("registry.yml"));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = process.expect("docker-registry must be on PATH");
        let registry = Self { user, process, address };
        until("the registry", || TcpStream::connect(&registry.address).is_ok());

        registry.push("chart", CHART, &[kueue_chart()]);
        let other = on("s390x", registry.push_manager(b"other"));
        let ours = registry.push("image", LAYER, layers);
        let index = registry.push_index(&[other, on("amd64", ours.clone()), on("arm64", ours)]);
        let digest = index["digest"].as_str().unwrap().to_owned();
        registry.pin(&registry.address, Some(&digest));
        (registry, digest)
    }

    fn with_manager() -> (Self, String) {
        let newer = archive(&[("./manager", &manager())]);
        Self::with_image(&[manager_layer(b"old"), newer, archive(&[("etc/passwd", b"")])])
    }

    fn push(&self, repository: &str, media_type: &str, layers: &[Vec<u8>]) -> Value {
        Publisher::plain(&self.address).push(&format!("{repository}:v1"), media_type, layers)
    }

    fn push_manager(&self, content: &[u8]) -> Value {
        self.push("image", LAYER, &[manager_layer(content)])
    }

    fn push_index(&self, manifests: &[Value]) -> Value {
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
        Publisher::plain(&self.address).tag("image:v1", &index, &[])
    }

    /// Leads to the registry, but for the requests to which `answer` gives a status and headers.
    /// It gets a request's head. Returns its address, and the heads that came.
    fn behind(&self, answer: impl Fn(&str) -> Option<String> + Send + 'static) -> (String, Heads) {
        let (registry, heads) = (self.address.clone(), Heads::default());
        let seen = heads.clone();
        let front = serve(None, move |head| {
            seen.lock().unwrap().push(head.into());
            answer(head).map(|it| reply(&it, b"")).unwrap_or_else(|| {
                let (mut onward, mut bytes) = (TcpStream::connect(&registry).unwrap(), Vec::new());
                write!(onward, "{}connection: close\r\n\r\n", head.strip_suffix("\r\n").unwrap())
                    .unwrap();
                onward.read_to_end(&mut bytes).unwrap();
                bytes
            })
        });
        self.pin(&front.to_string(), None);
        (front.to_string(), heads)
    }

    /// Makes the release table name the image by its tag alone.
    fn unpin(&self) {
        self.pin(&self.address, None);
    }

    fn pin(&self, address: &str, image_digest: Option<&str>) {
        let mut row = row_at(address);
        row["image"]["digest"] = json!(image_digest);
        // With no image, the other release of the scenario is not looked for anywhere.
        let unpublished = json!({
            "name": "0.18.1", "version": "0.18.1", "app_version": "v0.18.1", "entry_point": "/manager",
            "api": {"stored": "v1beta2", "config": "v1beta2"}, "stand_in": 2,
        });
        write_releases(&self.user, &[row, unpublished]);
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

    /// Fetches the release, and returns the manager that is then stored.
    #[track_caller]
    fn fetched(&self) -> String {
        self.user.run(FETCH, 0);
        self.user.read(&format!("{STORED}/manager"))
    }

    #[track_caller]
    fn assert_refused(&self, words: &str) {
        assert_says(&self.user.run(FETCH, 3), words);
        self.assert_store_is_empty();
    }

    #[track_caller]
    fn assert_store_is_empty(&self) {
        assert!(!self.user.file(STORED).exists());
        assert_empty(&self.user.file("store/staging"));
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
        Registry::with_image(&[manager_layer(b"old"), archive(&[(".wh.manager", b"")])]);
    registry.assert_refused("has no /manager");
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
    let blob = format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
    registry.user.write(&blob, layer);
    registry.assert_refused(&format!("must have sha256:{hex}"));
}

#[test]
#[ignore = "needs docker-registry"]
fn a_tag_with_no_digest_is_locked_by_the_first_download() {
    let (registry, first) = Registry::with_manager();
    registry.unpin();
    registry.user.run(FETCH, 0);
    registry.push_manager(b"moved");
    registry.user.write(&format!("{STORED}/manager"), "damaged");
    assert_says(&registry.user.run(FETCH, 3), &format!("must have {first}"));
}

#[test]
#[ignore = "needs docker-registry"]
fn a_cut_download_leaves_nothing_and_counts_as_a_missing_subject() {
    let (registry, _) = Registry::with_manager();
    registry.behind_bad_line(true);
    registry.assert_refused("was cut");
    let printed = registry.user.run("run fault-flattened-cohorts", 3);
    assert_says(&printed, "Kueue 0.12.2 is not in the store, and the download failed");
}

#[rstest]
#[ignore = "needs docker-registry"]
fn an_interrupted_download_leaves_no_entry(#[values(Signal::SIGINT, Signal::SIGKILL)] by: Signal) {
    let (registry, _) = Registry::with_manager();
    registry.behind_bad_line(false);
    let mut fetch = registry.user.command(FETCH).stderr(Stdio::null()).spawn().unwrap();
    let is_halfway =
        |staged: &PathBuf| fs::metadata(staged.join("blob")).is_ok_and(|it| it.len() > 100_000);
    until("the download", || entries(&registry.user.file("store/staging")).iter().any(is_halfway));
    signal(fetch.id(), by);
    assert!(!fetch.wait().unwrap().success());

    let left = if by == Signal::SIGKILL { "removed" } else { "nothing to remove" };
    assert_says(&registry.user.run("clean", 0), left);
    registry.assert_store_is_empty();
    registry.unpin();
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
    write_releases(&registry.user, &[row]);
    let printed = registry.user.run("artifacts fetch apache-1.1.0", if is_intact { 0 } else { 3 });
    let stored = registry.user.file("store/subjects/pinned/apache-1.1.0");
    if is_intact {
        let layer = |name| fs::read(stored.join("manager").join(name)).unwrap();
        assert!(["0000", "0001"].map(layer) == layers);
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
        let (_, heads) =
            registry.behind(move |head| head.contains("/manifests/").then(|| status.into()));
        registry.assert_refused(&status[..3]);
        let heads = heads.lock().unwrap();
        assert_eq!(heads.iter().filter(|it| it.contains("/manifests/")).count(), tries);
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_redirect_to_a_blob_store_is_followed_without_the_password() {
    let (registry, _) = Registry::with_manager();
    let (store, at_store) = registry.behind(|head| {
        let path = path_of(head).strip_prefix("/first")?;
        Some(format!("307 Again\r\nlocation: {path}"))
    });
    let (front, at_front) = registry.behind(move |head| match path_of(head) {
        "/v2/" => Some("401 Unauthorized\r\nwww-authenticate: Basic realm=\"test\"".into()),
        path if path.contains("/blobs/") => {
            Some(format!("307 Elsewhere\r\nlocation: http://{store}/first{path}"))
        }
        _ => None,
    });
    log_in(&registry.user, &front, "me:secret");
    registry.user.run(FETCH, 0);
    let with_password = |heads: Heads| {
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
    flate2::read::GzDecoder::new(&manager_layer(b"packed")[..]).read_to_end(&mut plain).unwrap();
    let layer = zstd::encode_all(&plain[..], 1).unwrap();
    let mut inner = registry.push("image", "application/vnd.oci.image.layer.v1.tar+zstd", &[layer]);
    for _ in 0..2 {
        inner = registry.push_index(&[inner]);
    }
    registry.pin(&registry.address, inner["digest"].as_str());
    assert_eq!(registry.fetched(), "packed");
}

#[test]
#[ignore = "needs docker-registry"]
fn an_unknown_type_and_an_index_for_other_machines_are_passed_over() {
    let (registry, _) = Registry::with_manager();
    let mut unknown = registry.push_manager(b"unknown");
    unknown["mediaType"] = json!("application/xml");
    let others = registry.push_index(&[on("s390x", registry.push_manager(b"other"))]);
    let ours = registry.push_index(&[registry.push_manager(b"ours")]);
    registry.push_index(&[unknown, others, ours]);
    registry.unpin();
    assert_eq!(registry.fetched(), "ours");
}

#[rstest]
#[case(-1, "has a negative size")]
#[case(1, "is longer than")]
#[case(9999, "is shorter than")]
#[ignore = "needs docker-registry"]
fn a_layer_of_another_size_than_stated_is_refused(#[case] size: i64, #[case] words: &str) {
    let (registry, _) = Registry::with_manager();
    let layer = manager_layer(b"ours");
    let mut manifest = image_manifest(vec![descriptor(LAYER, &layer)]);
    manifest["layers"][0]["size"] = json!(size);
    Publisher::plain(&registry.address).tag("image:v1", &manifest, &[b"{}".into(), layer]);
    registry.unpin();
    registry.assert_refused(words);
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
    let printed = user.run("doctor", 3);
    assert_says(&printed, "0.12.2: local build (from a bundle that was imported without");
    user.run(&format!("artifacts import all.bundle --digest {}", digest(&bundle)), 0);
    assert_says(&user.run("doctor", 3), "0.12.2: pinned");
}

#[test]
#[ignore = "needs docker-registry"]
fn an_index_with_no_image_for_this_machine_is_refused() {
    let (registry, _) = Registry::with_manager();
    registry.push_index(&[on("s390x", registry.push_manager(b"other"))]);
    registry.unpin();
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
    registry.assert_refused(words);
    assert!(!registry.user.file("planted").exists());
}

#[test]
#[ignore = "needs docker-registry"]
fn a_chart_from_a_helm_repository_is_pinned_only_by_its_packages_digest() {
    let (registry, _) = Registry::with_manager();
    let package = digest(&kueue_chart());
    let mirror = chart_repository("chart", "v1", kueue_chart(), &package);
    let fetch_with = |field: &str, pinned: &str, code| {
        let mut table = registry.user.read_json(TABLE);
        table["releases"][0]["chart"][field] = json!(pinned);
        registry.user.write(TABLE, table.to_string());
        registry.user.run(&format!("{FETCH} --chart-mirror {mirror}"), code)
    };
    let printed = fetch_with("digest", &digest(b"a manifest"), 0);
    assert_says(&printed, "that no pinned digest vouches for");
    let printed = registry.user.run("run fault-flattened-cohorts --require-pinned --offline", 3);
    assert_says(&printed, "0.12.2 must be pinned");
    assert_says(&fetch_with("package_digest", &digest(b"another package"), 3), "and must have");
    assert_says(&fetch_with("package_digest", &package, 0), "0.12.2: pinned");
}
