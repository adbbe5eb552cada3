//! Records a cluster: from etcd where the cluster is ours, and else through the API.

mod contents;
mod cpu;
mod etcd;
mod from_api;
mod from_etcd;
mod redact;
mod tape;
mod touches;

use std::{
    cell::Cell,
    ops::ControlFlow,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
pub(crate) use contents::Contents;
pub(crate) use etcd::{EtcdAddress, EtcdOverTls};
use queueproof_judge::{
    claim::Sign, folder::Manifest, history::Event, judge::Judge, masking::Masker,
};
pub(crate) use redact::{feature_gates, manager_settings, redact};
use serde_json::Value;
use tape::Tape;
use tokio::{
    sync::{mpsc, oneshot},
    task::LocalSet,
    time::{MissedTickBehavior, interval},
};

use crate::{
    api::{Access, Api, Kind},
    wait::Hopeless,
};

const PULSE: Duration = Duration::from_millis(500);

type Requests = mpsc::UnboundedReceiver<Request>;

/// Is answered once the history holds every write made before it was sent.
enum Request {
    Append(Event, oneshot::Sender<()>),
    Undecided(oneshot::Sender<Vec<String>>),
    MayBeStale(oneshot::Sender<bool>),
    Witnesses(Sign, oneshot::Sender<Option<Vec<Value>>>),
}

impl Request {
    /// Breaks after the end marker.
    fn answer(self, tape: &mut Tape) -> Result<ControlFlow<()>> {
        match self {
            Self::Append(event, done) => {
                let is_last = matches!(event, Event::End);
                tape.append(event)?;
                let _ = done.send(());
                if is_last {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Self::Undecided(answer) => drop(answer.send(tape.undecided())),
            Self::MayBeStale(answer) => drop(answer.send(tape.may_be_stale())),
            Self::Witnesses(sign, answer) => drop(answer.send(tape.judge.witnesses(&sign))),
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// A cluster to record.
pub(crate) struct Source {
    pub(crate) etcd: Option<EtcdAddress>,
    pub(crate) access: Access,
    /// Those from which all its programs descend, if it is on this machine.
    pub(crate) processes: Vec<u32>,
}

/// Dropping it without [`Event::End`] leaves a history that is cut short.
pub(crate) struct Recorder {
    requests: Option<mpsc::UnboundedSender<Request>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Recorder {
    /// Returns once it misses nothing. It has a thread of its own, so that no step can delay it.
    pub(crate) async fn start(
        Source { etcd, access, processes }: Source,
        history: &Path,
        manifest: Manifest,
        masker: Masker,
    ) -> Result<Self> {
        let (file, cpu) = (crate::private::append_to(history)?, cpu::CpuMeter::new(processes));
        let mut tape = Tape::new(file, Judge::new(manifest), masker, cpu);
        let (requests, mut incoming) = mpsc::unbounded_channel();
        let (failed, failure) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::spawn(move || {
            let recording = async {
                let api = Api::connect(&access).await?;
                match etcd {
                    Some(etcd) => from_etcd::record(etcd, api, &mut tape, &mut incoming).await,
                    None => from_api::record(api, &mut tape, &mut incoming).await,
                }
            };
            if let Err(error) = LocalSet::new().block_on(&runtime, recording) {
                // If even this cannot be written, the missing end marker says enough.
                let _ = tape.append(Event::Gap(format!("the recorder stopped: {error:#}")));
                let _ = failed.send(error);
            }
        });
        let recorder = Self { requests: Some(requests), thread: Some(thread) };
        match recorder.may_be_stale().await {
            Ok(_) => Ok(recorder),
            Err(stopped) => Err(failure.await.unwrap_or(stopped).context("cannot record")),
        }
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let stopped = || anyhow!(Hopeless("the recorder has stopped".into()));
        self.requests.as_ref().ok_or_else(stopped)?.send(request(sender)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())
    }

    pub(crate) async fn append(&self, event: Event) -> Result<()> {
        self.ask(|done| Request::Append(event, done)).await
    }

    /// What the controllers owe and still have time for.
    pub(crate) async fn undecided(&self) -> Result<Vec<String>> {
        self.ask(Request::Undecided).await
    }

    pub(crate) async fn may_be_stale(&self) -> Result<bool> {
        self.ask(Request::MayBeStale).await
    }

    /// The objects that make a sign true now, as the history holds them.
    pub(crate) async fn witnesses(&self, sign: &Sign) -> Result<Vec<Value>> {
        let found = self.ask(|answer| Request::Witnesses(sign.clone(), answer)).await?;
        found.with_context(|| format!("it is not true that {sign}"))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

/// On a starved machine etcd may still be quick while the API server is not.
#[derive(Default)]
struct ApiProbe {
    /// When the question that it has yet to answer was put.
    asked: Cell<Option<Instant>>,
    answered_in: Cell<Option<Duration>>,
}

impl ApiProbe {
    async fn keep_asking(&self, api: Api) {
        let mut pulse = interval(PULSE * 2);
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            pulse.tick().await;
            self.asked.set(Some(Instant::now()));
            let answer = api.find(&Kind::core("Namespace"), "", "default").await;
            self.answered_in
                .set(self.asked.take().filter(|_| answer.is_ok()).map(|it| it.elapsed()));
        }
    }
}
