//! `artifacts fetch` under faults, against a small registry and a stand-in for conda.

use base64::{Engine, engine::general_purpose::STANDARD};
use queueproof_host::test_server::{header_of, path_of, reply, serve};
use rstest::rstest;
use serde_json::json;

use crate::{
    oci::{CHART, LAYER, archive, descriptor, kueue_chart, log_in, row_at, write_releases},
    user::{User, assert_says, expect},
};

const FETCH: &str = "artifacts fetch 0.12.2";

/// A user whose 0.12.2 is in a registry that wants tokens. The first requests whose path begins
/// with `path` get `fault`.
fn with_registry(path: &'static str, fault: Vec<u8>, times: usize) -> User {
    let mut faults = 0..times;
    let address = serve(None, move |head| {
        let asked = path_of(head);
        let (media_type, blob) = match asked.contains("/chart/") {
            true => (CHART, kueue_chart()),
            false => (LAYER, archive(&[("manager", b"program")])),
        };
        let layer = descriptor(media_type, &blob);
        let manifest = json!({"schemaVersion": 2, "config": layer, "layers": [layer]});
        let host = header_of(head, "host").unwrap();
        if asked.starts_with(path) && faults.next().is_some() {
            fault.clone()
        } else if asked.starts_with("/token?scope=repository%3A")
            && asked.ends_with("%3Apull&service=test")
            && head.contains(&STANDARD.encode("me:secret"))
        {
            reply("200 OK", br#"{"access_token": "granted"}"#)
        } else if !head.contains("Bearer granted") {
            let challenge = format!(r#"Bearer realm="http://{host}/token",service="test""#);
            reply(&format!("401 Unauthorized\r\nwww-authenticate: {challenge}"), b"")
        } else if asked.contains("/manifests/") {
            reply("200 OK", manifest.to_string().as_bytes())
        } else {
            reply("200 OK", &blob)
        }
    });
    let (user, address) = (User::new(), address.to_string());
    write_releases(&user, &[row_at(&address)]);
    log_in(&user, &address, "me:secret");
    user
}

#[rstest]
fn a_busy_server_or_a_dropped_connection_is_tried_again(
    #[values("/v2/", "/token", "/v2/image/manifests", "/v2/image/blobs")] path: &'static str,
    #[values(reply("429 Busy", b""), reply("503 Down", b""), Vec::new())] fault: Vec<u8>,
) {
    let printed = with_registry(path, fault, 1).run(FETCH, 0);
    assert_eq!(printed.matches("trying again").count(), 1, "{printed}");
}

#[rstest]
#[case("401 Unauthorized", true)]
#[case("403 Forbidden", true)]
#[case("503 Down", false)]
fn only_a_token_server_that_refuses_the_login_blames_it(
    #[case] status: &str,
    #[case] is_blamed: bool,
) {
    let printed = with_registry("/token", reply(status, b""), usize::MAX).run(FETCH, 3);
    assert_says(&printed, &status[..3]);
    assert_eq!(printed.contains("Docker's credentials"), is_blamed, "{printed}");
    assert_eq!(printed.contains("trying again"), !is_blamed, "{printed}");
}

/// It has Helm and no bubblewrap, and notes the authorities that it is given.
const CONDA: &str = r#"#!/bin/sh
PATH=/usr/bin:/bin
cp "$MAMBA_SSL_VERIFY" trusted.pem
case $* in *bubblewrap*) echo no such package >&2; exit 1;; esac
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin"; printf '#!/bin/sh\necho v3.19.0' >"$2/bin/helm"; chmod +x "$2/bin/helm"
"#;

#[test]
fn conda_trusts_the_ca_file_and_a_package_that_it_lacks_costs_no_other() {
    let user = User::with_file("bin/micromamba", CONDA);
    let [ours, systems] = ["ca.pem", "system.pem"].map(|file| {
        let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
        user.write(file, &authority);
        authority
    });
    let mut fetch = user.command("artifacts fetch helm bwrap --ca-file ca.pem");
    fetch.env("PATH", user.file("bin")).env("SSL_CERT_FILE", "system.pem");
    // Nothing may leave the machine if it turns to upstream.
    fetch.env("HTTPS_PROXY", serve(None, |_| reply("403 Forbidden", b"")).to_string());
    let printed = expect(&mut fetch, 3);
    assert_says(&printed, "cannot install bwrap;");
    assert_says(&printed, "no such package");
    assert_says(&user.run("doctor", 3), "ok     helm 3.19.0");
    assert_eq!(user.read("trusted.pem").replace('\r', ""), systems + "\n" + &ours);
}
