//! Folders with a kustomization, rendered by the real kubectl.

use rstest::rstest;

use crate::user::{User, assert_says, from_repository};

const NO_COHORT: &str = "
patches:
  - target: {kind: ClusterQueue, name: vision}
    patch: '- {op: remove, path: /spec/cohort}'
";

/// The example's queues are `plain.yaml`, and the base of `tree/prod`.
fn with_tree(user: User, overlay: &str) -> User {
    let queues = from_repository("examples/queues.yaml");
    user.write("plain.yaml", &queues);
    user.write("tree/base/queues.yaml", &queues);
    user.write("tree/base/Kustomization", "resources: [queues.yaml]");
    user.write("tree/prod/kustomization.yml", format!("resources: [../base]\n{overlay}"));
    user
}

#[rstest]
#[case("tree/base", 0, "PASS: 7 objects")]
#[case("tree/prod", 1, r#"ClusterQueue/vision  spec.cohortName: "research" -> unset"#)]
#[case("tree/prod/kustomization.yml", 1, "ClusterQueue/vision")]
#[case("tree", 2, "give only the folder that you apply: tree/prod")]
fn what_it_renders_is_compared(#[case] path: &str, #[case] code: i32, #[case] words: &str) {
    let user = with_tree(User::with(&["kubectl"]), NO_COHORT);
    assert_says(&user.run(&format!("diff plain.yaml {path}"), code), words);
}

#[test]
fn its_error_is_given_without_its_words() {
    let user = with_tree(User::with(&["kubectl"]), "patches: [{patch: 'password: hunter2'}]");
    let printed = user.run("diff plain.yaml tree/prod", 2);
    assert_says(&printed, "`kubectl kustomize tree/prod` says more");
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[rstest]
#[case("diff plain.yaml tree/base")]
#[case("rehearse tree/base --from 0.12.2 --to 0.18.1 --offline")]
fn with_no_kubectl_it_is_refused(#[case] line: &str) {
    assert_says(&with_tree(User::new(), "").run(line, 2), "there is no kubectl on PATH");
}
