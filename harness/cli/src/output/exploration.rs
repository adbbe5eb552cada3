//! What `explore` prints at its end.

use std::path::Path;

use queueproof_explore::{NewFinding, Summary};

fn counts(all: impl Iterator<Item = (impl ToString, u64)>) -> String {
    match &Vec::from_iter(all.map(|(name, count)| format!("{} {count}", name.to_string())))[..] {
        [] => "none".into(),
        all => all.join(", "),
    }
}

pub(crate) fn as_text(summary: &Summary, folder: &Path) -> String {
    let Summary {
        outcome, seed, further_seeds, search_seconds, reached, findings, suspects, ..
    } = summary;
    let seed =
        Vec::from_iter([seed].into_iter().chain(further_seeds).map(u64::to_string)).join(", ");
    let mut lines = Vec::from_iter(reached.subjects.iter().map(|it| format!("ran {it}")));
    let (exercised, idle): (Vec<_>, Vec<_>) = reached.checks.iter().partition(|it| *it.1 > 0);
    lines.extend([
        format!(
            "histories: {} in {search_seconds:.0} s from seed {seed}: {} passed, {} failed, {} showed a known finding, {} inconclusive; {} judged after 20 acts or more",
            reached.histories(), reached.passed, reached.failed, reached.known, reached.inconclusive, reached.long
        ),
        format!("batches: {}, of which {} starved", reached.batches, reached.starved_batches),
        format!("acts: {}; {} more were refused", counts(reached.acts.iter().map(|it| (it.0, *it.1))), reached.refused_acts),
        format!("decisions: {}", counts(reached.decisions.iter().map(|it| (it.0, *it.1)))),
        format!("checks exercised: {}", counts(exercised.iter().map(|it| (it.0, *it.1)))),
        format!("not exercised: {}", Vec::from_iter(idle.iter().map(|it| it.0.to_string())).join(", ")),
    ]);
    lines.extend(summary.incomplete.iter().chain(&reached.doubts).map(|it| format!("doubt: {it}")));
    for (id, (histories, about)) in &reached.known_deviations {
        lines.push(format!("known deviation {id}, in {histories} of the histories: {about}"));
    }
    let others = [
        ("known findings, each with its number of histories", &reached.known_findings),
        ("not played, as they would hang the manager", &reached.avoided),
        (
            "compared only up to a violation, which a run without --against reports",
            &reached.ended_early,
        ),
    ];
    for (what, all) in others.into_iter().filter(|it| !it.1.is_empty()) {
        lines.push(format!("{what}: {}", counts(all.iter().map(|it| (it.0, *it.1)))));
    }
    for NewFinding { name, about, histories, objects, steps, shown, .. } in findings {
        let replays = shown.map_or("not replayed".into(), |(shown, of)| {
            format!("shows in {shown} of {of} replays")
        });
        lines.push(format!("\nNEW {name}, in {histories} of the histories\n  {about}"));
        lines.push(format!("  {objects} objects and {steps} steps; {replays}"));
        lines.push(format!("  {}.{{md,yaml}}", folder.join("findings").join(name).display()));
    }
    for NewFinding { name, about, .. } in suspects {
        let file = folder.join("suspects").join(name);
        lines.push(format!("\nNOT JUDGED {name}, for lack of CPU or time\n  {about}"));
        lines.push(format!("  replay {}.yaml on a calm machine", file.display()));
    }
    lines.push(format!(
        "\n{}: {} new findings",
        outcome.to_string().to_uppercase(),
        findings.len()
    ));
    lines.push(format!("folder: {}", folder.display()));
    lines.iter().map(|it| format!("{it}\n")).collect()
}
