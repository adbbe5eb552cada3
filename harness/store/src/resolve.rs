//! Decides which build plays a release in a run.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use queueproof_model::release::{Origin, Program, Release, Subject, alias_of};
use tokio::task::spawn_blocking;

use super::{
    Entry, Store,
    entry::{CHART, MANAGER, add_flags},
    files::WrongDigest,
};
use crate::{Needs, Sources, Subjects, chart_facts};

/// A subject with its files.
#[derive(Clone)]
pub struct Build {
    pub subject: Subject,
    pub manager: PathBuf,
    /// A stand-in's chart is embedded.
    pub chart: Option<PathBuf>,
    /// Kueue's plain manifests, if the store has them.
    pub manifests: Option<PathBuf>,
}

impl Store {
    /// The entry that would play a release, with its own row: pinned first, then local builds.
    pub fn best_entry<'a>(&'a self, release: &'a Release) -> Result<Option<(&'a Release, Entry)>> {
        let own = [(release, Origin::Pinned), (release, Origin::Local)];
        let substitutes = self.table.substitutes(&release.name).map(|row| (row, Origin::Local));
        for (row, origin) in own.into_iter().chain(substitutes) {
            if let Some(entry) = self.entry(row, origin)? {
                return Ok(Some((row, entry)));
            }
        }
        Ok(None)
    }

    /// The named rows, and that of each other release of which the store holds a build.
    pub fn rows(&self) -> Vec<Release> {
        let shelves = fs::read_dir(self.home.join("subjects")).into_iter().flatten().flatten();
        let places = shelves.flat_map(|it| fs::read_dir(it.path())).flatten().flatten();
        self.table.with(places.flat_map(|it| self.table.release(&it.file_name().to_string_lossy())))
    }

    /// Lets a build run under its own name and that of the release it plays, from any registry.
    pub fn add_aliases(&self, subject: &mut Subject) {
        let published = self.table.release(&subject.wanted).ok().and_then(|it| it.image);
        let published = published.map(|it| format!("{}:{}", it.repository, it.tag));
        subject.aliases =
            published.iter().chain([&subject.image]).map(|it| alias_of(it).into()).collect();
        subject.aliases.dedup();
    }

    pub async fn resolve(&self, wanted: &str, sources: &Sources, needs: Needs) -> Result<Build> {
        let release = &self.table.release(wanted)?;
        let (title, is_apache) = (release.title(), release.program == Program::ApacheOperator);
        let defect = sources.defect.as_ref().filter(|_| is_apache);
        let may_stand_in = release.stand_in.is_some() && (needs == Needs::Nothing || is_apache);
        let must_stand_in = match sources.subjects {
            Subjects::StandIns => true,
            Subjects::RealWithApacheStandIn => is_apache,
            _ => defect.is_some(),
        };
        if must_stand_in {
            ensure!(may_stand_in, "{title} has no stand-in that can play this scenario");
            return stand_in(release, defect.map(|it| format!("with the defect {it}")));
        }
        let must_be_pinned = sources.subjects == Subjects::Pinned;
        let is_allowed = |entry: &Entry| entry.origin == Origin::Pinned || !must_be_pinned;
        let mut why_absent = "is not in the store".to_owned();
        match self.best_entry(release)? {
            Some((row, _)) if needs == Needs::TheVeryReleases && row.name != release.name => {
                why_absent = format!("is needed itself, and the store has only {}", row.name);
            }
            Some((row, entry)) if is_allowed(&entry) => {
                let advice =
                    || format!("the stored {} is not intact; add or fetch it again", row.title());
                let own_row = row.clone();
                let hashing = spawn_blocking(move || entry.verify(&own_row).map(|()| entry));
                let entry = hashing.await?.with_context(advice)?;
                return real(wanted, row, entry, sources);
            }
            Some((row, _)) => {
                why_absent =
                    format!("must be pinned, and the store has only a local build ({})", row.name)
            }
            None => {}
        }
        if !sources.offline && release.image.is_some() {
            match self.fetch(release, &sources.mirrors).await {
                Ok(entry) if is_allowed(&entry) => return real(wanted, release, entry, sources),
                Ok(_) => bail!(
                    "{title} must be pinned, and its chart comes from a Helm repository; give its `package_digest` in the release table"
                ),
                Err(error) if error.is::<WrongDigest>() => return Err(error),
                Err(error) => why_absent += &format!(", and the download failed ({error:#})"),
            }
        }
        let only_delivers = release.program.only_delivers() && !must_be_pinned;
        if sources.subjects == Subjects::RealOrStandIns && may_stand_in || only_delivers {
            tracing::warn!("{title} {why_absent}, so a stand-in takes its place");
            return stand_in(release, None);
        }
        let download = format!("Download it with `queueproof artifacts fetch {wanted}`");
        let mut ways = Vec::from_iter(release.image.is_some().then_some(download));
        if !must_be_pinned || ways.is_empty() {
            let add = if ways.is_empty() { "Add" } else { "add" };
            let flags = add_flags(release);
            let mut way = format!("{add} a build with `queueproof artifacts add {wanted} {flags}`");
            for row in self.table.substitutes(wanted).filter(|_| needs != Needs::TheVeryReleases) {
                way += &format!(" (a build added as {} can take its place)", row.name);
            }
            ways.push(way);
        }
        bail!("{title} {why_absent}. {}.", ways.join(", or "))
    }
}

fn real(wanted: &str, release: &Release, entry: Entry, sources: &Sources) -> Result<Build> {
    let image = match &release.image {
        Some(pin) if entry.origin == Origin::Pinned => {
            sources.mirrors.image(&format!("{}:{}", pin.repository, pin.tag))
        }
        _ => local_image(release, ""),
    };
    let manifests = entry.manifests();
    let Entry { origin, label, digests, folder, .. } = entry;
    let mut release = release.clone();
    if release.program == Program::Kueue {
        let api = chart_facts::api(&folder.join(CHART));
        let api = api.with_context(|| format!("the chart of {}", release.title()))?;
        release.api = api.unwrap_or(release.api);
    }
    let wanted = wanted.into();
    let subject = Subject { wanted, origin, label, image, aliases: Vec::new(), digests, release };
    let chart = Some(folder.join(CHART)).filter(|it| it.exists());
    Ok(Build { subject, manager: folder.join(MANAGER), chart, manifests })
}

fn local_image(release: &Release, suffix: &str) -> String {
    let program = release.program.to_string().to_lowercase().replace(' ', "-");
    format!("localhost/queueproof/{program}{suffix}:v{}", release.version)
}

fn stand_in(release: &Release, label: Option<String>) -> Result<Build> {
    let subject = Subject {
        wanted: release.name.clone(),
        origin: Origin::StandIn,
        label,
        image: local_image(release, "-stand-in"),
        aliases: Vec::new(),
        digests: Default::default(),
        release: release.clone(),
    };
    Ok(Build { subject, manager: std::env::current_exe()?, chart: None, manifests: None })
}
