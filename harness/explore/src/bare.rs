//! A short cut of the search: a plain Job is played as a bare Workload, which has no job and no pods.
//!
//! A bare Workload reaches the scheduler and its caches at a fraction of the cost. What it finds is only a
//! suspect, and is shrunk and proved with the Jobs themselves.

use anyhow::Result;
use queueproof_api::now;
use queueproof_host::wait;
use queueproof_lab::{
    Lab,
    steps::{History, Name, Step, references::PRIORITY},
};
use queueproof_model::{
    jobs,
    object::{Object, PRIORITY_LABEL, QUEUE_LABEL},
    work,
};
use serde_json::{Value, json};

/// Turns a step on a Job into the step on the Workload that stands for it.
pub(crate) fn step(step: &Step, history: &History) -> Step {
    if let Step::Submit(job) = step {
        return Step::create(workload(&job.0, history));
    }
    let mut step = step.clone();
    if let Some(name) = step.target_mut().filter(|it| it.job_kind().is_some()) {
        *name = Name::new("Workload", &name.name);
    }
    step
}

fn workload(job: &Value, history: &History) -> Value {
    let is_its_class =
        |it: &&Value| it.kind() == PRIORITY && Some(it.name()) == job.label(PRIORITY_LABEL);
    let priority =
        history.objects.iter().find(is_its_class).map_or(json!(0), |it| it["value"].clone());
    let mut set =
        json!({"name": "main", "count": jobs::pod_count(job), "template": job["spec"]["template"]});
    if let Some(least) = job.annotation("kueue.x-k8s.io/job-min-parallelism") {
        set["minCount"] = json!(least.parse::<u32>().ok());
    }
    let spec = json!({"queueName": job.label(QUEUE_LABEL), "priority": priority, "podSets": [set]});
    json!({"kind": "Workload", "metadata": {"name": job.name()}, "spec": spec})
}

/// Whether it is a bare Workload that waits for [`release`].
pub(crate) fn is_evicted(object: &Value) -> bool {
    object.kind() == "Workload"
        && object.list("metadata.ownerReferences").is_empty()
        && object.is("Evicted")
        && object.is("QuotaReserved")
        && !object.is("Finished")
}

/// Gives the quota of an evicted Workload back, as Kueue's job controller does once the pods are gone.
pub(crate) async fn release(lab: &Lab, workload: &Value) -> Result<bool> {
    write_status(lab, workload, |it| is_evicted(it).then(|| released(it))).await
}

fn released(workload: &Value) -> Value {
    let evicted = workload.condition("Evicted").unwrap_or(&Value::Null);
    let (reason, message) = (evicted.text("reason"), evicted.text("message"));
    let conditions = [
        condition("QuotaReserved", false, "Pending", message),
        condition("Admitted", false, "NoReservation", ""),
        condition("Requeued", ["Preempted", "NodeFailures"].contains(&reason), reason, message),
    ];
    json!({"admission": null, "conditions": with_conditions(workload, &conditions)})
}

/// Ends a Workload whose pods would be running, and returns whether it was one.
pub(crate) async fn finish(lab: &Lab, workload: &Value) -> Result<bool> {
    let finished = |it: &Value| {
        let conditions = with_conditions(it, &[condition("Finished", true, "Succeeded", "")]);
        let runs = work::holds_quota(it) && work::is_admitted(it) && !it.is("Evicted");
        runs.then(|| json!({"conditions": conditions}))
    };
    write_status(lab, workload, finished).await
}

async fn write_status(
    lab: &Lab,
    workload: &Value,
    status: impl Fn(&Value) -> Option<Value>,
) -> Result<bool> {
    let write = async || {
        let Some(current) = lab.api.find_again(workload).await? else { return Ok(false) };
        let Some(status) = status(&current) else { return Ok(false) };
        lab.api.merge_status_if_unchanged(&current, status).await.map(|()| true)
    };
    wait::until("a Workload's status to be written", lab.session.bound, write).await
}

fn condition(name: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": now()})
}

fn with_conditions(workload: &Value, new: &[Value]) -> Value {
    let old = workload.list("status.conditions").iter();
    old.filter(|old| new.iter().all(|it| it["type"] != old["type"])).chain(new).cloned().collect()
}

#[cfg(test)]
mod tests {
    use queueproof_lab::ScenarioFile;
    use rstest::rstest;

    use super::*;

    #[test]
    fn a_job_becomes_a_workload_with_its_queue_priority_and_pods() {
        let class = json!({"kind": PRIORITY, "metadata": {"name": "high"}, "value": 7});
        let job = json!({"name": "j1", "queue": "a", "priority": "high", "pods": 3});
        let steps = json!([{"submit": job}, {"delete": "Job/j1"}, {"delete": "WorkloadPriorityClass/high"}]);
        let file = json!({"format": 2, "releases": ["0.18.1"], "objects": [class], "steps": steps});
        let history = ScenarioFile::read(file).unwrap().history();
        let steps = Vec::from_iter(history.acts().map(|it| step(it, &history)));
        let targets = Vec::from_iter(steps.iter().map(|it| it.target().unwrap().to_string()));
        assert_eq!(targets, ["Workload/j1", "Workload/j1", "WorkloadPriorityClass/high"]);
        let Step::Create { fields, .. } = &steps[0] else { panic!("{steps:?}") };
        let spec = &fields["spec"];
        let told = json!([spec["queueName"], spec["priority"], spec["podSets"][0]["count"]]);
        assert_eq!(told, json!(["a", 7, 3]));
    }

    #[rstest]
    #[case("Preempted", true)]
    #[case("ClusterQueueStopped", false)]
    fn only_a_preempted_workload_is_requeued_with_its_release(
        #[case] reason: &str,
        #[case] is_requeued: bool,
    ) {
        let conditions =
            [condition("QuotaReserved", true, "", ""), condition("Evicted", true, reason, "")];
        let mut workload =
            json!({"kind": "Workload", "status": {"admission": {}, "conditions": conditions}});
        assert!(is_evicted(&workload));
        let status = released(&workload);
        json_patch::merge(&mut workload["status"], &status);
        assert_eq!((is_evicted(&workload), workload.is("Requeued")), (false, is_requeued));
    }
}
