//! The release table: the built-in rows, and the user's over them.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path};

use anyhow::{Result, ensure};
use queueproof_model::{
    BadInput, format_1,
    release::{Program, Release},
    versioned, yaml,
};
use serde::Deserialize;

const BUILT_IN: &str = include_str!("../fixtures/releases.yaml");
const FORMAT: u32 = 2;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    #[serde(rename = "format")]
    _format: u32,
    #[serde(default)]
    pub releases: Vec<Release>,
    /// The release that each version of the platform bundles, if any.
    #[serde(default)]
    platforms: BTreeMap<String, Option<String>>,
}

impl Table {
    pub fn built_in() -> Result<Self> {
        Self::parse(BUILT_IN)
    }

    pub(super) fn load(own_rows: &Path) -> Result<Self> {
        let mut table = Self::built_in()?;
        let own = match fs::read_to_string(own_rows) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(table),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        let bad = |cause: String| BadInput(format!("{}: {cause}", own_rows.display()));
        let own = own.map_err(|error| bad(format!("{error:#}")))?;
        table.releases.retain(|row| own.releases.iter().all(|it| it.name != row.name));
        table.releases.extend(own.releases);
        table.releases.sort_by_key(|row| (row.program, row.version.clone()));
        table.platforms.extend(own.platforms);
        for replaced in table.releases.iter().filter_map(|row| row.in_place_of.as_ref()) {
            table.release(replaced).map_err(|error| bad(format!("in_place_of: {error}")))?;
        }
        Ok(table)
    }

    fn parse(text: &str) -> Result<Self> {
        let table: Self = versioned::parse(yaml::parse(text)?, FORMAT, format_1::migrate_table)
            .map_err(anyhow::Error::msg)?;
        for (index, Release { name, entry_point, program, api, .. }) in
            table.releases.iter().enumerate()
        {
            // The name becomes that of a folder.
            let is_word = name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
            ensure!(is_word, "the name {name:?} may hold only letters, digits, '.', '-' and '_'");
            ensure!(
                table.releases[..index].iter().all(|it| it.name != *name),
                "{name} is listed twice"
            );
            ensure!(
                *program != Program::Kueue || !api.stored.is_empty(),
                "{name} lacks the field `api`"
            );
            ensure!(
                entry_point.starts_with('/'),
                "the entry_point of {name} is not an absolute path"
            );
        }
        Ok(table)
    }

    pub fn release(&self, name: &str) -> Result<&Release, BadInput> {
        self.releases.iter().find(|row| row.name == name).ok_or_else(|| {
            let known: Vec<_> = self.releases.iter().map(|row| row.name.as_str()).collect();
            BadInput(format!("the release table has no {name:?}; it has {}", known.join(", ")))
        })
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
