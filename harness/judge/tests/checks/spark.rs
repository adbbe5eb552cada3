//! Kubeflow's applications: their charge, their pods, and their restarts.

use queueproof_judge::Check::*;
use serde_json::{Value, json};

use crate::{objects::*, story::Story};

/// A driver and one executor, each of 1 core and 512m.
fn application(state: &str) -> Value {
    let size = json!({"cores": 1, "memory": "512m"});
    let mut application = job("a").with("status.applicationState.state", json!(state));
    (application["apiVersion"], application["kind"]) =
        (json!("sparkoperator.k8s.io/v1beta2"), json!("SparkApplication"));
    application
        .with("spec", json!({"driver": size, "executor": size}))
        .with("spec.executor.instances", json!(1))
}

fn sized(cpu: u32, memory: &str) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": cpu, "memory": memory}}}]})
}

fn workload(cpu: u32, memory: &str) -> Value {
    let roles = ["driver", "executor"];
    let sets =
        roles.map(|it| json!({"name": it, "count": 1, "template": {"spec": sized(cpu, memory)}}));
    let assigned = roles
        .map(|it| json!({"name": it, "count": 1, "resourceUsage": {"cpu": cpu, "memory": memory}}));
    owned_by(admitted("a", "main", 0), &application(""))
        .with("spec.podSets", json!(sets))
        .with("status.admission.podSetAssignments", json!(assigned))
}

fn spark_pod(name: &str, role: &str) -> Value {
    let labels = json!({"sparkoperator.k8s.io/app-name": "a", "spark-role": role});
    let pod = pod(name, 1).with("spec", sized(1, "896Mi")).with("metadata.labels", labels);
    if role == "driver" { owned_by(pod, &application("")) } else { owned_by(pod, &driver()) }
}

fn driver() -> Value {
    spark_pod("driver", "driver")
}

fn executor() -> Value {
    spark_pod("executor", "executor")
}

fn config(frameworks: Value) -> Value {
    object("ConfigMap", "kueue-system", "config")
        .with("managerConfig.integrations.frameworks", frameworks)
}

fn spark_on() -> Value {
    config(json!(["batch/job", "sparkoperator.k8s.io/sparkapplication"]))
}

fn new_leader(story: Story, name: &str) -> Story {
    let pod = manager("kueue:v1.0.0")
        .with("metadata.name", json!(name))
        .with("metadata.uid", json!(name));
    story.put([pod, lease(&format!("{name}_1"))])
}

fn queueing(release: &str) -> Story {
    new_leader(Story::new().judged_as(release).put([spark_on()]), "second")
}

fn running(release: &str, workload: Value) -> Story {
    queueing(release).put([application("RUNNING"), workload, driver(), executor()])
}

fn weights(findings: Vec<(String, String)>) -> Vec<String> {
    findings.into_iter().map(|it| it.0).collect()
}

#[test]
fn the_charge_must_be_the_one_that_the_release_table_gives() {
    assert_eq!(running("0.18.1", workload(0, "512Mi")).findings(SparkArithmetic), []);
    assert_eq!(running("0.20.3", workload(1, "896Mi")).findings(SparkArithmetic), []);
    let wrong = running("0.20.3", workload(0, "512Mi")).findings(SparkArithmetic);
    assert_eq!(wrong[0], ("violation".into(), "its pod set driver has 1 pods of 512Mi memory, and must have 1 of 1 cpu and 896Mi memory".into()));
    let mut short = workload(1, "896Mi");
    short["status"]["admission"]["podSetAssignments"][1]["resourceUsage"]["memory"] =
        json!("800Mi");
    running("0.20.3", short).fails(
        SparkArithmetic,
        "Workload/team/a",
        "is charged 800Mi memory, and comes to 896Mi",
    );
}

#[test]
fn a_limit_range_fills_in_the_cpu_that_kueue_leaves_out() {
    let mut charged = workload(1, "512Mi");
    for set in charged["spec"]["podSets"].as_array_mut().unwrap() {
        set["template"]["spec"]["containers"][0]["resources"]["requests"] =
            json!({"memory": "512Mi"});
    }
    let range = object("LimitRange", "team", "limits")
        .with("spec.limits", json!([{"type": "Container", "defaultRequest": {"cpu": 1}}]));
    let found = |range: Option<Value>| {
        queueing("0.18.1")
            .put(range)
            .put([application("RUNNING"), charged.clone()])
            .findings(SparkArithmetic)
            .len()
    };
    assert_eq!([found(Some(range)), found(None)], [0, 2]);
}

#[test]
fn a_pod_must_ask_for_what_spark_would() {
    let story = queueing("0.20.3").put([
        application("RUNNING"),
        workload(1, "896Mi"),
        driver().with("spec", sized(1, "512Mi")),
    ]);
    story.fails(SparkArithmetic, "Pod/team/driver", "Spark asks for 1 cpu and 896Mi memory");
}

#[test]
fn the_undercharge_is_known_with_its_size_and_excuses_nothing_beyond_it() {
    let known = running("0.18.1", workload(0, "512Mi")).findings(ChargeCoversPods);
    assert_eq!(weights(known.clone()), ["spark-undercharge"; 2]);
    assert!(
        known[1]
            .1
            .starts_with("is charged 1Gi memory, and its pods ask for 1792Mi: 768Mi too little")
    );
    let one_more = running("0.18.1", workload(0, "512Mi")).put([spark_pod("extra", "executor")]);
    assert_eq!(weights(one_more.findings(ChargeCoversPods))[..2], ["violation"; 2]);
    assert_eq!(
        weights(running("0.18.1", workload(0, "256Mi")).findings(ChargeCoversPods))[0],
        "violation"
    );
    assert!(
        weights(running("0.20.3", workload(0, "512Mi")).findings(ChargeCoversPods))
            .iter()
            .all(|it| it == "violation")
    );
}

#[test]
fn an_application_is_queued_only_under_a_manager_that_started_with_the_integration_on() {
    let pods = || [application("RUNNING"), driver()];
    Story::new().put(pods()).wait(60).passes();
    Story::new().put([spark_on()]).put(pods()).wait(60).passes();
    queueing("0.18.1").put(pods()).fails(
        AdmittedBeforePods,
        "SparkApplication/team/a",
        "no admitted Workload",
    );
}

#[test]
fn ceasing_to_queue_spark_is_a_lost_setting() {
    queueing("0.18.1").checkpoint().passes();
    let story = new_leader(queueing("0.18.1").checkpoint().put([config(json!([]))]), "third");
    story.checkpoint().fails(SettingsKept, "Configuration", "queuesSpark was true");
}

#[test]
fn only_the_restart_of_what_began_unqueued_is_known() {
    let stop = |story: Story| {
        let suspended = application("SUSPENDING").with("spec.suspend", json!(true));
        weights(
            story
                .put([suspended, terminating(driver()), terminating(executor())])
                .findings(WorkUndisturbed),
        )
    };
    let unqueued = || {
        Story::new().judged_as("0.18.1").put([
            application("RUNNING"),
            driver(),
            executor(),
            spark_on(),
        ])
    };
    assert_eq!(stop(new_leader(unqueued(), "second")), ["spark-restart-when-queued"]);
    assert_eq!(stop(unqueued()), ["violation"]);
    assert_eq!(stop(running("0.18.1", workload(0, "512Mi"))), ["violation"]);
}

#[test]
fn an_executor_may_be_stopped_only_as_its_driver_ends() {
    let stopped = || {
        Story::new().put([application("RUNNING"), driver(), executor(), terminating(executor())])
    };
    stopped().wait(1).put([driver().with("status.phase", json!("Succeeded"))]).wait(60).passes();
    stopped().wait(31).fails(WorkUndisturbed, "Pod/team/executor", "its driver goes on");
}

#[test]
fn applications_of_two_operators_can_share_a_name() {
    let other = apache("SparkApplication", "Submitted")
        .with("metadata.uid", json!("other"))
        .with("metadata.labels", json!({}));
    let both = || Story::new().put([application("RUNNING"), driver(), other.clone()]);
    both().delete(other.clone()).passes();
    let stopped = both().delete(other.clone()).put([terminating(driver())]);
    stopped.fails(WorkUndisturbed, "Pod/team/driver", "was stopped");
}
