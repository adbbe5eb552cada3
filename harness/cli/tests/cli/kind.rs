//! The kind provider. Its scenarios are those of the suites, with `QUEUEPROOF_PROVIDER=kind`.

use std::{
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use rstest::rstest;

use crate::{
    running::{children_of, kill_both},
    user::{User, assert_says, expect, signal, tools, until},
};

#[rstest]
fn without_docker_it_says_so_at_once(
    #[values("doctor", "run upgrade-5.1")] command: &str,
    #[values(true, false)] has_client: bool,
) {
    let (user, start) = (User::new(), Instant::now());
    if has_client {
        user.write("bin/docker", "#!/bin/sh\necho Cannot connect to the Docker daemon >&2; exit 1");
    }
    let mut command = user.command(command);
    command.env("PATH", user.file("bin")).env("QUEUEPROOF_PROVIDER", "kind");
    let cause =
        if has_client { "its daemon does not answer" } else { "there is no `docker` on PATH" };
    assert_says(&expect(&mut command, 3), &format!("needs Docker, and {cause}"));
    // Other tests share the machine.
    assert!(start.elapsed() < Duration::from_secs(5));
}

#[rstest]
#[case("run upgrade-5.1 --node-image mine", "--node-image needs `--provider kind`")]
#[case(
    "run upgrade-5.1 --provider kind --kind-config four-nodes",
    "the built-in ones are single-node"
)]
#[case("run upgrade-5.1 --shard 2/2", "no scenario is left to run")]
#[case("run upgrade-5.1 --shard 0/2", "counted from 1")]
#[case("run spark-p*", "no scenario is left to run")]
fn a_run_that_would_not_do_what_was_asked_is_refused(#[case] line: &str, #[case] words: &str) {
    assert_says(&User::new().run(line, 2), words);
}

fn docker(words: &[&str]) -> String {
    expect(Command::new("docker").args(words), 0)
}

/// The kind nodes that mount a folder of this user's.
fn nodes_of(user: &User) -> Vec<String> {
    let all = docker(&["ps", "--all", "--no-trunc", "--format", "{{.Names}} {{.Mounts}}"]);
    let own = all.lines().filter(|it| it.contains(user.file("").to_str().unwrap()));
    own.map(|it| it.split(' ').next().unwrap().into()).collect()
}

fn with_docker(user: &User, line: &str) -> Command {
    let mut command = user.command(line);
    let helm = tools(&["helm"]).path("helm").unwrap().parent().unwrap().into();
    let path = [std::env::var_os("PATH").unwrap(), helm].join(":".as_ref());
    let is_handed_on = |name: &str| name.starts_with("DOCKER_") || name == "QUEUEPROOF_NODE_IMAGE";
    command.envs(std::env::vars().filter(|it| is_handed_on(&it.0))).env("PATH", path);
    command.env("TMPDIR", user.file("home"));
    command
}

/// Returns once the run has a node.
fn start(user: &User) -> Child {
    let mut run = with_docker(user, "run upgrade-5.1 --provider kind --stand-ins --offline");
    let run = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("a node", || !nodes_of(user).is_empty());
    run
}

#[rstest]
#[ignore = "needs Docker, kind and a node image"]
fn on_kind_a_run_that_is_stopped_leaves_no_node(
    #[values(Signal::SIGINT, Signal::SIGKILL)] by: Signal,
) {
    let user = User::new();
    let mut run = start(&user);
    signal(run.id(), by);
    run.wait().unwrap();
    until("the node to go", || nodes_of(&user).is_empty());
}

#[test]
#[ignore = "needs Docker, kind and a node image"]
fn on_kind_clean_removes_the_node_of_a_killed_supervisor_and_no_other() {
    let user = User::new();
    let mut run = start(&user);
    let node = nodes_of(&user).remove(0);
    let clean = || expect(&mut with_docker(&user, "clean"), 0);
    // It has a name and a label like ours, and not our mark.
    let (other, label) = (format!("{node}-other"), "io.x-k8s.kind.cluster=queueproof-other");
    let image = docker(&["inspect", "--format", "{{.Image}}", &node]);
    docker(&["create", "--name", &other, "--label", label, image.trim()]);
    let while_it_runs = clean();

    let supervisor = children_of(run.id())[0];
    kill_both(run.id(), supervisor);
    run.wait().unwrap();
    until("clean to remove the node", || {
        clean().contains(&format!("removed the kind node {node}\n"))
    });
    docker(&["rm", "--volumes", &other]);
    assert!(!while_it_runs.contains(&node), "{while_it_runs}");
    assert!(nodes_of(&user).is_empty());
}
