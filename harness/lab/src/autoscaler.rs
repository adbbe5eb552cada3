//! A simulated cluster autoscaler. It serves ProvisioningRequests and answers them, and adds no node.

use anyhow::Result;
use queueproof_api::{Kind, now};
use queueproof_model::object::{Object, PROVISIONING_CRD, PROVISIONING_GROUP};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Lab;

pub const REQUEST: &str = "ProvisioningRequest";
/// The versions that the cluster autoscaler serves from 1.31.1. The first is stored.
pub const VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// The condition by which the autoscaler answers a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Answer {
    /// The nodes are there.
    Provisioned,
    /// They cannot be had.
    Failed,
    /// They are no longer kept free for the request's pods.
    BookingExpired,
    /// They have been taken away.
    CapacityRevoked,
}

/// Kueue looks for the API only when it starts, so this must come before that.
pub async fn install(lab: &Lab, versions: &[&str]) -> Result<()> {
    let remark =
        "The cluster autoscaler is simulated: the harness writes its answers, and adds no node.";
    lab.session.remark(remark).await?;
    lab.objects.apply_crds(&[crd(versions)]).await
}

/// It has the rules of the real one that a request of Kueue's could break.
fn crd(versions: &[&str]) -> Value {
    let open = |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let fixed = json!([{"rule": "self == oldSelf", "message": "it cannot be changed"}]);
    let template =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 253}}});
    let pod_set = json!({"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}, "podTemplateRef": template}});
    let mut spec = open(json!({
        "podSets": {"type": "array", "minItems": 1, "maxItems": 32, "items": pod_set, "x-kubernetes-validations": fixed},
        "provisioningClassName": {"type": "string", "maxLength": 253, "x-kubernetes-validations": fixed},
    }));
    spec["required"] = json!(["podSets", "provisioningClassName"]);
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": open(json!({}))}});
    let version = |(index, name): (usize, &&str)| json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}});
    let mut crd = Kind::crd().named("", PROVISIONING_CRD);
    crd["spec"] = json!({
        "group": PROVISIONING_GROUP,
        "scope": "Namespaced",
        "names": {"kind": REQUEST, "plural": "provisioningrequests"},
        "versions": Vec::from_iter(versions.iter().enumerate().map(version)),
    });
    crd
}

/// Whether the autoscaler could still give this answer. Only what it has provisioned can be lost.
pub fn may_answer(request: &Value, answer: Answer) -> bool {
    let is_over = request.is("Failed") || request.is("CapacityRevoked") || request.is_terminating();
    !is_over
        && match answer {
            Answer::Provisioned | Answer::Failed => !request.is("Provisioned"),
            Answer::BookingExpired => request.is("Provisioned") && !request.is("BookingExpired"),
            Answer::CapacityRevoked => request.is("Provisioned"),
        }
}

/// `details` are what Kueue may take the pods' node selector from.
pub async fn answer(
    lab: &Lab,
    request: &Value,
    answer: Answer,
    details: &Map<String, Value>,
) -> Result<()> {
    let mut conditions = request.list("status.conditions").to_vec();
    conditions.push(json!({"type": answer, "status": "True", "reason": "Simulated", "message": "", "lastTransitionTime": now()}));
    lab.api
        .merge_status(
            request,
            json!({"conditions": conditions, "provisioningClassDetails": details}),
        )
        .await
}
