//! Each scenario on a cluster. A test on real subjects has `real` in its name and never falls back.

use std::{collections::BTreeSet, fs, path::PathBuf};

use queueproof_lab::{ScenarioFile, Subjects};
use queueproof_model::yaml;
use rstest::rstest;

use crate::{assert_passes, run};

/// These run wherever the real ones cannot be had.
pub(crate) const FLUX_STAND_INS: [&str; 2] =
    ["Flux source-controller", "Flux kustomize-controller"];

/// Makes a list and its tests at once, so that no scenario can lack one.
macro_rules! set {
    ($list:ident = $names:tt; $($(#[$ignore:meta])? $test:ident on $subjects:ident),+) => {
        pub(crate) const $list: &[&str] = &$names;
        $(test!($(#[$ignore])? $test, $subjects, $names);)+
    };
}

macro_rules! test {
    ($(#[$ignore:meta])? $test:ident, $subjects:ident, [$($name:tt),+ $(,)?]) => {
        #[rstest]
        #[tokio::test]
        $(#[$ignore])?
        async fn $test(#[values($($name),+)] name: &str) {
            let report = run(name, Subjects::$subjects, |_| {}).await;
            assert_passes(&report);
            let stood_in = report.stood_in_for.iter().any(|it| !FLUX_STAND_INS.contains(&it.as_str()));
            assert_eq!(stood_in, Subjects::$subjects != Subjects::Real);
        }
    };
}

set!(
    CORE = [
        "upgrade-5.1", "resume-sample", "fault-stale-managed-fields",
        "fault-flattened-cohorts", "spark-kubeflow-unqueued", "spark-kubeflow-turned-on",
    ];
    core_on_stand_ins on StandIns,
    #[ignore = "needs Kueue and Kubeflow's operator"] core_on_real_subjects on Real
);

set!(
    PATHS = [
        "upgrade-5.2.0", "upgrade-5.2.1",
        "upgrade-direct-0.19", "upgrade-hyperpod", "fresh-install",
        "fresh-install-rendered", "fresh-install-exported",
    ];
    #[ignore = "needs Kueue and Kubeflow's operator"] paths_on_real_subjects on Real
);

set!(
    RUNBOOKS = [
        "refuse-preflight", "refuse-platform-chart", "refuse-upgrade-too-early",
        "refuse-upgrade-kueue", "refuse-disk-policy", "settings-own-values",
        "settings-topology-off", "settings-disk-excluded", "settings-disk-budgeted",
        "settings-disk-ignored", "settings-changes", "resume-manager-killed",
        "resume-api-server-restarted", "resume-job-in-the-gap", "rollback-preflight",
        "rollback-backup", "rollback-remove-bundled", "rollback-replace-alpha-crds",
        "rollback-install-kueue", "rollback-migrate-storage", "rollback-enable-platform",
        "rollback-verify", "rollback-export-queues", "rollback-upgrade-kueue",
        "fault-plain-helm-upgrade", "fault-leftover-roles", "fault-early-pruning",
        "fault-dropped-admission-checks", "fault-kept-topology-name", "fault-crds-in-release",
        "fault-restore-over-terminating", "fault-leftover-conversion", "fault-reset-values",
        "fault-downgraded-platform", "fault-late-helm-rollback", "fault-kept-pod-finalizers",
    ];
    #[ignore = "needs Kueue"] runbooks_on_real_subjects on Real
);

set!(
    BUGS = [
        "bug-a14-0.18.1", "bug-a14-0.19.2", "bug-flavor-release-0.18.1", "bug-a3-0.18.1",
        "bug-a3-0.19.2", "bug-a8-0.18.1", "bug-a8-0.19.2", "bug-b1-0.18.1", "bug-b1-0.19.2",
        "bug-b2-0.18.1", "bug-b2-0.19.2", "bug-b5-0.18.1", "bug-b5-0.19.2", "bug-d3-0.18.1",
        "bug-d4-0.18.1", "bug-d4-0.19.2", "bug-d1-0.19.2", "bug-d1-remedy-0.19.2",
        "bug-14698-0.18.1",
    ];
    #[ignore = "needs Kueue and Kubeflow's operator"] bugs_on_real_subjects on Real
);

#[rstest]
#[tokio::test]
#[ignore = "needs Kueue"]
async fn files_on_real_kueue(
    #[files("../fixtures/scenarios/*.yaml")]
    #[files("../fixtures/findings/*.yaml")]
    path: PathBuf,
) {
    let file = ScenarioFile::read(yaml::parse(&fs::read_to_string(&path).unwrap()).unwrap());
    let stem = path.file_stem().unwrap().display();
    let prefix = if path.parent().unwrap().ends_with("findings") { "found-" } else { "" };
    for scenario in file.unwrap().scenarios(&format!("{prefix}{stem}")) {
        if !TRUE_0_20.contains(&scenario.name()) {
            assert_passes(&run(scenario.name(), Subjects::Real, |_| {}).await);
        }
    }
}

#[tokio::test]
#[ignore = "needs four releases of Kueue, and takes long"]
async fn skew_on_real_kueue() {
    for scenario in queueproof_suites::skew::scenarios() {
        assert_passes(&run(scenario.name(), Subjects::Real, |_| {}).await);
    }
}

set!(
    RULES = [
        "release-job-0.12.2", "release-job-0.18.1", "release-job-0.19.2", "release-job-0.20.3",
        "release-kubeflow-0.18.1", "release-kubeflow-0.19.2", "release-kubeflow-0.20.3",
        "spark-kubeflow-admission-0.18.1", "spark-kubeflow-admission-0.19.2",
        "spark-kubeflow-admission-0.20.3", "spark-kubeflow-mishaps-0.18.1",
        "spark-kubeflow-mishaps-0.19.2", "spark-kubeflow-mishaps-0.20.3",
        "spark-kubeflow-saved-jobs", "spark-kubeflow-submitters",
    ];
    #[ignore = "needs Kueue, Kubeflow's operator and Spark"] rules_on_real_subjects on Real
);

set!(
    KINDS = [
        "upgrade-all-kinds", "release-kinds-0.12.2", "release-kinds-0.18.1", "release-kinds-0.20.3",
    ];
    #[ignore = "needs Kueue, JobSet, KubeRay and the training operator"] kinds_on_real_subjects on Real
);

set!(
    ARGO_CD = [
        "fresh-install-argocd", "upgrade-argocd", "fault-argocd-finalizer",
        "fault-argocd-straight-bump",
    ];
    #[ignore = "needs Kueue, Kubeflow's operator and Argo CD"] argo_cd_on_real_subjects on Real
);

set!(
    FLUX = [
        "upgrade-5.1-flux", "upgrade-5.2.1-flux", "fresh-install-flux", "fault-flux-helm-by-hand",
        "fault-flux-crds-only-skipped", "fault-flux-crds-pruned", "fault-flux-too-early", "fault-flux-rollback",
    ];
    #[ignore = "needs Kueue, Kubeflow's operator and helm-controller"] flux_on_real_subjects on Real
);

set!(
    NIGHTLY = [
        "resume-sweep-move", "resume-sweep-storage", "resume-sweep-upgrade",
    ];
    #[ignore = "needs Kueue, and takes long"] nightly_on_real_subjects on Real
);

set!(
    TRUE_0_20 = [
        "bug-b3-0.20.3", "bug-b1-0.20.3", "bug-b2-0.20.3", "bug-b5-0.20.3",
        "spark-kubeflow-recharged",
    ];
    #[ignore = "needs Kueue 0.20.3 itself"] on_real_kueue_0_20_3 on Real
);

set!(
    APACHE = [
        "spark-apache-admission",
        "release-apache-attempts",
        "release-apache-deadlines",
        "release-apache-refusals",
        "release-apache-suspension",
        "release-apache-clusters",
    ];
    #[ignore = "takes long"] slow_apache_on_stand_ins on StandIns,
    #[ignore = "needs Kueue"] apache_stand_in_on_real_kueue on RealWithApacheStandIn,
    #[ignore = "needs Kueue and Apache's operator"] on_real_apache_operator on Real
);

set!(
    APACHE_WITH_POD_INTEGRATION = ["spark-apache-registered"];
    #[ignore = "needs Kueue"] registered_apache_stand_in_on_real_kueue on RealWithApacheStandIn,
    #[ignore = "needs Kueue and Apache's operator"] registered_on_real_apache_operator on Real
);

set!(
    REAL_NODES = ["spark-pi"];
    #[ignore = "needs QUEUEPROOF_PROVIDER=kind, Kueue, Kubeflow's operator and Spark's image"] on_real_nodes on Real
);

#[test]
fn every_scenario_has_its_tests() {
    let sets = [CORE, PATHS, RUNBOOKS, BUGS, RULES, KINDS, ARGO_CD, FLUX, NIGHTLY, TRUE_0_20];
    let listed = [&sets[..], &[REAL_NODES, APACHE, APACHE_WITH_POD_INTEGRATION]].concat().concat();
    let files =
        Vec::from_iter(queueproof_suites::from_files().chain(queueproof_suites::skew::scenarios()));
    let tested = files.iter().map(|scenario| scenario.name()).chain(listed);
    let all = queueproof_suites::all();
    assert_eq!(BTreeSet::from_iter(all.iter().map(|it| it.name())), BTreeSet::from_iter(tested));
}
