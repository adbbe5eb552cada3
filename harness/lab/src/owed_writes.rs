//! Waiting for what controllers add to new objects. During an attempt, those writes would count
//! against the step that is refused.

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_model::{object::Object, queues::selects};
use serde_json::Value;

use crate::session::Session;

const NODE_TTL: &str = "node.alpha.kubernetes.io/ttl";

/// An embedded cluster serves before its controller manager has done anything.
pub(crate) async fn until_kubernetes_has_caught_up(session: &Session) -> Result<()> {
    if !session.cluster.owns_control_plane() {
        return Ok(());
    }
    let api = &session.api;
    let has_caught_up = async || {
        let namespaces = api.list(&Kind::core("Namespace"), "").await?;
        for namespace in namespaces.iter().filter(|it| !it.is_terminating()) {
            api.get(&Kind::core("ServiceAccount"), namespace.name(), "default").await?;
            api.get(&Kind::core("ConfigMap"), namespace.name(), "kube-root-ca.crt").await?;
        }
        for node in api.list(&Kind::core("Node"), "").await? {
            let has_ttl = node.at("metadata.annotations").get(NODE_TTL).is_some();
            ensure!(has_ttl, "{} lacks {NODE_TTL}", node.id());
        }
        let roles = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole");
        let roles = api.list(&roles, "").await?;
        for role in &roles {
            ensure!(is_aggregated(role, &roles), "{} lacks some of its rules", role.id());
        }
        Ok(())
    };
    session.until("the controller manager to catch up", has_caught_up).await
}

/// Waits until Kueue has put its finalizer on every Topology, which no webhook does for it. Where
/// topology-aware scheduling is off, it never will.
pub async fn until_topologies_are_held(session: &Session) -> Result<()> {
    let are_held = async || {
        for topology in session.api.list_stored("Topology").await? {
            let is_held = !topology.list("metadata.finalizers").is_empty();
            ensure!(is_held, "{} has no finalizer", topology.id());
        }
        Ok(())
    };
    session.until("Kueue to catch up with the Topologies", are_held).await
}

/// Whether a role has the rules of all those that it selects by their labels.
fn is_aggregated(role: &Value, all: &[Value]) -> bool {
    let selectors = role.list("aggregationRule.clusterRoleSelectors");
    let is_part =
        |other: &&Value| selectors.iter().any(|it| selects(it, other.at("metadata.labels")));
    let parts = all.iter().filter(is_part);
    parts.flat_map(|it| it.list("rules")).all(|rule| role.list("rules").contains(rule))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_role_is_aggregated_once_it_has_the_rules_of_its_parts() {
        let labelled = |to: &str| json!({"metadata": {"labels": {"to": to}}, "rules": [to]});
        let all = [labelled("view"), labelled("edit")];
        let selectors = json!({"clusterRoleSelectors": [{"matchLabels": {"to": "view"}}]});
        assert!(!is_aggregated(&json!({"aggregationRule": selectors}), &all));
        assert!(is_aggregated(&json!({"aggregationRule": selectors, "rules": ["view"]}), &all));
        assert!(is_aggregated(&all[0], &all));
    }
}
