//! Aliases are refused before they are expanded, wherever they stand.

use std::fs;

use queueproof_dump as dump;
use queueproof_model::yaml;
use rstest::rstest;
use serde_json::{Value, json};

use crate::{CLEAN, config_map, read};

const REFUSAL: &str = "its aliases expand past the limit of 64 MiB";

/// An object of some other kind, in which `alias` stands for 100 kB each time.
fn with_aliases(alias: &str, times: usize) -> String {
    let (text, list) = ("x".repeat(100_000), vec![alias; times].join(", "));
    format!("apiVersion: v1\nkind: Secret\nmap: &map {{key: &text {text}}}\nlist: [{list}]\n")
}

#[rstest]
fn in_one_document(
    #[values("*text", "*map", "{*text : 1}", "{<<: *map}", "{<<: [*map]}")] alias: &str,
) {
    assert_eq!(read(with_aliases(alias, 700)).unwrap_err(), format!("queues:4: {REFUSAL}"));
    assert!(read(with_aliases(alias, 70) + "---\n" + CLEAN).is_ok());
}

#[test]
fn over_many_documents_and_files() {
    let one = with_aliases("*text", 70) + "---\n";
    assert_eq!(read(one.repeat(10)).unwrap_err(), format!("queues:49: {REFUSAL}"));
    let files = (0..10).map(|it| (it.to_string(), one.clone().into())).collect();
    assert_eq!(dump::parse(files).unwrap_err().to_string(), format!("9:4: {REFUSAL}"));
}

#[test]
fn of_small_values_over_many_documents() {
    let [list, aliases] = ["0", "*list"].map(|it| vec![it; 300].join(","));
    let one = format!("apiVersion: v1\nkind: Secret\na: &list [{list}]\nb: [{aliases}]\n---\n");
    assert!(read(one.repeat(30)).unwrap_err().ends_with(REFUSAL));
}

#[test]
fn in_the_managers_configuration() {
    let text = with_aliases("*text", 700);
    assert!(read(config_map(&text).to_string()).unwrap_err().ends_with(REFUSAL));
    assert!(yaml::parse::<Value>(&text).unwrap_err().to_string().ends_with(REFUSAL));
}

#[rstest]
#[case::itself(|it| it)]
#[case::config_map(|it: String| config_map(&it).to_string())]
#[case::values(|it| json!({"kueue": {"managerConfig": {"controllerManagerConfigYaml": it}}}).to_string())]
fn in_a_file_that_a_flag_names(#[case] around: fn(String) -> String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, around(with_aliases("*text", 700))).unwrap();
    assert!(dump::load_document(file.path()).unwrap_err().to_string().ends_with(REFUSAL));
}
