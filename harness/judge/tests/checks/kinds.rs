//! Each kind of job: how its pods are tied to its Workload, and what is demanded of both.

use queueproof_judge::Check::*;
use queueproof_model::{
    history::{Event, Intent},
    jobs::{self, Hold, JOB_KINDS, JobKind},
    object::Object,
};
use rstest::rstest;
use serde_json::{Value, json};

use crate::{objects::*, scheduling::THE_BOUND, story::Story};

fn frameworks(left_out: &str) -> Value {
    let all = JOB_KINDS.iter().filter_map(|it| it.integration).filter(|it| *it != left_out);
    json!({"integrations": {"frameworks": Vec::from_iter(all)}})
}

fn queueing() -> Story {
    Story::configured(frameworks(""))
}

fn of_kind(kind: &JobKind) -> Value {
    let mut own = job("a").with("metadata.uid", json!(kind.title));
    (own["apiVersion"], own["kind"]) = (json!(kind.api_version()), json!(kind.kind));
    own
}

fn gated(pod: Value) -> Value {
    pod.with("spec.schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]))
        .with("status.phase", json!("Pending"))
}

fn ended(kind: &JobKind) -> Option<Value> {
    let (job, state) = (of_kind(kind), kind.state_path.unwrap_or("status.phase"));
    let by_state = ["Complete", "Succeeded"].map(|it| job.clone().with(state, json!(it)));
    let by_condition = ["Complete", "Completed", "Succeeded"].map(|it| job.clone().marked(it));
    by_condition.into_iter().chain(by_state).find(jobs::has_ended)
}

#[test]
fn every_kind_that_kueue_suspends_is_judged_with_its_pods() {
    for kind in JOB_KINDS.iter().filter(|it| !it.is_spark) {
        let Hold::Suspension(path) = kind.hold else { continue };
        let (job, name) = (of_kind(kind), format!("{}/team/a", kind.kind));
        let [workload, pod] = [admitted("a", "main", 1), pod("a", 1)].map(|it| owned_by(it, &job));
        queueing().put([job.clone(), pod.clone()]).fails(
            AdmittedBeforePods,
            &name,
            "no admitted Workload",
        );
        queueing().put([job.clone()]).wait(THE_BOUND).fails(
            AdmittedInTime,
            &name,
            "has no Workload",
        );
        let suspended = queueing().put([job.clone().with(path, json!(true)), workload.clone()]);
        suspended.wait(THE_BOUND).fails(StartedInTime, &name, "still suspended");
        let running = queueing().put([job.clone(), workload.clone(), pod.clone()]).checkpoint();
        running.clone().checkpoint().passes();
        running.clone().put([owned_by(crate::objects::pod("b", 1), &job)]).fails(
            ChargeCoversPods,
            "Workload/team/a",
            "ask for 2",
        );
        running.clone().delete(workload).fails(ReleasedAfterPods, "Workload/team/a", kind.title);
        if let Some(ended) = ended(kind) {
            let over = running.put([pod.with("status.phase", json!("Succeeded")), ended]);
            over.wait(THE_BOUND).fails(QuotaReturned, "Workload/team/a", "has ended");
        }
    }
}

#[test]
fn a_pod_belongs_to_the_top_job_that_is_queued() {
    let (train, set) = (of_kind(&jobs::TRAIN_JOB), of_kind(&jobs::JOB_SET));
    let chain = [train.clone(), owned_by(set.clone(), &train), owned_by(job("inner"), &set)];
    queueing()
        .put(chain.clone())
        .put([owned_by(admitted("a", "main", 1), &train), pod("inner", 1)])
        .passes();
    queueing().put(chain).put([pod("inner", 1)]).fails(
        AdmittedBeforePods,
        "TrainJob/team/a",
        "has pod inner",
    );
    let cron = of_kind(&jobs::CRON_JOB);
    queueing().put([cron.clone(), owned_by(job("b"), &cron), pod("b", 1)]).fails(
        AdmittedBeforePods,
        "Job/team/b",
        "has pod b",
    );
}

#[test]
fn a_ray_job_in_a_cluster_that_is_there_already_is_not_queued() {
    let job =
        of_kind(&jobs::RAY_JOB).with("spec.clusterSelector", json!({"ray.io/cluster": "shared"}));
    assert!(queueing().put([job]).codes(AdmittedInTime, THE_BOUND).is_empty());
}

#[test]
fn a_queued_pod_is_gated_until_it_is_admitted() {
    let pod = plain_pod("a");
    let [waiting, admitted] =
        [waiting("a", "main", 9), admitted("a", "main", 1)].map(|it| owned_by(it, &pod));
    let story = queueing().put([gated(pod.clone())]);
    story.clone().put([waiting.clone()]).wait(THE_BOUND).passes();
    story.clone().put([admitted.clone(), pod.clone()]).wait(THE_BOUND).passes();
    story.clone().put([waiting, pod.clone()]).fails(
        AdmittedBeforePods,
        "Pod/team/a",
        "no admitted Workload",
    );
    story.clone().put([admitted]).wait(THE_BOUND).fails(
        StartedInTime,
        "Pod/team/a",
        "still suspended",
    );
    story.wait(THE_BOUND).fails(AdmittedInTime, "Pod/team/a", "has no Workload");
    let never_gated = pod.with("metadata.labels", job("a")["metadata"]["labels"].take());
    queueing().put([never_gated]).fails(AdmittedBeforePods, "Pod/team/a", "no admitted Workload");
}

fn pair() -> [Value; 2] {
    let size = json!({"kueue.x-k8s.io/pod-group-total-count": "2"});
    ["g-0", "g-1"].map(|it| group_member(it, "g").with("metadata.annotations", size.clone()))
}

fn running_pair() -> Story {
    queueing().put(pair().map(gated)).put([group_workload("g", &pair())]).put(pair())
}

#[test]
fn a_group_needs_a_workload_once_it_is_whole_and_frees_it_once_all_have_succeeded() {
    assert!(queueing().put([gated(pair()[0].clone())]).codes(AdmittedInTime, THE_BOUND).is_empty());
    queueing().put(pair().map(gated)).wait(THE_BOUND).fails(
        AdmittedInTime,
        "PodGroup/team/g",
        "has no Workload",
    );
    let ending = |phases: [&str; 2]| {
        running_pair().put(
            pair().into_iter().zip(phases).map(|(it, phase)| it.with("status.phase", json!(phase))),
        )
    };
    // A failed pod may yet be replaced.
    assert!(ending(["Succeeded", "Failed"]).codes(QuotaReturned, THE_BOUND).is_empty());
    assert_eq!(ending(["Succeeded"; 2]).codes(QuotaReturned, THE_BOUND), ["quota-held"]);
}

#[rstest]
#[case("Pending", "release-on-eviction")]
#[case("Running", "violation")]
fn kueue_waits_only_for_the_running_pods_of_a_group(#[case] phase: &str, #[case] weight: &str) {
    let left = |it: Value| {
        terminating(it).with("spec.nodeName", json!("n")).with("status.phase", json!(phase))
    };
    let evicted = group_workload("g", &pair()).marked("Evicted");
    let story = running_pair().judged_as("0.18.1").put([evicted.clone()]).put(pair().map(left));
    let story = story.put([evicted.with("status.admission", Value::Null)]);
    assert_eq!(story.findings(ReleasedAfterPods)[0].0, weight);
}

#[test]
fn kueue_may_not_have_seen_a_pod_of_a_group_start_after_the_eviction() {
    let left = |phase| {
        pair().map(|it| {
            terminating(it).with("spec.nodeName", json!("n")).with("status.phase", json!(phase))
        })
    };
    let evicted = group_workload("g", &pair()).marked("Evicted");
    let story = running_pair().judged_as("0.18.1").put([evicted.clone()]).put(left("Pending"));
    let story =
        story.wait(1).put(left("Running")).put([evicted.with("status.admission", Value::Null)]);
    assert_eq!(story.findings(ReleasedAfterPods)[0].0, "release-on-eviction");
}

#[test]
fn to_delete_the_workload_of_running_pods_disturbs_them() {
    let workload = terminating(group_workload("g", &pair()));
    let story = running_pair().unscripted();
    story.clone().put([workload.clone()]).put(pair().map(terminating)).fails(
        WorkUndisturbed,
        "Workload/team/g",
        "was deleted",
    );
    assert!(
        story.put(pair().map(terminating)).put([workload]).codes(WorkUndisturbed, 0).is_empty()
    );
}

#[rstest]
#[case::in_use(Some(of_kind(&jobs::PYTORCH_JOB)), None)]
#[case::submitted_later(None, Some(of_kind(&jobs::PYTORCH_JOB)))]
fn a_kind_that_is_in_use_stays_queued(#[case] before: Option<Value>, #[case] after: Option<Value>) {
    let story =
        queueing().put(before).takeover("last", frameworks("kubeflow.org/pytorchjob")).put(after);
    let words = "integrations.frameworks has lost kubeflow.org/pytorchjob, so Kueue no longer queues PyTorchJob/team/a";
    story.fails(SettingsKept, "Configuration", words);
}

#[test]
fn a_framework_may_go_unless_the_cluster_or_the_input_uses_it() {
    let drop =
        |story: Story| story.takeover("last", frameworks("ray.io/rayjob")).codes(SettingsKept, 0);
    assert!(
        drop(queueing().put([of_kind(&jobs::PYTORCH_JOB)]).put(ended(&jobs::RAY_JOB))).is_empty()
    );
    let uses =
        Intent::Uses { job: of_kind(&jobs::RAY_JOB).id(), framework: "ray.io/rayjob".into() };
    assert_eq!(drop(queueing().intend(uses)), ["kind-no-longer-queued"]);
}

#[rstest]
#[case::no_row("example.com/v1", "Experiment", "The history holds no such job")]
#[case::not_readable("ray.io/v1", "RayJob", "That kind may not be read")]
fn a_job_that_cannot_be_seen_is_named_and_its_workload_is_judged(
    #[case] version: &str,
    #[case] kind: &str,
    #[case] why: &str,
) {
    let owner =
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a", "uid": "unseen"}});
    let story = || queueing().event(Event::Unwatched("RayJob".into()));
    let report = story().put([owned_by(admitted("a", "main", 1), &owner)]).wait(THE_BOUND).judge();
    assert!(report.findings.is_empty(), "{:?}", report.findings);
    let remark = format!(
        "Not judged: whether the pods of kind {kind} run only under their quota, for Workload/team/a. {why}."
    );
    assert_eq!(report.remarks, [remark]);
    story().put([owned_by(admitted("a", "main", 9), &owner)]).fails(
        WithinQuota,
        "Workload/team/a",
        "may use 4",
    );
}

#[test]
fn a_manager_that_starts_keeps_a_deleted_flavor_that_is_in_use() {
    let flavor = terminating(object("ResourceFlavor", "", "plain"))
        .with("metadata.deletionGracePeriodSeconds", json!(0));
    let story = Story::new().put([flavor.clone()]).wait(10).takeover("next", Value::Null);
    assert!(
        story
            .clone()
            .delete(flavor.clone())
            .codes(QueuesStayActive, 0)
            .contains(&"flavor-released-in-use".into())
    );
    assert!(story.wait(10).delete(flavor).codes(QueuesStayActive, 0).is_empty());
}

#[test]
fn a_pod_that_runs_in_another_cluster_stays_gated() {
    let check = object("AdmissionCheck", "", "remote")
        .with("spec.controllerName", json!("kueue.x-k8s.io/multikueue"));
    let pod = gated(plain_pod("a"));
    let workload = owned_by(admitted("a", "main", 1), &pod)
        .with("status.admissionChecks", json!([{"name": "remote", "state": "Ready"}]));
    queueing().put([check, pod, workload]).wait(THE_BOUND).passes();
}

#[test]
fn a_ray_cluster_may_grow_under_a_new_workload() {
    let cluster = |workers: u32| {
        of_kind(&jobs::RAY_CLUSTER).with("spec.workerGroupSpecs", json!([{"replicas": workers}]))
    };
    let [old, new] = ["old", "new"].map(|it| owned_by(admitted(it, "main", 1), &cluster(1)));
    let story = queueing().unscripted().put([
        cluster(1),
        old.clone(),
        cluster(2),
        new,
        old.marked("Finished"),
    ]);
    assert!(story.codes(WorkUndisturbed, 0).is_empty());
}

#[test]
fn a_queue_that_is_stopped_takes_back_quota_that_waits_for_a_check() {
    let story = Story::new().unscripted().put([job("a"), reserving("a", "main", 1)]);
    let lost = |story: Story| story.put([waiting("a", "main", 1)]).codes(WorkUndisturbed, 0).len();
    assert_eq!(
        [
            lost(story.clone()),
            lost(story.put([main_queue().with("spec.stopPolicy", json!("Hold"))]))
        ],
        [1, 0]
    );
}
