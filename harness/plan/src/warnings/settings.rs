//! The gates and settings that a later release refuses or loses.

use std::collections::BTreeMap;

use queueproof_model::{
    config::frameworks,
    jobs::{self, JobKind},
    object::Object,
    release::Trait,
};

use super::{Level, MANAGER, Upgrade, Warning, holds, warn};
use crate::settings::REMOVED;

impl Upgrade<'_> {
    pub(super) fn refused_gates(&self) -> Vec<Warning> {
        let mut found = Vec::new();
        for (name, wanted) in self.settings[0].gates() {
            let mut later = self.route.hops.iter().map(|it| &it.release).zip(&self.settings[1..]);
            let Some((release, settings)) =
                later.rfind(|it| it.1.gates().get(&name) != Some(&wanted))
            else {
                continue;
            };
            let renamed = release.gates.get(&name).and_then(|it| it.renamed.as_ref());
            let is_on = settings.is_on(renamed.unwrap_or(&name), release);
            let (level, fix) = match renamed {
                Some(new) if is_on == wanted => {
                    (Level::Handled, format!("The script sets {new} in its place."))
                }
                _ if is_on == wanted => {
                    (Level::Handled, "The script leaves it out, which changes nothing.".into())
                }
                _ => (
                    Level::Decide,
                    format!(
                        "The script does not keep it, so the feature will be {}. Make sure that your queues can do with that.",
                        if is_on { "on" } else { "off" }
                    ),
                ),
            };
            let harm = format!("{} refuses the feature gate {name}={wanted}.", release.title());
            found.extend(warn("gate-refused", level, [MANAGER], harm, fix));
        }
        let (to, own) = (self.route.to(), self.settings[0].gates());
        let is_added = |(name, is_on): &(String, bool)| {
            let needs = to.gates.get(name).map(|it| &it.needs[..]).unwrap_or_default();
            !is_on && !own.contains_key(name) && needs.iter().any(|it| own.get(it) == Some(&false))
        };
        let added = Vec::from_iter(
            self.last_settings().gates().into_iter().filter(is_added).map(|it| it.0),
        );
        found.extend(warn(
            "gate-needs-another",
            Level::Handled,
            added.first().map(|_| MANAGER),
            format!("{} turns on {}, and does not start as you have turned off a gate that is needed for that.", to.title(), added.join(", ")),
            "The script turns these off too.",
        ));
        found
    }

    pub(super) fn refused_settings(&self) -> [Option<Warning>; 4] {
        let ((from, to), start) = (self.ends(), &self.settings[0].config);
        let (whole, version) =
            (self.cluster.config.as_ref().unwrap_or(start), self.last_settings().config.version());
        let manager_if = |is_so: bool| is_so.then_some(MANAGER);
        let switched = ["waitForPodsReady.enable", "fairSharing.enable"];
        let old = Vec::from_iter(switched.into_iter().chain(REMOVED).filter(|it| whole.has(it)));
        let selects_pods = whole.has("integrations.podOptions");
        let names_pods = |key: &str, it: &serde_json::Value| {
            key == "pods" || ["name", "input"].contains(&key) && it == "pods"
        };
        [
            warn(
                "setting-refused",
                if selects_pods { Level::Decide } else { Level::Handled },
                manager_if(start.version() != version && !old.is_empty()),
                format!("The configuration becomes {version}, which has no {}.", old.join(" or ")),
                match selects_pods {
                    true => {
                        "The script leaves podOptions out, and converts the rest. Say which pods Kueue manages with managedJobsNamespaceSelector first."
                    }
                    false => {
                        "The script converts it, with the same features on and the old defaults."
                    }
                },
            ),
            warn(
                "setting-refused",
                Level::Blocks,
                manager_if(
                    self.is_new(Trait::RefusesNeedlessExclusions)
                        && start.text("resources.quotaCheckStrategy") == "IgnoreUndeclared"
                        && !start.list("resources.excludeResourcePrefixes").is_empty(),
                ),
                format!(
                    "{} does not start with both quotaCheckStrategy IgnoreUndeclared and excludeResourcePrefixes.",
                    to.title()
                ),
                "Remove one of them.",
            ),
            warn(
                "setting-refused",
                Level::Blocks,
                manager_if(
                    self.is_new(Trait::RefusesMappedPods)
                        && holds(&start["resources"], &names_pods),
                ),
                format!(
                    "{} does not start if a transformation or a device class mapping names the resource pods.",
                    to.title()
                ),
                "Give that resource another name.",
            ),
            warn(
                "setting-refused",
                Level::Decide,
                manager_if(version != to.api.config && from.api.config != to.api.config),
                format!(
                    "The configuration of {} is {}, and queueproof cannot convert yours from {version}.",
                    to.title(),
                    to.api.config
                ),
                "A rehearsal shows whether the new manager still reads it.",
            ),
        ]
    }

    pub(super) fn kinds_dropped(&self) -> Option<Warning> {
        let target = self.route.hops.last()?;
        let default = frameworks(&target.default_config);
        let of_jobs = self.cluster.jobs().filter_map(|it| Some((it.id(), jobs::framework_of(it)?)));
        let workloads = self.cluster.all("Workload").filter(|it| !it.is("Finished"));
        let of_owners = workloads.filter_map(|workload| {
            let owner = workload.controller()?;
            let kind = JobKind::of(owner)?;
            Some((kind.id(workload.namespace(), owner.text("name")), kind.integration?))
        });
        // A configuration of the user's own stays as it is under any `helm upgrade`.
        let by_default = frameworks(&self.route.from.default_config);
        let is_dropped = |it: &str| {
            self.settings[0].queues(it) && by_default.contains(&it) && !default.contains(&it)
        };
        let dropped = BTreeMap::from_iter(of_jobs.chain(of_owners).filter(|it| is_dropped(it.1)));
        let mut names = Vec::from_iter(dropped.values().copied());
        names.sort_unstable();
        names.dedup();
        warn(
            "kind-not-queued",
            Level::Handled,
            dropped.keys(),
            format!(
                "By default {} no longer queues {}. Such jobs would start without quota, or stay suspended.",
                target.release.title(),
                names.join(", ")
            ),
            "The script keeps your integrations.frameworks. Keep that list in your own values too.",
        )
    }
}
