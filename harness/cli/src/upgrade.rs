//! `upgrade` and `rollback`: the only commands that write to a user's cluster.

use std::{
    cell::Cell,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::LocalBoxFuture;
use queueproof_api::{Access, Api};
use queueproof_host::process::child_command;
use queueproof_judge::Verdict;
use queueproof_model::{BadInput, installation::InstalledBy, release::ReleaseRef};
use queueproof_plan::{FLEET_FILE, PLAN_FILE, SavedFleet, SavedPlan};
use queueproof_upgrade::{
    Client, Committer, Goal, Member, Options, Outcome, Pace, carry_out, carry_out_fleet,
};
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

/// A fleet's goal is the number of its hops that are then taken.
fn fleet_goal_of(fleet: &SavedFleet, until: Option<&str>, is_back: bool) -> Result<Goal, BadInput> {
    let all = fleet.moves.len();
    let hops = match until {
        None if is_back => 0,
        None => all,
        Some(text) => text.parse().ok().filter(|it| *it <= all).ok_or_else(|| {
            BadInput(format!("--until: for a fleet, give the number of one of the plan's {all} hops, and not {text}"))
        })?,
    };
    Ok(if is_back { Goal::RollBack(hops) } else { Goal::Upgrade(hops) })
}

/// The context of each of a fleet's clusters. `given` is a list such as `manager=a,east=b`.
fn contexts_of(fleet: &SavedFleet, given: Option<&str>) -> Result<Vec<Option<String>>, BadInput> {
    let mut contexts = Vec::from_iter(fleet.plans.iter().map(|it| it.installation.context.clone()));
    for pair in given.into_iter().flat_map(|it| it.split(',')) {
        let (name, context) = pair.split_once('=').unwrap_or_default();
        let place = (0..contexts.len()).find(|it| fleet.worker(*it).unwrap_or("manager") == name);
        let bad = || {
            let names = fleet.workers.join(", ");
            BadInput(format!(
                "--context: for a fleet, give NAME=CONTEXT, where NAME is manager or one of {names}, and not {pair}"
            ))
        };
        contexts[place.ok_or_else(bad)?] = Some(context.into());
    }
    Ok(contexts)
}

/// What one run has for all its clusters.
struct Changing<'a> {
    arguments: &'a Change,
    goal: Goal,
    committer: Option<Program>,
    interrupted: Arc<AtomicBool>,
    /// When the user said to go on.
    start: Cell<Instant>,
}

impl Changing<'_> {
    fn say(&self, line: &str) {
        match self.arguments.dry_run {
            true => say(line),
            false => say(&format!("[{:5.1} s] {line}", self.start.get().elapsed().as_secs_f64())),
        }
    }

    /// `own` is the plan's place within the folder that was given.
    async fn connect(
        &self,
        plan: &SavedPlan,
        context: Option<String>,
        own: &Path,
    ) -> Result<Member<'_>> {
        let Change { folder, dry_run, rate, accept_loss, accept, kubeconfig, .. } = self.arguments;
        let (pace, access) = (pace(*rate)?, Access::as_kubectl(kubeconfig.clone(), context)?);
        let mut cluster = Client::new(Api::connect(&access).await?, pace, |line| self.say(line));
        (cluster.is_dry, cluster.interrupted) = (*dry_run, self.interrupted.clone());
        if plan.installation.installed_by != InstalledBy::Manifests {
            which::which("helm")
                .map_err(|_| BadInput("this plan needs Helm 3 or 4 on the PATH".into()))?;
        }
        let backup = variable("KUEUE_BACKUP").map(PathBuf::from).or_else(std::env::home_dir);
        let commits = variable("KUEUE_COMMITS").map_or(folder.clone(), Into::into);
        let options = Options {
            goal: self.goal,
            access: access.clone(),
            watched: None,
            helm: Box::new(move || helm(&access)),
            files: variable("KUEUE_FILES").map(Into::into),
            backup: backup
                .ok_or_else(|| BadInput("there is no home, so set KUEUE_BACKUP".into()))?,
            commits: commits.iter().chain(own).collect(),
            committer: self.committer.as_ref().map(|it| it as _),
            restarts_spark: variable("KUEUE_RESTART_SPARK").is_some_and(|it| it == "yes"),
            accepts_loss: *accept_loss,
            accepted: accept.clone(),
        };
        Ok(Member { cluster, options })
    }

    /// Says what is to happen, asks, and runs it.
    async fn run(&self, what: &str, run: impl Future<Output = Result<Outcome>>) -> Result<Verdict> {
        let is_back = matches!(self.goal, Goal::RollBack(_));
        say(&format!("{} {what}.", if is_back { "Taking Kueue back" } else { "Upgrading Kueue" }));
        let Change { yes, dry_run, .. } = self.arguments;
        if !yes && !dry_run && io::stdin().is_terminal() && !is_confirmed()? {
            say("Nothing was changed.");
            return Ok(Verdict::Fail);
        }
        self.start.set(Instant::now());
        let signal = interruption()?;
        let on_signal = async {
            signal.await;
            self.say("Interrupted. This ends as soon as a manager serves.");
            self.interrupted.store(true, Ordering::Relaxed);
            std::future::pending().await
        };
        let outcome = tokio::select! {
            outcome = Box::pin(run) => outcome,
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
}

fn helm(access: &Access) -> Command {
    let mut helm = child_command("helm");
    // Each of these could lead it to another cluster than the one that has been checked.
    for (name, _) in
        std::env::vars_os().filter(|it| it.0.as_encoded_bytes().starts_with(b"HELM_KUBE"))
    {
        helm.env_remove(name);
    }
    helm.env("KUBECONFIG", &access.kubeconfig).env("HELM_KUBECONTEXT", context_in(access));
    helm
}

fn context_in(access: &Access) -> &str {
    access.context.as_deref().unwrap_or_default()
}

fn begin<'a>(arguments: &'a Change, plans: &[SavedPlan], goal: Goal) -> Result<Changing<'a>> {
    let acceptable = Vec::from_iter(plans.iter().flat_map(SavedPlan::acceptable));
    if let Some(other) = arguments.accept.iter().find(|it| !acceptable.contains(it)) {
        bail!(BadInput(format!(
            "--accept: the plan does not name {other} as a setting that is lost"
        )));
    }
    let committer = variable("KUEUE_COMMIT").map(|it| Program(it.into()));
    Ok(Changing {
        arguments,
        goal,
        committer,
        interrupted: Arc::default(),
        start: Instant::now().into(),
    })
}

pub(crate) async fn change(arguments: Change, is_back: bool) -> Result<Verdict> {
    if arguments.folder.join(FLEET_FILE).is_file() {
        return change_fleet(arguments, is_back).await;
    }
    let plan = SavedPlan::read(&arguments.folder)?;
    let goal = goal_of(&plan, arguments.until.as_deref(), is_back)?;
    let changing = begin(&arguments, std::slice::from_ref(&plan), goal)?;
    let context = arguments.context.clone().or(context_of(&plan));
    let Member { cluster, mut options } = changing.connect(&plan, context, Path::new("")).await?;
    options.watched = variable(WATCHED).map(|it| it.to_string_lossy().into_owned());
    let (Goal::Upgrade(stop) | Goal::RollBack(stop)) = goal;
    let (release, namespace) = (&plan.stops[stop].name, &plan.installation.namespace);
    let what =
        format!("to {release} in context {}, namespace {namespace}", context_in(&options.access));
    changing.run(&what, carry_out(&plan, &cluster, &options)).await
}

async fn change_fleet(arguments: Change, is_back: bool) -> Result<Verdict> {
    let fleet = SavedFleet::read(&arguments.folder)?;
    let goal = fleet_goal_of(&fleet, arguments.until.as_deref(), is_back)?;
    let changing = begin(&arguments, &fleet.plans, goal)?;
    let (Goal::Upgrade(hops) | Goal::RollBack(hops)) = goal;
    let (mut members, mut goals) = (Vec::new(), Vec::new());
    for (place, context) in
        contexts_of(&fleet, arguments.context.as_deref())?.into_iter().enumerate()
    {
        let (plan, title) = (&fleet.plans[place], fleet.title(place));
        let member =
            changing.connect(plan, context, &fleet.folder(place)).await.context(title.clone())?;
        let release = &plan.stops[fleet.stop_after(hops, place)].name;
        goals.push(format!(
            "to {release} on {title}, in context {}",
            context_in(&member.options.access)
        ));
        members.push(member);
    }
    changing.run(&goals.join("; "), carry_out_fleet(&fleet, &mut members, goal)).await
}
