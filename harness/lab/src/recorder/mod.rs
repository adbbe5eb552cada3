//! Records a cluster by watching etcd itself: one ordered stream of the stored bytes, which neither
//! a replaced CRD nor a dead conversion webhook can break.

mod contents;
mod etcd;
mod redact;
mod tape;
mod touches;

use std::{
    cell::Cell,
    fs::File,
    path::{Path, PathBuf},
    pin::pin,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
pub(crate) use contents::Contents;
use etcd::{Etcd, WatchResponse};
use queueproof_judge::{claim::Sign, folder::Manifest, history::Event, judge::Judge};
use redact::Redactor;
use serde_json::Value;
use tape::Tape;
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};
use tonic::Streaming;

use crate::{
    api::{Api, Kind},
    embedded::Socket,
    wait::Hopeless,
};

const PULSE: Duration = Duration::from_millis(500);
const ETCD_DEADLINE: Duration = Duration::from_secs(60);

/// Is answered once the history holds every write made before it was sent.
enum Request {
    Append(Event, oneshot::Sender<()>),
    Undecided(oneshot::Sender<Vec<String>>),
    MayBeStale(oneshot::Sender<bool>),
    Witnesses(Sign, oneshot::Sender<Option<Vec<Value>>>),
}

/// Dropping it without [`Event::End`] leaves a history that is cut short.
pub(crate) struct Recorder {
    requests: Option<mpsc::UnboundedSender<Request>>,
    thread: Option<thread::JoinHandle<()>>,
    pub(crate) redactor: Redactor,
}

impl Recorder {
    /// Records from etcd's first revision, on a thread of its own so that no step can delay it.
    pub(crate) fn start(
        etcd: Socket,
        kubeconfig: PathBuf,
        history: &Path,
        manifest: Manifest,
    ) -> Result<Self> {
        let redactor = Redactor::new()?;
        let mut tape = Tape::new(File::create(history)?, Judge::new(manifest), redactor.clone());
        let (requests, mut incoming) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::spawn(move || {
            if let Err(error) =
                runtime.block_on(record(etcd, &kubeconfig, &mut tape, &mut incoming))
            {
                // If even this cannot be written, the missing end marker says enough.
                let _ = tape.append(Event::Gap(format!("the recorder stopped: {error:#}")));
            }
        });
        Ok(Self { requests: Some(requests), thread: Some(thread), redactor })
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

async fn record(
    socket: Socket,
    kubeconfig: &Path,
    tape: &mut Tape,
    requests: &mut mpsc::UnboundedReceiver<Request>,
) -> Result<()> {
    let mut etcd = Etcd::connect(socket).await?;
    let mut changes = etcd.watch(tape.revision + 1).await?;
    let mut pulse = interval(PULSE);
    let asked = Cell::new(None);
    let mut asking = pin!(keep_asking(Api::connect(kubeconfig).await?, &asked));
    loop {
        let request = tokio::select! {
            response = changes.message() => {
                write(tape, response?)?;
                continue;
            }
            () = &mut asking => continue,
            _ = pulse.tick() => None,
            request = requests.recv() => match request {
                None => return Ok(()),
                request => request,
            },
        };
        timeout(ETCD_DEADLINE, catch_up(&mut etcd, &mut changes, tape))
            .await
            .context("etcd does not answer")??;
        tape.api_asked = asked.get();
        tape.take_pulse()?;
        match request {
            Some(Request::Append(event, done)) => {
                let is_last = matches!(event, Event::End);
                tape.append(event)?;
                let _ = done.send(());
                if is_last {
                    return Ok(());
                }
            }
            Some(Request::Undecided(answer)) => drop(answer.send(tape.undecided())),
            Some(Request::MayBeStale(answer)) => drop(answer.send(tape.may_be_stale())),
            Some(Request::Witnesses(sign, answer)) => {
                drop(answer.send(tape.judge.witnesses(&sign)))
            }
            None => {}
        }
    }
}

/// On a starved machine etcd may still be quick while the API server is not. `asked` is when the
/// question that it has yet to answer was put.
async fn keep_asking(api: Api, asked: &Cell<Option<Instant>>) {
    let mut pulse = interval(PULSE * 2);
    pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        pulse.tick().await;
        asked.set(Some(Instant::now()));
        let _ = api.find(&Kind::core("Namespace"), "", "default").await;
        asked.set(None);
    }
}

async fn catch_up(
    etcd: &mut Etcd,
    changes: &mut Streaming<WatchResponse>,
    tape: &mut Tape,
) -> Result<()> {
    let latest = etcd.revision().await?;
    while tape.revision < latest {
        write(tape, changes.message().await?)?;
    }
    Ok(())
}

fn write(tape: &mut Tape, response: Option<WatchResponse>) -> Result<()> {
    let response = response.context("etcd closed the watch")?;
    ensure!(!response.canceled, "etcd cancelled the watch");
    response.changes.into_iter().try_for_each(|change| tape.change(change))
}
