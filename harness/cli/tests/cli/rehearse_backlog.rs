//! `rehearse` on the snapshot of a busy cluster.

use queueproof_model::object::Object;

use crate::user::{Kept, User, assert_hides, assert_says};

/// Leaves `before.json`, in which a Cohort owns a ClusterQueue and an absent object owns a LocalQueue.
const SET_UP: &str = r#"
queueproof rehearse examples/queues.yaml --from 0.12.2 --script /bin/true --keep --out practice
. practice/rehearsal/logs/environment.sh
kubectl create -f busy.yaml
own() { kubectl patch "${@:5}" --type merge -p "metadata: {ownerReferences: [{apiVersion: $1, kind: $2, name: $3, uid: $4}]}"; }
own kueue.x-k8s.io/v1alpha1 Cohort research "$(kubectl get cohort research -o jsonpath={.metadata.uid})" clusterqueue vision
own own.example/v1 Tenant reports tenant-1 localqueue main -n reports
kubectl wait clusterqueue/vision --for jsonpath=.status.pendingWorkloads=2 --timeout 1m
kubectl wait workload/flow-etl -n reports --for condition=Admitted --timeout 1m
queueproof snapshot --out before.json
queueproof clean --kept
"#;

/// Each of these ends with exit code 0, and leaves every queue as it was.
const DRAINS: &str = r#"
kubectl patch clusterqueue reports --type merge -p 'spec: {stopPolicy: HoldAndDrain}'
kubectl wait workload/flow-etl -n reports --for condition=Evicted
kubectl patch clusterqueue reports --type merge -p 'spec: {stopPolicy: None}'
"#;
const MOVES_UP: &str = r#"
last=$(kubectl get workloads -n vision --sort-by .metadata.creationTimestamp -o name | tail -1)
kubectl patch "$last" -n vision --type merge -p 'spec: {priority: 7}'
"#;

#[test]
#[ignore = "needs Kueue"]
fn a_snapshots_backlog_goes_through_an_upgrade_a_script_and_an_edit_on_real_kueue() {
    let Kept(user) = &Kept(User::new());
    user.write("busy.yaml", include_str!("inputs/busy.yaml"));
    user.run_shell(SET_UP, 0);
    let printed = user.run_shell("queueproof rehearse before.json --to 0.20.3 --out run", 0);
    assert_says(&printed, "your backlog: 3 running and 2 waiting; none would be evicted");
    assert_hides("hunter2", &user.file("run"), &printed);
    let report = user.read_json("run/report.json");
    let trials = report["scenarios"][0].list("trials");
    let waiting = trials.iter().find(|it| it["before"]["place"] == 2).unwrap();
    // Its RuntimeClass adds to the first, and its LimitRange gives the second.
    let charge = waiting.text("after.alone.charge");
    assert_eq!(charge, "2250m cpu in standard and 1Gi memory in standard");
    let history = user.read("run/rehearsal/history.jsonl");
    for seeded in ["example.com/audit", r#""kind":"Tenant""#, r#""kind":"ResourceQuota""#] {
        assert!(history.contains(seeded), "{seeded}");
    }

    user.write("own.sh", [DRAINS, MOVES_UP].concat());
    let printed = user.run_shell("queueproof rehearse before.json --script own.sh", 1);
    assert_says(
        &printed,
        "violation [behaviour-kept] Flow/reports/etl: would be evicted: The ClusterQueue is stopped",
    );
    assert_says(&printed, "would be admitted in another order: Job/vision/");

    let more = "sed 's/nominalQuota: 4}/nominalQuota: 40}/' examples/queues.yaml >more.yaml";
    let printed =
        user.run_shell(&format!("{more}; queueproof rehearse before.json --apply more.yaml"), 0);
    assert_says(&printed, "would be admitted at once: Job/vision/");
    assert_says(&printed, "ClusterQueue/vision: 6 cpu -> 42 cpu");
}
