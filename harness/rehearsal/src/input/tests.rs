use queueproof_model::jobs;

use super::*;
use crate::{trial_manifest::named, user_jobs::chosen_in_turn};

fn sorted(objects: Vec<Value>, config: Option<Value>) -> Input {
    let queue = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "main"}});
    let is_read = |it: &Value| {
        jobs::is_job(it)
            || [GROUP, KUBEFLOW_GROUP].contains(&it.group())
            || it.kind() == "Namespace"
    };
    let (objects, others) = objects.into_iter().chain([queue]).partition(is_read);
    let given = queueproof_plan::Given { config, ..Default::default() };
    let wanted =
        Rehearsal { objects, others, given, to: Some("0.18.1".into()), ..Default::default() };

    Input::of(&wanted, &Masker::new([1; 32])).unwrap()
}

fn template(cpu: usize) -> Value {
    let container = json!({"name": "main", "image": "own", "args": ["hunter2"], "resources": {"requests": {"cpu": cpu.to_string()}}});
    json!({"spec": {"containers": [container]}})
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": "team", "name": name, "labels": {QUEUE_LABEL: "main"}});
    json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn pod(name: &str) -> Value {
    object("v1", "Pod", name, template(1)["spec"].take())
}

fn job(name: &str, cpu: usize) -> Value {
    object("batch/v1", "Job", name, json!({"template": template(cpu)}))
}

fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn owned_by(version: &str, kind: &str, name: &str) -> Value {
    json!({"metadata": {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": name, "controller": true}]}})
}

fn unlabelled(object: Value) -> Value {
    with(object, json!({"metadata": {"labels": null}}))
}

fn tried(input: &Input) -> Vec<String> {
    input.jobs.iter().map(|it| it.id.to_string()).collect()
}

fn left_out(input: &Input, reason: Reason) -> Vec<&str> {
    input.left_out.0.get(&reason).into_iter().flatten().map(String::as_str).collect()
}

fn uses(input: &Input) -> Vec<String> {
    input.uses.iter().map(|(job, framework)| format!("{job} {framework}")).collect()
}

#[test]
fn a_job_is_tried_and_its_parts_are_not() {
    let of_server =
        json!({"metadata": {"annotations": {jobs::pods::PARENT_FRAMEWORK: "deployment"}}});
    let replica = |name, set| {
        with(with(pod(name), of_server.clone()), owned_by("apps/v1", "ReplicaSet", set))
    };
    let cluster = object("ray.io/v1", "RayCluster", "tune-x", json!({}));
    let objects = vec![
        object("apps/v1", "Deployment", "web", json!({"replicas": 9, "template": template(1)})),
        replica("web-5d-a", "web-5d"),
        replica("lost-5d-a", "lost-5d"),
        object("ray.io/v1", "RayJob", "tune", json!({})),
        with(cluster, owned_by("ray.io/v1", "RayJob", "tune")),
    ];
    let input = sorted(objects, None);
    assert_eq!(tried(&input), ["Deployment/team/web", "RayJob/team/tune"]);
    assert_eq!(left_out(&input, Reason::Part), ["Pod/team/web-5d-a", "RayCluster/team/tune-x"]);
    assert_eq!(left_out(&input, Reason::OwnerMissing), ["Pod/team/lost-5d-a"]);
    assert_eq!(
        uses(&input),
        [
            "Deployment/team/lost deployment",
            "Deployment/team/web deployment",
            "RayJob/team/tune ray.io/rayjob"
        ]
    );
}

#[test]
fn what_cannot_be_tried_is_named_and_still_needs_its_framework() {
    let workload =
        |name, owner| with(object("kueue.x-k8s.io/v1beta2", "Workload", name, json!({})), owner);
    let objects = vec![
        workload("a", owned_by("kubeflow.org/v1", "TFJob", "absent")),
        workload("b", owned_by("batch/v1", "Job", "bare")),
        unlabelled(object("batch/v1", "Job", "bare", Value::Null)),
        unlabelled(job("free", 1)),
        object("own.example/v1", "Flow", "etl", json!({})),
        unlabelled(object("v1", "Service", "web", json!({}))),
    ];
    let input = sorted(objects, None);
    assert!(input.jobs.is_empty());
    assert_eq!(uses(&input), ["Job/team/bare batch/job", "TFJob/team/absent kubeflow.org/tfjob"]);
    assert_eq!(left_out(&input, Reason::NotQueued), ["Job/team/free"]);
    assert_eq!(left_out(&input, Reason::NoRow), ["Flow/team/etl"]);
    assert_eq!(left_out(&input, Reason::Unrelated), ["Service/team/web"]);
    assert_eq!(
        left_out(&input, Reason::NoSpec),
        ["Job/team/bare", "Workload/team/a", "Workload/team/b"]
    );
}

#[test]
fn a_job_with_no_label_is_tried_if_the_manager_would_take_it() {
    let server =
        unlabelled(object("apps/v1", "StatefulSet", "db", json!({"template": template(1)})));
    let default = object("kueue.x-k8s.io/v1beta2", "LocalQueue", "default", json!({}));
    let takes_all = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", "manageJobsWithoutQueueName": true});
    for input in
        [sorted(vec![server.clone(), default], None), sorted(vec![server], Some(takes_all))]
    {
        assert_eq!(uses(&input), ["StatefulSet/team/db statefulset"]);
        assert_eq!(tried(&input), ["StatefulSet/team/db"]);
    }
}

#[test]
fn a_job_whose_template_alone_names_a_queue_needs_the_framework_of_pods() {
    let label = json!({"spec": {"template": {"metadata": {"labels": {QUEUE_LABEL: "main"}}}}});
    let input = sorted(vec![with(unlabelled(job("etl", 1)), label)], None);
    assert_eq!(uses(&input), ["Job/team/etl pod"]);
    assert!(!input.jobs[0].is_suspendable);
}

#[test]
fn one_job_stands_for_all_of_its_shape_and_queue() {
    let own = |number: usize| json!({"metadata": {"uid": number.to_string(), "labels": {"run": number.to_string()}}});
    let mut objects = Vec::from_iter((0..3000).map(|it| with(job(&format!("a-{it}"), 1), own(it))));
    objects.push(job("larger", 2));
    objects
        .push(with(job("elsewhere", 1), json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}})));
    let input = sorted(objects, None);
    assert_eq!(tried(&input), ["Job/team/a-0", "Job/team/elsewhere", "Job/team/larger"]);
    assert_eq!((input.jobs[0].alike.len(), input.uses.len()), (2999, 3002));
}

#[test]
fn many_shapes_do_not_crowd_out_another_kind_or_queue() {
    let mut objects = Vec::from_iter((1..300).map(|it| job(&format!("a-{it}"), it)));
    objects.push(with(job("z", 1), json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}})));
    objects.push(pod("z"));
    let chosen = chosen_in_turn(&sorted(objects, None).jobs);
    assert_eq!(chosen.iter().filter(|it| **it).count(), 100);
    assert_eq!(chosen[299..], [true, true]);
}

#[test]
fn each_spark_application_is_tried_beside_the_most_shapes() {
    let spark = |kind, name, spec| object("sparkoperator.k8s.io/v1beta2", kind, name, spec);
    let mut objects = Vec::from_iter((1..200).map(|it| job(&format!("a-{it}"), it)));
    objects.push(spark("SparkApplication", "paused", json!({"suspend": true})));
    let schedule = json!({"template": {"mainClass": "A"}});
    objects.push(spark("ScheduledSparkApplication", "nightly", schedule));
    let input = sorted(objects, None);
    assert_eq!(
        tried(&input)[..2],
        ["SparkApplication/team/paused", "ScheduledSparkApplication/team/nightly"]
    );
    assert_eq!([0, 1].map(|it| input.jobs[it].may_be_running), [false, true]);
    let run = &named(&input.jobs[1].manifests, "try")[0];
    assert_eq!(run.id().to_string(), "SparkApplication/team/try");
    assert_eq!(run["spec"], json!({"mainClass": "Masked"}));
    assert_eq!(chosen_in_turn(&input.jobs).iter().filter(|it| **it).count(), 102);
}

#[test]
fn a_live_group_is_made_whole_and_loses_what_its_cluster_gave_it() {
    use jobs::pods::{ADMISSION_GATE, GROUP_NAME, GROUP_SIZE, MANAGED_LABEL};
    let labels = json!({GROUP_NAME: "ring", MANAGED_LABEL: "true", "app": "ring"});
    let spec = json!({
        "nodeName": "n1", "priority": 5, "priorityClassName": "absent", "serviceAccountName": "own",
        "nodeSelector": {"kubernetes.io/hostname": "n1", "pool": "a"}, "schedulingGates": [{"name": ADMISSION_GATE}],
    });
    let live = json!({"metadata": {"uid": "1", "labels": labels, "annotations": {GROUP_SIZE: "3"}}, "spec": spec});
    let mut member = with(pod("ring-0"), live);
    Masker::new([2; 32]).object(&mut member);
    let input = sorted(vec![member], None);
    assert_eq!(uses(&input), ["PodGroup/team/ring pod"]);
    let pods = named(&input.jobs[0].manifests, "try");
    assert_eq!(Vec::from_iter(pods.iter().map(Object::name)), ["try-0", "try-1", "try-2"]);
    assert_eq!(*pods[2].at("metadata.labels"), json!({GROUP_NAME: "try", QUEUE_LABEL: "main"}));
    let fields = Vec::from_iter(pods[2].entries("spec").map(|it| it.0.as_str()));
    assert_eq!(fields, ["containers", "nodeSelector", "securityContext"]);
    assert_eq!(*pods[2].at("spec.nodeSelector"), json!({"pool": "a"}));
    assert!(!pods[2].to_string().contains("masked:"));
}
