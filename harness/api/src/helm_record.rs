//! The Secrets in which Helm records the revisions of a release.

use std::io::{self, Write};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use queueproof_model::object::{Object, put};
use serde_json::{Value, json};

use crate::{Api, Kind};

/// The Secrets of a release, oldest first.
pub async fn records(api: &Api, namespace: &str, release: &str) -> Result<Vec<Value>> {
    let labels = format!("owner%3Dhelm,name%3D{release}");
    let mut records = api.select(&Kind::core("Secret"), namespace, &labels).await?;
    records.sort_by_key(revision);
    Ok(records)
}

fn revision(record: &Value) -> Option<u64> {
    record.label("version")?.parse().ok()
}

/// The revision that is deployed, with its `chart` and its `manifest`.
pub async fn deployed(api: &Api, namespace: &str, release: &str) -> Result<Option<Value>> {
    let records = records(api, namespace, release).await?;
    records.iter().rfind(|it| it.label("status") == Some("deployed")).map(open).transpose()
}

/// The values that a revision was given.
pub fn values(release: &Value) -> Value {
    Some(release["config"].clone()).filter(Value::is_object).unwrap_or(json!({}))
}

pub fn open(record: &Value) -> Result<Value> {
    unpack(record.text("data.release"))
        .with_context(|| format!("{} is no record of Helm's", record.id()))
}

/// How many bytes the Secret of such a revision holds.
pub fn size(release: &Value) -> Result<usize> {
    Ok(pack(release)?.len() / 4 * 3)
}

/// The revision that an unfinished upgrade has superseded, which leaves none deployed.
pub fn superseded_early(records: &[Value]) -> Option<&Value> {
    let having = |status| records.iter().filter(move |it| it.label("status") == Some(status));
    if having("deployed").next().is_some() {
        return None;
    }
    having("superseded").max_by_key(|it| revision(it))
}

/// A patch that gives a revision another status. Helm keeps that in a label and in the data.
pub fn with_status(record: &Value, status: &str) -> Result<Value> {
    let mut release = open(record)?;
    put(&mut release, "info.status", json!(status));
    Ok(json!({
        "metadata": {"labels": {"status": status}},
        "data": {"release": pack(&release)?},
    }))
}

/// Helm encodes once, and the Secret once more.
fn unpack(data: &str) -> Result<Value> {
    let zipped = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data)?)?;
    Ok(serde_json::from_str(&io::read_to_string(GzDecoder::new(&zipped[..]))?)?)
}

fn pack(release: &Value) -> Result<String> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::best());
    zipped.write_all(&serde_json::to_vec(release)?)?;
    Ok(BASE64_STANDARD.encode(BASE64_STANDARD.encode(zipped.finish()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(version: &str, status: &str) -> Value {
        json!({"metadata": {"labels": {"version": version, "status": status}}})
    }

    #[test]
    fn the_last_superseded_revision_is_taken_back_only_if_none_is_deployed() {
        let mut records = vec![
            record("10", "superseded"),
            record("9", "superseded"),
            record("11", "failed"),
            record("12", "pending-upgrade"),
        ];
        assert_eq!(superseded_early(&records), Some(&records[0]));
        records[2] = record("11", "deployed");
        assert_eq!(superseded_early(&records), None);
    }

    #[test]
    fn only_the_status_of_a_revision_changes() {
        let release = |status| json!({"info": {"status": status}, "config": {"kept": true}});
        let record = json!({"data": {"release": pack(&release("superseded")).unwrap()}});
        let patch = with_status(&record, "deployed").unwrap();
        assert_eq!(patch.label("status"), Some("deployed"));
        assert_eq!(unpack(patch.text("data.release")).unwrap(), release("deployed"));
    }
}
