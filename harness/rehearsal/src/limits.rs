//! A user's LimitRanges and ResourceQuotas. They are there for the user's own work, and not while a
//! probe is made, which they would refuse or resize.

use anyhow::{Result, ensure};
use queueproof_api::write_each;
use queueproof_lab::Lab;
use queueproof_model::object::Object;
use serde_json::{Value, json};

use crate::{probe_kind::Manager, selectors::NAME_LABEL};

pub(super) fn is_limit(object: &Value) -> bool {
    ["LimitRange", "ResourceQuota"].contains(&object.kind())
}

/// Waits until Kueue and the API server go by them.
pub(super) async fn until_in_force(lab: &Lab, limits: &[Value]) -> Result<()> {
    for quota in limits.iter().filter(|it| it.kind() == "ResourceQuota" && it.has("spec.hard")) {
        let is_counted = async || {
            let now = lab.api.get_again(quota).await?;
            ensure!(now.at("status.hard") == now.at("spec.hard"), "it has no status");
            Ok(())
        };
        lab.session.until(&quota.id().to_string(), is_counted).await?;
    }
    if limits.is_empty() { Ok(()) } else { lab.outlast_stale_views().await }
}

pub(super) async fn lift(lab: &Lab, limits: &[Value]) -> Result<()> {
    write_each(limits, async |it| lab.api.delete_with(it, json!({})).await).await?;
    if limits.is_empty() { Ok(()) } else { lab.outlast_stale_views().await }
}

/// Lifts the limits that would bear on a job of queueproof's own, while `work` runs. Such a job is in
/// one of the user's namespaces if the manager's selector names that.
pub(super) async fn lifted_for_own_job<T>(
    lab: &Lab,
    limits: &[Value],
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let labels = Manager::read(lab).await?.namespace_labels();
    let in_the_way =
        Vec::from_iter(limits.iter().filter(|it| labels[NAME_LABEL] == it.namespace()).cloned());
    lift(lab, &in_the_way).await?;
    let outcome = work.await?;
    lab.objects.create_all(&in_the_way).await?;
    until_in_force(lab, &in_the_way).await.map(|()| outcome)
}
