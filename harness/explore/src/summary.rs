//! `summary.json`, and the joining of several into one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use queueproof_host::private;
use queueproof_judge::Verdict;
use queueproof_model::{BadInput, versioned};
use serde::{Deserialize, Serialize};

use crate::{
    findings::{self, FINDINGS, NewFinding, SUSPECTS},
    reached::Reached,
};

pub(crate) const FORMAT: u32 = 1;
const FILE: &str = "summary.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub outcome: Verdict,
    /// The seed of the first shard, if several were joined.
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_seeds: Vec<u64>,
    /// Until the last generated history was judged.
    pub search_seconds: f64,
    /// Why the search may have missed what it was to find. It cannot pass then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    #[serde(flatten)]
    pub reached: Reached,
    pub findings: Vec<NewFinding>,
    /// What may be findings, and on which no replay came to a verdict.
    pub suspects: Vec<NewFinding>,
}

/// The summaries of some folders of `explore`, which have all that they list.
pub struct Shards(Vec<(PathBuf, Summary)>);

impl Summary {
    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        Ok(private::write(&folder.join(FILE), serde_json::to_vec_pretty(self)?)?)
    }

    fn shelves(&self) -> [(&str, &[NewFinding]); 2] {
        [(FINDINGS, &self.findings), (SUSPECTS, &self.suspects)]
    }

    pub fn read_shards(folders: &[PathBuf]) -> Result<Shards> {
        let mut shards = Vec::new();
        for folder in folders {
            let bad = |why: String| BadInput(format!("{}: {why}", folder.display()));
            let summary: Self =
                versioned::read(&folder.join(FILE), FORMAT, |_| {}).map_err(|why| {
                    bad(format!("no folder of `explore` that can be joined: {FILE}: {why}"))
                })?;
            for (shelf, all) in summary.shelves() {
                for NewFinding { name, .. } in all {
                    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
                    let path = folder.join(shelf).join(name);
                    let is_whole =
                        ["", "md", "yaml"].iter().all(|it| path.with_extension(it).exists());
                    ensure!(
                        is_plain && is_whole,
                        bad(format!("it lacks the files of {shelf}/{name}"))
                    );
                }
            }
            let own = folder.canonicalize()?;
            ensure!(shards.iter().all(|(it, _)| *it != own), bad("it is given twice".into()));
            shards.push((own, summary));
        }
        Ok(Shards(shards))
    }
}

impl Shards {
    /// A finding that several shards have is kept once, as its best proved and smallest history.
    pub fn merge_into(self, folder: &Path) -> Result<Summary> {
        let summaries = || self.0.iter().map(|(_, summary)| summary);
        let first = summaries().next().context("there is no folder to join")?;
        let mut merged = Summary {
            format: FORMAT,
            outcome: summaries().map(|it| it.outcome).fold(first.outcome, Verdict::max),
            seed: first.seed,
            further_seeds: summaries()
                .flat_map(|it| [&[it.seed], &it.further_seeds[..]].concat())
                .skip(1)
                .collect(),
            search_seconds: summaries().map(|it| it.search_seconds).sum(),
            incomplete: summaries().find_map(|it| it.incomplete.clone()),
            reached: Reached::default(),
            findings: Vec::new(),
            suspects: Vec::new(),
        };
        let mut all = Vec::new();
        for (shard, summary) in &self.0 {
            merged.reached.absorb(&summary.reached);
            for (shelf, own) in summary.shelves() {
                all.extend(
                    own.iter().map(|it| (shelf, shard.join(shelf).join(&it.name), it.clone())),
                );
            }
        }
        all.sort_by_key(|(shelf, _, it)| {
            (*shelf != FINDINGS, it.shown.is_none_or(|it| it.0 == 0), it.steps)
        });
        for (shelf, path, mut finding) in all {
            let Summary { findings, suspects, .. } = &mut merged;
            let mut kept = findings.iter_mut().chain(suspects.iter_mut());
            if let Some(same) = kept.find(|it| it.known_as.is_like(&finding.known_as)) {
                same.histories += finding.histories;
                continue;
            }
            let is_taken = |name: &str| findings.iter().chain(&*suspects).any(|it| it.name == name);
            finding.name = findings::new_name(&finding.name, is_taken);
            finding.known_as.name.clone_from(&finding.name);
            findings::copy(&path, &folder.join(shelf).join(&finding.name))?;
            if shelf == FINDINGS { findings } else { suspects }.push(finding);
        }
        merged.save(folder).map(|()| merged)
    }
}
