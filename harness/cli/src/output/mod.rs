//! Everything that is shown, from one result.

pub(crate) mod comparison;
pub(crate) mod diff;
#[cfg(feature = "clusters")]
pub(crate) mod exploration;
mod groups;
mod html;
mod junit;
mod markdown;
mod terminal;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::Path,
    time::Instant,
};

use anyhow::Result;
use queueproof_host::private;
use queueproof_judge::{Finding, Milestone, Report, Verdict};
use queueproof_model::{
    cause::{Cause, some_of},
    manifest::WATCHED,
    trial::{LeftOut, State, Trial},
};
use serde::Serialize;
use tracing_subscriber::{
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    prelude::*,
};

/// Of `report.json` and of what `--json` prints.
const FORMAT: u32 = 1;
const MOST_FAULTS: usize = 10;
const MOST_UNJUDGED: usize = 3;
/// A starved machine gives one for each job, and they must not push a violation off the screen.
const MOST_DOUBTS: usize = 8;

/// `report.json`.
#[derive(Serialize)]
pub(crate) struct Results {
    format: u32,
    pub(crate) outcome: Verdict,
    pub(crate) scenarios: Vec<Report>,
}

impl Results {
    pub(crate) fn new(scenarios: Vec<Report>) -> Self {
        let worst = scenarios.iter().map(|report| report.outcome).max();
        Self { format: FORMAT, outcome: worst.unwrap_or(Verdict::Inconclusive), scenarios }
    }

    pub(crate) fn as_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn for_terminal(&self) -> String {
        terminal::all(&self.scenarios, self.outcome)
    }

    /// All of them, or on a full disk none.
    pub(crate) fn write_files(&self, folder: &Path) -> Result<()> {
        let files = [
            ("report.json", self.as_json()?),
            ("junit.xml", junit::document(&self.scenarios)?),
            ("report.md", markdown::page(&self.scenarios, self.outcome)),
            ("report.html", html::page(&self.scenarios, self.outcome)),
        ];
        let draft =
            |(name, text): (_, String)| Ok((private::draft(&folder.join(name), text)?, name));
        for (draft, name) in files.into_iter().map(draft).collect::<Result<Vec<_>>>()? {
            draft.persist(folder.join(name))?;
        }
        Ok(())
    }
}

/// The first `most` lines, and then what `more` says of the number of the others, if there are any.
fn at_most(
    most: usize,
    mut lines: impl Iterator<Item = String>,
    more: impl FnOnce(usize) -> String,
) -> Vec<String> {
    let mut shown = Vec::from_iter(lines.by_ref().take(most));
    shown.extend(Some(lines.count()).filter(|rest| *rest > 0).map(more));
    shown
}

/// The scenario's name, which says so when stand-ins ran.
fn title(report: &Report) -> String {
    format!("{}{}", report.scenario, if report.stand_ins { " on stand-ins" } else { "" })
}

fn headline(report: &Report) -> String {
    let expected = report.outcome == Verdict::Pass && report.verdict == Verdict::Fail;
    let twist = if expected { ": the verdict is fail, as the scenario expects" } else { "" };
    let deviations = match Vec::from_iter(known_deviations(report).into_keys()).join(", ") {
        ids if ids.is_empty() => ids,
        ids => format!(", WITH KNOWN DEVIATIONS: {ids}"),
    };
    format!("{} {}{twist}{deviations}", report.outcome.to_string().to_uppercase(), title(report))
}

/// Those that showed, by id, each with what the release table says of it.
fn known_deviations(report: &Report) -> BTreeMap<&str, &str> {
    let known =
        report.findings.iter().filter_map(|it| it.deviation.as_deref().zip(it.known_as.as_deref()));
    known.collect()
}

fn event_line(event: &Milestone) -> String {
    format!("revision {} at {:.1} s: {}", event.revision, event.ms as f64 / 1000.0, event.text)
}

fn root_cause(report: &Report) -> Vec<String> {
    let Some(cause) = &report.root_cause else { return Vec::new() };
    let mut lines = vec![cause.summary.clone()];
    lines.extend(cause.log.first().map(|_| "From its log:".into()));
    lines.extend(cause.log.iter().map(|it| format!("  {it}")));
    let folded = Vec::from_iter(report.findings.iter().filter(|it| it.consequence));
    let checks = BTreeSet::from_iter(folded.iter().map(|it| it.check.to_string()));
    lines.extend(folded.first().map(|_| {
        let (count, checks) = (folded.len(), Vec::from_iter(checks).join(", "));
        format!("Violations that follow from this, and are folded: {count}, of {checks}.")
    }));
    lines
}

/// The queues that a rehearsal could not judge, by the reason.
fn unjudged_queues(report: &Report) -> Vec<String> {
    let mut reasons = BTreeMap::<&str, Option<String>>::new();
    for trial in &report.trials {
        let Trial::Queue { object, before, .. } = trial else { continue };
        let reason = reasons.entry(object).or_insert_with(|| Some(before.because.clone()));
        reason.take_if(|_| before.amount.is_some());
    }
    for finding in &report.findings {
        if let Cause::QueueInactiveAtStart { said } = &finding.cause {
            reasons
                .insert(&finding.object, Some(format!("it is not active from the start: {said}")));
        }
    }
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for (queue, reason) in reasons.into_iter().filter_map(|(queue, it)| Some((queue, it?))) {
        queues.entry(reason).or_default().push(queue.to_owned());
    }
    let line = |(reason, queues): (&String, &Vec<String>)| {
        format!("Not probed, so what they admit is not judged: {}. Why: {reason}", some_of(queues))
    };
    let more = |count| format!("  and more queues, for {count} other reasons that the notes give");
    at_most(MOST_UNJUDGED, queues.iter().map(line), more)
}

/// What explains the violations, or makes the whole result worth less. It is short, and comes first.
fn lead(report: &Report) -> Vec<String> {
    [root_cause(report), unjudged_queues(report)].concat()
}

/// What else a reader must know. It follows the violations.
fn context(report: &Report) -> Vec<String> {
    let more = |count, what| format!("  and {count} more {what}, which report.json lists");
    let doubts = report.doubts.iter().map(|doubt| format!("inconclusive: {doubt}"));
    let mut lines = at_most(MOST_DOUBTS, doubts, |count| more(count, "doubts"));
    lines.extend(report.unmet.iter().map(|unmet| format!("expected, and not found: {unmet}")));
    lines.extend(report.subjects.iter().map(|subject| format!("ran {subject}")));
    if !matches!(report.provider.as_str(), "" | "embedded" | WATCHED) {
        lines.push(format!("provider: {}", report.provider));
    }
    if report.stand_ins {
        let replaced = report.stood_in_for.join(" or ");
        lines.push(format!("A result on stand-ins says nothing about {replaced}."));
    }
    lines.extend(backlog(report));
    let mut said = BTreeSet::new();
    lines.extend(report.remarks.iter().filter(|it| said.insert(*it)).cloned());
    lines.extend(report.release_changes.iter().map(|it| format!("plan: {it}")));
    let faults = report.faults.iter().map(|fault| format!("fault: {fault}"));
    lines.extend(at_most(MOST_FAULTS, faults, |count| more(count, "faults")));
    if !report.rules.is_empty() {
        lines.push(format!("rules: {}", report.rules.join(", ")));
    }
    let known = known_deviations(report);
    lines.extend(known.iter().map(|(id, about)| format!("KNOWN DEVIATION {id}: {about}")));
    lines
}

/// How many Workloads of the user's went through a rehearsal, and what became of them.
fn backlog(report: &Report) -> Vec<String> {
    let (mut states, mut affected) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let (mut unjudged, mut has_order) = (Vec::new(), false);
    for trial in &report.trials {
        let Trial::Backlog { object, before, .. } = trial else { continue };
        states.push(before.state);
        has_order |= before.place.is_some();
        unjudged.extend(
            (before.state == State::Stopped).then(|| format!("{object} ({})", before.because)),
        );
        for effect in trial.effects() {
            affected.entry(effect).or_default().push(object.clone());
        }
    }
    let [running, waiting] =
        [State::Runs, State::Waits].map(|own| states.iter().filter(|it| **it == own).count());
    let fate = match (affected.is_empty() && running + waiting > 0, has_order) {
        (true, true) => "; none would be evicted, charged differently or reordered",
        (true, false) => "; none would be evicted or charged differently",
        (false, _) => "",
    };
    let head = states
        .first()
        .map(|_| format!("your backlog: {running} running and {waiting} waiting{fate}"));
    let effects = affected.iter().map(|(effect, jobs)| format!("  {effect}: {}", some_of(jobs)));
    let unjudged = unjudged.first().map(|_| {
        format!("  not judged, as Kueue stopped them before the change: {}", some_of(&unjudged))
    });
    head.into_iter().chain(effects).chain(unjudged).collect()
}

/// A count, and the names of those that the cluster had a use for.
fn coverage(report: &Report) -> Option<String> {
    let (exercised, idle): (Vec<_>, Vec<_>) = report.checks.iter().partition(|it| it.exercised > 0);
    let missed =
        Vec::from_iter(idle.iter().filter(|it| it.relevant).map(|it| it.check.to_string()));
    let (some, all, idle) = (exercised.len(), report.checks.len(), idle.len());
    let seconds = report.seconds;
    let mut line =
        format!("{some} of {all} checks exercised in {seconds:.0} s; not exercised: {idle}");
    if !missed.is_empty() {
        line += &format!(", of which these bear on this cluster: {}", missed.join(", "));
    }
    (some > 0).then_some(line)
}

/// Such as `FAIL: 1 fail, 2 pass`.
fn tally_line(reports: &[Report], outcome: Verdict) -> String {
    let count = |verdict| reports.iter().filter(|it| it.outcome == verdict).count();
    let counts = [Verdict::Fail, Verdict::Inconclusive, Verdict::Pass].map(|it| (count(it), it));
    let counts = counts.iter().filter(|it| it.0 > 0).map(|(count, it)| format!("{count} {it}"));
    format!("{}: {}", outcome.to_string().to_uppercase(), Vec::from_iter(counts).join(", "))
}

/// All that ran in any of them.
fn subject_lines(reports: &[Report]) -> impl Iterator<Item = String> {
    let all = BTreeSet::from_iter(reports.iter().flat_map(|it| &it.subjects));
    all.into_iter().map(|it| format!("ran {it}"))
}

const TRIAL_COLUMNS: [&str; 4] = ["Tried", "Before", "After", "Remark"];

fn trial_row(trial: &Trial) -> [String; 4] {
    let [before, after] = trial.sides();
    let restart =
        if trial.restarts() { "; it WILL RESTART if it runs during the upgrade" } else { "" };
    let remark = match trial {
        Trial::Queue { after, .. } => after.because.clone(),
        Trial::Contest { what, .. } => what.clone(),
        Trial::Backlog { workload, .. } => workload.clone(),
        Trial::History { file, .. } => format!("a generated history, which {file} describes"),
        Trial::Spark { asks: Some(asks), .. } => format!("its pods ask for {asks}{restart}"),
        Trial::Spark { asks: None, .. } => format!("Spark cannot read its sizes{restart}"),
        Trial::Job { alike, .. } if alike.is_empty() => format!("tried alone{restart}"),
        Trial::Job { alike, .. } => {
            format!("tried for {} jobs of its shape and queue{restart}", alike.len() + 1)
        }
    };
    [trial.object().into(), before, after, remark]
}

const LEFT_OUT_COLUMNS: [&str; 2] = ["Neither seeded nor tried", "Why"];

/// With the first few names. `report.html` and `report.json` have them all.
fn left_out_row(left_out: &LeftOut) -> [String; 2] {
    [some_of(&left_out.objects), left_out.why.clone()]
}

fn value_in_words(value: &serde_json::Value) -> String {
    if value.is_null() { "unset".into() } else { value.to_string() }
}

fn weight(finding: &Finding) -> String {
    let id = finding.deviation.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    format!("{}{}{id}", if finding.expected { "expected " } else { "" }, finding.severity)
}

/// Text from a cluster or a user cannot move the cursor or recolour the terminal. The escapes are
/// JSON's, so that JSON stays valid.
pub(crate) fn printable(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reverses_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c.is_control() && c != '\n' || reverses_text {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

pub(crate) fn print_error(error: &anyhow::Error) {
    print_aside(&format!("error: {error:#}"));
}

/// A line on standard error.
pub(crate) fn print_aside(text: &str) {
    // The terminal may have hung up.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(crate) fn print(text: &str) -> Result<()> {
    print_raw(printable(text).as_bytes())
}

/// A reader that has gone, such as `head` or a terminal that has hung up, does not change the exit code.
pub(crate) fn print_raw(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) if error.raw_os_error() == Some(nix::libc::EIO) && is_device() => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// A terminal that has hung up no longer says that it is one.
fn is_device() -> bool {
    let file = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
    file.and_then(|it| it.metadata()).is_ok_and(|it| it.file_type().is_char_device())
}

struct Elapsed(Instant);

impl FormatTime for Elapsed {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "[{:5.1} s]", self.0.elapsed().as_secs_f64())
    }
}

/// Plain lines on standard error, which suit a terminal and a CI log alike.
pub(crate) fn show_progress() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_timer(Elapsed(Instant::now()))
        .with_target(false)
        .with_level(false)
        .log_internal_errors(false);
    let ours = Targets::new().with_target("queueproof", tracing::Level::INFO);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

#[cfg(test)]
mod tests;
