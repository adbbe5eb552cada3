//! A user with a home, a store and a temporary folder of their own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::Pid};
use queueproof_lab::Provider;
use queueproof_store::{Sources, Store, Tools};
use serde_json::Value;

pub(crate) struct User {
    root: tempfile::TempDir,
    path: std::ffi::OsString,
}

impl User {
    /// One with no tools.
    pub(crate) fn new() -> Self {
        let user = Self { root: tempfile::tempdir().unwrap(), path: Default::default() };
        fs::create_dir_all(user.temporary()).unwrap();
        fs::create_dir_all(user.file("home")).unwrap();
        user
    }

    /// One with no tools, and one file.
    pub(crate) fn with_file(name: &str, content: impl AsRef<[u8]>) -> Self {
        let user = Self::new();
        user.write(name, content);
        user
    }

    /// One who has the tools on `PATH`.
    pub(crate) fn with_tools() -> Self {
        Self::with(Provider::Embedded.programs())
    }

    pub(crate) fn with(programs: &[&str]) -> Self {
        let tools = tools(programs);
        let folders = tools.0.values().flatten().map(|tool| tool.path.parent().unwrap());
        Self { path: std::env::join_paths(folders).unwrap(), ..Self::new() }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Longer than a socket's address may be, and awkward for a shell.
    pub(crate) fn temporary(&self) -> PathBuf {
        self.file(&format!("it's $a {}", "long ".repeat(24)))
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        fs::write(self.file(name), content).unwrap();
        fs::set_permissions(self.file(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).unwrap()
    }

    #[track_caller]
    pub(crate) fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_queueproof"));
        command.args(line.split(' ')).current_dir(self.root.path()).env_clear();
        command.env("PATH", &self.path).env("HOME", self.file("home"));
        command.env("QUEUEPROOF_HOME", self.file("store")).env("TMPDIR", self.temporary());
        command
    }

    /// Returns once the command has written these words to standard error, the file `progress`.
    pub(crate) fn start(&self, command: &mut Command, words: &str) -> Child {
        let progress = fs::File::create(self.file("progress")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(progress).spawn().unwrap();
        until(words, || {
            let progress = self.read("progress");
            assert!(child.try_wait().unwrap().is_none(), "{progress}");
            progress.contains(words)
        });
        child
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str, code: i32) -> String {
        expect(&mut self.command(line), code)
    }

    /// Runs lines in a shell, with this machine's own store and with `examples` at hand.
    pub(crate) fn shell(&self, lines: &str) -> Command {
        if !self.file("examples").exists() {
            std::os::unix::fs::symlink(in_repository("examples"), self.file("examples")).unwrap();
        }
        let program = Path::new(env!("CARGO_BIN_EXE_queueproof")).parent().unwrap();
        let path = [program.into(), self.path.clone(), std::env::var_os("PATH").unwrap()];
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", lines]).current_dir(self.root.path());
        bash.env("PATH", path.map(std::ffi::OsString::from).join(":".as_ref()));
        bash.env("TMPDIR", self.temporary()).env("KUBECACHEDIR", self.file("home"));
        bash
    }

    #[track_caller]
    pub(crate) fn run_shell(&self, lines: &str, code: i32) -> String {
        expect(&mut self.shell(lines), code)
    }

    /// Writes the least that passes for a build of 0.12.2, as `manager` and `chart`.
    pub(crate) fn write_build(&self, manager: &str) {
        self.write("manager", manager);
        let chart = "apiVersion: v2\nname: kueue\nversion: 0.1.0\nappVersion: v0.12.2\n";
        self.write("chart/Chart.yaml", chart);
        self.write("chart/templates/crd/none.yaml", "");
    }
}

/// Stops the clusters that the user has kept.
pub(crate) struct Kept(pub(crate) User);

impl Drop for Kept {
    fn drop(&mut self) {
        self.0.run("clean --kept", 0);
    }
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub(crate) fn from_repository(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// From this machine's own store.
pub(crate) fn tools(programs: &[&str]) -> Tools {
    block_on(Store::open().unwrap().tools(programs, &Sources::from_environment())).unwrap()
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal).unwrap();
}

/// No file of a folder, and nothing printed, may hold the planted password.
#[track_caller]
pub(crate) fn assert_hides(password: &str, folder: &Path, printed: &str) {
    assert!(!printed.contains(password), "{printed}");
    let files = Vec::from_iter(walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap));
    assert!(files.iter().any(|it| it.file_type().is_file()));
    for file in files.iter().filter(|it| it.file_type().is_file()) {
        let content = fs::read(file.path()).unwrap();
        assert!(!String::from_utf8_lossy(&content).contains(password), "{file:?}");
    }
}

/// Only the user may read a file, or anything in a folder.
#[track_caller]
pub(crate) fn assert_private(path: &Path) {
    for entry in walkdir::WalkDir::new(path).into_iter().map(Result::unwrap) {
        let wanted = if entry.file_type().is_dir() { 0o700 } else { 0o600 };
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o777, wanted, "{entry:?}");
    }
}

/// Runs a command, checks its exit code and returns all that it printed.
#[track_caller]
pub(crate) fn expect(command: &mut Command, code: i32) -> String {
    expect_exit(command.output().unwrap(), code)
}

#[track_caller]
pub(crate) fn expect_exit(output: Output, code: i32) -> String {
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{printed}");
    printed
}

#[track_caller]
pub(crate) fn assert_says(printed: &str, words: &str) {
    assert!(printed.contains(words), "{words:?} is not in:\n{printed}");
}

#[track_caller]
pub(crate) fn assert_empty(folder: &Path) {
    assert_eq!(entries(folder), Vec::<PathBuf>::new());
}

pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
