//! Copies into etcd and out of it, past the API server.

use std::collections::BTreeMap;

use anyhow::Result;
use queueproof_model::object::{GROUP, Object};
use serde_json::Value;

use super::etcd::{Etcd, EtcdAddress};

/// Stores Workloads as they are, one after another. The API server would give them today's date, and
/// would show each to Kueue before it has its status.
pub async fn store_workloads(address: EtcdAddress, workloads: &[Value]) -> Result<()> {
    let mut etcd = Etcd::connect(address).await?;
    for workload in workloads {
        let key =
            format!("/registry/{GROUP}/workloads/{}/{}", workload.namespace(), workload.name());
        etcd.put(key, serde_json::to_vec(workload)?).await?;
    }
    Ok(())
}

/// A copy of etcd's keys and values. It has Secrets in it, so it stays in memory.
pub struct Contents(BTreeMap<String, Vec<u8>>);

impl Contents {
    pub async fn read(address: EtcdAddress) -> Result<Self> {
        Ok(Self(Etcd::connect(address).await?.all().await?))
    }

    /// Leaves etcd as a restore with a bumped revision would, but by writes that the recorder sees.
    pub async fn write_back(&self, address: EtcdAddress) -> Result<()> {
        let mut etcd = Etcd::connect(address).await?;
        let now = etcd.all().await?;
        for key in now.keys().filter(|key| !self.0.contains_key(*key)) {
            etcd.delete(key.clone()).await?;
        }
        for (key, value) in self.0.iter().filter(|(key, value)| now.get(*key) != Some(value)) {
            etcd.put(key.clone(), value.clone()).await?;
        }
        Ok(())
    }
}
