//! `explain`.

use rstest::rstest;

use crate::user::{User, assert_says};

#[rstest]
#[case("explain", 0, "  held-back: not-held-back\n")]
#[case("explain managed-fields", 0, "What to do: Before the upgrade")]
#[case("explain quota-lost", 0, "the check work-undisturbed")]
#[case("explain spark-undercharge", 0, "kubernetes-sigs/kueue#15833")]
#[case("explain nothing", 2, "`queueproof explain` lists them")]
fn a_name_in_a_report_is_explained(#[case] line: &str, #[case] code: i32, #[case] words: &str) {
    assert_says(&User::new().run(line, code), words);
}

#[test]
fn a_release_table_of_format_1_keeps_its_deviations() {
    let user = User::new();
    user.write(
        "store/releases.yaml",
        "format: 1
releases:
  - {name: fork, version: 0.20.4, app_version: v0.20.4, entry_point: /manager,
     api: {stored: v1beta2, config: v1beta2},
     known_deviations: [{id: ours, reference: a, check: status-is-true, object: '*', message: '*says*'}]}",
    );
    assert_says(&user.run("explain ours", 0), r#"format_1_wording="*says*" on *"#);
}
