//! The existing provider, on a cluster that an earlier run has kept.

use rstest::rstest;

use crate::user::{Kept, User, assert_says, expect};

const CONFIG: &str = "
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
users: [{name: u, user: {token: hunter2}}]
contexts: [{name: production, context: {cluster: c, user: u}}]
current-context: production
";

#[rstest]
#[case("", 2, "never uses the current context")]
#[case(" --kubeconfig config", 2, "never uses the current context")]
#[case(" --context production", 2, "never uses the current context")]
#[case(
    " --kubeconfig config --context staging",
    2,
    "there is no context \"staging\"; it has production"
)]
#[case(" --kubeconfig absent --context production", 2, "absent: No such file")]
#[case(" --kubeconfig damaged --context production", 2, "damaged: not a valid kubeconfig")]
#[case(
    " --kubeconfig config --context production",
    3,
    "cannot read the cluster of context \"production\""
)]
fn the_cluster_must_be_named_in_full(#[case] flags: &str, #[case] code: i32, #[case] words: &str) {
    let user = User::with_file("config", CONFIG);
    user.write("damaged", CONFIG.replace("}}]\ncontexts", "\ncontexts"));
    let mut run = user.command(&format!("run upgrade-5.1 --provider existing{flags}"));
    let printed = expect(run.env("KUBECONFIG", user.file("config")), code);
    assert_says(&printed, words);
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
#[ignore = "takes long"]
fn slow_a_cluster_with_kueue_is_refused_unless_disposable_and_is_left_empty() {
    // It replaces no CRD, during which a watch may rightly report a gap.
    const RUN: &str = "run spark-kubeflow-unqueued --stand-ins --offline";
    let Kept(user) = &Kept(User::with_tools());
    let printed = user.run(&format!("{RUN} --keep"), 0);
    let kubeconfig = printed.split_once("KUBECONFIG=").unwrap().1.lines().next().unwrap();
    let run = |flags: &str, code| {
        let mut run =
            user.command(&format!("{RUN} --provider existing --context queueproof{flags}"));
        expect(run.args(["--kubeconfig", kubeconfig]), code)
    };

    let refusal = run("", 2);
    assert_says(&refusal, "already has MutatingWebhookConfiguration/kueue-");
    assert_eq!(run("", 2), refusal);

    let printed = run(" --disposable", 0);
    assert_says(&printed, "PASS spark-kubeflow-unqueued");
    assert_says(&printed, "provider: existing");
    let mut doctor = user.command("doctor --provider existing --context queueproof --kubeconfig");
    let printed = expect(doctor.arg(kubeconfig), 3);
    assert_says(&printed, "ok     the existing provider can give a cluster");
}
