use queueproof_host::test_server::{self, reply};
use queueproof_model::release::Origin;
use rstest::rstest;

use super::*;
use crate::{
    Entry, LocalBuild, Mirrors, Needs, Sources, Store, Tools, files, release_page::address_of,
};

const NAME: &str = "0.12.2";
const TEXT: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: kueue-controller-manager}
spec: {template: {spec: {containers: [{name: manager, image: 'example.invalid/kueue:v0.12.2'}]}}}
";

/// A store, and beside it the least that passes for Kueue's source tree.
struct Tree {
    root: tempfile::TempDir,
    store: Store,
    release: Release,
}

impl Tree {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let store = Store::at(root.path().join("store")).unwrap();
        let release = store.table.releases.iter().find(|it| it.name == NAME).unwrap().clone();
        let tree = Self { root, store, release };
        tree.write("manager", "#!/bin/sh\n");
        tree.write("charts/kueue/Chart.yaml", "appVersion: v0.12.2");
        tree.write("charts/kueue/templates/crd/none.yaml", "");
        tree
    }

    fn at(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        files::write_file(&self.at(path), text.as_bytes()).unwrap();
    }

    fn add(&self, manifests: Option<&str>) -> Result<Entry> {
        let (binary, chart) = (Some(self.at("manager")), Some(self.at("charts/kueue")));
        let manifests = manifests.map(|it| self.at(it));
        self.store.add(NAME, LocalBuild { binary, root: None, chart, manifests, label: None })
    }

    /// The manifests that a run would get.
    async fn resolved(&self) -> Result<Option<String>> {
        let sources = Sources { offline: true, ..Sources::from_environment() };
        let build = self.store.resolve(NAME, &sources, Needs::RealSubjects).await?;
        Ok(build.manifests.map(fs::read_to_string).transpose()?)
    }
}

#[rstest]
#[tokio::test]
async fn a_bundle_carries_a_build_with_or_without_them(
    #[values(None, Some("own"))] file: Option<&str>,
) {
    let (here, there) = (Tree::new(), Tree::new());
    here.write("own", TEXT);
    here.add(file).unwrap();
    here.store.export(&[&here.release], &Tools(Default::default()), &here.at("bundle")).unwrap();
    there.store.import(&here.at("bundle"), None).unwrap();
    assert_eq!(there.resolved().await.unwrap().as_deref(), file.map(|_| TEXT));
}

#[tokio::test]
async fn changed_or_lost_manifests_make_the_entry_unusable() {
    let tree = Tree::new();
    tree.write("own", TEXT);
    let stored = tree.add(Some("own")).unwrap().manifests().unwrap();
    fs::write(&stored, "changed").unwrap();
    let error = format!("{:#}", tree.resolved().await.unwrap_err());
    assert!(error.contains("manifests.yaml has digest"), "{error}");
    fs::remove_file(stored).unwrap();
    assert!(tree.resolved().await.unwrap_err().to_string().contains("is not intact"));
}

#[rstest]
#[case::other_objects("kind: Service", "not Kueue's manifests")]
#[case::other_release(&TEXT.replace("0.12.2", "0.18.1"), "kueue:v0.18.1, which is not Kueue 0.12.2")]
fn other_manifests_are_bad_input(#[case] text: &str, #[case] words: &str) {
    let tree = Tree::new();
    tree.write("own", text);
    let error = tree.add(Some("own")).err().unwrap();
    assert!(error.is::<BadInput>() && error.to_string().contains(words), "{error}");
    assert!(tree.store.entry(&tree.release, Origin::Local).unwrap().is_none());
}

#[tokio::test]
async fn those_of_the_charts_source_tree_are_rendered_if_they_can_be() {
    Store::open().unwrap().tools(&["kubectl"], &Sources::from_environment()).await.unwrap();
    let tree = Tree::new();
    tree.write("config/default/kustomization.yaml", "{namespace: home, resources: [a.yaml]}");
    assert!(tree.add(None).unwrap().manifests().is_none());
    let error = tree.add(Some("config/default")).err().unwrap();
    assert!(error.to_string().contains("a file is missing"), "{error}");

    tree.write("config/default/a.yaml", TEXT);
    tree.add(None).unwrap();
    assert!(tree.resolved().await.unwrap().unwrap().contains("namespace: home"));
}

#[rstest]
#[case::found("200 OK", TEXT, true)]
#[case::missing("404 Not Found", TEXT, false)]
#[case::a_login_page("200 OK", "<html>", false)]
#[tokio::test]
async fn a_download_joins_the_entry_or_leaves_it_intact(
    #[case] status: &'static str,
    #[case] body: &'static str,
    #[case] is_stored: bool,
) {
    let server = test_server::Server::start(move |_, path| match path {
        "/page" => reply("302 Found\r\nlocation: /asset", b""),
        _ => reply(status, body.as_bytes()),
    });
    let (tree, url) = (Tree::new(), format!("{}/page", server.url));
    let (mut entry, mirrors) = (tree.add(None).unwrap(), Mirrors::default());
    let outcome = tree.store.download_manifests(&url, &mut entry, &tree.release, &mirrors).await;
    assert_eq!(outcome.is_ok(), is_stored);
    assert_eq!(tree.resolved().await.unwrap().as_deref(), is_stored.then_some(TEXT));
}

#[test]
fn upstream_is_asked_only_for_its_own_release_and_only_without_a_mirror() {
    let (mut release, none) = (Tree::new().release, Mirrors::default());
    assert_eq!(
        address_of(&release, &none).unwrap(),
        "https://github.com/kubernetes-sigs/kueue/releases/download/v0.12.2/manifests.yaml"
    );
    let mirror = Mirrors { charts: Some("oci://mirror.invalid".into()), ..Mirrors::default() };
    assert_eq!(address_of(&release, &mirror), None);
    release.chart.as_mut().unwrap().repository = "fork.invalid/kueue".into();
    assert_eq!(address_of(&release, &none), None);
}
