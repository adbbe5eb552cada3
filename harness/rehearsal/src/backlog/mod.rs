//! Takes the Workloads that run and wait in a user's cluster through the rehearsal.

pub(super) mod copy;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{Method, WRITES_AT_ONCE, write_each};
use queueproof_host::wait;
use queueproof_lab::Lab;
use queueproof_model::{
    convert::to_version,
    history::{Event, Intent},
    object::{GROUP, Object, ObjectId, STANDS_FOR, add_item, pick},
    trial::{Attempt, Standing, State, Trial},
    versions, work,
};
use queueproof_recorder::store_workloads;
use serde_json::{Value, json};

use self::copy::WorkloadCopy;
use crate::{
    left_out::{LeftOut, Reason},
    probe_kind::Manager,
    probes::{self, mark_ready, ready},
    refusal::or_refusal,
};

/// The copies that the starting release has taken.
pub(super) struct Backlog {
    /// The copies as they are stored in etcd.
    workloads: Vec<Value>,
    /// What each gets when no other work is there.
    alone: Vec<Attempt>,
}

/// The backlog at one moment.
pub(super) struct Seen {
    workloads: BTreeMap<ObjectId, Value>,
    /// The Workloads that wait in each ClusterQueue, in Kueue's order.
    lines: Vec<Vec<ObjectId>>,
}

impl Backlog {
    /// The queues must be empty. Nothing is stored yet.
    pub(super) async fn prepare(lab: &Lab, copies: &[WorkloadCopy]) -> Result<Self> {
        let kind = lab.api.stored_kind("Workload").await?.context("Workload has no CRD")?;
        let version = kind.api_version.rsplit('/').next().unwrap_or_default();
        let waits_for_pods = Manager::read(lab).await?.waits_for_pods();
        let check = async |copy: &WorkloadCopy| {
            let mut manifest = to_version(copy.manifest.clone(), version);
            versions::prune("Workload", version, &mut manifest);
            manifest["apiVersion"] = json!(kind.api_version);
            // This gives it its defaults and a UID, and keeps out of etcd what Kueue could not read.
            let mut workload = match or_refusal(lab.api.dry_run(&manifest).await)? {
                Ok(workload) => workload,
                Err(why) => return anyhow::Ok(Err((lab.session.masker.text(&why), manifest.id()))),
            };
            workload["metadata"]["creationTimestamp"] = format!("{:.0}", copy.created).into();
            if !copy.status.is_null() {
                workload["status"] = copy.status.clone();
            }
            // Its pods would have come up by now.
            if waits_for_pods && workload.is("Admitted") && !workload.is("PodsReady") {
                add_item(&mut workload, "status.conditions", ready());
            }
            Ok(Ok(workload))
        };
        let taken: Vec<_> =
            stream::iter(copies).map(check).buffered(WRITES_AT_ONCE).try_collect().await?;
        let (mut workloads, mut left_out) = (Vec::new(), LeftOut::default());
        for answer in taken {
            match answer {
                Ok(workload) => workloads.push(workload),
                Err((why, id)) => left_out.add(Reason::CopyRefused(why.replace(&*id.name, "")), id),
            }
        }
        for group in left_out.groups() {
            ensure!(!workloads.is_empty(), "your backlog cannot be restored: {}", group.why);
            lab.session.recorder.append(Event::LeftOut(group)).await?;
        }
        Ok(Self { alone: try_alone(lab, &workloads, "before").await?, workloads })
    }

    pub(super) async fn restore(&self, lab: &Lab) -> Result<()> {
        let Some(last) = self.workloads.last() else { return Ok(()) };
        lab.step(&format!("restore {} Workloads of your backlog", self.workloads.len())).await?;
        for workload in &self.workloads {
            lab.session.intend(Intent::Restores(workload.id())).await?;
        }
        let etcd = lab.session.cluster.source()?.etcd.context("its etcd cannot be reached")?;
        store_workloads(etcd, &self.workloads).await?;
        lab.api.get_again(last).await?;
        self.come_to_rest(lab).await
    }

    /// Does what a job's controller would for those that Kueue admits.
    async fn come_to_rest(&self, lab: &Lab) -> Result<()> {
        let waits_for_pods = Manager::read(lab).await?.waits_for_pods();
        let waited = self.workloads.iter().filter(|it| !it.is("Admitted"));
        let waited = BTreeSet::from_iter(waited.map(Object::id));
        loop {
            lab.settle().await?;
            let mut new = lab.api.list_stored("Workload").await?;
            new.retain(|it| {
                waited.contains(&it.id()) && work::is_admitted(it) && !it.is("PodsReady")
            });
            if new.is_empty() || !waits_for_pods {
                return Ok(());
            }
            write_each(&new, async |it| mark_ready(lab, it).await).await?;
        }
    }

    pub(super) async fn look(&self, lab: &Lab) -> Result<Seen> {
        let mut seen = Seen { workloads: BTreeMap::new(), lines: Vec::new() };
        if self.workloads.is_empty() {
            return Ok(seen);
        }
        lab.outlast_stale_views().await?;
        self.come_to_rest(lab).await?;
        seen.workloads
            .extend(lab.api.list_stored("Workload").await?.into_iter().map(|it| (it.id(), it)));
        let mut queues = lab.api.list_stored("ClusterQueue").await?;
        queues.retain(|it| it.at("status.pendingWorkloads").as_u64() > Some(1));
        for queue in &queues {
            // The API server needs a moment to find the API of a new manager.
            let read = async || line_of(lab, queue).await;
            let Ok(line) = wait::until("its line", lab.session.bound, read).await else {
                let remark = "Not judged: the order of your backlog, as Kueue's visibility API gave no answer.";
                lab.session.remark(remark).await?;
                break;
            };
            seen.lines.push(line);
        }
        Ok(seen)
    }

    /// Deletes the copies. The waiting ones go first, so that none is admitted meanwhile.
    pub(super) async fn clear(&self, lab: &Lab, seen: &Seen) -> Result<()> {
        let left = self.workloads.iter().filter_map(|it| seen.workloads.get(&it.id()));
        let (waiting, others): (Vec<_>, Vec<_>) = left.partition(|it| work::is_waiting(it));
        for workloads in [waiting, others] {
            write_each(workloads, async |it: &Value| {
                lab.session.intend(Intent::Deletes(it.id())).await?;
                lab.api.delete_with(it, json!({})).await
            })
            .await?;
        }
        lab.settle().await
    }

    /// The queues must be empty again.
    pub(super) async fn compare(
        &self,
        lab: &Lab,
        before: &Seen,
        after: &Seen,
    ) -> Result<Vec<Trial>> {
        let alone = try_alone(lab, &self.workloads, "after").await?;
        let places = [before.places(after), after.places(before)];
        let trial = |(workload, (old, new)): (&Value, (&Attempt, Attempt))| {
            let id = workload.id();
            let [was, is] = [before, after].map(|it| it.workloads.get(&id));
            Trial::Backlog {
                object: workload.annotation(STANDS_FOR).unwrap_or_default().into(),
                before: standing(Some(workload), was, places[0].get(&id), old.clone()),
                after: standing(was, is, places[1].get(&id), new),
                workload: id.to_string(),
            }
        };
        Ok(self.workloads.iter().zip(self.alone.iter().zip(alone)).map(trial).collect())
    }
}

impl Seen {
    /// A Workload that leaves a line moves the others up, and that is no change of their order.
    fn places(&self, other: &Self) -> BTreeMap<&ObjectId, usize> {
        let there = BTreeSet::from_iter(other.lines.iter().flatten());
        let lines = self.lines.iter().map(|line| line.iter().filter(|it| there.contains(it)));
        lines.flat_map(|line| line.zip(1..)).collect()
    }
}

/// The waiting Workloads of a queue, in the order that Kueue reports. The order of real admissions would be partly chance.
async fn line_of(lab: &Lab, queue: &Value) -> Result<Vec<ObjectId>> {
    let (version, name) = (queue.version(), queue.name());
    let path = format!("/apis/visibility.{GROUP}/{version}/clusterqueues/{name}/pendingworkloads");
    let line = lab.api.call(Method::GET, &path, None).await?;
    let id_of = |it: &Value| ObjectId::new("Workload", it.namespace(), it.name());
    let ids = Vec::from_iter(line.list("items").iter().map(id_of));
    // The one that the scheduler is looking at may be there twice.
    ensure!(BTreeSet::from_iter(&ids).len() == ids.len(), "it is being sorted");
    Ok(ids)
}

/// One Workload of each shape and queue stands for all.
async fn try_alone(lab: &Lab, workloads: &[Value], round: &str) -> Result<Vec<Attempt>> {
    if workloads.is_empty() {
        return Ok(Vec::new());
    }
    lab.step("find out what your Workloads are charged").await?;
    let shape = |it: &Value| pick(it, &["metadata.namespace", "spec.queueName", "spec.podSets"]);
    let shapes = BTreeMap::from_iter(workloads.iter().map(shape).map(|it| (it.to_string(), it)));
    let attempts = probes::offer_each(lab, round, Vec::from_iter(shapes.values())).await?;
    let attempts = BTreeMap::from_iter(shapes.keys().zip(attempts));
    Ok(workloads.iter().map(|it| attempts[&shape(it).to_string()].clone()).collect())
}

fn standing(
    earlier: Option<&Value>,
    now: Option<&Value>,
    place: Option<&usize>,
    alone: Attempt,
) -> Standing {
    let reserved_at = |it: &Value| {
        let reservation = it.condition("QuotaReserved").filter(|_| work::holds_quota(it))?;
        Some(reservation["lastTransitionTime"].clone())
    };
    let said = |it: &Value| {
        let end = ["Evicted", "Finished"].into_iter().find(|name| it.is(name))?;
        Some(it.condition(end)?.text("message").to_owned())
    };
    let because = now.map_or(Some("its Workload is gone".into()), |now| {
        let has_lost_quota =
            earlier.and_then(reserved_at).is_some_and(|it| Some(it) != reserved_at(now));
        said(now)
            .or(has_lost_quota.then(|| "it lost its quota".into()))
            .or((!work::is_active(now)).then(|| "it is deactivated".into()))
    });
    let state = match now {
        Some(it) if because.is_none() && work::holds_quota(it) => State::Runs,
        Some(_) if because.is_none() => State::Waits,
        _ => State::Stopped,
    };
    Standing { state, because: because.unwrap_or_default(), place: place.copied(), alone }
}
