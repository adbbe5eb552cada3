//! Users' files, and the comparison of two of them.

mod comparison;
mod folders;
mod forms;
mod kinds;
mod limits;
mod properties;
mod refusals;
mod snapshots;
mod versions;

use queueproof_dump as dump;
use queueproof_judge::{Policy, Report, comparison::compare};
use queueproof_model::packed::in_order as packed;
use serde_json::{Value, json};

/// Four objects, as someone would write them.
const CLEAN: &str = "\
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: plain
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: main
spec:
  cohort: all
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        - name: plain
          resources:
            - name: cpu
              nominalQuota: '1000'
            - name: memory
              nominalQuota: 1000000000Ti
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: main
  namespace: team
spec:
  clusterQueue: main
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: spare
  namespace: team
spec:
  clusterQueue: main
";

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<Value>, String> {
    dump::parse(vec![("queues".into(), bytes.into())]).map_err(|it| it.to_string())
}

fn clean() -> Vec<Value> {
    read(CLEAN).unwrap()
}

#[track_caller]
fn edited(from: &str, to: &str) -> String {
    assert!(CLEAN.contains(from), "{from}");
    CLEAN.replacen(from, to, 1)
}

fn diff(before: Vec<Value>, after: Vec<Value>) -> Report {
    compare(&packed(&before), &packed(&after), Vec::new(), &Policy::default())
}

/// Each finding's severity, object and message.
fn lines(report: &Report) -> Vec<String> {
    let findings = report.findings.iter();
    findings.map(|it| format!("{} {} {}", it.severity, it.object, it.message)).collect()
}

/// The manager's ConfigMap.
fn config_map(text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}, "data": {"controller_manager_config.yaml": text}})
}

/// The ConfigMap of a manager that queues these frameworks.
fn settings(frameworks: &[&str]) -> Value {
    config_map(&json!({"integrations": {"frameworks": frameworks}}).to_string())
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}
