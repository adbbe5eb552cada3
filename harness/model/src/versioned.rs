//! JSON files whose `format` says whether the rest can be understood.

use std::{fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;
use serde_json::Value;

const MOST_BYTES: u64 = 16 << 20;

/// `migrate` is given a file of an older format than `newest`.
pub fn read<T: DeserializeOwned>(
    path: &Path,
    newest: u32,
    migrate: impl Fn(&mut Value),
) -> Result<T, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|it| it.to_string())? as u64 > MOST_BYTES {
        return Err(format!("is larger than the limit of {} MiB", MOST_BYTES >> 20));
    }
    parse(serde_json::from_slice(&bytes).map_err(|it| it.to_string())?, newest, migrate)
}

pub fn parse<T: DeserializeOwned>(
    mut file: Value,
    newest: u32,
    migrate: impl Fn(&mut Value),
) -> Result<T, String> {
    let format = file.get("format").ok_or("missing field `format`")?;
    let format = format.as_u64().ok_or(format!("`format` is {format}, and must be a number"))?;
    if !(1..=newest.into()).contains(&format) {
        return Err(format!(
            "has format {format}, and this queueproof reads up to format {newest}"
        ));
    }
    if format < newest.into() {
        migrate(&mut file);
    }
    serde_json::from_value(file).map_err(|it| it.to_string())
}
