//! A scenario, and running one: from subjects to a judged folder.

use std::{
    any::Any,
    fs,
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use queueproof_judge::{
    Check, Expectation, Policy, Report,
    folder::{self, Bounds, FORMAT, HISTORY, MANIFEST, Manifest},
    history::{Event, Record},
};

use crate::{BadInput, Defect, Lab, store::Store};

/// What may play Kueue and the Spark operators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subjects {
    /// Upstream's published builds only.
    Pinned,
    /// Pinned or local builds.
    #[default]
    Real,
    /// A stand-in for each release that cannot be had.
    RealOrStandIns,
    /// Stand-ins throughout.
    StandIns,
    /// Pinned or local builds, but the stand-in for the Apache operator.
    RealWithApacheStandIn,
}

/// What a scenario cannot do without. The Apache operator's stand-in can play any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Needs {
    /// Stand-ins will do.
    Nothing,
    /// It turns on behaviour that the stand-ins for Kueue and Kubeflow's operator lack.
    RealSubjects,
    /// No other build can take the place of a release.
    TheVeryReleases,
}

/// How to run a scenario.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What may play Kueue and the Spark operators.
    pub subjects: Subjects,
    /// Plays the Apache operator by its stand-in, with this defect.
    pub defect: Option<Defect>,
    /// Download nothing. The default is whether `QUEUEPROOF_OFFLINE` is set to anything but `0`.
    pub offline: bool,
    /// Leave the cluster running, and log its kubeconfig.
    pub keep: bool,
    /// How long a controller may take to admit, start, release or report.
    pub bound: Duration,
    /// How long a controller may act on what is no longer true.
    pub stale_view: Duration,
    /// How strictly to judge.
    pub policy: Policy,
}

impl Default for Settings {
    fn default() -> Self {
        let Bounds { act_ms, stale_ms } = Bounds::default();
        Self {
            subjects: Subjects::default(),
            defect: None,
            offline: std::env::var_os("QUEUEPROOF_OFFLINE")
                .is_some_and(|it| !it.is_empty() && it != "0"),
            keep: false,
            bound: Duration::from_millis(act_ms),
            stale_view: Duration::from_millis(stale_ms),
            policy: Policy::default(),
        }
    }
}

type Story = Box<dyn for<'a> Fn(&'a Lab) -> LocalBoxFuture<'a, Result<()>>>;

/// A story, with the releases that it needs and what it must show.
pub struct Scenario {
    name: String,
    about: String,
    releases: Vec<String>,
    needs: Needs,
    is_nightly: bool,
    denies: Vec<String>,
    remarks: Vec<String>,
    requires: Vec<Check>,
    expects: Vec<Expectation>,
    allows: Vec<Expectation>,
    story: Story,
}

impl Scenario {
    /// `releases` are names in the release table.
    pub fn new(
        name: &str,
        about: &str,
        releases: &[&str],
        story: impl AsyncFn(&Lab) -> Result<()> + Copy + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            about: about.into(),
            releases: releases.iter().map(|it| it.to_string()).collect(),
            needs: Needs::Nothing,
            is_nightly: false,
            denies: Vec::new(),
            remarks: Vec::new(),
            requires: Vec::new(),
            expects: Vec::new(),
            allows: Vec::new(),
            story: Box::new(move |lab| async move { story(lab).await }.boxed_local()),
        }
    }

    /// The result is inconclusive on lesser subjects.
    pub fn needs(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    /// The result is inconclusive unless each of these checks had its chance.
    pub fn requires(mut self, checks: &[Check]) -> Self {
        self.requires.extend(checks);
        self
    }

    /// The scenario passes only if each expectation is met and there is no other violation.
    pub fn expects(mut self, expectation: Expectation) -> Self {
        self.expects.push(expectation);
        self
    }

    /// In a scenario that expects a failure, a further violation which a race may or may not bring.
    pub fn allows(mut self, consequence: Expectation) -> Self {
        self.allows.push(consequence);
        self
    }

    /// Treats a known deviation as a violation, which the scenario can then expect.
    pub fn denies(mut self, deviation: &str) -> Self {
        self.denies.push(deviation.into());
        self
    }

    /// Leaves it out of a run that names no scenario, because it takes long.
    pub fn nightly(self) -> Self {
        Self { is_nightly: true, ..self }
    }

    /// Whether it runs only when a pattern selects it.
    pub fn is_nightly(&self) -> bool {
        self.is_nightly
    }

    /// Adds a sentence to every report.
    pub fn remark(mut self, remark: &str) -> Self {
        self.remarks.push(remark.into());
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
        let store = Store::open()?;
        let folder = std::path::absolute(folder)?;
        ensure!(
            !folder.join(MANIFEST).exists(),
            BadInput(format!("{} already holds a run", folder.display()))
        );
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let mut manifest = self.manifest(settings);
        match self.set_up(store, settings, &mut manifest, &folder).await {
            Ok(lab) => {
                let story = AssertUnwindSafe((self.story)(&lab)).catch_unwind().await;
                let cluster =
                    lab.finish(story.unwrap_or_else(|panic| Err(panic_error(&*panic)))).await;
                if settings.keep && cluster.obituary().is_none() {
                    announce(cluster.keep()?);
                }
            }
            Err(error) => {
                fs::write(folder.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
                write_aborted_history(&folder, format!("set-up failed: {error:#}"))?;
            }
        }
        let report = folder::check_scenario(&folder, &Policy::default())?;
        if !report.snapshots.preserved.is_empty() {
            fs::create_dir_all(folder.join("snapshots"))?;
            fs::write(folder.join("snapshots/preserved.txt"), &report.snapshots.preserved)?;
            fs::write(folder.join("snapshots/changes.txt"), &report.snapshots.changes)?;
        }
        Ok(report)
    }

    #[doc(hidden)]
    pub fn manifest(&self, settings: &Settings) -> Manifest {
        let mut policy = settings.policy.clone();
        policy.deny.extend(self.denies.clone());
        Manifest {
            format: FORMAT,
            scenario: self.name.clone(),
            provider: "embedded".into(),
            remarks: self.remarks.clone(),
            bounds: Bounds {
                act_ms: settings.bound.as_millis() as u64,
                stale_ms: settings.stale_view.as_millis() as u64,
            },
            policy,
            requires: self.requires.clone(),
            expects: self.expects.clone(),
            allows: self.allows.clone(),
            ..Manifest::default()
        }
    }

    async fn set_up(
        &self,
        store: Store,
        settings: &Settings,
        manifest: &mut Manifest,
        folder: &Path,
    ) -> Result<Lab> {
        let (mut builds, mut problems) = (Vec::new(), Vec::new());
        for release in &self.releases {
            match store.resolve(release, settings, self.needs).await {
                Ok(build) => builds.push(build),
                Err(error) => problems.push(format!("{error:#}")),
            }
        }
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        let tools = store.tools(settings.offline).await?;
        manifest.subjects = builds.iter().map(|build| build.subject.clone()).collect();
        manifest.tools = tools.versions();
        fs::write(folder.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        for subject in &manifest.subjects {
            tracing::info!("using {subject}");
        }
        tracing::info!("start the cluster");
        Lab::start(store, tools, builds, settings.defect, manifest, folder).await
    }
}

fn announce(kubeconfig: PathBuf) {
    tracing::warn!(
        "the cluster is kept until `queueproof clean --kept`: KUBECONFIG={}",
        kubeconfig.display()
    );
}

fn panic_error(panic: &(dyn Any + Send)) -> anyhow::Error {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    anyhow!("panicked: {}", text.unwrap_or("with no message"))
}

fn write_aborted_history(folder: &Path, why: String) -> Result<()> {
    let mut history = String::new();
    for (seq, event) in (0..).zip([Event::Aborted(why), Event::End]) {
        history += &(serde_json::to_string(&Record { seq, ms: 0, rev: 0, event })? + "\n");
    }
    Ok(fs::write(folder.join(HISTORY), history)?)
}
