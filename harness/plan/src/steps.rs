//! What the script does, in order.

use queueproof_model::{object::KINDS, release::Release};

use crate::{
    route::{Route, alpha_kinds},
    settings::{Choices, Settings},
};

/// The known deviation of a release that never removes an old release's finalizer.
pub(crate) const STUCK_PODS: &str = "statefulset-pods-stuck";

pub(crate) struct Step {
    pub(crate) title: String,
    /// A function of the script's, with its arguments.
    pub(crate) command: Vec<String>,
    /// Whether it is run until it succeeds, as others may write the same objects.
    pub(crate) is_repeated: bool,
    /// Whether the release before it cannot simply be put back once it has begun.
    pub(crate) is_final: bool,
}

fn step(title: impl Into<String>, command: &[&str]) -> Step {
    let command = command.iter().map(|it| it.to_string()).collect();
    Step { title: title.into(), command, is_repeated: false, is_final: false }
}

fn repeated(title: impl Into<String>, command: &[&str]) -> Step {
    Step { is_repeated: true, ..step(title, command) }
}

/// The versions that a release serves and the next does not.
pub(crate) fn dropped_versions<'a>(old: &'a Release, new: &Release) -> Vec<&'a str> {
    old.api
        .converts
        .iter()
        .map(String::as_str)
        .filter(|it| !new.api.reads("Workload", it))
        .collect()
}

/// An old manager cannot answer for a version that is new, nor run without its CRDs.
pub(crate) fn needs_downtime(old: &Release, new: &Release) -> bool {
    let is_new = |version: &String| !old.api.reads("Workload", version);
    old.api.stored != new.api.stored
        || new.api.converts.iter().any(is_new)
        || !alpha_kinds(old, new).is_empty()
}

/// `settings` are those of each stop, the first too.
pub(crate) fn of(
    route: &Route,
    settings: &[Settings],
    choices: &Choices,
    by_commits: bool,
) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, (old, new)) in route.legs().enumerate() {
        let (stored, version) = (old.api.stored.as_str(), new.version.to_string());
        let is_on = |gate| {
            [(index, old), (index + 1, new)].map(|(at, release)| settings[at].is_on(gate, release))
        };
        for dropped in dropped_versions(old, new) {
            if index == 0 {
                steps.push(repeated(
                    format!("store every object as {stored}"),
                    &["migrate_storage"],
                ));
            }
            let title = format!("move managedFields from {dropped} to {stored}");
            steps.push(repeated(title, &["move_managed_fields", dropped, stored]));
        }
        if new.deviates_by(STUCK_PODS) && !old.deviates_by(STUCK_PODS) {
            steps.push(repeated(
                "take Kueue's finalizer off the pods of StatefulSets",
                &["free_stateful_pods"],
            ));
        }
        if settings[index + 1].waits_for_pods(new) && !settings[index].waits_for_pods(old) {
            steps.push(repeated("mark admitted Workloads as ready", &["mark_ready", stored]));
        }

        let (mut names, mut what) = (Vec::new(), Vec::new());
        let alpha = alpha_kinds(old, new);
        for (kind, plural) in KINDS.iter().filter(|it| alpha.contains(&it.0)) {
            names.push(format!("each {kind}"));
            what.push(format!("{plural}/{}", new.api.stored_version(kind)));
        }
        if choices.drops_topology_names
            && is_on(queueproof_model::config::TOPOLOGY_GATE) == [false, true]
        {
            names.push("each flavor with a topologyName".into());
            what.push("flavors".into());
        }
        if needs_downtime(old, new) || !what.is_empty() {
            steps.extend(by_commits.then(|| step("commit commit-pause.yaml", &["pause"])));
            steps.push(step(format!("stop Kueue {}", old.name), &["stop_manager"]));
        }
        if !what.is_empty() {
            let (names, what) = (names.join(", "), Vec::from_iter(what.iter().map(String::as_str)));
            steps.push(step(format!("save {names}"), &[&["save_objects"], &what[..]].concat()));
            let again = step(
                "delete them, and make them again",
                &[&["make_again", &version], &what[..]].concat(),
            );
            steps.push(Step { is_final: true, ..again });
        }
        let mut start =
            step(format!("start Kueue {}", new.name), &["deploy", &version, &new.api.stored]);
        if by_commits {
            start.title = format!("commit commit-{version}.yaml, which starts Kueue {}", new.name);
            start.command.extend(route.hops[index].tags.clone());
        }
        steps.push(Step {
            is_final: stored != new.api.stored && !old.api.reads("Workload", &new.api.stored),
            ..start
        });
        if stored != new.api.stored {
            steps.push(repeated(
                format!("store every object as {}", new.api.stored),
                &["migrate_storage"],
            ));
        }
    }
    steps
}
