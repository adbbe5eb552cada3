//! One cluster in which many histories are played at once. It follows the recording, and makes a
//! fault happen once every history waits for it.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use queueproof_api::Kind;
use queueproof_host::wait;
use queueproof_lab::{
    Lab, Needs, Scenario, Settings,
    steps::{
        Fault, History, Step,
        activity::record_crash,
        install::{install, install_lean, upgrade},
        nodes::add_roomy_nodes,
        strike::Armed,
    },
};
use queueproof_model::{
    history::{Event, Record},
    manifest::Manifest,
    object::Object,
    release::Release,
};
use queueproof_recorder::Following;
use serde_json::{Value, json};
use tokio::{
    sync::{
        Notify,
        mpsc::{UnboundedSender, unbounded_channel},
    },
    time::interval,
};

use crate::{
    bare,
    demux::Demux,
    rate_limiter::RateLimiter,
    setup::{Setup, ShortCuts},
};

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct SharedCluster<'a> {
    pub(crate) lab: &'a Lab,
    pub(crate) setup: &'a Setup,
    pub(crate) limiter: &'a RateLimiter,
    pub(crate) manifest: Manifest,
    pub(crate) demux: RefCell<Demux>,
    ticked: Notify,
    numbered: Cell<u32>,
    /// The histories that are yet to end, begun or not, and the fault for each of them that waits.
    open_slots: Cell<usize>,
    awaited: RefCell<Vec<Step>>,
    faults: Cell<usize>,
    is_upgraded: Cell<bool>,
    /// Why nothing more can be played.
    failure: RefCell<Option<String>>,
    /// It gets the records while a fault waits for its write.
    tap: RefCell<Option<UnboundedSender<Record>>>,
    /// It gets the bare Workloads whose quota is to be given back.
    evicted: UnboundedSender<Arc<Value>>,
    /// Whether a fault has struck in the middle of the steps, and the manager is not back yet.
    is_struck: Cell<bool>,
    broken: Cell<Option<Breakdown>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Breakdown {
    Crash,
    Hang,
}

/// Holds every fault back until its history waits for one, or is over.
pub(crate) struct Slot<'a> {
    pub(crate) number: u32,
    open_slots: &'a Cell<usize>,
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.open_slots.update(|it| it - 1);
    }
}

/// Starts a cluster for `plays`. The folder gets its logs.
pub(crate) async fn on_new_cluster<T>(
    (setup, limiter): (&Setup, &RateLimiter),
    (settings, folder): (&Settings, &Path),
    plays: impl AsyncFnOnce(&SharedCluster) -> T,
) -> Result<T> {
    let scenario = Scenario::new("explore", "", &setup.releases(), async |_| Ok(()));
    let run = async |lab: &Lab| SharedCluster::run(lab, setup, limiter, plays).await;
    scenario.needs(Needs::RealSubjects).generated().with_lab(settings, folder, run).await
}

impl<'a> SharedCluster<'a> {
    async fn run<T>(
        lab: &'a Lab,
        setup: &'a Setup,
        limiter: &'a RateLimiter,
        plays: impl AsyncFnOnce(&SharedCluster) -> T,
    ) -> Result<T> {
        let following = lab.session.recorder.follow(false).await?;
        match setup.short_cuts {
            ShortCuts::None => install(lab, &setup.release, &setup.settings).await?,
            _ => install_lean(lab, &setup.release, &setup.settings).await?,
        }
        let (evicted, mut to_release) = unbounded_channel::<Arc<Value>>();
        let releases = stream::poll_fn(|context| to_release.poll_recv(context));
        // If a release fails, the history's Workload goes on holding quota, as after a slow job.
        let releases =
            releases.for_each_concurrent(None, async |it| drop(bare::release(lab, &it).await));
        add_roomy_nodes(lab).await?;
        let cluster = Self {
            lab,
            setup,
            limiter,
            manifest: following.manifest.clone(),
            demux: RefCell::default(),
            ticked: Notify::new(),
            numbered: Cell::new(0),
            open_slots: Cell::new(0),
            awaited: RefCell::default(),
            faults: Cell::new(0),
            is_upgraded: Cell::new(false),
            failure: RefCell::default(),
            tap: RefCell::default(),
            evicted,
            is_struck: Cell::new(false),
            broken: Cell::new(None),
        };
        let upkeep = async {
            let failure = tokio::select! {
                it = cluster.follow(following) => it,
                it = cluster.bring_about_faults() => it,
                () = releases => Ok(()),
            };
            let why = failure.err().map(|it| lab.session.masker.text(&format!("{it:#}")));
            cluster.failure.replace(why);
            cluster.ticked.notify_waiters();
            std::future::pending().await
        };
        tokio::select! {
            outcome = plays(&cluster) => Ok(outcome),
            never = upkeep => never,
        }
    }

    async fn follow(&self, mut following: Following) -> Result<()> {
        following.earlier.drain(..).for_each(|it| self.demux.borrow_mut().take(it));
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(record) = following.records.recv() => {
                    self.take(record);
                    continue;
                }
            }
            let ms = self.lab.session.recorder.catch_up().await?;
            while let Ok(record) = following.records.try_recv() {
                self.take(record);
            }
            let crashed = {
                let mut demux = self.demux.borrow_mut();
                demux.ms = demux.ms.max(ms);
                demux.crashed.pop_first()
            };
            if let Some(pod) = crashed {
                let crash = record_crash(&self.lab.session, pod.clone()).await?;
                let mut demux = self.demux.borrow_mut();
                // The likeliest cause is the last step that anyone took.
                let last = demux.parts.iter().max_by_key(|it| it.1.acted_ms).map(|it| *it.0);
                last.into_iter().for_each(|it| demux.tell(it, crash.clone()));
                self.broken.set(Some(Breakdown::Crash));
                bail!("the manager has crashed: {pod}");
            }
            self.ticked.notify_waiters();
        }
    }

    fn take(&self, record: Record) {
        match &record.event {
            Event::CpuWait(wait) => self.limiter.note(wait),
            Event::Put(it) if self.is_bare() && bare::is_evicted(it) => {
                let _ = self.evicted.send(it.clone());
            }
            _ => {}
        }
        self.tap.borrow_mut().take_if(|tap| tap.send(record.clone()).is_err());
        self.demux.borrow_mut().take(record);
    }

    async fn bring_about_faults(&self) -> Result<()> {
        loop {
            self.until(|| self.is_in_fault()).await?;
            let (disruption, mut armed) = (self.awaited.borrow()[0].clone(), None);
            match disruption {
                Step::Upgrade(to) => {
                    upgrade(self.lab, &self.setup.release, &to).await?;
                    self.is_upgraded.set(true);
                }
                Step::Fault(Fault::RestartAtRest) => {
                    self.lab.replace_manager_at_once(self.release_name()).await?;
                }
                Step::Fault(fault) if disruption.strikes_later() => {
                    armed = Armed::new(self.lab, fault).await?;
                }
                _ => self.lab.restart_manager(self.release_name()).await?,
            }
            self.awaited.take();
            self.faults.update(|it| it + 1);
            if let Some(armed) = armed {
                let (tap, mut records) = unbounded_channel();
                self.tap.replace(Some(tap));
                self.is_struck.set(true);
                armed.strike(self.lab, self.release_name(), &mut records).await?;
                self.is_struck.set(false);
            }
        }
    }

    /// Most of all writes are to the status of a queue. They cost less once it has no `managedFields`,
    /// which the API server then no longer keeps. If this fails, they only stay as costly.
    pub(crate) async fn lighten(&self, object: &Value) {
        if self.setup.short_cuts != ShortCuts::None && object.kind().ends_with("Queue") {
            let _ = self.lab.api.merge(object, json!({"metadata": {"managedFields": [{}]}})).await;
        }
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.setup.short_cuts == ShortCuts::Bare
    }

    pub(crate) fn is_struck(&self) -> bool {
        self.is_struck.get()
    }

    /// Under `blockAdmission` the other histories cannot even begin.
    fn is_in_fault(&self) -> bool {
        let waiting = self.awaited.borrow().len();
        waiting > 0 && (waiting >= self.open_slots.get() || self.setup.blocks_admission())
    }

    /// Looks whenever the recording has been read up to date. Each caller has a deadline of its own,
    /// or waits for others that have.
    pub(crate) async fn until(&self, mut is_so: impl FnMut() -> bool) -> Result<()> {
        loop {
            if let Some(failure) = &*self.failure.borrow() {
                return Err(anyhow!("{failure}"));
            }
            self.ticked.notified().await;
            if !self.has_failed() && is_so() {
                return Ok(());
            }
        }
    }

    /// Whether another history may begin. With `blockAdmission`, one would hold back all the others.
    pub(crate) fn may_begin(&self, history: &History) -> bool {
        let is_blocked = self.setup.blocks_admission() && !self.demux.borrow().parts.is_empty();
        !is_blocked && self.limiter.may_begin(Instant::now(), history.objects.len())
    }

    /// Reserves slots for histories together, and never in the middle of a fault.
    pub(crate) async fn reserve(&self, count: usize) -> Vec<Slot<'_>> {
        // After a failure, each of them ends at its first wait.
        let _ = self.until(|| !self.is_in_fault()).await;
        self.open_slots.update(|it| it + count);
        let slot = |_| {
            self.numbered.update(|it| it + 1);
            Slot { number: self.numbered.get(), open_slots: &self.open_slots }
        };
        (0..count).map(slot).collect()
    }

    pub(crate) async fn undergo(&self, disruption: &Step) -> Result<()> {
        let earlier = self.faults.get();
        self.awaited.borrow_mut().push(disruption.clone());
        self.until(|| self.faults.get() > earlier).await
    }

    /// How the manager has stopped working for all, if it has. Then nothing more is played.
    pub(crate) async fn breakdown(&self) -> Option<Breakdown> {
        let hangs = tokio::select! {
            biased;
            _ = self.until(|| false) => false,
            served = self.probe() => served.is_err(),
        };
        if hangs {
            self.broken.set(Some(Breakdown::Hang));
            self.failure.replace(Some("the manager hangs".into()));
            self.ticked.notify_waiters();
        }
        self.broken.get()
    }

    /// To give a new queue its status, the manager needs the locks of both its caches.
    async fn probe(&self) -> Result<()> {
        let slot = self.reserve(1).await.remove(0);
        let (api, name) = (&self.lab.api, format!("h{}-probe", slot.number));
        let kind = Kind::kueue(self.release()?.api.stored_version("ClusterQueue"), "ClusterQueue");
        let queue = json!({"apiVersion": kind.api_version, "kind": "ClusterQueue", "metadata": {"name": name}, "spec": {}});
        let is_served = async || {
            let found = api.find(&kind, "", &name).await?;
            if found.is_none() {
                api.create(&queue).await?;
            }
            ensure!(found.is_some_and(|it| it.condition("Active").is_some()), "it has no status");
            Ok(())
        };
        wait::until("the manager to serve a new queue", self.lab.session.bound, is_served).await
    }

    /// Whether it can play the histories of its setup again.
    pub(crate) fn is_as_set_up(&self) -> bool {
        !self.is_upgraded.get() && !self.has_failed()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    fn release_name(&self) -> &str {
        let upgrade = self.setup.upgrade.as_ref().filter(|_| self.is_upgraded.get());
        upgrade.map_or(&self.setup.release, |it| &it.to)
    }

    /// The one that runs now.
    pub(crate) fn release(&self) -> Result<&Release> {
        Ok(&self.lab.releases.build(self.release_name())?.subject.release)
    }
}
