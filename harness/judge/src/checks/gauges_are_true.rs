//! Do the leader's gauges and its visibility API say what is so?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    gauges::{Gauges, PENDING, Series},
    history::{Event, Scrape},
    object::ObjectId,
    release::Version,
};

use super::checker::*;
use crate::{
    state::cluster::Counts,
    view::{ConditionType::Active, Name, Object, Queue},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Event, Topic::Written, Topic::NewLeader, Topic::End],
    holds_when: "Within the bound, the leader's gauges of each queue at rest agree with its Workloads \
        and its quota, and so does the number of Workloads that the visibility API lists. After an \
        upgrade, a queue that is as it was still has each gauge that was not zero.",
    what_to_do: "Dashboards and alerts that read this gauge are wrong. If a series is gone, look for \
        a lost setting under `metrics` in the manager's configuration. A wrong value is a fault of \
        Kueue's, and lasts until the queue changes or the manager restarts.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

/// A queue that was written to this shortly before a scrape is not compared.
const QUIET_MS: u64 = 1500;
/// What stands for the visibility API among the names of the gauges.
const VISIBILITY: &str = "the visibility API";
/// It counts what happened in the scheduler's last cycle, so a new manager need not have it.
const OF_ONE_CYCLE: &str = "kueue_admission_cycle_preemption_skips";

/// What the leader last said of one queue.
struct Reading {
    gauges: Gauges,
    /// The queue as it was when the gauges were last compared with it.
    standing: Option<Standing>,
}

/// The facts that a queue's gauges depend on.
#[derive(Clone, PartialEq)]
struct Standing {
    uid: Name,
    generation: Option<i64>,
    counts: Counts,
}

/// The series that a queue had under an earlier release.
struct Earlier {
    release: Version,
    standing: Standing,
    series: Vec<Series>,
}

/// Something wrong, which the next scrapes may still put right.
struct Mismatch {
    cause: Cause,
    standing: Standing,
    since_ms: u64,
}

#[derive(Default)]
pub(super) struct GaugesAreTrue {
    /// The manager that the readings are of, and its release once it has been seen to lead.
    pod: Option<ObjectId>,
    release: Option<Version>,
    readings: BTreeMap<ObjectId, Reading>,
    earlier: BTreeMap<ObjectId, Earlier>,
    written_ms: BTreeMap<ObjectId, u64>,
    mismatches: BTreeMap<ObjectId, Mismatch>,
    /// The queues that the leader has found at its start, until its gauges of them are right.
    inherited: BTreeSet<ObjectId>,
    /// Why the last scrape failed, if none has succeeded.
    failure: Option<String>,
    has_read: bool,
    /// Whether waiting work was compared with the visibility API, if there was any.
    has_listed: Option<bool>,
    reported: BTreeSet<ObjectId>,
}

impl Checker for GaugesAreTrue {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Written(write) if matches!(write.last(), Some(Object::Queue(_))) => {
                self.written_ms.insert(ObjectId::clone(write.id), now.ms);
                if write.new.is_none() {
                    self.written_ms.remove(&**write.id);
                    self.inherited.remove(&**write.id);
                }
            }
            Change::NewLeader => {
                self.mismatches.clear();
                self.inherited = queues(now).map(|it| ObjectId::clone(&it.id)).collect();
            }
            Change::Event(Event::Gauges(gauges)) => {
                self.follow_pod(&gauges.pod);
                let reading = Reading { gauges: gauges.clone(), standing: None };
                self.readings.insert(gauges.object.clone(), reading);
            }
            Change::Event(Event::Scrape(scrape)) => self.on_scrape(now, scrape, out),
            Change::End => self.conclude(out),
            _ => {}
        }
    }

    fn awaited(&self, now: Context, ms: u64) -> Option<String> {
        // If the scrapes have stopped, nothing will tell.
        let patience_ms = now.manifest.bounds.act_ms.saturating_mul(2);
        let (id, mismatch) = self.mismatches.iter().find(|(id, it)| {
            ms.saturating_sub(it.since_ms) <= patience_ms
                && queue(now, id).is_some_and(|queue| Standing::of(now, queue) == it.standing)
        })?;
        Some(format!("{id} {}", mismatch.cause))
    }
}

impl GaugesAreTrue {
    /// Keeps what the last manager had, once another one is read.
    fn follow_pod(&mut self, pod: &ObjectId) {
        if self.pod.replace(pod.clone()).as_ref() == Some(pod) {
            return;
        }
        let readings = std::mem::take(&mut self.readings);
        let Some(release) = self.release.take() else { return };
        for (id, Reading { gauges, standing }) in readings {
            let Some(standing) = standing else { continue };
            // A series that is zero may not exist until the new manager has had a reason to set it.
            let set = gauges
                .series
                .into_iter()
                .filter(|it| it.number() != 0.0 && it.name != OF_ONE_CYCLE);
            // A release in between may have led too briefly to be judged.
            if self.earlier.get(&id).is_none_or(|it| it.standing != standing) {
                self.earlier.insert(
                    id,
                    Earlier { release: release.clone(), standing, series: set.collect() },
                );
            }
        }
    }

    fn on_scrape(&mut self, now: Context, scrape: &Scrape, out: &mut Findings) {
        let last = std::mem::take(&mut self.mismatches);
        self.follow_pod(&scrape.pod);
        if !now.has_real_scheduler() || now.leader().is_none_or(|it| *it.id != scrape.pod) {
            return;
        } else if scrape.failure.is_some() {
            return self.failure.clone_from(&scrape.failure);
        }
        self.has_read = true;
        self.release = now.subjects.leader().map(|it| it.release.version.clone());
        let quiet_ms = now.ms.saturating_sub(scrape.took_ms.saturating_add(QUIET_MS));
        for queue in queues(now) {
            let is_quiet = self.written_ms.get(&*queue.id).is_none_or(|ms| *ms <= quiet_ms);
            let is_open = !queue.is_terminating() && !self.reported.contains(&*queue.id);
            // A status that is wrong is for `status-is-true` to report, and the gauges share its source.
            if !is_quiet || !is_open || !has_true_counts(now, queue) {
                continue;
            }
            let (id, standing) = (ObjectId::clone(&queue.id), Standing::of(now, queue));
            let Some(mut cause) = self.compare(now, queue, &standing, out) else {
                self.inherited.remove(&id);
                continue;
            };
            if let Cause::WrongGauge { since_start, .. } = &mut cause {
                *since_start = self.inherited.contains(&id);
            }
            let same = last.get(&id).filter(|it| it.cause == cause && it.standing == standing);
            let since_ms = same.map_or(now.ms, |it| it.since_ms);
            if now.is_within_bound(since_ms) {
                self.mismatches.insert(id, Mismatch { cause, standing, since_ms });
            } else {
                out.violation(&id, cause);
                self.reported.insert(id);
            }
        }
    }

    fn compare(
        &mut self,
        now: Context,
        queue: &Queue,
        standing: &Standing,
        out: &mut Findings,
    ) -> Option<Cause> {
        let (mut series, mut listed) = (&[][..], None);
        if let Some(reading) = self.readings.get_mut(&*queue.id) {
            let is_news = reading.standing.replace(standing.clone()).as_ref() != Some(standing);
            if is_news && queue.kind() == "ClusterQueue" {
                out.exercise(Check::GaugesAreTrue);
            }
            (series, listed) = (&reading.gauges.series, reading.gauges.listed);
        }
        if queue.kind() == "ClusterQueue" && queue.status.pending_workloads > 0 {
            self.has_listed = self.has_listed.max(Some(listed.is_some()));
        }
        let wrong =
            miscounted(now, queue, series, listed).or_else(|| misstated(now, queue, series));
        // An older release has fewer metrics, so a rollback may lose some.
        let release = self.release.as_ref();
        let earlier = self
            .earlier
            .get(&*queue.id)
            .filter(|it| it.standing == *standing && Some(&it.release) < release);
        let gone = earlier.and_then(|it| {
            it.series.iter().find(|old| !series.iter().any(|new| new.continues(old)))
        });
        let gone =
            gone.map(|it| Cause::SeriesGone { metric: it.name.clone(), series: it.to_string() });
        if gone.is_none() {
            self.earlier.remove(&*queue.id);
        }
        wrong.or(gone)
    }

    fn conclude(&self, out: &mut Findings) {
        let unread = self.failure.as_ref().filter(|_| !self.has_read);
        let remarks = [
            unread.map(|why| format!("Not judged: whether the manager's gauges are true. They could not be read: {why}.")),
            (self.has_listed == Some(false)).then(|| "Not judged: whether the visibility API lists the waiting work. It was not read while any waited.".into()),
        ];
        out.remarks.extend(remarks.into_iter().flatten());
    }
}

impl Standing {
    fn of(now: Context, queue: &Queue) -> Self {
        let counts =
            if queue.kind() == "Cohort" { Counts::default() } else { now.cluster.counts(queue) };
        Self { uid: queue.uid.clone(), generation: queue.generation(), counts }
    }
}

fn queues<'a>(now: Context<'a>) -> impl Iterator<Item = &'a Queue> {
    ["ClusterQueue", "LocalQueue", "Cohort"].into_iter().flat_map(|it| now.cluster.all(it))
}

fn queue<'a>(now: Context<'a>, id: &ObjectId) -> Option<&'a Queue> {
    now.cluster.get(id)?.as_a()
}

fn has_true_counts(now: Context, queue: &Queue) -> bool {
    let (Counts { reserving, admitted, waiting, .. }, status) =
        (now.cluster.counts(queue), &queue.status);
    queue.kind() == "Cohort"
        || queue.condition(Active).is_some()
            && (status.reserving_workloads, status.admitted_workloads) == (reserving, admitted)
            && status.pending_workloads <= waiting
}

fn miscounted(
    now: Context,
    queue: &Queue,
    series: &[Series],
    listed: Option<u64>,
) -> Option<Cause> {
    let (is_local, counts) = (queue.kind() == "LocalQueue", now.cluster.counts(queue));
    let total = |name: &str| {
        let name =
            if is_local { name.replace("kueue_", "kueue_local_queue_") } else { name.into() };
        let total = series
            .iter()
            .filter(|it| it.name == name)
            .map(Series::number)
            .reduce(|sum, it| sum + it);
        // A ClusterQueue's series is made when it is first set. A LocalQueue's may be turned off.
        Some((name, total.or((queue.kind() == "ClusterQueue").then_some(0.0))?))
    };
    // Kueue leaves some waiting Workloads out of its queues, such as those in a backoff.
    let least = queue.status.pending_workloads;
    let is_below = |claim: Option<f64>| claim.is_some_and(|it| it < least as f64);
    let is_low = is_below(total(PENDING).map(|it| it.1)) || is_below(listed.map(|it| it as f64));
    let pending = if is_low && has_unqueued_work(now, queue) { 0 } else { least }..=counts.waiting;
    let claims = [
        (total("kueue_reserving_active_workloads"), counts.reserving..=counts.reserving),
        (total("kueue_admitted_active_workloads"), counts.admitted..=counts.admitted),
        (total(PENDING), pending.clone()),
        (listed.map(|it| (VISIBILITY.into(), it as f64)), pending),
    ];
    claims.into_iter().find_map(|(claim, right)| {
        let (metric, claimed) = claim.filter(|(_, it)| !right.contains(&(*it as i64)))?;
        Some(wrong(&metric, &metric, claimed, *right.end() as f64))
    })
}

/// The work of a LocalQueue that is stopped or has no ClusterQueue is in no queue of the manager's,
/// though a status may count it.
fn has_unqueued_work(now: Context, queue: &Queue) -> bool {
    if queue.kind() == "LocalQueue" {
        return queue.is_stopped()
            || now.cluster.cluster_queue(&queue.spec.cluster_queue).is_none();
    }
    let mut stopped = now.cluster.all::<Queue>("LocalQueue").filter(|it| it.is_stopped());
    stopped.any(|it| it.spec.cluster_queue == queue.name())
}

/// The amounts by flavor and resource are there only with `metrics.enableClusterQueueResources`.
fn misstated(now: Context, queue: &Queue, series: &[Series]) -> Option<Cause> {
    series.iter().find_map(|series| {
        let pool = || {
            Some((series.labels.get("flavor")?.as_str(), series.labels.get("resource")?.as_str()))
        };
        let actual = match series.name.as_str() {
            "kueue_cluster_queue_status" if series.labels.get("status")? == "active" => {
                f64::from(u8::from(queue.is(Active)))
            }
            "kueue_cluster_queue_nominal_quota" => {
                let (flavor, resource) = pool()?;
                let quotas =
                    queue.flavors().filter(|it| it.name == flavor).flat_map(|it| &it.resources);
                quotas.filter(|it| it.name == resource).map(|it| it.nominal_quota.roughly()).sum()
            }
            "kueue_cluster_queue_resource_reservation" => {
                let (wanted, ledger) = (pool()?, now.cluster.ledger());
                let used = ledger
                    .usage(queue.name())
                    .filter(|((flavor, resource), _)| (&**flavor, &**resource) == wanted);
                used.map(|(_, it)| it.roughly()).sum()
            }
            _ => return None,
        };
        // Kueue rounds all but CPU up to whole units.
        let margin =
            if pool().is_some_and(|it| it.1 != "cpu") { 0.999 } else { 0.001 } + actual * 1e-9;
        ((series.number() - actual).abs() > margin)
            .then(|| wrong(&series.name, &series.to_string(), series.number(), actual))
    })
}

fn wrong(metric: &str, series: &str, claimed: f64, actual: f64) -> Cause {
    // Adding zero turns the -0 of an empty sum into 0.
    let [claimed, actual] = [claimed, actual].map(|it| (it + 0.0).to_string());
    Cause::WrongGauge {
        metric: metric.into(),
        series: series.into(),
        claimed,
        actual,
        since_start: false,
    }
}
