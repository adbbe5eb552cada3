//! A copy of all that etcd holds. It has Secrets in it, so it stays in memory.

use std::collections::BTreeMap;

use anyhow::Result;

use super::etcd::{Etcd, EtcdAddress};

pub struct Contents(BTreeMap<String, Vec<u8>>);

impl Contents {
    pub async fn read(address: EtcdAddress) -> Result<Self> {
        Self::of(&mut Etcd::connect(address).await?).await
    }

    async fn of(etcd: &mut Etcd) -> Result<Self> {
        Ok(Self(etcd.all().await?.into_iter().map(|it| (it.key, it.value)).collect()))
    }

    /// Leaves etcd as a restore with a bumped revision would, but by writes that the recorder sees.
    pub async fn write_back(&self, address: EtcdAddress) -> Result<()> {
        let mut etcd = Etcd::connect(address).await?;
        let Self(now) = Self::of(&mut etcd).await?;
        for key in now.keys().filter(|key| !self.0.contains_key(*key)) {
            etcd.delete(key.clone()).await?;
        }
        for (key, value) in self.0.iter().filter(|(key, value)| now.get(*key) != Some(value)) {
            etcd.put(key.clone(), value.clone()).await?;
        }
        Ok(())
    }
}
