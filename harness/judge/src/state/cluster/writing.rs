//! How a write changes the cluster, its indexes and the histories of its objects.

use std::sync::Arc;

use queueproof_model::{installation::pod_of_holder, jobs::POD_GROUP};

use super::{
    object_history::JobRef,
    store::{Cluster, LeaseHolder},
};
use crate::view::{Id, Lease, Name, Object, Pod, unix_ms};

/// For how long the history of a deleted object is kept. What it owned may be written after it.
const KEPT_MS: u64 = 600_000;

impl Cluster {
    /// Writes or deletes an object, and returns what was there.
    pub(crate) fn set(&mut self, id: &Id, new: Option<Object>, ms: u64) -> Option<Object> {
        let old = match &new {
            Some(new) => self.objects.insert(id.clone(), new.clone()),
            None => self.objects.remove(id),
        };
        let Some(last) = new.as_ref().or(old.as_ref()) else { return old };
        if old.is_none() != new.is_none() {
            self.file_name(id, new.is_some());
        }
        self.file_in_queues(id, old.as_ref(), new.as_ref());
        self.on_nodes.set(old.as_ref(), new.as_ref());
        let is_same = |old: &&Object| new.as_ref().is_some_and(|it| it.uid == old.uid);
        if let Some(old) = &old {
            self.index.remove(old, self.histories.get(&old.uid));
            if !is_same(&old) {
                self.histories.entry_ref(&old.uid).or_default().gone_ms = Some(ms);
                self.gone.push_back((ms, old.uid.clone()));
            }
        }
        match &new {
            Some(new) => self.remember(old.as_ref().filter(is_same), new, ms),
            None => self.index.sort(last, None),
        }
        match last {
            Object::Lease(_) => self.renew(id, new.as_ref().and_then(Object::as_a), ms),
            Object::Pod(_) => self.follow_pod(old.iter().chain(&new), ms),
            _ => {}
        }
        old
    }

    /// Adds an object that was there before recording began.
    pub(crate) fn add_found(&mut self, object: &Object, ms: u64) {
        self.set(&object.id, Some(object.clone()), ms);
        if let Some((pod, history)) = object.as_a::<Pod>().zip(self.histories.get_mut(&object.uid))
        {
            history.earlier_restarts = pod.restarts().max().unwrap_or(0);
        }
    }

    /// No manager could renew its lease while the machine was stalled.
    pub(crate) fn stall(&mut self, for_ms: u64) {
        self.renewed_ms.values_mut().for_each(|ms| *ms = ms.saturating_add(for_ms));
        self.find_lease_holders();
    }

    /// Drops the history of one object that went long ago, if there is one, and returns its UID.
    pub(crate) fn forget_one(&mut self, ms: u64) -> Option<Name> {
        loop {
            let (_, uid) =
                self.gone.pop_front_if(|(since, _)| since.saturating_add(KEPT_MS) < ms)?;
            // A pod group has the same UID when it comes back.
            let Some(gone_ms) = self.histories.get(&uid).and_then(|it| it.gone_ms) else {
                continue;
            };
            let has_parts =
                self.pods_of(&uid).next().is_some() || self.workloads_of(&uid).next().is_some();
            if has_parts {
                self.gone.push_back((ms, uid));
            } else if gone_ms.saturating_add(KEPT_MS) < ms {
                let job = self.histories.remove(&uid).and_then(|it| it.ownership.job);
                self.index.parts.remove(&uid);
                // A job that was never seen is known only through its parts.
                if let Some(job) =
                    job.filter(|it| it.uid != uid && !self.histories.contains_key(&it.uid))
                {
                    self.histories.entry_ref(&job.uid).or_default().gone_ms = Some(0);
                    self.gone.push_front((0, job.uid));
                }
                return Some(uid);
            }
        }
    }

    fn file_name(&mut self, id: &Id, is_there: bool) {
        let of_kind = self.names.entry(Name::new(&id.kind)).or_default();
        let near = of_kind.entry(Name::new(&id.namespace)).or_default();
        if is_there {
            near.insert(id.clone());
        } else if near.remove(id) && near.is_empty() {
            of_kind.remove(id.namespace.as_str());
        }
    }

    fn file_in_queues(&mut self, id: &Id, old: Option<&Object>, new: Option<&Object>) {
        let is_edited = || old.zip(new).is_none_or(|(old, new)| !old.has_spec_of(new));
        match &*id.kind {
            "Workload" => {
                self.queued.set_workload(old.and_then(Object::as_a), new.and_then(Object::as_a))
            }
            "LocalQueue" if is_edited() => self.queued.set_local(id, new.and_then(Object::as_a)),
            "ClusterQueue" | "Cohort" if is_edited() => {
                Arc::make_mut(&mut self.queued.tree).set(id, new.and_then(Object::as_a));
            }
            _ => {}
        }
    }

    fn remember(&mut self, old: Option<&Object>, new: &Object, ms: u64) {
        let is_traced = old.is_some() && self.job_ref(new).is_some();
        let ownership = (!is_traced).then(|| self.trace(new, ms));
        let restarts = |pod: &Object| Some(pod.as_a::<Pod>()?.restarts().next().unwrap_or(0));
        let started_with = (restarts(new) != old.and_then(restarts))
            .then(|| self.in_namespace("ConfigMap", new.namespace()).next().cloned());
        if let (None, Object::Workload(_), Some(job)) =
            (old, new, ownership.as_ref().and_then(|it| it.job.as_ref()))
        {
            self.histories.get_mut(&job.uid).into_iter().for_each(|it| it.workloads += 1);
        }
        let history = self.histories.entry_ref(&new.uid).or_default();
        if old.is_none() {
            *history = Default::default();
        }
        ownership.into_iter().for_each(|it| history.ownership = it);
        started_with.into_iter().for_each(|it| history.started_with = it);
        history.follow(old, new, ms);
        self.index.add(new, history);
        self.index.sort(new, Some(history));
    }

    fn follow_pod<'a>(&mut self, versions: impl Iterator<Item = &'a Object>, ms: u64) {
        let (mut groups, mut may_lead) = (Vec::<(JobRef, _)>::new(), false);
        for pod in versions {
            may_lead |= self.renewed_ms.keys().any(|it| it.namespace == pod.id.namespace);
            if let Some(group) = self.job_ref(pod).filter(|it| *it.kind == POD_GROUP) {
                groups.retain(|(other, _)| other.uid != group.uid);
                groups.push((group.clone(), self.parent_ref(pod).cloned()));
            }
        }
        if may_lead {
            self.find_lease_holders();
        }
        for (group, parent) in groups {
            let first = self.pods_of(&group.uid).next();
            let parent = first.and_then(|it| self.parent_ref(it).cloned().or(parent));
            let object =
                first.map(|it| self.pod_totals(&group.uid).as_group(&group, it).to_string());
            self.set(&group.id, object.and_then(|it| Object::decode(&it).ok()), ms);
            self.histories.entry(group.uid).or_default().ownership.parent = parent;
        }
    }

    fn renew(&mut self, id: &Id, lease: Option<&Lease>, ms: u64) {
        self.renewed_ms.insert(id.clone(), ms);
        // A lease is seen late, and never early, so the latest epoch is the nearest to the truth.
        let renewed = lease.and_then(|it| unix_ms(&it.spec.renew_time));
        self.epoch_ms = self.epoch_ms.max(renewed.map(|it| it.saturating_sub_unsigned(ms)));
        self.find_lease_holders();
    }

    fn find_lease_holders(&mut self) {
        let holder = |lease: &Lease| {
            let lasts_ms = lease.spec.lease_duration_seconds?.saturating_mul(1000);
            let name = pod_of_holder(&lease.spec.holder_identity)?;
            let pod = self.pod(lease.namespace(), name)?.clone();
            let started_with = self.history_of(&pod)?.started_with.clone();
            let until_ms = self.renewed_ms.get(&lease.id)?.saturating_add(lasts_ms);
            Some(LeaseHolder { pod, until_ms, started_with })
        };
        self.lease_holders = self.all("Lease").filter_map(holder).collect();
    }
}
