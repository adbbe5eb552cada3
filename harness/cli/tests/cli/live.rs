//! `snapshot` and `watch`, under the read-only role, on a cluster that an earlier run has kept.

use std::process::Child;

use nix::sys::signal::Signal;
use queueproof_model::object::Object;
use serde_json::json;

use crate::user::{
    Kept, User, assert_hides, assert_private, assert_says, expect_exit, signal, until,
};

/// Leaves the kubeconfigs `admin` and `reader`.
const SET_UP: &str = r#"
queueproof run fault-flattened-cohorts --stand-ins --keep >kept 2>&1
cp "$(sed -n 's/.*KUBECONFIG=//p' kept)" admin
export KUBECONFIG=admin
kubectl create -f examples/read-only-role.yaml -f many.json -f job.json >/dev/null
kubectl create serviceaccount reader
kubectl create clusterrolebinding reader --clusterrole queueproof-reader --serviceaccount default:reader
cp admin reader
kubectl --kubeconfig reader config set-credentials reader --token "$(kubectl create token reader)"
kubectl --kubeconfig reader config set-context --current --user reader
if kubectl --kubeconfig reader get secrets || kubectl --kubeconfig reader create namespace a; then exit 1; fi
kubectl wait job/early --for jsonpath=.status.ready=1 --timeout 2m
"#;

/// The server drops its watches of a kind whose CRD changes, and forgets the revisions before that.
const EXPIRE: &str = r#"
export KUBECONFIG=admin
kubectl get localqueues --all-namespaces --watch >watched &
until [ -s watched ]; do kubectl get namespaces >/dev/null; done
kubectl patch crd localqueues.kueue.x-k8s.io --type merge -p '{"spec": {"names": {"shortNames": ["own"]}}}'
wait
kubectl get localqueues --all-namespaces >/dev/null
"#;

fn write_objects(user: &User) {
    let class = |number| json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "WorkloadPriorityClass", "metadata": {"name": format!("many-{number}")}, "value": number});
    user.write("many.json", String::from_iter((0..520).map(|it| format!("{}\n", class(it)))));
    let queue = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "LocalQueue", "metadata": {"name": "spare"}, "spec": {"clusterQueue": "other"}});
    let container =
        json!({"name": "main", "image": "job", "env": [{"name": "DB", "value": "hunter2"}]});
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let job = |name, labels| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, "labels": labels}, "spec": {"suspend": name != "early", "template": pod}});
    let jobs =
        [job("early", json!({})), job("queued", json!({"kueue.x-k8s.io/queue-name": "absent"}))];
    user.write("job.json", format!("{queue}\n{}\n{}", jobs[0], jobs[1]));
}

fn start_watch(user: &User, folder: &str) -> Child {
    let mut watch = user.command(&format!("watch --kubeconfig reader --out {folder}"));
    user.start(&mut watch, "Ctrl-C ends it")
}

fn interrupt(user: &User, folder: &str, watch: Child, by: Signal, code: i32) -> String {
    signal(watch.id(), by);
    let mut output = watch.wait_with_output().unwrap();
    output.stderr = user.read("progress").into();
    let printed = expect_exit(output, code);
    assert_hides("hunter2", &user.file(folder), &printed);
    printed
}

#[test]
#[ignore = "takes long"]
fn slow_a_reader_can_dump_a_cluster_and_watch_it() {
    let Kept(user) = &Kept(User::with(&["kubectl"]));
    write_objects(user);
    user.run_shell(SET_UP, 0);

    let printed = user.run("snapshot --kubeconfig reader --out before.json", 0);
    assert_hides("hunter2", &user.file("before.json"), &printed);
    let dump = user.read_json("before.json");
    assert_eq!(dump.list("items").iter().filter(|it| it.name().contains("many-")).count(), 520);
    assert_says(&user.run("snapshot --kubeconfig reader --out before.json", 2), "it exists");

    // It never saw the running jobs get their quota.
    let watch = start_watch(user, "quiet");
    assert_says(&interrupt(user, "quiet", watch, Signal::SIGTERM, 0), "PASS watch");
    assert_private(&user.file("quiet"));
    assert_private(&user.file("before.json"));
    let seeds = "kubectl --kubeconfig admin get namespace/kube-system service/kubernetes -o jsonpath={..uid}";
    for uid in user.run_shell(seeds, 0).split(' ') {
        assert_hides(uid, &user.file("quiet"), "");
        assert_hides(uid, &user.file("before.json"), "");
    }

    let watch = start_watch(user, "loss");
    signal(watch.id(), Signal::SIGSTOP);
    let expired = user.shell(EXPIRE).output().unwrap();
    signal(watch.id(), Signal::SIGCONT);
    expect_exit(expired, 0);
    user.run_shell("kubectl --kubeconfig admin delete localqueue spare", 0);
    until("the deletion to be recorded", || {
        let history = user.read("loss/watch/history.jsonl");
        history.lines().any(|it| it.contains(r#"{"delete":"#) && it.contains("spare"))
    });
    let printed = interrupt(user, "loss", watch, Signal::SIGINT, 1);
    assert_says(&printed, "LocalQueue/default/spare: is gone");

    user.run("snapshot --kubeconfig reader --out after.json", 0);
    let printed = user.run("diff before.json after.json", 1);
    assert_says(&printed, "violations (1)\n  LocalQueue/default/spare  is gone\n");
    assert_says(&user.run("diff after.json before.json", 2), "wrong order");

    let kubectl = "kubectl --kubeconfig admin --namespace kueue-system";
    let unselect = r#"patch service kueue-webhook-service -p '{"spec": {"selector": {"a": "b"}}}'"#;
    let delete = "delete deployment kueue-controller-manager --cascade=foreground";
    for (name, change, words) in [
        ("dead", unselect, "it selects no pod"),
        ("gone", delete, "no manager of Kueue's is ready"),
    ] {
        user.run_shell(&format!("{kubectl} {change}"), 0);
        user.run(&format!("snapshot --kubeconfig reader --out {name}.json"), 0);
        assert_says(&user.run(&format!("diff after.json {name}.json"), 1), words);
        assert_says(&user.run("watch --kubeconfig reader --duration 1 --bound 5", 1), words);
    }
}

#[test]
#[ignore = "takes long"]
fn slow_a_watch_ends_in_order_when_its_terminal_hangs_up_and_needs_no_newer_role() {
    let Kept(user) = &Kept(User::with(&["kubectl"]));
    write_objects(user);
    let older_role = "-f <(grep -v 'limitranges\\|runtimeclasses\\|webhookconfigurations' examples/read-only-role.yaml)";
    let set_up = SET_UP.replace("-f examples/read-only-role.yaml", older_role);
    user.run_shell(&set_up.replace("-f many.json", ""), 0);
    user.run("snapshot --kubeconfig reader --out before.json", 0);
    let watch = start_watch(user, "hangup");
    assert_says(&interrupt(user, "hangup", watch, Signal::SIGHUP, 0), "PASS watch");
}
