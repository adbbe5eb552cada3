//! A bundle: one checked file that takes subjects and tools to a machine with no network.

use std::{
    collections::BTreeMap,
    fs,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use queueproof_model::{
    BadInput,
    release::{Origin, Release},
};
use serde::{Deserialize, Serialize};

use super::{
    Entry, Store, Table, Tools,
    entry::{FORMAT, MANAGER, RECORD, read_record},
    files,
};
use crate::{files::architecture, libraries_of, store::USER_TABLE};

const CONTENTS: &str = "bundle.json";
const UNVOUCHED: &str = "from a bundle that was imported without --digest";
const SHELVES: [Origin; 2] = [Origin::Pinned, Origin::Local];

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    architecture: String,
    /// The digest of every other file, by its path, which is as in a store.
    files: BTreeMap<PathBuf, String>,
}

impl Store {
    /// Writes the stored builds of these releases, the tools and the user's rows. Returns the
    /// bundle's digest.
    pub fn export(&self, releases: &[&Release], tools: &Tools, to: &Path) -> Result<String> {
        let bad = |cause: String| BadInput(format!("cannot write {}: {cause}", to.display()));
        ensure!(!to.exists(), bad("it exists".into()));
        let mut sources = tool_files(tools)?;
        for (release, shelf) in releases.iter().flat_map(|it| SHELVES.map(|shelf| (it, shelf))) {
            let Some(entry) = self.entry(release, shelf)? else { continue };
            entry
                .verify(release)
                .with_context(|| format!("the stored {} is not intact", release.title()))?;
            for file in files::files_in(&entry.folder)? {
                let source = entry.folder.join(file);
                sources.insert(source.strip_prefix(&self.home)?.into(), source);
            }
        }
        let rows = self.home.join(USER_TABLE);
        sources.extend(rows.exists().then(|| (USER_TABLE.into(), rows)));

        let digest =
            |(name, source): (&PathBuf, &PathBuf)| Ok((name.clone(), files::digest_of(source)?));
        let files = sources.iter().map(digest).collect::<Result<_>>()?;
        let contents = Contents { format: FORMAT, architecture: architecture().into(), files };
        let folder = std::path::absolute(to)?.parent().map(Path::to_owned).unwrap_or_default();
        let file =
            tempfile::NamedTempFile::new_in(folder).map_err(|it| bad(it.kind().to_string()))?;
        let mut archive = tar::Builder::new(zstd::Encoder::new(BufWriter::new(file.as_file()), 1)?);
        archive.mode(tar::HeaderMode::Deterministic);
        files::append_bytes(&mut archive, CONTENTS, &serde_json::to_vec_pretty(&contents)?)?;
        for (name, source) in &sources {
            archive.append_path_with_name(source, name)?;
        }
        archive.into_inner()?.finish()?.into_inner().map_err(|it| it.into_error())?;
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        file.persist_noclobber(to)?;
        files::digest_of(to)
    }

    /// Checks all of a bundle, and only then puts it in the store. Returns what it held.
    pub fn import(&self, bundle: &Path, digest: Option<&str>) -> Result<Vec<String>> {
        let staged = self.stage()?;
        let root = staged.path().join("bundle");
        let checked = unpack(bundle, digest, &root).and_then(|()| self.entries_in(&root));
        let entries =
            checked.map_err(|error| BadInput(format!("{}: {error:#}", bundle.display())))?;

        let mut held = Vec::new();
        if root.join(USER_TABLE).exists() {
            fs::rename(root.join(USER_TABLE), self.home.join(USER_TABLE))?;
        }
        for (release, shelf, mut entry) in entries {
            // A bundle's own word is all that says where its files came from.
            if digest.is_none() && entry.origin == Origin::Pinned {
                (entry.origin, entry.label) = (Origin::Local, Some(UNVOUCHED.into()));
            }
            let turn = tempfile::tempdir_in(staged.path())?;
            fs::rename(&entry.folder, turn.path().join("entry"))?;
            self.publish(&release, shelf, entry, turn.path())?;
            held.push(release.name);
        }
        let tools = root.join("tools");
        if tools.exists() {
            held.push("tools".into());
            let place =
                self.folder("tools")?.join(&files::digest_of(&tools)?.replace(':', "-")[..23]);
            if !place.exists() {
                fs::rename(tools, place)?;
            }
        }
        Ok(held)
    }

    /// Each is checked against the table that the store will have.
    fn entries_in(&self, root: &Path) -> Result<Vec<(Release, Origin, Entry)>> {
        let (theirs, ours) = (root.join(USER_TABLE), self.home.join(USER_TABLE));
        if theirs.exists() && ours.exists() && fs::read(&theirs)? != fs::read(&ours)? {
            bail!(
                "its {USER_TABLE} differs from {}; move that away, and merge them afterwards",
                ours.display()
            );
        }
        let table = Table::load(if theirs.exists() { &theirs } else { &ours })?;
        let unpacked = Self { table, home: root.into() };
        let mut entries = Vec::new();
        for shelf in SHELVES {
            for place in fs::read_dir(unpacked.shelf(shelf)).into_iter().flatten() {
                let release = &unpacked.table.release(&place?.file_name().to_string_lossy())?;
                let entry = unpacked.entry(release, shelf)?;
                let entry = entry.with_context(|| format!("it lacks {RECORD}"))?;
                entry.verify(release)?;
                entries.push((release.clone(), shelf, entry));
            }
        }
        Ok(entries)
    }
}

/// Each program, with the libraries that were installed beside it.
fn tool_files(tools: &Tools) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut sources = BTreeMap::new();
    for (name, tool) in tools.0.iter().filter_map(|(name, tool)| Some((name, tool.as_ref()?))) {
        let program = tool.path.canonicalize()?;
        let own_libraries = program.with_file_name("../lib");
        for library in libraries_of(&program)? {
            if let Ok(name) = library.strip_prefix(&own_libraries) {
                sources.insert(Path::new("tools/lib").join(name), library.clone());
            }
        }
        sources.insert(Path::new("tools/bin").join(name), program);
    }
    Ok(sources)
}

fn unpack(bundle: &Path, digest: Option<&str>, root: &Path) -> Result<()> {
    ensure!(fs::metadata(bundle)?.is_file(), "not a file");
    if let Some(digest) = digest {
        let digest = format!("sha256:{}", digest.trim_start_matches("sha256:").to_lowercase());
        files::require_digest("it", &digest, &files::digest_of(bundle)?)?;
    }
    let mut archive = files::open_archive(bundle)?;
    let mut members = archive.entries()?;
    let first = members.next().and_then(Result::ok);
    let first = first.filter(|it| it.path().is_ok_and(|it| it == Path::new(CONTENTS)));
    files::write_file(&root.join(CONTENTS), first.context("not a bundle of queueproof's")?)?;
    let Contents { architecture: theirs, mut files, .. } = read_record(&root.join(CONTENTS))?;
    ensure!(theirs == architecture(), "it is for {theirs}, and this machine is {}", architecture());
    for member in members {
        let member = member.context("it is damaged or cut short")?;
        let name = member.path()?.into_owned();
        let is_inside = files::below_root(&name).as_ref() == Some(&name);
        let listed =
            files.remove(&name).filter(|_| is_inside && member.header().entry_type().is_file());
        let listed =
            listed.with_context(|| format!("it holds {name:?}, which does not belong in it"))?;
        let path = root.join(&name);
        files::write_file(&path, member).context("it is damaged or cut short")?;
        files::require_digest(&name.display().to_string(), &listed, &files::digest_of(&path)?)?;
        if name.starts_with("tools") || name.ends_with(MANAGER) {
            files::make_executable(&path)?;
        }
    }
    match files.first_key_value() {
        Some((name, _)) => bail!("it is cut short: it lacks {}", name.display()),
        None => Ok(()),
    }
}
