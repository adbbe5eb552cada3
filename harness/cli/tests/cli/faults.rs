//! The harness under faults: a clear message or a right verdict, and nothing left behind.

use std::{fs, net::TcpListener, process::Stdio, thread};

use nix::sys::signal::Signal;

use crate::{
    running::Run,
    user::{User, assert_empty, assert_says, expect_exit, signal, tools, until},
};

const SHORT: &str = "run fault-flattened-cohorts --stand-ins --offline";

#[test]
fn a_slow_api_server_is_a_stall_and_a_dead_etcd_is_inconclusive() {
    let run = Run::start();
    let stalls = || run.user.read("run/upgrade-5.1/history.jsonl").matches(r#"{"stall":"#).count();
    let earlier = stalls();
    signal(run.process("--etcd-servers"), Signal::SIGSTOP);
    until("a stall", || stalls() > earlier + 1);
    signal(run.process("--etcd-servers"), Signal::SIGCONT);

    signal(run.process("--data-dir"), Signal::SIGKILL);
    assert_says(&run.ends_clean().1, "the history has a gap");
}

#[test]
fn a_dead_api_server_is_inconclusive() {
    let run = Run::start();
    signal(run.process("--etcd-servers"), Signal::SIGKILL);
    let printed = run.ends_clean().1;
    assert!(printed.starts_with("INCONCLUSIVE") && !printed.contains("violation"), "{printed}");
    assert_says(&printed, "kube-apiserver ended with signal: 9");
}

#[test]
fn a_port_that_is_taken_at_the_last_moment_is_given_up_for_another() {
    let user = User::with_tools();
    let real = tools(&["kube-apiserver"]).path("kube-apiserver").unwrap().to_owned();
    let [asked, taken] = ["asked", "taken"].map(|it| user.file(it));
    user.write("store/tools/slow/bin/kube-apiserver", format!(r#"#!/bin/sh
for flag; do case $flag in --secure-port=*) echo "${{flag#*=}}" >>{asked:?}; until [ -e {taken:?} ]; do :; done;; esac; done
exec {real:?} "$@""#));
    let ports = || {
        Vec::from_iter(fs::read_to_string(&asked).unwrap_or_default().lines().map(str::to_owned))
    };
    thread::scope(|threads| {
        let thief = threads.spawn(|| {
            until("a port to be chosen", || !ports().is_empty());
            let listener = TcpListener::bind(format!("127.0.0.1:{}", ports()[0]));
            fs::write(&taken, "").unwrap();
            listener
        });
        let run = Run::of(user);
        assert_ne!(ports()[0], ports()[1]);
        signal(run.child.id(), Signal::SIGTERM);
        run.ends_clean();
        thief.join().unwrap().unwrap();
    });
}

/// In a mount namespace of its own, the disk at `small` is filled once the run is under way.
#[rstest::rstest]
#[case::run_folder("small/run", ".")]
#[case::clusters_folder("run", "small")]
fn a_full_disk_is_inconclusive(#[case] out: &str, #[case] temporary: &str) {
    let user = User::with_tools();
    user.write("fill.sh", format!(r#"
        mkdir small; mount -t tmpfs -o size=200m none small
        TMPDIR={temporary} queueproof run upgrade-5.1 --stand-ins --offline --out {out} 2>&1 | while read -r line; do
            echo "$line"
            case $line in *"install platform"*) cat /dev/zero >small/filler 2>/dev/null;; esac
        done
        code=${{PIPESTATUS[0]}}; ls . small; exit $code"#
    ));
    let printed = user.run_shell("unshare --map-root-user --mount bash fill.sh", 3);
    assert!(printed.to_lowercase().contains("no space left on device"), "{printed}");
    assert!(!printed.contains("violation") && !printed.contains("\nqueueproof-"), "{printed}");
}

#[test]
#[ignore = "takes long"]
fn slow_two_harnesses_on_one_store_take_turns() {
    let user = User::with_tools();
    let start = |line: &str| {
        let mut command = user.command(line);
        command.env("QUEUEPROOF_CLUSTERS", "1");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    user.write_build("#!/bin/sh");
    let add = "artifacts add 0.12.2 --binary manager --chart chart";
    let all = [SHORT, SHORT, add, add, add, add].map(start);
    let printed = all.map(|it| expect_exit(it.wait_with_output().unwrap(), 0)).concat();
    assert_says(&printed, "for a free cluster slot");
    assert_says(&user.run("doctor", 3), "ok     Kueue 0.12.2: local build");
    assert_empty(&user.temporary());
    assert_empty(&user.file("store/staging"));
}
