//! What a plan makes of the managers' answers. Here they are shell scripts, which print logs.

use std::{fs, os::unix::fs::PermissionsExt};

use queueproof_model::intended::Intended;

use super::*;

/// `managers` are the lines of today's and of the target's. In them, `takes` logs a configuration and
/// further gates, and `has` looks for words in the file that the manager was given.
fn asking(path: &str, settings: &str, managers: [&str; 2]) -> Plan {
    let folder = tempfile::tempdir().unwrap();
    plan_among(path, "", configured(path, settings), |release| {
        let manager = folder.path().join(&release.name);
        let gates = release.gates.iter().filter(|it| it.1.state.can_be_set());
        let gates = gates.filter(|it| it.0 != "DisableWaitForPodsReady");
        let gates =
            Vec::from_iter(gates.map(|(name, it)| format!("\"{name}\": {}", it.is_on))).join(", ");
        let script = format!(
            r#"#!/bin/sh
            has() {{ /bin/grep -q "$1" config.yaml; }}
            refuses() {{ echo '{{"level": "error", "msg": "No", "error": "'"$1"'"}}' >&2; exit 1; }}
            takes() {{ echo '{{"config": "{{'"$1"'}}", "featureGates": {{'"$2"'{gates}}}}}' >&2; refuses "stat no-cluster"; }}
            {}"#,
            managers[usize::from(!path.starts_with(&release.name))]
        );
        fs::write(&manager, script).unwrap();
        fs::set_permissions(&manager, fs::Permissions::from_mode(0o700)).unwrap();
        Stop { manager: Some(manager), ..stop(release) }
    })
}

const PATH: &str = "0.16.2 0.17.3";
const WAITS: &str = "takes 'waitForPodsReady: {timeout: 5m}'";

#[rstest]
#[case::an_old_default_is_written_out(
    [WAITS, "has 5m && takes 'waitForPodsReady: {timeout: 5m0s}'; takes 'waitForPodsReady: {timeout: 1m}'"],
    "HANDLED setting-kept", "timeout: 5m"
)]
#[case::a_new_default_is_turned_off(
    [WAITS, "has ' 0s' && takes 'waitForPodsReady: {timeout: 5m, recoveryTimeout: 0s}'; takes 'waitForPodsReady: {timeout: 5m, recoveryTimeout: 5m}'"],
    "recoveryTimeout goes from unset to 5m", "recoveryTimeout: 0s"
)]
#[case::zero_may_mean_at_once(
    ["takes ''", "takes 'objectRetentionPolicies: {workloads: {afterFinished: 1h}}'"],
    "give it --accept objectRetentionPolicies.", "{}"
)]
#[case::one_is_ignored([WAITS, "takes ''"], "DECIDE setting-lost", "{}")]
#[case::a_new_setting(["has novel && refuses unknown; takes ''", "takes 'novel: 1'"], "NOTE setting-tuned", "{}")]
#[case::tuning(["takes 'clientConnection: {qps: 20}'", "takes 'clientConnection: {qps: 300}'"], "them, clientConnection.qps goes from 20 to 300", "{}")]
#[case::a_gate_that_no_table_has(["takes ''", r#"takes '' '"Novel": true,'"#], "the feature gate Novel becomes true", "{}")]
#[case::a_refusal(["takes ''", "refuses 'its own words'"], "does not start with this configuration: No: its own words.", "{}")]
#[case::no_answer(["takes ''", "exit 1"], "The settings were not checked, as the manager of 0.17.3", "{}")]
fn the_managers_say_what_changes(
    #[case] managers: [&str; 2],
    #[case] words: &str,
    #[case] written: &str,
) {
    let plan = asking(PATH, "{}", managers);
    let (text, patch) = (plan.as_text(), file(&plan, "config-0.17.3.yaml"));
    assert!(text.contains(words) && patch.contains(written), "{text}{patch}");
    assert!(!text.contains("Nothing that the input shows"));
    assert_eq!(plan.saved().unwrap().lost_settings.is_empty(), !text.contains("setting-lost"));
}

#[test]
fn managers_that_agree_give_an_all_clear() {
    let text = asking("0.17.1 0.17.3", "{}", [WAITS; 2]).as_text();
    assert!(text.contains("Nothing that the input shows is affected"), "{text}");
}

#[test]
fn waiting_that_no_gate_keeps_off_is_a_loss_and_old_jobs_are_marked() {
    let plan = asking("0.18.1 0.21.0", "{}", ["takes ''", WAITS]);
    assert_eq!(plan.saved().unwrap().lost_settings, ["waitForPodsReady"]);
    assert!(plan.hops[0].forward.before.contains(&Step::MarkReady));
}

#[test]
fn a_dropped_setting_is_a_loss_even_with_no_manager() {
    let (path, settings) =
        ("0.12.2 0.20.3", "{integrations: {podOptions: {podSelector: {matchLabels: {a: b}}}}}");
    let plan = plan_with(path, "", configured(path, settings));
    assert_eq!(plan.saved().unwrap().lost_settings, ["integrations.podOptions"]);
    let excuses = |all: Vec<Intended>| {
        all.iter().any(|it| {
            it.object == "Configuration" && it.field.as_deref() == Some("integrations.podOptions")
        })
    };
    assert_eq!([plan.intended(), plan.accepted_losses()].map(excuses), [false, true]);
    assert!(plan.settings[2].flags["DisableWaitForPodsReady"]);
}
