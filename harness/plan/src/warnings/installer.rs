//! What follows from how Kueue was installed.

use queueproof_model::{gitops::KUSTOMIZATION_LABEL, installation::InstalledBy, object::Object};
use serde_json::Value;

use super::{Level, Upgrade, Warning, ids, warn};
use crate::{route::alpha_kinds, steps::needs_downtime};

impl Upgrade<'_> {
    fn deployment(&self) -> String {
        let own = &self.cluster.installation;
        format!("Deployment/{}/{}", own.namespace, own.deployment)
    }

    pub(super) fn other_installer(&self) -> Option<Warning> {
        let own = &self.cluster.installation;
        let is_moved =
            (&*own.namespace, &*own.deployment) != ("kueue-system", "kueue-controller-manager");
        let is_reconciled = matches!(own.installed_by, InstalledBy::Flux | InstalledBy::ArgoCd);
        let (from, to) = self.ends();
        let obstacle = own.reconciled.as_ref().and_then(|it| it.obstacle.as_ref());
        let obstacle =
            obstacle.map(|it| format!("No patch can upgrade what installs it, as {it}."));
        let (harm, fix) = match own.installed_by {
            InstalledBy::Helm if own.umbrella_chart().is_some() => (
                "Its Helm release is of a larger chart, all else of which an upgrade to Kueue's would delete.",
                "Move Kueue to a release of its own first. For Hopsworks, `rehearse --platform` tries its runbook.",
            ),
            _ if let Some(harm) = &obstacle => {
                (harm.as_str(), "Change that first, or take the steps of plan.md in your own way.")
            }
            _ if is_reconciled && own.reconciled.is_none() => (
                "Flux or Argo CD would undo the script, and the input shows no HelmRelease or Application of Kueue's chart.",
                "If there is one, take the snapshot where it can be read. Otherwise take the steps of plan.md through your repository.",
            ),
            _ if is_reconciled && own.has_crds_in_git && !alpha_kinds(from, to).is_empty() => (
                "A Kustomization applies Kueue's CRDs, and would bring back the old ones while they are replaced.",
                "Mark them kustomize.toolkit.fluxcd.io/prune: disabled, and then take them out of Git with their kustomize.toolkit.fluxcd.io labels.",
            ),
            InstalledBy::RenderedChart => (
                "It comes from a rendered chart, so there is no Helm release to upgrade.",
                "Take the steps of plan.md with what renders it.",
            ),
            InstalledBy::Manifests if is_moved && self.cluster.kustomization.is_none() => (
                "Upstream's manifests have another name or namespace, and would install a second Kueue.",
                "Give the folder that it was installed from with --kustomization.",
            ),
            _ => return None,
        };
        warn("other-installer", Level::Blocks, [self.deployment()], harm, fix)
    }

    pub(super) fn of_reconcilers(&self) -> [Option<Warning>; 3] {
        let (own, to) =
            (self.cluster.installation.reconciled.clone().unwrap_or_default(), self.route.to());
        let named = |kind: &str, is_so: bool| {
            is_so.then(|| format!("{kind}/{}/{}", own.namespace, own.name))
        };
        let is_in_git = |it: &&Value| {
            it.label(KUSTOMIZATION_LABEL)
                .or(it.annotation("argocd.argoproj.io/tracking-id"))
                .is_some()
        };
        let is_outdated = |it: &&Value| {
            let by_git = it.list("metadata.managedFields").iter().filter(|it| {
                ["kustomize-controller", "argocd-controller"].contains(&it.text("manager"))
            });
            let mut versions = by_git.map(Object::version).chain([it.version()]);
            versions.any(|version| !to.api.reads(it.kind(), version))
                || self.choices.drops_topology_names && it.has("spec.topologyName")
        };
        [
            warn(
                "queues-in-git",
                Level::Decide,
                ids(self.cluster.of_kueue().filter(is_in_git).filter(is_outdated)),
                "Git has them in a form that the upgrade ends. Their sync will fail, or bring back the old form while the script converts them.",
                format!(
                    "Suspend what applies them, and resume it once their files are {} and have no topologyName that the script removes.",
                    to.api.stored
                ),
            ),
            warn(
                "rollback-past-no-return",
                Level::Handled,
                named(
                    "HelmRelease",
                    own.rolls_back && self.route.legs().any(|(old, new)| needs_downtime(old, new)),
                ),
                "If the upgrade is slow, Flux rolls back to a manager that can no longer read its objects.",
                "The commit turns remediation off. Turn it on again afterwards.",
            ),
            warn(
                "resources-finalizer",
                Level::Note,
                named("Application", own.has_resources_finalizer),
                "Deleting it deletes the manager and its webhooks. The queues stay, but nothing is admitted and new jobs start outside quota.",
                "Remove resources-finalizer.argocd.argoproj.io.",
            ),
        ]
    }

    pub(super) fn mirrored_image(&self) -> Option<Warning> {
        let image = &self.cluster.installation.image;
        let upstream = self.route.from.release.image.as_ref().map_or("", |it| &it.repository);
        let tags =
            Vec::from_iter(self.route.hops.iter().map(|it| it.tags[0].as_str())).join(" and ");
        warn(
            "mirrored-image",
            Level::Note,
            Some(self.deployment()).filter(|_| !image.is_empty() && !image.starts_with(upstream)),
            format!(
                "It runs {image}, and the script keeps that repository. A manager whose tag is missing there does not start."
            ),
            format!("Copy {tags} there first."),
        )
    }

    pub(super) fn changes_of_forks(&self) -> Option<Warning> {
        let (from, to) = self.ends();
        let new = Vec::from_iter(
            to.changes.iter().filter(|it| !from.changes.contains(it)).map(String::as_str),
        );
        let objects = Some(self.deployment()).filter(|_| !new.is_empty());
        warn(
            "own-row",
            Level::Note,
            objects,
            new.join(" "),
            "This comes from your own row of the release table, so weigh it yourself.",
        )
    }
}
