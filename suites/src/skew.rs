//! Each pair of a MultiKueue manager and a worker, on the releases that differ in what they work with.
//! A pair is expected to do what `plan` believes of it.

use itertools::Itertools;
use queueproof_lab::{Scenario, ScenarioFile};
use queueproof_model::{release::Release, yaml};
use queueproof_plan::skew::{Obstacle, Role, Side};
use queueproof_store::Table;
use serde_json::{Value, json};

pub const RELEASES: [&str; 4] = ["0.12.2", "0.17.8", "0.18.1", "0.20.3"];
const QUEUES: &str = "
- {kind: ResourceFlavor, metadata: {name: plain}}
- kind: ClusterQueue
  metadata: {name: main}
  spec:
    namespaceSelector: {}
    resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 4}]}]
- {kind: LocalQueue, metadata: {name: main}, spec: {clusterQueue: main}}
";

pub struct Pair {
    pub manager: Release,
    pub worker: Release,
}

/// In the order of [`RELEASES`], by the manager and then by the worker.
pub fn pairs() -> Vec<Pair> {
    let table = Table::built_in().expect("a test reads it");
    let releases = RELEASES.map(|it| table.kueue(it).expect("it is in the table"));
    let all = releases.iter().cloned().cartesian_product(releases.clone());
    all.map(|(manager, worker)| Pair { manager, worker }).collect()
}

impl Pair {
    pub fn obstacle(&self) -> Option<Obstacle> {
        Obstacle::between(Side::by_default(&self.manager), Side::by_default(&self.worker))
    }

    /// The name of its scenario, or of the one that has the gate which mends it.
    pub fn name(&self, is_mended: bool) -> String {
        let start = if is_mended { "skew-mended" } else { "skew" };
        format!("{start}-worker-{}-manager-{}", self.worker.name, self.manager.name)
    }

    fn scenario(&self, gate: Option<(Role, &str)>) -> Scenario {
        let settings = |role| match gate {
            Some((own, gate)) if own == role => json!({"featureGates": {gate: false}}),
            _ => json!({}),
        };
        let submit = |kind: &str| json!({"submit": {"name": "work", "kind": kind, "queue": "main", "requests": {"cpu": 1}}});
        let runs = |kind: &str| json!({"wait-for": {"object": format!("{kind}/work"), "kind": "Pod", "fields": {"status.phase": "Running"}}});
        let end = |kind: &str| json!({"end": {"job": format!("{kind}/work")}});
        let mut file = json!({
            "format": 2,
            "releases": [self.manager.name],
            "settings": settings(Role::Manager),
            "workers": [{"name": "east", "release": self.worker.name, "settings": settings(Role::Worker)}],
            "objects": yaml::parse::<Value>(QUEUES).expect("a test reads it"),
            "steps": [submit("Job")],
        });
        file["settings"]["multiKueue"] = json!({"gcInterval": "5s"});
        let expects =
            |object: &str, code: &str| json!([{"object": object, "cause": {"code": code}}]);
        match self.obstacle().filter(|_| gate.is_none()) {
            Some(obstacle) => {
                file["about"] =
                    json!(format!("With a worker on {}, {}", self.worker.name, obstacle.harm()));
                file["expects"] = match obstacle {
                    Obstacle::NoConnection => expects("MultiKueueCluster/east", "worker-unusable"),
                    Obstacle::Orphans => expects("Job/team/work", "job-lost"),
                    Obstacle::SecondWorkload => expects("Job/team/work", "charged-twice"),
                };
                file["allows"] = match obstacle {
                    // The oldest manager takes it for an error that it has no worker.
                    Obstacle::NoConnection => expects("Workload/team/job-work-*", "keeps-failing"),
                    Obstacle::Orphans => expects("Workload/team/job-work-*", "finished-early"),
                    Obstacle::SecondWorkload => json!([]),
                };
            }
            None => {
                let gate = gate.map(|it| format!(", with {}=false", it.1)).unwrap_or_default();
                file["about"] = json!(format!(
                    "A Job and a pod run to their end on a worker on {}{gate}",
                    self.worker.name
                ));
                file["requires"] = json!(["jobs-dispatched", "runs-once", "sides-agree"]);
                let each = |step: fn(&str) -> Value| ["Job", "Pod"].map(step);
                file["steps"] = json!([each(submit), each(runs), each(end)].concat());
            }
        }
        let name = self.name(gate.is_some());
        let stem = name.strip_suffix(&format!("-{}", self.manager.name)).unwrap_or(&name);
        ScenarioFile::read(file).expect("a test reads it").scenarios(stem).remove(0).nightly()
    }
}

/// Each pair's scenario, and then the one with its gate.
pub fn scenarios() -> impl Iterator<Item = Scenario> {
    pairs().into_iter().flat_map(|pair| {
        let mended = pair.obstacle().and_then(Obstacle::gate).map(|it| pair.scenario(Some(it)));
        [pair.scenario(None)].into_iter().chain(mended)
    })
}
