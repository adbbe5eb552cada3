//! `artifacts export` and `import`.

use std::{fs, io::Read, os::unix::fs::symlink, process::Command};

use rstest::rstest;

use crate::{
    oci::{archive, digest},
    user::{User, assert_says, entries, expect},
};

const ROWS: &str = "{format: 1, platforms: {ours: null}}";

fn bundle() -> Vec<u8> {
    let user = User::new();
    user.write_build("#!/bin/sh\necho ours");
    user.run("artifacts add 0.12.2 --binary manager --chart chart --label mine", 0);
    user.write("store/tools/any/bin/kind", "#!/bin/sh\necho kind v0.32.0");
    user.write("store/releases.yaml", ROWS);
    // It asks `ldd` for the libraries of each tool.
    fs::create_dir(user.file("bin")).unwrap();
    symlink("/usr/bin/ldd", user.file("bin/ldd")).unwrap();
    let mut export = user.command("artifacts export all.bundle");
    let printed = expect(export.env("PATH", user.file("bin")), 0);
    let bundle = fs::read(user.file("all.bundle")).unwrap();
    assert_says(&printed, &format!("exported 0.12.2, kind\n{}  all.bundle", digest(&bundle)));
    assert_says(&user.run("artifacts export all.bundle 0.12.2", 2), "it exists");
    assert_says(&user.run("artifacts export other.bundle 0.18.1", 2), "0.18.1 is not in the store");
    bundle
}

fn repacked(edit: impl FnOnce(&mut Vec<(String, Vec<u8>)>)) -> Vec<u8> {
    let (plain, mut files) = (zstd::decode_all(&bundle()[..]).unwrap(), Vec::new());
    for entry in tar::Archive::new(&plain[..]).entries().unwrap() {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        files.push((entry.path().unwrap().display().to_string(), bytes));
    }
    edit(&mut files);
    archive(&Vec::from_iter(files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..]))))
}

#[test]
fn a_bundle_takes_builds_tools_and_rows_to_another_store() {
    let (user, bundle) = (User::new(), bundle());
    user.write("all.bundle", &bundle);
    for _twice in 0..2 {
        let import = format!("artifacts import all.bundle --digest {}", digest(&bundle));
        assert_says(&user.run(&import, 0), "imported 0.12.2, tools");
    }
    let doctor = user.run("doctor", 3);
    assert_says(&doctor, "ok     Kueue 0.12.2: local build (mine)");
    assert_eq!(user.read("store/releases.yaml"), ROWS);
    let tools = entries(&user.file("store/tools"));
    assert_eq!(tools.len(), 1);
    expect(&mut Command::new(tools[0].join("bin/kind")), 0);
}

#[rstest]
#[case::text(b"hello".to_vec(), "", "not a bundle")]
#[case::cut(bundle()[..bundle().len() - 60].to_vec(), "", "")]
#[case::another(bundle(), " --digest 00", "must have sha256:00")]
#[case::changed(repacked(|files| files.last_mut().unwrap().1.push(0)), "", "tools/bin/kind has digest")]
#[case::short(repacked(|files| drop(files.pop())), "", "it lacks tools/bin/kind")]
#[case::extra(repacked(|files| files.push(("planted".into(), vec![]))), "", "does not belong")]
#[case::later(repacked(|files| files[0].1 = br#"{"format": 2}"#.into()), "", "has format 2")]
fn a_bundle_that_is_not_whole_changes_nothing(
    #[case] bundle: Vec<u8>,
    #[case] flags: &str,
    #[case] words: &str,
) {
    let user = User::with_file("all.bundle", bundle);
    let printed = user.run(&format!("artifacts import all.bundle{flags}"), 2);
    assert_says(&printed, "all.bundle: ");
    assert_says(&printed, words);
    assert_eq!(entries(&user.file("store")), [user.file("store/staging")]);
    assert!(entries(&user.file("store/staging")).is_empty());
}

#[test]
fn rows_of_ones_own_are_not_overwritten() {
    let user = User::with_file("all.bundle", bundle());
    user.write("store/releases.yaml", "format: 1");
    assert_says(&user.run("artifacts import all.bundle", 2), "its releases.yaml differs");
    assert_eq!(user.read("store/releases.yaml"), "format: 1");
}
