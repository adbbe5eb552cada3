//! One build of a release in the store: its manager, its chart and their digests.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use queueproof_model::{
    BadInput,
    object::Object,
    release::{Origin, Pin, Program, Release},
    versioned, yaml,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Store, files, layers, manifests, plain_manifests};

pub(super) const MANAGER: &str = "manager";
pub(super) const CHART: &str = "chart";
/// Only an entry of Kueue may have this part, and none needs it.
pub(super) const MANIFESTS: &str = "manifests.yaml";
pub(super) const IMAGE: &str = "image";
pub(super) const PACKAGE: &str = "package";
pub(super) const RECORD: &str = "entry.json";

pub const CRD_TEMPLATES: &str = "templates/crd";
/// The format of the store and of bundles.
pub(super) const FORMAT: u32 = 1;

/// Digests, by what they are of.
pub(super) type Digests = BTreeMap<String, String>;

pub(super) fn read_record<T: DeserializeOwned>(path: &Path) -> Result<T, BadInput> {
    versioned::read(path, FORMAT, |_| {})
        .map_err(|it| BadInput(format!("{}: {it}", path.display())))
}

/// A Helm repository has no manifest, so it cannot show that a pinned one names its package.
pub(super) fn matches_pin(chart: &Pin, pulled: &Digests) -> bool {
    let meets =
        |pinned: &Option<String>, part| pinned.is_some() && pinned.as_ref() == pulled.get(part);
    (chart.digest.is_none() && chart.package_digest.is_none())
        || meets(&chart.digest, CHART)
        || meets(&chart.package_digest, PACKAGE)
}

/// The files of a build that is to be added.
pub struct LocalBuild {
    pub binary: Option<PathBuf>,
    /// In place of a binary, for a program that needs its whole image.
    pub root: Option<PathBuf>,
    pub chart: Option<PathBuf>,
    /// Kueue's plain manifests, or their kustomization.
    pub manifests: Option<PathBuf>,
    pub label: Option<String>,
}

/// Spark runs inside an operator's pod, and a lab has its own manifests of Flux and Argo CD.
pub(super) fn parts_of(release: &Release) -> &'static [&'static str] {
    if release.program == Program::Spark || release.program.is_of_gitops() {
        &[MANAGER]
    } else {
        &[MANAGER, CHART]
    }
}

/// What `artifacts add` takes for a release.
pub(super) fn add_flags(release: &Release) -> String {
    let program = if release.whole_image.is_some() { "--root DIR" } else { "--binary FILE" };
    format!("{program}{}", if parts_of(release).contains(&CHART) { " --chart DIR" } else { "" })
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    format: u32,
    pub origin: Origin,
    pub label: Option<String>,
    /// The digests of the stored files.
    pub digests: BTreeMap<String, String>,
    /// The digests of the image and chart manifests that the files came from.
    pub pulled: BTreeMap<String, String>,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Entry {
    /// [`Store::publish`] adds the rest.
    pub(super) fn new(origin: Origin, label: Option<String>, pulled: Digests) -> Self {
        Self { format: FORMAT, origin, label, digests: Digests::new(), pulled, folder: "".into() }
    }

    /// Kueue's plain manifests, if they were stored.
    pub fn manifests(&self) -> Option<PathBuf> {
        self.digests.contains_key(MANIFESTS).then(|| self.folder.join(MANIFESTS))
    }

    /// Checks that the files are still those that were stored, and that the table still pins them.
    pub fn verify(&self, release: &Release) -> Result<()> {
        for &part in parts_of(release).iter().chain(self.manifests().map(|_| &MANIFESTS)) {
            let path = self.folder.join(part);
            let recorded = self.digests.get(part).map_or("none", String::as_str);
            let actual = files::digest_of(&path)?;
            files::require_digest(&path.display().to_string(), recorded, &actual)?;
        }
        for (part, pin) in [(IMAGE, &release.image), (CHART, &release.chart)] {
            let pin = pin.as_ref().filter(|it| part == IMAGE || !matches_pin(it, &self.pulled));
            let pinned = pin.and_then(|pin| pin.digest.as_ref().or(pin.package_digest.as_ref()));
            if let Some(pinned) = pinned.filter(|_| self.origin == Origin::Pinned) {
                let pulled = self.pulled.get(part).map_or("none", String::as_str);
                let what = format!("the stored {part} of {}", release.name);
                files::require_digest(&what, pinned, pulled)?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// The folder that has an entry for each release.
    pub(super) fn shelf(&self, origin: Origin) -> PathBuf {
        self.home.join("subjects").join(if origin == Origin::Pinned { "pinned" } else { "local" })
    }

    pub fn entry(&self, release: &Release, origin: Origin) -> Result<Option<Entry>> {
        let folder = self.shelf(origin).join(&release.name);
        if !folder.exists() {
            return Ok(None);
        }
        let entry = read_record(&folder.join(RECORD));
        let entry = entry.context("the store is damaged; add or fetch the release again")?;
        Ok(Some(Entry { folder, ..entry }))
    }

    /// Stores a local build, in place of an earlier local build of the release.
    pub fn add(&self, name: &str, build: LocalBuild) -> Result<Entry> {
        let release = &self.table.release(name)?;
        let is_whole = release.whole_image.is_some();
        let program = if is_whole { &build.root } else { &build.binary };
        let needs_chart = parts_of(release).contains(&CHART);
        let Some(program) = program.as_ref().filter(|_| build.chart.is_some() == needs_chart)
        else {
            bail!(BadInput(format!("{name} is added with `{}`", add_flags(release))));
        };
        let staged = self.stage()?;
        let content = staged.path().join("entry");
        fs::create_dir(&content)?;
        let unusable =
            |path: &Path, error: anyhow::Error| BadInput(format!("{}: {error:#}", path.display()));
        let copied = match is_whole {
            true => copy_root(program, &content.join(MANAGER), release),
            false => copy_manager(program, &content.join(MANAGER)),
        };
        copied.map_err(|error| unusable(program, error))?;
        if let Some(chart) = &build.chart {
            self.copy_chart(chart, &content.join(CHART), release)
                .map_err(|error| unusable(chart, error))?;
        }
        let (given, chart) = (build.manifests.as_deref(), build.chart.as_deref());
        plain_manifests::add(given, chart, &content.join(MANIFESTS), release)?;
        let entry = Entry::new(Origin::Local, build.label, BTreeMap::new());
        self.publish(release, Origin::Local, entry, staged.path())
    }

    fn copy_chart(&self, from: &Path, to: &Path, release: &Release) -> Result<()> {
        if manifests::replace_chart_of(release) {
            return manifests::render(from, to, release);
        }
        if fs::metadata(from)?.is_dir() {
            ensure!(from.join("Chart.yaml").exists(), "not a chart: it has no Chart.yaml");
            files::copy_folder(from, to)?;
        } else {
            files::unpack_chart(from, to).context("not a packaged chart")?;
        }
        self.check_chart(to, release)
    }

    pub(super) fn check_chart(&self, chart: &Path, release: &Release) -> Result<()> {
        let text = fs::read_to_string(chart.join("Chart.yaml"))
            .context("not a chart: it has no Chart.yaml")?;
        let description: Value = yaml::parse(&text).context("Chart.yaml")?;
        // KubeRay's chart has none, and nor has JobSet's until it is packaged.
        let field = if description.has("appVersion") { "appVersion" } else { "version" };
        let found = description.text(field);
        let others = self.table.releases.iter().filter(|row| row.app_version == found);
        let hint = match Vec::from_iter(others.map(|row| row.name.as_str())).join(" or ") {
            names if names.is_empty() => match self.table.kueue(found) {
                Ok(row) if release.program == Program::Kueue => format!("add it as {}", row.name),
                _ => "give it a row in releases.yaml".into(),
            },
            names => format!("add it as {names}"),
        };
        let (name, wanted) = (&release.name, &release.app_version);
        ensure!(
            found == wanted || field == "version" && wanted.strip_prefix('v') == Some(found),
            "the chart's {field} is {found:?}, and that of {name} is {wanted:?}; {hint}"
        );
        ensure!(
            release.program != Program::Kueue || chart.join(CRD_TEMPLATES).is_dir(),
            "the chart has no {CRD_TEMPLATES}"
        );
        Ok(())
    }

    /// Moves the folder `entry` of a staging folder onto a shelf of the store.
    pub(super) fn publish(
        &self,
        release: &Release,
        shelf: Origin,
        entry: Entry,
        staged: &Path,
    ) -> Result<Entry> {
        let (content, folder) = (staged.join("entry"), self.shelf(shelf).join(&release.name));
        let digest = |&part: &&str| Ok((part.to_owned(), files::digest_of(&content.join(part))?));
        let manifests = content.join(MANIFESTS).exists().then_some(&MANIFESTS);
        let digests =
            parts_of(release).iter().chain(manifests).map(digest).collect::<Result<_>>()?;
        let entry = Entry { digests, folder, ..entry };
        fs::write(content.join(RECORD), serde_json::to_vec_pretty(&entry)?)?;
        fs::create_dir_all(self.shelf(shelf))?;
        // Another harness may be storing the same release.
        let turn = File::create(self.folder("locks")?.join("publish"))?;
        turn.lock()?;
        if entry.folder.exists() {
            fs::rename(&entry.folder, staged.join("replaced"))?;
        }
        fs::rename(&content, &entry.folder)?;
        Ok(entry)
    }
}

fn copy_manager(from: &Path, to: &Path) -> Result<()> {
    ensure!(fs::metadata(from)?.is_file(), "not a file");
    let mut magic = Vec::new();
    File::open(from)?.take(4).read_to_end(&mut magic)?;
    ensure!(magic == b"\x7fELF" || magic.starts_with(b"#!"), "not a Linux executable");
    fs::copy(from, to)?;
    Ok(files::make_executable(to)?)
}

fn copy_root(from: &Path, to: &Path, release: &Release) -> Result<()> {
    let entry_point = release.entry_point.trim_start_matches('/');
    ensure!(fs::metadata(from)?.is_dir(), "not a folder");
    ensure!(from.join(entry_point).symlink_metadata().is_ok(), "it has no {entry_point}");
    if release.program == Program::Spark && release.image.is_none() {
        let version = &release.app_version;
        let is_core = |jar: fs::DirEntry| {
            let name = jar.file_name().to_string_lossy().into_owned();
            name.starts_with("spark-core_") && name.ends_with(&format!("-{version}.jar"))
        };
        let mut jars = fs::read_dir(from.join("jars")).into_iter().flatten().flatten();
        ensure!(
            jars.any(is_core),
            "not Spark {version}: its jars folder has no spark-core of that version"
        );
    }
    layers::pack_folder(from, to)
}
