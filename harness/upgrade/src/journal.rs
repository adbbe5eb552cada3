//! What a run keeps in the cluster, so that another can go on or go back from any machine.
//!
//! It is in Secrets, because Helm's values are among it. One holds the state, and names the others.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use queueproof_api::Kind;
use queueproof_model::{
    object::{Object, UPGRADE},
    versioned,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cluster::{Cluster, WRITER, Write};

const FORMAT: u32 = 1;
const LABEL: &str = "queueproof.dev/journal";
/// A Secret holds 1 MiB.
const PART_BYTES: usize = 900_000;
const MOST_PARTS: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct State {
    format: u32,
    pub(crate) plan: String,
    /// Each release of the plan, as it is installed in this cluster.
    pub(crate) releases: Option<Blob>,
    /// The cluster before the run, until that has been compared with it.
    pub(crate) before: Option<Before>,
    /// The hop that has begun, in either direction, and has not ended.
    pub(crate) hop: Option<usize>,
    /// The stop that the installer has put there. There is none while it is at work.
    pub(crate) installed: Option<usize>,
    /// Whether the installer has been at work in this hop.
    pub(crate) has_switched: bool,
    /// Those that were taken off flavors, by flavor.
    pub(crate) topology_names: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Before {
    pub(crate) stop: usize,
    pub(crate) snapshot: Blob,
}

/// Compressed JSON, in as many Secrets as it needs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blob {
    digest: String,
    parts: usize,
}

impl State {
    pub(crate) fn new(plan: String) -> Self {
        Self { format: FORMAT, plan, ..Self::default() }
    }
}

impl Blob {
    fn names(&self) -> impl Iterator<Item = String> {
        (1..=self.parts).map(|part| format!("{UPGRADE}-{:.12}-{part}", self.digest))
    }
}

pub(crate) struct Journal<'a> {
    pub(crate) cluster: &'a Cluster<'a>,
    pub(crate) namespace: &'a str,
}

impl Journal<'_> {
    fn named(&self, name: &str) -> Value {
        Kind::core("Secret").named(self.namespace, name)
    }

    fn holding(&self, name: &str, bytes: &[u8]) -> Value {
        let mut secret = self.named(name);
        secret["metadata"]["labels"] = json!({LABEL: "true"});
        secret["data"] = json!({"content": BASE64_STANDARD.encode(bytes)});
        secret
    }

    async fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.cluster.write(Write::Apply(WRITER), &self.holding(name, bytes)).await
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let secret = self.cluster.find(&self.named(name)).await?;
        Ok(secret.map(|it| BASE64_STANDARD.decode(it.text("data.content"))).transpose()?)
    }

    pub(crate) async fn state(&self) -> Result<Option<State>> {
        let Some(bytes) = self.get(UPGRADE).await? else { return Ok(None) };
        let state = serde_json::from_slice(&bytes).map_err(|it| it.to_string());
        let state = state.and_then(|it| versioned::parse(it, FORMAT, |_| {}));
        let id = self.named(UPGRADE).id();
        state.map(Some).map_err(|cause| anyhow::anyhow!("{id} is no journal: {cause}"))
    }

    pub(crate) async fn save_state(&self, state: &State) -> Result<()> {
        self.put(UPGRADE, &serde_json::to_vec(state)?).await
    }

    pub(crate) async fn try_to_save_state(&self, state: &State) -> Result<()> {
        let secret = self.holding(UPGRADE, &serde_json::to_vec(state)?);
        self.cluster.write_once(Write::Apply(WRITER), &secret).await
    }

    /// Returns only once it has been read back.
    pub(crate) async fn save(&self, content: &impl Serialize) -> Result<Blob> {
        let bytes = zstd::encode_all(&serde_json::to_vec(content)?[..], 0)?;
        let blob = Blob {
            digest: hex::encode(Sha256::digest(&bytes)),
            parts: bytes.len().div_ceil(PART_BYTES),
        };
        ensure!(
            blob.parts <= MOST_PARTS,
            "the copy of Kueue's objects would need {} Secrets, and the limit is {MOST_PARTS}. Delete finished Workloads",
            blob.parts
        );
        for (name, part) in blob.names().zip(bytes.chunks(PART_BYTES)) {
            self.put(&name, part).await?;
        }
        if !self.cluster.is_dry {
            self.bytes(&blob).await?;
        }
        Ok(blob)
    }

    async fn bytes(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for name in blob.names() {
            let part = self.get(&name).await?;
            bytes.extend(
                part.with_context(|| format!("the journal lacks {}", self.named(&name).id()))?,
            );
        }
        let first = blob.names().next().unwrap_or_default();
        ensure!(
            hex::encode(Sha256::digest(&bytes)) == blob.digest,
            "the journal's {first} is damaged"
        );
        Ok(bytes)
    }

    pub(crate) async fn load<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        Ok(serde_json::from_slice(&zstd::decode_all(&self.bytes(blob).await?[..])?)?)
    }

    /// Deletes the Secrets that a state does not name, and its own once it leads nowhere.
    pub(crate) async fn prune(&self, state: &State) -> Result<()> {
        let blobs = state.releases.iter().chain(state.before.as_ref().map(|it| &it.snapshot));
        let own = state.releases.as_ref().map(|_| UPGRADE.into());
        let kept = Vec::from_iter(blobs.flat_map(Blob::names).chain(own));
        for secret in self.cluster.select(&Kind::core("Secret"), self.namespace, LABEL).await? {
            if !kept.iter().any(|it| it == secret.name()) {
                self.cluster.write(Write::Delete, &secret).await?;
            }
        }
        Ok(())
    }
}
