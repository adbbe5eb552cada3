//! What a run keeps in the cluster, so that another can go on or go back from any machine.
//!
//! It is in Secrets, because Helm's values are among it. One holds the state, and names the others.
//! Each plan has its own, so that a later plan does not take away the way back of an earlier one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use queueproof_api::Kind;
use queueproof_model::{
    object::{Object, UPGRADE},
    versioned,
};
use queueproof_plan::SavedPlan;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cluster::{Client, WRITER, Write};

const FORMAT: u32 = 1;
/// Its value is `STATE`, or for the part of a blob the key of its plan.
const LABEL: &str = "queueproof.dev/journal";
const STATE: &str = "state";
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
    /// The names that were taken off flavors, by flavor.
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

pub(crate) struct Journal<'a> {
    cluster: &'a Client<'a>,
    namespace: &'a str,
    key: String,
}

impl<'a> Journal<'a> {
    pub(crate) fn of(plan: &'a SavedPlan, cluster: &'a Client<'a>) -> Self {
        let key = hex::encode(&Sha256::digest(plan.id())[..4]);
        Self { cluster, namespace: &plan.installation.namespace, key }
    }

    fn own_name(&self) -> String {
        format!("{UPGRADE}-{}", self.key)
    }

    fn names(&self, blob: &Blob) -> impl Iterator<Item = String> {
        (1..=blob.parts).map(|part| format!("{}-{:.12}-{part}", self.own_name(), blob.digest))
    }

    async fn labelled(&self, value: &str) -> Result<Vec<Value>> {
        let labels = format!("{LABEL}%3D{value}");
        self.cluster.select(&Kind::core("Secret"), self.namespace, &labels).await
    }

    fn named(&self, name: &str) -> Value {
        Kind::core("Secret").named(self.namespace, name)
    }

    fn holding(&self, name: &str, label: &str, bytes: &[u8]) -> Value {
        let mut secret = self.named(name);
        secret["metadata"]["labels"] = json!({LABEL: label});
        secret["data"] = json!({"content": BASE64_STANDARD.encode(bytes)});
        secret
    }

    fn holding_state(&self, state: &State) -> Result<Value> {
        Ok(self.holding(&self.own_name(), STATE, &serde_json::to_vec(state)?))
    }

    /// The states of all plans that have one in this cluster.
    pub(crate) async fn states(&self) -> Result<Vec<State>> {
        let open = |secret: &Value| {
            let state = serde_json::from_slice(&content(secret)?)?;
            versioned::parse(state, FORMAT, |_| {}).map_err(anyhow::Error::msg)
        };
        let read = |it: &Value| open(it).with_context(|| format!("{} is no journal", it.id()));
        self.labelled(STATE).await?.iter().map(read).collect()
    }

    pub(crate) async fn save_state(&self, state: &State) -> Result<()> {
        self.cluster.write(Write::Apply(WRITER), &self.holding_state(state)?).await
    }

    pub(crate) async fn try_to_save_state(&self, state: &State) -> Result<()> {
        self.cluster.write_once(Write::Apply(WRITER), &self.holding_state(state)?).await
    }

    /// Returns only once it has been read back.
    pub(crate) async fn save(&self, content: &impl Serialize) -> Result<Blob> {
        let bytes = zstd::encode_all(&serde_json::to_vec(content)?[..], 0)?;
        let digest = hex::encode(Sha256::digest(&bytes));
        let blob = Blob { digest, parts: bytes.len().div_ceil(PART_BYTES) };
        ensure!(
            blob.parts <= MOST_PARTS,
            "the copy of Kueue's objects would need {} Secrets, and the limit is {MOST_PARTS}. Delete finished Workloads",
            blob.parts
        );
        for (name, part) in self.names(&blob).zip(bytes.chunks(PART_BYTES)) {
            self.cluster.write(Write::Apply(WRITER), &self.holding(&name, &self.key, part)).await?;
        }
        if !self.cluster.is_dry {
            self.bytes(&blob).await?;
        }
        Ok(blob)
    }

    async fn bytes(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for name in self.names(blob) {
            let part = self.cluster.get(&self.named(&name)).await;
            bytes.extend(content(&part.context("the journal is not whole")?)?);
        }
        let first = self.names(blob).next().unwrap_or_default();
        let is_intact = hex::encode(Sha256::digest(&bytes)) == blob.digest;
        ensure!(is_intact, "the journal's {first} is damaged");
        Ok(bytes)
    }

    pub(crate) async fn load<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        Ok(serde_json::from_slice(&zstd::decode_all(&self.bytes(blob).await?[..])?)?)
    }

    /// Deletes the Secrets that a state does not name, and its own once it leads nowhere.
    pub(crate) async fn prune(&self, state: &State) -> Result<()> {
        let blobs = state.releases.iter().chain(state.before.as_ref().map(|it| &it.snapshot));
        let kept = Vec::from_iter(blobs.flat_map(|it| self.names(it)));
        for secret in self.labelled(&self.key).await? {
            if !kept.iter().any(|it| it == secret.name()) {
                self.cluster.write(Write::Delete, &secret).await?;
            }
        }
        if state.releases.is_none() {
            self.cluster.remove(&self.named(&self.own_name())).await?;
        }
        Ok(())
    }
}

fn content(secret: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(secret.text("data.content"))?)
}
