//! Records what the manager that leads says of itself: the errors in its log, and its gauges.

mod log;
mod metrics;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use hyper::Method;
use queueproof_api::{Api, Kind};
use queueproof_model::{
    gauges::{Gauges, PENDING, Series},
    history::{Event, Scrape},
    installation,
    object::{GROUP, Object, ObjectId},
};
use serde_json::Value;
use tokio::{
    sync::{mpsc::WeakUnboundedSender, watch},
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use self::{log::Log, metrics::Metrics};
use crate::request::Request;

const TICK: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(10);
/// Each scrape is followed by a pause of so many times its length, within these limits. The metrics of
/// a cluster with many queues are megabytes.
const PAUSE_FACTOR: u32 = 25;
const PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(12)];
/// The visibility API takes one request for each queue, and lists at most 1,000 Workloads.
const MOST_QUEUES_LISTED: usize = 16;
const MOST_WORKLOADS_LISTED: f64 = 1000.0;

/// The way to the pods of a cluster that runs them on this machine.
pub trait Pods: Send {
    fn log_file(&self, pod: &Value) -> PathBuf;

    /// A manager's metrics, in Prometheus' text format.
    fn metrics<'a>(&'a self, pod: &'a Value) -> LocalBoxFuture<'a, Result<String>>;
}

/// Never returns. A manager that cannot be read is recorded as such, and is no error.
pub(crate) async fn record(api: Api, pods: Box<dyn Pods>, requests: WeakUnboundedSender<Request>) {
    let send = |events: Vec<Event>| {
        if let Some(requests) = requests.upgrade().filter(|_| !events.is_empty()) {
            let _ = requests.send(Request::AppendAll(events));
        }
    };
    let (leader, mut leads) = watch::channel(None::<Value>);
    let read_logs = async {
        let (mut log, mut ticks) = (Log::default(), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let found = leading_pod(&api).await.ok();
            if let Some(pod) = &found {
                let failures = log.read_on(pods.log_file(pod));
                send(failures.into_iter().map(Event::Failure).collect());
            }
            leader.send_replace(found);
        }
    };
    let scrape = async {
        let (mut scraper, mut next) = (Scraper::default(), Instant::now());
        while leads.changed().await.is_ok() {
            let (leader, began) = (leads.borrow().clone(), Instant::now());
            if let Some(pod) = leader.filter(|_| next <= began) {
                send(scraper.scrape(&api, &*pods, &pod).await);
                next =
                    began + (began.elapsed() * PAUSE_FACTOR).clamp(PAUSES[0], PAUSES[1]) - TICK / 2;
            }
        }
    };
    tokio::join!(read_logs, scrape);
}

/// Unlike `manager::leader`, this does not list the cluster's pods, and so can be asked every second.
async fn leading_pod(api: &Api) -> Result<Value> {
    let leases = api.list(&Kind::lease(), "").await?;
    let held = leases.iter().filter(|it| it.name().ends_with(GROUP));
    // The lease of a Kueue that was uninstalled stays behind.
    let lease = held.max_by_key(|it| it.text("spec.renewTime")).context("there is no lease")?;
    let name = installation::leading_pod(lease).context("nobody leads")?;
    api.get(&Kind::core("Pod"), lease.namespace(), name).await
}

/// Remembers what it has recorded of one manager, so that it records only what changes.
#[derive(Default)]
struct Scraper {
    pod: Option<ObjectId>,
    recorded: BTreeMap<ObjectId, Gauges>,
}

impl Scraper {
    async fn scrape(&mut self, api: &Api, pods: &dyn Pods, pod: &Value) -> Vec<Event> {
        if self.pod.replace(pod.id()) != self.pod {
            self.recorded.clear();
        }
        let (began, mut events) = (Instant::now(), Vec::new());
        let mut scrape =
            Scrape { pod: pod.id(), took_ms: 0, failure: None, busy_ms: BTreeMap::new() };
        match timeout(DEADLINE, pods.metrics(pod)).await.context("no answer").flatten() {
            Ok(text) => {
                let Metrics { queues, busy_ms } = Metrics::parse(&text);
                let mut changed = self.update(&scrape.pod, queues);
                let _ = timeout(DEADLINE / 4, self.list_waiting(api, &mut changed)).await;
                events.extend(changed.iter().map(|it| Event::Gauges(self.recorded[it].clone())));
                self.recorded.retain(|_, it| !it.series.is_empty());
                scrape.busy_ms = busy_ms;
            }
            Err(error) => scrape.failure = Some(format!("{error:#}")),
        }
        scrape.took_ms = began.elapsed().as_millis() as u64;
        events.push(Event::Scrape(scrape));
        events
    }

    /// Returns the queues whose series have changed.
    fn update(
        &mut self,
        pod: &ObjectId,
        mut queues: BTreeMap<ObjectId, Vec<Series>>,
    ) -> BTreeSet<ObjectId> {
        for known in self.recorded.keys() {
            queues.entry(known.clone()).or_default();
        }
        queues.retain(|id, series| self.recorded.get(id).is_none_or(|it| it.series != *series));
        let changed = queues.keys().cloned().collect();
        for (object, series) in queues {
            self.recorded
                .insert(object.clone(), Gauges { object, pod: pod.clone(), series, listed: None });
        }
        changed
    }

    /// Asks about a ClusterQueue once its gauges have stood for one pause, and again for as long as the
    /// answer differs from them.
    async fn list_waiting(&mut self, api: &Api, changed: &mut BTreeSet<ObjectId>) {
        let is_due = |it: &&mut Gauges| {
            let pending: f64 =
                it.series.iter().filter(|it| it.name == PENDING).map(Series::number).sum();
            it.object.kind == "ClusterQueue"
                && !changed.contains(&it.object)
                && pending < MOST_WORKLOADS_LISTED
                && it.listed.is_none_or(|listed| listed as f64 != pending)
        };
        let mut due = Vec::from_iter(self.recorded.values_mut().filter(is_due));
        // An answer that differs must be renewed or withdrawn, or it would look as if it had lasted.
        due.sort_by_key(|it| it.listed.is_none());
        let earlier = Vec::from_iter(due.iter_mut().map(|it| it.listed.take()));
        changed.extend(
            due.iter().zip(earlier).filter_map(|(it, listed)| listed.map(|_| it.object.clone())),
        );
        for gauges in due.into_iter().take(MOST_QUEUES_LISTED) {
            gauges.listed = count_waiting(api, &gauges.object.name).await;
            changed.extend(gauges.listed.map(|_| gauges.object.clone()));
        }
    }
}

async fn count_waiting(api: &Api, queue: &str) -> Option<u64> {
    for version in ["v1beta2", "v1beta1"] {
        let path =
            format!("/apis/visibility.{GROUP}/{version}/clusterqueues/{queue}/pendingworkloads");
        if let Ok(line) = api.call(Method::GET, &path, None).await {
            // The one that the scheduler is looking at may be there twice.
            let names = line.list("items").iter().map(|it| (it.namespace(), it.name()));
            return Some(BTreeSet::from_iter(names).len() as u64);
        }
    }
    None
}

#[test]
fn only_what_changes_is_recorded_and_so_is_a_queue_whose_series_have_gone() {
    let (mut scraper, pod) = (Scraper::default(), ObjectId::new("Pod", "kueue-system", "manager"));
    let mut changed = |lines: &[(&str, u8)]| {
        let line = |(queue, count): &(&str, u8)| {
            format!("{PENDING}{{cluster_queue=\"{queue}\"}} {count}\n")
        };
        let text = format!("# TYPE {PENDING} gauge\n{}", String::from_iter(lines.iter().map(line)));
        Vec::from_iter(
            scraper.update(&pod, Metrics::parse(&text).queues).into_iter().map(|it| it.name),
        )
    };
    assert_eq!(changed(&[("a", 1), ("b", 1)]), ["a", "b"]);
    assert_eq!(changed(&[("a", 1), ("b", 2)]), ["b"]);
    assert_eq!(changed(&[("b", 2)]), ["a"]);
}
