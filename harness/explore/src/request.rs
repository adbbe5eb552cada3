//! What a user asks `explore` to do.

use std::time::Duration;

use anyhow::{Result, ensure};
use queueproof_cluster::{MOST_WORKERS, embedded_limit};
use queueproof_lab::{Settings, steps::install::bridge};
use queueproof_model::{BadInput, object::Object, release::Release};
use queueproof_store::Store;
use serde_json::Value;

use crate::{
    baseline::Baseline,
    generate::{Recipe, Style},
    given::Given,
    setup::{Setup, Upgrade},
};

/// Shrinking may take as long as the search, within these limits.
const SHRINKING: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(600));

pub struct Exploration {
    pub release: String,
    /// The release to which each history upgrades.
    pub to: Option<String>,
    /// The release with which each history is compared.
    pub against: Option<String>,
    /// The releases of the workers, if each history is played on a MultiKueue fleet.
    pub workers: Vec<String>,
    pub seed: u64,
    /// No history begins after it.
    pub duration: Duration,
    pub shrinking: Duration,
    pub given: Given,
    pub baseline: Baseline,
    pub settings: Settings,
}

/// The releases of an exploration, which have been looked up.
pub(crate) struct Releases {
    /// If two are compared, the older is first.
    pub(crate) rows: Vec<Release>,
    setup: Setup,
}

impl Exploration {
    /// On generated queues, from seed 1 and with the built-in baseline.
    pub fn new(release: &str, duration: Duration, settings: Settings) -> Self {
        Self {
            release: release.into(),
            to: None,
            against: None,
            workers: Vec::new(),
            seed: 1,
            duration,
            shrinking: duration.clamp(SHRINKING.0, SHRINKING.1),
            given: Given::default(),
            baseline: Baseline::built_in(),
            settings,
        }
    }

    /// Refuses what cannot be explored, before anything is made.
    pub async fn check(&self) -> Result<()> {
        self.releases().await.map(drop)
    }

    pub(crate) async fn releases(&self) -> Result<Releases> {
        let table = Store::open()?.table;
        let (mut names, mut upgrade) = (vec![&self.release], None);
        names.extend(self.to.iter().chain(&self.against));
        let mut rows = Vec::new();
        for name in names {
            rows.push((table.kueue(name)?, name));
        }
        self.workers.iter().try_for_each(|it| table.kueue(it).map(drop))?;
        let too_many = format!("--workers: there are more than the limit of {MOST_WORKERS}");
        ensure!(self.workers.len() <= MOST_WORKERS, BadInput(too_many));
        if let Some(to) = &self.to {
            let bridge = bridge(&self.release, to, &self.settings.sources()).await?;
            upgrade = Some(Upgrade { to: to.clone(), bridge });
        }
        let one_slot =
            "two releases are compared on two clusters, and QUEUEPROOF_CLUSTERS allows one";
        ensure!(self.against.is_none() || embedded_limit()? > 1, BadInput(one_slot.into()));
        rows.sort_by(|left, right| left.0.version.cmp(&right.0.version));
        let against = self.against.as_ref().map(|_| Setup::new(rows[1].1, Value::Null).into());
        let setup = Setup {
            upgrade,
            against,
            workers: self.workers.clone(),
            ..Setup::new(rows[0].1, Value::Null)
        };
        Ok(Releases { rows: rows.into_iter().map(|it| it.0).collect(), setup })
    }

    pub(crate) fn recipe(&self) -> Recipe<'_> {
        let style = match &self.against {
            Some(_) if self.given.later_settings.is_some() => Style::Everyday,
            Some(_) => Style::Comparable,
            None if self.workers.is_empty() => Style::Full,
            None => Style::Fleet { workers: self.workers.len() },
        };
        Recipe { seed: self.seed, given: &self.given, to: self.to.as_deref(), style }
    }
}

impl Releases {
    /// `drawn` are the settings of a batch. A generated gate is left out unless every release has it.
    pub(crate) fn setup(&self, given: &Given, mut drawn: Value) -> Setup {
        let can_be_set = |gate: &String| {
            self.rows.iter().all(|row| row.gates.get(gate).is_some_and(|it| it.state.can_be_set()))
        };
        if given.settings.is_none() && !drawn.entries("featureGates").all(|it| can_be_set(it.0)) {
            queueproof_model::object::take(&mut drawn, "featureGates");
        }
        let mut setup = self.setup.clone();
        if let Some(against) = &mut setup.against {
            against.settings = given.later_settings.clone().unwrap_or(drawn.clone());
        }
        Setup { settings: drawn, ..setup }
    }
}
