//! `upgrade` and `rollback`, through the scripts of a plan.

use queueproof_model::object::Object;
use rstest::rstest;

use crate::{
    plan::{user_on, with_two_releases},
    user::{Kept, User, assert_hides, assert_says},
};

#[rstest]
#[case("plan/upgrade.sh --help", 0, "--dry-run")]
#[case("plan/upgrade.sh --dryrun", 2, "unexpected argument")]
#[case("plan/rollback.sh now", 2, "unexpected argument")]
#[case("plan/upgrade.sh --until 0.18.1", 2, "no hop to 0.18.1, only to 0.16.2")]
#[case("plan/upgrade.sh --accept novel", 2, "does not name novel")]
#[case("plan/upgrade.sh --rate 0", 2, "--rate")]
#[case("KUEUE_WAIT=soon plan/upgrade.sh", 2, "must be a number of seconds")]
#[case("queueproof upgrade chart", 2, "chart/plan.json: there is no such file")]
#[case("mv plan \"it's \\$a\"; cd /; \"$OLDPWD/it's \\$a/upgrade.sh\"", 2, "absent")]
fn what_is_no_upgrade_reaches_no_cluster(
    #[case] lines: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = with_two_releases();
    user.run("plan queues.yaml --offline --from 0.12.2 --to 0.16.2 --out plan", 1);
    assert_says(&user.run_shell(&format!("export KUBECONFIG=absent; {lines}"), code), words);
}

/// Starts a cluster on a release, and returns a shell that is pointed at it.
fn practice<'a>(user: &'a User, flags: &str) -> impl Fn(&str, i32) -> String + use<'a> {
    let line =
        format!("queueproof rehearse queues.yaml {flags} --script /bin/true --keep --out run");
    user.run_shell(&line, 0);
    |lines, code| {
        let manager = "--namespace kueue-system deployment/kueue-controller-manager";
        let start = ". run/rehearsal/logs/environment.sh; export KUEUE_BACKUP=$PWD";
        user.run_shell(&format!("{start}; manager='{manager}'; {lines}"), code)
    }
}

const PLAN: &str =
    "queueproof snapshot --out before.json; queueproof plan before.json --to 0.20.3 --out plan";
const VERSIONS: &str = "kubectl get crds,deployments,secrets,cohorts,resourceflavors --all-namespaces \
    --output 'jsonpath={.items[*].metadata.resourceVersion}'";

#[test]
#[ignore = "needs Kueue"]
fn it_asks_first_keeps_an_edit_and_goes_back_on_real_kueue() {
    let Kept(user) = &Kept(user_on("0.12.2"));
    user.write("values.yaml", "controllerManager: {manager: {podAnnotations: {token: hunter2}}}");
    let shell = practice(user, "--from 0.12.2 --values values.yaml");
    shell(
        "kubectl set resources $manager --limits memory=8Gi; kubectl set env $manager OWN=kept; kubectl rollout status $manager",
        0,
    );
    let printed = shell(PLAN, 1);
    assert_hides("hunter2", &user.file("plan"), &printed);
    assert_hides("hunter2", &user.file("before.json"), &printed);
    let snapshot = user.read_json("before.json");
    let own = snapshot.list("items").last().unwrap().at("status.installation");
    assert_eq!([own.text("release"), own.text("installedBy")], ["0.12.2", "helm"]);
    let token = own.text("helmValues.controllerManager.manager.podAnnotations.token");
    assert!(token.starts_with("masked:"));

    let (versions, printed) = (shell(VERSIONS, 0), shell("plan/upgrade.sh --dry-run", 0));
    assert_says(&printed, "would patch Cohort/research");
    assert!(!printed.contains("hunter2"));
    assert_says(&shell("QUEUEPROOF_WATCHED=other plan/upgrade.sh", 1), "records another cluster");
    let role = "clusterrole kueue-sparkapplication-editor-role";
    shell(&format!("kubectl create {role} --verb get --resource pods"), 0);
    assert_says(&shell("plan/upgrade.sh", 1), "invalid ownership metadata");
    assert_eq!(shell(VERSIONS, 0), versions);

    let lines = format!("kubectl delete {role}; plan/upgrade.sh --until 0.18.1");
    assert_says(&shell(&lines, 0), "Kueue is on 0.18.1.");
    let interrupt = "plan/upgrade.sh >log 2>&1 &
        timeout 300 sh -c 'until grep -q \"start Kueue 0.20.3\" log; do sleep 0.1; done'
        kill -INT $!; wait $! || cat log";
    assert_says(&shell(interrupt, 0), "It has finished the hop to Kueue 0.20.3, which serves");
    let printed = shell("plan/upgrade.sh; plan/upgrade.sh; kubectl get $manager --output yaml", 0);
    for kept in ["Kueue is on 0.20.3 already.", "token: hunter2", "memory: 8Gi", "value: kept"] {
        assert_says(&printed, kept);
    }

    let scope = r#"{"spec": {"admissionChecksStrategy": null, "flavorFungibility": {"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "TryNextFlavor", "preference": "BorrowingOverPreemption"}}}"#;
    shell(&format!("kubectl patch clusterqueue retired --type merge --patch '{scope}'"), 0);
    let loss = "ClusterQueue/retired: Kueue 0.12.2 has no spec.flavorFungibility.preference";
    assert_says(&shell("plan/rollback.sh", 1), loss);
    let printed = shell("plan/rollback.sh --accept-loss; kubectl get $manager --output yaml", 0);
    for kept in ["Kueue is on 0.12.2.", "memory: 8Gi", "value: kept"] {
        assert_says(&printed, kept);
    }

    let restore = "kubectl delete cohorts,localqueues --all --all-namespaces
        kubectl apply --server-side --filename \"$(ls -dtr kueue-backup-* | head -1)/queues.json\" --force-conflicts
        kubectl get cohort research --output 'jsonpath=parent={.spec.parent}'";
    assert_says(&shell(restore, 0), "parent=company");
}

#[test]
#[ignore = "needs Kueue"]
fn watch_records_the_plans_cluster_and_a_kill_is_got_over_on_real_kueue() {
    let Kept(user) = &Kept(user_on("0.12.2"));
    let shell = practice(user, "--from 0.12.2");
    shell(PLAN, 1);
    user.write(
        "plan/killed.sh",
        "#!/bin/bash
        mkfifo lines; plan/upgrade.sh >lines & grep -q 'start Kueue 0.18.1' lines; kill -KILL $!; wait
        cp -r plan elsewhere; elsewhere/upgrade.sh",
    );
    let lines = "kubectl config view --raw --flatten >own; export KUBECONFIG=own
        kubectl config set-cluster other --server https://127.0.0.1:1
        kubectl config set-context other --cluster other; kubectl config use-context other
        queueproof watch --expect plan/expect.yaml --out watched -- plan/killed.sh";
    let printed = shell(lines, 0);
    assert_says(&printed, "ran Kueue 0.20");
    assert_says(&printed, "No manager was ready for");
    let page = user.read("watched/report.html");
    assert_says(&page, "convert each Topology and Cohort");
    shell("queueproof watch --expect plan/expect-back.yaml -- plan/rollback.sh", 0);
}
