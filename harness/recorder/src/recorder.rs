//! The handle of a recording.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, anyhow};
use queueproof_api::{Access, Api};
use queueproof_host::{private, wait::Permanent};
use queueproof_judge::judge::Judge;
use queueproof_model::{
    claim::Predicate,
    history::{Event, Record},
    manifest::{MANIFEST, Manifest},
    masking::Masker,
};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    task::{LocalSet, spawn_local},
};

use crate::{
    cpu::CpuMeter,
    etcd::EtcdAddress,
    from_api, from_etcd,
    from_manager::{self, Pods},
    request::Request,
    writer::HistoryWriter,
};

/// A cluster to record.
pub struct Source {
    pub etcd: Option<EtcdAddress>,
    pub access: Access,
    /// Those from which all its programs descend, if it is on this machine.
    pub processes: Vec<u32>,
    /// Without this, the manager's log and metrics are not read.
    pub pods: Option<Box<dyn Pods>>,
}

/// Dropping it without [`Event::End`] leaves a history that is cut short.
pub struct Recorder {
    requests: Option<mpsc::UnboundedSender<Request>>,
    thread: Option<thread::JoinHandle<()>>,
    history: PathBuf,
    manifest: Manifest,
}

/// A recording, for someone who judges it as it is made.
pub struct Following {
    pub manifest: Manifest,
    pub earlier: Vec<Record>,
    pub records: mpsc::UnboundedReceiver<Record>,
}

impl Recorder {
    /// Returns once it misses nothing. It has a thread of its own, so that no step can delay it.
    /// The history counts its time from `start`.
    pub async fn start(
        Source { etcd, access, processes, pods }: Source,
        (history, start): (&Path, Instant),
        manifest: Manifest,
        masker: Masker,
    ) -> Result<Self> {
        let (file, cpu) = (private::append_to(history)?, CpuMeter::new(processes));
        let mut writer = HistoryWriter::new(file, start, Judge::new(manifest.clone()), masker, cpu);
        let (requests, mut incoming) = mpsc::unbounded_channel();
        let reports = requests.downgrade();
        let (failed, failure) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = thread::spawn(move || {
            let recording = async {
                let api = Api::connect(&access).await?;
                if let Some(pods) = pods {
                    spawn_local(from_manager::record(api.clone(), pods, reports));
                }
                match etcd {
                    Some(etcd) => from_etcd::record(etcd, api, &mut writer, &mut incoming).await,
                    None => from_api::record(api, &mut writer, &mut incoming).await,
                }
            };
            if let Err(error) = LocalSet::new().block_on(&runtime, recording) {
                // If even this cannot be written, the missing end marker says enough.
                let _ = writer.append(Event::Gap(format!("the recorder stopped: {error:#}")));
                let _ = failed.send(error);
            }
        });
        let recorder = Self {
            requests: Some(requests),
            thread: Some(thread),
            history: history.into(),
            manifest,
        };
        match recorder.may_be_stale().await {
            Ok(_) => Ok(recorder),
            Err(stopped) => Err(failure.await.unwrap_or(stopped).context("cannot record")),
        }
    }

    async fn send<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let stopped = || anyhow!(Permanent("the recorder has stopped".into()));
        self.requests.as_ref().ok_or_else(stopped)?.send(request(sender)).map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut HistoryWriter) -> T + Send + 'static,
    ) -> Result<T> {
        self.send(|answer| Request::Ask(Box::new(|it| drop(answer.send(question(it)))))).await
    }

    pub async fn append(&self, event: Event) -> Result<()> {
        self.send(|done| Request::Append(event, done)).await
    }

    /// Unless it `keeps` them too, later records go only to the follower, and the history stays cut short.
    pub async fn follow(&self, keeps: bool) -> Result<Following> {
        let (follower, records) = mpsc::unbounded_channel();
        let count = self.ask(move |writer| writer.add_follower(follower, keeps)).await?;
        let written =
            serde_json::Deserializer::from_reader(BufReader::new(File::open(&self.history)?));
        let earlier = written.into_iter().take(count.try_into()?).collect::<Result<_, _>>()?;
        Ok(Following { manifest: self.manifest.clone(), earlier, records })
    }

    /// Returns the time by the history's clock, once that holds every write so far.
    pub async fn catch_up(&self) -> Result<u64> {
        self.ask(|writer| writer.ms()).await
    }

    /// What the controllers owe and still have time for.
    pub async fn undecided(&self) -> Result<Vec<String>> {
        self.ask(|writer| writer.undecided()).await
    }

    pub async fn has_found_expected(&self) -> Result<bool> {
        self.ask(|writer| writer.judge.has_found_expected()).await
    }

    /// See [`Judge::is_at_rest`].
    pub async fn is_at_rest(&self) -> Result<bool> {
        self.ask(|writer| writer.judge.is_at_rest(writer.ms())).await
    }

    pub async fn may_be_stale(&self) -> Result<bool> {
        self.ask(|writer| writer.may_be_stale()).await
    }

    /// The objects that make a predicate true now, as the history holds them.
    pub async fn matching(&self, predicate: &Predicate) -> Result<Vec<Value>> {
        let wanted = predicate.clone();
        let found = self.ask(move |writer| writer.judge.matching(&wanted)).await?;
        found.with_context(|| format!("it is not true that {predicate}"))
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

pub fn save_manifest(manifest: &Manifest, folder: &Path) -> Result<()> {
    Ok(private::write(&folder.join(MANIFEST), serde_json::to_vec_pretty(manifest)?)?)
}

/// With a salt that is not kept.
pub fn new_masker() -> Result<Masker> {
    Ok(Masker::new(queueproof_host::random_secret()?))
}
