//! A recorded cluster, as a scenario sees it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use queueproof_judge::{
    folder::{Bounds, HISTORY, Manifest},
    history::{Checkpoint, Event, HelmRelease, Intent},
    masking::Masker,
    object::{Object, ObjectId},
};
use serde_json::{Value, json};

use crate::{
    api::{Api, Kind, kueue_kinds},
    chart::RenderedCrds,
    cluster::{Cluster, Request},
    helm::Helm,
    kueue::KUEUE,
    platform::PLATFORM,
    recorder::{Recorder, redact},
    store::{Build, Store, Tools},
    wait::{self, Hopeless},
};

/// For set-up and for the phases. What the checks demand has its own, tighter bound.
const DEADLINE: Duration = Duration::from_secs(120);
const RESTARTS_OF_A_CRASH_LOOP: u64 = 3;

/// A cluster whose every change is recorded.
pub struct Lab {
    pub(crate) api: Api,
    pub(crate) helm: Helm,
    pub(crate) masker: Masker,
    pub(crate) store: Store,
    pub(crate) builds: Vec<Build>,
    pub(crate) bound: Duration,
    pub(crate) stale_view: Duration,
    /// The objects that were active at the last checkpoint.
    active: RefCell<BTreeSet<ObjectId>>,
    step: RefCell<String>,
    /// The namespaces in which containers have leave to read their controls.
    pub(crate) furnished: RefCell<BTreeSet<String>>,
    /// By release and namespace.
    pub(crate) rendered_crds: RefCell<BTreeMap<(String, &'static str), Rc<RenderedCrds>>>,
    // The recorder must stop before the cluster does.
    pub(crate) recorder: Recorder,
    pub(crate) cluster: Cluster,
}

impl Lab {
    pub(crate) async fn start(
        (store, tools): (Store, &Tools),
        builds: Vec<Build>,
        cluster: Cluster,
        (manifest, masker): (&Manifest, Masker),
        folder: &Path,
    ) -> Result<Self> {
        let (api, access) = (cluster.connect().await?, cluster.access());
        let recorder = Recorder::start(
            cluster.source()?,
            &folder.join(HISTORY),
            manifest.clone(),
            masker.clone(),
        )
        .await?;
        Ok(Self {
            helm: Helm {
                program: tools.path("helm")?.into(),
                access,
                home: cluster.folder().join("helm"),
                log: folder.join("logs/helm.log"),
                api: api.clone(),
                masker: masker.clone(),
                answers: RefCell::default(),
            },
            api,
            masker,
            recorder,
            furnished: RefCell::default(),
            bound: Duration::from_millis(manifest.bounds.act_ms),
            stale_view: Duration::from_millis(manifest.bounds.stale_ms),
            active: RefCell::default(),
            step: RefCell::default(),
            rendered_crds: RefCell::default(),
            store,
            builds,
            cluster,
        })
    }

    /// Ends the history. Returns the cluster, which goes when it is dropped, and the cause of its death
    /// if the recorder could not write that down.
    pub(crate) async fn finish(self, story: Result<()>) -> (Cluster, Option<String>) {
        let outcome = match story {
            Ok(()) => self.settle().await,
            failed => failed,
        };
        if let Err(error) = outcome {
            let obituary = self.cluster.obituary().map(|it| format!("\n{it}")).unwrap_or_default();
            let why = format!(
                "the scenario stopped in step {:?}: {error:#}{obituary}",
                self.step.borrow()
            );
            if self.recorder.append(Event::Aborted(why.clone())).await.is_err() {
                tracing::error!("{}", self.masker.text(&why));
            }
        }
        // A recorder that has stopped has left a gap in the history, and the judge reports that.
        if self.recorder.append(Event::End).await.is_ok() {
            return (self.cluster, None);
        }
        let obituary = async || self.cluster.obituary().context("it lives");
        let obituary =
            wait::until("the cluster's last words", Duration::from_secs(5), obituary).await;
        (self.cluster, obituary.ok())
    }

    /// Names what the scenario does next, in the progress output and in the history.
    pub async fn step(&self, name: &str) -> Result<()> {
        tracing::info!("{name}");
        self.step.replace(name.into());
        self.recorder.append(Event::Step(name.into())).await
    }

    /// Declares that the cluster should now be whole and on `release`. The judge compares each
    /// checkpoint with the one before it.
    pub async fn checkpoint(&self, name: &str, release: &str) -> Result<()> {
        self.step(&format!("checkpoint {name}")).await?;
        let were_active = self.active.take();
        // A new manager needs a moment for its queues. If the bound passes, the judge is shown what
        // there is, and names what is wrong.
        let _ = wait::until("the queues to be readable and active", self.bound, async || {
            let checkpoint = self.read_objects(name, release).await?;
            if let Some((kind, error)) = checkpoint.unreadable.first_key_value() {
                bail!("{kind}: {error}");
            }
            let inactive = checkpoint
                .objects
                .iter()
                .find(|it| were_active.contains(&it.id()) && !it.is("Active"));
            inactive.map_or(Ok(()), |it| Err(anyhow!("{} is not active", it.id())))
        })
        .await;
        self.settle().await?;
        let helm = self.helm_releases().await?;
        let checkpoint = Checkpoint { helm, ..self.read_objects(name, release).await? };
        self.active.replace(
            checkpoint.objects.iter().filter(|it| it.is("Active")).map(|it| it.id()).collect(),
        );
        self.recorder.append(Event::Checkpoint(checkpoint)).await
    }

    async fn read_objects(&self, name: &str, release: &str) -> Result<Checkpoint> {
        let api = &self.build(release)?.subject.release.api;
        let list = async |kind| {
            (kind, self.api.list(&Kind::kueue(api.stored_version(kind), kind), "").await)
        };
        let (mut objects, mut unreadable) = (Vec::new(), BTreeMap::new());
        for (kind, listed) in join_all(kueue_kinds().map(list)).await {
            match listed {
                Ok(listed) => {
                    objects.extend(listed.into_iter().filter_map(|it| redact(&self.masker, it)))
                }
                Err(error) => drop(unreadable.insert(kind.to_owned(), format!("{error:#}"))),
            }
        }
        if !unreadable.is_empty() {
            // An API server that is down says nothing about the subject.
            self.api.get(&Kind::core("Namespace"), "", "default").await?;
        }
        let objects = objects.into_iter().map(Into::into).collect();
        Ok(Checkpoint {
            name: name.into(),
            release: release.into(),
            objects,
            unreadable,
            helm: BTreeMap::new(),
        })
    }

    async fn helm_releases(&self) -> Result<BTreeMap<String, HelmRelease>> {
        let mut releases = BTreeMap::new();
        let found = tokio::try_join!(self.helm.describe(PLATFORM), self.helm.describe(KUEUE))?;
        for (name, release) in [(PLATFORM.name, found.0), (KUEUE.name, found.1)] {
            let Some(mut release) = release else { continue };
            self.masker.values(&mut release.values);
            releases.insert(name.into(), release);
        }
        Ok(releases)
    }

    pub(crate) async fn intend(&self, intent: Intent) -> Result<()> {
        self.recorder.append(Event::Intent(intent)).await
    }

    /// Waits until the controllers have done all that they owe, or are late with it.
    pub async fn settle(&self) -> Result<()> {
        wait::until("the controllers", DEADLINE + self.bound * Bounds::MOST_STRETCH, async || {
            self.recorder
                .undecided()
                .await?
                .into_iter()
                .next()
                .map_or(Ok(()), |duty| Err(anyhow!(duty)))
        })
        .await
    }

    /// Waits for a condition. On failure it adds the logs of the pods that crash.
    pub(crate) async fn until<T>(
        &self,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let deadline = DEADLINE.max(self.bound * 4);
        let outcome = wait::until(what, deadline, async || match probe().await {
            Err(_) if self.cluster.obituary().is_some() => {
                Err(Hopeless("there is no cluster".into()).into())
            }
            other => other,
        });
        self.with_crash_logs(outcome.await).await
    }

    pub(crate) async fn with_crash_logs<T>(&self, outcome: Result<T>) -> Result<T> {
        let Err(error) = outcome else { return outcome };
        let (mut message, crashing) =
            (format!("{error:#}"), self.crashing_pods("", 1).await.unwrap_or_default());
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

    pub(crate) async fn give_up_on_crash_loop(&self, namespace: &str) -> Result<()> {
        let crashing = self.crashing_pods(namespace, RESTARTS_OF_A_CRASH_LOOP).await?;
        ensure!(crashing.is_empty(), Hopeless("a pod keeps crashing".into()));
        Ok(())
    }

    pub(crate) async fn crashing_pods(&self, namespace: &str, restarts: u64) -> Result<Vec<Value>> {
        let mut pods = self.api.list(&Kind::core("Pod"), namespace).await?;
        // Scenarios restart the control plane on purpose, and its logs are not a subject's.
        pods.retain(|pod| pod.namespace() != "kube-system");
        let crashes = |status: &Value| status["restartCount"].as_u64() >= Some(restarts);
        pods.retain(|pod| pod.list("status.containerStatuses").iter().any(crashes));
        Ok(pods)
    }

    /// Waits until the garbage collector knows these kinds. It looks for new ones only every 30 s,
    /// and until then collects nothing that they own.
    pub(crate) async fn until_collectable(&self, kinds: &[Kind]) -> Result<()> {
        if self.cluster.owns_control_plane() {
            self.cluster.ask(Request::RestartControllerManager).await?;
        }
        for kind in kinds {
            let owner = json!({"apiVersion": kind.api_version, "kind": kind.name, "name": "absent", "uid": "absent"});
            let metadata =
                json!({"namespace": "default", "name": "orphan", "ownerReferences": [owner]});
            self.api
                .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
                .await?;
            self.until(&format!("the garbage collector to know {}", kind.name), async || {
                let orphan = self.api.find(&Kind::core("ConfigMap"), "default", "orphan").await?;
                ensure!(orphan.is_none(), "it has not collected an orphan");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub(crate) fn build(&self, release: &str) -> Result<&Build> {
        let build = self.builds.iter().find(|build| build.subject.wanted == release);
        build.with_context(|| format!("the scenario does not list release {release}"))
    }

    /// The name under which the nodes know the image of a release that the scenario lists.
    #[doc(hidden)]
    pub fn image_of(&self, release: &str) -> Result<&str> {
        Ok(&self.build(release)?.subject.image)
    }

    /// A new private folder that goes with the cluster, for what the run folder must not hold.
    pub(crate) fn scratch_folder(&self) -> Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.cluster.folder())?.keep())
    }
}
