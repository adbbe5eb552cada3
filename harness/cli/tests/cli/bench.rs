//! `bench`. No test is timed: this one shows only that the large inputs pass and are measured.

use crate::user::{User, assert_says};

#[test]
fn each_figure_stands_beside_that_of_another_program() {
    let user = User::new();
    user.write("bin/jq", "#!/bin/sh\ntest -s \"$3\"");
    let mut bench = user.command("bench check diff --events 1000 --objects 1000 --out figures");
    let printed = crate::user::expect(bench.env("PATH", user.file("bin")).output().unwrap(), 0);
    for words in
        ["\ncheck: ", "\ndiff: 100 objects in ", "\ndiff: 1000 objects in ", "time grows by"]
    {
        assert_says(&printed, words);
    }
    assert_says(&user.run("bench check --events 1000", 3), "cannot run jq");
}
