//! The files that a script sees: the system read-only, its working folder, and of the users' own
//! folders only the programs on its `PATH`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::unistd::{User, getuid};

const PERSONAL: [&str; 5] = ["/home", "/root", "/run", "/tmp", "/var/tmp"];
/// What the programs in a `bin` or `shims` folder need from beside it. The rest may be credentials,
/// as in `~/.cargo` and `~/.docker`.
const BESIDE_PROGRAMS: [&str; 10] = [
    "bin",
    "lib",
    "lib64",
    "libexec",
    "platform",
    "plugins",
    "installs",
    "version",
    "versions",
    "pyvenv.cfg",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mount {
    Empty,
    ReadOnly,
    Writable,
}

/// A path comes after those above it, which is the order in which they must be mounted.
pub(super) struct Mounts(BTreeMap<PathBuf, Mount>);

/// A script's path, through no link to a folder that the sandbox may lack.
pub(super) fn resolve_folder(script: &Path) -> Result<PathBuf> {
    let script = std::path::absolute(script)?;
    let (folder, name) = script.parent().zip(script.file_name()).context("it is not a file")?;
    Ok(folder.canonicalize()?.join(name))
}

impl Mounts {
    pub(super) fn new(hidden: &[PathBuf], writable: &[&Path]) -> Self {
        let account = User::from_uid(getuid()).ok().flatten().map(|it| it.dir);
        let own = [
            env::home_dir(),
            account,
            Some(env::temp_dir()),
            env::var_os("XDG_RUNTIME_DIR").map(Into::into),
        ];
        // A home may be the working folder, and these in it hold the user's credentials.
        let entries = own[..2].iter().flatten().flat_map(fs::read_dir).flatten().flatten();
        let is_in_view = |it: &PathBuf| writable.iter().any(|folder| it.starts_with(folder));
        let settings = entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"."));
        let settings = Vec::from_iter(settings.map(|it| it.path()).filter(is_in_view));
        let personal = PERSONAL.map(PathBuf::from).into_iter().chain(own.into_iter().flatten());
        let personal = personal.chain(settings);
        let empty = personal.chain(hidden.iter().cloned()).filter_map(|it| it.canonicalize().ok());
        // A service's account may have its home among the system's programs.
        let is_system = |it: &PathBuf| {
            it.parent().is_none() || it.starts_with("/usr") || it.starts_with("/dev")
        };
        let empty = empty.filter(|it| it.is_dir() && !is_system(it)).map(|it| (it, Mount::Empty));
        let writable =
            writable.iter().filter_map(|it| Some((it.canonicalize().ok()?, Mount::Writable)));
        Self([("/".into(), Mount::ReadOnly)].into_iter().chain(empty).chain(writable).collect())
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().find_map(|it| self.0.get(it)) == Some(&Mount::Empty)
    }

    /// A folder that is to be empty stays so.
    fn show(&mut self, path: &Path) {
        if let Some(path) = path.canonicalize().ok().filter(|it| self.is_hidden(it)) {
            self.0.entry(path).or_insert(Mount::ReadOnly);
        }
    }

    /// With the files beside it, which it may source.
    pub(super) fn show_script(&mut self, script: &Path) {
        for file in [script.to_owned()].into_iter().chain(script.canonicalize()) {
            file.parent().into_iter().for_each(|it| self.show(it));
            self.show(&file);
        }
    }

    /// Returns the same `PATH`, through no link that the sandbox may lack.
    pub(super) fn show_programs(&mut self, path: &OsStr) -> Result<OsString> {
        let resolve =
            |it: PathBuf| if it.is_relative() { Some(it) } else { it.canonicalize().ok() };
        let folders = Vec::from_iter(env::split_paths(path).filter_map(resolve));
        let (mut next, mut seen) = (folders.clone(), BTreeSet::new());
        while let Some(folder) = next.pop() {
            if folder.is_relative() || !seen.insert(folder.clone()) {
                continue;
            }
            self.show(&folder);
            if let Some(prefix) = folder.parent().filter(|_| holds_programs(&folder)) {
                BESIDE_PROGRAMS.iter().for_each(|it| self.show(&prefix.join(it)));
            }
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            for link in entries.filter(|it| it.file_type().is_ok_and(|it| it.is_symlink())) {
                // Where it leads first, and where in the end.
                let first = fs::read_link(link.path())
                    .ok()
                    .and_then(|it| resolve_folder(&folder.join(it)).ok());
                for target in first.into_iter().chain(link.path().canonicalize()) {
                    match target.parent().filter(|it| holds_programs(it)) {
                        _ if !self.is_hidden(&target) || !target.is_file() => {}
                        Some(folder) => next.push(folder.into()),
                        None => self.show(&target),
                    }
                }
            }
        }
        Ok(env::join_paths(folders)?)
    }

    pub(super) fn arguments(&self) -> Vec<&OsStr> {
        let words = self.0.iter().flat_map(|(path, mount)| match (mount, path.as_os_str()) {
            (Mount::Empty, path) => vec!["--tmpfs".as_ref(), path],
            (Mount::ReadOnly, path) => vec!["--ro-bind".as_ref(), path, path],
            (Mount::Writable, path) => vec!["--bind".as_ref(), path, path],
        });
        words.collect()
    }
}

fn holds_programs(folder: &Path) -> bool {
    ["bin", "sbin", "shims"].iter().any(|it| folder.ends_with(it))
}
