//! The Secrets in which Helm records the revisions of a release.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use queueproof_model::object::{Object, put};
use serde_json::{Value, json};

use crate::{Api, Kind};

/// The chart of the revision that is deployed, as `NAME-VERSION`, and the values that it was given.
pub async fn deployed(
    api: &Api,
    namespace: &str,
    release: &str,
) -> Result<Option<(String, Value)>> {
    let labels = format!("owner%3Dhelm,name%3D{release},status%3Ddeployed");
    let Some(record) = api.select(&Kind::core("Secret"), namespace, &labels).await?.pop() else {
        return Ok(None);
    };
    let own = unpack(record.text("data.release"))
        .with_context(|| format!("{} is no record of Helm's", record.id()))?;
    let chart =
        format!("{}-{}", own.text("chart.metadata.name"), own.text("chart.metadata.version"));
    Ok(Some((chart, own.get("config").filter(|it| it.is_object()).cloned().unwrap_or(json!({})))))
}

/// The revision that an unfinished upgrade has superseded, which leaves none deployed.
pub fn superseded_early(records: &[Value]) -> Option<&Value> {
    let having = |status| records.iter().filter(move |it| it.label("status") == Some(status));
    if having("deployed").next().is_some() {
        return None;
    }
    having("superseded").max_by_key(|it| it.label("version").and_then(|it| it.parse::<u64>().ok()))
}

/// A patch that marks a revision as deployed. Helm keeps the status in a label and in the data.
pub fn as_deployed(record: &Value) -> Result<Value> {
    let mut release = unpack(record.text("data.release"))
        .with_context(|| format!("{} is no record of Helm's", record.id()))?;
    put(&mut release, "info.status", json!("deployed"));
    Ok(json!({
        "metadata": {"labels": {"status": "deployed"}},
        "data": {"release": pack(&release)?},
    }))
}

/// Helm encodes once, and the Secret once more.
fn unpack(data: &str) -> Result<Value> {
    let zipped = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data)?)?;
    Ok(serde_json::from_reader(GzDecoder::new(&zipped[..]))?)
}

fn pack(release: &Value) -> Result<String> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    serde_json::to_writer(&mut zipped, release)?;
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
        let patch = as_deployed(&record).unwrap();
        assert_eq!(patch.label("status"), Some("deployed"));
        assert_eq!(unpack(patch.text("data.release")).unwrap(), release("deployed"));
    }
}
