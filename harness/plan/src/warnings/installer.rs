//! What follows from how Kueue was installed.

use queueproof_model::installation::InstalledBy;

use super::{Level, Upgrade, Warning, warn};

impl Upgrade<'_> {
    fn deployment(&self) -> String {
        let own = &self.cluster.installation;
        format!("Deployment/{}/{}", own.namespace, own.deployment)
    }

    pub(super) fn other_installer(&self) -> Option<Warning> {
        let own = &self.cluster.installation;
        let is_moved =
            (&*own.namespace, &*own.deployment) != ("kueue-system", "kueue-controller-manager");
        let by_hand = "Take the steps of plan.md through that.";
        let (harm, fix) = match own.installed_by {
            InstalledBy::Flux => ("Flux manages it, and would undo what the script does.", by_hand),
            InstalledBy::ArgoCd => {
                ("Argo CD manages it, and would undo what the script does.", by_hand)
            }
            InstalledBy::RenderedChart => (
                "It comes from a rendered chart, so there is no Helm release to upgrade.",
                "Take the steps of plan.md with what renders it.",
            ),
            InstalledBy::Manifests if is_moved && self.cluster.kustomization.is_none() => (
                "Upstream's manifests have another name or namespace, and would install a second Kueue.",
                "Give the folder that it was installed from with --kustomization.",
            ),
            InstalledBy::Helm | InstalledBy::Manifests => return None,
        };
        warn("other-installer", Level::Blocks, [self.deployment()], harm, fix)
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
