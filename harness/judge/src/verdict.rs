//! From what the checks found to a verdict and an outcome.

use std::collections::BTreeSet;

use crate::{
    Check, Coverage, Policy, Report, Severity, Snapshots, Verdict, checks::Tally, folder::Manifest,
    intended, release::Origin,
};

const MOST_NAMED: usize = 5;

/// A report that lacks only what the history alone can tell: who ran, how long, and the snapshots.
pub(crate) fn weigh(mut tally: Tally, manifest: Manifest, policy: &Policy) -> Report {
    let policy = manifest.policy.and(policy);
    // A check that has found something has had its chance.
    for finding in tally.findings.iter().filter(|it| it.severity != Severity::Note) {
        let count = tally.exercised.entry(finding.check).or_default();
        *count = (*count).max(1);
    }
    intended::apply(&manifest.intended, &mut tally);
    let Tally { mut findings, exercised, mut doubts, conversions, root_causes, unmodelled, .. } =
        tally;
    let root_cause = root_causes.fold(&mut findings);
    let coverage = |&check: &Check| Coverage {
        family: check.family(),
        check,
        exercised: exercised.get(&check).copied().unwrap_or(0),
    };
    let checks: Vec<_> = Check::ALL.iter().map(coverage).collect();
    if doubts.is_empty() {
        doubts = unexercised(&checks, &manifest.requires, &policy);
    }

    let expects = &manifest.expects;
    for finding in &mut findings {
        if finding.deviation.as_ref().is_some_and(|id| policy.strict || policy.deny.contains(id)) {
            finding.severity = Severity::Violation;
        }
        let allowed = manifest.allows.iter().filter(|_| !expects.is_empty());
        finding.expected |= expects.iter().chain(allowed).any(|it| it.is_met_by(finding));
    }
    findings.sort_by_key(|finding| (finding.severity, finding.expected, finding.consequence));
    let mut unmet = expects.clone();
    // A history in doubt may simply not have come as far.
    unmet.retain(|it| doubts.is_empty() && !findings.iter().any(|found| it.is_met_by(found)));

    let violations = || findings.iter().filter(|it| it.severity == Severity::Violation);
    let verdict = |failed: bool| match (failed, doubts.is_empty()) {
        (true, _) => Verdict::Fail,
        (false, true) => Verdict::Pass,
        (false, false) => Verdict::Inconclusive,
    };
    let mut remarks = manifest.remarks;
    for (why, queues) in unmodelled {
        let mut names = Vec::from_iter(queues.iter().take(MOST_NAMED).cloned());
        names.extend(queues.len().checked_sub(MOST_NAMED + 1).map(|it| format!("{} more", it + 1)));
        remarks.push(format!(
            "Not judged: whether work is admitted in time in ClusterQueue {}, where {why}.",
            names.join(", ")
        ));
    }
    if manifest.through_api {
        remarks.push(
            "It was recorded through the API, so the versions of the bytes in etcd were not seen."
                .into(),
        );
    }
    let replaced = manifest.subjects.iter().filter(|it| it.origin == Origin::StandIn);
    let replaced: BTreeSet<_> = replaced.map(|it| it.release.program).collect();
    Report {
        scenario: manifest.scenario,
        outcome: verdict(violations().any(|it| !it.expected) || !unmet.is_empty()),
        verdict: verdict(violations().next().is_some()),
        root_cause,
        subjects: Vec::new(),
        stand_ins: !replaced.is_empty(),
        stood_in_for: replaced.iter().map(ToString::to_string).collect(),
        rules: Vec::new(),
        faults: Vec::new(),
        release_changes: Vec::new(),
        remarks,
        provider: manifest.provider,
        doubts,
        unmet,
        findings,
        conversions,
        trials: Vec::new(),
        timeline: Default::default(),
        checks,
        seconds: 0.0,
        snapshots: Snapshots::default(),
    }
}

fn unexercised(checks: &[Coverage], required: &[Check], policy: &Policy) -> Vec<String> {
    let exercised = || checks.iter().filter(|it| it.exercised > 0);
    if exercised().next().is_none() {
        return vec!["nothing in the history exercised any check".into()];
    }
    let checks = required.iter().filter(|check| !exercised().any(|it| it.check == **check));
    let families =
        policy.require.iter().filter(|family| !exercised().any(|it| it.family == **family));
    checks
        .map(|check| format!("nothing exercised {check}, which the scenario exists for"))
        .chain(families.map(|family| format!("nothing exercised the required family {family}")))
        .collect()
}
