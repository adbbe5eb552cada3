//! What an upgrade does in one hop, forwards or back, and what each of its steps writes.

use queueproof_model::{
    config::TOPOLOGY_GATE,
    release::{Release, Trait},
};
use serde::{Deserialize, Serialize};

use crate::{
    cluster::ClusterDescription,
    route::{Route, Stop, alpha_kinds},
    settings::{Choices, ManagerSettings},
    skew::{Drain, Side, dispatching},
};

/// A step looks at the cluster, and does only what is left to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Step {
    MoveOwnerReferences,
    /// Goes on only if a MultiKueue manager has none of this work.
    Drain {
        work: Drain,
    },
    /// Stores objects as `version`. With `retired`, nothing is left that names that version.
    Rewrite {
        version: String,
        retired: Option<String>,
    },
    FreeStatefulPods,
    MarkReady,
    DropTopologyNames,
    RestoreTopologyNames,
    GuardQuota,
    Pause,
    Stop,
    ConvertAlpha {
        kinds: Vec<String>,
    },
    /// On the way back, takes a version that the old release lacks out of the CRDs.
    RemoveVersion {
        version: String,
    },
    Start,
    RefreshCollector,
}

/// The way from one release to a neighbour.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Steps {
    /// While the release that is left still serves.
    pub before: Vec<Step>,
    /// Once these have begun, they are either finished or undone.
    pub switch: Vec<Step>,
    /// While the next release serves.
    pub after: Vec<Step>,
    /// Only in a run that stops here, since a later hop of the plan does the same.
    pub if_last: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hop {
    pub forward: Steps,
    pub back: Steps,
}

impl Steps {
    pub fn all(&self) -> impl Iterator<Item = &Step> {
        self.before.iter().chain(&self.switch).chain(&self.after)
    }
}

impl Step {
    /// `from` and `to` name the releases of its hop.
    pub fn title(&self, from: &str, to: &str) -> String {
        match self {
            Self::MoveOwnerReferences => format!("move ownerReferences to the API of {to}"),
            Self::Rewrite { version, retired: None } => format!("store every object as {version}"),
            Self::Rewrite { version, retired: Some(retired) } => {
                format!("store every object as {version}, and move managedFields from {retired}")
            }
            Self::Drain { work } => format!("make sure that {} has ended", work.what()),
            Self::FreeStatefulPods => "take Kueue's finalizer off the pods of StatefulSets".into(),
            Self::MarkReady => "mark admitted Workloads as ready".into(),
            Self::DropTopologyNames => "take topologyName off the flavors".into(),
            Self::RestoreTopologyNames => "give the flavors their topologyName again".into(),
            Self::GuardQuota => {
                "keep a new leader from admitting before it knows the Cohorts".into()
            }
            Self::Pause => "commit pause.yaml".into(),
            Self::Stop => format!("stop Kueue {from}"),
            Self::ConvertAlpha { kinds } => format!("convert each {}", kinds.join(" and ")),
            Self::RemoveVersion { version } => format!("take {version} out of the CRDs"),
            Self::Start => format!("start Kueue {to}"),
            Self::RefreshCollector => format!("move the garbage collector to the API of {to}"),
        }
    }

    /// What the step writes, for a person who reviews the plan. `installs` is what the installer writes.
    pub(crate) fn writes(&self, installs: &str) -> String {
        const COLLECTOR: &str = "Turns the version that ends off and on in Kueue's CRDs, makes and deletes a few ConfigMaps, \
            and patches each object of those kinds once. Patches the ownerReferences of what Workloads own twice.";
        match self {
            Self::MoveOwnerReferences => "Patches each object, of any kind, that names one of Kueue's as its owner in a version that ends.".into(),
            Self::Rewrite { retired: None, .. } => "Patches each object of Kueue's once, and then storedVersions in the status of its CRD.".into(),
            Self::Rewrite { .. } => format!("{COLLECTOR} Sets the stored version in those CRDs, and exempts its own writes from Kueue's webhooks until the next release serves."),
            Self::Drain { .. } => "Nothing. If some is left, the hop is undone.".into(),
            Self::FreeStatefulPods => "Patches the finalizers of those pods.".into(),
            Self::MarkReady => "Adds the condition PodsReady to the status of each admitted Workload that lacks it.".into(),
            Self::DropTopologyNames | Self::RestoreTopologyNames => "Patches those flavors. Their CRD is without its rule against that meanwhile.".into(),
            Self::GuardQuota => "If a Cohort has a parent or quota, makes the ValidatingAdmissionPolicy kueue-upgrade and its binding. \
                They are deleted once the new manager has led for one lease.".into(),
            Self::Pause => "Nothing. It waits for your commit, which keeps the reconciler from undoing the next steps.".into(),
            Self::Stop => "Scales the manager's Deployment to 0.".into(),
            Self::ConvertAlpha { .. } => "Gives their CRDs both versions, and patches each object, which keeps its UID, owners and finalizers. \
                Kueue's webhook configurations exempt these writes meanwhile.".into(),
            Self::RemoveVersion { .. } => "Applies the old CRDs, and patches each object that was written since it was stored again. \
                Kueue's webhook configurations exempt these writes meanwhile.".into(),
            Self::Start => format!("{installs} Scales the manager's Deployment up, if it was stopped."),
            Self::RefreshCollector => COLLECTOR.into(),
        }
    }
}

/// The versions that a release serves and the next does not.
pub(crate) fn dropped_versions<'a>(old: &'a Release, new: &Release) -> Vec<&'a str> {
    let served = old.api.converts.iter().chain([&old.api.stored]).map(String::as_str);
    served.filter(|it| !new.api.reads("Workload", it)).collect()
}

/// An old manager cannot answer for a version that is new, nor run without its CRDs.
/// Nor does a change of its configuration alone restart it.
pub(crate) fn needs_downtime(old: &Release, Stop { release: new, is_again, .. }: &Stop) -> bool {
    let is_new = |version: &String| !old.api.reads("Workload", version);
    *is_again
        || old.api.stored != new.api.stored
        || new.api.converts.iter().any(is_new)
        || !alpha_kinds(old, new).is_empty()
}

/// `settings` are those of each stop, the first too.
pub(crate) fn of(
    route: &Route,
    settings: &[ManagerSettings],
    choices: &Choices,
    cluster: &ClusterDescription,
) -> Vec<Hop> {
    let by_commits = cluster.installation.reconciled.is_some();
    let dispatches = !dispatching(cluster.all("AdmissionCheck")).is_empty();
    let mut hops = Vec::new();
    for (index, (old, new)) in route.legs().enumerate() {
        let ends = [(&settings[index], old), (&settings[index + 1], new)];
        let (mut forward, mut back) = (Steps::default(), Steps::default());
        let alpha = Vec::from_iter(alpha_kinds(old, new).into_iter().map(String::from));
        let (ending, beginning) = (dropped_versions(old, new), dropped_versions(new, old));
        let rewrite = |to: &Release, retired: Option<&str>| Step::Rewrite {
            version: to.api.stored.clone(),
            retired: retired.map(Into::into),
        };

        if !alpha.is_empty() || !ending.is_empty() {
            forward.before.push(Step::MoveOwnerReferences);
        }
        forward.before.extend(ending.iter().map(|it| rewrite(old, Some(it))));
        if new.gains(Trait::StrandsStatefulPods, old) {
            forward.before.push(Step::FreeStatefulPods);
        }
        if !alpha.is_empty() || !beginning.is_empty() {
            back.before.push(Step::MoveOwnerReferences);
            back.after.push(Step::RefreshCollector);
        }
        back.before.extend(beginning.iter().map(|it| rewrite(old, Some(it))));
        match ends.map(|(settings, release)| settings.waits_for_pods(release)) {
            [false, true] => forward.before.push(Step::MarkReady),
            [true, false] => back.before.push(Step::MarkReady),
            _ => {}
        }
        if choices.drops_topology_names
            && ends.map(|(settings, release)| settings.is_on(TOPOLOGY_GATE, release))
                == [false, true]
        {
            forward.before.push(Step::DropTopologyNames);
            back.after.insert(0, Step::RestoreTopologyNames);
        }

        let [first, second] = ends.map(|(it, release)| Side { release, settings: Some(it) });
        let drains = [Drain::for_manager(first, second), Drain::for_manager(second, first)];
        for (steps, drain) in [&mut forward, &mut back].into_iter().zip(drains) {
            steps.before.push(Step::GuardQuota);
            if needs_downtime(old, &route.hops[index]) {
                steps.switch.extend(by_commits.then_some(Step::Pause));
                steps.switch.push(Step::Stop);
            }
            // With no manager, the API server takes no new job.
            steps.switch.extend(drain.filter(|_| dispatches).map(|work| Step::Drain { work }));
            if !alpha.is_empty() {
                steps.switch.push(Step::ConvertAlpha { kinds: alpha.clone() });
            }
        }
        back.switch
            .extend(beginning.iter().map(|it| Step::RemoveVersion { version: (*it).into() }));
        forward.switch.push(Step::Start);
        back.switch.push(Step::Start);

        forward.after.extend((!alpha.is_empty()).then_some(Step::RefreshCollector));
        if old.api.stored != new.api.stored {
            let is_last = index + 1 == route.hops.len();
            let steps = if is_last { &mut forward.after } else { &mut forward.if_last };
            steps.push(rewrite(new, None));
        }
        hops.push(Hop { forward, back });
    }
    hops
}
