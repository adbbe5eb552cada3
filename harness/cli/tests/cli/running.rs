//! A run that a test can look into, and harm.

use std::{fs, os::unix::process::CommandExt, path::Path, process::Child};

use nix::sys::signal::Signal;

use crate::user::{User, assert_empty, entries, expect_exit, signal};

/// A run on stand-ins that has come as far as a running manager.
pub(crate) struct Run {
    pub(crate) user: User,
    pub(crate) child: Child,
    /// The supervisor first.
    pub(crate) descendants: Vec<u32>,
}

pub(crate) fn children_of(pid: u32) -> Vec<u32> {
    let threads = entries(Path::new(&format!("/proc/{pid}/task")));
    let lists: String =
        threads.iter().filter_map(|it| fs::read_to_string(it.join("children")).ok()).collect();
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn descendants_of(pid: u32) -> Vec<u32> {
    let with_descendants = |child| [vec![child], descendants_of(child)].concat();
    children_of(pid).into_iter().flat_map(with_descendants).collect()
}

/// A zombie's command line is empty.
fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// They are stopped first, so that neither can clean up after the other.
pub(crate) fn kill_both(run: u32, supervisor: u32) {
    for action in [Signal::SIGSTOP, Signal::SIGKILL] {
        signal(supervisor, action);
        signal(run, action);
    }
}

impl Run {
    pub(crate) fn start() -> Self {
        Self::of(User::with_tools())
    }

    pub(crate) fn of(user: User) -> Self {
        user.write("home/.kube/config", "not: [a kubeconfig");
        let mut command = user.command("run upgrade-5.1 --offline --stand-ins --out run");
        command.env("KUBECONFIG", user.file("home/.kube/config"));
        command.env("HTTPS_PROXY", "http://127.0.0.1:1");
        let child = user.start(command.process_group(0), "seed 106 queue objects");
        Self { descendants: descendants_of(child.id()), user, child }
    }

    /// The one that was started with this flag.
    pub(crate) fn process(&self, flag: &str) -> u32 {
        *self.descendants.iter().find(|pid| command_line(**pid).contains(flag)).unwrap()
    }

    pub(crate) fn survivors(descendants: &[u32]) -> Vec<String> {
        descendants.iter().map(|pid| command_line(*pid)).filter(|line| !line.is_empty()).collect()
    }

    /// Waits for exit 3, by when nothing may be left.
    pub(crate) fn ends_clean(self) -> (User, String) {
        let printed = expect_exit(self.child.wait_with_output().unwrap(), 3);
        assert_eq!(Self::survivors(&self.descendants), Vec::<String>::new());
        assert_empty(&self.user.temporary());
        (self.user, printed)
    }

    /// The local addresses, in the kernel's hexadecimal, on which the cluster listens on the host.
    pub(crate) fn listening(&self) -> Vec<String> {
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
