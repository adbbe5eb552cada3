//! The releases between two, as their CRDs demand them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use queueproof_model::{
    BadInput,
    object::kueue_kinds,
    release::{Deviation, Program, Release},
};
use queueproof_store::{Needs, Sources, Store, Table, chart_facts};
use semver::Version;
use serde_json::Value;

const ALPHA: &str = "v1alpha1";

#[derive(Clone)]
pub struct Stop {
    /// The release's row, with the API that its chart has.
    pub release: Release,
    /// The tags under which its manager may run.
    pub(crate) tags: Vec<String>,
    pub default_config: Value,
    pub(crate) default_values: Value,
    /// Its program, if that is to be asked.
    pub(crate) manager: Option<PathBuf>,
    /// The defaults of the gates on which its manager and the table disagree.
    pub(crate) unlisted_gates: BTreeMap<String, bool>,
    /// The build whose chart and gates were read, if it is not of this very release.
    pub(crate) read_from: Option<String>,
    /// The gates that are off here for the sake of another cluster of its fleet.
    pub(crate) gates_off: Vec<&'static str>,
    /// Whether the stop before it has the same release, and other gates.
    pub(crate) is_again: bool,
}

pub struct Route {
    pub from: Stop,
    /// The last is the target.
    pub hops: Vec<Stop>,
    /// Why a release is not in the store, for each that is not. No plan can rest on such a route.
    pub missing: Vec<String>,
    /// The target's known deviations, each with the first release that mends it.
    pub(crate) faults: Vec<(Deviation, Option<Version>)>,
    /// Whether a fleet's plan says when each of its hops is taken.
    pub(crate) is_in_fleet: bool,
}

impl Route {
    /// Finds the route between two releases, and downloads what the store lacks if it may.
    pub async fn find(
        store: &Store,
        sources: &Sources,
        from: Release,
        to: Release,
    ) -> Result<Self> {
        let mut route = Self::direct(store, sources, from, to).await?;
        for bridge in bridges(&route.from.release, route.to(), &candidates(store))? {
            let stop = Stop::of(store, sources, bridge, &mut route.missing).await?;
            route.hops.insert(route.hops.len() - 1, stop);
        }
        route.missing.dedup();
        Ok(route)
    }

    /// A route with no release between the two, which is enough to convert files.
    pub(crate) async fn direct(
        store: &Store,
        sources: &Sources,
        from: Release,
        to: Release,
    ) -> Result<Self> {
        refuse_downgrade(&from, &to)?;
        let (faults, mut missing) = (faults_of(&to, &store.table), Vec::new());
        let from = Stop::of(store, sources, from, &mut missing).await?;
        let hops = vec![Stop::of(store, sources, to, &mut missing).await?];
        Ok(Self { from, hops, missing, faults, is_in_fleet: false })
    }

    /// Finds a route among stops that are at hand, of which `others` may lie between the two.
    pub fn among(from: Stop, to: Stop, others: &[Stop]) -> Result<Self, BadInput> {
        refuse_downgrade(&from.release, &to.release)?;
        let candidates = Vec::from_iter(others.iter().map(|it| it.release.clone()));
        let bridges = bridges(&from.release, &to.release, &candidates)?;
        let stops =
            bridges.iter().filter_map(|it| others.iter().find(|own| own.release.name == it.name));
        let hops = stops.cloned().chain([to]).collect();
        Ok(Self { from, hops, missing: Vec::new(), faults: Vec::new(), is_in_fleet: false })
    }

    pub(crate) fn repeat_last_stop(&mut self) {
        self.hops.push(Stop { is_again: true, ..self.last_stop().clone() });
    }

    pub fn to(&self) -> &Release {
        &self.last_stop().release
    }

    pub(crate) fn last_stop(&self) -> &Stop {
        self.hops.last().unwrap_or(&self.from)
    }

    pub fn stops(&self) -> impl Iterator<Item = &Stop> {
        [&self.from].into_iter().chain(&self.hops)
    }

    /// Each hop, with the release before it.
    pub(crate) fn legs(&self) -> impl Iterator<Item = (&Release, &Release)> {
        self.stops().zip(&self.hops).map(|(old, new)| (&old.release, &new.release))
    }
}

impl Stop {
    async fn of(
        store: &Store,
        sources: &Sources,
        release: Release,
        missing: &mut Vec<String>,
    ) -> Result<Self> {
        match store.resolve(&release.name, sources, Needs::RealSubjects).await {
            Ok(build) => {
                let stop =
                    Self::played_by(release, &build.subject.release, build.chart.as_deref())?;
                Ok(Self { manager: Some(build.manager), ..stop })
            }
            Err(error) => {
                missing.push(format!("{error:#}"));
                Ok(Self::by_table(release))
            }
        }
    }

    /// `built` is the row of the build that plays a release, and `chart` the folder of its chart.
    pub fn played_by(release: Release, built: &Release, chart: Option<&Path>) -> Result<Self> {
        let mut stop = Self::by_table(release);
        stop.tags.push(format!("v{}", built.version));
        stop.tags.dedup();
        stop.read_from = Some(built.name.clone()).filter(|it| *it != stop.release.name);
        (stop.release.api, stop.release.gates) = (built.api.clone(), built.gates.clone());
        stop.default_config =
            chart.map(chart_facts::default_config).transpose()?.unwrap_or_default();
        stop.default_values =
            chart.map(chart_facts::default_values).transpose()?.unwrap_or_default();
        Ok(stop)
    }

    pub(crate) fn by_table(release: Release) -> Self {
        let tag =
            release.image.as_ref().map_or(format!("v{}", release.version), |it| it.tag.clone());
        Self {
            release,
            tags: vec![tag],
            default_config: Value::Null,
            default_values: Value::Null,
            manager: None,
            unlisted_gates: BTreeMap::new(),
            read_from: None,
            gates_off: Vec::new(),
            is_again: false,
        }
    }

    /// What tells its files from those of the other stops.
    pub(crate) fn label(&self) -> String {
        format!("{}{}", self.release.version, if self.is_again { "-again" } else { "" })
    }
}

pub(crate) fn faults_of(release: &Release, table: &Table) -> Vec<(Deviation, Option<Version>)> {
    let all = release.known_deviations.iter();
    all.map(|it| (it.clone(), table.mended_in(&it.id, release))).collect()
}

pub(crate) fn refuse_downgrade(from: &Release, to: &Release) -> Result<(), BadInput> {
    match to.version < from.version {
        true => Err(BadInput(format!(
            "{} is older than {}, and Kueue cannot be downgraded; the nearest that would work is --to {1}",
            to.name, from.name
        ))),
        false => Ok(()),
    }
}

/// Best first: what the store holds, and what the table names.
fn candidates(store: &Store) -> Vec<Release> {
    let mut rows = store.rows();
    rows.retain(|it| it.program == Program::Kueue && it.in_place_of.is_none());
    rows.sort_by_key(|row| {
        let is_named = store.table.releases.iter().any(|it| it.name == row.name);
        (!store.best_entry(row).is_ok_and(|it| it.is_some()), !is_named)
    });
    rows
}

/// The kinds that a release stores in an alpha version which the next cannot read. No release
/// converts those, so the upgrade does.
pub(crate) fn alpha_kinds(old: &Release, new: &Release) -> Vec<&'static str> {
    kueue_kinds()
        .filter(|it| old.api.stored_version(it) == ALPHA && !new.api.reads(it, ALPHA))
        .collect()
}

fn leads_to(old: &Release, new: &Release) -> bool {
    let is_kept = |kind| {
        let stored = old.api.stored_version(kind);
        stored == ALPHA || new.api.reads(kind, stored)
    };
    kueue_kinds().all(is_kept)
}

pub(crate) fn bridges(
    from: &Release,
    to: &Release,
    candidates: &[Release],
) -> Result<Vec<Release>, BadInput> {
    let mut bridges = Vec::<Release>::new();
    loop {
        let last = bridges.last().unwrap_or(from);
        if leads_to(last, to) {
            return Ok(bridges);
        }
        let ahead = || {
            let between =
                candidates.iter().filter(|it| last.version < it.version && it.version < to.version);
            between.filter(|it| leads_to(last, it))
        };
        let Some(next) = ahead().find(|it| it.api.stored != last.api.stored) else {
            let nearest = ahead().max_by_key(|it| &it.version).unwrap_or(last);
            return Err(BadInput(format!(
                "{} does not read {}, and no release in the table or the store leads there from {}; the nearest that would work is --to {}",
                to.title(),
                last.api.stored,
                last.name,
                nearest.name
            )));
        };
        bridges.push(next.clone());
    }
}
