//! Which builds a run may take, and from where.

use crate::mirrors::Mirrors;

/// What a scenario cannot do without. The Apache operator's stand-in can play any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Needs {
    /// Stand-ins will do.
    Nothing,
    /// It turns on behaviour that the stand-ins for Kueue and Kubeflow's operator lack.
    RealSubjects,
    /// No other build can take the place of a release.
    TheVeryReleases,
    /// Real subjects, and pods that compute: the embedded provider only simulates those.
    RealNodes,
}

/// What may play Kueue and the Spark operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subjects {
    /// Upstream's published builds only.
    Pinned,
    /// Pinned or local builds.
    #[default]
    Real,
    /// A stand-in for each release that cannot be had.
    RealOrStandIns,
    /// Stand-ins throughout.
    StandIns,
    /// Pinned or local builds, but the stand-in for the Apache operator.
    RealWithApacheStandIn,
}

#[derive(Clone, Debug)]
pub struct Sources {
    pub mirrors: Mirrors,
    pub offline: bool,
    pub subjects: Subjects,
    /// The seeded defect of the Apache operator's stand-in.
    pub defect: Option<String>,
}

impl Sources {
    pub fn from_environment() -> Self {
        let offline = queueproof_host::variable("OFFLINE").is_some_and(|it| it != "0");
        let mirrors = Mirrors::from_environment();
        Self { mirrors, offline, subjects: Subjects::default(), defect: None }
    }
}
