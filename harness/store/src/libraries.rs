//! What a program of this machine needs with it, to run in an image that has nothing else.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

/// Its loader and shared libraries, at the paths where the loader finds them. A script or a static
/// program has none.
pub fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    // Cargo sets a library path for tests, which an image does not have.
    let listed = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output();
    let listed = String::from_utf8_lossy(&listed.context("cannot run ldd")?.stdout).into_owned();
    let path = |line: &str| Some(line[line.find('/')?..].rsplit_once(" (0x")?.0.into());
    Ok(listed.lines().filter_map(path).collect())
}
