//! Applies CRDs outside any release.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use queueproof_judge::object::{Object, put};
use serde_json::Value;

use crate::Lab;

const CA_BUNDLE: &str = "spec.conversion.webhook.clientConfig.caBundle";

impl Lab {
    pub(crate) async fn apply_crds(&self, crds: &[Value]) -> Result<()> {
        try_join_all(crds.iter().map(|crd| self.apply_crd(crd))).await.map(drop)
    }

    /// Replaces the whole spec. A merge would keep the old chart's conversion webhook on kinds that
    /// must have none.
    async fn apply_crd(&self, crd: &Value) -> Result<()> {
        let (api, what) = (&self.api, format!("CRD {} to be applied", crd.name()));
        let apply = async || {
            let Some(live) = api.crd(crd.name()).await? else {
                return api.create(crd).await;
            };
            let mut crd = crd.clone();
            crd["metadata"]["resourceVersion"] = live.at("metadata.resourceVersion").clone();
            let [ours, theirs] = [&crd, &*live]
                .map(|it| it.text("spec.conversion.webhook.clientConfig.service.namespace"));
            if ours == theirs && live.has(CA_BUNDLE) {
                put(&mut crd, CA_BUNDLE, live.at(CA_BUNDLE).clone());
            }
            api.replace(&crd).await
        };
        self.until(&what, apply).await?;
        let established = async || {
            ensure!(
                api.crd(crd.name()).await?.is_some_and(|it| it.is("Established")),
                "it is not established"
            );
            Ok(())
        };
        self.until(&what, established).await
    }
}
