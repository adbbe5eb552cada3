//! What follows from how Kueue was installed.

use queueproof_model::{
    gitops::{KUSTOMIZATION_LABEL, Reconciled},
    installation::InstalledBy,
    object::Object,
};
use serde_json::Value;

use super::{
    rule::{Found, Level, Note, Rule, WarningId, by_notes, warn},
    upgrade::{Upgrade, among_the_values, ids, nothing_known},
};
use crate::{route::alpha_kinds, steps::needs_downtime};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: WarningId("other-installer"),
        harm: "Kueue is installed in a way that the upgrade cannot follow, such as by an operator, as a cloud's add-on or inside a larger chart.",
        handling: "It does not begin.",
        find: |it| it.other_installer(),
        notes: &[],
    },
    Rule {
        id: WarningId("values-unknown"),
        harm: "A later chart ignores one of your Helm values, or does not render with it.",
        handling: "It does not begin if a chart does not render.",
        find: |it| {
            let harm = "A later chart of the route does not have these values, or has them in another form.";
            let fix = "Set them as that chart does, in the plan's values-VERSION.yaml. A null there takes the old one away.";
            warn(Level::Decide, it.unknown_values(), harm, fix)
        },
        notes: &[Note {
            since: &["0.13.0"],
            says: "The images of KueueViz are each set by a repository and a tag.",
            affects: |it| {
                let values = it.unknown_values().into_iter();
                values.filter(|it| it.to_lowercase().starts_with("kueueviz")).collect()
            },
            unseen: among_the_values,
            advice: None,
        }],
    },
    Rule {
        id: WarningId("flag-refused"),
        harm: "The manager does not start with an argument that it has lost.",
        handling: "It does not begin.",
        find: by_notes,
        notes: &[Note {
            since: &["0.18.0"],
            says: "The manager no longer has the flag --visibility-server-port.",
            affects: |it| {
                let mut flags = it.cluster.installation.flags.iter().flatten();
                it.deployment_if(flags.any(|it| it == "visibility-server-port"))
            },
            unseen: |it| {
                it.cluster.installation.flags.is_none().then_some("kubectl get deployments --all-namespaces --output yaml | grep visibility-server-port")
            },
            advice: Some((
                Level::Blocks,
                "Take it out of the manager's arguments. The port is then the setting visibilityServer.bindPort.",
            )),
        }],
    },
    Rule {
        id: WarningId("leftovers-conflict"),
        harm: "An object of an earlier installation is in the way of the new one.",
        handling: "Nothing.",
        find: by_notes,
        notes: &[
            Note {
                since: &["0.13.1"],
                says: "With kustomize and cert-manager, the Certificate kueue-metrics-certs must be deleted, as it gets another name.",
                affects: nothing_known,
                unseen: |it| {
                    it.cluster.installation.helm_release.is_none().then_some(
                        "kubectl get certificates --all-namespaces | grep kueue-metrics-certs",
                    )
                },
                advice: None,
            },
            Note {
                since: &["0.17.6", "0.18.2", "0.19.0"],
                says: "The hooks of an older kueue-populator chart must be deleted before that chart is upgraded.",
                affects: nothing_known,
                unseen: |_| Some("helm list --all-namespaces | grep kueue-populator"),
                advice: None,
            },
        ],
    },
    Rule {
        id: WarningId("queues-in-git"),
        harm: "The sync of your queues fails, or brings back their old form.",
        handling: "Nothing.",
        find: |it| it.queues_in_git(),
        notes: &[],
    },
    Rule {
        id: WarningId("rollback-past-no-return"),
        harm: "Flux rolls back to a manager that can no longer read its objects.",
        handling: "Its commit turns remediation off.",
        find: |upgrade| {
            let stops = upgrade
                .route
                .stops()
                .zip(&upgrade.route.hops)
                .any(|(old, new)| needs_downtime(&old.release, new));
            let objects = upgrade.reconciled_if("HelmRelease", |it| it.rolls_back && stops);
            let harm = "If the upgrade is slow, Flux rolls back to a manager that can no longer read its objects.";
            let fix = "The commit turns remediation off. Turn it on again afterwards.";
            warn(Level::Handled, objects, harm, fix)
        },
        notes: &[],
    },
    Rule {
        id: WarningId("resources-finalizer"),
        harm: "Deleting Argo CD's Application deletes the manager.",
        handling: "Nothing.",
        find: |upgrade| {
            let objects = upgrade.reconciled_if("Application", |it| it.has_resources_finalizer);
            let harm = "Deleting it deletes the manager and its webhooks. The queues stay, but nothing is admitted and new jobs start outside quota.";
            let fix = "Remove resources-finalizer.argocd.argoproj.io.";
            warn(Level::Note, objects, harm, fix)
        },
        notes: &[],
    },
    Rule {
        id: WarningId("mirrored-image"),
        harm: "Your registry may lack the new image.",
        handling: "It keeps your repository, and does not begin unless a node can pull the image.",
        find: |it| it.mirrored_image(),
        notes: &[],
    },
    Rule {
        id: WarningId("own-row"),
        harm: "Your own row of the release table lists `changes`.",
        handling: "Nothing.",
        find: |upgrade| {
            let (from, to) = upgrade.ends();
            let new = to.changes.iter().filter(|it| !from.changes.contains(it));
            let new = Vec::from_iter(new.map(String::as_str));
            let fix = "This comes from your own row of the release table, so weigh it yourself.";
            warn(Level::Note, upgrade.deployment_if(!new.is_empty()), new.join(" "), fix)
        },
        notes: &[],
    },
];

impl Upgrade<'_> {
    fn other_installer(&self) -> Vec<Found> {
        let own = &self.cluster.installation;
        let is_moved =
            (&*own.namespace, &*own.deployment) != ("kueue-system", "kueue-controller-manager");
        let is_reconciled = matches!(own.installed_by, InstalledBy::Flux | InstalledBy::ArgoCd);
        let (from, to) = self.ends();
        let obstacle = own.reconciled.as_ref().and_then(|it| it.obstacle.as_ref());
        let obstacle =
            obstacle.map(|it| format!("No patch can upgrade what installs it, as {it}."));
        let managed = own.managed_by.as_ref().map(|it| {
            format!(
                "It is managed by {it}, which would undo an upgrade that is made by other means."
            )
        });
        let (harm, fix) = match own.installed_by {
            _ if let Some(harm) = &managed => (
                harm.as_str(),
                "Upgrade it through that operator or add-on. The other warnings still hold, but what they say of the script is then yours to do.",
            ),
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
            _ => return Vec::new(),
        };
        warn(Level::Blocks, self.deployment_if(true), harm, fix)
    }

    /// The HelmRelease or the Application, if that is so.
    fn reconciled_if(&self, kind: &str, is_so: impl Fn(&Reconciled) -> bool) -> Option<String> {
        let own = self.cluster.installation.reconciled.as_ref().filter(|it| is_so(it))?;
        Some(format!("{kind}/{}/{}", own.namespace, own.name))
    }

    fn queues_in_git(&self) -> Vec<Found> {
        let to = self.route.to();
        let marks = [KUSTOMIZATION_LABEL, "argocd.argoproj.io/tracking-id"];
        let is_in_git = |it: &Value| it.label(marks[0]).or(it.annotation(marks[1])).is_some();
        let is_outdated = |it: &Value| {
            let by_git = it.list("metadata.managedFields").iter().filter(|it| {
                ["kustomize-controller", "argocd-controller"].contains(&it.text("manager"))
            });
            let mut versions = by_git.map(Object::version).chain([it.version()]);
            versions.any(|version| !to.api.reads(it.kind(), version))
                || self.choices.drops_topology_names && it.has("spec.topologyName")
        };
        let marked = marks.into_iter().flat_map(|mark| self.cluster.of_kueue(mark));
        let harm = "Git has them in a form that the upgrade ends. Their sync will fail, or bring back the old form while the script converts them.";
        let fix = format!(
            "Suspend what applies them, and resume it once `queueproof convert --to {}` has rewritten their files, and those have no topologyName that the script removes.",
            to.name
        );
        warn(Level::Decide, ids(marked.filter(|it| is_in_git(it) && is_outdated(it))), harm, fix)
    }

    /// The values of the user's that today's chart has, and that a later one lacks or has in another form.
    fn unknown_values(&self) -> Vec<String> {
        let (own, old) = (self.cluster.values.as_ref(), &self.route.from.default_values);
        let later = self.route.hops.iter().map(|it| &it.default_values).filter(|it| !it.is_null());
        later
            .flat_map(|new| own.into_iter().flat_map(move |own| unknown_in(own, old, new)))
            .collect()
    }

    fn mirrored_image(&self) -> Vec<Found> {
        let image = &self.cluster.installation.image;
        let upstream = self.route.from.release.image.as_ref().map_or("", |it| &it.repository);
        let tags =
            Vec::from_iter(self.route.hops.iter().map(|it| it.tags[0].as_str())).join(" and ");
        let objects = self.deployment_if(!image.is_empty() && !image.starts_with(upstream));
        let harm = format!(
            "It runs {image}, and the script keeps that repository. A manager whose tag is missing there does not start."
        );
        let fix = format!("Copy {tags} there first.");
        warn(Level::Note, objects, harm, fix)
    }
}

fn unknown_in(own: &Value, old: &Value, new: &Value) -> Vec<String> {
    let of_field = |(key, own): (&String, &Value)| match (old.get(key), new.get(key)) {
        (None, _) => Vec::new(),
        // An empty map stands for one whose keys are the user's.
        (_, None) if new.as_object().is_some_and(|it| !it.is_empty()) => vec![key.clone()],
        (Some(old), Some(new)) if old.is_object() && new.is_object() => {
            unknown_in(own, old, new).into_iter().map(|it| format!("{key}.{it}")).collect()
        }
        (Some(old), Some(new)) if old.is_string() && new.is_object() => vec![key.clone()],
        _ => Vec::new(),
    };
    own.as_object().into_iter().flatten().filter(|it| !it.1.is_null()).flat_map(of_field).collect()
}
