//! What a snapshot holds beside Kueue's objects. It is compared where both dumps have it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{are_alike, is_live, is_snapshot, lost, snapshot_status};
use crate::{
    Check,
    checks::{Tally, manager},
    diff::differences,
    dump::{Packed, of_kind},
    health::Health,
    jobs::JOB_FRAMEWORK,
    object::{MANAGER_CONFIG_KEY, Object, take},
    placement::selects,
    yaml,
};

pub(super) fn compare(before: &[Packed], after: &[Packed], tally: &mut Tally) {
    namespaces(before, after, tally);
    // Every cluster has the system's own, so a dump that lacks them has only left them out.
    for class in
        lost(before, after, "PriorityClass").iter().filter(|it| !it.id.name.starts_with("system-"))
    {
        let message = "is gone, so no pod that names it can be made";
        tally.violation(Check::ObjectsKept, &class.id, message.into());
    }
    let classes = by_name(after, "PriorityClass");
    for (name, old) in by_name(before, "PriorityClass") {
        if let Some(new) = classes.get(name).filter(|it| it["value"] != old["value"]) {
            let message = format!("value was {} and is {}", old["value"], new["value"]);
            tally.note(Check::MeaningKept, old.id(), message);
        }
    }
    if let Some((old, new)) = settings(before).zip(settings(after)) {
        compare_settings(old, new, tally);
    }
}

/// Returns a remark if the later dump cannot tell whether Kueue runs.
pub(super) fn manager(before: &[Packed], after: &[Packed], tally: &mut Tally) -> Option<String> {
    let health = snapshot_status(after).and_then(|it| serde_json::from_value::<Health>(it).ok());
    let would_show = is_snapshot(after) || is_live(after) && are_alike(before, after);
    match health {
        Some(health) => manager::is_healthy(&health, tally),
        // It holds the settings for as long as there is a manager's Deployment.
        None if would_show && settings(before).is_some() && settings(after).is_none() => {
            manager::is_gone(tally)
        }
        None => {
            return Some("Not judged: whether the manager runs and its webhooks can be reached. `queueproof snapshot` records that.".into());
        }
    }
    None
}

fn by_name<'a>(all: &'a [Packed], kind: &str) -> BTreeMap<&'a str, Value> {
    of_kind(all, kind).map(|it| (it.id.name.as_str(), it.open())).collect()
}

/// A namespace's labels matter where a ClusterQueue selects by them.
fn namespaces(before: &[Packed], after: &[Packed], tally: &mut Tally) {
    let [old, new] = [before, after].map(|it| by_name(it, "Namespace"));
    let queues = BTreeMap::from_iter(of_kind(after, "ClusterQueue").map(|it| (&*it.id.name, it)));
    let is_relabelled = |name: &str| {
        let [old, new] = [&old, &new].map(|all| all.get(name).map(|it| it.at("metadata.labels")));
        old != new
    };
    for local in of_kind(after, "LocalQueue").filter(|it| is_relabelled(&it.id.namespace)) {
        let local = local.open();
        let Some(queue) = queues.get(local.text("spec.clusterQueue")).map(|it| it.open()) else {
            continue;
        };
        let is_taken = |all: &BTreeMap<_, Value>| {
            // One that someone wrote lacks the label that the server adds.
            let namespace = all
                .get(local.namespace())
                .filter(|it| it.label("kubernetes.io/metadata.name").is_some())?;
            Some(selects(queue.at("spec.namespaceSelector"), namespace.at("metadata.labels")))
        };
        if (is_taken(&old), is_taken(&new)) == (Some(true), Some(false)) {
            let message = format!("has lost the labels by which {} selects it", queue.id());
            tally.violation(
                Check::MeaningKept,
                format!("Namespace/{}", local.namespace()),
                message,
            );
        }
    }
}

pub(super) fn settings(all: &[Packed]) -> Option<Value> {
    let map = of_kind(all, "ConfigMap").next()?.open();
    yaml::parse(map["data"][MANAGER_CONFIG_KEY].as_str()?).ok()
}

/// Charts differ in their defaults and versions in their spelling, so these are for a person to weigh.
fn compare_settings(mut old: Value, mut new: Value, tally: &mut Tally) {
    let [had, has] = [&mut old, &mut new].map(|it| {
        take(it, "apiVersion");
        take(it, "integrations.frameworks").unwrap_or_default()
    });
    let is_kept = |it: &&Value| has.as_array().is_some_and(|all| all.contains(it));
    for dropped in had.as_array().into_iter().flatten().filter(|it| !is_kept(it)) {
        let message = format!("no longer queues {}", dropped.as_str().unwrap_or_default());
        // No chart leaves this one out.
        match dropped == JOB_FRAMEWORK {
            true => tally.violation(Check::SettingsKept, "Configuration", message),
            false => tally.note(Check::SettingsKept, "Configuration", message),
        }
    }
    for difference in differences(&old, &new) {
        tally.difference(
            Check::SettingsKept,
            "Configuration",
            difference,
            Some("which may be meant"),
        );
    }
}
