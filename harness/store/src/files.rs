//! Hashing, copying and unpacking files.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;
use oci_spec::image::MediaType::{self, ImageLayer, ImageLayerGzip, ImageLayerZstd};
use sha2::{Digest, Sha256};
use tokio::{io::AsyncWriteExt, time::Instant};
use walkdir::WalkDir;
use zstd::Decoder;

/// A download whose bytes are not those that were promised.
#[derive(Debug, thiserror::Error)]
#[error("{what} has digest {actual}, and must have {expected}")]
pub struct WrongDigest {
    what: String,
    expected: String,
    actual: String,
}

pub(super) fn require_digest(what: &str, expected: &str, actual: &str) -> Result<(), WrongDigest> {
    if expected == actual {
        return Ok(());
    }
    Err(WrongDigest { what: what.into(), expected: expected.into(), actual: actual.into() })
}

fn finish(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

pub fn digest_of_bytes(bytes: &[u8]) -> String {
    finish(Sha256::new_with_prefix(bytes))
}

pub fn digest_of_stream(mut stream: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut stream, &mut hasher)?;
    Ok(finish(hasher))
}

/// The digest of a file's bytes, or of the names and digests of a folder's files.
pub fn digest_of(path: &Path) -> Result<String> {
    if !path.is_dir() {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        return Ok(digest_of_stream(file)?);
    }
    let mut hasher = Sha256::new();
    for file in files_in(path)? {
        hasher.update(format!("{} {}\n", digest_of(&path.join(&file))?, file.display()));
    }
    Ok(finish(hasher))
}

pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(folder)?.to_owned());
        }
    }
    Ok(files)
}

pub fn write_file(to: &Path, mut content: impl Read) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    io::copy(&mut content, &mut File::create(to)?).map(drop)
}

/// This machine's, as Go and the OCI specifications name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for file in files_in(from)? {
        write_file(&to.join(&file), File::open(from.join(&file))?)?;
    }
    Ok(())
}

pub fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

/// A download that ended early.
#[derive(Debug, thiserror::Error)]
#[error("the download of {0} was cut")]
pub(super) struct Truncated(String);

/// Writes a download to a file, with progress, and checks its digest.
pub(super) async fn save(
    what: &str,
    size: Option<u64>,
    mut body: reqwest::Response,
    digest: &str,
    to: &Path,
) -> Result<()> {
    let mut file = tokio::fs::File::create(to).await?;
    let (mut hasher, mut received, mut reported) = (Sha256::new(), 0, Instant::now());
    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    let total = size.map_or("an unknown size".into(), megabytes);
    tracing::info!("  downloading {what} ({total})");
    while let Some(chunk) = body.chunk().await.with_context(|| Truncated(what.into()))? {
        hasher.update(&chunk);
        file.write_all(&chunk).await?;
        received += chunk.len() as u64;
        let fits = size.is_none_or(|it| received <= it);
        ensure!(fits, "{what} is longer than the {total} that it must be");
        if reported.elapsed().as_secs() >= 2 {
            reported = Instant::now();
            tracing::info!("  {what}: {} of {total}", megabytes(received));
        }
    }
    file.flush().await?;
    require_digest(what, digest, &finish(hasher))?;
    ensure!(size.is_none_or(|it| received == it), "{what} is shorter than its stated size");
    Ok(())
}

/// A file's type as a layer, which its first bytes show, and its bytes without that compression.
pub fn unpacked(path: &Path) -> Result<(MediaType, Box<dyn Read>)> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => (ImageLayerGzip, Box::new(MultiGzDecoder::new(file))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => (ImageLayerZstd, Box::new(Decoder::with_buffer(file)?)),
        _ => (ImageLayer, Box::new(file)),
    })
}

pub(super) fn open_archive(path: &Path) -> Result<tar::Archive<Box<dyn Read>>> {
    Ok(tar::Archive::new(unpacked(path)?.1))
}

pub fn append_bytes(
    archive: &mut tar::Builder<impl io::Write>,
    name: &str,
    bytes: &[u8],
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, name, bytes)
}

/// The path below an archive's root, or nothing if it leaves the root.
pub fn below_root(path: &Path) -> Option<PathBuf> {
    let parts =
        path.components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir));
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

/// The path that a layer's entry takes away from the layers below, if it is a whiteout.
pub(super) fn hidden_by(path: &Path) -> Option<PathBuf> {
    match path.file_name()?.to_str()?.strip_prefix(".wh.")? {
        ".wh..opq" => path.parent().map(Path::to_owned),
        name => below_root(&path.with_file_name(name)),
    }
}

/// What a layer does to one file.
#[derive(PartialEq)]
pub(super) enum Member {
    Extracted,
    Deleted,
    Untouched,
}

/// Takes one file out of an archive. No path in the archive decides where anything is written.
pub(super) fn extract(archive: &Path, member: &str, to: &Path) -> Result<Member> {
    let wanted = below_root(Path::new(member)).context("the path leaves the archive")?;
    let mut outcome = Member::Untouched;
    for entry in open_archive(archive)?.entries()? {
        let entry = entry?;
        let Some(path) = below_root(&entry.path()?) else { continue };
        let hidden = hidden_by(&path);
        if path == wanted {
            ensure!(entry.header().entry_type().is_file(), "{member} is not a regular file");
            write_file(to, entry)?;
            make_executable(to)?;
            outcome = Member::Extracted;
        } else if hidden.is_some_and(|it| wanted.starts_with(it)) && outcome == Member::Untouched {
            outcome = Member::Deleted;
        }
    }
    Ok(outcome)
}

/// Unpacks a packaged chart, without its one top folder.
pub fn unpack_chart(archive: &Path, to: &Path) -> Result<()> {
    for entry in open_archive(archive)?.entries()? {
        let entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let inside = below_root(&path).with_context(|| format!("{path:?} leaves the chart"))?;
        ensure!(!kind.is_symlink() && !kind.is_hard_link(), "{path:?} is a link");
        let inside: PathBuf = inside.components().skip(1).collect();
        if kind.is_file() && inside != Path::new("") {
            write_file(&to.join(inside), entry)?;
        }
    }
    Ok(())
}
