//! The figures for `check`, `diff` and `plan`, each beside jq reading the same bytes.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use queueproof_model::manifest::HISTORY;
use tokio::{process::Command, time::timeout};

use super::{Setup, against, inputs, made_up};
use crate::output::Results;

const LONGEST_SAMPLING: Duration = Duration::from_millis(10);
/// The smaller histories take only milliseconds, so the fastest of several runs counts.
const GROWTH_RUNS: usize = 5;

pub(super) struct Cost {
    seconds: f64,
    pub(super) megabytes: f64,
}

/// The program must succeed, which for ours is a pass.
pub(super) async fn cost(program: impl AsRef<OsStr>, words: &[&OsStr]) -> Result<Cost> {
    let (mut command, began, mut kilobytes) = (Command::new(&program), Instant::now(), 0.0);
    let child = command.args(words).stdout(Stdio::null()).kill_on_drop(true).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", program.as_ref().display()))?;
    let status = format!("/proc/{}/status", child.id().unwrap_or_default());
    loop {
        let text = fs::read_to_string(&status).unwrap_or_default();
        let peak =
            text.split_once("VmHWM:").and_then(|it| it.1.split_whitespace().next()?.parse().ok());
        kilobytes = peak.unwrap_or(kilobytes);
        if let Ok(ending) = timeout(LONGEST_SAMPLING.min(began.elapsed() / 20), child.wait()).await
        {
            ensure!(ending?.success(), "{words:?} did not pass");
            return Ok(Cost {
                seconds: began.elapsed().as_secs_f64(),
                megabytes: kilobytes * 1024.0 / 1e6,
            });
        }
    }
}

/// Times the writing of a run folder's reports, as `run` and `watch` do it at their end.
fn reports(folder: &Path) -> Result<String> {
    let results = Results::new(queueproof_judge::check(folder, &Default::default())?);
    let began = Instant::now();
    results.write_files(folder)?;
    let megabytes = fs::metadata(folder.join("report.html"))?.len() as f64 / 1e6;
    Ok(format!(
        "reports in {:.2} s, with a page of {megabytes:.1} MB",
        began.elapsed().as_secs_f64()
    ))
}

pub(super) async fn check(setup: &Setup) -> Result<Vec<String>> {
    let folder = setup.folder.join("long");
    let (events, history) =
        (inputs::write_long_run(&folder, setup.arguments.events)?, folder.join(HISTORY));
    let ours = cost(env::current_exe()?, &["check".as_ref(), folder.as_ref()]).await?;
    let jq = cost("jq", &["-c".as_ref(), ".".as_ref(), history.as_ref()]).await?.seconds;
    let size = fs::metadata(history)?.len() / 1_000_000;
    let written = format!("check: {}", reports(&folder)?);
    fs::remove_dir_all(&folder)?;
    // The cluster of this history keeps its size.
    inputs::write_long_run(&folder, setup.arguments.events / 10)?;
    let shorter = cost(env::current_exe()?, &["check".as_ref(), folder.as_ref()]).await?.megabytes;
    fs::remove_dir_all(folder)?;
    let growth = format!(
        "check: from a tenth of the events, in {shorter:.0} MB, memory grows by {}",
        against(ours.megabytes / shorter, 1.5)
    );
    Ok(vec![
        format!(
            "check: {events} events ({size} MB) in {:.1} s, jq {jq:.1} s: {}; MB: {}",
            ours.seconds,
            against(ours.seconds / jq, 0.2),
            against(ours.megabytes.round(), 500.0)
        ),
        growth,
        written,
    ])
}

pub(super) async fn growth(setup: &Setup) -> Result<Vec<String>> {
    type Writer<'a> = &'a dyn Fn(&Path, usize) -> Result<()>;
    let (folder, all) = (setup.folder.join("made-up"), setup.arguments.workloads);
    let axes: [(&str, usize, Writer); 8] = [
        ("Workloads", all, &|folder, it| made_up::backlog(folder, it, 20, 20, false)),
        ("queues", 20, &|folder, it| made_up::backlog(folder, all, it, 20, false)),
        ("depth of Cohorts", 20, &|folder, it| made_up::backlog(folder, all, 20, it, false)),
        ("busy queues of one Cohort", all / 20, &|folder, it| {
            made_up::backlog(folder, 2 * it, it, 1, false)
        }),
        ("busy queues that may borrow", all / 20, &|folder, it| {
            made_up::backlog(folder, 2 * it, it, 1, true)
        }),
        ("pods of a job", all / 8, &made_up::large_job),
        ("nodes", (all / 8).max(16), &made_up::topology),
        ("Workloads in backoff", all, &made_up::backoffs),
    ];
    let mut lines = Vec::new();
    for (what, size, write) in axes {
        let (mut costs, mut written) = (Vec::new(), String::new());
        for size in [size, 10 * size] {
            write(&folder, size)?;
            let mut runs = Vec::new();
            for _ in 0..GROWTH_RUNS {
                runs.push(cost(env::current_exe()?, &["check".as_ref(), folder.as_ref()]).await?);
            }
            costs.extend(runs.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)));
            written = reports(&folder)?;
            fs::remove_dir_all(&folder)?;
        }
        let [time, memory] =
            [costs[1].seconds / costs[0].seconds, costs[1].megabytes / costs[0].megabytes];
        lines.push(format!(
            "growth: with ten times the {what} (from {size}, in {:.3} s and {:.0} MB), time grows by {}; memory by {}; {written}",
            costs[0].seconds,
            costs[0].megabytes,
            against(time, 12.0),
            against(memory, 12.0)
        ));
    }
    Ok(lines)
}

pub(super) async fn diff(setup: &Setup) -> Result<Vec<String>> {
    let (mut lines, mut costs) = (Vec::new(), Vec::new());
    let [before, after] = ["before.json", "after.json"].map(|it| setup.folder.join(it));
    for objects in [setup.arguments.objects / 10, setup.arguments.objects] {
        inputs::write_dumps([&before, &after], objects)?;
        let ours =
            cost(env::current_exe()?, &["diff".as_ref(), before.as_ref(), after.as_ref()]).await?;
        let jq = cost("jq", &["-c".as_ref(), ".".as_ref(), before.as_ref(), after.as_ref()])
            .await?
            .seconds;
        lines.push(format!(
            "diff: {objects} objects in {:.2} s, jq {jq:.2} s: {}; MB: {}",
            ours.seconds,
            against(ours.seconds / jq, 0.2),
            against(ours.megabytes.round(), 500.0)
        ));
        costs.push(ours);
    }
    [before, after].iter().try_for_each(fs::remove_file)?;
    let [time, memory] =
        [costs[1].seconds / costs[0].seconds, costs[1].megabytes / costs[0].megabytes];
    lines.push(format!(
        "diff: time grows by {}; memory by {}",
        against(time, 12.0),
        against(memory, 12.0)
    ));
    Ok(lines)
}

pub(super) async fn plan(setup: &Setup) -> Result<Vec<String>> {
    let (file, mut lines) = (setup.folder.join("workloads.json"), Vec::new());
    for workloads in [5_000, 50_000] {
        inputs::write_workloads(&file, workloads)?;
        let out = setup.folder.join(format!("plan-{workloads}"));
        let mut words =
            Vec::from_iter("plan --from 0.12.2 --to 0.20 --out".split(' ').map(OsStr::new));
        words.extend([out.as_os_str(), file.as_os_str()]);
        let ours = cost(env::current_exe()?, &words).await?;
        let jq = cost("jq", &["-c".as_ref(), ".".as_ref(), file.as_ref()]).await?.seconds;
        lines.push(format!(
            "plan: {workloads} Workloads ({} MB) in {:.1} s, jq {jq:.1} s; MB: {}",
            fs::metadata(&file)?.len() / 1_000_000,
            ours.seconds,
            against(ours.megabytes.round(), 400.0)
        ));
    }
    fs::remove_file(file)?;
    Ok(lines)
}
