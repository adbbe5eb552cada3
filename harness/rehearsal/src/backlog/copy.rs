//! Copies of the Workloads that run or wait in a user's cluster. A copy has no job and no pods.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use queueproof_model::{
    jobs::{self, JobKind, POD, POD_GROUP, pods},
    object::{Object, STANDS_FOR, add_item, pick, put, take},
    work,
};
use serde_json::{Value, json};

use crate::left_out::{LeftOut, Reason};

/// Each restored Workload makes the upgrade and the checkpoints longer.
const MOST: usize = 1000;
const CREATED: &str = "metadata.creationTimestamp";
/// `maximumExecutionTimeSeconds` is not among them, as it could run out during the rehearsal.
const OF_A_WORKLOAD: [&str; 9] = [
    "apiVersion",
    "kind",
    "metadata.namespace",
    "metadata.name",
    "spec.queueName",
    "spec.priority",
    "spec.priorityClassName",
    "spec.priorityClassSource",
    "spec.priorityClassRef",
];
const OF_A_POD: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resources",
    "restartPolicy",
    "runtimeClassName",
    "tolerations",
];
/// The others tie a Workload to a job, whose controller would finish or delete one that has none.
const ANNOTATIONS: [&str; 2] =
    ["kueue.x-k8s.io/priority-boost", "kueue.x-k8s.io/admission-gated-by"];

pub(crate) struct WorkloadCopy {
    /// What the API server is given.
    pub(crate) manifest: Value,
    pub(super) created: Timestamp,
    /// Null for one that waits.
    pub(super) status: Value,
}

/// Whether a Workload comes from a cluster. One that somebody wrote is created as any other object is.
pub(crate) fn is_live(workload: &Value) -> bool {
    ["metadata.uid", "metadata.ownerReferences", "status"].iter().any(|it| workload.has(it))
}

/// Copies of the Workloads that run, and then of the others as they stand in line. Each is as old now
/// as it was at `taken_at`.
pub(crate) fn choose(
    mut workloads: Vec<&Value>,
    taken_at: Option<Timestamp>,
    left_out: &mut LeftOut,
) -> Vec<WorkloadCopy> {
    let now = Timestamp::now();
    workloads.retain(|it| obstacle(it).map(|reason| left_out.add(reason, it.id())).is_none());
    let created = |it: &Value| it.text(CREATED).parse().unwrap_or(taken_at.unwrap_or(now));
    workloads.sort_by_cached_key(|it| (!runs(it), Reverse(work::priority(it)), created(it)));

    // The queues take turns, and so do those that run and those that wait.
    let mut taken = BTreeMap::<_, usize>::new();
    let mut turns = Vec::from_iter(workloads.into_iter().enumerate().map(|(place, it)| {
        let line = (it.namespace(), it.text("spec.queueName"), runs(it));
        (*taken.entry(line).and_modify(|it| *it += 1).or_default(), place, it)
    }));
    turns.sort_by_key(|it| it.0);
    for (.., workload) in turns.split_off(MOST.min(turns.len())) {
        left_out.add(Reason::NotInSample, workload.id());
    }
    turns.sort_by_key(|it| it.1);

    let shift = taken_at.map_or(SignedDuration::ZERO, |it| now.duration_since(it));
    let shifted = |time: Timestamp| time.checked_add(shift).unwrap_or(now).min(now);
    let mut copies = Vec::from_iter(turns.into_iter().map(|(.., it)| WorkloadCopy {
        manifest: manifest(it),
        created: shifted(created(it)),
        status: match runs(it) {
            true => status(it, |it| shifted(it.parse().unwrap_or(now))),
            false => Value::Null,
        },
    }));
    break_ties(&mut copies);
    copies
}

fn obstacle(workload: &Value) -> Option<Reason> {
    if workload.is_terminating() {
        Some(Reason::BeingDeleted)
    } else if workload.is("Finished") || !work::is_active(workload) || work::is_on_hold(workload) {
        Some(Reason::AtRest)
    } else if workload.controller().is_some_and(|it| it.kind() == "Workload") {
        Some(Reason::Part)
    } else {
        workload.list("spec.podSets").is_empty().then_some(Reason::NoSpec)
    }
}

/// A Workload that is being evicted is about to wait.
fn runs(workload: &Value) -> bool {
    work::holds_quota(workload) && !workload.is("Evicted")
}

/// Kueue orders those of one second at random, and each manager would do so anew.
fn break_ties(copies: &mut [WorkloadCopy]) {
    let mut waiting = Vec::from_iter(copies.iter_mut().filter(|it| it.status.is_null()));
    waiting.sort_by_key(|it| it.created);
    let mut later = Timestamp::MAX;
    for copy in waiting.into_iter().rev() {
        copy.created = copy.created.min(later - SignedDuration::from_secs(1));
        later = copy.created;
    }
}

/// As its user knows it. The kind may be one that only its own controller knows.
fn job_of(workload: &Value) -> String {
    let (owners, namespace) = (jobs::owners(workload), workload.namespace());
    let others = owners.iter().find(|it| !POD.is_kind_of(it));
    match others.or(owners.first()).copied().or(workload.list("metadata.ownerReferences").first()) {
        Some(owner) if JobKind::of(owner) == Some(&POD) && pods::is_group_workload(workload) => {
            POD_GROUP.id(namespace, workload.name()).to_string()
        }
        Some(owner) => format!("{}/{namespace}/{}", owner.kind(), owner.text("name")),
        None => workload.id().to_string(),
    }
}

/// The copy has no field that could hold a credential.
fn manifest(workload: &Value) -> Value {
    let mut copy = pick(workload, &OF_A_WORKLOAD);
    let kept = workload.entries("metadata.annotations").filter(|it| ANNOTATIONS.contains(&&**it.0));
    copy["metadata"]["annotations"] = kept.map(|(key, it)| (key, it.clone())).collect();
    copy["metadata"]["annotations"][STANDS_FOR] = job_of(workload).into();
    for own in workload.list("spec.podSets") {
        let mut pod = pick(own.at("template.spec"), &OF_A_POD);
        take(&mut pod, "resources.claims");
        for list in ["containers", "initContainers"] {
            for (number, container) in own.at("template.spec").list(list).iter().enumerate() {
                let mut container =
                    pick(container, &["resources.requests", "resources.limits", "restartPolicy"]);
                container["name"] = format!("{}-{number}", list.to_lowercase()).into();
                add_item(&mut pod, list, container);
            }
        }
        let mut set = pick(own, &["name", "count", "minCount", "topologyRequest"]);
        put(&mut set, "template.spec", pod);
        add_item(&mut copy, "spec.podSets", set);
    }
    copy
}

/// A Workload's place in a topology is dropped, as that names the user's nodes, whose absence would get it evicted.
fn status(workload: &Value, shifted: impl Fn(&str) -> Timestamp) -> Value {
    let timed = |mut part: Value| {
        part["lastTransitionTime"] =
            format!("{:.0}", shifted(part.text("lastTransitionTime"))).into();
        part["message"] = "".into();
        part
    };
    let mut status = pick(&workload["status"], &["admission.clusterQueue", "reclaimablePods"]);
    for set in workload.list("status.admission.podSetAssignments") {
        let set = pick(set, &["name", "count", "flavors", "resourceUsage"]);
        add_item(&mut status, "admission.podSetAssignments", set);
    }
    for check in workload.list("status.admissionChecks") {
        let check = pick(check, &["name", "state", "lastTransitionTime"]);
        add_item(&mut status, "admissionChecks", timed(check));
    }
    for name in ["QuotaReserved", "Admitted", "PodsReady"] {
        let own = workload.condition(name).filter(|_| workload.is(name));
        if own.is_some() || name == "QuotaReserved" {
            let since = own.or(workload.condition("Admitted")).map(|it| &it["lastTransitionTime"]);
            let condition = json!({"type": name, "status": "True", "reason": name, "lastTransitionTime": since});
            add_item(&mut status, "conditions", timed(condition));
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "2020-01-01T12:00:00Z";

    fn workload(name: &str, queue: &str) -> Value {
        let container = json!({"name": "own", "env": [{"name": "KEY", "value": "hunter2"}], "resources": {"requests": {"cpu": "2"}}});
        json!({
            "apiVersion": "kueue.x-k8s.io/v1beta2",
            "kind": "Workload",
            "metadata": {
                "namespace": "team", "name": name, "creationTimestamp": "2020-01-01T09:00:00Z",
                "labels": {"kueue.x-k8s.io/job-uid": "1"},
                "ownerReferences": [{"apiVersion": "own.example/v1", "kind": "Flow", "name": "etl"}],
            },
            "spec": {"queueName": queue, "podSets": [{"name": "main", "template": {"spec": {"containers": [container]}}}]},
        })
    }

    #[test]
    fn a_copy_keeps_its_size_and_age_and_names_its_job() {
        let mut running = workload("a", "main");
        let placed = json!({"name": "main", "resourceUsage": {"cpu": "2"}, "topologyAssignment": {"levels": ["host"]}});
        running["status"] =
            json!({"admission": {"clusterQueue": "main", "podSetAssignments": [placed]}});
        let all = [workload("b", "main"), workload("c", "main"), running];
        let copies = choose(all.iter().collect(), NOON.parse().ok(), &mut LeftOut::default());
        assert_eq!(Vec::from_iter(copies.iter().map(|it| it.manifest.name())), ["a", "b", "c"]);
        assert_eq!(Timestamp::now().duration_since(copies[0].created).as_mins(), 180);
        assert_eq!(copies[2].created.as_second() - copies[1].created.as_second(), 1);
        assert_eq!(copies[0].manifest.annotation(STANDS_FOR), Some("Flow/team/etl"));
        let text = json!([copies[0].manifest, copies[0].status]).to_string();
        assert!(text.contains(r#""resourceUsage":{"cpu":"2"}"#), "{text}");
        assert!(["hunter2", "job-uid", "topologyAssignment"].iter().all(|it| !text.contains(it)));
    }

    #[test]
    fn a_sample_has_the_head_of_each_queue_and_names_the_rest() {
        let mut all = Vec::from_iter((0..MOST + 5).map(|it| workload(&it.to_string(), "long")));
        all[MOST + 4]["spec"]["priority"] = json!(9);
        all.push(workload("alone", "short"));
        let mut left_out = LeftOut::default();
        let copies = choose(all.iter().collect(), None, &mut left_out);
        let names = Vec::from_iter(copies.iter().map(|it| it.manifest.name()));
        assert_eq!((names.len(), names[0], names[MOST - 1]), (MOST, "1004", "alone"));
        assert_eq!(left_out.0[&Reason::NotInSample].len(), 6);
    }
}
