//! Two dumps of one cluster, and what each can show.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};
use queueproof_model::{
    health::{Health, SNAPSHOT_GROUP, SNAPSHOT_JOB_KINDS},
    installation::SNAPSHOT_INSTALLATION,
    jobs::{self, JobKind, POD},
    object::{GROUP, MANAGER_CONFIG_KEY, Object as _, ObjectId},
    packed::{Packed, of_kind},
    yaml,
};
use serde_json::Value;

use crate::view::{ConditionType::*, Object, Owner, Workload};

pub(crate) struct DumpPair<'a> {
    pub(crate) before: &'a [Packed],
    pub(crate) after: &'a [Packed],
}

/// What has become of a Workload of the first dump.
pub(crate) enum Outcome {
    GoneWithJob,
    /// It is gone, and the dumps do not show whether its job is.
    GoneUnexplained,
    Preempted,
    /// One of its two forms could not be decoded, for this reason.
    Undecodable(serde_json::Error),
    /// It should be as it was.
    GoesOn {
        old: Workload,
        new: Workload,
        evictions: Vec<String>,
    },
}

/// What a snapshot says of itself and of the manager.
pub(crate) fn snapshot_status(all: &[Packed]) -> Option<Value> {
    let snapshot = of_kind(all, "Snapshot").find(|it| it.id.group == SNAPSHOT_GROUP)?;
    Some(snapshot.open()["status"].take())
}

/// A snapshot holds every object of the kinds that it holds. An older one does not say what it is,
/// but is alone in having live objects beside namespaces with no UID.
pub(crate) fn is_snapshot(all: &[Packed]) -> bool {
    let mut namespaces = of_kind(all, "Namespace");
    snapshot_status(all).is_some()
        || namespaces.any(|it| it.id.name == "kube-system" && it.uid.is_empty()) && is_live(all)
}

/// The kinds of which a dump holds every job, as only a snapshot does.
fn kinds_of_job_held(all: &[Packed]) -> Vec<&'static JobKind> {
    let (is_whole, status) = (is_snapshot(all), snapshot_status(all).unwrap_or_default());
    let is_held = |kind: &&JobKind| {
        kind.is_always_recorded() && !kind.snapshot_fields.is_empty()
            || status.list(SNAPSHOT_JOB_KINDS).iter().any(|it| it == kind.title)
    };
    JobKind::served().filter(|_| is_whole).filter(is_held).collect()
}

pub(crate) fn is_live(all: &[Packed]) -> bool {
    all.iter().any(|it| !it.uid.is_empty())
}

pub(crate) fn manager_config(all: &[Packed]) -> Option<Value> {
    let map = of_kind(all, "ConfigMap").next()?.open();
    yaml::parse(map["data"][MANAGER_CONFIG_KEY].as_str()?).ok()
}

/// The newest version of Kueue's API that a dump shows. A release that serves it converts its
/// configuration to it.
pub(crate) fn newest_version(all: &[Packed]) -> String {
    let status = snapshot_status(all).unwrap_or_default();
    let queue = of_kind(all, "ClusterQueue").next().map(Packed::open).unwrap_or_default();
    let shown =
        status[SNAPSHOT_INSTALLATION].list("servedApis").iter().chain([&queue["apiVersion"]]);
    let own = shown.filter_map(|it| it.as_str()?.strip_prefix(GROUP)?.strip_prefix('/'));
    own.max().unwrap_or_default().into()
}

pub(crate) fn by_name<'a>(all: &'a [Packed], kind: &str) -> BTreeMap<&'a str, Value> {
    of_kind(all, kind).map(|it| (it.id.name.as_str(), it.open())).collect()
}

impl<'a> DumpPair<'a> {
    pub(crate) fn both<T>(&self, read: impl Fn(&'a [Packed]) -> T) -> [T; 2] {
        [self.before, self.after].map(read)
    }

    pub(crate) fn health(&self) -> Option<Health> {
        serde_json::from_value(snapshot_status(self.after)?).ok()
    }

    /// Two dumps that someone made in the same way hold the same kinds.
    pub(crate) fn are_alike(&self) -> bool {
        self.both(is_snapshot) == [false; 2] && is_live(self.before) == is_live(self.after)
    }

    /// The objects of a kind that the later dump lacks: those that it would show if they were still
    /// there, and the others.
    pub(crate) fn missing(&self, kind: &str) -> (Vec<&'a Packed>, Vec<&'a Packed>) {
        let kept = BTreeSet::from_iter(of_kind(self.after, kind).map(|it| &it.id));
        let groups = BTreeSet::from_iter(kept.iter().map(|it| &it.group));
        let (is_whole, are_alike) = (is_snapshot(self.after), self.are_alike());
        let held = kinds_of_job_held(self.after);
        let is_left_out =
            |id: &ObjectId| JobKind::named_in(id).is_some_and(|it| !held.contains(&it));
        let would_show = |old: &&Packed| {
            is_whole && !is_left_out(&old.id) || are_alike || groups.contains(&old.id.group)
        };
        of_kind(self.before, kind).filter(|old| !kept.contains(&old.id)).partition(would_show)
    }

    /// A Workload may go, or lose its quota, only if the dumps themselves show why.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = (&'a Packed, Outcome)> {
        let is_work =
            |it: &&Packed| !it.uid.is_empty() && (it.id.group != GROUP || it.id.kind == "Workload");
        let [earlier, later] = self.both(|all| {
            HashMap::<_, _>::from_iter(all.iter().filter(is_work).map(|it| (&*it.uid, it)))
        });
        let held = kinds_of_job_held(self.after);
        let shown =
            HashSet::<_>::from_iter(self.after.iter().map(|it| (&*it.id.group, &*it.id.kind)));
        let are_alike = self.are_alike() && shown.iter().any(|(group, _)| *group != GROUP);
        let workloads = BTreeSet::from_iter(of_kind(self.after, "Workload").map(|it| &it.id));
        let decode =
            |it: &Packed| Object::decode(it.text()).map(|it| it.as_a::<Workload>().cloned());
        of_kind(self.before, "Workload").filter_map(move |packed| {
            let (old, new) =
                match (decode(packed), later.get(&*packed.uid).map_or(Ok(None), |it| decode(it))) {
                    (Ok(old), Ok(new)) => (old?, new),
                    (Err(error), _) | (_, Err(error)) => {
                        return Some((packed, Outcome::Undecodable(error)));
                    }
                };
            // A dump without such jobs does not show that one has gone.
            let is_over = |owner: &Owner| match later.get(&*owner.uid).map(|it| it.open()) {
                Some(job) => Some(jobs::has_ended(&job) || job.is_terminating()),
                None if owner.job_kind().is_some_and(|it| held.contains(&it)) => Some(true),
                None => (earlier.contains_key(&*owner.uid)
                    && (are_alike || shown.contains(&(&*owner.id("").group, &*owner.kind))))
                .then_some(true),
            };
            // A StatefulSet outlives the Workload of the pods that it no longer wants.
            let is_pod = |it: &Owner| it.job_kind() == Some(&POD);
            let has_pods = old.job_owners().iter().any(is_pod);
            let states = Vec::from_iter(
                old.job_owners().iter().filter(|it| is_pod(it) || !has_pods).map(is_over),
            );
            let job_is_over = !states.is_empty() && states.iter().all(|it| *it == Some(true));
            // A server that was restarted by its owner looks like one that lost its Workload.
            let is_unexplained = !old.uid.is_empty()
                && match workloads.contains(&packed.id) {
                    true => job_is_over && old.is_of_a_pod_group() && new.is_none(),
                    false => states.contains(&None) && !states.contains(&Some(false)),
                };
            let new = new.filter(|it| !it.is_terminating());
            let evictions = new.as_ref().map(|new| evictions(&old, new)).unwrap_or_default();
            let outcome = match new {
                None if is_unexplained && !old.is(Finished) => Outcome::GoneUnexplained,
                None if old.is(Finished) || job_is_over => Outcome::GoneWithJob,
                Some(_)
                    if !evictions.is_empty() && evictions.iter().all(|it| it == "Preempted") =>
                {
                    Outcome::Preempted
                }
                // A job may have ended since it was made to start over.
                Some(new) if !job_is_over || !evictions.is_empty() => {
                    Outcome::GoesOn { old, new, evictions }
                }
                _ => return None,
            };
            Some((packed, outcome))
        })
    }
}

/// The reasons for which a Workload has been evicted since the first dump, even if it is admitted
/// again. Not every release keeps them all, so each trace is tried in turn.
fn evictions(old: &Workload, new: &Workload) -> Vec<String> {
    let [earlier, later] = [old, new].map(|it| &it.status.scheduling_stats.evictions);
    let counted = later.iter().filter(|it| !earlier.contains(it));
    let mut counted = Vec::from_iter(counted.map(|it| it.reason.to_string()));
    if !old.holds_quota() {
        // A check may send one back before it has ever run.
        counted.retain(|it| it != "AdmissionCheck");
        return counted;
    }
    let state = |workload: &Workload, condition| {
        workload.condition(condition).map(|it| (it.is_true(), it.since().to_owned()))
    };
    let is_renewed = |it| old.is(it) && new.is(it) && state(old, it) != state(new, it);
    let reason = match new.condition(Evicted).filter(|_| state(old, Evicted) != state(new, Evicted))
    {
        _ if !counted.is_empty() || old.is(Evicted) => return counted,
        Some(last) if last.is_true() => &last.reason,
        Some(_) if new.was_preempted() => "Preempted",
        None if !is_renewed(QuotaReserved) && !is_renewed(Admitted) => return Vec::new(),
        _ => "it has been admitted again",
    };
    vec![reason.into()]
}
