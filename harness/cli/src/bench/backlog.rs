//! A made-up history of any size: queues under a chain of Cohorts fill up, as much again comes to
//! wait, and then all of it ends in order.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use queueproof_model::{
    history::Event,
    object::{Object, take},
};
use serde_json::{Value, json};

use super::inputs::{History, RECORDED_MANIFEST, recording};

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) workloads: usize,
    pub(super) queues: usize,
    pub(super) depth: usize,
}

/// More than the judge takes as one burst, so that it works out the duties after each write.
const PAUSE_MS: u64 = 120;

struct Backlog {
    history: History,
    lease: Value,
    renewed_ms: u64,
    quota: usize,
}

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("{kind}-{name}")});
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec})
}

fn is_true(conditions: &[&str]) -> Value {
    conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect()
}

impl Backlog {
    fn put(&mut self, object: &Value) -> Result<()> {
        if self.history.ms >= self.renewed_ms + 2000 {
            self.renewed_ms = self.history.ms;
            self.history.add(0, &json!({"put": self.lease}).to_string())?;
        }
        Ok(self.history.add(PAUSE_MS, &json!({"put": object}).to_string())?)
    }

    fn queue(&mut self, number: usize, running: usize) -> Result<()> {
        let cpu = json!({"name": "cpu", "nominalQuota": self.quota, "borrowingLimit": 0});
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
                "flavorsReservation": [{"name": "plain", "resources": [{"name": "cpu", "total": running}]}],
            });
            self.put(&queue)?;
        }
        Ok(())
    }

    fn workload(&mut self, number: usize, queue: usize, conditions: &[&str]) -> Result<()> {
        let pod = json!({"containers": [{"resources": {"requests": {"cpu": "1"}}}]});
        let queue = format!("q{queue}");
        let spec = json!({"queueName": queue, "podSets": [{"name": "main", "count": 1, "template": {"spec": pod}}]});
        let mut workload = object("Workload", "team", &format!("w{number}"), spec);
        workload["metadata"]["creationTimestamp"] =
            json!(jiff::Timestamp::from_second(number as i64)?.to_string());
        if !conditions.is_empty() {
            let assigned = json!({"name": "main", "count": 1, "flavors": {"cpu": "plain"}, "resourceUsage": {"cpu": "1"}});
            let admission = json!({"clusterQueue": queue, "podSetAssignments": [assigned]});
            workload["status"] = json!({"admission": admission, "conditions": is_true(conditions)});
        }
        self.put(&workload)
    }
}

pub(super) fn write(folder: &Path, Size { workloads, queues, depth }: Size) -> Result<()> {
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
    let pod =
        last(&|it| it.kind() == "Pod" && lease.text("spec.holderIdentity").starts_with(it.name()))?;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team", "uid": "team"}});
    for object in [&last(&|it| it.kind() == "ConfigMap")?, &pod, &lease, &namespace] {
        history.add(0, &json!({"put": object}).to_string())?;
    }
    let quota = (workloads / 2).div_ceil(queues);
    let (mut backlog, half) = (Backlog { history, lease, renewed_ms: 0, quota }, quota * queues);
    backlog.put(&object("ResourceFlavor", "", "plain", json!({})))?;
    for number in (0..depth - 1).rev() {
        backlog.put(&object(
            "Cohort",
            "",
            &format!("c{number}"),
            json!({"parentName": format!("c{}", number + 1)}),
        ))?;
    }
    (0..queues).try_for_each(|it| backlog.queue(it, 0))?;
    let running = ["QuotaReserved", "Admitted", "PodsReady"];
    for number in 0..2 * half {
        backlog.workload(number, number % queues, &[])?;
        if number < half {
            backlog.workload(number, number % queues, &running)?;
            backlog.queue(number % queues, number / queues + 1)?;
        }
    }
    for number in 0..2 * half {
        backlog.workload(number, number % queues, &[&running[..], &["Finished"]].concat())?;
        match number < half {
            true => backlog.workload(number + half, number % queues, &running)?,
            false => backlog.queue(number % queues, 2 * quota - number / queues - 1)?,
        }
    }
    backlog.history.add(0, "\"end\"")?;
    Ok(backlog.history.file.flush()?)
}
