//! Lets a run's writes to Kueue's own objects pass by its webhooks, which may have no manager behind
//! them. Everybody else's writes go there as before, so no job starts outside quota.

use anyhow::Result;
use queueproof_api::{Kind, health::CONFIGURATIONS};
use queueproof_model::object::{GROUP, Object, UPGRADE, add_item};
use serde_json::{Value, json};

use crate::{cluster::WRITER, run::Run};

const CONDITIONS: &str = "matchConditions";

pub(crate) async fn add(run: &Run<'_>) -> Result<()> {
    set(run, true).await
}

pub(crate) async fn remove(run: &Run<'_>) -> Result<()> {
    set(run, false).await
}

/// The webhook configurations that have a webhook of this Kueue's for its own kinds.
pub(crate) async fn configurations(run: &Run<'_>) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for kind in CONFIGURATIONS {
        let kind = Kind::new("admissionregistration.k8s.io/v1", kind);
        all.extend(run.cluster.select(&kind, "", "").await?);
    }
    all.retain(|it| it.list("webhooks").iter().any(|it| guards_kueue(it, run.namespace())));
    Ok(all)
}

async fn set(run: &Run<'_>, is_exempt: bool) -> Result<()> {
    for configuration in configurations(run).await? {
        run.cluster.edit(&configuration, |it| patch(it, run.namespace(), is_exempt)).await?;
    }
    Ok(())
}

fn guards_kueue(webhook: &Value, namespace: &str) -> bool {
    webhook.text("clientConfig.service.namespace") == namespace
        && webhook.list("rules").iter().any(|it| it.list("apiGroups").contains(&json!(GROUP)))
}

pub(crate) fn patch(configuration: &Value, namespace: &str, is_exempt: bool) -> Option<Value> {
    let expression =
        format!("!has(request.options.fieldManager) || request.options.fieldManager != '{WRITER}'");
    let mut webhooks = configuration.list("webhooks").to_vec();
    for webhook in webhooks.iter_mut().filter(|it| guards_kueue(it, namespace)) {
        if let Some(Value::Array(conditions)) = webhook.get_mut(CONDITIONS) {
            conditions.retain(|it| it["name"] != UPGRADE);
        }
        if is_exempt {
            add_item(webhook, CONDITIONS, json!({"name": UPGRADE, "expression": expression}));
        }
    }
    (webhooks != configuration.list("webhooks")).then(|| json!({"webhooks": webhooks}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_webhooks_of_kueues_own_kinds_are_changed_and_all_is_taken_back() {
        let webhook = |group: &str, namespace: &str| {
            json!({
                "clientConfig": {"service": {"namespace": namespace}}, "rules": [{"apiGroups": [group]}],
                "matchConditions": [{"name": "theirs"}],
            })
        };
        let webhooks =
            [webhook(GROUP, "kueue"), webhook("batch", "kueue"), webhook(GROUP, "kyverno")];
        let before = json!({"webhooks": webhooks});
        let exempt = patch(&before, "kueue", true).unwrap();
        let counts = exempt.list("webhooks").iter().map(|it| it.list(CONDITIONS).len());
        assert_eq!(Vec::from_iter(counts), [2, 1, 1]);
        assert_eq!(patch(&exempt, "kueue", true), None);
        assert_eq!(patch(&exempt, "kueue", false), Some(before));
    }
}
