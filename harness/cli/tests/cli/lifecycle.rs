//! What a run starts, what it touches, and that nothing is left however it ends.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::user::{User, assert_says, entries, expect, until};

/// A run on stand-ins that has come as far as a running manager.
struct Run {
    user: User,
    child: Child,
    /// The supervisor first.
    descendants: Vec<u32>,
}

pub(crate) fn children_of(pid: u32) -> Vec<u32> {
    let threads = entries(Path::new(&format!("/proc/{pid}/task")));
    let lists: String =
        threads.iter().filter_map(|it| fs::read_to_string(it.join("children")).ok()).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn descendants_of(pid: u32) -> Vec<u32> {
    children_of(pid)
        .into_iter()
        .flat_map(|child| [vec![child], descendants_of(child)].concat())
        .collect()
}

/// A zombie's command line is empty.
fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid as i32), signal).unwrap();
}

impl Run {
    fn start() -> Self {
        let user = User::with_tools();
        user.write("home/.kube/config", "not: [a kubeconfig");
        let mut command = user.command("run upgrade-5.1 --offline --stand-ins --out run");
        command
            .env("KUBECONFIG", user.file("home/.kube/config"))
            .env("HTTPS_PROXY", "http://127.0.0.1:1");
        let progress = fs::File::create(user.file("progress")).unwrap();
        let mut child =
            command.process_group(0).stdout(Stdio::piped()).stderr(progress).spawn().unwrap();
        until("the seed", || {
            let progress = fs::read_to_string(user.file("progress")).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "{progress}");
            progress.contains("seed 106 queue objects")
        });
        Self { descendants: descendants_of(child.id()), user, child }
    }

    fn survivors(descendants: &[u32]) -> Vec<String> {
        descendants.iter().map(|pid| command_line(*pid)).filter(|line| !line.is_empty()).collect()
    }

    /// Waits for exit 3, by when nothing may be left.
    fn ends_clean(self) -> (User, String) {
        let printed = expect(self.child.wait_with_output().unwrap(), 3);
        assert_eq!(Self::survivors(&self.descendants), Vec::<String>::new());
        assert_eq!(entries(&self.user.temporary()), Vec::<PathBuf>::new());
        (self.user, printed)
    }

    /// The local addresses, in the kernel's hexadecimal, on which the cluster listens on the host.
    fn listening(&self) -> Vec<String> {
        let files =
            self.descendants.iter().flat_map(|pid| entries(Path::new(&format!("/proc/{pid}/fd"))));
        let sockets: Vec<_> = files.filter_map(|it| fs::read_link(it).ok()).collect();
        let table = ["tcp", "tcp6"]
            .map(|it| fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default())
            .concat();
        let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()));
        let ours = rows.filter(|row| {
            row[3] == "0A" && sockets.contains(&format!("socket:[{}]", row[9]).into())
        });
        ours.map(|row| row[1].split(':').next().unwrap().to_owned()).collect()
    }
}

#[test]
fn a_cluster_is_private_and_ctrl_c_leaves_nothing() {
    let run = Run::start();
    assert_eq!(run.listening(), ["0100007F"]);
    let folder = entries(&run.user.temporary()).remove(0);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(&folder), mode(&folder.join("kubeconfig"))], [0o700, 0o600]);
    let kubeconfig: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("kubeconfig")).unwrap()).unwrap();
    assert_says(&run.user.run("clean", 0), "nothing to remove");

    killpg(Pid::from_raw(run.child.id() as i32), Signal::SIGINT).unwrap();
    let (user, printed) = run.ends_clean();
    assert_says(&printed, "INCONCLUSIVE upgrade-5.1 on stand-ins");

    assert_eq!(entries(&user.file("home")), [user.file("home/.kube")]);
    assert_eq!(entries(&user.file("home/.kube")), [user.file("home/.kube/config")]);
    let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap();
    for file in walkdir::WalkDir::new(user.file("run"))
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
    {
        let text = fs::read_to_string(file.path()).unwrap();
        assert!(
            !text.contains(token) && !text.contains("PRIVATE KEY"),
            "{}",
            file.path().display()
        );
    }
}

#[test]
fn after_kill_9_the_cluster_takes_itself_down() {
    let mut run = Run::start();
    run.child.kill().unwrap();
    run.child.wait().unwrap();
    until("the children to die", || Run::survivors(&run.descendants).is_empty());
    assert_eq!(entries(&run.user.temporary()), Vec::<PathBuf>::new());
    assert_says(&run.user.run("check run", 3), "cut short");
}

#[test]
fn after_kill_9_of_the_supervisor_too_clean_removes_only_what_it_left() {
    let mut run = Run::start();
    // Stopped first, so that neither can clean up after the other.
    for action in [Signal::SIGSTOP, Signal::SIGKILL] {
        signal(run.descendants[0], action);
        signal(run.child.id(), action);
    }
    run.child.wait().unwrap();
    until("the children to die", || Run::survivors(&run.descendants).is_empty());
    let bystander = run.user.temporary().join("queueproof-notes");
    fs::create_dir(&bystander).unwrap();
    assert_says(&run.user.run("clean", 0), "removed");
    assert_eq!(entries(&run.user.temporary()), [bystander]);
}

#[test]
fn a_slow_api_server_is_a_stall_and_a_dead_etcd_is_inconclusive() {
    let run = Run::start();
    let process =
        |flag| *run.descendants.iter().find(|pid| command_line(**pid).contains(flag)).unwrap();
    let stalls = || {
        fs::read_to_string(run.user.file("run/upgrade-5.1/history.jsonl"))
            .unwrap()
            .matches(r#"{"stall":"#)
            .count()
    };
    let earlier = stalls();
    signal(process("--etcd-servers"), Signal::SIGSTOP);
    until("a stall", || stalls() > earlier + 1);
    signal(process("--etcd-servers"), Signal::SIGCONT);

    signal(process("--data-dir"), Signal::SIGKILL);
    assert_says(&run.ends_clean().1, "the history has a gap");
}

/// Adds a build of 0.12.2 whose manager crashes, in a chart that is the stand-in's but for its CRDs.
fn with_crashing_manager() -> User {
    let user = User::with_tools();
    user.write_build("#!/bin/sh\necho '<b>cannot</b> load the configuration'; exit 1\n");
    let template = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../fixtures/stand-in/templates/manager.yaml");
    user.write("chart/templates/manager.yaml", fs::read(template).unwrap());
    for (name, content) in queueproof_stand_ins::generated_chart_files(1).unwrap() {
        user.write(&format!("chart/{name}"), content);
    }
    user.run("artifacts add 0.12.2 --binary manager --chart chart", 0);
    user
}

#[test]
fn a_crashing_manager_is_shown_with_its_log_and_can_be_kept() {
    let user = with_crashing_manager();
    let printed = user.run("run upgrade-5.1 --offline --allow-stand-ins --keep --out run", 3);
    let kept = entries(&user.temporary());
    let (left, stopped) = (user.run("clean", 0), user.run("clean --kept", 0));

    assert_says(&printed, "Kueue 0.18.1 is not in the store, so a stand-in takes its place");
    assert_says(&printed, "gave up on Kueue 0.12.2 to serve");
    assert_says(&printed, "<b>cannot</b> load the configuration");
    assert_says(
        &fs::read_to_string(user.file("run/report.html")).unwrap(),
        "&lt;b&gt;cannot&lt;/b&gt;",
    );
    assert_says(&printed, &format!("KUBECONFIG={}", kept[0].join("kubeconfig").display()));
    assert_says(&left, "left the kept cluster");
    assert_says(&stopped, "stopped the cluster");
    assert_eq!(entries(&user.temporary()), Vec::<PathBuf>::new());
}
