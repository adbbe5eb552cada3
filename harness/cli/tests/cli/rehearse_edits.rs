//! `rehearse --apply`, and rehearsals whose queues admit nothing.

use rstest::rstest;

use crate::user::{User, assert_says};

const APPLY: &str = "queueproof rehearse examples/queues.yaml --from 0.12.2 --apply new.yaml";

fn edited(edit: &str, flags: &str, code: i32) -> String {
    let user = User::new();
    user.write("expect.yaml", "- {object: ClusterQueue/reports, field: spec.resourceGroups}");
    user.run_shell(&format!("sed '{edit}' examples/queues.yaml >new.yaml; {APPLY} {flags}"), code)
}

#[rstest]
#[case::less_quota(
    "s/borrowingLimit: 1/borrowingLimit: 0/",
    "",
    "ClusterQueue/reports: admitted 3 cpu before and 2 cpu now"
)]
#[case::less_of_its_own(
    "s/2, borrowingLimit: 1/1, borrowingLimit: 2/; s/nominalQuota: 4}/nominalQuota: 5}/",
    "",
    "ClusterQueue/reports: had 2 cpu of its own before and has 1 now"
)]
#[case::a_misspelt_flavor(
    "/name: vision}/,/^---/s/name: standard/name: standrad/",
    "",
    "ClusterQueue/vision: is no longer active"
)]
#[case::a_field_that_cannot_change(
    "s/clusterQueue: vision/clusterQueue: reports/",
    "",
    "LocalQueue/vision/main was refused"
)]
#[case::a_queue_that_is_gone(
    "/^---/{N;N;N;/namespace: reports/{N;d}}",
    "--prune",
    "violation [objects-kept] LocalQueue/reports/main"
)]
#[ignore = "needs Kueue"]
fn an_edit_that_loses_something_fails_on_real_kueue(
    #[case] edit: &str,
    #[case] flags: &str,
    #[case] words: &str,
) {
    assert_says(&edited(edit, flags, 1), words);
}

#[test]
#[ignore = "needs Kueue"]
fn a_loss_that_is_declared_passes_on_real_kueue() {
    let printed = edited("s/borrowingLimit: 1/borrowingLimit: 0/", "--expect expect.yaml", 0);
    assert_says(&printed, "ClusterQueue/reports: 3 cpu -> 2 cpu");
}

#[test]
fn an_edit_of_the_managers_configuration_is_refused() {
    let user = User::new();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {controller_manager_config.yaml: 'fairSharing: {}'}}";
    user.write("map.yaml", map);
    let printed =
        user.run_shell(&format!("cp examples/queues.yaml new.yaml; {APPLY} map.yaml --offline"), 2);
    assert_says(&printed, "ConfigMap/default/own changes the manager's configuration");
}

#[test]
#[ignore = "needs Kueue"]
fn a_rehearsal_that_probes_no_queue_is_inconclusive_and_says_why_first_on_real_kueue() {
    let lines = "sed 1,6d examples/queues.yaml | queueproof rehearse - --from 0.12.2 --to 0.18.1";
    let printed = User::new().run_shell(lines, 3);
    assert_says(
        &printed,
        "INCONCLUSIVE rehearsal\n  Not probed, so what they admit is not judged: ClusterQueue/reports, ClusterQueue/vision. Why: it is not active from the start",
    );
}
