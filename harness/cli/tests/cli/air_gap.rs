//! A mirror as a company runs it: a real registry in a container, with a private CA and tokens.

use std::{fs, net::SocketAddr, process::Command};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use oci_client::{
    client::{Certificate, CertificateEncoding, ClientConfig},
    secrets::RegistryAuth,
};
use queueproof_host::test_server::{reply, serve};
use queueproof_store::Store;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use testcontainers::{
    Container, GenericImage, ImageExt,
    bollard::models::PortBinding,
    core::{IntoContainerPort, WaitFor},
    runners::SyncRunner,
};

use crate::{
    oci::*,
    user::{User, assert_says, expect},
};

const LOGIN: (&str, &str) = ("operator", "correct-horse");

struct Mirror {
    publisher: Publisher,
    user: User,
    _container: Container<GenericImage>,
}

/// Grants whatever is asked to the one who knows the password.
fn token_server(key: &KeyPair, certificate: &[u8]) -> SocketAddr {
    let random = ring::rand::SystemRandom::new();
    let key =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key.serialize_der(), &random)
            .unwrap();
    let header = json!({"alg": "ES256", "typ": "JWT", "x5c": [STANDARD.encode(certificate)]});
    serve(None, move |head| {
        if !head.contains(&STANDARD.encode(format!("{}:{}", LOGIN.0, LOGIN.1))) {
            return reply("401 Unauthorized", b"");
        }
        let repository = head.split("%3A").nth(1).unwrap().replace("%2F", "/");
        let access =
            json!([{"type": "repository", "name": repository, "actions": ["pull", "push"]}]);
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({"iss": "test", "aud": "mirror", "sub": LOGIN.0, "nbf": now - 60, "exp": now + 600, "access": access});
        let signed = [&header, &claims].map(|it| URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
        let signature = URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap());
        reply("200 OK", json!({"token": format!("{signed}.{signature}")}).to_string().as_bytes())
    })
}

impl Mirror {
    fn start(user: User) -> Self {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "private CA");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let own = own.signed_by(&key, &authority).unwrap();
        user.write("ca.pem", authority.pem());
        let realm = format!("http://{}/token", token_server(&key, own.der()));
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": "/data"}},
            "http": {"addr": ":5000", "tls": {"certificate": "/own.pem", "key": "/own.key"}},
            "auth": {"token": {"realm": realm, "service": "mirror", "issuer": "test", "rootcertbundle": "/ca.pem"}},
        });

        let image = std::env::var("QUEUEPROOF_TEST_REGISTRY").unwrap_or("registry:2".into());
        // testcontainers would pull it.
        expect(Command::new("docker").args(["image", "inspect", &image]), 0);
        let (name, tag) = image.rsplit_once(':').unwrap();
        let on_loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
        let request = GenericImage::new(name, tag)
            .with_exposed_port(5000.tcp())
            .with_wait_for(WaitFor::message_on_stderr("listening on"))
            .with_cmd(["serve", "/config.yml"])
            .with_copy_to("/config.yml", config.to_string().into_bytes())
            .with_copy_to("/ca.pem", authority.pem().into_bytes())
            .with_copy_to("/own.pem", own.pem().into_bytes())
            .with_copy_to("/own.key", key.serialize_pem().into_bytes())
            .with_host_config_modifier(move |host| {
                host.publish_all_ports = Some(false);
                host.port_bindings =
                    Some([("5000/tcp".into(), Some(vec![on_loopback.clone()]))].into());
            });
        let container = request.start().unwrap();
        let port = container.get_host_port_ipv4(5000).unwrap();
        let trusted =
            Certificate { encoding: CertificateEncoding::Pem, data: authority.pem().into() };
        let publisher = Publisher {
            address: format!("127.0.0.1:{port}"),
            config: Box::new(move || ClientConfig {
                extra_root_certificates: vec![trusted.clone()],
                ..Default::default()
            }),
            login: RegistryAuth::Basic(LOGIN.0.into(), LOGIN.1.into()),
        };
        Self { publisher, user, _container: container }
    }

    /// Publishes a release under the paths of its row, and returns the row with the digests that
    /// it then has. Upstream's address becomes one on loopback at which nothing listens.
    fn hold(&self, mut row: Value, program: &[u8], chart: Vec<u8>) -> Value {
        let layer = archive(&[(&row["entry_point"].as_str().unwrap()[1..], program)]);
        for (part, media_type, blob) in [("image", LAYER, layer), ("chart", CHART, chart)] {
            let pin = &mut row[part];
            let path = pin["repository"].as_str().unwrap().split_once('/').unwrap().1.to_owned();
            // The charts are where `helm push` puts them.
            let place = if part == "chart" {
                format!("charts/{}", path.rsplit('/').next().unwrap())
            } else {
                format!("images/{path}")
            };
            let name = format!("{place}:{}", pin["tag"].as_str().unwrap());
            pin["digest"] = self.publisher.push(&name, media_type, &[blob])["digest"].take();
            pin["repository"] = json!(format!("127.0.0.1:1/{path}"));
        }
        row
    }

    fn flags(&self) -> String {
        let address = &self.publisher.address;
        format!(
            "--image-mirror {address}/images --chart-mirror oci://{address}/charts --ca-file ca.pem"
        )
    }

    fn log_in(&self, password: &str) {
        log_in(&self.user, &self.publisher.address, &format!("{}:{password}", LOGIN.0));
    }
}

fn row(name: &str) -> Value {
    json!(Store::open().unwrap().table.release(name).unwrap())
}

#[test]
#[ignore = "needs Docker and a registry's image"]
fn docker_mirror_needs_its_ca_and_dockers_credentials() {
    let mirror = Mirror::start(User::new());
    let (user, rows) = (&mirror.user, [mirror.hold(row("0.12.2"), b"program", kueue_chart())]);
    write_releases(user, &rows);
    let fetch = format!("artifacts fetch 0.12.2 {}", mirror.flags());

    assert_says(&user.run(&fetch, 3), "without `docker login 127.0.0.1:");
    mirror.log_in("wrong-horse");
    let printed = user.run(&fetch, 3);
    assert_says(&printed, "with Docker's credentials for 127.0.0.1:");
    assert!(!printed.contains("wrong-horse"));
    mirror.log_in(LOGIN.1);
    user.write("other.pem", rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    assert_says(&user.run(&fetch.replace("ca.pem", "other.pem"), 3), "invalid peer certificate");

    assert_says(&user.run(&fetch, 0), "0.12.2: pinned");
    assert_eq!(user.read("store/subjects/pinned/0.12.2/manager"), "program");
}

/// The builds of this machine's store are published there, and the user's own store is empty.
#[test]
#[ignore = "needs Docker, a registry's image and Kueue"]
fn a_path_runs_on_real_subjects_from_the_mirror_alone() {
    let (mirror, store) = (Mirror::start(User::with_tools()), Store::open().unwrap());
    let hold = |name| {
        let entry = store.best_entry(&store.table.release(name).unwrap()).unwrap().unwrap().1;
        let chart = packed(|it| it.append_dir_all("chart", entry.folder.join("chart")).unwrap());
        mirror.hold(row(name), &fs::read(entry.folder.join("manager")).unwrap(), chart)
    };
    let rows = ["0.18.1", "0.19.2"].map(hold);
    write_releases(&mirror.user, &rows);
    mirror.log_in(LOGIN.1);

    let run = format!("run upgrade-direct-0.19 --require-pinned {}", mirror.flags());
    assert_says(&mirror.user.run(&run, 0), "ran Kueue 0.19.2 (pinned)");
}
