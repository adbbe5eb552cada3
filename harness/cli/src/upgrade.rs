//! `upgrade` and `rollback`: the only commands that write to a user's cluster.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::LocalBoxFuture;
use queueproof_api::{Access, Api};
use queueproof_host::process::child_command;
use queueproof_judge::Verdict;
use queueproof_model::{BadInput, installation::InstalledBy, release::ReleaseRef};
use queueproof_plan::{PLAN_FILE, SavedPlan};
use queueproof_upgrade::{Client, Committer, Goal, Options, Outcome, Pace, carry_out};
use tokio::process::Command;

use crate::{arguments::Change, output, signals::interruption};

/// The variable by which `watch` tells its command the cluster that it records.
pub(crate) const WATCHED: &str = "QUEUEPROOF_WATCHED";

/// One of the documented variables, if it is set to something.
fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|it| !it.is_empty())
}

/// The context in which a plan is carried out, unless a flag names one.
pub(crate) fn context_of(plan: &SavedPlan) -> Option<String> {
    let named = variable("KUBE_CONTEXT").map(|it| it.to_string_lossy().into_owned());
    named.or(plan.installation.context.clone())
}

/// The plan whose folder, or a file in it, one of these words names.
pub(crate) fn plan_among(words: &[OsString]) -> Option<SavedPlan> {
    let mut folders = words.iter().flat_map(|it| Path::new(it).ancestors().take(2));
    let folder = folders.find(|it| !it.as_os_str().is_empty() && it.join(PLAN_FILE).is_file())?;
    SavedPlan::read(folder).ok()
}

fn goal_of(plan: &SavedPlan, until: Option<&str>, is_back: bool) -> Result<Goal, BadInput> {
    let range = if is_back { 0..plan.hops.len() } else { 1..plan.stops.len() };
    let stop = match until.map(|it| ReleaseRef::parse(it).name) {
        None if is_back => range.start,
        None => range.end - 1,
        Some(name) => range.clone().find(|it| plan.stops[*it].name == name).ok_or_else(|| {
            let names = Vec::from_iter(plan.stops[range].iter().map(|it| &*it.name)).join(" and ");
            BadInput(format!("--until: this plan has no hop to {name}, only to {names}"))
        })?,
    };
    Ok(if is_back { Goal::RollBack(stop) } else { Goal::Upgrade(stop) })
}

fn pace(rate: std::num::NonZeroU32) -> Result<Pace, BadInput> {
    let mut pace = Pace { rate, ..Pace::default() };
    if let Some(text) = variable("KUEUE_WAIT") {
        let seconds = text.to_str().and_then(|it| it.parse::<u32>().ok());
        let bad = || BadInput(format!("KUEUE_WAIT is {text:?}, and must be a number of seconds"));
        pace.patience = Duration::from_secs(seconds.ok_or_else(bad)?.into());
    }
    Ok(pace)
}

/// The program that `KUEUE_COMMIT` names.
struct Program(PathBuf);

impl Committer for Program {
    fn commit(&self, file: PathBuf) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (status, name) = (Command::new(&self.0).arg(file).status().await, self.0.display());
            let status = status.with_context(|| format!("cannot run {name}"))?;
            ensure!(status.success(), "{name} ended with {status}");
            Ok(())
        })
    }
}

/// A terminal that has hung up, or a pipe that has closed, must not stop a hop halfway.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{}", output::printable(line));
}

fn is_confirmed() -> Result<bool> {
    output::print("Go on? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub(crate) async fn change(arguments: Change, is_back: bool) -> Result<Verdict> {
    let Change { folder, dry_run, yes, until, rate, accept_loss, accept, kubeconfig, context } =
        arguments;
    let plan = SavedPlan::read(&folder)?;
    if let Some(other) = accept.iter().find(|it| !plan.lost_settings.contains(it)) {
        bail!(BadInput(format!(
            "--accept: the plan does not name {other} as a setting that is lost"
        )));
    }
    let (goal, pace) = (goal_of(&plan, until.as_deref(), is_back)?, pace(rate)?);
    let access = Access::as_kubectl(kubeconfig, context.or(context_of(&plan)))?;
    let (api, context) = (Api::connect(&access).await?, access.context.clone().unwrap_or_default());
    if plan.installation.installed_by != InstalledBy::Manifests {
        which::which("helm")
            .map_err(|_| BadInput("this plan needs Helm 3 or 4 on the PATH".into()))?;
    }
    let backup = variable("KUEUE_BACKUP").map(PathBuf::from).or_else(std::env::home_dir);
    let committer = variable("KUEUE_COMMIT").map(|it| Program(it.into()));
    let options = Options {
        goal,
        access: access.clone(),
        watched: variable(WATCHED).map(|it| it.to_string_lossy().into_owned()),
        helm: Box::new(|| {
            let mut helm = child_command("helm");
            // Each of these could lead it to another cluster than the one that has been checked.
            for (name, _) in
                std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"HELM_KUBE"))
            {
                helm.env_remove(name);
            }
            helm.env("KUBECONFIG", &access.kubeconfig).env("HELM_KUBECONTEXT", &context);
            helm
        }),
        files: variable("KUEUE_FILES").map(Into::into),
        backup: backup.ok_or_else(|| BadInput("there is no home, so set KUEUE_BACKUP".into()))?,
        commits: variable("KUEUE_COMMITS").map_or(folder, Into::into),
        committer: committer.as_ref().map(|it| it as _),
        restarts_spark: variable("KUEUE_RESTART_SPARK").is_some_and(|it| it == "yes"),
        accepts_loss: accept_loss,
        accepted: accept,
    };

    let (Goal::Upgrade(stop) | Goal::RollBack(stop)) = goal;
    let doing = if is_back { "Taking Kueue back" } else { "Upgrading Kueue" };
    let (release, namespace) = (&plan.stops[stop].name, &plan.installation.namespace);
    say(&format!("{doing} to {release} in context {context}, namespace {namespace}."));
    if !yes && !dry_run && io::stdin().is_terminal() && !is_confirmed()? {
        say("Nothing was changed.");
        return Ok(Verdict::Fail);
    }
    let start = Instant::now();
    let timed = move |line: &str| match dry_run {
        true => say(line),
        false => say(&format!("[{:5.1} s] {line}", start.elapsed().as_secs_f64())),
    };
    let mut cluster = Client::new(api, pace, timed);
    cluster.is_dry = dry_run;
    let signal = interruption()?;
    let on_signal = async {
        signal.await;
        timed("Interrupted. This ends as soon as a manager serves.");
        cluster.interrupted.store(true, Ordering::Relaxed);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = Box::pin(carry_out(&plan, &cluster, &options)) => outcome,
        never = on_signal => never,
    };
    output::print_error(&match outcome {
        Ok(Outcome::Verified) => return Ok(Verdict::Pass),
        Ok(Outcome::Unsure) => return Ok(Verdict::Inconclusive),
        Ok(Outcome::Changed(words)) => anyhow::Error::msg(words),
        Err(error) => error,
    });
    Ok(Verdict::Fail)
}
