//! The one scenario in which Spark really computes.

use queueproof_judge::Check::*;
use queueproof_lab::{Needs, Scenario, rules::QUEUE};

use super::queueing_spark;
use crate::{
    releases::*,
    spark_jobs::{for_both, kubeflow},
};

pub(super) fn scenario() -> Scenario {
    let about = "SparkPi with one executor is admitted and runs to its end, on real nodes";
    Scenario::new("spark-pi", about, &[TARGET, KUBEFLOW, SPARK_IMAGE], async |lab| {
        let bench = queueing_spark(lab, TARGET).await?;
        let case = bench.new_case("pi").await?;
        let pi = kubeflow(&case.namespace, "pi")
            .queue(QUEUE)
            .with("spec.image", lab.releases.build(SPARK_IMAGE)?.subject.image.as_str())
            .with("spec.sparkVersion", "4.1.1")
            .with("spec.mainClass", "org.apache.spark.examples.SparkPi")
            .with("spec.mainApplicationFile", "local:///opt/spark/examples/jars/spark-examples.jar")
            .with("spec.executor.instances", 1);
        lab.step("compute pi").await?;
        let pi = lab.submit(for_both(pi, "coreRequest", "1")).await?;
        case.await_success(&pi).await?;
        lab.checkpoint("end", TARGET).await
    })
    .needs(Needs::RealNodes)
    .nightly()
    .requires(&[
        AdmittedBeforePods,
        WithinQuota,
        SparkArithmetic,
        ChargeCoversPods,
        QuotaReturned,
    ])
}
