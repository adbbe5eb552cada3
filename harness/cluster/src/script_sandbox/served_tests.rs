//! Real clients in real sandboxes, which ask for served addresses.

use std::fs;

use queueproof_host::test_server::{self, reply};
use queueproof_store::{Sources, Store, files::append_bytes};
use rstest::rstest;

use super::{tests::run_in, *};

const CHART: &str = "oci://registry.invalid/team/charts/tiny";
const FILES: &str = "https://files.invalid/download";
const OBJECT: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: served\n";

fn package(version: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    let description = format!("apiVersion: v2\nname: tiny\nversion: {version}\n");
    append_bytes(&mut archive, "tiny/Chart.yaml", description.as_bytes()).unwrap();
    let template = format!("{OBJECT}data: {{is: 'tiny {{{{ .Chart.Version }}}}'}}");
    append_bytes(&mut archive, "tiny/templates/a.yaml", template.as_bytes()).unwrap();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut &archive.into_inner().unwrap()[..], &mut packed).unwrap();
    packed.finish().unwrap()
}

struct Case {
    folder: tempfile::TempDir,
    served: Served,
    allowed: Vec<AllowedHost>,
    variables: Vec<(String, PathBuf)>,
}

impl Case {
    fn new() -> Self {
        let (folder, served) = (tempfile::tempdir().unwrap(), Served::default());
        let mut case = Self { folder, served, allowed: Vec::new(), variables: Vec::new() };
        let object = case.write("object.yaml", OBJECT);
        case.served.files.insert(format!("{FILES}/object.yaml"), object);
        for version in ["1.2.3", "1.10.0", "2.0.0-pre"] {
            let file = case.write(version, package(version));
            case.served.files.insert(format!("{FILES}/tiny-{version}.tgz"), file.clone());
            let tags = case.served.charts.entry(CHART.replace("oci://", "")).or_default();
            tags.insert(version.into(), file);
        }
        case
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.folder.path().join(name), content).unwrap();
        self.folder.path().join(name)
    }

    async fn run(mut self, script: &str) -> (Ending, String) {
        let (store, sources) = (Store::open().unwrap(), Sources::from_environment());
        let tools = store.tools(&["helm", "kubectl"], &sources).await.unwrap();
        let folders = ["helm", "kubectl"].map(|it| tools.path(it).unwrap().parent().unwrap());
        // So that these tests can be run with another Helm.
        let helm = queueproof_host::variable("TEST_HELM_FOLDER");
        let folders =
            helm.iter().map(Path::new).chain(folders).chain(["/usr/bin", "/bin"].map(Path::new));
        self.variables.push(("PATH".into(), env::join_paths(folders).unwrap().into()));
        let set_up = |it: &mut ScriptSandbox| {
            (it.allowed, it.variables, it.served) = (self.allowed, self.variables, self.served)
        };
        run_in(&format!("set -e; cd\n{script}"), 120, set_up).await
    }
}

#[rstest]
#[case::by_version(format!("helm template a {CHART} --version 1.2.3"), "tiny 1.2.3")]
#[case::pre_release(format!("helm template a {CHART} --version 2.0.0-pre"), "tiny 2.0.0-pre")]
#[case::by_tag(format!("helm template a {CHART}:1.2.3"), "tiny 1.2.3")]
#[case::latest(format!("helm show chart {CHART}"), "version: 1.10.0")]
#[case::by_constraint(format!("helm pull {CHART} --version '~1.2'; ls"), "tiny-1.2.3.tgz")]
#[case::package(format!("helm template a {FILES}/tiny-1.2.3.tgz"), "tiny 1.2.3")]
#[case::curl(format!("curl -fsSL '{FILES}/object.yaml?raw=1'"), OBJECT)]
#[case::wget(format!("wget -q {FILES}/object.yaml; cat object.yaml"), OBJECT)]
#[case::kubectl(format!("kubectl label --local -f {FILES}/object.yaml a=b -o name"), "configmap/served")]
#[case::kustomize(
    format!("echo 'resources: [{FILES}/object.yaml]' >kustomization.yaml; kubectl kustomize"),
    OBJECT
)]
#[tokio::test]
async fn a_client_gets_what_is_served(#[case] script: String, #[case] words: &str) {
    let (ending, log) = Case::new().run(&script).await;
    assert!(ending.status.unwrap().success() && log.contains(words), "{log}");
    assert_eq!((ending.blocked, ending.unserved), (vec![], vec![]));
}

#[rstest]
#[case::version(format!("helm pull {CHART} --version 1.2.4"), format!("{CHART}:1.2.4"))]
#[case::constraint(format!("helm pull {CHART} --version '~1.5'"), CHART.into())]
#[case::chart(format!("helm pull {CHART}-other"), format!("{CHART}-other"))]
#[case::file(format!("curl -f '{FILES}/other.yaml?token=a'"), format!("{FILES}/other.yaml"))]
#[case::upload(format!("curl -f -d a {FILES}/object.yaml"), format!("{FILES}/object.yaml"))]
#[case::own_authority(
    format!("sed '/END/q' $SSL_CERT_FILE >one.pem; helm pull --ca-file one.pem {FILES}/tiny-1.2.3.tgz"),
    "https://files.invalid".into()
)]
#[tokio::test]
async fn what_is_not_served_is_named(#[case] script: String, #[case] address: String) {
    let (ending, log) = Case::new().run(&script).await;
    assert!(!ending.status.unwrap().success(), "{log}");
    assert_eq!((ending.blocked, ending.unserved), (vec![], vec![address]), "{log}");
}

#[tokio::test]
async fn another_host_or_port_is_still_blocked() {
    let script = "curl https://other.invalid || curl https://files.invalid:8443";
    let (ending, log) = Case::new().run(script).await;
    assert_eq!(ending.blocked, ["files.invalid", "other.invalid"], "{log}");
}

#[rstest]
#[tokio::test]
async fn the_real_host_is_asked_only_if_it_is_allowed_and_only_for_the_rest(
    #[values(false, true)] is_allowed: bool,
) {
    let (real, authority) = test_server::Server::start_tls(|_, _| reply("200 OK", b"real\n"));
    let (mut case, url) = (Case::new(), &real.url);
    case.served.files.insert(format!("{url}/ours"), case.write("ours", "stored\n"));
    case.variables.push(("CURL_CA_BUNDLE".into(), case.write("own.pem", authority)));
    case.allowed.extend(is_allowed.then(|| "127.0.0.1".parse().unwrap()));
    let (ending, log) = case.run(&format!("curl -fs {url}/ours '{url}/theirs?a=b'")).await;
    if is_allowed {
        assert_eq!((&*log, real.requests()), ("stored\nreal\n", vec!["/theirs?a=b".into()]));
        assert!(ending.unserved.is_empty());
    } else {
        assert_eq!((&*log, real.requests()), ("stored\n", vec![]));
        assert_eq!(ending.unserved, [format!("{url}/theirs")]);
    }
}

#[tokio::test]
async fn the_users_own_authority_is_still_trusted() {
    let (own, authority) = test_server::Server::start_tls(|_, _| reply("200 OK", b"own\n"));
    let mut case = Case::new();
    case.variables.push(("SSL_CERT_FILE".into(), case.write("own.pem", authority)));
    case.allowed.push("127.0.0.1".parse().unwrap());
    assert_eq!(case.run(&format!("curl -fsS {}", own.url)).await.1, "own\n");
}
