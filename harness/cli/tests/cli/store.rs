//! `artifacts add`, and what a run does about subjects that are missing or wrong.

use rstest::rstest;

use crate::user::{User, assert_empty, assert_says};

fn with_local_build() -> User {
    let user = User::new();
    user.write_build("#!/bin/sh\n");
    user.run("artifacts add 0.12.2 --binary manager --chart chart --label <b>mine</b>", 0);
    user
}

#[test]
fn a_missing_subject_is_exit_3_with_how_to_add_it_in_every_report() {
    let user = User::new();
    let printed = user.run("run upgrade-5.1 --offline --out run", 3);
    assert_says(&printed, "Kueue 0.18.1 is not in the store");
    assert_says(&printed, "queueproof artifacts add 0.20.3 --binary FILE --chart DIR");
    assert_says(&user.run("check run", 3), "Kueue 0.12.2 is not in the store");
    assert_says(&user.read("run/report.json"), r#""outcome": "inconclusive""#);
    assert_says(&user.read("run/junit.xml"), r#"errors="1""#);
    assert_says(&user.read("run/report.html"), "INCONCLUSIVE upgrade-5.1");
}

#[test]
fn missing_tools_are_named_by_run_and_by_doctor() {
    let user = User::new();
    assert_says(&user.run("run upgrade-5.1 --offline --stand-ins", 3), "missing bwrap, etcd, helm");
    assert_says(&user.run("doctor", 3), "LACKS  etcd");
}

#[test]
fn doctor_says_what_to_do_where_sandboxes_are_forbidden() {
    let user = User::new();
    let bwrap = "#!/bin/sh\n[ $1 = --version ] && echo 0.11.0 || { echo no uid map >&2; exit 1; }";
    user.write("store/tools/own/bin/bwrap", bwrap);
    let printed = user.run("doctor", 3);
    assert_says(&printed, "apparmor_restrict_unprivileged_userns=0");
    assert_says(&printed, "no uid map");
}

#[test]
fn a_local_build_is_listed_with_its_label_and_is_not_pinned() {
    let user = with_local_build();
    assert_says(&user.run("artifacts list", 0), "0.12.2         local build (<b>mine</b>)");
    let printed = user.run("run upgrade-5.1 --offline --require-pinned", 3);
    assert_says(&printed, "0.12.2 must be pinned");
}

#[rstest]
fn a_stored_file_that_has_changed_never_falls_back(
    #[values("manager", "chart/values.yaml")] file: &str,
) {
    let user = with_local_build();
    user.write(&format!("store/subjects/local/0.12.2/{file}"), "other");
    let printed = user.run("run upgrade-5.1 --offline --allow-stand-ins", 3);
    assert_says(&printed, "the stored Kueue 0.12.2 is not intact");
}

#[rstest]
#[case("0.12.2 --binary absent --chart chart", "absent: No such file")]
#[case("0.12.2 --binary chart/Chart.yaml --chart chart", "not a Linux executable")]
#[case("0.12.2 --binary manager --chart home", "it has no Chart.yaml")]
#[case("0.12.2 --binary manager --chart manager", "not a packaged chart")]
#[case("0.20.3 --binary manager --chart chart", "that of 0.20.3 is \"v0.20.3\"; add it as 0.12.2")]
#[case("../up --binary manager --chart chart", "the release table has no \"../up\"")]
fn a_bad_build_is_refused_and_the_stored_one_stays(#[case] arguments: &str, #[case] words: &str) {
    let user = with_local_build();
    assert_says(&user.run(&format!("artifacts add {arguments}"), 2), words);
    assert_says(&user.run("artifacts list", 0), "mine");
    assert_empty(&user.file("store/staging"));
}

#[rstest]
#[case("kuberay-1.6.1", "version: 1.6.1", 0, "added kuberay-1.6.1")]
#[case("jobset-0.12.0", "version: 0.12.0", 0, "added jobset-0.12.0")]
#[case("jobset-0.12.0", "version: 1.6.1", 2, "add it as kuberay-1.6.1")]
#[case("jobset-0.12.0", "{version: 0.12.0, appVersion: v0.11.0}", 2, "appVersion is")]
#[case("training-1.9.3", "version: 1.9.3", 2, "not a kustomization")]
fn a_chart_without_an_app_version_is_known_by_its_own(
    #[case] release: &str,
    #[case] chart: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = User::new();
    user.write_build("#!/bin/sh\n");
    user.write("chart/Chart.yaml", chart);
    let add = format!("artifacts add {release} --binary manager --chart chart");
    assert_says(&user.run(&add, code), words);
}

#[rstest]
#[case("spark-4.1.1 --root spark", 0, "added spark-4.1.1")]
#[case("spark-4.1.1 --root home", 2, "it has no bin/spark-submit")]
#[case("spark-4.1.1 --root old", 2, "not Spark 4.1.1")]
#[case("spark-4.1.1 --root spark --chart spark", 2, "is added with `--root DIR`")]
#[case("0.12.2 --root spark", 2, "is added with `--binary FILE --chart DIR`")]
fn a_root_folder_is_added_only_as_what_it_is(
    #[case] arguments: &str,
    #[case] code: i32,
    #[case] words: &str,
) {
    let user = User::new();
    for file in [
        "spark/bin/spark-submit",
        "spark/jars/spark-core_2.13-4.1.1.jar",
        "old/bin/spark-submit",
        "old/jars/spark-core_2.12-3.5.5.jar",
    ] {
        user.write(file, "");
    }
    assert_says(&user.run(&format!("artifacts add {arguments}"), code), words);
}

#[test]
fn a_scenario_that_needs_real_subjects_never_takes_less() {
    let user = User::new();
    let printed = user.run("run release-job-0.18.1 --offline --stand-ins", 3);
    assert_says(&printed, "has no stand-in that can play this scenario");
    let printed = user.run("run release-job-0.18.1 --offline --allow-stand-ins", 3);
    assert_says(&printed, "Kueue 0.18.1 is not in the store. Download");
    user.write_build("#!/bin/sh\n");
    user.write("chart/Chart.yaml", "appVersion: v0.19.2");
    user.run("artifacts add 0.20-pre --binary manager --chart chart", 0);
    let printed = user.run("run spark-kubeflow-recharged --offline", 3);
    assert_says(&printed, "Kueue 0.20.3 is needed itself, and the store has only 0.20-pre");
}

const OWN_ROW: &str = "format: 1
releases:
  - {name: fork, version: 0.12.3, in_place_of: 0.12.2, app_version: v0.12.2, entry_point: /manager, api: {stored: v1beta1, config: v1beta1}}
";

#[test]
fn a_user_can_add_a_release_without_recompiling() {
    let user = User::with_file("store/releases.yaml", OWN_ROW);
    user.write_build("#!/bin/sh\n");
    user.run("artifacts add fork --binary manager --chart chart", 0);
    assert_says(&user.run("list", 0), "not in the store: 0.18.1, 0.20.3, kubeflow-2.5.1");
    assert_says(&user.run("artifacts list", 0), "fork           local build");
}

#[rstest]
#[case("name: fork", "name: ../fork", "may hold only letters")]
#[case("entry_point", "entrypoint", "unknown field `entrypoint`")]
#[case("format: 1", "format: 3", "has format 3")]
#[case("in_place_of: 0.12.2", "in_place_of: 0.1.0", "Kueue 0.1.0 is too old")]
fn a_bad_release_table_is_exit_2(#[case] from: &str, #[case] to: &str, #[case] words: &str) {
    let user = User::with_file("store/releases.yaml", OWN_ROW.replace(from, to));
    let printed = user.run("artifacts list", 2);
    assert_says(&printed, "releases.yaml");
    assert_says(&printed, words);
}
