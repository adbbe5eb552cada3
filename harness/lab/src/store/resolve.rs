//! Decides which build plays a release in a run.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use queueproof_judge::release::{Origin, Release, Subject};

use super::{
    Entry, Store,
    entry::{CHART, MANAGER},
    files::WrongDigest,
};
use crate::{Settings, Subjects};

/// A subject with its files.
#[derive(Clone)]
pub(crate) struct Build {
    pub(crate) subject: Subject,
    pub(crate) manager: PathBuf,
    /// A stand-in's chart is embedded.
    pub(crate) chart: Option<PathBuf>,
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

    pub(crate) async fn resolve(&self, wanted: &str, settings: &Settings) -> Result<Build> {
        let release = self.table.release(wanted)?;
        if settings.subjects == Subjects::StandIns {
            return stand_in(release);
        }
        let mut why_absent = "is not in the store".to_owned();
        match self.best_entry(release)? {
            Some((row, entry))
                if entry.origin == Origin::Pinned || settings.subjects != Subjects::Pinned =>
            {
                let advice = || {
                    format!("the stored Kueue {} is not intact; add or fetch it again", row.name)
                };
                entry.verify(row).with_context(advice)?;
                return Ok(real(wanted, row, entry));
            }
            Some((row, _)) => {
                why_absent =
                    format!("must be pinned, and the store has only a local build ({})", row.name)
            }
            None => {}
        }
        if !settings.offline && release.image.is_some() {
            match self.fetch(release).await {
                Ok(entry) => return Ok(real(wanted, release, entry)),
                Err(error) if error.is::<WrongDigest>() => return Err(error),
                Err(error) => why_absent += &format!(", and the download failed ({error:#})"),
            }
        }
        if settings.subjects == Subjects::RealOrStandIns {
            tracing::warn!("Kueue {wanted} {why_absent}, so a stand-in takes its place");
            return stand_in(release);
        }
        let mut advice = format!("Download it with `queueproof artifacts fetch {wanted}`");
        if settings.subjects != Subjects::Pinned {
            advice += &format!(
                ", or add a build with `queueproof artifacts add {wanted} --binary FILE --chart DIR`"
            );
            for row in self.table.substitutes(wanted) {
                advice += &format!(" (a build added as {} can take its place)", row.name);
            }
        }
        bail!("Kueue {wanted} {why_absent}. {advice}.")
    }
}

fn real(wanted: &str, release: &Release, entry: Entry) -> Build {
    let image = match &release.image {
        Some(pin) if entry.origin == Origin::Pinned => format!("{}:{}", pin.repository, pin.tag),
        _ => format!("localhost/queueproof/kueue:v{}", release.version),
    };
    let Entry { origin, label, digests, folder, .. } = entry;
    Build {
        subject: Subject {
            wanted: wanted.into(),
            origin,
            label,
            image,
            digests,
            release: release.clone(),
        },
        manager: folder.join(MANAGER),
        chart: Some(folder.join(CHART)),
    }
}

fn stand_in(release: &Release) -> Result<Build> {
    release.stand_in.with_context(|| format!("Kueue {} has no stand-in", release.name))?;
    let subject = Subject {
        wanted: release.name.clone(),
        origin: Origin::StandIn,
        label: None,
        image: format!("localhost/queueproof/stand-in:v{}", release.version),
        digests: Default::default(),
        release: release.clone(),
    };
    Ok(Build { subject, manager: std::env::current_exe()?, chart: None })
}
