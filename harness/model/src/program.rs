//! The programs that can be under test.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a row is a release of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Program {
    #[default]
    Kueue,
    KubeflowOperator,
    ApacheOperator,
    /// A distribution of Spark, for its `spark-submit`.
    Spark,
    Jobset,
    Kuberay,
    TrainingOperator,
    ArgoCd,
    /// For Argo CD.
    Redis,
    HelmController,
    SourceController,
    KustomizeController,
}

impl Program {
    /// Whether it is a part of Flux or of Argo CD.
    pub fn is_of_gitops(self) -> bool {
        matches!(
            self,
            Self::ArgoCd
                | Self::Redis
                | Self::HelmController
                | Self::SourceController
                | Self::KustomizeController
        )
    }

    /// Whether its stand-in runs wherever it cannot be had. Neither decides what happens to a release.
    pub fn only_delivers(self) -> bool {
        matches!(self, Self::SourceController | Self::KustomizeController)
    }

    /// A row of any program but Kueue has a word before its version, to tell it from Kueue's.
    pub(crate) fn title(self, name: &str) -> String {
        match name.split_once('-').filter(|_| self != Self::Kueue) {
            Some((_, version)) => format!("{self} {version}"),
            None => format!("{self} {name}"),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kueue => "Kueue",
            Self::KubeflowOperator => "Kubeflow Spark Operator",
            Self::ApacheOperator => "Apache Spark Operator",
            Self::Spark => "Spark",
            Self::Jobset => "JobSet",
            Self::Kuberay => "KubeRay",
            Self::TrainingOperator => "Kubeflow Training Operator",
            Self::ArgoCd => "Argo CD",
            Self::Redis => "Redis",
            Self::HelmController => "Flux helm-controller",
            Self::SourceController => "Flux source-controller",
            Self::KustomizeController => "Flux kustomize-controller",
        })
    }
}
