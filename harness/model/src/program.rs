//! The programs that can be under test.

use serde::{Deserialize, Serialize};
use strum::Display;

/// What a row is a release of.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "kebab-case")]
pub enum Program {
    #[default]
    Kueue,
    #[strum(to_string = "Kubeflow Spark Operator")]
    KubeflowOperator,
    #[strum(to_string = "Apache Spark Operator")]
    ApacheOperator,
    /// A distribution of Spark, for its `spark-submit`.
    Spark,
    #[strum(to_string = "JobSet")]
    Jobset,
    #[strum(to_string = "KubeRay")]
    Kuberay,
    #[strum(to_string = "Kubeflow Training Operator")]
    TrainingOperator,
    #[strum(to_string = "Argo CD")]
    ArgoCd,
    /// For Argo CD.
    Redis,
    #[strum(to_string = "Flux helm-controller")]
    HelmController,
    #[strum(to_string = "Flux source-controller")]
    SourceController,
    #[strum(to_string = "Flux kustomize-controller")]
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
