//! Tells a MultiKueue manager from its workers among some snapshots, and finds each worker's name.

use std::{collections::BTreeSet, path::PathBuf};

use queueproof_model::{
    BadInput,
    object::{Object, ObjectId},
};

use crate::cluster::{ClusterDescription, is_name};

/// One of the snapshots, as part of a fleet.
pub struct Member {
    /// Its place among the snapshots.
    pub snapshot: usize,
    /// The name of its MultiKueueCluster, unless it is the manager.
    pub worker: Option<String>,
    /// What was taken for granted to find that name.
    pub assumption: Option<String>,
}

/// The manager comes first. No kubeconfig is read, so a worker is known by the name of its file or context.
pub fn members(snapshots: &[(PathBuf, ClusterDescription)]) -> Result<Vec<Member>, BadInput> {
    let file = |place: usize| snapshots[place].0.display();
    let files = |places: &[usize]| {
        Vec::from_iter(places.iter().map(|it| file(*it).to_string())).join(" and ")
    };
    let bad = |why: String| Err(BadInput(format!("these snapshots do not form a fleet: {why}")));
    let own = |place: usize| &snapshots[place].1;
    for place in 0..snapshots.len() {
        let uid = &own(place).installation.cluster;
        if let Some(twin) = (0..place).find(|it| own(*it).installation.cluster == *uid) {
            return bad(format!("{} are of the same cluster", files(&[twin, place])));
        }
    }
    let (managers, mut others): (Vec<_>, Vec<_>) =
        (0..snapshots.len()).partition(|it| own(*it).all("MultiKueueCluster").next().is_some());
    let manager = match managers[..] {
        [one] => one,
        [] => {
            return bad(format!(
                "none of {} has a MultiKueueCluster, as a manager does",
                files(&others)
            ));
        }
        _ => return bad(format!("{} are each of a manager", files(&managers))),
    };
    let queues =
        |place| BTreeSet::<ObjectId>::from_iter(own(place).all("LocalQueue").map(Object::id));
    let wanted = queues(manager);
    if let Some(stranger) =
        others.iter().find(|it| !wanted.is_empty() && queues(**it).is_disjoint(&wanted))
    {
        return bad(format!(
            "{} has none of the manager's LocalQueues, and so is not its worker",
            file(*stranger)
        ));
    }

    let mut names = Vec::from_iter(own(manager).all("MultiKueueCluster").map(Object::name));
    if let Some(name) = names.iter().find(|it| !is_name(it)) {
        return bad(format!("{name:?} is no name that Kubernetes takes"));
    }
    let labels = |place: usize| {
        let stem = snapshots[place].0.file_stem().and_then(|it| it.to_str());
        stem.into_iter().chain(own(place).installation.context.as_deref())
    };
    let mut workers = Vec::new();
    let tests: [fn(&str, &str) -> bool; 2] =
        [|label, name| label == name, |label, name| label.contains(name)];
    for is_alike in tests {
        // A longer name may hold a shorter one.
        names.sort_by_key(|it| std::cmp::Reverse(it.len()));
        names.retain(|name| {
            let found = others.iter().position(|it| labels(*it).any(|it| is_alike(it, name)));
            workers.extend(found.map(|it| (others.remove(it), *name, false)));
            found.is_none()
        });
    }
    names.sort();
    if names.len() > others.len() {
        let (missing, names) = (names.len() - others.len(), names.join(", "));
        return bad(match others.is_empty() {
            true => format!("there is none of the manager's MultiKueueCluster {names}"),
            false => {
                format!("there is none of {missing} of the manager's MultiKueueClusters {names}")
            }
        });
    } else if names.len() < others.len() {
        return bad(format!("the manager has too few MultiKueueClusters for {}", files(&others)));
    }
    let is_guess = names.len() > 1;
    workers.extend(others.into_iter().zip(names).map(|(place, name)| (place, name, is_guess)));
    workers.sort_by_key(|it| it.1);
    let workers = workers.into_iter().map(|(snapshot, name, is_guess)| Member {
        snapshot,
        worker: Some(name.into()),
        assumption: is_guess.then(|| format!("{} is taken for worker {name}, as neither its name nor its context says which it is.", file(snapshot))),
    });
    Ok([Member { snapshot: manager, worker: None, assumption: None }]
        .into_iter()
        .chain(workers)
        .collect())
}
