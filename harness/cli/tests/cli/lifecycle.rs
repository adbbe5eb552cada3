//! What a run starts, what it touches, and that nothing is left however it ends.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use crate::{
    running::{Run, kill_both},
    user::{User, assert_empty, assert_hides, assert_says, entries, from_repository, until},
};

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
    for secret in [token, "PRIVATE KEY"] {
        assert_hides(secret, &user.file("run"), &printed);
    }
}

#[test]
fn after_kill_9_the_cluster_takes_itself_down() {
    let mut run = Run::start();
    run.child.kill().unwrap();
    run.child.wait().unwrap();
    until("the children to die", || Run::survivors(&run.descendants).is_empty());
    assert_empty(&run.user.temporary());
    assert_says(&run.user.run("check run", 3), "cut short");
}

#[test]
fn after_kill_9_of_the_supervisor_too_clean_removes_only_what_it_left() {
    let mut run = Run::start();
    kill_both(run.child.id(), run.descendants[0]);
    run.child.wait().unwrap();
    until("the children to die", || Run::survivors(&run.descendants).is_empty());
    let bystander = run.user.temporary().join("queueproof-notes");
    fs::create_dir(&bystander).unwrap();
    assert_says(&run.user.run("clean", 0), "removed");
    assert_eq!(entries(&run.user.temporary()), [bystander]);
}

/// Adds a build of 0.12.2 whose manager crashes, in a chart that is the stand-in's but for its CRDs.
fn with_crashing_manager() -> User {
    let user = User::with_tools();
    user.write_build("#!/bin/sh\necho '<b>cannot</b> load the configuration'; exit 1\n");
    let template = from_repository("fixtures/stand-in/templates/manager.yaml");
    user.write("chart/templates/manager.yaml", template);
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
    assert_says(&user.read("run/report.html"), "&lt;b&gt;cannot&lt;/b&gt;");
    assert_says(&printed, &format!("KUBECONFIG={}", kept[0].join("kubeconfig").display()));
    assert_says(&left, "left the kept cluster");
    assert_says(&stopped, "stopped the cluster");
    assert_empty(&user.temporary());
}
