//! Folders: their links, their other files and their kustomizations.

use std::{fs, os::unix::fs::symlink, path::Path};

use queueproof_dump as dump;
use rstest::rstest;
use serde_json::Value;

use crate::{CLEAN, clean, edited, read};

struct Tree(tempfile::TempDir);

impl Tree {
    /// Content that begins with `-> ` makes a link.
    fn of(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match content.strip_prefix("-> ") {
                Some(target) => symlink(target, path).unwrap(),
                None => fs::write(path, content).unwrap(),
            }
        }
        Self(root)
    }

    /// The objects, and what was passed over. A kustomization renders to its folder's `.rendered`.
    fn load(&self, paths: &str) -> Result<(Vec<Value>, Vec<String>), String> {
        let short = |text: String| text.replace(&format!("{}/", self.0.path().display()), "");
        let render = |folder: &Path, _| {
            fs::read(folder.join(".rendered")).map_err(|_| "cannot render".to_owned())
        };
        let paths = Vec::from_iter(paths.split(' ').map(|it| self.0.path().join(it)));
        let loaded =
            dump::load_packed(&paths, &render, &|_| {}).map_err(|it| short(it.to_string()))?.open();
        Ok((loaded.objects, loaded.passed_over.iter().map(|it| short(it.to_string())).collect()))
    }

    #[track_caller]
    fn is_clean_but_for(&self, paths: &str, passed_over: &[&str]) {
        let (objects, named) = self.load(paths).unwrap();
        assert_eq!(named, passed_over);
        assert_eq!(objects, clean());
    }

    #[track_caller]
    fn is_refused(&self, paths: &str, start: &str) {
        let error = self.load(paths).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[rstest]
#[case::folder("in/queues", "-> ../shared")]
#[case::file("in/queues.yaml", "-> ../shared/all.yaml")]
fn a_link_is_followed(#[case] name: &str, #[case] link: &str) {
    Tree::of(&[("shared/all.yaml", CLEAN), (name, link)]).is_clean_but_for("in", &[]);
}

#[test]
fn nothing_is_read_twice() {
    let tree = Tree::of(&[
        ("in/a/queues.yaml", CLEAN),
        ("in/a/values.yaml", "a: 1"),
        ("in/a/circle", "-> .."),
        ("in/b", "-> a"),
        ("in/c.yaml", "-> a/values.yaml"),
    ]);
    tree.is_clean_but_for("in in/b", &["in/a/values.yaml holds no Kubernetes object"]);
}

#[test]
fn a_link_above_the_input_does_not_bring_in_its_neighbours() {
    let other = edited("spare", "other");
    Tree::of(&[("in/all.yaml", CLEAN), ("in/up", "-> .."), ("other.yaml", &other)])
        .is_clean_but_for("in", &["in/up is a link to a folder that holds the input itself"]);
}

#[rstest]
fn a_link_that_leads_nowhere_is_not_lost(#[values("-> absent", "-> more.yaml")] link: &str) {
    let with = |name| Tree::of(&[("in/all.yaml", CLEAN), (name, link)]);
    with("in/more.yaml").is_refused("in", "in/more.yaml: it is a link that leads nowhere");
    with("in/more").is_clean_but_for("in", &["in/more is a link that leads nowhere"]);
    with("in/.#all.yaml").is_clean_but_for("in", &[]);
    with("in/Kustomization").is_refused("in", "in/Kustomization: ");
}

#[rstest]
#[case::values("controllerManager: {replicas: 2}")]
#[case::values_with_a_kind("kind: Deployment\nreplicas: 2")]
#[case::values_with_labels("kind: Deployment\nmetadata: {labels: {team: a}}")]
#[case::chart("apiVersion: v2\nname: queues\nversion: 1.0.0")]
#[case::workflow("on: push\njobs:\n  test:\n    if: ${{ always() }}")]
#[case::pipelines("kind: pipeline\nsteps: []\n---\nkind: secret\nname: token")]
#[case::gitlab("test:\n  script: !reference [.setup, script]")]
#[case::list("- team-a\n- team-b")]
#[case::patch(r#"[{"op": "remove", "path": "/spec"}]"#)]
#[case::items("items: [{name: a}]")]
#[case::text("to do")]
fn other_data_is_passed_over_in_a_folder_and_refused_by_name(#[case] content: &str) {
    let tree = Tree::of(&[("in/all.yaml", CLEAN), ("in/other.yaml", content)]);
    tree.is_clean_but_for("in", &["in/other.yaml holds no Kubernetes object"]);
    tree.is_refused("in in/other.yaml", "in/other.yaml:1: this is not a Kubernetes object");
}

#[rstest]
#[case::no_kind("apiVersion: kueue.x-k8s.io/v1beta1\nname: a")]
#[case::no_version("kind: ClusterQueue\nname: a")]
#[case::neither("metadata: {name: a}\nspec: {}")]
#[case::cut_list("apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Namespace}")]
#[case::cut_before_its_items("apiVersion: v1")]
#[case::only_items("items: [{apiVersion: v1, kind: Namespace}]")]
#[case::cut_json(r#"{"apiVersion": "v1", "items": ["#)]
#[case::item(r#"{"apiVersion": "v1", "kind": "List", "items": [{"a": 1}]}"#)]
#[case::stray_dashes(&edited("spec:\n  cohort", "---\nspec:\n  cohort"))]
fn a_damaged_object_is_refused_in_a_folder_too(#[case] content: &str) {
    Tree::of(&[("in/all.yaml", CLEAN), ("in/bad.yaml", content)]).is_refused("in", "in/bad.yaml:");
}

/// Its raw file differs from what it renders to.
fn with_base(more: &[(&str, &str)]) -> Tree {
    let raw = edited("'1000'", "1");
    let base = [
        ("in/base/kustomization.yaml", "resources: [raw.yaml]"),
        ("in/base/raw.yaml", &raw),
        ("in/base/.rendered", CLEAN),
    ];
    Tree::of(&[&base, more].concat())
}

#[rstest]
fn a_kustomization_is_rendered_and_its_raw_files_are_not_read(
    #[values("in", "in/base", "in/base/kustomization.yaml")] path: &str,
) {
    with_base(&[("in/link.yaml", "-> base/raw.yaml"), ("in/base/forgotten.yaml", CLEAN)])
        .is_clean_but_for(path, &["in/base/forgotten.yaml is not used by a kustomization"]);
}

#[rstest]
#[case::changes(edited("'1000'", "2"))]
#[case::renames(edited("spare", "other"))]
#[case::deletes(CLEAN.rsplit_once("---\n").unwrap().0.into())]
fn an_overlay_that_disagrees_with_its_base_must_be_chosen(#[case] output: String) {
    let tree = with_base(&[
        ("in/prod/kustomization.yaml", "resources: [../base]"),
        ("in/prod/.rendered", &output),
    ]);
    let error = tree.load("in").unwrap_err();
    assert!(error.ends_with("give only the folder that you apply: in/prod"), "{error}");
    assert_eq!(tree.load("in/prod").unwrap().0, read(output).unwrap());
}

#[test]
fn overlays_that_agree_or_are_each_named_are_one_input() {
    let other = edited("spare", "other");
    let tree = |output| {
        with_base(&[
            ("in/a/kustomization.yaml", "{resources: [../base], components: [../part]}"),
            ("in/a/.rendered", CLEAN),
            ("in/b/kustomization.yaml", "resources: [../base]"),
            ("in/b/.rendered", output),
            ("in/part/kustomization.yaml", "kind: Component"),
        ])
    };
    tree(CLEAN).is_clean_but_for("in", &[]);
    assert_eq!(tree(&other).load("in/a in/b").unwrap().0.len(), 5);
}

#[rstest]
#[case("resources: ['https://example.com/queues.yaml']")]
#[case("Resources: ['github.com/org/repo/queues?ref=v1']")]
#[case("bases: ['git@example.com:org/repo.git']")]
#[case("components: ['ssh://example.com/repo']")]
#[case("patches: [{path: 'HTTP://example.com/patch.yaml'}]")]
#[case("configMapGenerator: [{name: a, files: ['key=https://example.com/file']}]")]
#[case("openapi: {path: 'https://example.com/schema.json'}")]
#[case("transformers: ['{kind: PatchTransformer, path: \"https://example.com/patch\"}']")]
#[case("transformers: [plugin.yaml]")]
fn what_is_remote_is_refused_before_rendering(#[case] base: &str) {
    let tree = Tree::of(&[
        ("in/kustomization.yaml", "resources: [../base]"),
        ("base/kustomization.yaml", base),
        ("base/plugin.yaml", "{kind: PatchTransformer, path: 'https://example.com/patch'}"),
    ]);
    let error = tree.load("in").unwrap_err();
    assert!(error.contains(":1: this is remote") && !error.contains("example.com"), "{error}");
}

#[test]
fn an_address_that_is_only_data_is_not_remote() {
    let content = "
commonAnnotations: {path: 'https://example.com'}
configMapGenerator: [{name: a, literals: ['site=https://example.com']}]
patches: [{patch: '[{op: add, path: /a, value: \"https://example.com\"}]'}]";
    Tree::of(&[("in/kustomization.yaml", content), ("in/.rendered", CLEAN)])
        .is_clean_but_for("in", &[]);
}

#[test]
fn aliases_are_measured_before_rendering() {
    let large = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(700));
    Tree::of(&[("in/kustomization.yaml", "resources: [large.yaml]"), ("in/large.yaml", &large)])
        .is_refused("in", "in/large.yaml:2: its aliases expand past the limit");
}
