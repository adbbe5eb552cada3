//! The release table: the built-in rows, and the user's over them.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput, format_1,
    object::{Object, take},
    release::{Program, Release, ReleaseRef},
    versioned, yaml,
};
use semver::Version;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::ranges::Ranges;

const BUILT_IN: &str = include_str!("../fixtures/releases.yaml");
const FORMAT: u32 = 2;

pub struct Table {
    /// The rows that have a name. Any other release of Kueue has a row by its version.
    pub releases: Vec<Release>,
    platforms: BTreeMap<String, Option<String>>,
    kueue: Ranges,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    releases: Vec<Value>,
    /// The release that each version of the platform bundles, if any.
    #[serde(default)]
    platforms: BTreeMap<String, Option<String>>,
}

impl Table {
    pub fn built_in() -> Result<Self> {
        let mut table =
            Self { releases: Vec::new(), platforms: BTreeMap::new(), kueue: Ranges::built_in()? };
        table.add(BUILT_IN).map(|()| table)
    }

    pub(super) fn load(own_rows: &Path) -> Result<Self> {
        let mut table = Self::built_in()?;
        let added = match fs::read_to_string(own_rows) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(table),
            text => text.map_err(Into::into).and_then(|text| table.add(&text)),
        };
        let bad = |cause: String| BadInput(format!("{}: {cause}", own_rows.display()));
        added.map_err(|error| bad(format!("{error:#}")))?;
        for replaced in table.releases.iter().filter_map(|row| row.in_place_of.as_ref()) {
            table.release(replaced).map_err(|error| bad(format!("in_place_of: {error}")))?;
        }
        Ok(table)
    }

    fn add(&mut self, text: &str) -> Result<()> {
        let file: File = versioned::parse(yaml::parse(text)?, FORMAT, format_1::migrate_table)
            .map_err(anyhow::Error::msg)?;
        let mut rows = Vec::<Release>::new();
        for row in file.releases {
            let row = self.complete(row)?;
            let Release { name, entry_point, .. } = &row;
            // The name becomes that of a folder.
            let is_word = name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
            ensure!(is_word, "the name {name:?} may hold only letters, digits, '.', '-' and '_'");
            ensure!(rows.iter().all(|it| it.name != *name), "{name} is listed twice");
            let is_absolute = entry_point.starts_with('/');
            ensure!(is_absolute, "the entry_point of {name} is not an absolute path");
            rows.push(row);
        }
        self.releases.retain(|row| rows.iter().all(|it| it.name != row.name));
        self.releases.extend(rows);
        self.releases.sort_by_key(|row| (row.program, row.version.clone()));
        self.platforms.extend(file.platforms);
        Ok(())
    }

    /// A row of Kueue's inherits the gates and the traits of its version. Unless it states its `api`,
    /// it also inherits each other field that it leaves out.
    fn complete(&self, mut row: Value) -> Result<Release> {
        let is_kueue = matches!(row.text("program"), "" | "kueue");
        let Some(version) = row.text("version").parse::<Version>().ok().filter(|_| is_kueue) else {
            return Ok(Release::from_row(row, Default::default())?);
        };
        let mut inherited = self.kueue.fields(&version);
        let traits = serde_json::from_value(take(&mut inherited, "traits").unwrap_or(json!([])))?;
        if !row.has("api") {
            if row["name"] == row["version"] {
                json_patch::merge(&mut inherited, &self.kueue.pins(&version));
            }
            json_patch::merge(&mut inherited, &row);
            row = inherited;
        }
        Ok(Release { gates: self.kueue.gates(&version), ..Release::from_row(row, traits)? })
    }

    /// Finds a release by its name, or one of Kueue by its version, with or without a `v`.
    pub fn release(&self, name: &str) -> Result<Release, BadInput> {
        let wanted = ReleaseRef::parse(name);
        let named = |name| self.releases.iter().find(|row| row.name == name);
        if let Some(row) = named(name).or(named(wanted.name)) {
            return Ok(row.clone());
        }
        let version = wanted.version.ok_or_else(|| self.unknown(name, wanted.series))?;
        self.kueue.check(&version)?;
        Ok(self.by_version(&version))
    }

    /// Finds a release as [`Self::release`] does, and refuses any program but Kueue.
    pub fn kueue(&self, name: &str) -> Result<Release, BadInput> {
        match self.release(name)? {
            row if row.program == Program::Kueue => Ok(row),
            row => Err(BadInput(format!("{} is not a release of Kueue", row.title()))),
        }
    }

    /// A release of Kueue to upgrade to. A series such as `0.20` stands for its newest known patch.
    pub fn target(&self, name: &str) -> Result<Release, BadInput> {
        let wanted = ReleaseRef::parse(name).name;
        let is_its = |it: &&Version| format!("{}.{}", it.major, it.minor) == wanted;
        match self.kueue.last_patches().find(is_its) {
            Some(newest) if self.release(name).is_err() => Ok(self.by_version(newest)),
            _ => self.kueue(name),
        }
    }

    fn by_version(&self, version: &Version) -> Release {
        let is_its = |row: &&Release| row.program == Program::Kueue && row.version == *version;
        self.releases.iter().find(is_its).cloned().unwrap_or_else(|| self.kueue.row(version))
    }

    fn unknown(&self, name: &str, series: Option<(u64, u64)>) -> BadInput {
        let named = self.releases.iter().filter(|it| it.program == Program::Kueue);
        let known = self.kueue.landmarks().chain(named.map(|it| &it.version));
        let earlier = known.filter(|it| series.is_none_or(|series| (it.major, it.minor) <= series));
        let nearest = earlier.filter(|it| it.pre.is_empty()).max().unwrap_or(&self.kueue.first);
        let alike =
            self.releases.iter().filter(|it| series.is_none() || it.program == Program::Kueue);
        let names = Vec::from_iter(alike.map(|row| row.name.as_str())).join(", ");
        BadInput(format!(
            "the release table has no {name:?}; give a whole version of Kueue, such as {nearest}, or one of {names}"
        ))
    }

    /// For a manager whose version is not known: the newest row, with only the deviations that every
    /// release has.
    pub fn any_kueue(&self) -> Release {
        let (oldest, mut row) =
            (self.kueue.row(&self.kueue.first), self.kueue.row(&self.kueue.last));
        let common = Vec::from_iter(oldest.known_deviations.iter().map(|it| json!(it)));
        row.known_deviations.retain(|it| common.contains(&json!(it)));
        row
    }

    /// The first release of Kueue after this one that lacks one of its deviations.
    pub fn mended_in(&self, id: &str, release: &Release) -> Option<Version> {
        self.kueue.mended_in(id, &release.version)
    }

    /// Each release of Kueue that is known to exist, in order.
    pub fn every_kueue(&self) -> Vec<Release> {
        let patches = |last: &Version| {
            let Version { major, minor, patch, .. } = *last;
            (0..=patch).map(move |it| Version::new(major, minor, it))
        };
        let mut versions = Vec::from_iter(self.kueue.last_patches().flat_map(patches));
        versions.sort();
        versions.iter().map(|it| self.by_version(it)).collect()
    }

    /// The named rows, and one of Kueue's for each version at which something changes.
    pub fn samples(&self) -> Vec<Release> {
        self.with(self.kueue.landmarks().map(|it| self.by_version(it)))
    }

    /// The named rows and some others, in order and each once.
    pub(super) fn with(&self, others: impl Iterator<Item = Release>) -> Vec<Release> {
        let mut rows = Vec::from_iter(self.releases.iter().cloned().chain(others));
        rows.sort_by_key(|row| (row.program, row.version.clone(), row.name.clone()));
        rows.dedup_by_key(|row| row.name.clone());
        rows
    }

    /// The unpublished builds that may take a release's place.
    pub fn substitutes<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Release> {
        self.releases.iter().filter(move |row| row.in_place_of.as_deref() == Some(name))
    }

    pub fn platforms(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.platforms.iter().map(|(version, bundled)| (version.as_str(), bundled.as_deref()))
    }

    pub fn bundled_by(&self, platform: &str) -> Result<Option<&str>, BadInput> {
        let unknown = || BadInput(format!("the release table has no platform {platform:?}"));
        self.platforms.get(platform).map(Option::as_deref).ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use queueproof_model::release::Trait::{self, *};
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::own_deviations(2, "known_deviations: []", &[], &[])]
    #[case::own_traits(2, "traits: [holds-stateful-pods]", &[HoldsStatefulPods], &[])]
    #[case::fewer_traits(2, "without_traits: [strands-stateful-pods]", &[], &[StrandsStatefulPods])]
    #[case::whole_row(
        1,
        "app_version: a, entry_point: /a, api: {stored: v1, config: v1}, waits_for_pods: false, topology_aware: true",
        &[],
        &[WaitsForPods]
    )]
    fn a_users_row_has_the_traits_of_its_version_unless_it_says_otherwise(
        #[case] format: u32,
        #[case] fields: &str,
        #[case] more: &[Trait],
        #[case] fewer: &[Trait],
    ) {
        let (mut table, row) = (Table::built_in().unwrap(), "name: fork, version: 0.20.3");
        table.add(&format!("{{format: {format}, releases: [{{{row}, {fields}}}]}}")).unwrap();
        let [upstream, fork] = ["0.20.3", "fork"].map(|it| table.kueue(it).unwrap().traits);
        assert!(
            fork.difference(&upstream).eq(more) && upstream.difference(&fork).eq(fewer),
            "{fork:?}"
        );
    }

    #[test]
    fn a_series_is_its_newest_patch_and_a_candidate_is_in_the_staging_registry() {
        let table = Table::built_in().unwrap();
        let names = ["0.20", "v0.16", "0.18.1"].map(|it| table.target(it).unwrap().name);
        assert_eq!(names, ["0.20.3", "0.16.9", "0.18.1"]);
        assert!(table.target("0.99").is_err());
        let is_staged =
            |name| table.kueue(name).unwrap().image.unwrap().repository.contains("staging");
        assert_eq!(["0.21.0-rc.2", "0.21.0"].map(is_staged), [true, false]);
    }

    #[test]
    fn every_range_makes_a_row_whose_gates_are_in_the_table() {
        let rows = Table::built_in().unwrap().samples();
        for row in rows.iter().filter(|it| it.program == Program::Kueue) {
            let named = row.gates.values().flat_map(|it| it.needs.iter().chain(&it.renamed));
            assert!(named.into_iter().all(|it| row.gates.contains_key(it)), "{}", row.name);
            assert!(row.deviates_by("release-on-eviction") && !row.api.stored.is_empty());
        }
    }

    #[rstest]
    #[case("v0.14.4", "0.14.4", "v1beta1", false)]
    #[case("0.16.2", "0.16.2", "v1beta2", false)]
    #[case("v0.18.1", "0.18.1", "v1beta2", false)]
    #[case("0.20.5", "0.20.5", "v1beta2", true)]
    #[case("0.19.5", "0.19.5", "v1beta2", true)]
    fn any_release_is_known_by_its_version(
        #[case] given: &str,
        #[case] name: &str,
        #[case] stored: &str,
        #[case] is_assumed: bool,
    ) {
        let row = Table::built_in().unwrap().kueue(given).unwrap();
        assert_eq!(
            (&*row.name, &*row.api.stored, row.assumed.is_some()),
            (name, stored, is_assumed)
        );
        assert_eq!(row.image.unwrap().tag, format!("v{name}"));
    }

    #[rstest]
    #[case("0.11.9", "the nearest that queueproof knows is 0.12.0")]
    #[case("0.14.99", "the nearest is 0.14.8")]
    #[case("0.16", "such as 0.16.9")]
    #[case("latest", "such as 0.20.3")]
    fn an_unknown_version_gets_the_nearest(#[case] given: &str, #[case] words: &str) {
        let error = Table::built_in().unwrap().kueue(given).unwrap_err();
        assert!(error.0.contains(words), "{error}");
    }
}
