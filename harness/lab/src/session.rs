//! A cluster while it is recorded: its steps, its waits and its end.

use std::{
    cell::RefCell,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use queueproof_api::{Api, Kind};
use queueproof_cluster::{Cluster, Request};
use queueproof_host::wait::{self, Permanent};
use queueproof_model::{
    history::{Event, Intent},
    manifest::{Bounds, HISTORY, Manifest},
    masking::Masker,
    object::{Object, ObjectId},
};
use queueproof_recorder::Recorder;
use queueproof_upgrade::{Client, Pace};
use serde_json::{Value, json};

/// For set-up and for the phases. What the checks demand has its own, tighter bound.
const DEADLINE: Duration = Duration::from_secs(120);
const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

/// A step will not go on, and has changed nothing.
#[derive(Debug, thiserror::Error)]
#[error("refused: {0}")]
pub struct Refusal(pub String);

pub struct Session {
    pub api: Api,
    pub masker: Masker,
    pub bound: Duration,
    pub stale_view: Duration,
    /// When the clock of its history began.
    pub(crate) began: Instant,
    step: RefCell<String>,
    // The recorder must stop before the cluster does.
    pub recorder: Recorder,
    pub cluster: Box<dyn Cluster>,
}

impl Session {
    pub(crate) async fn start(
        cluster: Box<dyn Cluster>,
        manifest: &Manifest,
        masker: Masker,
        (folder, began): (&Path, Instant),
    ) -> Result<Self> {
        let (api, history) = (cluster.connect().await?, folder.join(HISTORY));
        let recorder =
            Recorder::start(cluster.source()?, (&history, began), manifest.clone(), masker.clone())
                .await?;
        let [bound, stale_view] =
            [manifest.bounds.act_ms, manifest.bounds.stale_ms].map(Duration::from_millis);
        Ok(Self {
            api,
            masker,
            bound,
            stale_view,
            began,
            step: RefCell::default(),
            recorder,
            cluster,
        })
    }

    /// Ends the history. Returns the cluster, which goes when it is dropped, and the cause of its death
    /// if the recorder could not write that down.
    pub async fn finish(self, story: Result<()>) -> (Box<dyn Cluster>, Option<String>) {
        let outcome = match story {
            Ok(()) => self.settle().await,
            failed => failed,
        };
        if let Err(error) = outcome {
            let exit = self.cluster.exit_reason().map(|it| format!("\n{it}")).unwrap_or_default();
            let step = self.step.take();
            let why = format!("the scenario stopped in step {step:?}: {error:#}{exit}");
            if self.recorder.append(Event::Aborted(why.clone())).await.is_err() {
                tracing::error!("{}", self.masker.text(&why));
            }
        }
        // A recorder that has stopped has left a gap in the history, and the judge reports that.
        if self.recorder.append(Event::End).await.is_ok() {
            return (self.cluster, None);
        }
        let exit_reason = async || self.cluster.exit_reason().context("it lives");
        let patience = Duration::from_secs(5);
        let exit_reason =
            wait::until("the reason of the cluster's end", patience, exit_reason).await;
        (self.cluster, exit_reason.ok())
    }

    pub async fn step(&self, name: &str) -> Result<()> {
        tracing::info!("{name}");
        self.step.replace(name.into());
        self.recorder.append(Event::Step(name.into())).await
    }

    /// Adds a sentence to the report.
    pub async fn remark(&self, remark: impl Into<String>) -> Result<()> {
        self.recorder.append(Event::Remark(remark.into())).await
    }

    pub async fn intend(&self, intent: Intent) -> Result<()> {
        self.recorder.append(Event::Intent(intent)).await
    }

    pub async fn settle(&self) -> Result<()> {
        self.until_done(async || self.recorder.undecided().await).await
    }

    pub(crate) async fn until_done(
        &self,
        owed: impl AsyncFn() -> Result<Vec<String>>,
    ) -> Result<()> {
        wait::until("the controllers", DEADLINE + self.bound * Bounds::MOST_STRETCH, async || {
            owed().await?.into_iter().next().map_or(Ok(()), |duty| Err(anyhow!(duty)))
        })
        .await
    }

    /// A lab's API server is its own, and needs no sparing.
    pub(crate) fn pace(&self) -> Pace {
        Pace { patience: DEADLINE.max(self.bound * 4), rate: NonZeroU32::MAX, ..Pace::default() }
    }

    /// The cluster, for single steps of the upgrade engine.
    pub(crate) fn engine(&self) -> Client<'static> {
        Client::new(self.api.clone(), self.pace(), |line| tracing::info!("{line}"))
    }

    /// Waits for a condition. On failure it adds the logs of the pods that crash.
    pub async fn until<T>(
        &self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let deadline = self.pace().patience;
        let outcome = wait::until(what, deadline, async || match probe().await {
            Err(_) if self.cluster.exit_reason().is_some() => {
                Err(Permanent("there is no cluster".into()).into())
            }
            other => other,
        });
        self.with_crash_logs(outcome.await).await
    }

    /// Waits until a condition is true. `otherwise` says what it means if it is false.
    pub async fn until_true(
        &self,
        what: &str,
        otherwise: &str,
        is_true: impl AsyncFn() -> Result<bool>,
    ) -> Result<()> {
        self.until(what, async || is_true().await?.then_some(()).context(otherwise.to_owned()))
            .await
    }

    /// Applies an object on the server, as soon as that takes it. `home` is for one with no namespace.
    pub async fn apply(&self, object: &Value, home: &str, manager: &str) -> Result<()> {
        let apply = async || self.api.apply(object, home, manager).await;
        self.until(&format!("{} to be applied", object.id()), apply).await
    }

    pub async fn with_crash_logs<T>(&self, outcome: Result<T>) -> Result<T> {
        let Err(error) = outcome else { return outcome };
        // A manager that starts before its CRDs are served restarts once, which explains no refusal.
        let restarts = if error.is::<Permanent>() { RESTARTS_OF_A_CRASH_LOOP } else { 1 };
        let (mut message, crashing) =
            (format!("{error:#}"), self.crashing_pods("", restarts).await.unwrap_or_default());
        if crashing.is_empty() {
            return Err(error);
        }
        for pod in crashing {
            let log = self.cluster.pod_log_tail(&self.api, pod.namespace(), pod.name()).await;
            message +=
                &format!("\n{} crashes. Its log ends:\n{}", pod.id(), self.masker.text(&log));
        }
        bail!(message)
    }

    pub async fn give_up_on_crash_loop(&self, namespace: &str) -> Result<()> {
        let crashing = self.crashing_pods(namespace, RESTARTS_OF_A_CRASH_LOOP).await?;
        ensure!(crashing.is_empty(), Permanent("a pod keeps crashing".into()));
        Ok(())
    }

    pub async fn crashing_pods(&self, namespace: &str, restarts: u64) -> Result<Vec<Value>> {
        let mut pods = self.api.list(&Kind::core("Pod"), namespace).await?;
        // Scenarios restart the control plane on purpose, and its logs are not a subject's.
        pods.retain(|pod| pod.namespace() != "kube-system");
        let crashes = |status: &Value| status["restartCount"].as_u64() >= Some(restarts);
        pods.retain(|pod| pod.list("status.containerStatuses").iter().any(crashes));
        Ok(pods)
    }

    /// Waits until the garbage collector knows these kinds. It looks for new ones only every 30 s,
    /// and until then collects nothing that they own.
    pub async fn until_collectable(&self, kinds: &[Kind]) -> Result<()> {
        if self.cluster.owns_control_plane() {
            self.cluster.ask(Request::RestartControllerManager).await?;
        }
        for kind in kinds {
            let owner = json!({"apiVersion": kind.api_version, "kind": kind.name, "name": "absent", "uid": "absent"});
            let metadata =
                json!({"namespace": "default", "name": "orphan", "ownerReferences": [owner]});
            let orphan = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
            self.api.create(&orphan).await?;
            let is_gone = async || Ok(self.api.find_again(&orphan).await?.is_none());
            let what = format!("the garbage collector to know {}", kind.name);
            self.until_true(&what, "it has not collected an orphan", is_gone).await?;
        }
        Ok(())
    }

    /// A new private folder that goes with the cluster, for what the run folder must not hold.
    pub fn scratch_folder(&self) -> Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.cluster.folder())?.keep())
    }

    pub async fn fault(&self, what: String) -> Result<()> {
        tracing::info!("  {what}");
        self.recorder.append(Event::Fault(what)).await
    }

    pub async fn during_outage(&self, outage: impl Future<Output = Result<()>>) -> Result<()> {
        self.recorder.append(Event::ApiServerDown(true)).await?;
        outage.await?;
        self.recorder.append(Event::ApiServerDown(false)).await
    }

    pub async fn setback(&self, object: Option<ObjectId>, error: &anyhow::Error) -> Result<()> {
        // The logs of crashing pods follow the first line.
        let error = self.masker.text(&format!("{error:#}"));
        tracing::warn!("  {error}");
        let error =
            error.split(" crashes. Its log ends:").next().unwrap_or_default().replace('\n', " ");
        self.recorder.append(Event::Setback { object, error }).await
    }
}
