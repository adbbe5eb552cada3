//! Each scenario on a cluster. A test on real subjects has `real` in its name and never falls back.

use std::collections::BTreeSet;

use queueproof_lab::Subjects;
use rstest::rstest;

use crate::{assert_passes, run};

/// Makes a list and its tests at once, so that no scenario can lack one.
macro_rules! set {
    ($list:ident = $names:tt; $($(#[$ignore:meta])? $test:ident on $subjects:ident),+) => {
        const $list: &[&str] = &$names;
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
            assert_eq!(report.stand_ins, Subjects::$subjects != Subjects::Real);
        }
    };
}

set!(
    CORE = [
        "upgrade-5.1",
        "fault-stale-managed-fields",
        "fault-flattened-cohorts",
        "spark-kubeflow-unqueued",
        "spark-kubeflow-turned-on",
    ];
    core_on_stand_ins on StandIns,
    #[ignore = "needs Kueue and Kubeflow's operator"] core_on_real_subjects on Real
);

set!(
    REAL_ONLY = [
        "release-job-0.12.2",
        "release-job-0.18.1",
        "release-job-0.19.2",
        "release-job-0.20.3",
        "release-kubeflow-0.18.1",
        "release-kubeflow-0.19.2",
        "release-kubeflow-0.20.3",
        "spark-kubeflow-admission-0.18.1",
        "spark-kubeflow-admission-0.19.2",
        "spark-kubeflow-admission-0.20.3",
        "spark-kubeflow-mishaps-0.18.1",
        "spark-kubeflow-mishaps-0.19.2",
        "spark-kubeflow-mishaps-0.20.3",
        "spark-kubeflow-saved-jobs",
        "spark-kubeflow-submitters",
    ];
    #[ignore = "needs Kueue, Kubeflow's operator and Spark"] on_real_subjects on Real
);

set!(
    TRUE_0_20 = ["spark-kubeflow-recharged"];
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
    apache_on_stand_ins on StandIns,
    #[ignore = "needs Kueue"] apache_stand_in_on_real_kueue on RealWithApacheStandIn,
    #[ignore = "needs Kueue and Apache's operator"] on_real_apache_operator on Real
);

set!(
    APACHE_WITH_POD_INTEGRATION = ["spark-apache-registered"];
    #[ignore = "needs Kueue"] registered_apache_stand_in_on_real_kueue on RealWithApacheStandIn,
    #[ignore = "needs Kueue and Apache's operator"] registered_on_real_apache_operator on Real
);

#[test]
fn every_scenario_has_its_tests() {
    let (all, tested) = (
        queueproof_suites::all(),
        [CORE, REAL_ONLY, TRUE_0_20, APACHE, APACHE_WITH_POD_INTEGRATION],
    );
    assert_eq!(
        BTreeSet::from_iter(all.iter().map(|it| it.name())),
        BTreeSet::from_iter(tested.concat())
    );
}
