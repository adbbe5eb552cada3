//! A row of the release table, and the build that played it in a run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

pub use semver::Version;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, from_value};

pub use crate::program::Program;
use crate::{
    gates::Gates,
    jobs::spark::SparkArithmetic,
    object::{Object, take},
    pattern::CausePattern,
};

/// Everything that differs between releases.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub name: String,
    #[serde(default)]
    pub program: Program,
    /// Orders releases, and is the tag of a local build's image.
    pub version: Version,
    /// The release that this unpublished build may replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place_of: Option<String>,
    /// What `Chart.yaml` says, so that a chart is not added under the wrong name.
    pub app_version: String,
    pub entry_point: String,
    /// For a program that needs its whole image, and not just the file at `entry_point`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole_image: Option<WholeImage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Pin>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<Pin>,
    /// What an operator's chart is given.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub values: Value,
    #[serde(default)]
    pub api: Api,
    /// How Kueue treats Kubeflow's applications, if it can queue them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spark: Option<SparkSupport>,
    #[serde(default)]
    pub traits: BTreeSet<Trait>,
    /// What a plan must tell those who move to a fork.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Gates that are on by default and must be off when topology-aware scheduling is.
    #[serde(default)]
    pub topology_gates: Vec<String>,
    /// The generation of the stand-in that can play it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<u8>,
    #[serde(default)]
    pub known_deviations: Vec<Deviation>,
    /// What its row rests on, if the table was not written for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumed: Option<String>,
    #[serde(skip)]
    pub gates: Gates,
}

/// Something that only some releases of Kueue do. Plans and checks decide by these, and never by a
/// known deviation, which a user may add or leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trait {
    /// `waitForPodsReady` is on by default.
    WaitsForPods,
    /// Topology-aware scheduling is on by default.
    TopologyAware,
    ChargesRayAutoscaler,
    ChargesRaySubmitter,
    RefusesEmptySlices,
    /// It does not start with both `IgnoreUndeclared` and `excludeResourcePrefixes`.
    RefusesNeedlessExclusions,
    /// It does not start if a transformation or a device class makes or takes `pods`.
    RefusesMappedPods,
    /// It puts its finalizer on the pods of a StatefulSet.
    HoldsStatefulPods,
    /// It never removes the finalizer that an older release has put on the pods of a StatefulSet.
    StrandsStatefulPods,
    /// It frees the quota of a job as soon as the job is deleted, even if a finalizer keeps it.
    FreesDeletedJobs,
    /// As a MultiKueue manager, it leaves the UID of its own job on the copy of a Workload.
    CopiesJobUid,
    /// As a MultiKueue manager, it does not write a Workload's worker into its status.
    NamesNoWorker,
    /// As a MultiKueue manager, it may retry a running job while it connects to that job's worker.
    RetriesOnReconnect,
}

impl Release {
    /// Reads a row, whose `traits` add to the inherited ones and whose `without_traits` take some away.
    /// Two traits may also be stated as fields of their own, as older tables and run folders do.
    pub fn from_row(mut row: Value, mut traits: BTreeSet<Trait>) -> serde_json::Result<Self> {
        let mut field = |name| take(&mut row, name).unwrap_or_default();
        let mut lacks =
            from_value::<Option<BTreeSet<_>>>(field("without_traits"))?.unwrap_or_default();
        for (name, own) in
            [("waits_for_pods", Trait::WaitsForPods), ("topology_aware", Trait::TopologyAware)]
        {
            if let Some(has_it) = from_value(field(name))? {
                if has_it { &mut traits } else { &mut lacks }.insert(own);
            }
        }
        let release: Self = from_value(row)?;
        Ok(Self { traits: &(&release.traits | &traits) - &lacks, ..release })
    }

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    /// Whether this release has a trait that an earlier one lacks.
    pub fn gains(&self, wanted: Trait, earlier: &Self) -> bool {
        self.has(wanted) && !earlier.has(wanted)
    }

    pub fn deviates_by(&self, id: &str) -> bool {
        self.known_deviations.iter().any(|it| it.id == id)
    }

    /// The program's name and the row's.
    pub fn title(&self) -> String {
        self.program.title(&self.name)
    }
}

/// What an image's own configuration would say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WholeImage {
    pub working_folder: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<u32>,
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SparkSupport {
    pub arithmetic: SparkArithmetic,
    /// Whether an elastic application may use dynamic allocation.
    #[serde(default)]
    pub elastic: bool,
}

/// Where an image or chart is published.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub repository: String,
    pub tag: String,
    /// Without one, the digest is locked on the first download.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The digest of a chart's package, by which a copy in a Helm repository is recognized.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package_digest: Option<String>,
}

/// The versions of Kueue's API in a release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    pub stored: String,
    #[serde(default)]
    pub stored_by_kind: BTreeMap<String, String>,
    /// The other versions that it serves.
    #[serde(default)]
    pub converts: Vec<String>,
    /// The only kinds whose CRD may have a conversion webhook, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook_kinds: Option<Vec<String>>,
    /// The version of the manager's configuration file.
    pub config: String,
}

impl Api {
    pub fn stored_version(&self, kind: &str) -> &str {
        self.stored_by_kind.get(kind).unwrap_or(&self.stored)
    }

    pub fn reads(&self, kind: &str, version: &str) -> bool {
        version == self.stored_version(kind) || self.converts.iter().any(|old| old == version)
    }
}

/// A violation that upstream knows of. All its conditions must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deviation {
    pub id: String,
    pub reference: String,
    /// What it means for a user.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub about: String,
    /// Whether an upgrade sets it off, and it stops work or leaks quota. It then fails a user's upgrade.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub harms_upgrade: bool,
    /// What a cluster must have to meet it, beside the kinds of job that its cause names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs: Option<Circumstance>,
    /// A pattern with `*`.
    pub object: String,
    pub cause: CausePattern,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Circumstance {
    AdmissionChecks,
    AdmissionFairSharing,
    Cohorts,
    ElasticJobs,
    /// Two flavors or more have node labels.
    LabelledFlavors,
    LimitRanges,
    /// It is a MultiKueue manager.
    Multikueue,
    Spark,
    StatefulSets,
    Topologies,
    WaitingForPods,
}

/// Where a build came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Pinned,
    Local,
    StandIn,
    /// It runs in a cluster that is only watched, and is known by its image's tag.
    Seen,
}

/// What really ran where a scenario asked for a release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub wanted: String,
    pub origin: Origin,
    /// The user's words for a local build, such as a commit, or a stand-in's defect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The image that the manager's pods name.
    pub image: String,
    /// Names with no registry and no path, such as `kueue:v0.18.1`, under which a mirror may hold it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// SHA-256 of the files that ran.
    #[serde(default)]
    pub digests: BTreeMap<String, String>,
    /// The row by which the subject is judged.
    #[serde(deserialize_with = "stored_row")]
    pub release: Release,
}

fn stored_row<'de, D: Deserializer<'de>>(row: D) -> Result<Release, D::Error> {
    Release::from_row(Value::deserialize(row)?, BTreeSet::new()).map_err(D::Error::custom)
}

/// A release as a user or the tag of an image names it, such as `v0.18.1`, `0.20` or `our-fork`.
pub struct ReleaseRef<'a> {
    /// The text without its leading `v`.
    pub name: &'a str,
    /// Set if the name is a whole version.
    pub version: Option<Version>,
    /// The major and the minor version, if the name begins with them.
    pub series: Option<(u64, u64)>,
}

impl<'a> ReleaseRef<'a> {
    pub fn parse(text: &'a str) -> Self {
        let name = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let mut numbers = name.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse().ok());
        Self { name, version: name.parse().ok(), series: numbers.next().zip(numbers.next()) }
    }
}

/// An image's repository, and its tag if it has one. A digest is dropped.
pub fn split_image(image: &str) -> (&str, Option<&str>) {
    let named = image.split('@').next().unwrap_or(image);
    // The colon before a registry's port is followed by a path.
    let tagged = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    tagged.map_or((named, None), |(repository, tag)| (repository, Some(tag)))
}

/// An image's name and tag, with no registry, path or digest.
pub fn alias_of(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or(image);
    named.rsplit('/').next().unwrap_or(named)
}

impl Subject {
    /// Whether its API is unknown. That is so for a watched manager whose tag is not in the release
    /// table, and its label then says why.
    pub fn is_unlisted(&self) -> bool {
        self.origin == Origin::Seen && self.label.is_some()
    }

    pub fn runs_in(&self, pod: &Value) -> bool {
        self.has_image_among(pod.list("spec.containers").iter().map(|it| it.text("image")))
    }

    pub fn has_image_among<'a>(&self, mut images: impl Iterator<Item = &'a str>) -> bool {
        images
            .any(|image| image == self.image || self.aliases.iter().any(|it| it == alias_of(image)))
    }

    /// A short name for messages.
    pub fn short_name(&self) -> String {
        match self.origin {
            Origin::StandIn => format!("the stand-in for {}", self.wanted),
            _ => self.release.title(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.origin == Origin::StandIn {
            let defect = self.label.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            return write!(f, "a stand-in in place of {}{defect}", self.release.title());
        }
        f.write_str(&self.short_name())?;
        if self.release.name != self.wanted {
            write!(f, " in place of {}", self.wanted)?;
        }
        match (self.origin, &self.label) {
            (Origin::Pinned, _) => f.write_str(" (pinned)"),
            (Origin::Seen, Some(label)) => write!(f, " (by its image's tag; {label})"),
            (Origin::Seen, None) => f.write_str(" (by its image's tag)"),
            (_, Some(label)) => write!(f, " (local build: {label})"),
            (_, None) => f.write_str(" (local build)"),
        }
    }
}
