//! A scenario, and running one: from subjects to a judged folder.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    rc::Rc,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all, try_join_all},
};
use itertools::Itertools;
use queueproof_cluster::Provider;
use queueproof_host::private;
use queueproof_judge::{Check, Expectation, Policy, Report, Verdict, run_folder};
use queueproof_model::{
    BadInput,
    intended::Intended,
    manifest::{FORMAT, MANIFEST, Manifest, WORKERS},
    masking::Masker,
};
use queueproof_recorder::save_manifest;
use queueproof_store::{Build, Needs, Store};
use sha2::{Digest, Sha256};
use tracing::Instrument;

use crate::{
    Lab, Settings,
    ending::{finish, release_all, seal_logs, write_aborted_history},
    followed::Followed,
    lab::Worker,
    releases::Releases,
    session::Session,
};

type Story = Box<dyn for<'a> Fn(&'a Lab) -> LocalBoxFuture<'a, Result<()>>>;

/// A story, with the releases that it needs and what it must show.
pub struct Scenario {
    name: String,
    alias: Option<String>,
    about: String,
    releases: Vec<String>,
    needs: Needs,
    needs_own_cluster: bool,
    needs_simulated_nodes: bool,
    is_nightly: bool,
    /// The part of the run's manifest that no setting and no cluster changes.
    demands: Manifest,
    /// Only a rehearsal has one, which knows the user's values.
    masker: Option<Masker>,
    story: Story,
}

impl Scenario {
    /// `releases` are names in the release table.
    pub fn new(
        name: &str,
        about: &str,
        releases: &[&str],
        story: impl AsyncFn(&Lab) -> Result<()> + 'static,
    ) -> Self {
        let story = Rc::new(story);
        let story: Story = Box::new(move |lab| {
            let story = story.clone();
            async move { story(lab).await }.boxed_local()
        });
        Self {
            name: name.into(),
            alias: None,
            about: about.into(),
            releases: releases.iter().unique().map(|it| it.to_string()).collect(),
            needs: Needs::Nothing,
            needs_own_cluster: false,
            needs_simulated_nodes: false,
            is_nightly: false,
            demands: Manifest { format: FORMAT, ..Manifest::default() },
            masker: None,
            story,
        }
    }

    /// Makes it a rehearsal, in which nothing declares what is done on purpose but `intended`.
    pub fn rehearsing(self, intended: Vec<Intended>, masker: Masker) -> Self {
        let demands = Manifest { unscripted: true, intended, ..self.demands };
        Self { demands, masker: Some(masker), ..self }
    }

    /// Notes which script it runs, so that `compare` can tell the runs of two scripts apart.
    pub fn running_script(self, script: &[u8]) -> Self {
        let script = Some(hex::encode(Sha256::digest(script)));
        Self { demands: Manifest { script, ..self.demands }, ..self }
    }

    /// Makes it a list of steps, which does not declare whose pods it means to stop.
    pub fn generated(self) -> Self {
        Self { demands: Manifest { unscripted: true, generated: true, ..self.demands }, ..self }
    }

    /// The result is inconclusive on lesser subjects.
    pub fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    /// Leaves it out on an existing cluster, which takes no operator but Spark's and whose control
    /// plane cannot be restarted.
    pub fn needs_own_cluster(self) -> Self {
        Self { needs_own_cluster: true, ..self }
    }

    /// Leaves it out on any cluster but the embedded one, as it makes nodes that have no kubelet.
    pub fn needs_simulated_nodes(self) -> Self {
        Self { needs_simulated_nodes: true, ..self }
    }

    /// Makes its cluster a MultiKueue manager, with a further cluster for each of these names. The story
    /// installs Kueue in each, and then calls [`Lab::connect_workers`].
    pub fn with_workers(mut self, names: &[&str]) -> Self {
        self.demands.workers = names.iter().map(|it| it.to_string()).collect();
        self.needs_simulated_nodes()
    }

    /// The result is inconclusive unless each of these checks had its chance.
    pub fn requires(mut self, checks: &[Check]) -> Self {
        self.demands.requires.extend(checks);
        self
    }

    /// The scenario passes only if each expectation is met and there is no other violation.
    pub fn expects(mut self, expectation: Expectation) -> Self {
        self.demands.expects.push(expectation);
        self
    }

    /// In a scenario that expects a failure, a further violation which a race may or may not bring.
    pub fn allows(mut self, consequence: Expectation) -> Self {
        self.demands.allows.push(consequence);
        self
    }

    /// Treats a known deviation as a violation, which the scenario can then expect.
    pub fn denies(mut self, deviation: &str) -> Self {
        self.demands.policy.deny.push(deviation.into());
        self
    }

    /// Turns a scenario that shows a bug into one for a release without it: nothing may be found,
    /// and the check of the first expectation must have had its chance.
    pub fn unaffected(mut self) -> Self {
        let expected = std::mem::take(&mut self.demands.expects);
        self.demands.requires.extend(expected.first().and_then(|first| first.cause.check()));
        self.demands.allows.clear();
        let about = format!("Not on this release: {}", self.about);
        // A build that plays in a release's place may lack the fix.
        Self { about, needs: Needs::TheVeryReleases, ..self }
    }

    /// Gives it a second name by which it can be selected.
    pub fn alias(self, alias: String) -> Self {
        Self { alias: Some(alias), ..self }
    }

    /// Its name, and its second one if it has one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str()].into_iter().chain(self.alias.as_deref())
    }

    /// Whether either of its names is wanted. If only the second is, it runs under that one.
    pub fn select(&mut self, is_wanted: impl Fn(&str) -> bool) -> bool {
        if let Some(alias) =
            self.alias.as_mut().filter(|it| is_wanted(it) && !is_wanted(&self.name))
        {
            std::mem::swap(alias, &mut self.name);
        }
        is_wanted(&self.name)
    }

    /// Leaves it out of a run that names no scenario, because it takes long.
    pub fn nightly(self) -> Self {
        Self { is_nightly: true, ..self }
    }

    /// Whether it runs only when a pattern selects it.
    pub fn is_nightly(&self) -> bool {
        self.is_nightly
    }

    /// Whether a provider has what it needs.
    pub fn can_run_on(&self, provider: &Provider) -> bool {
        self.unmet_need(provider).is_none()
    }

    fn unmet_need(&self, provider: &Provider) -> Option<&'static str> {
        match provider {
            Provider::Embedded if self.needs == Needs::RealNodes => {
                Some("real nodes, as with `--provider kind`")
            }
            Provider::Existing(_) if self.needs_own_cluster => {
                Some("a cluster of its own, as with `--provider embedded` or `kind`")
            }
            Provider::Embedded => None,
            _ => self
                .needs_simulated_nodes
                .then_some("simulated nodes, as with `--provider embedded`"),
        }
    }

    /// Adds a sentence to every report.
    pub fn remark(mut self, remark: &str) -> Self {
        self.demands.remarks.push(remark.into());
        self
    }

    /// The name by which it is selected.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it shows, in a line.
    pub fn about(&self) -> &str {
        &self.about
    }

    /// The releases that it needs.
    pub fn releases(&self) -> &[String] {
        &self.releases
    }

    /// Runs the story on a new cluster, records it in `folder` and judges that folder.
    ///
    /// A failed set-up or step is no error: the report is inconclusive and says why.
    pub async fn run(&self, settings: &Settings, folder: &Path) -> Result<Report> {
        let (folder, mut manifest, masker) = self.prepare(settings, folder)?;
        let clusters = match self.set_up(settings, &mut manifest, &masker, &folder).await {
            Ok(lab) => {
                let story = AssertUnwindSafe((self.story)(&lab)).catch_unwind().await;
                finish(lab, story.unwrap_or_else(|panic| Err(panic_error(&*panic))), &folder)
                    .await?
            }
            Err(error) => {
                save_manifest(&manifest, &folder)?;
                write_aborted_history(&folder, masker.text(&format!("set-up failed: {error:#}")))?;
                Vec::new()
            }
        };
        let report = run_folder::check_scenario(&folder, &Policy::default())?;
        release_all(clusters, report.outcome, settings.keep).await?;
        seal_logs(&folder, &manifest, &masker)?;
        if !report.snapshots.preserved.is_empty() {
            private::create_folder(&folder.join("snapshots"))?;
            private::write(&folder.join("snapshots/preserved.txt"), &report.snapshots.preserved)?;
            private::write(&folder.join("snapshots/changes.txt"), &report.snapshots.changes)?;
        }
        Ok(report)
    }

    /// Lends its cluster to someone who judges by themselves, in place of its story.
    pub async fn with_lab<T>(
        &self,
        settings: &Settings,
        folder: &Path,
        work: impl AsyncFnOnce(&Lab) -> Result<T>,
    ) -> Result<T> {
        let (folder, mut manifest, masker) = self.prepare(settings, folder)?;
        let lab = self.set_up(settings, &mut manifest, &masker, &folder).await?;
        let outcome = work(&lab).await;
        release_all(finish(lab, Ok(()), &folder).await?, Verdict::Pass, false).await?;
        seal_logs(&folder, &manifest, &masker)?;
        outcome
    }

    fn prepare(&self, settings: &Settings, folder: &Path) -> Result<(PathBuf, Manifest, Masker)> {
        let (provider, folder) = (settings.provider()?, std::path::absolute(folder)?);
        let shown = folder.display();
        ensure!(!folder.join(MANIFEST).exists(), BadInput(format!("{shown} already holds a run")));
        private::create_folder(&folder).with_context(|| format!("cannot make {shown}"))?;
        let manifest = Manifest { provider: provider.name().into(), ..self.manifest(settings) };
        let masker =
            self.masker.clone().unwrap_or(queueproof_recorder::new_masker()?.keeping_messages());
        Ok((folder, manifest, masker))
    }

    /// What it demands, as its run folder will say.
    pub fn manifest(&self, settings: &Settings) -> Manifest {
        let mut policy = settings.policy.clone();
        policy.deny.extend(self.demands.policy.deny.clone());
        let (scenario, bounds) = (self.name.clone(), settings.bounds());
        Manifest { scenario, bounds, policy, ..self.demands.clone() }
    }

    async fn set_up(
        &self,
        settings: &Settings,
        manifest: &mut Manifest,
        masker: &Masker,
        folder: &Path,
    ) -> Result<Lab> {
        let mut lab = self.start(settings, manifest, masker, (folder, None)).await?;
        let start_worker = async |name: &String| {
            let (folder, began) = (folder.join(WORKERS).join(name), Some(lab.session.began));
            private::create_folder(&folder)?;
            let mut own = manifest.of_worker(name);
            let start = self.start(settings, &mut own, masker, (&folder, began));
            let lab = start.instrument(tracing::info_span!("", message = %name)).await;
            anyhow::Ok(Worker {
                name: name.clone(),
                lab: lab.with_context(|| format!("worker {name}"))?,
            })
        };
        lab.workers = try_join_all(manifest.workers.iter().map(start_worker)).await?;
        if !lab.workers.is_empty() {
            lab.fleet = Some(Followed::start(&lab.sessions()).await?);
        }
        Ok(lab)
    }

    /// Starts one cluster. A worker is given the time at which the clock of its manager's history began.
    async fn start(
        &self,
        settings: &Settings,
        manifest: &mut Manifest,
        masker: &Masker,
        (folder, began): (&Path, Option<Instant>),
    ) -> Result<Lab> {
        let (store, provider) = (Store::open()?, &settings.provider()?);
        if let Some(need) = self.unmet_need(provider) {
            bail!("it needs {need}");
        }
        let sources = settings.sources();
        queueproof_cluster::check(provider, &sources).await?;
        let resolving = self.releases.iter().map(|it| store.resolve(it, &sources, self.needs));
        let (mut builds, problems): (Vec<_>, Vec<_>) =
            join_all(resolving).await.into_iter().partition_result();
        ensure!(problems.is_empty(), "{:#}", problems.iter().format("\n"));
        // A rehearsal's subjects may run under a mirror's name.
        if self.masker.is_some() {
            builds.iter_mut().for_each(|it| store.add_aliases(&mut it.subject));
        }
        let tools = store.tools(provider.programs(), &sources).await?;
        let describe = |manifest: &mut Manifest, builds: &[Build]| {
            manifest.subjects = builds.iter().map(|build| build.subject.clone()).collect();
            save_manifest(manifest, folder)
        };
        manifest.tools = tools.versions();
        describe(manifest, &builds)?;
        for subject in manifest.subjects.iter().filter(|_| began.is_none()) {
            tracing::info!("using {subject}");
        }
        tracing::info!("start the cluster");
        let logs = folder.join("logs");
        let stored = (&store, tools.clone());
        let cluster = queueproof_cluster::start(
            provider,
            stored,
            &mut builds,
            &sources,
            (&logs, began.is_some()),
        )
        .await?;
        manifest.through_api = !cluster.owns_control_plane();
        describe(manifest, &builds)?;
        let history = (folder, began.unwrap_or_else(Instant::now));
        let session = Rc::new(Session::start(cluster, manifest, masker.clone(), history).await?);
        Ok(Lab::new(session.clone(), Releases::new(session, (store, &tools), builds, folder)?))
    }
}

fn panic_error(panic: &(dyn Any + Send)) -> anyhow::Error {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let text = formatted.or(panic.downcast_ref::<&str>().copied());
    anyhow!("panicked: {}", text.unwrap_or("with no message"))
}
