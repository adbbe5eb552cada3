//! `bench`. No test is timed.

use crate::user::{User, assert_says, expect};

#[test]
fn each_figure_stands_beside_that_of_another_program() {
    let user = User::with_file("bin/jq", "#!/bin/sh\ntest -s \"$3\"");
    let line = "bench check diff growth --events 1000 --objects 1000 --workloads 40 --out figures";
    let printed = expect(user.command(line).env("PATH", user.file("bin")), 0);
    for words in [
        "\ncheck: ",
        "\ndiff: 100 objects in ",
        "\ndiff: 1000 objects in ",
        "diff: time grows by",
        "ten times the depth",
    ] {
        assert_says(&printed, words);
    }
    assert_says(&user.run("bench check --events 1000", 3), "cannot run jq");
}

#[test]
fn runs_that_end_early_are_named_and_do_not_pass_for_quick() {
    let user = User::new();
    for figure in ["suite", "flakes"] {
        let mut bench = user.command(&format!("bench {figure} --scenario upgrade-5.1 --rounds 2"));
        let words = format!("{figure}: upgrade-5.1: inconclusive, and the same in all 2 rounds");
        assert_says(&expect(bench.env("QUEUEPROOF_OFFLINE", "1"), 3), &words);
    }
}
