//! The release table: the built-in rows, and the user's over them.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput, format_1,
    object::Object,
    release::{Program, Release},
    versioned, yaml,
};
use semver::Version;
use serde::Deserialize;
use serde_json::Value;

use crate::ranges::Ranges;

const BUILT_IN: &str = include_str!("../fixtures/releases.yaml");
const FORMAT: u32 = 2;

pub struct Table {
    /// Those that have a name. Any other release of Kueue has a row by its version.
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
            ensure!(
                entry_point.starts_with('/'),
                "the entry_point of {name} is not an absolute path"
            );
            rows.push(row);
        }
        self.releases.retain(|row| rows.iter().all(|it| it.name != row.name));
        self.releases.extend(rows);
        self.releases.sort_by_key(|row| (row.program, row.version.clone()));
        self.platforms.extend(file.platforms);
        Ok(())
    }

    /// A row of Kueue's that does not state its `api` has what it leaves out from its version.
    fn complete(&self, mut row: Value) -> Result<Release> {
        let is_kueue = matches!(row.text("program"), "" | "kueue");
        let version = row.text("version").parse::<Version>().ok().filter(|_| is_kueue);
        if let Some(version) = version.as_ref().filter(|_| !row.has("api")) {
            let mut whole = self.kueue.fields(version);
            if row["name"] == row["version"] {
                json_patch::merge(&mut whole, &self.kueue.pins(version));
            }
            json_patch::merge(&mut whole, &row);
            row = whole;
        }
        let gates = version.map(|it| self.kueue.gates(&it)).unwrap_or_default();
        Ok(Release { gates, ..serde_json::from_value(row)? })
    }

    /// By its name, or for Kueue by its version, with or without a `v`.
    pub fn release(&self, name: &str) -> Result<Release, BadInput> {
        let plain = name.strip_prefix(['v', 'V']).unwrap_or(name);
        let named = |name| self.releases.iter().find(|row| row.name == name);
        if let Some(row) = named(name).or(named(plain)) {
            return Ok(row.clone());
        }
        let Ok(version) = plain.parse::<Version>() else { return Err(self.unknown(name, plain)) };
        self.kueue.check(&version)?;
        Ok(self.by_version(&version))
    }

    /// The same, where only Kueue will do.
    pub fn kueue(&self, name: &str) -> Result<Release, BadInput> {
        match self.release(name)? {
            row if row.program == Program::Kueue => Ok(row),
            row => Err(BadInput(format!("{} is not a release of Kueue", row.title()))),
        }
    }

    /// A release of Kueue to upgrade to. A series such as `0.20` stands for its newest known patch.
    pub fn target(&self, name: &str) -> Result<Release, BadInput> {
        let is_its = |it: &&Version| {
            format!("{}.{}", it.major, it.minor) == name.trim_start_matches(['v', 'V'])
        };
        match self.kueue.last_patches().find(is_its) {
            Some(newest) if self.release(name).is_err() => Ok(self.by_version(newest)),
            _ => self.kueue(name),
        }
    }

    fn by_version(&self, version: &Version) -> Release {
        let is_its = |row: &&Release| row.program == Program::Kueue && row.version == *version;
        self.releases.iter().find(is_its).cloned().unwrap_or_else(|| self.kueue.row(version))
    }

    fn unknown(&self, name: &str, plain: &str) -> BadInput {
        let mut numbers =
            plain.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse().ok());
        let series: Option<(u64, u64)> = numbers.next().zip(numbers.next());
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
        let is_common = |it: &_| {
            let same = |other| serde_json::json!(other) == serde_json::json!(it);
            oldest.known_deviations.iter().any(same)
        };
        row.known_deviations.retain(is_common);
        row
    }

    /// The first release of Kueue after this one that lacks one of its deviations.
    pub fn mended_in(&self, id: &str, release: &Release) -> Option<Version> {
        self.kueue.mended_in(id, &release.version)
    }

    /// The named rows, and one of Kueue's for each version at which something changes.
    pub fn samples(&self) -> Vec<Release> {
        let mut rows = self.releases.clone();
        rows.extend(self.kueue.landmarks().map(|it| self.by_version(it)));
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
    use rstest::rstest;

    use super::*;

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
