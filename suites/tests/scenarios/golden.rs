//! The whole report of each recording is frozen, so that the judge can be rebuilt without changing one.

use std::{
    fs,
    io::{BufReader, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use queueproof_model::{difference::differences, object::Object};
use serde_json::{Value, json};

use crate::{judge_recording, recording, recordings::ALL};

const MOST_SHOWN: usize = 5;

#[test]
fn each_report_is_its_golden_file() {
    let defects = fs::read_dir(recording("defects")).unwrap();
    let defects = defects.map(|it| format!("defects/{}", it.unwrap().file_name().display()));
    let defects = defects.map(|name| (json!(judge_recording(&name)), name));
    let (mut changes, rewrites) =
        (Vec::new(), std::env::var_os("QUEUEPROOF_WRITE_GOLDEN").is_some());
    for (mut report, name) in ALL.iter().map(|it| (json!(it), it.scenario.clone())).chain(defects) {
        let file = recording(&name).join("report.json.gz");
        let read =
            |it| serde_json::from_reader::<_, Value>(BufReader::new(GzDecoder::new(it))).unwrap();
        let golden = fs::File::open(&file).map(read).unwrap_or_default();
        // A check that is newer than the file may count what it has exercised. Its findings are compared.
        if let Some(checks) = report["checks"].as_array_mut().filter(|_| !rewrites) {
            checks.retain(|it| golden.list("checks").iter().any(|old| old["check"] == it["check"]));
        }
        if golden == report {
            continue;
        }
        let found = differences(&golden, &report).into_iter().take(MOST_SHOWN);
        let shown = found.map(|it| {
            let (before, after) = (it.before.to_string(), it.after.to_string());
            format!("\n  {}: {before:.200} -> {after:.200}", it.path)
        });
        changes.push(name + &String::from_iter(shown));
        if rewrites {
            let mut packed = GzEncoder::new(fs::File::create(file).unwrap(), Compression::best());
            writeln!(packed, "{report:#}").unwrap();
            packed.finish().unwrap();
        }
    }
    println!("{}", changes.join("\n"));
    let is_meant = changes.is_empty() || rewrites;
    assert!(is_meant, "if that is meant, run this again with QUEUEPROOF_WRITE_GOLDEN=1");
}
