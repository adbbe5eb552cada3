//! A kind of warning, and the notes of upstream's that it answers.

use std::{collections::BTreeSet, fmt};

use queueproof_model::cause::first_of;
use semver::Version;
use serde::Serialize;

use super::upgrade::Upgrade;

const MOST_ON_A_LINE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WarningId(pub(super) &'static str);

/// Warnings are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// The script does not begin.
    Blocks,
    Decide,
    /// The script sees to it.
    Handled,
    Note,
}

pub struct Rule {
    pub id: WarningId,
    /// What would happen, in any cluster that it affects.
    pub harm: &'static str,
    /// What the upgrade does about that.
    pub handling: &'static str,
    /// Beside the warnings that its notes give by their advice.
    pub(super) find: fn(&Upgrade) -> Vec<Found>,
    pub notes: &'static [Note],
}

/// Something that upstream tells its users to do before they upgrade.
pub struct Note {
    /// The first release that has it in each series. Every series after the last has it too.
    pub since: &'static [&'static str],
    pub says: &'static str,
    pub(super) affects: fn(&Upgrade) -> Vec<String>,
    /// If the input may lack objects that it affects, the command that would show them.
    pub(super) unseen: fn(&Upgrade) -> Option<&'static str>,
    /// With this, the objects that it affects get a warning in the note's own words.
    pub(super) advice: Option<(Level, &'static str)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "answer")]
pub enum Answer {
    Affects { objects: BTreeSet<String> },
    CannotTell { command: &'static str },
    DoesNotAffect,
}

#[derive(Clone, Debug, Serialize)]
pub struct AnsweredNote {
    pub warning: WarningId,
    pub since: &'static str,
    pub says: &'static str,
    #[serde(flatten)]
    pub answer: Answer,
}

#[derive(Clone, Debug, Serialize)]
pub struct Warning {
    pub id: WarningId,
    pub level: Level,
    pub objects: BTreeSet<String>,
    /// What would happen without the fix.
    pub harm: String,
    pub fix: String,
}

/// A warning that does not have the id of its rule yet.
pub(super) struct Found(Level, BTreeSet<String>, String, String);

/// One warning, or none if no object is affected.
pub(super) fn warn(
    level: Level,
    objects: impl IntoIterator<Item = impl ToString>,
    harm: impl Into<String>,
    fix: impl Into<String>,
) -> Vec<Found> {
    let objects = BTreeSet::from_iter(objects.into_iter().map(|it| it.to_string()));
    Vec::from_iter((!objects.is_empty()).then(|| Found(level, objects, harm.into(), fix.into())))
}

/// The `find` of a rule whose notes give all its warnings.
pub(super) fn by_notes(_: &Upgrade) -> Vec<Found> {
    Vec::new()
}

pub(super) fn objects_of(found: Vec<Found>) -> Vec<String> {
    found.into_iter().flat_map(|it| it.1).collect()
}

impl Rule {
    pub(crate) fn apply(&self, upgrade: &Upgrade) -> (Vec<Warning>, Vec<AnsweredNote>) {
        let (mut found, mut answers, (from, to)) =
            ((self.find)(upgrade), Vec::new(), upgrade.ends());
        let is_crossed = |it: &&Note| it.is_in(&to.version) && !it.is_in(&from.version);
        for Note { since, says, affects, unseen, advice } in self.notes.iter().filter(is_crossed) {
            let objects = BTreeSet::from_iter(affects(upgrade));
            found
                .extend(advice.iter().flat_map(|(level, fix)| warn(*level, &objects, *says, *fix)));
            let answer = match unseen(upgrade) {
                _ if !objects.is_empty() => Answer::Affects { objects },
                Some(command) => Answer::CannotTell { command },
                None => Answer::DoesNotAffect,
            };
            answers.push(AnsweredNote { warning: self.id, since: since[0], says, answer });
        }
        let warning =
            |Found(level, objects, harm, fix)| Warning { id: self.id, level, objects, harm, fix };
        (found.into_iter().map(warning).collect(), answers)
    }
}

impl Note {
    /// A candidate counts as its release.
    pub(crate) fn is_in(&self, version: &Version) -> bool {
        let own = (version.major, version.minor, version.patch);
        let firsts =
            self.since.iter().map(|it| Version::parse(it).expect("a test reads every note"));
        let firsts = Vec::from_iter(firsts.map(|it| (it.major, it.minor, it.patch)));
        firsts.last().is_some_and(|it| *it <= own)
            || firsts.iter().any(|it| (it.0, it.1) == (own.0, own.1) && *it <= own)
    }
}

impl fmt::Display for WarningId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Affects { objects } => {
                write!(f, "It affects {}.", first_of(MOST_ON_A_LINE, objects))
            }
            Self::CannotTell { command } => {
                write!(f, "The input cannot tell. This would: {command}")
            }
            Self::DoesNotAffect => f.write_str("It does not affect you."),
        }
    }
}

impl Warning {
    pub fn some_objects(&self) -> String {
        first_of(MOST_ON_A_LINE, &self.objects)
    }

    pub fn in_one_line(&self) -> String {
        format!("{}: {} {}", self.some_objects(), self.harm, self.fix)
    }
}
