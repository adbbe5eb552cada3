//! Run folders that would take too much memory to read.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use queueproof_judge::run_folder::MOST_LINE_BYTES;

use crate::user::{User, assert_says, from_repository};

fn with_manifest() -> User {
    let manifest = from_repository("fixtures/recordings/upgrade-5.1/scenario.json");
    User::with_file("run/scenario.json", manifest)
}

fn lengthen(user: &User, file: &str, bytes: u64) {
    let file = fs::File::options().create(true).append(true).open(user.file(file));
    file.unwrap().set_len(bytes).unwrap();
}

#[test]
fn a_line_past_the_limit_is_a_damaged_history() {
    let user = with_manifest();
    lengthen(&user, "run/history.jsonl", 2 * MOST_LINE_BYTES as u64);
    assert_says(&user.run("check run", 3), "damaged at line 1: it is longer than the limit");
}

#[test]
fn a_line_past_the_limit_is_a_damaged_history_when_packed_too() {
    let (user, mut packed) = (with_manifest(), GzEncoder::new(Vec::new(), Compression::fast()));
    packed.write_all(&vec![b' '; MOST_LINE_BYTES + 1]).unwrap();
    user.write("run/history.jsonl.gz", packed.finish().unwrap());
    assert_says(&user.run("check run", 3), "damaged at line 1: it is longer than the limit");
}

#[test]
fn a_damaged_line_is_not_quoted() {
    let user = with_manifest();
    user.write("run/history.jsonl", r#"{"seq": "hunter2"}"#);
    let printed = user.run("check run", 3);
    assert!(printed.contains("damaged at line 1") && !printed.contains("hunter2"), "{printed}");
}

#[test]
fn a_manifest_past_the_limit_is_refused() {
    let user = with_manifest();
    lengthen(&user, "run/scenario.json", 1 << 30);
    assert_says(&user.run("check run", 2), "scenario.json: is larger than the limit");
}
