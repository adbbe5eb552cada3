//! Any text as a quota gives a probe whose size, as a quota, gives the same probe.
#![no_main]

use queueproof_judge::forecast::Queues;
use serde_json::json;

fn probe(quota: &str) -> Option<String> {
    let flavor = json!({"name": "plain", "resources": [{"name": "memory", "nominalQuota": quota}]});
    let spec = json!({"resourceGroups": [{"flavors": [flavor]}]});
    let queue = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ClusterQueue", "metadata": {"name": "main"}, "spec": spec});
    Queues::of(vec![queue]).sizes("main", "memory").most
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(size) = probe(text) {
        assert_eq!(probe(&size), Some(size));
    }
});
