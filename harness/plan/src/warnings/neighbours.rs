//! What a later release needs of Kubernetes, of other controllers and of other clusters.

use queueproof_model::object::{Object, PROVISIONING_CONTROLLER};

use super::{
    rule::{Found, Level, Note, Rule, WarningId, by_notes, objects_of, warn},
    upgrade::{Upgrade, among_the_queues, among_the_work, ids, manager_if},
};

const PROVISIONING: &str = "autoscaling.x-k8s.io/v1";

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("kubernetes-too-old"),
        harm: "The new manager crashes, or is not supported, on your version of Kubernetes.",
        handling: "It does not begin if the manager would not start.",
        find: crashes_without_dra,
        notes: &[
            Note {
                since: &["0.13.0"],
                says: "The flow control of the visibility API needs Kubernetes 1.29.",
                affects: |it| it.deployment_if(is_older(it, 29)),
                unseen: version_unseen,
                advice: Some((Level::Decide, "Upgrade Kubernetes first.")),
            },
            Note {
                since: &["0.15.0"],
                says: "Dynamic resource allocation needs Kubernetes 1.34.",
                affects: |it| manager_if(uses_dra(it) && is_older(it, 34)),
                unseen: |it| {
                    version_unseen(it).filter(|_| uses_dra(it) || it.cluster.config.is_none())
                },
                advice: Some((Level::Blocks, "Upgrade Kubernetes first.")),
            },
            Note {
                since: &["0.20.0"],
                says: "Upstream supports only Kubernetes 1.34 and later.",
                affects: |it| it.deployment_if(is_older(it, 34)),
                unseen: version_unseen,
                advice: Some((
                    Level::Decide,
                    "Upgrade Kubernetes first. A rehearsal does not run your version of it.",
                )),
            },
        ],
    },
    Rule {
        id: WarningId("autoscaler-too-old"),
        harm: "Jobs behind a provisioning check are never admitted, or get no nodes, while the manager stays healthy.",
        handling: "It does not begin if the snapshot shows that the API is not served.",
        find: provisioning_not_served,
        notes: &[
            Note {
                since: &["0.13.0"],
                says: "ProvisioningRequests are made as autoscaling.x-k8s.io/v1.",
                affects: |it| objects_of(provisioning_not_served(it)),
                unseen: among_the_queues,
                advice: None,
            },
            Note {
                since: &["0.14.0"],
                says: "Pods get their ProvisioningRequest's annotations only under autoscaling.x-k8s.io, and no longer under cluster-autoscaler.kubernetes.io.",
                affects: provisioning_checks,
                unseen: among_the_queues,
                advice: Some((
                    Level::Note,
                    "If a controller of your own provisions the nodes, have it read the new ones.",
                )),
            },
        ],
    },
    Rule {
        id: WarningId("trainer-too-old"),
        harm: "The new manager cannot handle the TrainJobs of an older Kubeflow Trainer.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            trainer(&["0.14.5"], "TrainJobs need Kubeflow Trainer 2.1 or later."),
            trainer(
                &["0.20.0"],
                "TrainJobs need Kubeflow Trainer 2.3, whose API differs from that of 2.2.",
            ),
        ],
    },
];

/// Whether the input shows a Kubernetes older than 1.`minor`.
fn is_older(upgrade: &Upgrade, minor: u64) -> bool {
    let version = upgrade.cluster.installation.kubernetes.as_deref();
    version.and_then(|it| it.split('.').nth(1)?.parse::<u64>().ok()).is_some_and(|it| it < minor)
}

fn version_unseen(upgrade: &Upgrade) -> Option<&'static str> {
    upgrade.cluster.installation.kubernetes.is_none().then_some("kubectl version")
}

fn uses_dra(upgrade: &Upgrade) -> bool {
    upgrade.settings[0].gates().get("DynamicResourceAllocation") == Some(&true)
}

fn crashes_without_dra(upgrade: &Upgrade) -> Vec<Found> {
    let crashes =
        upgrade.route.hops.iter().any(|it| it.release.version == semver::Version::new(0, 19, 0));
    let level = match upgrade.cluster.installation.serves("resource.k8s.io/v1") {
        Some(true) => return Vec::new(),
        Some(false) => Level::Blocks,
        None => Level::Decide,
    };
    let objects =
        upgrade.deployment_if(crashes && upgrade.ends().0.version < upgrade.route.to().version);
    let harm = "Kueue 0.19.0 crashes at its start unless resource.k8s.io/v1 is served, as it is from Kubernetes 1.34.";
    let fix = "Go to 0.19.1 or later, which mends that.";
    warn(level, objects, harm, fix)
}

fn provisioning_checks(upgrade: &Upgrade) -> Vec<String> {
    let checks = upgrade.cluster.all("AdmissionCheck");
    ids(checks.filter(|it| it.text("spec.controllerName") == PROVISIONING_CONTROLLER))
}

fn provisioning_not_served(upgrade: &Upgrade) -> Vec<Found> {
    let ((from, to), first) = (upgrade.ends(), semver::Version::new(0, 13, 0));
    let (level, fix) = match upgrade.cluster.installation.serves(PROVISIONING) {
        _ if from.version >= first || to.version < first => return Vec::new(),
        Some(true) => return Vec::new(),
        Some(false) => (
            Level::Blocks,
            "Your cluster does not serve it. Upgrade the cluster autoscaler to 1.31.1 or later first.",
        ),
        None => (
            Level::Decide,
            "Make sure that `kubectl api-versions` lists it. The cluster autoscaler has it from 1.31.1.",
        ),
    };
    let harm = format!(
        "{} makes ProvisioningRequests as {PROVISIONING}. If that is not served, no job behind these checks is admitted again, and the manager stays healthy.",
        to.title()
    );
    warn(level, provisioning_checks(upgrade), harm, fix)
}

const fn trainer(since: &'static [&'static str], says: &'static str) -> Note {
    Note {
        since,
        says,
        affects: |it| it.jobs("TrainJob"),
        unseen: |it| match it.cluster.installation.serves("trainer.kubeflow.org/v1alpha1") {
            Some(true) => {
                Some("kubectl get deployments --all-namespaces --output wide | grep trainer")
            }
            _ => among_the_work(it),
        },
        advice: Some((
            Level::Decide,
            "Make sure that your Trainer is that new before you upgrade.",
        )),
    }
}
