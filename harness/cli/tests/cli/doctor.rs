//! What `doctor` says of the store, and of what only a rehearsed script needs.

use rstest::rstest;

use crate::user::{User, assert_says, expect};

/// Mounts stop root too, as permissions would not.
#[rstest]
#[case::read_only("mount -t tmpfs -o ro none store", "Read-only file system")]
#[case::full("mount -t tmpfs -o size=4k none store; echo >store/filler", "No space left")]
#[case::read_only_part("mkdir store/tools; mount -t tmpfs -o ro none store/tools", "store/tools")]
#[case::file_for_a_part("echo >store/staging", "Not a directory")]
fn a_store_that_cannot_be_written_is_a_lack(#[case] damage: &str, #[case] cause: &str) {
    let user = User::new();
    user.write("try.sh", format!("mkdir store; {damage}; QUEUEPROOF_HOME=store queueproof doctor"));
    let printed = user.run_shell("unshare --map-root-user --mount bash -e try.sh", 3);
    let first = printed.lines().next().unwrap();
    assert_says(first, "LACKS  a store that can be written");
    assert_says(first, cause);
}

#[rstest]
fn a_file_in_the_stores_way_is_named(#[values("file", "file/store")] home: &str) {
    let user = User::with_file("file", "");
    let printed = expect(user.command("doctor").env("QUEUEPROOF_HOME", home), 2);
    assert_says(&printed, "/file is a file");
}

#[test]
fn a_store_that_is_yet_to_be_made_is_sound_and_is_not_made() {
    let user = User::new();
    assert_says(&user.run("doctor", 3), "ok     the store ");
    assert!(!user.file("store").exists());
}

/// With a `docker` that agrees to everything.
fn on_kind(user: &User) -> String {
    user.write("bin/docker", "#!/bin/sh");
    expect(user.command("doctor --provider kind").env("PATH", user.file("bin")), 3)
}

#[test]
fn what_only_a_script_needs_is_a_note() {
    let user = User::new();
    let embedded = user.run("doctor", 3);
    assert_says(&embedded, "note   `rehearse --script` needs kubectl");
    assert_says(&embedded, "LACKS  bwrap");
    assert_says(&on_kind(&user), "note   `rehearse --script` needs bwrap");
    user.write("bin/bwrap", "#!/bin/sh\n[ $1 = --version ] && echo 0.11.0");
    assert_says(&on_kind(&user), "note   `rehearse --script` needs a sandbox");
}

#[rstest]
#[case("0.31.0", "LACKS  kind")]
#[case("0.32.0", "ok     kind")]
fn a_kind_that_is_too_old_counts_as_missing(#[case] version: &str, #[case] line: &str) {
    let user = User::with_file("bin/kind", format!("#!/bin/sh\necho kind v{version}"));
    assert_says(&on_kind(&user), line);
}
