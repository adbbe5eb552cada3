//! From what the checks found to a verdict and an outcome.

use std::collections::BTreeSet;

use queueproof_model::{
    cause::Cause,
    check::Check,
    finding::Severity,
    intended::Intended,
    manifest::{Manifest, Policy},
    release::Origin,
};

use super::root_cause;
use crate::report::{Coverage, Report, Verdict, findings::Findings, snapshot::Snapshots};

/// A report that lacks only what the history alone can tell: who ran, how long, and the snapshots.
pub(crate) fn conclude(mut out: Findings, manifest: Manifest, policy: &Policy) -> Report {
    let policy = manifest.policy.and(policy);
    // A check that has found something has had its chance.
    for finding in out.all.iter().filter(|it| it.severity != Severity::Note) {
        let count = out.exercised.entry(finding.check).or_default();
        *count = (*count).max(1);
    }
    apply_intended(&manifest.intended, &mut out);
    // So far a message holds only what qualifies it.
    out.all.iter_mut().for_each(|it| it.message = it.describe() + &it.message);
    let Findings { all: mut findings, exercised, mut doubts, conversions, rules, .. } = out;
    let root_cause = out.mode.judges_upgrade().then(|| root_cause::fold(&mut findings)).flatten();
    let coverage = |&check: &Check| Coverage {
        family: check.family(),
        check,
        exercised: exercised.get(&check).copied().unwrap_or(0),
        relevant: false,
    };
    let checks: Vec<_> = Check::ALL.iter().map(coverage).collect();
    if doubts.is_empty() {
        doubts = unexercised(&checks, &manifest.requires, &policy);
    }

    let expects = &manifest.expects;
    for finding in &mut findings {
        if policy.denies(finding) {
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
    let mut remarks = [manifest.remarks, out.remarks].concat();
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
        rules,
        faults: Vec::new(),
        release_changes: Vec::new(),
        remarks,
        provider: manifest.provider,
        doubts,
        unmet,
        findings,
        conversions,
        trials: Vec::new(),
        left_out: Vec::new(),
        timeline: Default::default(),
        checks,
        seconds: 0.0,
        snapshots: Snapshots::default(),
        behaviour: None,
    }
}

/// What was declared is no violation, and what was declared and did not happen is one.
fn apply_intended(intended: &[Intended], out: &mut Findings) {
    let mut unmet = Vec::from_iter(intended.iter().filter(|it| !it.optional));
    for finding in out.all.iter_mut().filter(|it| it.severity == Severity::Violation) {
        if intended.iter().any(|it| it.covers(finding)) {
            unmet.retain(|it| !it.covers(finding));
            (finding.severity, finding.expected) = (Severity::Note, true);
        }
    }
    // A history in doubt may simply not have come as far.
    unmet.retain(|_| out.doubts.is_empty());
    for Intended { object, field, to, check, .. } in unmet {
        let to = to.as_ref().map(|it| format!(" to {it}")).unwrap_or_default();
        let change = match (field, check) {
            (Some(field), _) => format!("a change of {field}{to}"),
            (_, Some(check)) => format!("a failure of {check}"),
            _ => "its deletion".into(),
        };
        out.violation(object, Cause::DeclaredChangeMissing { change });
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
