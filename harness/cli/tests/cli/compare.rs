//! `compare`, on the recordings of real runs.

use queueproof_model::object::Object;
use rstest::rstest;
use serde_json::Value;

use crate::user::{User, assert_says, in_repository};

fn compare(first: &str, second: &str, flags: &str, code: i32) -> String {
    let user = User::new();
    for (link, name) in [("a", first), ("b", second)] {
        std::os::unix::fs::symlink(
            in_repository("fixtures/recordings").join(name),
            user.file(link),
        )
        .unwrap();
    }
    user.run(&format!("compare a b{flags}"), code)
}

#[test]
fn a_release_with_a_bug_differs_from_the_one_that_has_mended_it() {
    let printed = compare("bug-a10-0.18.1", "bug-a10-0.19.2", "", 1);
    assert_says(&printed, "\n  A: holds no quota\n  B: is admitted");
    let result: Value =
        serde_json::from_str(&compare("bug-a10-0.18.1", "bug-a10-0.19.2", " --json", 1)).unwrap();
    let difference = &result["scenarios"][0]["differences"][0];
    assert_eq!((difference.text("aspect"), &difference["stops_work_in"]), ("quota", &0.into()));
}

#[rstest]
#[case::the_same_bug("bug-a10-0.12.2", "bug-a10-0.18.1")]
#[case::no_bug("release-job-0.18.1", "release-job-0.19.2")]
fn two_releases_that_behave_alike_are_alike(#[case] first: &str, #[case] second: &str) {
    assert!(compare(first, second, "", 0).starts_with("ALIKE: "));
}

#[rstest]
#[case::other_steps("release-job-0.18.1", "not of the same steps")]
#[case::no_run("defects", "not a run folder")]
fn what_cannot_be_compared_is_refused(#[case] second: &str, #[case] words: &str) {
    assert_says(&compare("bug-a10-0.18.1", second, "", 2), words);
}
