//! Made-up histories of any size, each of which grows along one axis and passes.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use queueproof_model::{
    history::Event,
    object::{Object, QUEUE_LABEL, take},
};
use serde_json::{Value, json};

use super::inputs::{History, RECORDED_MANIFEST, recording};

/// More than the judge takes as one burst, so that it works out the duties after each write.
const PAUSE_MS: u64 = 120;
const RUNNING: [&str; 3] = ["QuotaReserved", "Admitted", "PodsReady"];
const FINISHED: [&str; 4] = ["QuotaReserved", "Admitted", "PodsReady", "Finished"];

struct Story {
    history: History,
    lease: Value,
    renewed_ms: u64,
    quota: usize,
    may_borrow: bool,
}

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("{kind}-{name}")});
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec})
}

fn is_true(conditions: &[&str]) -> Value {
    conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect()
}

impl Story {
    /// Begins with a manager that leads, and one namespace.
    fn begin(folder: &Path, quota: usize) -> Result<Self> {
        let mut manifest: Value = serde_json::from_slice(RECORDED_MANIFEST)?;
        manifest["requires"] = json!([]);
        let mut history = History::create(folder, manifest.to_string().as_bytes())?;
        // The manager with which the recording ends.
        let records = recording()?;
        let last = |is_it: &dyn Fn(&Value) -> bool| {
            let puts = records
                .iter()
                .filter_map(|it| if let Event::Put(it) = &it.event { Some(it) } else { None });
            puts.rev()
                .find(|it| is_it(it))
                .map(|it| Value::clone(it))
                .context("the recording has no manager")
        };
        let mut lease = last(&|it| it.kind() == "Lease")?;
        take(&mut lease, "spec.renewTime");
        let pod = last(&|it| {
            it.kind() == "Pod" && lease.text("spec.holderIdentity").starts_with(it.name())
        })?;
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "uid": "team"}});
        for object in [&last(&|it| it.kind() == "ConfigMap")?, &pod, &lease, &namespace] {
            history.add(0, &json!({"put": object}).to_string())?;
        }
        // A page draws no timeline for a history that has no step.
        history.add(0, &json!({"step": "grow"}).to_string())?;
        let mut story = Self { history, lease, renewed_ms: 0, quota, may_borrow: false };
        story.put(&object("ResourceFlavor", "", "plain", json!({})))?;
        Ok(story)
    }

    fn end(mut self) -> Result<()> {
        self.history.add(0, "\"end\"")?;
        Ok(self.history.file.flush()?)
    }

    /// An object that was there before the history began.
    fn found(&mut self, object: &Value) -> Result<()> {
        Ok(self.history.add(0, &json!({"found": object}).to_string())?)
    }

    fn put(&mut self, object: &Value) -> Result<()> {
        if self.history.ms >= self.renewed_ms + 2000 {
            self.renewed_ms = self.history.ms;
            self.history.add(0, &json!({"put": self.lease}).to_string())?;
        }
        Ok(self.history.add(PAUSE_MS, &json!({"put": object}).to_string())?)
    }

    fn queue(&mut self, number: usize, running: usize) -> Result<()> {
        self.queue_with(number, running, running)
    }

    fn queue_with(&mut self, number: usize, running: usize, cpus: usize) -> Result<()> {
        let limit = (!self.may_borrow).then_some(0);
        let cpu = json!({"name": "cpu", "nominalQuota": self.quota, "borrowingLimit": limit});
        let spec = json!({
            "cohortName": "c0",
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [{"name": "plain", "resources": [cpu]}]}],
        });
        let name = format!("q{number}");
        let local = object("LocalQueue", "team", &name, json!({"clusterQueue": name}));
        for mut queue in [object("ClusterQueue", "", &name, spec), local] {
            queue["status"] = json!({
                "conditions": is_true(&["Active"]),
                "reservingWorkloads": running,
                "admittedWorkloads": running,
                "flavorsReservation": [{"name": "plain", "resources": [{"name": "cpu", "total": cpus}]}],
            });
            self.put(&queue)?;
        }
        Ok(())
    }

    fn workload(&mut self, number: usize, queue: usize, conditions: &[&str]) -> Result<()> {
        self.put(&workload(number, queue, 1, conditions))
    }
}

/// Each of its pods asks for one CPU. It waits if it has no conditions.
fn workload(number: usize, queue: usize, count: usize, conditions: &[&str]) -> Value {
    let queue = format!("q{queue}");
    let spec = json!({"queueName": queue, "podSets": [{"name": "main", "count": count, "template": {"spec": pod_spec()}}]});
    let mut workload = object("Workload", "team", &format!("w{number}"), spec);
    workload["metadata"]["creationTimestamp"] = time(number);
    if !conditions.is_empty() {
        let assigned = json!({"name": "main", "count": count, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": count.to_string()}});
        let admission = json!({"clusterQueue": queue, "podSetAssignments": [assigned]});
        workload["status"] = json!({"admission": admission, "conditions": is_true(conditions)});
    }
    workload
}

fn pod_spec() -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]})
}

fn time(seconds: usize) -> Value {
    json!(
        (jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(seconds as i64)).to_string()
    )
}

/// Queues under a chain of Cohorts fill up, as much again comes to wait, and all of it ends in order.
pub(super) fn backlog(
    folder: &Path,
    workloads: usize,
    queues: usize,
    depth: usize,
    may_borrow: bool,
) -> Result<()> {
    let quota = (workloads / 2).div_ceil(queues);
    let (mut story, half) = (Story::begin(folder, quota)?, quota * queues);
    story.may_borrow = may_borrow;
    for number in (0..depth - 1).rev() {
        story.put(&object(
            "Cohort",
            "",
            &format!("c{number}"),
            json!({"parentName": format!("c{}", number + 1)}),
        ))?;
    }
    (0..queues).try_for_each(|it| story.queue(it, 0))?;
    for number in 0..2 * half {
        story.workload(number, number % queues, &[])?;
        if number < half {
            story.workload(number, number % queues, &RUNNING)?;
            story.queue(number % queues, number / queues + 1)?;
        }
    }
    for number in 0..2 * half {
        story.workload(number, number % queues, &FINISHED)?;
        match number < half {
            true => story.workload(number + half, number % queues, &RUNNING)?,
            false => story.queue(number % queues, 2 * quota - number / queues - 1)?,
        }
    }
    story.end()
}

/// One Job is admitted. Its pods are made, become ready and succeed, one after another.
pub(super) fn large_job(folder: &Path, pods: usize) -> Result<()> {
    let mut story = Story::begin(folder, pods)?;
    story.queue(0, 0)?;
    let spec = json!({"suspend": true, "parallelism": pods, "template": {"spec": pod_spec()}});
    let mut job = object("Job", "team", "large", spec);
    (job["apiVersion"], job["metadata"]["labels"]) =
        (json!("batch/v1"), json!({QUEUE_LABEL: "q0"}));
    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "large", "uid": job.uid(), "controller": true}]);
    let owned = |mut part: Value| {
        part["metadata"]["ownerReferences"] = owner.clone();
        part
    };
    let pod = |number: usize, phase: &str| {
        let mut pod = owned(object("Pod", "team", &format!("p{number}"), pod_spec()));
        (pod["apiVersion"], pod["status"]) = (json!("v1"), json!({"phase": phase}));
        pod
    };
    story.put(&job)?;
    for conditions in [&[][..], &RUNNING[..2]] {
        story.put(&owned(workload(0, 0, pods, conditions)))?;
    }
    story.queue_with(0, 1, pods)?;
    job["spec"]["suspend"] = json!(false);
    story.put(&job)?;
    for number in 0..pods {
        story.put(&pod(number, "Pending"))?;
        story.put(&pod(number, "Running"))?;
    }
    story.put(&owned(workload(0, 0, pods, &RUNNING)))?;
    // Kueue would free their quota one by one, so they end within one bound.
    for number in 0..pods {
        story.history.add(1, &json!({"put": pod(number, "Succeeded")}).to_string())?;
    }
    job["status"] = json!({"succeeded": pods, "conditions": is_true(&["Complete"])});
    story.put(&job)?;
    story.put(&owned(workload(0, 0, pods, &FINISHED)))?;
    story.queue(0, 0)?;
    story.end()
}

/// Jobs of eight pods run on half of the nodes of a topology. As many again come, are placed and end,
/// while one that is too large for the queue waits.
pub(super) fn topology(folder: &Path, nodes: usize) -> Result<()> {
    const HOST: &str = "kubernetes.io/hostname";
    const PODS: usize = 8;
    let (mut story, old) = (Story::begin(folder, nodes)?, nodes / 2 / PODS);
    story.put(&object("Topology", "", "hall", json!({"levels": [{"nodeLabel": HOST}]})))?;
    story.put(&object(
        "ResourceFlavor",
        "",
        "plain",
        json!({"nodeLabels": {"pool": "a"}, "topologyName": "hall"}),
    ))?;
    for name in (0..nodes).map(|it| format!("n{it}")) {
        let mut node = object("Node", "", &name, json!({}));
        (node["apiVersion"], node["metadata"]["labels"]) =
            (json!("v1"), json!({"pool": "a", HOST: name}));
        node["status"] =
            json!({"allocatable": {"cpu": "1", "pods": "110"}, "conditions": is_true(&["Ready"])});
        story.found(&node)?;
    }
    let placed = |number: usize, conditions| {
        let hosts = Vec::from_iter((0..PODS).map(|it| format!("n{}", number.min(old) * PODS + it)));
        let slice = json!({"domainCount": PODS, "podCounts": {"universal": 1}, "valuesPerLevel": [{"individual": {"roots": hosts}}]});
        let mut workload = workload(number, 0, PODS, conditions);
        workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] =
            json!({"levels": [HOST], "slices": [slice]});
        workload
    };
    (0..old).try_for_each(|it| story.found(&placed(it, &RUNNING[..])))?;
    story.queue_with(0, old, old * PODS)?;
    story.put(&workload(2 * old, 0, nodes + 1, &[]))?;
    story.history.ms += 10_000;
    for number in old..2 * old {
        story.put(&workload(number, 0, PODS, &[]))?;
        story.put(&placed(number, &RUNNING))?;
        story.put(&placed(number, &FINISHED))?;
    }
    story.end()
}

/// Workloads whose pods did not come up wait for a day, one after another. Then another job runs.
pub(super) fn backoffs(folder: &Path, workloads: usize) -> Result<()> {
    let mut story = Story::begin(folder, 1)?;
    let mut dated = story.lease.clone();
    dated["spec"]["renewTime"] = time(0);
    story.put(&dated)?;
    story.queue(0, 0)?;
    for number in 0..workloads {
        let mut workload = workload(number, 0, 1, &[]);
        let conditions =
            json!([{"type": "Requeued", "status": "False", "reason": "PodsReadyTimeout"}]);
        workload["status"] = json!({"conditions": conditions, "requeueState": {"count": 1, "requeueAt": time(86_400 + number)}});
        story.put(&workload)?;
    }
    for conditions in [&[][..], &RUNNING, &FINISHED] {
        story.workload(workloads, 0, conditions)?;
    }
    story.end()
}
