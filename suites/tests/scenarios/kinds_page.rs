//! Makes `docs/kinds.md` from the table of kinds and the recordings, so that it cannot claim a run
//! that there was not.

use std::fmt::Write;

use itertools::Itertools;
use queueproof_judge::{CauseCode, Finding, Report};
use queueproof_model::{
    history::{Event, Intent, Record},
    jobs::{Controller, Hold, JOB_KINDS, JobKind},
    object::ObjectId,
};

use crate::{assert_page_is_current, kueues_in, recordings};

const HEAD: &str = "# Kinds of job

<!-- Made by `QUEUEPROOF_WRITE_DOCS=1 cargo test _page` from the table of kinds and the recordings. -->

Each kind is a row of one table, which the recorder, `snapshot` and the checks all read. *Framework* is its entry in
Kueue's `integrations.frameworks`. A kind marked **Not run** has never had a real controller under queueproof: its row
was only checked against the source of Kueue's integration for it. Every Kueue and operator that ran was a local build,
and all pods of jobs were [simulated](embedded-cluster.md#pods).

| Kind | Framework | Held back by | Controller | Has run |
|---|---|---|---|---|
";

const ORDER: &str = "
No pod runs Ray, and KubeRay asks Ray's dashboard how a job is doing. So a RayJob starts, is suspended and fails, but
never succeeds, and a RayService never gets ready.

## When quota is freed

What `release-kinds-*` saw under each of the [rules](rules.md) R1 to R5. A cell names the releases that freed the quota
while a pod of the job was still there, which is a [known deviation](subjects.md#known-deviations). *None* means that
none did, and an empty cell that the rule does not apply. A pod group is deleted by deleting its Workload.

| Kind | Preempted | Deactivated | Deleted | While a finalizer keeps it | A pod fails |
|---|---|---|---|---|---|
";

/// A recording, with the jobs that its story started, stopped or deleted.
struct Run {
    report: &'static Report,
    jobs: Vec<ObjectId>,
}

impl Run {
    fn of(report: &'static Report) -> Self {
        let history = recordings::history(&report.scenario);
        let lines = history.lines().filter(|it| it.contains(r#""event":{"intent""#));
        let job = |line| match serde_json::from_str::<Record>(line).ok()?.event {
            Event::Intent(Intent::MustStart(id) | Intent::Stops(id) | Intent::Deletes(id)) => {
                Some(id)
            }
            _ => None,
        };
        Self { report, jobs: lines.filter_map(job).collect() }
    }

    fn jobs_of(&self, kind: &JobKind) -> impl Iterator<Item = &ObjectId> {
        // Older histories name no group, so the two kinds of SparkApplication go by their operator.
        let has_controller = match kind.controller {
            Controller::Operator(program) => {
                self.report.subjects.iter().any(|it| it.contains(&program.to_string()))
            }
            _ => true,
        };
        self.jobs.iter().filter(move |it| has_controller && it.kind == kind.kind)
    }

    fn freed_early_in(&self, namespace: &str) -> bool {
        let workloads = format!("Workload/{namespace}/");
        // R4 ends as R3 does, once the finalizer is removed.
        let is_of_rule = |it: &&Finding| {
            !namespace.starts_with("r4-")
                || it.deviation.as_deref() == Some("release-while-job-is-deleted")
        };
        let mut findings = self.report.findings.iter().filter(is_of_rule);
        findings.any(|it| {
            it.cause.code() == CauseCode::EarlyRelease && it.object.starts_with(&workloads)
        })
    }
}

fn kueues<'a>(runs: impl IntoIterator<Item = &'a Run>) -> String {
    runs.into_iter().flat_map(|run| kueues_in(run.report)).sorted().dedup().join(", ")
}

fn row(kind: &JobKind, runs: &[Run]) -> String {
    let framework = match kind.integration {
        Some(name) => format!("`{name}`"),
        None => "None: its operator makes the Workloads".into(),
    };
    let hold = match kind.hold {
        Hold::Suspension(path) => format!("`{path}`"),
        Hold::Gate => "A scheduling gate".into(),
        Hold::Children(title) => format!("Each {title} that it makes"),
    };
    let controller = match kind.controller {
        Controller::Kubernetes => "Kubernetes".into(),
        Controller::Operator(program) => program.to_string(),
        Controller::Unavailable => "Not a subject".into(),
    };
    let own = runs.iter().filter(|it| it.jobs_of(kind).next().is_some());
    let (stood_in, real): (Vec<_>, Vec<_>) =
        own.partition(|it| it.report.stood_in_for.contains(&controller));
    let ran = match (real.is_empty(), stood_in.is_empty()) {
        (false, _) => format!("Real, on Kueue {}", kueues(real)),
        (true, false) => format!("**Stand-in only**, under real Kueue {}", kueues(stood_in)),
        (true, true) => "**Not run**".into(),
    };
    format!("| {} | {framework} | {hold} | {controller} | {ran} |\n", kind.title)
}

/// The namespaces of a rule's cases begin with its name.
fn order_of(kind: &JobKind, rule: &str, runs: &[Run]) -> String {
    let (mut was_tried, mut early) = (false, Vec::new());
    for run in runs.iter().filter(|it| it.report.scenario.starts_with("release-kinds-")) {
        for job in run.jobs_of(kind).filter(|it| it.namespace.starts_with(rule)) {
            was_tried = true;
            early.extend(run.freed_early_in(&job.namespace).then_some(run));
        }
    }
    if was_tried && early.is_empty() { "None".into() } else { kueues(early) }
}

#[test]
fn the_page_is_current() {
    // The others add no kind, and have jobs under a Kueue that does not queue them.
    let is_about_kinds =
        |it: &&Report| it.scenario.starts_with("release-") || it.scenario == "upgrade-all-kinds";
    let runs = Vec::from_iter(recordings::ALL.iter().filter(is_about_kinds).map(Run::of));
    let mut page = HEAD.to_owned();
    let kinds = || JOB_KINDS.into_iter().rev();
    page.extend(kinds().map(|it| row(it, &runs)));
    page += ORDER;
    for kind in kinds() {
        let cells = ["r1-", "r2-", "r3-", "r4-", "r5-"].map(|it| order_of(kind, it, &runs));
        if cells.iter().any(|it| !it.is_empty()) {
            writeln!(page, "| {} | {} |", kind.title, cells.join(" | ")).unwrap();
        }
    }
    assert_page_is_current("kinds.md", &page);
}
