//! Where a run gets its cluster.

use std::path::PathBuf;

use queueproof_host::variable;
use queueproof_model::BadInput;

/// Where a cluster comes from. A scenario does not know which it got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// A real control plane as processes, with no Docker and no root.
    Embedded,
    /// kind on Docker, with real kubelets.
    Kind(KindCluster),
    /// A cluster that is there already.
    Existing(ExistingCluster),
}

/// How to make a kind cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KindCluster {
    /// `single-node`, `three-nodes`, `air-gapped` or a file. The default is `single-node`, or
    /// `air-gapped` in a run that is offline.
    pub config: Option<PathBuf>,
    /// Takes the place of the image that the configuration pins.
    pub node_image: Option<String>,
}

/// A cluster of the user's, and what may be done to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExistingCluster {
    /// The file that names it.
    pub kubeconfig: PathBuf,
    /// The context in that file. The current one is never used.
    pub context: String,
    /// Whether its Kueue, and whatever else is in a scenario's way, may be deleted.
    pub disposable: bool,
    /// A repository prefix from which its nodes can pull, and to which the run's images are pushed.
    pub push_to: Option<String>,
}

impl ExistingCluster {
    /// One that is not disposable.
    pub fn new(kubeconfig: impl Into<PathBuf>, context: &str) -> Self {
        Self {
            kubeconfig: kubeconfig.into(),
            context: context.into(),
            disposable: false,
            push_to: None,
        }
    }
}

impl Provider {
    /// The one that `QUEUEPROOF_PROVIDER` and its companions describe. A name that is unknown is an
    /// error, or a typo in a CI matrix would test the default twice.
    pub fn with_overrides(own: impl Fn(&str) -> Option<String>) -> Result<Self, BadInput> {
        let setting = |name: &str| own(name).or_else(|| variable(name));
        match setting("PROVIDER").as_deref() {
            None | Some("embedded") => Ok(Self::Embedded),
            Some("kind") => Ok(Self::Kind(KindCluster {
                config: setting("KIND_CONFIG").map(Into::into),
                node_image: setting("NODE_IMAGE"),
            })),
            Some("existing") => {
                let named = setting("KUBECONFIG").zip(setting("CONTEXT"));
                let (kubeconfig, context) = named.ok_or_else(|| {
                    BadInput(
                        "the existing provider never uses the current context: give both \
                         --kubeconfig and --context, or QUEUEPROOF_KUBECONFIG and QUEUEPROOF_CONTEXT"
                            .into(),
                    )
                })?;
                Ok(Self::Existing(ExistingCluster {
                    disposable: setting("DISPOSABLE").is_some_and(|it| it == "1"),
                    push_to: setting("PUSH_TO"),
                    ..ExistingCluster::new(kubeconfig, &context)
                }))
            }
            Some(other) => Err(BadInput(format!(
                "QUEUEPROOF_PROVIDER is {other:?}, and must be embedded, kind or existing"
            ))),
        }
    }

    /// `embedded`, `kind` or `existing`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Kind(_) => "kind",
            Self::Existing(_) => "existing",
        }
    }

    /// The programs of `fixtures/tools.yaml` that it needs.
    pub fn programs(&self) -> &'static [&'static str] {
        match self {
            Self::Embedded => &[
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
                "etcd",
                "helm",
                "bwrap",
            ],
            Self::Kind(_) => &["kind", "helm"],
            Self::Existing(_) => &["helm"],
        }
    }
}
