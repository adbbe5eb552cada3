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
    let Summary { outcome, seed, search_seconds, reached, findings, suspects, .. } = summary;
    let mut lines = Vec::from_iter(reached.subjects.iter().map(|it| format!("ran {it}")));
    let (exercised, idle): (Vec<_>, Vec<_>) = reached.checks.iter().partition(|it| *it.1 > 0);
    lines.extend([
        format!(
            "histories: {} in {search_seconds:.0} s from seed {seed}: {} passed, {} failed, {} inconclusive; {} judged after 20 acts or more",
            reached.histories(), reached.passed, reached.failed, reached.inconclusive, reached.long
        ),
        format!("batches: {}, of which {} starved", reached.batches, reached.starved_batches),
        format!("acts: {}; {} more were refused", counts(reached.acts.iter().map(|it| (it.0, *it.1))), reached.refused_acts),
        format!("decisions: {}", counts(reached.decisions.iter().map(|it| (it.0, *it.1)))),
        format!("checks exercised: {}", counts(exercised.iter().map(|it| (it.0, *it.1)))),
        format!("not exercised: {}", Vec::from_iter(idle.iter().map(|it| it.0.to_string())).join(", ")),
    ]);
    lines.extend(reached.doubts.iter().map(|it| format!("doubt: {it}")));
    for (id, (histories, about)) in &reached.known_deviations {
        lines.push(format!("known deviation {id}, in {histories} of the histories: {about}"));
    }
    for NewFinding { name, about, histories, objects, steps, shown, finding } in findings {
        let replays = shown.map_or("not replayed".into(), |(shown, of)| {
            format!("shows in {shown} of {of} replays")
        });
        lines.push(format!("\nNEW {name}, in {histories} of the histories\n  {about}"));
        lines.push(format!("  {objects} objects and {steps} steps; {replays}"));
        let like = queueproof_suites::found_like(finding).join(", ");
        lines.extend((!like.is_empty()).then(|| format!("  found before with this cause: {like}")));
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
